//! Where records go.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::{Event, EventBatch};
use hubcap_error::Error;
use hubcap_store::{DeadLetter, FailedRecords, Scope};

use crate::health::{PartitionHealth, Tracker};
use crate::{Ack, Output, Refusal, Rejection};

/// A place that takes records. Every pipeline and partition that names it shares it.
///
/// It confirms records only when they are durable. It retries for as long as it takes, which holds the checkpoint,
/// and refuses only what it can never take.
pub trait Destination: Send + Sync + 'static {
    /// Begins one partition's stream. The writer is dropped to abandon whatever it has not confirmed.
    fn writer(&self, stream: Stream) -> Box<dyn Writer>;

    /// How many bytes of one partition, events and records together, may be unconfirmed.
    fn window_bytes(&self) -> usize {
        2 << 20
    }

    /// How long a confirmation may take before anything is wrong.
    fn usual_delay(&self) -> Duration {
        Duration::ZERO
    }

    /// Whether it stores positions of its own, and so needs [`PartitionContext::read_from`].
    fn keeps_positions(&self) -> bool {
        false
    }
}

/// Takes one partition's records, in order.
pub trait Writer: Send + Sync {
    /// Queues a delivery without waiting. Deliveries may be confirmed in any order.
    fn write(&mut self, delivery: Delivery);

    /// Nothing more is coming, so stop waiting for fuller batches.
    fn flush(&mut self) {}
}

/// Destinations by name. One that is the same `Arc` after a change keeps its writers.
pub type DestinationMap = BTreeMap<String, Arc<dyn Destination>>;

/// The destinations of a consumer, which may change together with its transform.
pub trait Destinations: Send + Sync + 'static {
    /// Those that the running version delivers to.
    fn current(&self) -> DestinationMap;
}

impl Destinations for DestinationMap {
    fn current(&self) -> DestinationMap {
        self.clone()
    }
}

/// Records on their way to a destination.
pub struct Delivery {
    /// The batch that the records' indexes point into.
    pub events: Arc<EventBatch>,
    /// The records. In a pipeline there is at least one.
    pub output: Arc<Output>,
    /// The events among them that the transform rejected. The processor stores those.
    pub rejections: Vec<Rejection>,
    /// How to say what became of the records.
    pub ack: Ack,
}

/// One partition on its way to one destination.
#[derive(Clone)]
pub struct Stream {
    /// The destination's name.
    pub target: String,
    /// Where the events come from.
    pub context: PartitionContext,
    pub(crate) tracker: Tracker,
    pub(crate) health: PartitionHealth,
}

impl Stream {
    /// An attempt failed, and will be made again. An error that is not retryable pauses the partition.
    /// Health recovers when records are next acknowledged.
    pub fn failed(&self, error: &Error) {
        self.tracker.failed(error);
    }

    /// The last event that is done with, as is every event before it: confirmed, dropped or stored as a dead letter.
    pub fn confirmed(&self) -> Option<i64> {
        self.health.position().done
    }
}

/// Where a stream of events comes from.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionContext {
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
    /// Whether a destination is to take even the events that its positions say it has.
    pub is_rewrite: bool,
}

impl PartitionContext {
    /// One letter per event and destination, however many of its records were refused.
    pub fn dead_letters(&self, events: &EventBatch, mut refusals: Vec<Refusal>) -> Vec<DeadLetter> {
        refusals.sort_by(|a, b| (a.event, &a.target).cmp(&(b.event, &b.target)));
        refusals.dedup_by(|next, kept| {
            let is_same = (next.event, &next.target) == (kept.event, &kept.target);
            if is_same {
                kept.failed = FailedRecords::union(kept.failed.take(), next.failed.as_ref());
                kept.records = kept.records.max(next.records);
            }
            is_same
        });
        let letter = |event: Event<'_>, refusal: Refusal| DeadLetter {
            partition: self.partition.clone(),
            sequence_number: event.sequence_number(),
            epoch: event.row().epoch(),
            offset: event.offset().to_owned(),
            enqueued_time: event.enqueued_time(),
            hub_created_at: self.hub_created_at,
            reason: refusal.reason.to_string(),
            target: refusal.target,
            records: refusal.records,
            failed: refusal.failed,
            message: event.message().to_vec(),
        };
        refusals.into_iter().filter_map(|refusal| Some(letter(events.get(refusal.event)?, refusal))).collect()
    }
}
