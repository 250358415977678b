//! The `transforms` and `lookups` tables.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A step that consume functions and destinations can name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Transform {
    /// What the step is for.
    pub description: Option<String>,
    /// A JavaScript expression. Records for which it is false are dropped.
    pub filter: Option<String>,
    /// Paths to set, in order, each from a JavaScript expression.
    pub fields: IndexMap<String, String>,
}

/// A table that expressions read with `lookup`.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Lookup {
    /// A CSV, JSON or JSON Lines file, relative to the configuration file.
    pub path: PathBuf,
    /// The column that rows are found by.
    #[schemars(length(min = 1))]
    pub key: String,
}
