use hubcap_amqp::write;
use serde_json::{Value, json};

use crate::support::*;

/// Runs a pipeline from the function `read`. The function `forward` sends to another hub.
fn pipeline(
    mut read: Value,
    mut forward: Value,
    destinations: Value,
    mut routing: Value,
    events: &[Event],
) -> Consumed {
    (read["type"], read["connection"], routing["source"]) = ("consume".into(), "plant".into(), "read".into());
    (forward["type"], forward["connection"]) = ("send_event".into(), "other".into());
    let connector = configure(json!({
        "connections": { "plant": { "connection_string": "" }, "other": { "connection_string": "" } },
        "functions": { "read": read, "forward": forward },
        "destinations": destinations,
        "pipelines": { "p": routing },
    }));
    run(&connector, Source::Pipeline("p".into()), events)
}

fn whole() -> Value {
    json!({ "payload": "((__record))" })
}

fn to(destination: Value, events: &[Event]) -> Consumed {
    pipeline(json!({}), whole(), json!({ "d": destination }), json!({ "to": "d" }), events)
}

#[test]
fn a_record_goes_once_to_each_destination_that_matches() {
    let out = json!({ "type": "stdout", "format": "body" });
    let destinations = json!({ "all": out, "hot": out, "rest": out });
    let routes = json!([{ "when": "f > 80", "to": "hot" }, { "when": "f > 90", "to": ["hot", "all"] }]);
    let (read, events) =
        (json!({ "fields": { "f": "t * 10", "t": "undefined" } }), bodies(&[r#"{"t":10}"#, r#"{"t":1}"#]));
    let routing = json!({ "to": ["all"], "routes": routes, "otherwise": "rest" });
    let consumed = pipeline(read.clone(), whole(), destinations.clone(), routing, &events);
    assert_eq!(
        ["all", "hot", "rest"].map(|lane| consumed.lines(lane).join("")),
        [r#"{"f":100}{"f":10}"#, r#"{"f":100}"#, r#"{"f":10}"#]
    );
    let consumed =
        pipeline(read, whole(), destinations, json!({ "routes": routes, "otherwise": "drop" }), &events);
    assert_eq!(consumed.shaped.verdicts, [EMITTED, DROPPED]);
}

#[test]
fn a_record_rejected_halfway_leaves_nothing_behind() {
    let destinations = json!({ "file": { "type": "file", "path": "x", "format": "body" }, "copy": { "type": "event_hub", "connection": "other" } });
    let events = bodies(&[
        r#"{"r":[{"a":[1]},{"a":[2]}]}"#,
        r#"{"r":[{},{"a":[3]},{"a":[]}]}"#,
        r#"{"r":[{"a":[5]}]}"#,
    ]);
    let read = json!({ "split": "r", "fields": { "a": "a[0]" } });
    let consumed = pipeline(
        read,
        json!({ "payload": r#"{"a":((a))}"# }),
        destinations,
        json!({ "to": ["file", "copy", "forward"] }),
        &events,
    );
    let kept = [r#"{"a":1}"#, r#"{"a":2}"#, r#"{"a":3}"#, r#"{"a":5}"#];
    assert_eq!(consumed.shaped.verdicts, [EMITTED; 3]);
    let rejected =
        consumed.shaped.rejections.iter().map(|rejection| (rejection.index, rejection.record_index));
    assert_eq!(Vec::from_iter(rejected), [(1, Some(0)), (1, Some(2))]);
    assert_eq!(consumed.lines("file"), kept);
    assert_eq!(consumed.records("copy"), [(0, ""), (0, ""), (1, ""), (2, "")]);
    assert_eq!(consumed.amended_bodies("copy"), kept);
    assert_eq!(consumed.host.sent.iter().map(Sent::text).collect::<Vec<_>>(), kept);
    assert_eq!(consumed.host.sent.iter().map(|sent| sent.origin).collect::<Vec<_>>(), [0, 0, 1, 2]);
    assert_eq!((consumed.host.sends, consumed.outputs.len()), (1, 2));
}

#[test]
fn a_send_function_passes_on_correlation_that_it_does_not_set() {
    let event = Event::bare()
        .ids([
            encoded(|out| write::ulong(out, 7)),
            string("theirs"),
            encoded(|out| write::symbol(out, "application/json")),
        ])
        .properties(&[("traceparent", string("00-theirs")), ("site", string("chicago"))])
        .body(r#"{"id":"pump-1"}"#);
    let forward = json!({ "payload": "((__properties.site))/((__offset))", "partition_key": "((id))", "correlation_id": "ours" });
    let events = [event, Event::bare().body("{}")];
    let consumed = pipeline(json!({}), forward, json!({}), json!({ "to": "forward" }), &events);
    let sent = &consumed.host.sent[0];
    assert_eq!((&*sent.connection, sent.text(), &*sent.key), ("other", "chicago/8192", "pump-1"));
    assert_eq!(sent.ids(), json!([7, "ours", "application/json"]));
    assert_eq!(sent.properties(), r#"{"traceparent":"00-theirs","Diagnostic-Id":"00-theirs"}"#);
    assert_has(consumed.reason(1), "for `forward`, the required parameter `__properties.site` is missing");
    let forward = json!({ "payload": "", "properties": { "traceparent": "00-ours" } });
    let consumed = pipeline(json!({}), forward, json!({}), json!({ "to": "forward" }), &events);
    assert_eq!(
        consumed.host.sent[0].properties(),
        r#"{"traceparent":"00-ours","Diagnostic-Id":"00-theirs"}"#
    );
}

#[test]
fn a_whole_record_keeps_its_bytes() {
    let originals: [&[u8]; 3] = [b"{\"a\": 1.0}", b"two\nlines", &[0xff, 0]];
    let events = originals.map(|body| Event::bare().body(body));
    let consumed = pipeline(json!({}), whole(), json!({}), json!({ "to": "forward" }), &events);
    assert_eq!(consumed.host.sent.iter().map(|sent| &sent.body).collect::<Vec<_>>(), originals);
}

#[test]
fn splunk_gets_complete_events_with_flat_fields() {
    let metadata = [
        "partitionId",
        "sequenceNumber",
        "offset",
        "enqueuedTime",
        "partitionKey",
        "properties",
        "systemProperties",
    ];
    let splunk = json!({ "type": "splunk_hec", "url": "https://splunk:8088", "token": "", "index": "main", "host": "((device))", "metadata": metadata });
    let event = Event::bare()
        .annotation("iothub-connection-device-id", string("sensor-01"))
        .properties(&[("line", encoded(|out| write::long(out, 3)))])
        .body(r#"{"device":"a\"b","_time":5}"#);
    let lines = to(splunk, &[event, Event::bare().body("")]).values("d");
    let expected = json!({
        "time": 5, "index": "main", "host": "a\"b", "event": { "device": "a\"b", "_time": 5 },
        "fields": {
            "partitionId": "0", "sequenceNumber": "41", "offset": "8192", "enqueuedTime": "2027-01-02T10:05:00.000Z",
            "properties.line": "3", "systemProperties.iothub-connection-device-id": "sensor-01",
        },
    });
    assert_eq!(lines[0], expected);
    assert_eq!((lines[1].get("host"), lines[1]["fields"].get("properties.line")), (None, None));
}

#[test]
fn splunk_never_gets_a_blank_event() {
    let splunk = json!({ "type": "splunk_hec", "url": "https://splunk", "token": "", "format": "body" });
    let lines = to(splunk, &bodies(&[" ", "null", "{}", "text"])).values("d");
    assert!(lines[..3].iter().all(|line| line["event"]["_time"] == 1_798_884_300));
    assert_eq!(lines[3]["event"], "text");
}

#[test]
fn http_templates_get_no_line_feed_and_iceberg_gets_events() {
    let events = bodies(&[r#"{"a":"\""}"#]);
    let http = json!({ "type": "http", "url": "", "body": r#"{"text":"((a))","all":((__record))}"# });
    assert_eq!(to(http, &events).records("d"), [(0, r#"{"text":"\"","all":{"a":"\""}}"#)]);
    let iceberg = json!({ "type": "iceberg", "warehouse": "lake", "table": "plant.readings" });
    assert_eq!(to(iceberg, &events).lines("d"), [r#"{"a":"\"","_time":1798884300}"#]);
}

#[test]
fn an_event_with_no_key_is_passed_on_with_none() {
    let forward = json!({ "payload": "((__record))", "partition_key": "((__partitionKey))" });
    let events =
        [Event::bare().annotation("x-opt-partition-key", string("k")).body("1"), Event::bare().body("2")];
    let consumed = pipeline(json!({}), forward, json!({}), json!({ "to": "forward" }), &events);
    assert_eq!(consumed.host.sent.iter().map(|sent| &sent.key).collect::<Vec<_>>(), ["k", ""]);
}

#[test]
fn an_id_that_a_hub_would_refuse_is_not_passed_on() {
    let event = Event::bare().ids([list(&[string("a")]), string("theirs"), vec![0x40]]).body("{}");
    let consumed = pipeline(json!({}), whole(), json!({}), json!({ "to": "forward" }), &[event]);
    assert_eq!(consumed.host.sent[0].ids(), json!([null, "theirs", null]));
}

#[test]
fn metadata_of_any_depth_is_masked_or_rejected() {
    let events = Vec::from_iter((120..135).map(|depth| {
        let deep = (0..depth).fold(string("x"), |inner, _| list(&[inner]));
        Event::bare().properties(&[("ssn", string("secret")), ("deep", deep)]).body("{}")
    }));
    let (read, file) =
        (json!({ "fields": { "__properties.ssn": "undefined" } }), json!({ "type": "stdout" }));
    let consumed = pipeline(read, whole(), json!({ "out": file }), json!({ "to": "out" }), &events);
    let lines = consumed.lines("out");
    assert!(!lines.is_empty() && lines.iter().all(|line| line.contains("deep") && !line.contains("secret")));
    assert_eq!(lines.len() + consumed.shaped.rejections.len(), events.len());
}
