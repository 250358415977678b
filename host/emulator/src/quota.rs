//! The service's limits per second.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

const MANAGEMENT_READS_PER_SECOND: usize = 50;
const BYTES_PER_UNIT: f64 = 1e6;
const EVENTS_PER_UNIT: f64 = 1e3;
const SECOND: Duration = Duration::from_secs(1);

/// When the `$management` reads of the last second came, for each hub.
#[derive(Debug, Default)]
pub(crate) struct RecentReads(HashMap<String, VecDeque<Instant>>);

impl RecentReads {
    pub fn admit(&mut self, hub: &str, now: Instant) -> bool {
        self.0.retain(|_, times| times.back().is_some_and(|time| now - *time < SECOND));
        let times = self.0.entry(hub.to_lowercase()).or_default();
        while times.pop_front_if(|time| now - *time >= SECOND).is_some() {}
        let has_room = times.len() < MANAGEMENT_READS_PER_SECOND;
        times.extend(has_room.then_some(now));
        has_room
    }
}

/// What throughput units allow senders. A second's worth can be saved up.
#[derive(Debug)]
pub(crate) struct Ingress {
    units: f64,
    /// The time up to which the quota is spent.
    spent_until: Instant,
}

impl Ingress {
    pub fn new(units: u32) -> Self {
        Self { units: units.max(1).into(), spent_until: Instant::now() }
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        self.spent_until >= now + SECOND
    }

    pub fn spend(&mut self, bytes: usize, events: usize, now: Instant) {
        let seconds = (bytes as f64 / BYTES_PER_UNIT).max(events as f64 / EVENTS_PER_UNIT) / self.units;
        self.spent_until = self.spent_until.max(now) + Duration::from_secs_f64(seconds);
    }
}
