//! The examples, run with the commands that their first lines give.

use hubcap_testkit::peers::repository;
use hubcap_testkit::{Output, Project};
use serde_json::{Value, json};

use crate::support::{Hub, column, consume, counts, project};

/// Copies an example, and runs each `hubcap` command in its comments but the one that starts a hub.
fn run_example<const N: usize>(name: &str, hub: &Hub) -> (Project, [Output; N]) {
    let project = project().env("EVENTHUB_CONNECTION_STRING", hub.connection_string());
    for entry in std::fs::read_dir(repository().join("examples").join(name)).unwrap().flatten() {
        if entry.path().is_file() {
            project.write(entry.file_name().to_str().unwrap(), std::fs::read(entry.path()).unwrap());
        }
    }
    project.run(&["validate"]).success();
    let config = project.read("hubcap.toml");
    let commands = config.lines().filter_map(|line| line.strip_prefix("#   hubcap "));
    let run = |command: &str| project.run(&Vec::from_iter(command.split_whitespace())).success();
    let outputs: Vec<_> = commands.filter(|command| !command.starts_with("emulator")).map(run).collect();
    (project, outputs.try_into().unwrap())
}

#[test]
fn machine_telemetry_is_sent_archived_and_its_hot_readings_set_apart() {
    let hub = Hub::start(4);
    let (project, [preview, sent, _run]) = run_example("machine-telemetry", &hub);
    assert_eq!(preview.json()["partitionKey"], "press-1");
    assert_eq!(counts(&sent), [8, 0, 0, 0]);

    let archive = project.json_lines("out/readings.jsonl");
    let bodies = column(&archive, "body");
    let of_press = bodies.as_array().unwrap().iter().filter(|body| body["machineId"] == "press-1");
    assert_eq!((archive.len(), column(of_press, "fahrenheit")), (8, json!([140, 149, 185])));
    let hot = column(&project.json_lines("out/overheating.jsonl"), "temperature");
    assert_eq!(hot, json!([85]));
}

#[test]
fn log_shipping_sends_each_entry_of_each_batch_in_order() {
    let hub = Hub::start(4);
    let (project, [sent, printed]) = run_example("log-shipping", &hub);
    assert_eq!(counts(&sent), [7, 0, 0, 0]);
    assert_eq!(printed.json_lines().len(), 7);

    let (batches, records) = (project.json_lines("batches.jsonl"), consume(&project, &[]));
    for host in ["web-1", "db-1"] {
        let own = batches.iter().filter(|batch| batch["host"] == host);
        let entries: Value = own.flat_map(|batch| batch["logBatch"].as_array().unwrap().clone()).collect();
        assert_eq!(column(records.iter().filter(|record| record["partitionKey"] == host), "body"), entries);
    }
}
