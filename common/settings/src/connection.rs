//! The `connections` table.

use std::path::PathBuf;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Secret;

/// The consumer group that every hub has.
pub const DEFAULT_GROUP: &str = "$Default";

/// One hub, and how to reach it.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Connection {
    /// A name to show; defaults to the key.
    #[schemars(length(min = 1, max = 100))]
    pub name: Option<String>,
    /// What the connection is for.
    pub description: Option<String>,
    /// At most ten labels of your own.
    #[schemars(extend("maxProperties" = 10))]
    pub labels: IndexMap<String, String>,
    /// How to sign in.
    #[serde(flatten)]
    pub identity: Identity,
    /// With `auth = "connection_string"`: `Endpoint=sb://...;SharedAccessKeyName=...;SharedAccessKey=...`.
    pub connection_string: Option<Secret>,
    /// With Entra ID: the bare host, such as `plant.servicebus.windows.net`.
    pub namespace_host: Option<String>,
    /// With Entra ID: replaces the scope `https://eventhubs.azure.net/.default`.
    pub token_scope: Option<String>,
    /// How long each signature made from a key is valid. Defaults to an hour.
    #[schemars(range(min = 2, max = 86_400))]
    pub token_lifetime_secs: Option<u64>,
    /// The hub. Optional when the connection string has `EntityPath`.
    #[schemars(length(min = 1, max = 256))]
    pub event_hub: Option<String>,
    /// Defaults to `$Default`.
    #[schemars(length(min = 1, max = 50))]
    pub consumer_group: Option<String>,
    /// AMQP over TCP, or over WebSockets on port 443. Defaults to the connection string's `TransportType`, or `tcp`.
    pub transport: Option<Transport>,
    /// `http://[user:password@]host:port`, for the hub, sign-in, storage and ARM.
    pub proxy: Option<Secret>,
    /// `sb://host:port`: where the socket goes in place of the namespace.
    pub custom_endpoint: Option<String>,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Where positions are stored.
    pub checkpoint: Checkpoint,
    /// Where the hub is in Azure Resource Manager.
    pub management: Management,
    /// Retries of one call.
    pub retry: Retry,
    /// Making and remaking the connection.
    pub reconnect: Reconnect,
    /// Reading.
    pub receive: Receive,
}

/// How to sign in.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    /// Defaults to `connection_string`.
    pub auth: Option<Auth>,
    /// The Entra ID directory.
    pub tenant_id: Option<String>,
    /// The application, or a user-assigned managed identity.
    pub client_id: Option<String>,
    /// The service principal's secret.
    pub client_secret: Option<Secret>,
    /// The service principal's certificate and key, as PEM or PKCS#12. Text that is not PEM is a path.
    pub client_certificate: Option<Secret>,
    /// The password of a PKCS#12 certificate.
    pub client_certificate_password: Option<Secret>,
    /// Defaults to `public`.
    pub cloud: Option<Cloud>,
    /// Replaces the cloud's sign-in address, as `https://host`.
    pub authority_host: Option<String>,
}

/// A way to sign in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "undocumented variants make a plain `enum` in the schema")]
pub enum Auth {
    #[default]
    ConnectionString,
    ServicePrincipal,
    ManagedIdentity,
    DefaultCredential,
}

/// An Azure cloud.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Cloud {
    #[default]
    Public,
    UsGovernment,
    China,
}

/// What carries AMQP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum Transport {
    #[default]
    Tcp,
    Websocket,
}

/// Where positions, ownership and dead letters are stored.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Checkpoint {
    /// `file` keeps them in the state folder; `blob` lets several instances share a hub.
    pub store: StoreKind,
    /// The blob container: 3 to 63 lower-case letters, digits and single hyphens.
    pub container: Option<String>,
    /// How often a position that has moved is written.
    #[schemars(range(min = 0.01, max = 3600))]
    pub interval_secs: f64,
    /// The storage account's connection string, with an account key or a SAS.
    pub connection_string: Option<Secret>,
    /// The storage account, when signing in with Entra ID.
    pub account_name: Option<String>,
    /// Replaces the cloud's storage suffix, such as `core.windows.net`.
    pub endpoint_suffix: Option<String>,
    /// Replaces the whole blob address made from `account_name`.
    pub endpoint: Option<String>,
    /// The store's own sign-in. Without `auth`, it uses the connection's.
    #[serde(flatten)]
    pub identity: Identity,
    /// How often ownership is renewed and balanced.
    #[schemars(range(min = 0.05, max = 600))]
    pub balance_interval_secs: f64,
    /// How long ownership lasts without renewal; at least three balance intervals.
    #[schemars(range(min = 1, max = 3600))]
    pub ownership_expiry_secs: f64,
    /// Keeps the case of blob names, to share them with Microsoft's Java, Go or Rust processors.
    pub keep_case: bool,
    /// What to do when a checkpoint belongs to an earlier hub of the same name.
    pub on_recreated_hub: OnGap,
    /// What to do when retention removed events before they were read.
    pub on_expired_events: OnGap,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self {
            store: StoreKind::File,
            container: None,
            interval_secs: 5.0,
            connection_string: None,
            account_name: None,
            endpoint_suffix: None,
            endpoint: None,
            identity: Identity::default(),
            balance_interval_secs: 10.0,
            ownership_expiry_secs: 60.0,
            keep_case: false,
            on_recreated_hub: OnGap::Stop,
            on_expired_events: OnGap::Earliest,
        }
    }
}

/// A kind of checkpoint store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum StoreKind {
    File,
    Blob,
    Memory,
}

/// `stop` ends the pipeline until the checkpoint is reset; `earliest` reads from the oldest event kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum OnGap {
    Stop,
    Earliest,
}

/// Where the hub is in Azure Resource Manager.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Management {
    /// The subscription that holds the namespace.
    pub subscription_id: Option<String>,
    /// The resource group that holds the namespace.
    pub resource_group: Option<String>,
    /// Defaults to the first label of the namespace's host.
    pub namespace_name: Option<String>,
    /// Replaces the cloud's ARM address.
    pub endpoint: Option<String>,
}

/// Retries of one call. A pipeline goes on trying after the limit.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Retry {
    /// Retries after the first attempt.
    #[schemars(range(min = 0, max = 100))]
    pub limit: u32,
    /// The first delay, which then doubles.
    #[schemars(range(min = 300, max = 600_000))]
    pub initial_interval_ms: u64,
    /// The longest delay.
    #[schemars(range(min = 30_000, max = 180_000))]
    pub backoff_limit_ms: u64,
    /// How long one attempt may take.
    #[schemars(range(min = 1000, max = 3_600_000))]
    pub request_timeout_ms: u64,
}

impl Default for Retry {
    fn default() -> Self {
        Self { limit: 5, initial_interval_ms: 300, backoff_limit_ms: 30_000, request_timeout_ms: 60_000 }
    }
}

/// Making and remaking the connection.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Reconnect {
    /// The first delay, which then doubles.
    #[schemars(range(min = 1, max = 600_000))]
    pub initial_interval_ms: u64,
    /// The longest delay.
    #[schemars(range(min = 1, max = 180_000))]
    pub backoff_limit_ms: u64,
    /// How long opening a connection may take.
    #[schemars(range(min = 1000, max = 3_600_000))]
    pub timeout_ms: u64,
    /// How long the hub may be silent before the socket counts as dead.
    #[schemars(range(min = 1000, max = 3_600_000))]
    pub idle_timeout_ms: u64,
}

impl Default for Reconnect {
    fn default() -> Self {
        Self {
            initial_interval_ms: 1000,
            backoff_limit_ms: 64_000,
            timeout_ms: 10_000,
            idle_timeout_ms: 60_000,
        }
    }
}

/// Reading.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Receive {
    /// The most events in one batch.
    #[schemars(range(min = 1, max = 100_000))]
    pub max_batch_size: usize,
    /// How long to wait for a batch to fill. With 0, a partial batch is delivered at once.
    #[schemars(range(min = 0, max = 3600))]
    pub max_wait_secs: f64,
    /// The most events to ask for ahead, per partition. The memory budget may allow fewer.
    #[schemars(range(min = 1, max = 100_000))]
    pub prefetch: u32,
    /// The epoch to read with. Defaults to 0 with the blob store, and otherwise to `"none"`.
    pub owner_level: Option<OwnerLevel>,
    /// How often a pipeline compares each partition with the hub, for lag, stalls and new partitions.
    #[schemars(range(min = 0.05, max = 600))]
    pub watchdog_secs: f64,
}

impl Default for Receive {
    fn default() -> Self {
        Self {
            max_batch_size: 2000,
            max_wait_secs: 0.0,
            prefetch: 100_000,
            owner_level: None,
            watchdog_secs: 5.0,
        }
    }
}

/// A number, or `"none"` to share the group with up to four other readers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged)]
#[allow(missing_docs)]
pub enum OwnerLevel {
    Epoch(#[schemars(range(min = 0))] i64),
    Shared(NoEpoch),
}

/// The word `"none"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum NoEpoch {
    None,
}

impl Connection {
    /// The group to read, given the one that a function names.
    pub fn group<'a>(&'a self, named: Option<&'a str>) -> &'a str {
        named.or(self.consumer_group.as_deref()).unwrap_or(DEFAULT_GROUP)
    }

    /// The epoch that a pipeline reads with.
    pub fn epoch(&self) -> Option<i64> {
        match self.receive.owner_level {
            Some(OwnerLevel::Epoch(epoch)) => Some(epoch),
            Some(OwnerLevel::Shared(_)) => None,
            None => (self.checkpoint.store == StoreKind::Blob).then_some(0),
        }
    }
}
