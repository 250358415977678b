//! Reads a hub's partitions, transforms and delivers their events, and checkpoints what is confirmed.
//!
//! A [`Consumer`] knows its surroundings only as traits: an [`EventSource`], a [`Transform`], its [`Destination`]s
//! and a store. So this crate needs no sandbox, and its tests run on paused time.
//!
//! The supervisor decides which partitions this instance reads. Each gets a task, in which a feeder shapes and
//! delivers batches while confirmations move the position in read order.

mod ack;
mod commit;
mod confirm;
mod consumer;
mod destination;
mod dispatch;
mod feeder;
mod health;
mod in_flight;
mod lease;
mod memory;
mod monitor;
mod partition;
mod pipelines;
mod progress;
mod reader;
mod reread;
mod source;
mod spans;
mod start;
mod supervisor;
#[cfg(test)]
mod tests;
mod transform;

pub use ack::{Ack, Refusal};
pub use commit::Commit;
pub use consumer::{Backfill, ConsumeOptions, Consumer, ConsumerParts, StoreOpener};
pub use destination::{
    Delivery, Destination, DestinationMap, Destinations, PartitionContext, Stream, Writer,
};
pub use dispatch::deliver_once;
pub use health::{ConsumerStatus, DestinationStatus, PartitionState, PartitionStatus, ProblemStatus, Totals};
pub use memory::MemoryBudget;
pub use pipelines::Pipelines;
pub use source::{EventHub, EventReceiver, EventSource};
pub use start::{StartPosition, end_of, first_available};
pub use transform::{Output, Rejection, Shaped, Shaper, Transform};

/// A setting in seconds.
pub fn seconds(seconds: f64) -> std::time::Duration {
    std::time::Duration::try_from_secs_f64(seconds.clamp(0.0, 86_400.0)).unwrap_or_default()
}

/// A setting in seconds that paces a loop.
fn period(secs: f64) -> std::time::Duration {
    seconds(secs).max(std::time::Duration::from_millis(10))
}
