//! The `destinations` table.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Archive, Identity, Parameter, Secret, Syntax};

/// Where records can go.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[schemars(deny_unknown_fields)]
pub enum Destination {
    /// Appends lines to a file.
    File(FileDestination),
    /// Prints lines.
    Stdout(StdoutDestination),
    /// Posts to Splunk's HTTP Event Collector.
    SplunkHec(SplunkHec),
    /// Posts to any HTTP endpoint.
    Http(Http),
    /// Sends records to another hub, with their events' keys and properties.
    EventHub(EventHubCopy),
    /// Appends to an Apache Iceberg table.
    Iceberg(Box<Iceberg>),
    /// Writes compressed objects to a folder or to blob storage.
    Archive(Box<Archive>),
}

impl Destination {
    /// The names of its transforms.
    pub fn transforms(&self) -> &[String] {
        match self {
            Self::File(FileDestination { transforms, .. })
            | Self::Stdout(StdoutDestination { transforms, .. })
            | Self::SplunkHec(SplunkHec { transforms, .. })
            | Self::Http(Http { transforms, .. })
            | Self::EventHub(EventHubCopy { transforms, .. }) => transforms,
            Self::Iceberg(table) => &table.transforms,
            Self::Archive(archive) => &archive.transforms,
        }
    }
}

/// `envelope` is metadata and body, `event` is the body's object with `_time`, and `body` is the body alone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Format {
    #[default]
    Envelope,
    Event,
    Body,
}

/// Appends lines to a file.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct FileDestination {
    /// Relative to the configuration file. Missing folders are made.
    pub path: PathBuf,
    /// How each record is written.
    #[serde(default)]
    pub format: Format,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// Prints lines.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct StdoutDestination {
    /// How each record is written.
    #[serde(default)]
    pub format: Format,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// Posts to Splunk's HTTP Event Collector.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct SplunkHec {
    /// The collector, such as `https://splunk.example.com:8088`.
    pub url: String,
    /// The collector's token.
    pub token: Secret,
    /// A template of the index.
    pub index: Option<String>,
    /// A template of the source.
    pub source: Option<String>,
    /// A template of the source type.
    pub sourcetype: Option<String>,
    /// A template of the host.
    pub host: Option<String>,
    /// How each record is written. Defaults to `event`.
    pub format: Option<Format>,
    /// The envelope members that become indexed fields. Defaults to `partitionId`, `sequenceNumber` and `enqueuedTime`,
    /// with `eventHub` if the source has `event_hubs`.
    pub metadata: Option<Vec<String>>,
    /// Waits until Splunk has indexed each request. The token must have acknowledgement on.
    #[serde(default)]
    pub acknowledge: bool,
    /// How long to wait for an acknowledgement before sending again. Defaults to 300.
    #[schemars(range(min = 0.1, max = 3600))]
    pub acknowledge_timeout_secs: Option<f64>,
    /// The most bytes in one request, before compression. Defaults to 990,000.
    #[schemars(range(min = 1024, max = 800_000_000))]
    pub max_request_bytes: Option<usize>,
    /// Compresses requests. Defaults to true.
    pub gzip: Option<bool>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The SHA-256 fingerprint of the one server certificate to trust, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<String>,
    /// `http://[user:password@]host:port`.
    pub proxy: Option<Secret>,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

impl SplunkHec {
    /// The entries of `metadata`, or else the default ones.
    pub fn metadata(&self) -> Vec<&str> {
        match &self.metadata {
            Some(names) => names.iter().map(String::as_str).collect(),
            None => vec!["partitionId", "sequenceNumber", "enqueuedTime"],
        }
    }

    /// `index`, `source`, `sourcetype` and `host`, where they are set.
    pub fn templates(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { index, source, sourcetype, host, .. } = self;
        let all = [("index", index), ("source", source), ("sourcetype", sourcetype), ("host", host)];
        all.into_iter().filter_map(|(key, template)| Some((key, template.as_deref()?)))
    }
}

/// Reads a `certificate_sha256`. Its digits may be in either case, and have colons or spaces among them.
pub fn parse_fingerprint(text: &str) -> Option<[u8; 32]> {
    hex::FromHex::from_hex(text.replace([':', ' '], "")).ok()
}

/// Posts to any HTTP endpoint.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Http {
    /// The address. It is a secret, since a webhook's address is its credential.
    pub url: Secret,
    /// Headers to send.
    #[serde(default)]
    pub headers: IndexMap<String, Secret>,
    /// How each record is written. Defaults to `envelope`. Never together with `body`.
    pub format: Option<Format>,
    /// How records share a request. Defaults to `lines`. Never together with `body`.
    pub batch: Option<HttpBatch>,
    /// A template of the request. Each record then gets a request of its own.
    pub body: Option<String>,
    /// The language of `body`.
    #[serde(default)]
    pub syntax: Syntax,
    /// What is known of the parameters that `body` uses.
    #[serde(default)]
    pub parameters: IndexMap<String, Parameter>,
    /// The most bytes in one request of many records. Defaults to 990,000.
    #[schemars(range(min = 1024, max = 800_000_000))]
    pub max_request_bytes: Option<usize>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// The SHA-256 fingerprint of the one server certificate to trust, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate_sha256: Option<String>,
    /// `http://[user:password@]host:port`.
    pub proxy: Option<Secret>,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// JSON `lines`, one JSON `array`, or a `single` record per request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum HttpBatch {
    #[default]
    Lines,
    Array,
    Single,
}

/// Sends records to another hub.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct EventHubCopy {
    /// A key under `connections`.
    pub connection: String,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// Appends to an Apache Iceberg table.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Iceberg {
    /// `sql` keeps the catalog in SQLite; `rest` needs `uri`.
    #[serde(default)]
    pub catalog: Catalog,
    /// The REST catalog's address, or the SQLite file. That defaults to `catalog.db` in a local warehouse.
    pub uri: Option<String>,
    /// The REST catalog's bearer token.
    pub token: Option<Secret>,
    /// A local folder, `abfss://container@account.dfs.core.windows.net/path`, or a REST catalog's name for it.
    pub warehouse: Option<String>,
    /// `namespace.table`. It is made if it is missing.
    pub table: String,
    /// The columns of a new table. Without them, they are inferred from the first batch.
    #[serde(default)]
    pub columns: IndexMap<String, ColumnType>,
    /// The Azure storage account's connection string.
    pub storage_connection_string: Option<Secret>,
    /// Entra ID sign-in for Azure storage.
    #[serde(flatten)]
    pub identity: Identity,
    /// The longest that records wait for a commit. Defaults to 10.
    #[schemars(range(min = 0, max = 3600))]
    pub commit_interval_secs: Option<f64>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// A kind of Iceberg catalog.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Catalog {
    #[default]
    Sql,
    Rest,
}

/// The type of a column. `json` is a string that holds any JSON value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ColumnType {
    String,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Date,
    Timestamp,
    Timestamptz,
    Json,
}
