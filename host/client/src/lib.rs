//! A native Azure Event Hubs client. It knows nothing of WebAssembly.
//!
//! fe2o3-amqp runs SASL, the connection, `$cbs` and `$management`. The sessions that carry events
//! never reach it: the pump beneath it hands their frames to links that work on encoded bytes.

mod client;
mod connection;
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
pub use error::{Error, ErrorKind};
pub use hubcap_amqp::Event;
pub use hubcap_azure::{ConnectionString, Endpoint};
pub use hubcap_error::SendStatus;
pub use management::{HubInfo, PartitionInfo};
pub use receive::{Budget, EventBatch, Position, ReceiveOptions, Receiver};
pub use send::{Failure, OutgoingBatch, OutgoingEvent, Producer, Receipt, RetryPolicy, SendReport};
pub use token::{SharedAccess, Token, TokenKind, TokenSource};

/// The largest frame that a hub may send. Session windows count frames, so a small frame lets a
/// window hold many small events and still bound the bytes.
pub(crate) const FRAME_BYTES: usize = 8 << 10;
