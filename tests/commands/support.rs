//! A hub for blocking tests, and projects that point at it.

use std::ops::Deref;
use std::time::Duration;

use hubcap_emulator::{Builder, Emulator, StoredEvent};
use hubcap_testkit::entra::Entra;
use hubcap_testkit::{Output, Project};
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const HUB: &str = "readings";
/// A name that never resolves, so only `custom_endpoint` or a proxy can reach it.
pub const NAMESPACE: &str = "plant.invalid";
pub const HOUR: Duration = Duration::from_secs(3600);
/// The one Entra ID token that a [`Hub`] accepts.
pub const TOKEN: &str = "entra-token-of-the-tests";

/// An [`Emulator`] that serves [`HUB`] from a thread of its own.
pub struct Hub {
    emulator: Emulator,
    _runtime: Runtime,
}

impl Hub {
    pub fn start(partitions: usize) -> Self {
        Self::start_with(Emulator::builder(), partitions)
    }

    pub fn start_with(builder: Builder, partitions: usize) -> Self {
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let emulator = runtime.block_on(builder.hub(HUB, partitions).tls_name(NAMESPACE).start()).unwrap();
        emulator.accept_jwt(TOKEN, HOUR);
        Self { emulator, _runtime: runtime }
    }

    /// A project whose one connection is this hub. `more` may continue that table.
    pub fn project(&self, more: &str) -> Project {
        let project = project_for(&self.connection_string(), more);
        project.write("ca.pem", self.ca_pem());
        project
    }

    /// A project that reaches this hub as [`NAMESPACE`] and trusts `entra`. `keys` join its connection.
    pub fn entra_project(&self, entra: &Entra, keys: &Value) -> Project {
        let mut connection = json!({
            "namespace_host": NAMESPACE,
            "event_hub": HUB,
            "custom_endpoint": format!("sb://127.0.0.1:{}", self.port()),
            "ca_file": "ca.pem",
        });
        connection = merged(&connection, keys);
        let project = project();
        project.write("hubcap.json", json!({ "connections": { "plant": connection } }).to_string());
        project.write("ca.pem", entra.ca_pem() + self.ca_pem());
        project
    }

    pub fn put(&self, partition: usize, body: impl AsRef<[u8]>) {
        self.append(HUB, partition, body).unwrap();
    }

    pub fn stored(&self) -> Vec<StoredEvent> {
        self.all_events(HUB).unwrap()
    }

    /// Every stored body, partition 0 first.
    pub fn bodies(&self) -> Vec<String> {
        self.stored().into_iter().map(|event| String::from_utf8(event.body).unwrap()).collect()
    }
}

impl Deref for Hub {
    type Target = Emulator;

    fn deref(&self) -> &Emulator {
        &self.emulator
    }
}

pub fn project() -> Project {
    Project::new(env!("CARGO_BIN_EXE_hubcap"))
}

pub fn project_for(connection_string: &str, more: &str) -> Project {
    project().config(&format!("[connections.plant]\nconnection_string = \"{connection_string}\"\n{more}\n"))
}

/// The members of both objects. A null in `second` removes one.
pub fn merged(first: &Value, second: &Value) -> Value {
    let mut members = first.as_object().unwrap().clone();
    members.extend(second.as_object().unwrap().clone());
    members.into_iter().filter(|(_, value)| !value.is_null()).collect()
}

/// Each item on a line of its own.
pub fn lines<T: std::fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| format!("{item}\n")).collect()
}

/// One member of each object.
pub fn column<'a>(rows: impl IntoIterator<Item = &'a Value>, member: &str) -> Value {
    rows.into_iter().map(|row| row[member].clone()).collect()
}

/// The envelopes that `consume --until-end` prints, given more flags.
#[track_caller]
pub fn consume(project: &Project, flags: &[&str]) -> Vec<Value> {
    project.run(&[&["consume", "--until-end"], flags].concat()).success().json_lines()
}

/// A send report's `[sent, notSent, unknown, resent]`.
#[track_caller]
pub fn counts(output: &Output) -> [u64; 4] {
    let report = output.json();
    ["sent", "notSent", "unknown", "resent"].map(|name| report[name].as_u64().unwrap())
}

/// A send report's failures, without their reasons.
#[track_caller]
pub fn failures(output: &Output) -> Value {
    let without_reason = |failure| merged(failure, &json!({ "reason": null }));
    output.json()["failures"].as_array().unwrap().iter().map(without_reason).collect()
}
