//! A local hub and a project that reads it.

use std::ops::Range;

use hubcap_amqp::{code, write};
use hubcap_emulator::{Builder, Emulator, StoredEvent};
pub use hubcap_testkit::amqp::{encoded, string};
use hubcap_testkit::{Output, Project, peers};
use serde_json::{Value, json};

pub const TRACEPARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// The destination `copy`, which sends to the hub `enriched`.
pub const COPY: &str = r#"
    [destinations.copy]
    type = "event_hub"
    connection = "second"
    [connections.second]
    connection_string = { env = "EVENTHUB_CONNECTION_STRING" }
    event_hub = "enriched""#;

/// A namespace with the hubs `readings`, which is read, and `enriched`.
pub struct Rig {
    pub hub: Emulator,
    pub project: Project,
    _runtime: tokio::runtime::Runtime,
}

impl Rig {
    pub fn new(partitions: usize) -> Self {
        Self::on(Emulator::builder(), partitions)
    }

    pub fn on(builder: Builder, partitions: usize) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let hub = builder.hub("readings", partitions).hub("enriched", 2);
        let hub = runtime.block_on(hub.start()).unwrap();
        Self { project: project_for(&hub), hub, _runtime: runtime }
    }

    /// One partition, with `consume` as the source's keys and `destination` as those of its one destination.
    pub fn simple(consume: &str, destination: &str) -> Self {
        let rig = Self::new(1);
        rig.deliver(consume, destination);
        rig
    }

    pub fn deliver(&self, consume: &str, destination: &str) {
        self.configure(consume, &format!("to = \"out\"\n[destinations.out]\n{destination}"));
    }

    /// `rest` continues the table of the pipeline.
    pub fn configure(&self, consume: &str, rest: &str) {
        let config = format!(
            r#"
            [connections.plant]
            connection_string = {{ env = "EVENTHUB_CONNECTION_STRING" }}
            event_hub = "readings"
            checkpoint = {{ interval_secs = 0.05, on_recreated_hub = "earliest" }}
            [functions.readings]
            type = "consume"
            connection = "plant"
            {consume}
            [pipelines.main]
            source = "readings"
            {rest}"#
        );
        self.project.write("hubcap.toml", config);
    }

    /// Copies an example's configuration, stores its samples, and gives the configuration's text.
    pub fn example(&self, name: &str) -> String {
        let read = |file: &str| {
            std::fs::read_to_string(peers::repository().join("examples").join(name).join(file)).unwrap()
        };
        self.append(read("sample.jsonl").lines());
        self.project.write("sample.jsonl", read("sample.jsonl"));
        self.project.write("hubcap.toml", read("hubcap.toml"));
        read("hubcap.toml")
    }

    /// Makes the connection string name the hub that is read, as an example expects.
    pub fn with_entity_path(self) -> Self {
        let named = format!("{};EntityPath=readings", self.hub.namespace_connection_string());
        self.env("EVENTHUB_CONNECTION_STRING", &named)
    }

    pub fn env(self, name: &str, value: &str) -> Self {
        Self { project: self.project.env(name, value), ..self }
    }

    /// Stores bodies in partition 0.
    pub fn append(&self, bodies: impl IntoIterator<Item = impl AsRef<[u8]>>) {
        for body in bodies {
            self.hub.append("readings", 0, body).unwrap();
        }
    }

    /// Stores `{"id": N}` for each number, in the partitions in turn.
    pub fn append_ids(&self, ids: Range<usize>) {
        let partitions = self.hub.partitions("readings").unwrap().len();
        for id in ids {
            self.hub.append("readings", id % partitions, json!({"id": id}).to_string()).unwrap();
        }
    }

    /// Stores an event that has ids, a content type, trace context and an annotation.
    pub fn append_correlated(&self, message_id: &str, body: &str) {
        let mut message = Vec::new();
        write::descriptor(&mut message, code::MESSAGE_ANNOTATIONS);
        write::map(&mut message, |out| {
            for (name, value) in
                [("x-opt-partition-key", "pump-1"), ("iothub-connection-device-id", "sensor-01")]
            {
                write::symbol(out, name);
                write::string(out, value);
            }
            2
        });
        write::descriptor(&mut message, code::PROPERTIES);
        write::list(&mut message, |out| {
            write::string(out, message_id);
            (0..4).for_each(|_| write::null(out));
            write::ulong(out, 77);
            write::symbol(out, "application/vnd.plant+json");
            7
        });
        write::descriptor(&mut message, code::APPLICATION_PROPERTIES);
        write::map(&mut message, |out| {
            ["Diagnostic-Id", TRACEPARENT, "tracestate", "plant=1"]
                .iter()
                .for_each(|text| write::string(out, text));
            2
        });
        write::descriptor(&mut message, code::DATA);
        write::binary(&mut message, body.as_bytes());
        self.hub.append_encoded("readings", 0, &message).unwrap();
    }

    /// What the hub `enriched` holds, as envelopes.
    pub fn copies(&self) -> Vec<Value> {
        self.project.run(&["consume", "--connection", "second", "--until-end"]).success().json_lines()
    }

    pub fn stored(&self, hub: &str) -> Vec<StoredEvent> {
        self.hub.all_events(hub).unwrap()
    }

    #[track_caller]
    pub fn run_to_end(&self) -> Output {
        self.project.run(&["run", "--until-end"]).success()
    }

    /// Runs into a pause, checks that it cost no event, and gives what was said.
    #[track_caller]
    pub fn run_to_pause(&self) -> String {
        let stderr = self.project.run(&["run", "--until-end"]).exited_with(1).stderr;
        assert!(stderr.contains("paused"), "{stderr}");
        assert_eq!((self.checkpoints()[0], self.dead_letters()), (-1, Vec::new()));
        stderr
    }

    /// Each partition's sequence number, or -1.
    pub fn checkpoints(&self) -> Vec<i64> {
        let rows = self.project.run(&["checkpoints", "show", "--json"]).success().json();
        rows.as_array().unwrap().iter().map(|row| row["sequenceNumber"].as_i64().unwrap_or(-1)).collect()
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.project.run(&["dead-letters", "list"]).success().json_lines()
    }
}

/// An AMQP message to store. Each value is encoded.
#[derive(Default)]
pub struct Message<'a> {
    pub annotations: &'a [(&'a str, Vec<u8>)],
    /// The fields of the `properties` section, by their places.
    pub fields: &'a [(usize, Vec<u8>)],
    pub properties: &'a [(&'a str, Vec<u8>)],
    pub body: &'a [u8],
}

impl Message<'_> {
    pub fn store(&self, rig: &Rig, partition: usize) {
        let mut out = Vec::new();
        let map = |out: &mut Vec<u8>, entries: &[(&str, Vec<u8>)], key: fn(&mut Vec<u8>, &str)| {
            write::map(out, |out| {
                for (name, value) in entries {
                    key(out, name);
                    out.extend(value);
                }
                entries.len() as u32
            });
        };
        write::descriptor(&mut out, code::MESSAGE_ANNOTATIONS);
        map(&mut out, self.annotations, |out, name| write::symbol(out, name));
        write::descriptor(&mut out, code::PROPERTIES);
        write::list(&mut out, |out| {
            for place in 0..13 {
                match self.fields.iter().find(|field| field.0 == place) {
                    Some((_, value)) => out.extend(value),
                    None => write::null(out),
                }
            }
            13
        });
        write::descriptor(&mut out, code::APPLICATION_PROPERTIES);
        map(&mut out, self.properties, |out, name| write::string(out, name));
        write::descriptor(&mut out, code::DATA);
        write::binary(&mut out, self.body);
        rig.hub.append_encoded("readings", partition, &out).unwrap();
    }
}

pub fn binary(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    encoded(|out| write::binary(out, bytes.as_ref()))
}

pub fn gzipped(text: &str) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut packer, text.as_bytes()).unwrap();
    packer.finish().unwrap()
}

pub fn project_for(hub: &Emulator) -> Project {
    Project::new(env!("CARGO_BIN_EXE_hubcap"))
        .env("EVENTHUB_CONNECTION_STRING", hub.namespace_connection_string())
}

/// The whole number at `pointer` in each value.
pub fn numbers(values: &[Value], pointer: &str) -> Vec<usize> {
    let number = |value: &Value| value.pointer(pointer)?.as_f64();
    values
        .iter()
        .map(|value| number(value).unwrap_or_else(|| panic!("no {pointer} in {value}")) as usize)
        .collect()
}

pub fn sorted(mut numbers: Vec<usize>) -> Vec<usize> {
    numbers.sort_unstable();
    numbers
}

pub fn parse_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
