//! Health follows progress. A part fails it when work has waited there too long, or needs a person.
//! It recovers only when that work moves.

mod partition;
mod registry;
mod status;
mod tracker;

pub(crate) use partition::PartitionHealth;
pub(crate) use registry::StatusRegistry;
pub use status::{ConsumerStatus, DestinationStatus, PartitionState, PartitionStatus, ProblemStatus, Totals};
pub(crate) use tracker::{Part, Pending, Tracker};
