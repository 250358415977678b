//! Servers and peers that Hubcap's tests start.
//!
//! Everything listens on loopback, on a port that the system picks, and stops when dropped. A helper that
//! cannot do its job panics, which fails the test.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

pub mod amqp;
pub mod arm;
mod azurite;
pub mod entra;
pub mod hec;
mod listener;
pub mod mock;
pub mod peers;
mod process;
mod project;
mod proxy;
mod relay;
mod wait;

pub use azurite::Azurite;
pub use listener::closed_port;
pub use process::{Output, Process, Signal, peak_memory_mb};
pub use project::Project;
pub use proxy::{Proxy, ProxyRequest};
pub use relay::{Flow, Relay};
pub use wait::{PATIENCE, eventually, eventually_async};
