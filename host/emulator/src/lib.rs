//! A local Azure Event Hubs namespace: in memory, on loopback, strict where Azure is strict.
//!
//! One port serves AMQP over TCP, TLS and WebSockets. [`Emulator`] also lets a test store and read
//! events directly, see who is attached, and inject faults while clients run.
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), hubcap_emulator::Error> {
//! use hubcap_emulator::Emulator;
//!
//! let emulator = Emulator::builder().hub("telemetry", 4).group("analytics").start().await?;
//! emulator.append("telemetry", 2, r#"{"rpm":1450}"#)?;
//!
//! assert!(emulator.connection_string().ends_with(";EntityPath=telemetry"));
//! assert_eq!(emulator.events("telemetry", 2)?[0].body, br#"{"rpm":1450}"#);
//! # Ok(()) }
//! ```

mod address;
mod auth;
mod builder;
mod connection;
mod distance;
mod emulator;
mod error;
mod event;
mod faults;
mod hub;
mod log;
mod namespace;
mod quota;
mod readers;
mod refusal;
mod routing;
mod selector;
mod tls;
mod transport;

pub use auth::{Rights, shared_access_signature};
pub use builder::Builder;
pub use emulator::Emulator;
pub use error::Error;
pub use event::StoredEvent;
pub use faults::{Links, SendFate};
pub use log::PartitionInfo;
pub use namespace::Counters;
pub use readers::ReaderInfo;
pub use refusal::Refusal;
pub use routing::partition_for_key;
