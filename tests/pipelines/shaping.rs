//! What happens to a body between the hub and a destination.

use serde_json::json;

use crate::support::{Rig, gzipped, numbers};

const BODIES: &str = "type = \"file\"\npath = \"out.jsonl\"\nformat = \"body\"";
const EVENTS: &str = "type = \"file\"\npath = \"out.jsonl\"\nformat = \"event\"";
const MALFORMED: [&str; 3] =
    [r#"{"properties":{'app':'shop'}}"#, r#"{"properties":[ 64 B of bytes ]}"#, "{\"text\":\"\u{1b}[0m\"}"];
const VALID: &str = r#"{"text":"it's"}"#;

/// The record that `body` becomes, and its enqueued time in seconds.
fn timed(body: &str) -> (serde_json::Value, f64) {
    let rig = Rig::simple("", EVENTS);
    rig.append([body]);
    rig.run_to_end();
    (rig.project.json_lines("out.jsonl").remove(0), rig.stored("readings")[0].enqueued_time as f64 / 1000.0)
}

#[test]
fn a_time_in_seconds_stands() {
    assert_eq!(timed(r#"{"_time":1700000000.25}"#).0, json!({"_time": 1_700_000_000.25}));
}

#[test]
fn a_time_in_milliseconds_is_converted_and_kept() {
    let expected = json!({"_time": 1_700_000_000.25, "__origTime": 1_700_000_000_250_u64});
    assert_eq!(timed(r#"{"_time":1700000000250}"#).0, expected);
}

#[test]
fn any_other_time_gives_way_to_the_enqueued_time() {
    for (body, original) in [(r#"{"_time":"yesterday"}"#, Some(json!("yesterday"))), ("{}", None)] {
        let (record, enqueued) = timed(body);
        assert_eq!((record["_time"].as_f64(), record.get("__origTime")), (Some(enqueued), original.as_ref()));
    }
}

#[test]
fn bodies_are_unpacked_split_filtered_and_given_fields() {
    let steps = r#"
        decompress = "gzip"
        split = "records"
        filter = "celsius > 20"
        fields = { fahrenheit = "celsius * 1.8 + 32", origin = "`${__inputId}/${__partitionId}`", debug = "undefined" }"#;
    let rig = Rig::simple(steps, BODIES);
    let packed =
        gzipped(r#"{"records":[{"celsius":10},{"z":12345678901234567890.10,"celsius":25,"debug":1}]}"#);
    rig.append([packed, b"not gzip".to_vec()]);
    rig.run_to_end();
    let expected = r#"{"z":12345678901234567890.10,"celsius":25,"fahrenheit":77,"origin":"readings/0"}"#;
    assert_eq!(rig.project.read("out.jsonl").trim_end(), expected);
    assert_eq!(rig.dead_letters()[0]["body"], "not gzip");
}

#[test]
fn an_expression_that_throws_costs_one_event() {
    let rig = Rig::simple("filter = \"reading.value > 0\"", BODIES);
    rig.append([r#"{"reading":{"value":1}}"#, "{}", r#"{"reading":{"value":3}}"#]);
    rig.run_to_end();
    assert_eq!(numbers(&rig.project.json_lines("out.jsonl"), "/reading/value"), [1, 3]);
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [1]);
    assert_eq!(rig.checkpoints(), [2]);
}

#[test]
fn a_syntax_error_is_reported_at_its_line() {
    let rig = Rig::simple("filter = \"celsius >\"", BODIES);
    let line = 1 + rig.project.read("hubcap.toml").lines().position(|line| line.contains("filter")).unwrap();
    let output = rig.project.run(&["validate"]).exited_with(2);
    assert!((output.stdout + &output.stderr).contains(&format!("hubcap.toml:{line}")));
}

#[test]
fn malformed_json_is_kept_as_a_dead_letter_until_repair_is_asked_for() {
    let rig = Rig::simple("decode = \"json\"", BODIES);
    rig.append(MALFORMED.iter().flat_map(|body| [VALID, body]).chain([VALID]));
    rig.run_to_end();
    assert_eq!(Vec::from_iter(rig.project.read("out.jsonl").lines()), [VALID; 4]);
    assert_eq!(Vec::from_iter(rig.dead_letters().iter().map(|letter| letter["body"].clone())), MALFORMED);

    rig.deliver("decode = \"json\"\nrepair_json = true", BODIES);
    rig.project.run(&["dead-letters", "replay"]).success();
    rig.append([VALID]);
    rig.run_to_end();
    let expected = [
        json!({"properties": {"app": "shop"}}),
        json!({"properties": "[ 64 B of bytes ]"}),
        json!({"text": "\u{1b}[0m"}),
        json!({"text": "it's"}),
    ];
    assert_eq!(rig.project.json_lines("out.jsonl")[4..], expected);
    assert!(rig.dead_letters().is_empty());
}

#[test]
fn a_function_runs_only_in_its_environment() {
    let rig = Rig::simple("environment = \"production\"", BODIES);
    rig.append_ids(0..2);
    for others in [&[][..], &["--environment", "staging"]] {
        rig.project.run(&[&["run", "--until-end"], others].concat()).exited_with(2);
    }
    assert!(rig.project.json_lines("out.jsonl").is_empty());
    rig.project.run(&["run", "--until-end", "--environment", "production"]).success();
    assert_eq!(numbers(&rig.project.json_lines("out.jsonl"), "/id"), [0, 1]);
}

#[test]
fn a_dry_run_shows_each_fate_and_touches_nothing() {
    let rig = Rig::simple("filter = \"id > 0\"", BODIES);
    rig.project.write("sample.jsonl", "\u{feff}{\"id\":0}\r\n\r\n{\"id\":1}\r\n{oops\r\n");
    let before = rig.hub.counters();
    let lines = rig.project.run(&["run", "--dry-run", "--input", "sample.jsonl"]).success().json_lines();
    assert_eq!(numbers(&lines, "/line"), [1, 3, 4]);
    assert_eq!(lines[0]["dropped"], true);
    assert_eq!((&lines[1]["to"], &lines[1]["record"]), (&json!("out"), &json!({"id": 1})));
    assert!(lines[2]["deadLetter"].as_str().unwrap().contains("JSON"));
    assert_eq!(rig.hub.counters(), before);
    assert!(!rig.project.path("out.jsonl").exists());
}

#[test]
fn a_body_that_is_not_an_object_is_not_filtered_out_unseen() {
    let rig = Rig::simple("filter = 'celsius > 100'", BODIES);
    rig.append([r#""{\"celsius\":181.5}""#, r#"[{"celsius":181.5}]"#, "181.5"]);
    rig.run_to_end();
    let letters = rig.dead_letters();
    assert_eq!(letters.len(), 3);
    for (letter, advice) in letters.iter().zip(["repair_json", "split", "_raw"]) {
        assert!(letter["reason"].as_str().unwrap().contains(advice), "{letter}");
    }
    rig.deliver("filter = 'celsius > 100'\nrepair_json = true\nsplit = '.'", BODIES);
    rig.project.run(&["dead-letters", "replay"]).exited_with(1);
    assert_eq!(rig.project.read("out.jsonl"), "{\"celsius\":181.5}\n".repeat(2));
}

#[test]
fn a_value_that_is_only_moved_keeps_its_digits() {
    let rig = Rig::simple(
        "fields = { row = 'after ?? before', more = '({...after, x: 1})', after = 'undefined' }",
        BODIES,
    );
    rig.append([r#"{"after":{"id":9007199254740993}}"#]);
    rig.run_to_end();
    let expected = r#"{"row":{"id":9007199254740993},"more":{"id":9007199254740993,"x":1}}"#;
    assert_eq!(rig.project.read("out.jsonl").trim_end(), expected);
}
