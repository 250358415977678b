//! How much to have in flight, and how long to pause when the hub is at its quota.

use std::time::Duration;

use tokio::time::Instant;

/// Bytes in flight are sized to keep up this rate over the shortest round trip seen. More would only
/// push them out of the processor's cache.
const BYTES_PER_MICROSECOND: usize = 200;
const FEWEST_BYTES_IN_FLIGHT: usize = 512 << 10;
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;
/// The quota is per second, so a longer pause would leave some of it unused.
const LONGEST_PAUSE: Duration = Duration::from_millis(400);
/// A busy hub that has accepted nothing for this long is not merely at its quota.
const RECENT: Duration = Duration::from_secs(10);

pub(super) struct Pace {
    /// Halves when the hub is busy, and grows again with each request that it accepts.
    pub byte_allowance: usize,
    shortest_round_trip: Duration,
    accepted_at: Option<Instant>,
    slowed_at: Option<Instant>,
    /// Doubles when the hub is busy, and shrinks with each request that it accepts.
    pause: Duration,
}

impl Pace {
    pub fn new() -> Self {
        Self {
            byte_allowance: FEWEST_BYTES_IN_FLIGHT,
            shortest_round_trip: Duration::MAX,
            accepted_at: None,
            slowed_at: None,
            pause: Duration::ZERO,
        }
    }

    pub fn accepted(&mut self, bytes: usize, sent_at: Instant) {
        let now = *self.accepted_at.insert(Instant::now());
        self.shortest_round_trip = self.shortest_round_trip.min(now - sent_at);
        let useful = self.shortest_round_trip.as_micros() as usize * BYTES_PER_MICROSECOND;
        self.byte_allowance =
            (self.byte_allowance + bytes).min(useful.clamp(FEWEST_BYTES_IN_FLIGHT, MOST_BYTES_IN_FLIGHT));
        self.pause = self.pause * 7 / 8;
    }

    /// Requests that were in flight together slow the pace once.
    pub fn throttled(&mut self, sent_at: Instant) {
        if self.slowed_at <= Some(sent_at) {
            self.slowed_at = Some(Instant::now());
            self.byte_allowance = self.byte_allowance / 2 + 1;
            self.pause = (self.pause * 2 + Duration::from_millis(1)).min(LONGEST_PAUSE);
        }
    }

    /// Whether the hub is taking requests, so that "busy" only asks for a slower pace.
    pub fn is_accepting(&self) -> bool {
        self.accepted_at.is_some_and(|time| time.elapsed() < RECENT)
    }

    /// When the present pause ends.
    pub fn paused_until(&self) -> Option<Instant> {
        self.slowed_at.map(|time| time + self.pause).filter(|end| *end > Instant::now())
    }
}
