//! What a destination says of the records that it was given.

use std::ops::Range;
use std::sync::{Arc, Weak};

use hubcap_error::Reason;
use hubcap_store::FailedRecords;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::Output;
use crate::commit::{Awaited, Commit};
use crate::health::Pending;
use crate::in_flight::InFlight;
use crate::memory::Reservation;

/// An event that a destination will never take. It becomes a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its index in the batch.
    pub event: usize,
    /// The one destination that refused it, or `None` if none got it.
    pub target: Option<String>,
    /// Why.
    pub reason: Reason,
    /// How many records of the event went to that destination, if there were several.
    pub records: Option<usize>,
    /// The records that it is about, if not all.
    pub failed: Option<FailedRecords>,
}

impl Refusal {
    /// The refusal of an event that no destination got.
    pub fn of(event: usize, reason: Reason) -> Self {
        Self { event, target: None, reason, records: None, failed: None }
    }
}

/// A destination's handle on one delivery.
///
/// Dropping it before every record is settled abandons the delivery, and the partition is read again from its
/// last confirmed event.
pub struct Ack(Weak<Slot>);

/// The processor's side of a delivery. Dropping it withdraws the delivery.
pub(crate) struct Slot {
    pub target: String,
    /// Counts the changes of version before its records were shaped.
    pub generation: u64,
    state: Mutex<State>,
    settled: Arc<Notify>,
    commit_failed: Arc<Notify>,
}

enum State {
    Open(Box<Open>),
    Confirmed(Outcome),
    Abandoned,
}

struct Open {
    output: Arc<Output>,
    settled: Vec<Range<usize>>,
    unsettled: usize,
    refusals: Vec<Refusal>,
    pending: Pending,
    _memory: Option<Arc<Reservation>>,
}

/// What a destination did with a delivery.
#[derive(Default)]
pub(crate) struct Outcome {
    pub refusals: Vec<Refusal>,
    pub records: usize,
    pub bytes: usize,
    /// What must still be confirmed, if the delivery was deferred.
    pub commits: Vec<Awaited>,
}

/// A destination gave a delivery up.
pub(crate) struct Abandoned;

impl Ack {
    /// Every record that is not refused is durable.
    pub fn confirm(self) {
        self.update(|open| open.unsettled = 0);
    }

    /// The destination needs the records no longer, and they are durable once `commit` is confirmed.
    /// Their memory is freed now.
    pub fn defer(self, commit: &mut Commit) {
        let Some(slot) = self.0.upgrade() else { return };
        let mut state = slot.state.lock();
        *state = match std::mem::replace(&mut *state, State::Abandoned) {
            State::Open(open) => {
                let (records, bytes) = (open.output.records.len(), open.output.bytes());
                let commits = vec![commit.add(&slot.target, open.pending, records, &slot.commit_failed)];
                State::Confirmed(Outcome { refusals: open.refusals, records, bytes, commits })
            }
            settled => settled,
        };
        slot.settled.notify_one();
    }

    /// These records are durable or refused. Each may be named once, and the last confirms the delivery.
    pub fn settle(&self, records: Range<usize>) {
        self.update(|open| {
            open.unsettled = open.unsettled.saturating_sub(records.len());
            open.settled.push(records);
        });
    }

    /// Makes a dead letter of the event at this index, for this destination alone. It settles nothing.
    pub fn refuse(&self, event: usize, reason: Reason) {
        let Some(slot) = self.0.upgrade() else { return };
        if let State::Open(open) = &mut *slot.state.lock() {
            let records = Some(open.output.records.count_for(event)).filter(|count| *count > 1);
            open.refusals.push(Refusal {
                event,
                target: Some(slot.target.clone()),
                reason,
                records,
                failed: None,
            });
        }
    }

    /// The records, unless the delivery was withdrawn. A queue that holds only this keeps no memory alive.
    pub fn output(&self) -> Option<Arc<Output>> {
        match &*self.0.upgrade()?.state.lock() {
            State::Open(open) => Some(open.output.clone()),
            _ => None,
        }
    }

    fn update(&self, change: impl FnOnce(&mut Open)) {
        let Some(slot) = self.0.upgrade() else { return };
        let mut state = slot.state.lock();
        let State::Open(open) = &mut *state else { return };
        change(open);
        if open.unsettled > 0 {
            return open.pending.progressed(0);
        }
        let (records, bytes) = (open.output.records.len(), open.output.bytes());
        open.pending.finish(records);
        let refusals = std::mem::take(&mut open.refusals);
        *state = State::Confirmed(Outcome { refusals, records, bytes, commits: Vec::new() });
        slot.settled.notify_one();
    }
}

impl Drop for Ack {
    fn drop(&mut self) {
        let Some(slot) = self.0.upgrade() else { return };
        let mut state = slot.state.lock();
        if matches!(*state, State::Open(_)) {
            *state = State::Abandoned;
            slot.settled.notify_one();
        }
    }
}

impl Slot {
    /// `in_flight` hears when it is confirmed or abandoned. `memory` is held until then.
    pub fn open(
        output: Arc<Output>,
        generation: u64,
        pending: Pending,
        memory: Option<Arc<Reservation>>,
        in_flight: &InFlight,
    ) -> (Arc<Self>, Ack) {
        let (target, unsettled) = (output.target.clone(), output.records.len());
        let open =
            Open { output, settled: Vec::new(), unsettled, refusals: Vec::new(), pending, _memory: memory };
        let (settled, commit_failed) = (in_flight.settled.clone(), in_flight.commit_failed.clone());
        let slot = Arc::new(Self {
            target,
            generation,
            state: State::Open(open.into()).into(),
            settled,
            commit_failed,
        });
        let ack = Ack(Arc::downgrade(&slot));
        (slot, ack)
    }

    pub fn is_open(&self) -> bool {
        matches!(*self.state.lock(), State::Open(_))
    }

    /// What the destination did, once it has settled every record.
    pub fn take_outcome(&self) -> Option<Result<Outcome, Abandoned>> {
        match &mut *self.state.lock() {
            State::Open(_) => None,
            State::Confirmed(outcome) => Some(Ok(std::mem::take(outcome))),
            State::Abandoned => Some(Err(Abandoned)),
        }
    }

    /// Takes the delivery back, and gives the events that have a record which is not settled, each with its
    /// number of records. What is settled stays so.
    pub fn recall(&self) -> Vec<(usize, usize)> {
        let mut state = self.state.lock();
        let State::Open(open) = &mut *state else { return Vec::new() };
        let records = &open.output.records;
        let mut is_settled = vec![false; records.len()];
        for range in &open.settled {
            is_settled.get_mut(range.clone()).unwrap_or_default().fill(true);
        }
        let unsettled = records.iter().zip(is_settled).filter(|(_, is_settled)| !is_settled);
        let mut events: Vec<_> = unsettled.map(|((event, _), _)| (event, records.count_for(event))).collect();
        events.dedup();
        let (refusals, records) = (std::mem::take(&mut open.refusals), records.len() - open.unsettled);
        *state = State::Confirmed(Outcome { refusals, records, ..Outcome::default() });
        events
    }
}
