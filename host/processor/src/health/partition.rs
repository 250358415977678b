//! One partition's position, and the trackers of its parts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::PartitionInfo;
use hubcap_store::Scope;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::tracker::Owner;
use super::{DestinationStatus, Part, PartitionState, PartitionStatus, ProblemStatus, Totals, Tracker};
use crate::first_available;

/// Clones share it.
#[derive(Clone)]
pub(crate) struct PartitionHealth(Arc<Inner>);

struct Inner {
    owner: Arc<Owner>,
    position: Mutex<Position>,
    trackers: Mutex<BTreeMap<Part, Tracker>>,
    observed: watch::Sender<Option<PartitionInfo>>,
}

#[derive(Default)]
pub(crate) struct Position {
    pub owner: Option<String>,
    pub is_read_here: bool,
    /// The last event that was handed to the destinations.
    pub delivered: Option<i64>,
    pub done: Option<i64>,
    pub checkpoint: Option<i64>,
    /// The reader will be given no event up to here that it has not had.
    pub nothing_up_to: Option<i64>,
    /// When, by the hub's clock, the first event beyond `done` is known to have existed.
    pub behind_since: Option<i64>,
    /// When events last said where the partition ends.
    pub reported_at: Option<tokio::time::Instant>,
    pub events_done: u64,
    pub events_per_second: f64,
}

impl PartitionHealth {
    pub(super) fn new(
        scope: &Scope,
        partition: Option<&str>,
        watchdog: Duration,
        totals: Arc<Mutex<Totals>>,
    ) -> Self {
        let (pipeline, hub, partition) =
            (scope.pipeline.clone(), scope.hub.clone(), partition.map(str::to_owned));
        let owner =
            Arc::new(Owner { pipeline, hub, partition, watchdog, totals, pauses: watch::Sender::default() });
        Self(Arc::new(Inner {
            owner,
            position: Mutex::default(),
            trackers: Mutex::default(),
            observed: watch::Sender::default(),
        }))
    }

    /// For work that no status shows.
    pub fn detached(scope: &Scope, partition: &str) -> Self {
        Self::new(scope, Some(partition), Duration::ZERO, Arc::default())
    }

    pub fn id(&self) -> &str {
        self.0.owner.partition.as_deref().unwrap_or_default()
    }

    pub fn tracker(&self, part: &Part) -> Tracker {
        let mut trackers = self.0.trackers.lock();
        match trackers.get(part) {
            Some(tracker) => tracker.clone(),
            None => trackers
                .entry(part.clone())
                .or_insert(Tracker::new(part.clone(), self.0.owner.clone()))
                .clone(),
        }
    }

    pub fn position(&self) -> MutexGuard<'_, Position> {
        self.0.position.lock()
    }

    pub fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.owner.totals.lock()
    }

    /// What the hub last said of the partition.
    pub fn observed(&self) -> &watch::Sender<Option<PartitionInfo>> {
        &self.0.observed
    }

    /// Marks each failure that needs a person.
    pub fn pauses(&self) -> watch::Receiver<()> {
        self.0.owner.pauses.subscribe()
    }

    /// Waits until some part has paused, and says why.
    pub async fn until_paused(&self) -> String {
        let mut pauses = self.pauses();
        loop {
            if let Some(problem) =
                self.problems().into_iter().find(|problem| problem.state == PartitionState::Paused)
            {
                return problem.message;
            }
            let _ = pauses.changed().await;
        }
    }

    /// Tracks exactly these destinations, each with its usual delay.
    pub fn set_destinations<'a>(&self, destinations: impl Iterator<Item = (&'a String, Duration)>) {
        let delays: BTreeMap<_, _> =
            destinations.map(|(name, delay)| (Part::Destination(name.clone()), delay)).collect();
        self.0
            .trackers
            .lock()
            .retain(|part, _| !matches!(part, Part::Destination(_)) || delays.contains_key(part));
        delays.iter().for_each(|(part, delay)| self.tracker(part).set_usual_delay(*delay));
        self.tracker(&Part::Memory).set_usual_delay(delays.into_values().max().unwrap_or_default());
    }

    /// `events` more are done with. A destination that holds nothing has nothing to wait for.
    pub fn advance(&self, events: usize) {
        {
            let mut position = self.position();
            position.behind_since = None;
            position.events_done += events as u64;
        }
        for (part, tracker) in self.0.trackers.lock().iter() {
            match part {
                Part::Memory => tracker.restart_wait(),
                Part::Destination(_) if tracker.oldest_pending().is_none() => tracker.succeeded(),
                _ => {}
            }
        }
    }

    /// The partition is no longer read here, so nothing waits but `kept`.
    pub fn clear(&self, kept: Option<Part>) {
        for (_, tracker) in self.0.trackers.lock().iter().filter(|(part, _)| Some(*part) != kept.as_ref()) {
            tracker.clear();
        }
    }

    /// What is wrong with each part, the failures that are only being retried too.
    pub(super) fn problems(&self) -> Vec<ProblemStatus> {
        self.0.trackers.lock().values().filter_map(Tracker::judge).collect()
    }

    /// `problems` are its own, and any that hold up every partition.
    pub(super) fn status<'a>(&self, problems: impl Iterator<Item = &'a ProblemStatus>) -> PartitionStatus {
        let worst = problems.max_by_key(|problem| problem.state);
        let held = self.0.trackers.lock().values().filter_map(Tracker::oldest_pending).min();
        let done = self.position().done;
        let lag_events = self.lag_after(done);
        let position = self.position();
        let oldest = held.map(|(_, enqueued)| enqueued).or(position.behind_since);
        let usual = if position.is_read_here { PartitionState::Running } else { PartitionState::Unowned };
        PartitionStatus {
            id: self.id().to_owned(),
            owner: position.owner.clone(),
            state: worst.map_or(usual, |problem| problem.state),
            sequence_number: done,
            checkpoint: position.checkpoint,
            lag_events,
            lag_seconds: lag_events.map(|lag| oldest.filter(|_| lag > 0).map_or(0.0, age)),
            events_per_second: position.events_per_second,
            last_error: worst.map(|problem| problem.message.clone()),
        }
    }

    /// Adds this partition's share of each destination's status.
    pub(super) fn add_destinations(&self, all: &mut BTreeMap<String, DestinationStatus>) {
        let trackers = self.0.trackers.lock().clone();
        for (part, tracker) in trackers {
            let Part::Destination(name) = part else { continue };
            let new = |name: &String| DestinationStatus {
                name: name.clone(),
                state: PartitionState::Running,
                ..Default::default()
            };
            let status = all.entry(name).or_insert_with_key(new);
            tracker.add_to(status);
            let (held, delivered) = (tracker.oldest_pending(), self.position().delivered);
            let confirmed = held.map(|(first, _)| first - 1).or(delivered);
            status.lag_events += self.lag_after(confirmed).unwrap_or(0);
            status.lag_seconds = status.lag_seconds.max(held.map_or(0.0, |(_, enqueued)| age(enqueued)));
        }
    }

    /// How many events the hub holds after `last`, if the partition is read here.
    fn lag_after(&self, last: Option<i64>) -> Option<u64> {
        let hub = self.0.observed.borrow().clone().filter(|_| self.position().is_read_here)?;
        let Position { delivered, nothing_up_to, .. } = *self.position();
        let last = last.max(nothing_up_to.filter(|_| last >= delivered));
        let last = last.unwrap_or(-1).max(first_available(&hub) - 1);
        Some(hub.last_sequence_number.saturating_sub(last).max(0) as u64)
    }
}

/// The seconds since a time in Unix milliseconds.
fn age(millis: i64) -> f64 {
    jiff::Timestamp::now().as_millisecond().saturating_sub(millis).max(0) as f64 / 1000.0
}
