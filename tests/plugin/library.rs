//! A tenant of the one host that all the library's tests share.

use std::ops::Range;
use std::sync::LazyLock;

use hubcap_emulator::Emulator;
use hubcap_host::store::Access;
use hubcap_host::{Batch, Batches, Component, Config, Connector, ConnectorBuilder, Error, Format, Host};
use hubcap_host::{PartitionState, Policy, Source};
use hubcap_testkit::{PATIENCE, eventually_async};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::sync::OnceCell;

use crate::guests::CHAOS;

pub static HOST: LazyLock<Host> = LazyLock::new(|| Host::new().unwrap());

pub async fn chaos() -> Component {
    static COMPILED: OnceCell<Component> = OnceCell::const_new();
    COMPILED.get_or_init(async || HOST.compile_file(&*CHAOS).await.unwrap()).await.clone()
}

/// A namespace with the hubs `readings` and `other`, of one partition each, and a state folder.
pub struct Site {
    pub emulator: Emulator,
    state: TempDir,
}

impl Site {
    pub async fn start() -> Self {
        let emulator = Emulator::builder().hub("readings", 1).hub("other", 1).start().await.unwrap();
        Self { emulator, state: TempDir::new().unwrap() }
    }

    /// A connection to each hub, and the functions `read`, `send` and `ask` on `readings`.
    /// `order` is what the chaos connector does in all three.
    pub fn config(&self, order: &str) -> Config {
        let secret = self.emulator.namespace_connection_string();
        let connection = |hub: &str| json!({ "connection_string": secret, "event_hub": hub });
        let function =
            |kind: &str| json!({ "type": kind, "connection": "readings", "options": { "chaos": order } });
        let mut config = json!({
            "connections": { "readings": connection("readings"), "other": connection("other") },
            "functions": { "read": function("consume"), "send": function("send_event"), "ask": function("get_partitions") },
        });
        config["functions"]["send"]["payload"] = "((body))".into();
        Config::parse(&config.to_string()).unwrap()
    }

    /// The policy grants the namespace, and whatever `policy` adds.
    pub fn builder(&self, config: Config, policy: &str) -> ConnectorBuilder {
        let policy = Policy::parse(&format!("hosts = ['127.0.0.1:{}']\n{policy}", self.emulator.port()));
        HOST.connector(config, policy.unwrap()).state_dir(self.state.path())
    }

    pub async fn built_in(&self, order: &str) -> Connector {
        self.builder(self.config(order), "").load().await.unwrap()
    }

    pub async fn chaotic(&self, order: &str, policy: &str) -> Connector {
        self.builder(self.config(order), policy).component(chaos().await).load().await.unwrap()
    }

    pub fn append(&self, body: impl ToString) {
        self.emulator.append("readings", 0, body.to_string()).unwrap();
    }

    pub fn append_numbers(&self, numbers: Range<u64>) {
        numbers.for_each(|number| self.append(number));
    }

    pub fn bodies(&self, hub: &str) -> Vec<String> {
        let events = self.emulator.all_events(hub).unwrap();
        events.into_iter().map(|event| String::from_utf8(event.body).unwrap()).collect()
    }
}

/// The stream of the function `read`.
pub struct Reader(pub Batches);

impl Reader {
    pub async fn open(connector: &Connector) -> Self {
        Self(connector.consume("read", Format::Envelope).await.unwrap())
    }

    pub async fn batch(&mut self) -> Batch {
        tokio::time::timeout(PATIENCE, self.0.next()).await.expect("a batch").unwrap().unwrap()
    }

    /// Acknowledges batches until `events` events have a verdict, and returns their records.
    pub async fn take(&mut self, events: usize) -> Vec<Value> {
        let (mut records, mut rejected) = (Vec::new(), 0);
        while records.len() + rejected < events {
            let batch = self.batch().await;
            records.extend(batch.records().map(|record| serde_json::from_slice::<Value>(record).unwrap()));
            rejected += batch.rejected().count();
            batch.ack();
        }
        records
    }

    /// Waits until the partition pauses, and says why it did.
    pub async fn until_paused(&self) -> String {
        let paused = async || {
            let status = self.0.consumer().status();
            let partition = status.partitions.first()?;
            let is_paused = partition.state == PartitionState::Paused && !status.healthy;
            partition.last_error.clone().filter(|_| is_paused)
        };
        eventually_async("the partition to pause", paused).await
    }

    pub async fn close(self) {
        self.0.close().await.unwrap();
    }
}

/// What a closed [`Reader`] left in the store.
#[derive(Debug, Default, PartialEq)]
pub struct Stored {
    pub checkpoint: Option<i64>,
    pub dead_letters: Vec<(i64, String)>,
}

impl Stored {
    pub async fn of(connector: &Connector) -> Self {
        let source = Source::Function("read".into(), Format::Envelope);
        let store = connector.store(&source, Access::Inspect).await.unwrap();
        let mut dead_letters = Vec::new();
        for group in store.dead_letter_groups().await.unwrap() {
            let letters = store.dead_letters(&group).await.unwrap();
            dead_letters.extend(letters.into_iter().map(|letter| (letter.sequence_number, letter.reason)));
        }
        dead_letters.sort();
        let checkpoint = store.checkpoint("0").await.unwrap().and_then(|found| found.sequence_number);
        Self { checkpoint: checkpoint.filter(|number| *number >= 0), dead_letters }
    }

    pub fn clean_up_to(checkpoint: i64) -> Self {
        Self { checkpoint: Some(checkpoint), dead_letters: Vec::new() }
    }
}

pub async fn ask(connector: &Connector) -> Result<Value, Error> {
    tokio::time::timeout(PATIENCE, connector.call("ask", Value::Null)).await.expect("the call to end").map(
        |hub| {
            // The chaos connector says what it found in place of the hub's name.
            serde_json::from_str(hub["eventHubName"].as_str().unwrap()).unwrap_or(hub)
        },
    )
}

/// The bodies of records, which are numbers.
pub fn numbers(records: &[Value]) -> Vec<u64> {
    records.iter().map(|record| record["body"].as_u64().unwrap()).collect()
}

pub fn is_by_chaos(record: &Value) -> bool {
    record["properties"]["by"] == "chaos"
}
