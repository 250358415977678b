//! How long work has waited at one part of a consumer, and what last went wrong there.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use hubcap_error::Error;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::{DestinationStatus, PartitionState, ProblemStatus, Totals};

/// How often the same failure is logged again while it lasts.
const REMINDER: Duration = Duration::from_secs(30);

/// A place where work can wait.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Memory,
    Commits,
    Hub,
    Link,
    Store,
    DeadLetters,
    Connector,
    Destination(String),
}

/// What the trackers of one partition share.
pub(super) struct Owner {
    pub pipeline: String,
    pub hub: String,
    /// `None` for what is no one partition's.
    pub partition: Option<String>,
    pub watchdog: Duration,
    pub totals: Arc<Mutex<Totals>>,
    pub pauses: watch::Sender<()>,
}

/// Clones share it.
#[derive(Clone)]
pub(crate) struct Tracker(Arc<Inner>);

struct Inner {
    part: Part,
    owner: Arc<Owner>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    waiting_since: Option<Instant>,
    usual_delay: Duration,
    failure: Option<Failure>,
    /// The first event of each unconfirmed delivery: its sequence number and enqueued time.
    pending: VecDeque<(i64, i64)>,
    records: u64,
    errors: u64,
    progressed_at: Option<Instant>,
}

struct Failure {
    message: String,
    state: PartitionState,
    at: Instant,
    logged_at: Instant,
}

/// A delivery that a destination holds. Dropping it unfinished is no progress, so the wait goes on.
pub(crate) struct Pending {
    tracker: Tracker,
    first: Option<(i64, i64)>,
}

impl Tracker {
    pub(super) fn new(part: Part, owner: Arc<Owner>) -> Self {
        Self(Arc::new(Inner { part, owner, state: Mutex::default() }))
    }

    /// Work waits here from now on, unless some already does.
    pub fn start_waiting(&self) {
        self.0.state.lock().waiting_since.get_or_insert_with(Instant::now);
    }

    /// Counts the time that `work` takes as waiting. After a failure, the wait goes on until a success.
    pub async fn watch<T>(&self, work: impl Future<Output = T>) -> T {
        struct Watching<'a>(&'a Tracker);
        impl Drop for Watching<'_> {
            fn drop(&mut self) {
                let mut state = self.0.0.state.lock();
                state.waiting_since = state.waiting_since.filter(|_| state.failure.is_some());
            }
        }
        self.start_waiting();
        let _watching = Watching(self);
        work.await
    }

    /// The work that waited is done.
    pub fn succeeded(&self) {
        if self.clear() {
            self.log_recovery();
        }
    }

    /// Something that this part waits for has moved, so its wait starts again.
    pub fn restart_wait(&self) {
        let mut state = self.0.state.lock();
        state.waiting_since = state.waiting_since.map(|_| Instant::now());
    }

    /// An attempt failed, and will be made again. An error that is not retryable needs a person.
    pub fn failed(&self, error: &Error) {
        self.report(
            error,
            if error.is_retryable() { PartitionState::Retrying } else { PartitionState::Paused },
        );
    }

    /// Like [`failed`](Self::failed), for a caller who knows better than the error's class.
    pub fn report(&self, cause: &dyn std::fmt::Display, level: PartitionState) {
        let (message, now) = (format!("{}: {cause}", self.label()), Instant::now());
        let mut state = self.0.state.lock();
        let known = state.failure.as_ref();
        let level = known.map_or(level, |known| known.state.max(level));
        let repeated = known.filter(|known| known.state == level && now - known.logged_at < REMINDER);
        let (is_news, logged_at) = (repeated.is_none(), repeated.map_or(now, |known| known.logged_at));
        state.failure = Some(Failure { message: message.clone(), state: level, at: now, logged_at });
        state.waiting_since.get_or_insert(now);
        state.errors += 1;
        drop(state);
        let (owner, pipeline, partition) =
            (&self.0.owner, &self.0.owner.pipeline, self.0.owner.partition.as_deref());
        let event_hub = &owner.hub;
        match level {
            PartitionState::Paused => owner.pauses.send_replace(()),
            _ => owner.totals.lock().retries += 1,
        }
        match level {
            _ if !is_news => {}
            PartitionState::Retrying => {
                tracing::warn!(pipeline, event_hub, partition, "{message}; trying again")
            }
            PartitionState::Paused => tracing::error!(pipeline, event_hub, partition, "paused: {message}"),
            _ => tracing::error!(pipeline, event_hub, partition, "stalled: {message}"),
        }
    }

    /// Notes a delivery that begins with this event.
    pub fn pending(&self, sequence_number: i64, enqueued_time: i64) -> Pending {
        let mut state = self.0.state.lock();
        state.waiting_since.get_or_insert_with(Instant::now);
        state.pending.push_back((sequence_number, enqueued_time));
        Pending { tracker: self.clone(), first: Some((sequence_number, enqueued_time)) }
    }

    pub fn is_waiting(&self) -> bool {
        self.0.state.lock().waiting_since.is_some()
    }

    /// Whether a destination holds anything that it has not confirmed.
    pub fn is_holding(&self) -> bool {
        self.oldest_pending().is_some()
    }

    pub fn is_failing(&self) -> bool {
        self.0.state.lock().failure.is_some()
    }

    pub fn is_paused(&self) -> bool {
        self.0.state.lock().failure.as_ref().is_some_and(|failure| failure.state == PartitionState::Paused)
    }

    pub(super) fn set_usual_delay(&self, delay: Duration) {
        self.0.state.lock().usual_delay = delay;
    }

    /// Nothing waits any more. Says whether it was failing.
    pub(super) fn clear(&self) -> bool {
        let mut state = self.0.state.lock();
        state.waiting_since = None;
        state.failure.take().is_some()
    }

    /// The first event that a destination has not confirmed: its sequence number and enqueued time.
    pub(super) fn oldest_pending(&self) -> Option<(i64, i64)> {
        self.0.state.lock().pending.front().copied()
    }

    /// What is wrong here, if anything is.
    pub(super) fn judge(&self) -> Option<ProblemStatus> {
        let state = self.0.state.lock();
        let since = state.waiting_since?;
        // The hub is asked once in a period, so its wait starts up to one period late.
        let periods = if self.0.part == Part::Hub { 2 } else { 3 };
        let limit = periods * self.0.owner.watchdog + state.usual_delay;
        let (level, message) = match &state.failure {
            Some(failure) if since.elapsed() >= limit => {
                (failure.state.max(PartitionState::Stalled), failure.message.clone())
            }
            Some(failure) => (failure.state, failure.message.clone()),
            None if since.elapsed() >= limit.max(self.shortest_silence()) => {
                (PartitionState::Stalled, self.silence(since.elapsed().as_secs()))
            }
            None => return None,
        };
        let partition = self.0.owner.partition.clone();
        Some(ProblemStatus { part: self.label(), partition, state: level, since: timestamp(since), message })
    }

    /// Adds a destination's counts and times on this partition to `status`.
    pub(super) fn add_to(&self, status: &mut DestinationStatus) {
        let problem = self.judge();
        let state = self.0.state.lock();
        status.records += state.records;
        status.errors += state.errors;
        status.last_delivery_at = status.last_delivery_at.max(state.progressed_at.map(timestamp));
        status.last_error_at =
            status.last_error_at.max(state.failure.as_ref().map(|failure| timestamp(failure.at)));
        if let Some(problem) = problem.filter(|problem| problem.state > status.state) {
            (status.state, status.last_error) = (problem.state, Some(problem.message));
        }
    }

    fn label(&self) -> String {
        match &self.0.part {
            Part::Hub => format!("hub '{}'", self.0.owner.hub),
            Part::Link => ProblemStatus::LINK.into(),
            Part::Store => "the checkpoint store".into(),
            Part::DeadLetters => "the dead letter store".into(),
            Part::Connector | Part::Commits => "the connector".into(),
            Part::Memory => "the memory budget".into(),
            Part::Destination(name) => format!("destination '{name}'"),
        }
    }

    /// However short the watchdog's period, a wait with no error is no stall before this.
    fn shortest_silence(&self) -> Duration {
        Duration::from_secs(match self.0.part {
            Part::Connector | Part::Memory => 15,
            Part::Hub | Part::Store | Part::DeadLetters => 2,
            Part::Link | Part::Commits | Part::Destination(_) => 0,
        })
    }

    fn silence(&self, seconds: u64) -> String {
        let what = match self.0.part {
            Part::Destination(_) => "no confirmation",
            Part::Memory => "no room",
            Part::Commits => "no commit of the events that it processed",
            _ => "no answer",
        };
        format!("{}: {what} for {seconds} seconds", self.label())
    }

    fn log_recovery(&self) {
        let Owner { pipeline, partition, .. } = &*self.0.owner;
        tracing::info!(pipeline, event_hub = self.0.owner.hub, partition, "{}: recovered", self.label());
    }
}

impl Pending {
    /// The destination has settled some of it. `records` are added to its count.
    pub fn progressed(&self, records: usize) {
        let (mut state, now) = (self.tracker.0.state.lock(), Instant::now());
        state.waiting_since = (!state.pending.is_empty()).then_some(now);
        state.progressed_at = Some(now);
        state.records += records as u64;
        if state.failure.take().is_some() {
            drop(state);
            self.tracker.log_recovery();
        }
    }

    /// The destination has settled all of its `records`.
    pub fn finish(&mut self, records: usize) {
        self.remove();
        self.progressed(records);
    }

    fn remove(&mut self) {
        let Some(first) = self.first.take() else { return };
        let pending = &mut self.tracker.0.state.lock().pending;
        if let Some(index) = pending.iter().position(|known| *known == first) {
            pending.remove(index);
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        self.remove();
    }
}

fn timestamp(instant: Instant) -> Timestamp {
    Timestamp::now().checked_sub(instant.elapsed()).unwrap_or_default()
}
