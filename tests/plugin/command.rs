//! A project with a hub, for the tests that run the `hubcap` command.

use std::ops::{Deref, Range};

use hubcap_emulator::Emulator;
use hubcap_testkit::{Process, Project, eventually};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const PARTITIONS: usize = 2;

pub const CONNECTION: &str =
    "[connections.plant]\nconnection_string = { env = 'EVENTHUB_CONNECTION_STRING' }";

/// The variable `EVENTHUB_CONNECTION_STRING` leads to the hub `readings`.
pub struct Plant {
    pub project: Project,
    pub emulator: Emulator,
    _runtime: Runtime,
}

impl Deref for Plant {
    type Target = Project;

    fn deref(&self) -> &Project {
        &self.project
    }
}

/// A pipeline into `out/readings.jsonl`. `function` continues the table of its source.
pub fn archiving(function: &str) -> String {
    format!(
        "{CONNECTION}
        [destinations.archive]
        type = 'file'
        path = 'out/readings.jsonl'
        [pipelines.readings]
        source = 'readings'
        to = ['archive']
        [functions.readings]
        type = 'consume'
        {function}"
    )
}

impl Plant {
    pub fn start(config: &str) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let emulator = Emulator::builder().hub("readings", PARTITIONS).tls_name("plant.test").start();
        let emulator = runtime.block_on(emulator).unwrap();
        let project = Project::new(env!("CARGO_BIN_EXE_hubcap"))
            .env("EVENTHUB_CONNECTION_STRING", emulator.connection_string())
            .config(config);
        Self { project, emulator, _runtime: runtime }
    }

    pub fn with_env(self, name: &str, value: &str) -> Self {
        Self { project: self.project.env(name, value), ..self }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.emulator.port())
    }

    /// Writes a `policy.toml` that grants the hub, its secret, the folder `out`, and `more`.
    pub fn write_policy(&self, more: &str) {
        let hosts = format!("hosts = ['{}']", self.address());
        let secret = format!("[secrets.EVENTHUB_CONNECTION_STRING]\n{hosts}");
        self.write("policy.toml", format!("{hosts}\nwrite_dirs = ['out']\n{more}\n{secret}"));
    }

    pub fn append(&self, body: impl ToString) {
        self.emulator.append("readings", 0, body.to_string()).unwrap();
    }

    /// Stores `{"n": number}` for each, over all partitions.
    pub fn append_numbers(&self, numbers: Range<usize>) {
        for n in numbers {
            self.emulator.append("readings", n % PARTITIONS, json!({ "n": n }).to_string()).unwrap();
        }
    }

    /// Starts `hubcap run`, and waits until it answers and reads every partition.
    pub fn start_run(&self, flags: &[&str]) -> Process {
        eventually("an earlier run's readers to go", || self.emulator.readers().is_empty().then_some(()));
        let mut run = self.spawn(&[&["run"], flags].concat());
        eventually("the run to start", || {
            assert!(run.is_running());
            (self.emulator.readers().len() == PARTITIONS && self.run(&["status"]).code == Some(0))
                .then_some(())
        });
        run
    }

    pub fn status(&self) -> Value {
        self.run(&["status", "--json"]).success().json()
    }

    /// Waits until the archive has `count` records, and returns them all.
    pub fn archived(&self, count: usize) -> Vec<Value> {
        eventually("the archive to fill", || {
            Some(self.json_lines("out/readings.jsonl")).filter(|records| records.len() >= count)
        })
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.run(&["dead-letters", "list"]).success().json_lines()
    }
}

/// The `n` of each record's body, sorted.
pub fn sorted_numbers(records: &[Value]) -> Vec<usize> {
    let mut numbers: Vec<_> =
        records.iter().map(|record| record["body"]["n"].as_u64().unwrap() as usize).collect();
    numbers.sort();
    numbers
}
