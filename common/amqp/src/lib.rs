//! AMQP 1.0 read in place, and its values as JSON.
//!
//! The client's event links, the local hub and the record formats all read AMQP through this crate.
//! Reading never allocates, recurses or panics, whatever the bytes hold.

pub mod code;
mod event;
pub mod frame;
pub mod json;
pub mod message;
pub mod table;
mod value;
pub mod write;

pub use event::{Event, Events};
pub use value::{Elements, Items, Malformed, Reader, Value};
