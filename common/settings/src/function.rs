//! The `functions` table.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Names, Secret};

/// Something to do with a hub.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(deny_unknown_fields)]
#[allow(clippy::large_enum_variant, reason = "there are few, and embedders name the variants")]
pub enum Function {
    /// Sends one event.
    SendEvent(SendEvent),
    /// Sends an array of events.
    SendBatch(SendBatch),
    /// Describes the hub's partitions.
    GetPartitions(Query),
    /// Lists the hub's consumer groups through Azure Resource Manager.
    ListConsumerGroups(Query),
    /// Reads events and makes records of them.
    Consume(Consume),
}

impl Function {
    /// The keys that every type has.
    pub fn common(&self) -> &Common {
        match self {
            Self::SendEvent(SendEvent { common, .. })
            | Self::SendBatch(SendBatch { common, .. })
            | Self::GetPartitions(Query { common })
            | Self::ListConsumerGroups(Query { common })
            | Self::Consume(Consume { common, .. }) => common,
        }
    }

    /// The value of `type`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::SendEvent(_) => "send_event",
            Self::SendBatch(_) => "send_batch",
            Self::GetPartitions(_) => "get_partitions",
            Self::ListConsumerGroups(_) => "list_consumer_groups",
            Self::Consume(_) => "consume",
        }
    }

    /// Whether it sends, and so can be a pipeline's destination.
    pub fn sends(&self) -> bool {
        matches!(self, Self::SendEvent(_) | Self::SendBatch(_))
    }
}

/// The keys that every function has.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Common {
    /// A key under `connections`. Implied when there is only one.
    pub connection: Option<String>,
    /// What the function is for.
    pub description: Option<String>,
    /// Enables the function only when `--environment` names this value.
    pub environment: Option<String>,
    /// Settings for a connector other than the built-in one, which ignores them.
    pub options: Map<String, Value>,
}

/// A function with no keys of its own.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Query {
    /// The keys that every function has.
    #[serde(flatten)]
    pub common: Common,
}

/// Sends one event.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SendEvent {
    /// The keys that every function has.
    #[serde(flatten)]
    pub common: Common,
    /// A template of the body.
    pub payload: String,
    /// `text` stops a payload that begins with `{` or `[` from being treated as JSON.
    #[serde(default)]
    pub format: Option<TemplateFormat>,
    /// Routing and metadata.
    #[serde(flatten)]
    pub send: Send,
}

/// Sends an array of events.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SendBatch {
    /// The keys that every function has.
    #[serde(flatten)]
    pub common: Common,
    /// A JSON template of an array of strings or objects, or one slot that holds such an array.
    pub events: String,
    /// Routing and metadata, the same for every event.
    #[serde(flatten)]
    pub send: Send,
}

/// The keys that both send functions have.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Send {
    /// A template. Events with one key stay in order on one partition.
    pub partition_key: Option<String>,
    /// A partition's id, or a template of one. Never together with `partition_key`.
    pub partition_id: Option<PartitionId>,
    /// Application properties.
    pub properties: Option<Properties>,
    /// A template.
    pub content_type: Option<String>,
    /// A template.
    pub message_id: Option<String>,
    /// A template.
    pub correlation_id: Option<String>,
    /// The language of the templates.
    pub syntax: Syntax,
    /// What is known of the parameters that the templates use.
    pub parameters: IndexMap<String, Parameter>,
}

/// A number, or a template.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum PartitionId {
    Number(u32),
    Template(String),
}

/// A JSON template of an object, or a table whose strings are templates.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum Properties {
    Template(String),
    Table(Map<String, Value>),
}

/// `slots` fills `((name))`, `handlebars` adds loops and conditions, and `literal` fills nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Syntax {
    #[default]
    Slots,
    Handlebars,
    Literal,
}

/// What a template produces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum TemplateFormat {
    Json,
    Text,
}

/// What is known of a parameter.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Parameter {
    /// Values of another type are refused.
    #[serde(rename = "type")]
    pub kind: Option<ParameterType>,
    /// Defaults to true, unless there is a `default`.
    pub required: Option<bool>,
    /// The value when a call gives none.
    pub default: Option<Value>,
    /// What the parameter is for.
    pub description: Option<String>,
}

/// The type of a parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ParameterType {
    String,
    Number,
    Boolean,
    Datetime,
    Json,
    Buffer,
}

/// Reads events and makes records of them.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Consume {
    /// The keys that every function has.
    #[serde(flatten)]
    pub common: Common,
    /// Reads these hubs of the connection's namespace, in place of the connection's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_hubs: Option<Vec<String>>,
    /// Replaces the connection's group.
    #[schemars(length(min = 1, max = 50))]
    pub consumer_group: Option<String>,
    /// Where a partition with no checkpoint starts: `earliest` (the default), `latest` or an RFC 3339 time.
    pub start_position: Option<String>,
    /// Defaults to `json` where an expression or `split` reads the body, and otherwise to `auto`.
    pub decode: Option<Decode>,
    /// A file with the schema of Avro records that are not in a container.
    pub avro_schema: Option<PathBuf>,
    /// The address of the registry that holds the Avro schemas, such as `https://plant.servicebus.windows.net`.
    pub schema_registry: Option<String>,
    /// Defaults to `azure` for an Event Hubs namespace, and otherwise to `confluent`.
    pub schema_registry_type: Option<RegistryType>,
    /// `user:password` for Confluent's registry.
    pub schema_registry_auth: Option<Secret>,
    /// Unpacks each body first.
    pub decompress: Option<Decompress>,
    /// Defaults for `split`, `repair_json` and `time`.
    pub preset: Option<Preset>,
    /// Mends the invalid JSON that some of Azure's logs hold, and unwraps JSON that was encoded twice.
    pub repair_json: Option<bool>,
    /// Makes one record of each element of the array at this path. `auto` takes a top-level or `records` array.
    pub split: Option<String>,
    /// Sets `_time` from the first of these paths that holds a time.
    pub time: Option<Names>,
    /// A JavaScript expression. Records for which it is false are dropped.
    pub filter: Option<String>,
    /// Paths to set, in order, each from a JavaScript expression.
    pub fields: IndexMap<String, String>,
    /// Keys under `transforms`, which run in order after `filter` and `fields`.
    pub transforms: Vec<String>,
    /// Labels that `status` shows. They are not added to records.
    pub tags: Vec<String>,
}

/// Where Azure Monitor, Entra ID, Defender and Event Grid put a record's time, in order of preference.
const AZURE_TIMES: [&str; 10] = [
    "time",
    "timeStamp",
    "TimeGenerated",
    "eventTimestamp",
    "EventTimeString",
    "eventTime",
    "createdDateTime",
    "activityDateTime",
    "properties.Timestamp",
    "properties.TimeGenerated",
];

impl Consume {
    /// The entries of `event_hubs`, or none if it reads its connection's hub.
    pub fn event_hubs(&self) -> &[String] {
        self.event_hubs.as_deref().unwrap_or_default()
    }

    /// `split`, or the preset's.
    pub fn split(&self) -> Option<&str> {
        self.split.as_deref().or(self.preset.map(|_| "auto"))
    }

    /// `repair_json`, or the preset's.
    pub fn repairs_json(&self) -> bool {
        self.repair_json.unwrap_or(self.preset.is_some())
    }

    /// `time`, or the preset's.
    pub fn time_paths(&self) -> Vec<&str> {
        match (&self.time, self.preset) {
            (Some(paths), _) => paths.names().iter().map(String::as_str).collect(),
            (None, Some(Preset::AzureLogs)) => AZURE_TIMES.into(),
            (None, None) => Vec::new(),
        }
    }

    /// The kind of its `schema_registry`, if it has one.
    pub fn registry_type(&self) -> Option<RegistryType> {
        let is_namespace = self.schema_registry.as_ref()?.to_lowercase().contains(".servicebus.");
        self.schema_registry_type.or(Some(if is_namespace {
            RegistryType::Azure
        } else {
            RegistryType::Confluent
        }))
    }
}

/// A set of defaults.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Preset {
    AzureLogs,
}

/// Azure's finds a schema by the event's content type, and Confluent's by the body's first five bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum RegistryType {
    Azure,
    Confluent,
}

/// How a body is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Decode {
    Auto,
    Json,
    Text,
    Bytes,
    Avro,
}

/// `auto` follows the event's content encoding, or else the body's first bytes. The others unpack every body.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Decompress {
    None,
    Gzip,
    Deflate,
    Zstd,
    Auto,
}
