//! Which column each value lands in.

use serde_json::{Value, json};

use super::{LOCAL, Lake, select};
use crate::support::{Rig, TRACEPARENT, numbers};

#[test]
fn the_example_fills_its_declared_columns_and_keeps_the_rest() {
    let rig = Rig::new(1).with_entity_path();
    let mut lake = Lake::of(&rig);
    rig.example("readings-to-iceberg");
    rig.run_to_end();
    let (table, columns) =
        (lake.read(), ["device", "measuredAt", "temperature", "cycles", "running", "_extra"]);
    assert_eq!(
        columns.map(|name| &table["types"][name]),
        ["string", "timestamptz", "double", "long", "boolean", "string"]
    );
    let expected = json!([
        ["pump-1", "2027-01-02 10:05:00+00:00", 62.5, 9_007_199_254_740_993_u64, true, null],
        ["pump-2", "2027-01-02 10:05:01+00:00", 48.0, 17, false, r#"{"firmware":{"version":2.10}}"#],
        ["pump-3", "2027-01-02 10:05:02+00:00", null, 0, true, r#"{"temperature":"sensor fault"}"#],
    ]);
    assert_eq!(select(&table, &columns), expected);
}

#[test]
fn the_other_declared_types_are_read_back() {
    let columns = r#"columns = { i = "int", f = "float", d = "date", t = "timestamp", j = "json" }"#;
    let rig = Rig::simple("", &format!("{LOCAL}{columns}"));
    let mut lake = Lake::of(&rig);
    rig.append([r#"{"i":-5,"f":1.5,"d":"2027-01-02","t":"2027-01-02T10:05:00.25","j":"text"}"#]);
    rig.run_to_end();
    let expected = json!([[-5, 1.5, "2027-01-02", "2027-01-02 10:05:00.250000", "\"text\"", null]]);
    assert_eq!(select(&lake.read(), &["i", "f", "d", "t", "j", "_extra"]), expected);
}

#[test]
fn inferred_columns_lose_no_digits_and_no_metadata() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    rig.append_correlated(
        "m-1",
        r#"{"_time":1700000000.25,"n":1,"serial":9007199254740993,"exact":0.12345678901234567890}"#,
    );
    rig.run_to_end();
    rig.append([r#"{"n":12345678901234567890,"serial":"none","new":1.10,"_offset":"mine"}"#, "not JSON"]);
    rig.run_to_end();

    let table = lake.read();
    let expected = json!([
        [1.0, 9_007_199_254_740_993_u64, "0.12345678901234567890", null],
        [null, null, null, r#"{"n":12345678901234567890,"serial":"none","new":1.10,"_offset":"mine"}"#],
        [null, null, null, r#"{"_raw":"not JSON"}"#],
    ]);
    assert_eq!(select(&table, &["n", "serial", "exact", "_extra"]), expected);
    let (row, stored) = (&table["rows"][0], &rig.stored("readings")[0]);
    let names = [
        "_time",
        "_partition_id",
        "_offset",
        "_partition_key",
        "_message_id",
        "_correlation_id",
        "_content_type",
    ];
    let expected = [
        "2023-11-14 22:13:20.250000+00:00",
        "0",
        &stored.offset,
        "pump-1",
        "m-1",
        "77",
        "application/vnd.plant+json",
    ];
    assert_eq!(names.map(|name| &row[name]), expected);
    let enqueued: jiff::Timestamp = row["_enqueued_time"].as_str().unwrap().parse().unwrap();
    assert_eq!(enqueued.as_millisecond(), stored.enqueued_time);
    let object = |name: &str| serde_json::from_str::<Value>(row[name].as_str().unwrap()).unwrap();
    assert_eq!(object("_properties"), json!({"Diagnostic-Id": TRACEPARENT, "tracestate": "plant=1"}));
    assert_eq!(object("_system_properties"), json!({"iothub-connection-device-id": "sensor-01"}));
}

#[test]
fn an_existing_table_keeps_its_schema_and_partitions() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    let fields = json!([
        {"name": "id", "type": "long", "required": true},
        {"name": "site", "type": "string"},
        {"name": "price", "type": "decimal(6, 2)"},
        {"name": "tags", "type": {"type": "list", "element-id": 50, "element": "string", "element-required": false}},
        {"name": "_sequence_number", "type": "long"},
    ]);
    lake.ask("create", json!({"fields": fields, "partition_by": "site"}));
    rig.append([
        r#"{"id":0,"site":"chicago","price":12.5,"tags":["a"],"_time":5}"#,
        r#"{"site":"chicago"}"#,
        r#"{"id":2,"site":"../../austin","_time":6}"#,
    ]);
    rig.run_to_end();
    let table = lake.read();
    let expected = json!([
        [0, "chicago", "12.50", r#"{"tags":["a"],"_time":5}"#],
        [2, "../../austin", null, r#"{"_time":6}"#]
    ]);
    assert_eq!(select(&table, &["id", "site", "price", "_extra"]), expected);
    let folders = std::fs::read_dir(rig.project.path("lake/plant/readings/data")).unwrap();
    assert_eq!(
        folders.flatten().filter(|folder| folder.file_name().to_string_lossy().starts_with("site=")).count(),
        2
    );
    assert_eq!(super::count_files(&rig, "data/site=..%2F..%2Faustin", ".parquet"), 1);
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [1]);
}

#[test]
fn rows_of_several_hubs_name_theirs_in_a_column_or_else_in_extra() {
    for columns in ["", "columns = { id = 'string' }"] {
        let rig = Rig::simple("event_hubs = ['readings', 'enriched']", &format!("{LOCAL}{columns}"));
        rig.append(["{}", r#"{"id":"a","_event_hub":"forged"}"#]);
        rig.hub.append("enriched", 0, r#"{"id":"b"}"#).unwrap();
        rig.run_to_end();
        let rows = select(&Lake::of(&rig).read(), &["_event_hub", "id"]);
        assert!(
            [json!(["readings", "a"]), json!(["enriched", "b"])]
                .iter()
                .all(|row| rows.as_array().unwrap().contains(row)),
            "{rows}"
        );
    }
    let rig = Rig::simple("", LOCAL);
    rig.append(["{}"]);
    rig.run_to_end();
    rig.deliver("event_hubs = ['readings']", LOCAL);
    rig.append(["{}"]);
    rig.run_to_end();
    assert_eq!(
        select(&Lake::of(&rig).read(), &["_extra"]),
        json!([[null], [r#"{"_event_hub":"readings"}"#]])
    );
}
