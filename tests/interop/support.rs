//! What the tests of every peer share.

use std::collections::BTreeMap;

use hubcap_testkit::{Process, Project};
use serde_json::{Value, json};

/// A send function whose properties have each of JSON's types.
const TYPED_SEND: &str = r#"
[functions.typed]
type = "send_event"
connection = "hub"
payload = "((body))"
partition_key = "((partitionKey))"
properties = '{"text": "5", "whole": -5, "large": 1099511627776, "fraction": 1.5, "flag": true}'
"#;

/// The properties that [`TYPED_SEND`] sets.
pub fn json_properties() -> Value {
    json!({"text": "5", "whole": -5, "large": 1_099_511_627_776_u64, "fraction": 1.5, "flag": true})
}

/// A project whose connection `hub` has this connection string. `more` may continue that table.
pub fn project(connection_string: &str, more: &str) -> Project {
    let connection = format!("[connections.hub]\nconnection_string = \"{connection_string}\"");
    Project::new(env!("CARGO_BIN_EXE_hubcap")).config(&format!("{connection}\n{more}\n{TYPED_SEND}"))
}

/// A running `hubcap emulator` with one hub.
pub struct LocalHub {
    pub connection_string: String,
    _process: Process,
    _project: Project,
}

impl LocalHub {
    pub fn start(partitions: usize) -> Self {
        let project = Project::new(env!("CARGO_BIN_EXE_hubcap"));
        let mut process =
            project.spawn(&["emulator", "--port", "0", "--hub", &format!("readings:{partitions}")]);
        Self { connection_string: process.next_line(), _process: process, _project: project }
    }

    /// A driver's request, aimed at this hub.
    pub fn request(&self, mut request: Value) -> Value {
        request["connectionString"] = json!(self.connection_string);
        request
    }
}

/// `count` events over five keys. Bodies are text of `padding` bytes and more, and not all ASCII.
pub fn keyed_events(count: usize, padding: usize) -> Vec<Value> {
    let event = |number: usize| {
        let body = format!("reading {number} 温度 {}", "0123456789".repeat(padding / 10));
        json!({"partitionKey": format!("pump-{}", number % 5), "body": body})
    };
    (0..count).map(event).collect()
}

/// Sends events from [`keyed_events`] with Hubcap, giving each the [`json_properties`].
pub fn send_typed(project: &Project, events: &[Value]) {
    let input: String = events.iter().map(|event| format!("{event}\n")).collect();
    project.run_with_input(&["call", "typed", "--input", "-"], input).success();
}

/// The whole hub, as `hubcap consume` prints it.
pub fn consume_all(project: &Project) -> Vec<Value> {
    project.run(&["consume", "--until-end"]).success().json_lines()
}

/// The values of `member`, in order, for each value of `key`.
pub fn grouped(events: &[Value], key: &str, member: &str) -> BTreeMap<String, Vec<Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for event in events {
        let name = event[key].as_str().unwrap_or_else(|| panic!("no {key} in {event}"));
        groups.entry(name.to_owned()).or_default().push(event[member].clone());
    }
    groups
}

/// Every event arrived once, and each key's events are on one partition in the order sent.
#[track_caller]
pub fn assert_keys_and_order(received: &[Value], sent: &[Value]) {
    assert_eq!(received.len(), sent.len());
    assert_eq!(grouped(received, "partitionKey", "body"), grouped(sent, "partitionKey", "body"));
    for (key, partitions) in grouped(received, "partitionKey", "partitionId") {
        assert!(partitions.iter().all(|id| *id == partitions[0]), "{key} is on several partitions");
    }
    for (id, numbers) in grouped(received, "partitionId", "sequenceNumber") {
        assert_eq!(json!(numbers), json!(Vec::from_iter(0..numbers.len())), "partition {id}");
    }
}

/// Every event has exactly these properties.
#[track_caller]
pub fn assert_properties(events: &[Value], properties: &Value) {
    assert!(!events.is_empty());
    for event in events {
        assert_eq!(&event["properties"], properties);
    }
}
