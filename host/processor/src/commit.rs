//! Commits that come long after their records were streamed out. Meanwhile only positions are held.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use hubcap_store::Checkpoint;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::Totals;
use crate::health::Pending;

/// A destination's handle on deliveries of one stream that become durable together. See [`Ack::defer`](crate::Ack::defer).
///
/// Dropping it unconfirmed gives them up, and their events are read again for that destination alone.
#[derive(Default)]
pub struct Commit {
    is_confirmed: watch::Sender<bool>,
    /// For health, the first delivery stands for all.
    first: Option<Pending>,
    records: usize,
    /// Hears if it is given up.
    failure: Option<Arc<Notify>>,
}

impl Commit {
    /// Every record of its deliveries is durable.
    pub fn confirm(mut self) {
        if let Some(first) = &mut self.first {
            first.finish(self.records);
        }
        self.failure = None;
        self.is_confirmed.send_replace(true);
    }

    pub(crate) fn add(
        &mut self,
        target: &str,
        pending: Pending,
        records: usize,
        failure: &Arc<Notify>,
    ) -> Awaited {
        self.failure.get_or_insert_with(|| failure.clone());
        self.first.get_or_insert(pending);
        self.records += records;
        Awaited { target: target.to_owned(), is_confirmed: self.is_confirmed.subscribe() }
    }
}

impl Drop for Commit {
    fn drop(&mut self) {
        self.failure.iter().for_each(|failure| failure.notify_one());
    }
}

/// The processor's side of a [`Commit`].
#[derive(Clone)]
pub(crate) struct Awaited {
    target: String,
    is_confirmed: watch::Receiver<bool>,
}

impl Awaited {
    /// Waits until it is confirmed or given up.
    pub async fn succeeds(&mut self) -> bool {
        self.is_confirmed.wait_for(|is_confirmed| *is_confirmed).await.is_ok()
    }

    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| other.is_confirmed.same_channel(&self.is_confirmed))
    }
}

/// Consecutive events that are done with once `commits` are confirmed.
pub(crate) struct Stretch {
    /// The position after the last.
    pub end: Checkpoint,
    /// How far the connector lets the checkpoint go.
    pub checkpoint: Option<Checkpoint>,
    pub totals: Totals,
    pub commits: Vec<Awaited>,
    /// Counts the changes of version before the first was shaped.
    pub generation: u64,
}

/// What is left undone by commits that were given up.
pub(crate) struct Shortfall {
    pub targets: BTreeSet<String>,
    /// Every other destination has the events up to here.
    pub end: Checkpoint,
    /// That of the first stretch which is not done with.
    pub generation: u64,
}

/// One partition's stretches that wait for a commit, in the order that they were read.
#[derive(Default)]
pub(crate) struct Uncommitted {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    stretches: VecDeque<Stretch>,
    shortfall: Option<Shortfall>,
    is_closed: bool,
}

impl Uncommitted {
    /// Queues `stretch`, or gives it back if it is done with already.
    pub fn admit(&self, stretch: Stretch) -> Option<Stretch> {
        let mut state = self.state.lock();
        if stretch.commits.is_empty() && state.stretches.is_empty() && state.shortfall.is_none() {
            return Some(stretch);
        }
        match state.stretches.back_mut() {
            // So the queue grows with the commits, and not with the batches.
            Some(last) if stretch.commits.iter().all(|commit| commit.is_among(&last.commits)) => {
                last.totals.add_done(&stretch.totals);
                (last.end, last.checkpoint) = (stretch.end, stretch.checkpoint.or(last.checkpoint.take()));
            }
            _ => {
                state.stretches.push_back(stretch);
                self.changed.notify_one();
            }
        }
        None
    }

    /// No more stretches will come.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_one();
    }

    /// Gives each stretch to `finish` once it is committed, until a commit is given up.
    /// After that it only learns which destinations have the rest.
    pub async fn follow(&self, finish: impl Fn(Stretch)) -> Option<Shortfall> {
        while let Some(commits) = self.oldest_commits().await {
            let mut failed = BTreeSet::new();
            for mut commit in commits {
                if !commit.succeeds().await {
                    failed.insert(commit.target);
                }
            }
            let mut state = self.state.lock();
            let Some(stretch) = state.stretches.pop_front() else { continue };
            match &mut state.shortfall {
                Some(shortfall) => {
                    shortfall.targets.extend(failed);
                    shortfall.end = stretch.end;
                }
                None if failed.is_empty() => finish(stretch),
                None => {
                    state.shortfall =
                        Some(Shortfall { targets: failed, end: stretch.end, generation: stretch.generation });
                }
            }
        }
        self.state.lock().shortfall.take()
    }

    async fn oldest_commits(&self) -> Option<Vec<Awaited>> {
        loop {
            {
                let state = self.state.lock();
                if !state.stretches.is_empty() || state.is_closed {
                    return state.stretches.front().map(|oldest| oldest.commits.clone());
                }
            }
            self.changed.notified().await;
        }
    }
}
