//! `split`, `time` and the preset.

use serde_json::{Value, json};

use crate::support::*;

const FLOWS: &str = r#"{"records":[{"time":"2026-03-04T15:06:07Z","properties":{"v":2,"flows":[{"rule":"deny","flows":[{"mac":"m","flowTuples":["t1","t2"]}]}]}}]}"#;
const TUPLES: &str = "records.properties.flows.flows.flowTuples";

#[test]
fn auto_takes_an_array_or_records_and_any_other_body_whole() {
    for (body, expected) in [
        (r#"{"records":[{"a":1},{"a":2}]}"#, &[r#"{"a":1}"#, r#"{"a":2}"#][..]),
        (r#"[{"a":1},2]"#, &[r#"{"a":1}"#, "2"]),
        (r#"{"records":3}"#, &[r#"{"records":3}"#]),
        ("text", &[r#""text""#]),
        (r#"{"records":[]}"#, &[]),
    ] {
        assert_eq!(records_of(json!({ "split": "auto" }), body), expected);
    }
}

#[test]
fn a_path_passes_through_arrays_and_its_records_see_what_enclosed_them() {
    let fields = json!({ "rule": "__parents[1].rule", "mac": "__parent.mac", "n": "__parents.length", "v": "__parents[3].properties.v + 1" });
    let expected =
        |tuple| format!(r#"{{"_raw":"{tuple}","_time":1772636767,"rule":"deny","mac":"m","n":5,"v":3}}"#);
    let keys = json!({ "split": TUPLES, "time": "__parents[3].time", "fields": fields });
    assert_eq!(records_of(keys, FLOWS), ["t1", "t2"].map(expected));

    let consumed = consume(
        json!({ "split": TUPLES, "fields": { "all": "__parents" } }),
        Format::Envelope,
        &bodies(&[FLOWS]),
    );
    let all = json!([{ "mac": "m" }, { "rule": "deny" }, { "v": 2 }, { "time": "2026-03-04T15:06:07Z", "properties": { "v": 2 } }, {}]);
    assert_eq!(
        (&consumed.values("f")[1]["body"]["all"], &consumed.values("f")[1]["recordIndex"]),
        (&all, &json!(1))
    );
}

#[test]
fn a_branch_that_lacks_the_path_is_a_record_unless_a_mask_would_miss_its_array() {
    let body = r#"{"a":[{"b":[{"x":1}]},{"c":2},{"b":[]},{"B":[{"x":3}]}]}"#;
    assert_eq!(
        records_of(json!({ "split": "a.b" }), body),
        [r#"{"x":1}"#, r#"{"c":2}"#, r#"{"B":[{"x":3}]}"#]
    );
    let masked =
        consume(json!({ "split": "a.b", "fields": { "x": "undefined" } }), Format::Body, &bodies(&[body]));
    assert_eq!(
        (masked.lines("f"), masked.shaped.rejections[0].record_index),
        (vec!["{}", r#"{"c":2}"#], Some(2))
    );
}

#[test]
fn the_preset_finds_each_time_that_azure_writes() {
    let times = [
        ("time", json!("2026-03-04T15:06:07.0000000Z")),
        ("timeStamp", json!("2026-03-04T15:06:07+00:00")),
        ("timestamp", json!(1_772_636_767_000_i64)),
        ("TimeGenerated", json!("2026-03-04T15:06:07")),
        ("eventTimestamp", json!("03/04/2026 15:06:07")),
        ("EventTimeString", json!("3/4/2026 3:06:07 PM")),
        ("properties", json!(r#"{"Timestamp":"2026-03-04T15:06:07Z"}"#)),
        ("time", json!("soon")),
    ];
    let body =
        json!({ "records": Value::from_iter(times.map(|(key, time)| json!({ key: time }))) }).to_string();
    let consumed =
        consume(json!({ "preset": "azure_logs", "filter": "_time > 0" }), Format::Event, &bodies(&[&body]));
    let found = Vec::from_iter(consumed.values("f").iter().map(|record| record["_time"].as_i64().unwrap()));
    assert_eq!(
        (&found[..7], found[7], consumed.shaped.untimed),
        (&[1_772_636_767; 7][..], ENQUEUED / 1000, 1)
    );
    assert!(consumed.values("f")[6]["properties"].is_object());
}

#[test]
fn explicit_keys_win_over_the_preset_and_an_own_time_is_kept_aside() {
    let keys = json!({ "preset": "azure_logs", "split": "rows", "time": ["a.missing", "a.at"] });
    let records = records_of(keys, r#"{"rows":[{"time":5,"_time":6,"a":{"at":7.25}}]}"#);
    assert_eq!(records, [r#"{"time":5,"_time":7.25,"a":{"at":7.25},"__origTime":6}"#]);
}
