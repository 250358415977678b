//! What a consumer is doing, for people and for monitoring.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A consumer at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// Its `name`, or `NAME/HUB` if it reads one of several `event_hubs`.
    #[serde(default)]
    pub id: String,
    /// The pipeline or function.
    pub name: String,
    /// The hub.
    pub event_hub: String,
    /// The consumer group.
    pub consumer_group: String,
    /// The function's tags.
    pub tags: Vec<String>,
    /// This instance's name in ownership records.
    pub owner_id: String,
    /// Whether it has reached the hub and the store, and has not ended.
    pub ready: bool,
    /// False if it has failed, or if it has `problems`.
    pub healthy: bool,
    /// A present fault that is no one partition's.
    pub error: Option<String>,
    /// What is stalled or paused.
    #[serde(default)]
    pub problems: Vec<ProblemStatus>,
    /// Every destination.
    #[serde(default)]
    pub destinations: Vec<DestinationStatus>,
    /// Every partition of the hub.
    pub partitions: Vec<PartitionStatus>,
    /// Counts since it started.
    pub totals: Totals,
}

/// A partition at one moment. Position and lag are known only where this instance owns it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its id.
    pub id: String,
    /// The instance that holds it.
    pub owner: Option<String>,
    /// How it is doing.
    pub state: PartitionState,
    /// The last event that every destination has confirmed.
    pub sequence_number: Option<i64>,
    /// The last event that the stored checkpoint has passed.
    pub checkpoint: Option<i64>,
    /// Events in the hub beyond the confirmed one.
    pub lag_events: Option<u64>,
    /// How long the oldest of those has waited.
    pub lag_seconds: Option<f64>,
    /// Events confirmed per second, lately.
    pub events_per_second: f64,
    /// The present error. It clears when work moves again.
    pub last_error: Option<String>,
}

/// A part of a consumer that is stalled or paused.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ProblemStatus {
    /// What it is, such as `hub 'readings'` or `destination 'splunk'`. It never holds an error's text.
    pub part: String,
    /// The partition, unless it affects them all.
    pub partition: Option<String>,
    /// Stalled or paused.
    pub state: PartitionState,
    /// When it last made progress, or began to wait.
    pub since: Timestamp,
    /// The error, or how long it has waited.
    pub message: String,
}

impl ProblemStatus {
    /// What a partition's own link is called.
    pub(super) const LINK: &str = "reading";

    /// Says what is wrong where, without the error's text.
    pub fn summary(&self) -> String {
        let state = if self.state == PartitionState::Paused { "paused" } else { "stalled" };
        match &self.partition {
            Some(id) if self.part == Self::LINK => format!("partition {id} is {state}"),
            Some(id) => format!("partition {id} is {state} at {}", self.part),
            None => format!("{state} at {}", self.part),
        }
    }
}

/// A destination at one moment, over the partitions that this instance reads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct DestinationStatus {
    /// Its name.
    pub name: String,
    /// How its worst partition is doing.
    pub state: PartitionState,
    /// Events in the hub beyond the last one that it has confirmed.
    pub lag_events: u64,
    /// The age of the oldest event that it holds.
    pub lag_seconds: f64,
    /// Records that it has settled.
    pub records: u64,
    /// Failed attempts.
    pub errors: u64,
    /// When it last settled a record.
    pub last_delivery_at: Option<Timestamp>,
    /// The present error. It clears when a record is settled.
    pub last_error: Option<String>,
    /// When that error last occurred.
    pub last_error_at: Option<Timestamp>,
}

/// How a partition or a destination is doing, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartitionState {
    /// This instance does not read it.
    #[default]
    Unowned,
    /// It is being read, or is quiet.
    Running,
    /// Something failed a moment ago and is being tried again.
    Retrying,
    /// It has made no progress for a while, and is still trying.
    Stalled,
    /// It needs a person: a credential, or a connector that works.
    Paused,
}

/// Counts since a consumer started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// Events read from the hub.
    pub events_in: u64,
    /// Their encoded size.
    pub bytes_in: u64,
    /// Events whose records every destination has confirmed.
    pub events_done: u64,
    /// Records confirmed, counted once for each destination.
    pub records_out: u64,
    /// Their size.
    pub bytes_out: u64,
    /// Events that a filter dropped.
    pub dropped: u64,
    /// Dead letters.
    pub dead_letters: u64,
    /// Bodies that `repair_json` mended.
    pub repaired: u64,
    /// Records with no time at any path of `time`.
    #[serde(default)]
    pub untimed: u64,
    /// Events that retention removed before they were read.
    pub expired: u64,
    /// Failed attempts to read, deliver or store.
    pub retries: u64,
    /// Checkpoints written.
    pub checkpoints: u64,
    /// Requests to Azure Storage.
    pub storage_requests: u64,
}

impl Totals {
    /// Adds the counts that grow when events are done with.
    pub(crate) fn add_done(&mut self, more: &Self) {
        self.events_done += more.events_done;
        self.records_out += more.records_out;
        self.bytes_out += more.bytes_out;
        self.dropped += more.dropped;
        self.repaired += more.repaired;
        self.untimed += more.untimed;
    }
}
