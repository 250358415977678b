//! What turns events into records.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use hubcap_client::{EventBatch, OutgoingBatch};
use hubcap_error::{Error, Reason};
use hubcap_records::Records;
use hubcap_store::FailedRecords;
use tokio::sync::watch;

use crate::Refusal;

/// Shapes the events of every partition. It may be replaced at any time.
pub trait Transform: Send + Sync + 'static {
    /// Begins one partition's stream.
    fn shaper(&self, partition: &str) -> Box<dyn Shaper>;

    /// Marks each swap, reload and rollback, before any event is shaped by the new version.
    fn changes(&self) -> watch::Receiver<()>;
}

/// Shapes one partition's events.
#[async_trait::async_trait]
pub trait Shaper: Send {
    /// Sees each batch once, when it is read.
    fn observe(&mut self, _events: &EventBatch) {}

    /// Shapes a first part of `range`, of at least one event. It has no other effect, so the result may be
    /// discarded. A retryable error holds the partition, and any other pauses it until the next change.
    async fn shape(&mut self, events: &EventBatch, range: Range<usize>) -> Result<Shaped, Error>;
}

/// What was made of consecutive events. Every index counts from the start of their batch.
#[derive(Debug, Default)]
pub struct Shaped {
    /// The events that this is about.
    pub range: Range<usize>,
    /// The records, by destination.
    pub outputs: Vec<Output>,
    /// The events that are dead letters, in order.
    pub rejections: Vec<Rejection>,
    /// How many events a filter dropped.
    pub dropped: usize,
    /// How many bodies were mended.
    pub repaired: usize,
    /// How many records had no time of their own.
    pub untimed: usize,
    /// The event that the checkpoint may move to.
    pub commit: Option<usize>,
}

/// One input that could not be processed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Its index in the batch.
    pub index: usize,
    /// The one destination that it is rejected for, if the others still get it.
    pub destination: Option<String>,
    /// The records that are rejected, if the event's others are not.
    pub failed: Option<FailedRecords>,
    /// The cause.
    pub reason: Reason,
}

/// One destination's part of a batch.
#[derive(Debug, Default)]
pub struct Output {
    /// The destination's name.
    pub target: String,
    /// The records.
    pub records: Records,
    /// What send functions made. Each event stands for one record, which has no bytes.
    pub sends: Option<Arc<OutgoingBatch>>,
    /// Whether the destination is in `raw_to`, so that nothing in its records is masked.
    pub is_raw: bool,
    /// Set if routes or transforms may keep other records of the same events from it. It stands for the settings and connector
    /// that chose these, so the same events give the same records while it stays the same.
    pub partial_routing: Option<String>,
}

impl Output {
    /// Shaped records for `target`.
    pub fn new(target: &str, records: Records) -> Self {
        Self { target: target.to_owned(), records, ..Self::default() }
    }

    /// The events that send functions made for the connection `label`. Their origins must not decrease.
    pub fn of_sends(label: &str, events: OutgoingBatch) -> Self {
        let records = Records::empty_for(events.iter().map(|event| event.origin));
        Self { target: Self::send_target(label), records, sends: Some(events.into()), ..Self::default() }
    }

    /// The name that the send functions of a connection have as a destination.
    pub fn send_target(label: &str) -> String {
        format!("{SEND_PREFIX}{label}")
    }

    /// The label of the connection that its `sends` go to.
    pub fn connection(&self) -> Option<&str> {
        self.sends.as_ref().and(self.target.strip_prefix(SEND_PREFIX))
    }

    /// The size of its records.
    pub(crate) fn bytes(&self) -> usize {
        let sent = self.sends.iter().flat_map(|events| events.iter()).map(|event| event.body.len());
        self.records.data().len() + sent.sum::<usize>()
    }
}

const SEND_PREFIX: &str = "connections.";

impl Shaped {
    /// The memory that its records take.
    pub fn weight(&self) -> usize {
        let weight = |output: &Output| {
            output.records.weight() + output.sends.as_ref().map_or(0, |sends| sends.weight())
        };
        self.outputs
            .iter()
            .map(weight)
            .chain(self.rejections.iter().map(|rejection| rejection.reason.len()))
            .sum()
    }

    /// The events that go to other destinations and not to `target`.
    pub(crate) fn routed_past(&self, target: &str) -> BTreeSet<usize> {
        let events = |is_target: bool| -> BTreeSet<usize> {
            let outputs = self.outputs.iter().filter(|output| (output.target == target) == is_target);
            let outputs = outputs.filter(|output| is_target || !output.is_raw);
            outputs.flat_map(|output| output.records.iter().map(|(event, _)| event)).collect()
        };
        &events(false) - &events(true)
    }

    /// Its rejections, as they become dead letters.
    pub fn refusals(&self) -> Vec<Refusal> {
        let refusal = |rejection: &Rejection| Refusal {
            target: rejection.destination.clone(),
            failed: rejection.failed.clone(),
            ..Refusal::of(rejection.index, rejection.reason.clone())
        };
        self.rejections.iter().map(refusal).collect()
    }
}
