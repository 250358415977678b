//! Reads Hubcap's configuration and policy files.
//!
//! The connector checks its own templates and expressions. This crate checks everything else, keeps the secrets,
//! and knows files and lines.

mod address;
mod config;
mod hosts;
mod paths;
mod policy;
mod reach;
mod redact;
mod rules;
mod source;
mod usable;

pub use address::{HubAddress, warehouse_endpoint};
pub use config::{Config, MAX_CONFIG_BYTES};
pub use hosts::HostPattern;
pub use hubcap_error::{Problem, Problems};
pub use hubcap_settings::check::SecretFacts;
pub use policy::{Limits, Policy};
pub use redact::{Redacted, Unset};

/// The words that begin every refusal.
pub const REFUSED: &str = "refused by policy";
