//! How many events one link asks for: its share of the budget, divided by the size of its recent events.

use std::time::Duration;

use tokio::time::Instant;

use super::budget::Account;

/// How much to have waiting or on its way from a hub that is near. More would not make reading faster.
const READ_AHEAD_BYTES: usize = 768 << 10;
/// A distant hub is asked for enough more to keep up this rate.
const BYTES_PER_MICROSECOND: usize = 500;
/// Until an event has come, it may be the largest that the Standard tier takes.
const FIRST_GUESS_BYTES: usize = 1 << 20;
/// The usual size of an event is a mean over about this much.
const HORIZON_BYTES: usize = 8 << 20;
/// A link whose credit lies unused for this long and two round trips gives its share of the pool back.
const QUIET: Duration = Duration::from_millis(50);

/// What a link holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    /// Bytes in batches that were taken and are not yet dropped.
    pub given_out: usize,
    /// Bytes of whole events that wait to be taken.
    pub waiting: usize,
    pub waiting_events: usize,
    /// Bytes of an event whose last frame has not come.
    pub partial: usize,
}

impl Held {
    pub fn bytes(self) -> usize {
        self.given_out + self.waiting + self.partial
    }
}

pub(super) struct Credit {
    account: Account,
    prefetch: usize,
    read_ahead: usize,
    quiet_after: Duration,
    /// The deliveries that the hub may still begin.
    left: u32,
    /// What `left` was at the last `flow`.
    granted: u32,
    used_at: Instant,
    /// The bytes and count of events within the horizon, and of those since the last read.
    seen: (usize, usize),
    arrived: (usize, usize),
    event_bytes: usize,
}

impl Credit {
    /// `known_event_bytes` comes from a link that overflowed. Such a link starts busy, so it asks for no more than it can reserve.
    pub fn new(
        mut account: Account,
        prefetch: u32,
        round_trip: Duration,
        known_event_bytes: Option<usize>,
    ) -> Self {
        account.set_busy(known_event_bytes.is_some());
        Self {
            account,
            prefetch: prefetch.max(1) as usize,
            read_ahead: READ_AHEAD_BYTES + round_trip.as_micros() as usize * BYTES_PER_MICROSECOND,
            quiet_after: QUIET + 2 * round_trip,
            left: 0,
            granted: 0,
            used_at: Instant::now(),
            seen: (0, 0),
            arrived: (0, 0),
            event_bytes: known_event_bytes.unwrap_or(FIRST_GUESS_BYTES),
        }
    }

    pub fn left(&self) -> u32 {
        self.left
    }

    /// The size to expect of the next event.
    pub fn event_bytes(&self) -> usize {
        self.event_bytes
    }

    #[inline]
    pub fn spend(&mut self, deliveries: u32) {
        self.left = self.left.saturating_sub(deliveries);
    }

    #[inline]
    pub fn note_event(&mut self, bytes: usize) {
        self.arrived = (self.arrived.0 + bytes, self.arrived.1 + 1);
    }

    /// Takes in what one read from the socket brought. The estimate rises at once, and falls slowly.
    pub fn note_read(&mut self, held: Held) {
        let (bytes, events) = std::mem::take(&mut self.arrived);
        if events > 0 {
            self.seen = (self.seen.0 + bytes, self.seen.1 + events);
            self.event_bytes = (self.seen.0 / self.seen.1).max(bytes / events).max(1);
            if self.seen.0 > HORIZON_BYTES && self.seen.1 > 1 {
                self.seen = (self.seen.0 / 2, self.seen.1 / 2);
            }
        }
        self.event_bytes = self.event_bytes.max(held.partial);
        if (events > 0 || held.partial > 0) && self.granted - self.left >= self.step(self.granted as usize) {
            self.account.set_busy(true);
            self.used_at = Instant::now();
        }
    }

    /// The least credit that is worth a `flow`, where `most` is the most that the link could have.
    fn step(&self, most: usize) -> u32 {
        (most / 2).min(READ_AHEAD_BYTES / 2 / self.event_bytes).max(1) as u32
    }

    /// Fits the credit to the link's share, and says whether the hub must be told.
    pub fn top_up(&mut self, held: Held) -> bool {
        let Self { event_bytes, prefetch, read_ahead, .. } = *self;
        let (left, largest_step) = (self.left as usize, self.step(usize::MAX) as usize);
        let (is_busy, reserved) = (self.account.is_busy(), self.account.reserved());
        // The rest of an event that has begun is on its way too.
        let taken =
            held.bytes() + if held.partial > 0 { event_bytes.saturating_sub(held.partial) } else { 0 };
        // A quiet link must be able to hear of an event, and hundreds of them cannot each reserve the largest.
        let events_in = |bytes: usize| (bytes.saturating_sub(taken) / event_bytes).max((!is_busy).into());
        let useful = read_ahead.saturating_sub(held.waiting).div_ceil(event_bytes);
        let mut next = left;
        self.account.plan(|allowed| {
            let target = events_in(allowed).min(useful).min(prefetch.saturating_sub(held.waiting_events));
            // A busy link keeps what it has reserved when its share shrinks, since those events are on their way.
            let kept = allowed.max(if is_busy { reserved } else { reserved.min(held.bytes()) });
            if target >= left + (target / 2).clamp(1, largest_step) {
                next = target;
            } else if left > events_in(kept) * 3 / 2 + 1 {
                next = events_in(kept);
            }
            kept.min(taken + next * event_bytes)
        });
        if next != left {
            self.grant(next as u32);
        }
        next != left
    }

    fn grant(&mut self, credit: u32) {
        if self.left == 0 {
            self.used_at = Instant::now();
        }
        (self.left, self.granted) = (credit, credit);
    }

    /// Asks for one event beyond the link's share, if the pool has room.
    pub fn take_turn(&mut self) -> bool {
        let has_turn = self.account.take_turn(self.event_bytes);
        if has_turn {
            self.grant(1);
        }
        has_turn
    }

    /// When the link counts as quiet, if the hub goes on leaving its credit unused.
    pub fn quiet_at(&self) -> Option<Instant> {
        (self.account.is_busy() && self.left > 0).then(|| self.used_at + self.quiet_after)
    }

    pub fn become_quiet(&mut self) {
        self.account.set_busy(false);
    }

    /// Whether the budget has room for all that is held.
    pub fn covers(&mut self, held: Held) -> bool {
        let events = held.waiting_events + usize::from(held.partial > 0);
        self.account.cover(held.bytes(), held.given_out == 0 && events == 1)
    }

    pub fn reserved(&self) -> usize {
        self.account.reserved()
    }

    /// Gives back all but what is held.
    pub fn stop(&mut self, held: Held) {
        let kept = held.bytes().min(self.account.reserved());
        self.account.set_busy(false);
        self.account.plan(|_| kept);
        self.grant(0);
    }
}
