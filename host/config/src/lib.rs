//! Reads Hubcap's configuration and policy files.
//!
//! The connector decides whether a configuration is valid. This crate does what the connector must
//! not: it keeps the secrets, knows files and lines, and checks a configuration against a policy.

mod address;
mod config;
mod hosts;
mod paths;
mod policy;
mod problem;
mod reach;
mod redact;
mod source;
mod usable;

pub use address::{HubAddress, warehouse_endpoint};
pub use config::{Config, MAX_CONFIG_BYTES};
pub use hosts::HostPattern;
pub use policy::{Limits, Policy};
pub use problem::{Problem, Problems};
pub use redact::{Redacted, SecretFacts, Unset};

/// The words that begin every refusal, by which one is known after it has passed through a library.
pub const REFUSED: &str = "refused by policy";
