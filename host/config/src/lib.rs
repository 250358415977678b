//! Reads Hubcap's configuration and policy files.
//!
//! The connector checks its own templates and expressions. This crate checks everything else, keeps the secrets,
//! and knows files and lines.

mod address;
mod blob_location;
mod config;
mod files;
mod hosts;
mod lookup;
mod paths;
mod policy;
mod reach;
mod redact;
pub mod rows;
mod rules;
mod shapes;
mod source;
mod usable;
mod variables;

pub use address::{HubAddress, warehouse_endpoint};
pub use blob_location::BlobLocation;
pub use config::{Config, MAX_CONFIG_BYTES};
pub use files::Files;
pub use hosts::HostPattern;
pub use hubcap_error::{Problem, Problems};
pub use hubcap_settings::check::SecretFacts;
pub use lookup::Table;
pub use policy::{Limits, Policy};
pub use redact::{Redacted, Unset};
pub use variables::editor_schema;

/// A path into the configuration, what is wrong there, and the fix.
type Finding = (Vec<String>, String, String);

/// The words that begin every refusal.
pub const REFUSED: &str = "refused by policy";
