//! A native Azure Event Hubs client. It knows nothing of WebAssembly.
//!
//! fe2o3-amqp runs SASL, the connection, `$cbs` and `$management`. The sessions that carry events
//! never reach it: the pump beneath it hands their frames to links that work on encoded bytes.

mod client;
mod connection;
mod connection_string;
mod error;
mod management;
mod outbox;
mod performative;
mod pump;
mod receive;
mod request;
mod screen;
mod send;
mod sessions;
mod socket;
mod token;
mod tokens;

pub use client::{Client, ClientOptions, Counters};
pub use connection_string::{ConnectionString, Endpoint};
pub use error::{Error, ErrorKind};
pub use hubcap_wire::Event;
pub use management::{HubInfo, PartitionInfo};
pub use receive::{Budget, EventBatch, Position, ReceiveOptions, Receiver};
pub use send::{Failure, Fate, OutgoingBatch, OutgoingEvent, Patience, Producer, Receipt, SendReport};
pub use token::{SharedAccess, Token, TokenKind, TokenSource};

/// The largest frame that a hub may send. Session windows count frames, so a small frame lets a
/// window hold many small events and still bound the bytes.
pub(crate) const FRAME_BYTES: usize = 8 << 10;
