//! The shape of a Hubcap configuration.
//!
//! These types are the one statement of every key, default and range. They ignore unknown keys, so that
//! [`check`] can list every problem at once.

mod archive;
pub mod check;
mod connection;
mod destination;
mod function;
mod pipeline;
pub mod plan;
pub mod prefix;
mod secret;
mod transform;

pub use archive::*;
pub use connection::*;
pub use destination::*;
pub use function::*;
pub use pipeline::*;
pub use secret::*;
pub use transform::*;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A Hubcap configuration.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Settings {
    /// Hubs, and how to reach them.
    pub connections: IndexMap<String, Connection>,
    /// What to do with a hub.
    pub functions: IndexMap<String, Function>,
    /// Steps that consume functions and destinations share.
    pub transforms: IndexMap<String, Transform>,
    /// The secrets that `hmac` takes, by name.
    pub hash_keys: IndexMap<String, Secret>,
    /// The tables that `lookup` reads, by name.
    pub lookups: IndexMap<String, Lookup>,
    /// Where records can go.
    pub destinations: IndexMap<String, Destination>,
    /// Which records go where.
    pub pipelines: IndexMap<String, Pipeline>,
    /// Limits of the whole process.
    pub runtime: Runtime,
}

impl Settings {
    /// The [`Pipeline::all_targets`] of the pipeline with this name, or none if there is no such pipeline.
    pub fn all_targets(&self, pipeline: &str) -> Vec<&str> {
        self.pipelines.get(pipeline).map(Pipeline::all_targets).unwrap_or_default()
    }

    /// The consume function with this name.
    pub fn consume(&self, function: &str) -> Option<&Consume> {
        if let Function::Consume(consume) = self.functions.get(function)? { Some(consume) } else { None }
    }

    /// The JSON Schema of a configuration.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).to_value()
    }

    /// The connection that `named` refers to, or the only one if it names none.
    pub fn connection(&self, named: Option<&str>) -> Option<(&str, &Connection)> {
        let found = match named {
            Some(label) => self.connections.get_key_value(label),
            None => self.connections.first().filter(|_| self.connections.len() == 1),
        };
        found.map(|(label, connection)| (label.as_str(), connection))
    }
}

/// Limits of the whole process.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Runtime {
    /// Memory for events that are read and not yet delivered, across all partitions, in MiB.
    #[schemars(range(min = 1, max = 16_384))]
    pub memory_budget_mb: u64,
    /// How long a stop waits for destinations to confirm what they hold.
    #[schemars(range(min = 0, max = 3600))]
    pub drain_timeout_secs: u64,
}

impl Default for Runtime {
    fn default() -> Self {
        Self { memory_budget_mb: 48, drain_timeout_secs: 15 }
    }
}
