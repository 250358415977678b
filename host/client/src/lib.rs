//! A native Azure Event Hubs client. It knows nothing of WebAssembly.
//!
//! It speaks AMQP itself, so that the handshakes overlap and events stay the bytes that arrived. Each
//! session is a state machine with no I/O, and one pump moves the frames of them all.

mod client;
mod connection;
mod error;
mod handshake;
mod management;
mod outbox;
mod performative;
mod pump;
mod rate_limit;
mod receive;
mod request;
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

/// The largest frame that a hub may send, which is the service's own limit.
pub(crate) const FRAME_BYTES: usize = 64 << 10;
