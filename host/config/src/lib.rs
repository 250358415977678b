//! Reads Hubcap's configuration and policy files.
//!
//! The connector checks its own settings. This crate does what cannot be left to a connector: it keeps the
//! secrets, knows files and lines, and checks the policy and the rules that protect events and checkpoints.

mod address;
mod config;
mod hosts;
mod paths;
mod policy;
mod problem;
mod reach;
mod redact;
mod rules;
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
