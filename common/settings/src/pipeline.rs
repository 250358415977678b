//! The `pipelines` table.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The value of `otherwise` that discards records.
pub const DROP: &str = "drop";

/// Which records go where.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Pipeline {
    /// A `consume` function.
    pub source: String,
    /// Destinations or send functions that get every record.
    #[serde(default)]
    pub to: Names,
    /// Destinations that get every event as it came, before any step of the source.
    #[serde(default)]
    pub raw_to: Names,
    /// Destinations for the records that match a condition.
    #[serde(default)]
    pub routes: Vec<Route>,
    /// Where records go that match no route: a destination, or `drop`. Required without `to`.
    #[serde(default)]
    pub otherwise: Option<String>,
    /// Allows sending to the hub that the pipeline reads.
    #[serde(default)]
    pub allow_loop: bool,
    /// What the pipeline is for.
    #[serde(default)]
    pub description: Option<String>,
}

impl Pipeline {
    /// Whether it has destinations for shaped records, or says to drop them.
    pub fn shapes(&self) -> bool {
        !self.to.names().is_empty() || !self.routes.is_empty() || self.otherwise.is_some()
    }

    /// Whether `name` gets every event as it came.
    pub fn is_raw(&self, name: &str) -> bool {
        self.raw_to.names().iter().any(|raw| raw == name)
    }

    /// Its [`targets`](Self::targets) and its `raw_to`.
    pub fn all_targets(&self) -> Vec<&str> {
        self.targets().into_iter().chain(self.raw_to.names().iter().map(String::as_str)).collect()
    }

    /// Every destination and send function that gets shaped records, each once.
    pub fn targets(&self) -> Vec<&str> {
        let routed = self.routes.iter().flat_map(|route| route.to.names());
        let rest = self.otherwise.iter().filter(|name| *name != DROP);
        let unique: indexmap::IndexSet<&str> =
            self.to.names().iter().chain(routed).chain(rest).map(String::as_str).collect();
        unique.into_iter().collect()
    }
}

/// Destinations for the records that match a condition.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Route {
    /// A JavaScript expression.
    pub when: String,
    /// Destinations or send functions.
    pub to: Names,
}

/// One name, or a list of them.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Names {
    One(String),
    Many(Vec<String>),
}

impl Names {
    /// The names, however they were written.
    pub fn names(&self) -> &[String] {
        match self {
            Self::One(name) => std::slice::from_ref(name),
            Self::Many(names) => names,
        }
    }
}

impl Default for Names {
    fn default() -> Self {
        Self::Many(Vec::new())
    }
}
