//! `hubcap call`: parameters, input files and dry runs.

use hubcap_emulator::Emulator;
use serde_json::json;

use crate::support::{Hub, counts, failures, project};

const FUNCTIONS: &str = r#"
[functions.telemetry]
type = "send_event"
payload = '{"machineId": "((machineId))", "temperature": ((temperature))}'
partition_key = "((machineId))"
properties = '{"plant": "chicago"}'
parameters.temperature = { type = "number" }

[functions.raw]
type = "send_event"
payload = "((bytes))"
partition_id = 0
parameters.bytes.type = "buffer"

[functions.logs]
type = "send_batch"
events = "((logBatch))"
partition_key = "logs"

[functions.staged]
type = "send_event"
payload = "staged"
environment = "staging"

[functions.read]
type = "consume"
"#;

#[test]
fn a_dry_run_prints_each_event_and_needs_neither_hub_nor_secret() {
    let project =
        project().config(&format!("[connections.plant]\nconnection_string.env = 'UNSET'\n{FUNCTIONS}"));
    let hostile = r#"machineId=a", "x": "((temperature))"#;
    let output =
        project.run(&["call", "telemetry", "--dry-run", "--param", hostile, "--param", "temperature=62.0"]);
    let expected = json!({
        "body": r#"{"machineId": "a\", \"x\": \"((temperature))", "temperature": 62.0}"#,
        "partitionKey": r#"a", "x": "((temperature))"#,
        "partitionId": null,
        "properties": { "plant": "chicago" },
    });
    assert_eq!(output.success().json(), expected);

    let raw = project.run(&["call", "raw", "--dry-run", "--params", r#"{"bytes": "/w=="}"#]).success().json();
    assert_eq!(
        raw,
        json!({ "bodyBase64": "/w==", "partitionKey": null, "partitionId": "0", "properties": {} })
    );
    project.run(&["call", "raw", "--param", "bytes=/w=="]).exited_with(2).says(&["UNSET", "not set"]);
}

#[test]
fn a_bad_call_names_its_cause_before_anything_is_sent() {
    let hub = Hub::start(1);
    let project = hub.project(FUNCTIONS);
    let cases: [(&[&str], &str); 11] = [
        (&["telemetry", "--param", "machineId=a"], "temperature"),
        (&["telemetry", "--param", "machineId=a", "--param", "temperature=warm"], "temperature"),
        (&["telemetry", "--params", r#"{"machineId": "a", "temperature": 1, "extra": 1}"#], "extra"),
        (&["telemetry", "--params", "{machineId"], "JSON"),
        (&["telemetry", "--input", "absent.jsonl"], "absent.jsonl"),
        (&["raw", "--param", "bytes=AA==", "--param", "bites=1"], "bites"),
        (&["logs", "--params", r#"{"logBatch": "one line"}"#], "array"),
        (&["raw", "--param", "bytes=AA==", "--param", "bytes=AQ=="], "twice"),
        (&["telemetri"], "telemetry"),
        (&["staged"], "staging"),
        (&["read"], "hubcap run"),
    ];
    for (arguments, cause) in cases {
        project.run(&[&["call"], arguments].concat()).exited_with(2).says(&[cause]);
    }
    assert_eq!(hub.counters().connections, 0);
    project.run(&["call", "staged", "--environment", "staging"]).success();
    assert_eq!(hub.bodies(), ["staged"]);
}

#[test]
fn a_bad_input_line_is_named_by_its_number_and_the_others_are_sent() {
    let hub = Hub::start(1);
    let project = hub.project(FUNCTIONS);
    let too_deep = format!(r#"{{"temperature": 0, "extra": {}{}}}"#, "[".repeat(200), "]".repeat(200));
    let input = [
        "\u{feff}{\"temperature\": 1, \"extra\": true}",
        "",
        "not JSON",
        r#"  {"temperature": 2}  "#,
        r#"{"temperature": "warm"}"#,
        "[3]",
        &too_deep,
        r#"{"temperature": 3}"#,
    ];
    project.write("calls.jsonl", input.join("\r\n"));
    let arguments = ["call", "telemetry", "--input", "calls.jsonl", "--param", "machineId=m"];
    let named = ["line 3: ", "line 5: ", "line 6: ", "line 7: ", "temperature", "128", "object per line"];

    let preview = project.run(&[&arguments[..], &["--dry-run"]].concat()).exited_with(2).says(&named);
    assert_eq!((preview.json_lines().len(), hub.counters().connections), (3, 0));

    let output = project.run(&arguments).exited_with(2).says(&named).says(&["3 sent, 4 not sent"]);
    assert_eq!(counts(&output), [3, 4, 0, 0]);
    assert_eq!(
        failures(&output),
        json!([3, 5, 6, 7].map(|line| json!({ "line": line, "outcome": "rejected" })))
    );
    assert_eq!(
        hub.bodies(),
        [1, 2, 3].map(|value| format!(r#"{{"machineId": "m", "temperature": {value}}}"#))
    );
}

#[test]
fn a_batch_says_which_of_its_events_did_not_fit() {
    let hub = Hub::start_with(Emulator::builder().max_message_size(1024), 1);
    let batch = json!({ "logBatch": ["first", "x".repeat(2000), { "third": 3 }] }).to_string();
    let project = hub.project(FUNCTIONS);
    let output =
        project.run(&["call", "logs", "--params", &batch]).exited_with(2).says(&["event 2: ", "1024"]);
    assert_eq!(failures(&output), json!([{ "event": 2, "outcome": "rejected" }]));
    assert_eq!(hub.bodies(), ["first", r#"{"third":3}"#]);

    let output =
        project.run_with_input(&["call", "logs", "--input", "-"], format!("{{\"logBatch\": []}}\n{batch}"));
    assert_eq!(failures(&output.exited_with(2)), json!([{ "line": 2, "event": 2, "outcome": "rejected" }]));
}

#[test]
fn a_function_is_not_run_on_another_connection_than_the_one_asked_for() {
    let (live, trial) = (Hub::start(1), Hub::start(1));
    let project = live.project(&format!(
        "[connections.trial]\nconnection_string = '{}'\n\
         [functions.ping]\ntype = 'send_event'\nconnection = 'plant'\npayload = 'ping'",
        trial.connection_string()
    ));
    project.run(&["call", "ping", "--connection", "trial"]).exited_with(2).says(&["plant", "trial"]);
    project.run(&["call", "ping", "--connection", "plant"]).success();
    assert_eq!((live.stored().len(), trial.stored().len()), (1, 0));
}
