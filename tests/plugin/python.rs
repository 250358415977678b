//! The example connector in Python, swapped into a running pipeline.

use std::sync::LazyLock;

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::peers::repository;
use hubcap_testkit::{Process, Project};
use serde_json::json;

use crate::assert_says;
use crate::command::Plant;
use crate::guests::ENRICHER;

/// Compiled into the cache once, with no deadline, since an interpreter is a lot of code.
static COMPILED: LazyLock<&str> = LazyLock::new(|| {
    let project = Project::new(env!("CARGO_BIN_EXE_hubcap"));
    let output = project.command(&["inspect", &ENRICHER]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    &ENRICHER
});

/// The example's own configuration and policy, on the built-in connector, after one event.
fn running(edit: impl Fn(String) -> String) -> (Plant, Mock, Process) {
    LazyLock::force(&COMPILED);
    let machines = Mock::http(|request| match request.path.as_str() {
        "/machines/pump-1" => Reply::json(200, &json!({ "site": "chicago" })),
        _ => Reply::new(404, ""),
    });
    let plant = Plant::start("");
    for name in ["hubcap.toml", "policy.toml"] {
        let text =
            edit(std::fs::read_to_string(repository().join("examples/python-connector").join(name)).unwrap());
        let text = text.replace("127.0.0.1:5672", &plant.address());
        plant.write(name, text.replace("127.0.0.1:8000", &format!("127.0.0.1:{}", machines.port())));
    }
    plant.append(json!({ "machineId": "pump-1" }));
    let run = plant.start_run(&["--policy", "policy.toml"]);
    assert_eq!(plant.archived(1)[0]["body"], json!({ "machineId": "pump-1" }));
    (plant, machines, run)
}

#[test]
fn it_enriches_events_where_its_look_up_is_granted() {
    let (plant, machines, run) = running(|text| text);
    assert_says(plant.run(&["swap", &COMPILED]).success().stderr, &["now runs enricher"]);
    plant.append(json!({ "machineId": "pump-1", "temperature": 62.5 }));
    plant.append(json!({ "machineId": "../admin?x" }));

    let records = plant.archived(3);
    let enriched = json!({ "machineId": "pump-1", "temperature": 62.5, "machine": { "site": "chicago" } });
    assert_eq!((&records[1]["body"], &records[1]["sequenceNumber"]), (&enriched, &json!(1)));
    assert_eq!(records[2]["body"], json!({ "machineId": "../admin?x", "machine": null }));
    assert_eq!(machines.requests().pop().unwrap().path, "/machines/..%2Fadmin%3Fx");
    run.terminate().success();

    // After a restart it is off probation, so its own errors and verdicts stand.
    machines.reply_next(Reply::new(503, ""));
    plant.append(json!({ "machineId": "pump-1" }));
    plant.append("not JSON");
    plant.run(&["run", "--until-end", "--policy", "policy.toml"]).success();
    assert_eq!(plant.archived(4)[3]["body"]["machine"]["site"], "chicago");
    assert_eq!(Vec::from_iter(plant.dead_letters().iter().map(|letter| &letter["body"])), ["not JSON"]);
}

#[test]
fn it_is_not_swapped_in_where_its_look_up_is_denied() {
    let (plant, machines, run) = running(|text| text.replace("component_http", "# component_http"));
    assert_says(plant.run(&["swap", &COMPILED]).exited_with(2).stderr, &["component_http", "Still running"]);
    run.wait_for_stderr(&format!("component_http = [\"127.0.0.1:{}\"]", machines.port()));
    plant.append(json!({ "machineId": "pump-2" }));
    assert_eq!(plant.archived(2)[1]["body"], json!({ "machineId": "pump-2" }));
    assert!(machines.requests().is_empty());
}

#[test]
fn it_refuses_a_setting_that_it_would_ignore() {
    let (plant, _machines, _run) =
        running(|text| text.replace("\"consume\"", "\"consume\"\nfilter = 'true'"));
    let stderr = plant.run(&["swap", &COMPILED]).exited_with(2).stderr;
    assert_says(stderr, &["hubcap.toml:6: functions.readings.filter", "does not support"]);
}
