//! Sends events: grouped by key, packed to the link's limit, and in order per key and partition.

mod batch;
mod link;
mod links;
mod pack;
mod producer;
mod report;
mod route;
#[cfg(test)]
mod tests;
mod transmit;

pub use batch::{OutgoingBatch, OutgoingEvent};
pub(crate) use links::SenderLinks;
pub use producer::Producer;
pub use report::{Failure, Fate, Receipt, SendReport};
pub use transmit::Patience;
