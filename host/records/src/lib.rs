//! The formats on either side of a connector.
//!
//! A connector sees bodies and JSON metadata, and returns JSON records. This crate makes that [`Input`] from AMQP,
//! and its [`Encoder`] writes the records as envelopes, Splunk events or AMQP messages. It does no I/O.

mod amend;
mod encode;
mod envelope;
mod input;
mod line;
mod prefix;
mod raw;
mod records;
mod splunk;

pub use amend::write_header;
pub use encode::{BodyFormat, EVENT_HUB_COLUMN, Encoder, Encoding, Record};
pub use envelope::{Origin, is_system_property, write_fields};
pub use input::{Input, InputEvent, InputKind};
pub use prefix::write_segment;
pub use raw::raw_records;
pub use records::Records;

#[cold]
fn unreadable(malformed: hubcap_amqp::Malformed) -> String {
    format!("the event's metadata is {malformed}")
}
