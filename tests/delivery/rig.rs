//! A hub, and a project whose pipeline `archive` copies it to `out.jsonl`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::LazyLock;

use hubcap_emulator::{Builder, Emulator};
use hubcap_testkit::{Output, Process, Project, eventually};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::storage::Storage;

pub const HUB: &str = "readings";
pub const OUT: &str = "out.jsonl";

/// Runs the hubs, and the consumers that are not processes.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// The size of a test: an environment variable, or else what suits every run.
pub fn scale(variable: &str, usual: usize) -> usize {
    std::env::var(variable)
        .map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{variable} is not a number")))
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, || condition().then_some(()));
}

pub fn numbers(range: Range<i64>) -> Vec<i64> {
    range.collect()
}

#[track_caller]
pub fn assert_says(text: &str, words: &str) {
    assert!(text.contains(words), "{words:?} is not in:\n{text}");
}

pub struct Rig {
    pub hub: Emulator,
    pub project: Project,
    /// By dotted key.
    settings: Mutex<BTreeMap<String, Value>>,
}

impl Rig {
    pub fn new(partitions: usize) -> Self {
        Self::on(Emulator::builder().hub(HUB, partitions))
    }

    pub fn on(hub: Builder) -> Self {
        let (hub, project) =
            (RUNTIME.block_on(hub.start()).unwrap(), Project::new(env!("CARGO_BIN_EXE_hubcap")));
        let rig = Self { hub, project, settings: Mutex::default() };
        rig.connection("connection_string", rig.hub.connection_string())
            .connection("checkpoint.interval_secs", 0.1)
            .connection("reconnect.initial_interval_ms", 100)
            .connection("reconnect.backoff_limit_ms", 500)
            .set("functions.all.type", "consume")
            .set("functions.all.connection", "hub")
            .set("destinations.archive.type", "file")
            .set("destinations.archive.path", OUT)
            .set("pipelines.archive.source", "all")
            .set("pipelines.archive.to", ["archive"]);
        rig
    }

    /// A rig whose checkpoints are in a container of its own.
    pub fn with_blobs(partitions: usize) -> (Self, Storage) {
        let rig = Self::new(partitions);
        let storage = rig.use_blobs();
        (rig, storage)
    }

    /// Ownership lasts so long that a busy machine loses no partition by accident.
    pub fn use_blobs(&self) -> Storage {
        let storage = Storage::start();
        self.connection("checkpoint.store", "blob")
            .connection("checkpoint.connection_string", storage.connection_string())
            .connection("checkpoint.container", &storage.container)
            .connection("checkpoint.balance_interval_secs", 0.25)
            .connection("checkpoint.ownership_expiry_secs", 600);
        storage
    }

    /// Starts a second hub, with the connection `second` and the destination `copy`.
    pub fn add_second_hub(&self) -> Emulator {
        let second = RUNTIME.block_on(Emulator::builder().hub("copies", 1).start()).unwrap();
        self.set("connections.second.connection_string", second.connection_string())
            .set("connections.second.retry.limit", 0)
            .set("destinations.copy.type", "event_hub")
            .set("destinations.copy.connection", "second");
        second
    }

    /// Changes `hubcap.toml`. Null removes the key.
    pub fn set(&self, key: &str, value: impl serde::Serialize) -> &Self {
        let mut settings = self.settings.lock();
        settings.insert(key.to_owned(), json!(value));
        let lines = settings.iter().filter(|(_, value)| !value.is_null());
        self.project
            .write("hubcap.toml", String::from_iter(lines.map(|(key, value)| format!("{key} = {value}\n"))));
        self
    }

    /// Changes a key of the connection that is read.
    pub fn connection(&self, key: &str, value: impl serde::Serialize) -> &Self {
        self.set(&format!("connections.hub.{key}"), value)
    }

    /// Stores `count` events, each `{"n": its sequence number}`.
    pub fn send(&self, partition: usize, count: usize) {
        let first = self.hub.partitions(HUB).unwrap()[partition].last_sequence_number + 1;
        for number in first..first + count as i64 {
            self.hub.append(HUB, partition, format!(r#"{{"n":{number}}}"#)).unwrap();
        }
    }

    /// Starts `hubcap run`, and waits until it has read the configuration and found its starting point.
    pub fn start(&self) -> Process {
        let process = self.project.spawn(&["run"]);
        process.wait_for_stderr("starting ");
        process
    }

    pub fn run_to_end(&self) -> Output {
        self.project.run(&["run", "--until-end"])
    }

    /// The sequence numbers of one partition in `out.jsonl`, in the order written.
    pub fn archived(&self, partition: usize) -> Vec<i64> {
        self.written_to(OUT, partition)
    }

    pub fn written_to(&self, file: &str, partition: usize) -> Vec<i64> {
        let (records, id) = (self.project.json_lines(file), partition.to_string());
        let ours = records.iter().filter(|record| record["partitionId"] == id);
        ours.map(|record| record["sequenceNumber"].as_i64().unwrap()).collect()
    }

    #[track_caller]
    pub fn wait_for_archived(&self, partition: usize, last: i64) {
        wait_until("an event to be archived", || self.archived(partition).contains(&last));
    }

    /// One column of `hubcap checkpoints show`.
    pub fn shown(&self, column: &str) -> Value {
        let rows = self.project.run(&["checkpoints", "show", "--json"]).success().json();
        rows.as_array().unwrap().iter().map(|row| row[column].clone()).collect()
    }

    pub fn checkpoint(&self, partition: usize) -> Option<i64> {
        self.shown("sequenceNumber")[partition].as_i64()
    }

    #[track_caller]
    pub fn wait_for_checkpoint(&self, partition: usize, wanted: i64) {
        wait_until("the checkpoint", || self.checkpoint(partition) == Some(wanted));
    }

    /// Waits until `hubcap status` shows the one running pipeline like this.
    #[track_caller]
    pub fn wait_for_status(&self, what: &str, is_wanted: impl Fn(&Value) -> bool) -> Value {
        eventually(what, || {
            let output =
                Some(self.project.run(&["status", "--json"])).filter(|output| output.code == Some(0))?;
            Some(output.json()["pipelines"][0].take()).filter(&is_wanted)
        })
    }

    /// How many partitions each reader has at the hub, most first.
    pub fn shares(&self) -> Vec<usize> {
        let mut by_name = BTreeMap::<_, usize>::new();
        self.hub.readers().into_iter().for_each(|reader| *by_name.entry(reader.name).or_default() += 1);
        let mut shares = Vec::from_iter(by_name.into_values());
        shares.sort_by(|a, b| b.cmp(a));
        shares
    }
}
