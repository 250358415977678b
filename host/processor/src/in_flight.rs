//! The batches of one partition that are delivered and not yet confirmed, in the order that they were read.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::Poll;

use hubcap_client::EventBatch;
use hubcap_error::Reason;
use opentelemetry::global::BoxedSpan;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Refusal;
use crate::ack::{Abandoned, Outcome, Slot};

/// Consecutive events, and their deliveries.
pub(crate) struct Entry {
    pub events: Arc<EventBatch>,
    pub range: Range<usize>,
    pub commit: Option<usize>,
    pub dropped: usize,
    pub repaired: usize,
    pub untimed: usize,
    /// What it counts for in the window.
    pub bytes: usize,
    pub slots: Vec<Arc<Slot>>,
    pub outcome: Outcome,
    /// For each destination, the events that it gave back and that are still to be shaped again.
    pub recalled: Vec<(String, VecDeque<usize>)>,
    pub span: Option<BoxedSpan>,
    /// Counts the changes of version before it was shaped.
    pub generation: u64,
}

#[derive(Default)]
pub(crate) struct InFlight {
    state: Mutex<State>,
    /// For the one future that confirms.
    pub settled: Arc<Notify>,
    /// Hears when a destination gives up a commit.
    pub commit_failed: Arc<Notify>,
    /// For the one future that feeds.
    room: Notify,
}

#[derive(Default)]
struct State {
    entries: VecDeque<Entry>,
    bytes: usize,
    is_closed: bool,
}

/// Consecutive events that are to be shaped again for one destination.
pub(crate) struct Recalled {
    pub target: String,
    pub events: Arc<EventBatch>,
    pub range: Range<usize>,
}

impl InFlight {
    pub fn push(&self, entry: Entry) {
        if entry.slots.iter().all(|slot| !slot.is_open()) {
            self.settled.notify_one();
        }
        let mut state = self.state.lock();
        state.bytes += entry.bytes;
        state.entries.push_back(entry);
    }

    /// Nothing more will be read.
    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.settled.notify_one();
    }

    /// Waits until fewer than `window` bytes are in flight, or none.
    pub async fn room(&self, window: usize) {
        while self.state.lock().bytes >= window.max(1) {
            self.room.notified().await;
        }
    }

    /// The oldest entry, once every destination has settled it. `None` after the last.
    ///
    /// Poll it after whatever pushes, in the same task: while there is no entry it asks for no wake-up. A task that
    /// woke itself would also wake a second worker thread, for every lone event.
    pub async fn next_settled(&self) -> Result<Option<Entry>, Abandoned> {
        loop {
            poll_fn(|_| {
                let state = self.state.lock();
                if state.entries.is_empty() && !state.is_closed { Poll::Pending } else { Poll::Ready(()) }
            })
            .await;
            {
                let mut state = self.state.lock();
                match state.entries.front_mut().map(Entry::collect).transpose()? {
                    Some(true) => return Ok(state.entries.pop_front()),
                    None if state.is_closed => return Ok(None),
                    _ => {}
                }
            }
            self.settled.notified().await;
        }
    }

    /// An entry is done with, so its bytes leave the window.
    pub fn release(&self, bytes: usize) {
        self.state.lock().bytes -= bytes;
        self.room.notify_one();
    }

    /// The generation of the oldest delivery that `target` has not settled.
    pub fn oldest_open(&self, target: &str) -> Option<u64> {
        let state = self.state.lock();
        let mut slots = state.entries.iter().flat_map(|entry| &entry.slots);
        slots.find(|slot| slot.target == target && slot.is_open()).map(|slot| slot.generation)
    }

    /// Takes back what `target` has not settled, to be shaped again.
    pub fn recall(&self, target: &str) {
        for entry in &mut self.state.lock().entries {
            let events = entry.take_back(target);
            if !events.is_empty() {
                entry
                    .recalled
                    .push((target.to_owned(), events.into_iter().map(|(event, _)| event).collect()));
            }
        }
    }

    /// Makes dead letters of what `target` has not settled.
    pub fn refuse_rest(&self, target: &str, reason: &Reason) {
        for entry in &mut self.state.lock().entries {
            for (event, count) in entry.take_back(target) {
                let (target, records) = (Some(target.to_owned()), (count > 1).then_some(count));
                entry.outcome.refusals.push(Refusal {
                    event,
                    target,
                    reason: reason.clone(),
                    records,
                    failed: None,
                });
            }
        }
        self.settled.notify_one();
    }

    /// The oldest events that wait to be shaped again.
    pub fn next_recalled(&self) -> Option<Recalled> {
        let state = self.state.lock();
        let (entry, (target, events)) =
            state.entries.iter().find_map(|entry| Some((entry, entry.recalled.first()?)))?;
        let first = *events.front()?;
        let count = events.iter().zip(first..).take_while(|(event, expected)| *event == expected).count();
        Some(Recalled { target: target.clone(), events: entry.events.clone(), range: first..first + count })
    }

    /// The first `count` events of [`next_recalled`](Self::next_recalled) have been shaped and delivered again.
    pub fn redelivered(&self, count: usize, slots: Vec<Arc<Slot>>, refusals: Vec<Refusal>) {
        let mut state = self.state.lock();
        let Some(entry) = state.entries.iter_mut().find(|entry| !entry.recalled.is_empty()) else { return };
        entry.slots.extend(slots);
        entry.outcome.refusals.extend(refusals);
        if let Some((_, events)) = entry.recalled.first_mut() {
            events.drain(..count.min(events.len()));
        }
        entry.recalled.retain(|(_, events)| !events.is_empty());
        self.settled.notify_one();
    }
}

impl Entry {
    /// Adds up the deliveries that are settled, and says whether that is all of them.
    fn collect(&mut self) -> Result<bool, Abandoned> {
        let mut open = Vec::new();
        for slot in self.slots.drain(..) {
            match slot.take_outcome().transpose()? {
                Some(Outcome { refusals, records, bytes, commits }) => {
                    self.outcome.commits.extend(commits);
                    self.outcome.refusals.extend(refusals);
                    self.outcome.records += records;
                    self.outcome.bytes += bytes;
                }
                None => open.push(slot),
            }
        }
        self.slots = open;
        Ok(self.slots.is_empty() && self.recalled.is_empty())
    }

    /// The events that `target` has not settled, in order, each with its number of records if that is known.
    fn take_back(&mut self, target: &str) -> Vec<(usize, usize)> {
        let delivered = self.slots.iter().filter(|slot| slot.target == target).flat_map(|slot| slot.recall());
        let waiting = self.recalled.extract_if(.., |(name, _)| name == target).flat_map(|(_, events)| events);
        let mut events: Vec<_> = delivered.chain(waiting.map(|event| (event, 1))).collect();
        events.sort_unstable();
        events.dedup_by_key(|(event, _)| *event);
        events
    }
}
