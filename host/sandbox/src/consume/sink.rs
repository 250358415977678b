//! Where a consumer's records go.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use hubcap_store::{DeadLetter, Scope};

use crate::{Event, EventBatch, Health, Shaped};

/// Takes the records of every partition that a consumer reads.
pub trait Sink: Send + Sync + 'static {
    /// Begins a stream of one partition. The consumer drops it to abandon whatever is unconfirmed,
    /// and those events are read again, here or by another instance.
    fn open(&self, place: Place, health: Health) -> Box<dyn PartitionSink>;

    /// How many bytes of one partition, events and records together, may be unconfirmed.
    fn window_bytes(&self) -> usize {
        2 << 20
    }

    /// How long a confirmation may take before anything is wrong.
    fn usual_delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether it stores positions of its own, and so needs [`Place::read_from`].
    fn keeps_positions(&self) -> bool {
        false
    }
}

/// Takes one partition's records, in order.
pub trait PartitionSink: Send {
    /// Queues a delivery without waiting. Confirmations may resolve in any order; the checkpoint
    /// follows the unbroken run of them. The work must go on whether or not they are polled.
    fn deliver(&mut self, delivery: Delivery) -> Confirmation;

    /// Nothing more is coming, so stop waiting for fuller batches.
    fn flush(&mut self) {}
}

/// Resolves when every record is durable or refused for good.
pub type Confirmation = BoxFuture<'static, Result<Vec<Refusal>, Abandoned>>;

/// A delivery was given up. The partition is read again from its last confirmed event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abandoned;

/// An event that a destination will never take. It becomes a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// Its index in the batch.
    pub event: usize,
    /// The one destination that refused it, or `None` if none got it.
    pub target: Option<String>,
    /// Why.
    pub reason: String,
    /// How many records of the event went to that destination, if there were several.
    pub records: Option<usize>,
}

impl Refusal {
    /// The refusal of an event that no destination got.
    pub fn of(event: usize, reason: impl Into<String>) -> Self {
        Self { event, target: None, reason: reason.into(), records: None }
    }
}

/// Events, and what the connector made of them.
#[derive(Debug)]
pub struct Delivery {
    /// The batch. The delivery may cover only a part of it.
    pub events: Arc<EventBatch>,
    /// The records and verdicts.
    pub shaped: Shaped,
}

/// Where a stream of events comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// The hub, group and pipeline.
    pub scope: Scope,
    /// The partition's id.
    pub partition: String,
    /// When the hub was created, in Unix milliseconds. Sequence numbers start again when it changes.
    pub hub_created_at: Option<i64>,
    /// When the checkpoint was last reset, in Unix milliseconds. Events repeat on purpose after that.
    pub reset_at: Option<i64>,
    /// The first event of the unbroken run that the checkpoint ends, if that is known.
    pub read_from: Option<i64>,
    /// Whether these are dead letters, which come out of order and behind the checkpoint.
    pub is_replay: bool,
}

impl Place {
    /// One letter per event and destination, however many of its records were refused.
    pub fn dead_letters(&self, events: &EventBatch, mut refusals: Vec<Refusal>) -> Vec<DeadLetter> {
        refusals.sort_by(|a, b| (a.event, &a.target).cmp(&(b.event, &b.target)));
        refusals.dedup_by(|a, b| (a.event, &a.target) == (b.event, &b.target));
        let letter = |event: Event<'_>, refusal: Refusal| DeadLetter {
            partition: self.partition.clone(),
            sequence_number: event.sequence_number(),
            offset: event.offset().to_owned(),
            enqueued_time: event.enqueued_time(),
            hub_created_at: self.hub_created_at,
            reason: refusal.reason,
            target: refusal.target,
            records: refusal.records,
            message: event.message().to_vec(),
        };
        refusals.into_iter().filter_map(|refusal| Some(letter(events.get(refusal.event)?, refusal))).collect()
    }
}

impl Shaped {
    /// The connector's rejections, as refusals by every destination.
    pub fn refusals(&self) -> Vec<Refusal> {
        self.rejections.iter().map(|rejection| Refusal::of(rejection.index, &rejection.reason)).collect()
    }
}
