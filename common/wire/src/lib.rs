//! AMQP 1.0 read in place, its JSON, and the tables that carry a batch across the sandbox.
//!
//! The client's event links, the local hub and the guest all read AMQP through this crate.
//! Reading never allocates, recurses or panics, whatever the bytes hold.

pub mod bytes;
pub mod code;
pub mod envelope;
mod event;
pub mod frame;
pub mod json;
pub mod message;
pub mod splunk;
pub mod table;
mod value;
pub mod write;

pub use event::Event;
pub use value::{Elements, Items, Malformed, Reader, Value};
