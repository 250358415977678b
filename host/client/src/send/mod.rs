//! Sends events: grouped by key, packed to the link's limit, and in order per key and partition.

mod batch;
mod link;
mod links;
mod pace;
mod pack;
mod producer;
mod report;
mod route;
#[cfg(test)]
mod tests;
mod transmit;

pub use batch::{OutgoingBatch, OutgoingEvent};
use hubcap_error::SendStatus;
pub(crate) use link::{Answer, Delivery, Link};
pub(crate) use links::SenderLinks;
pub use producer::Producer;
pub use report::{Failure, Receipt, SendReport};
pub use transmit::RetryPolicy;
