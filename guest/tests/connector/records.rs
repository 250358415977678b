use std::io::Write;

use hubcap_amqp::{code, write};
use serde_json::json;

use crate::support::*;

fn as_event(body: &str) -> String {
    consume(json!({}), Format::Event, &bodies(&[body])).lines("f")[0].into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn the_envelope_is_one_exact_line() {
    let event = Event::bare()
        .annotation("x-opt-partition-key", string("pump-1"))
        .properties(&[("plant", string("chicago"))])
        .body("\u{feff}{\r\n  \"temperature\": 62.0\r\n}\n");
    assert_eq!(
        consume(json!({}), Format::Envelope, &[event, Event::bare().body("hi")]).lines("f"),
        [
            r#"{"partitionId":"0","sequenceNumber":41,"offset":"8192","enqueuedTime":"2027-01-02T10:05:00.000Z","partitionKey":"pump-1","properties":{"plant":"chicago"},"bodyFormat":"json","body":{"temperature":62.0}}"#,
            r#"{"partitionId":"0","sequenceNumber":42,"offset":"8192","enqueuedTime":"2027-01-02T10:05:00.000Z","properties":{},"bodyFormat":"text","body":"hi"}"#,
        ]
    );
}

#[test]
fn times_are_right_within_and_across_seconds() {
    let events =
        [7, 999, 1000, -1].map(|later| Event { enqueued: ENQUEUED + later, ..Event::bare().body("1") });
    let times: Vec<_> = consume(json!({}), Format::Envelope, &events)
        .values("f")
        .iter()
        .map(|line| line["enqueuedTime"].clone())
        .collect();
    assert_eq!(
        times,
        ["05:00.007", "05:00.999", "05:01.000", "04:59.999"].map(|end| format!("2027-01-02T10:{end}Z"))
    );
    assert_eq!(
        consume(json!({}), Format::Event, &events).lines("f")[0],
        r#"{"_raw":1,"_time":1798884300.007}"#
    );
}

#[test]
fn all_metadata_reaches_expressions_and_the_envelope() {
    let event = Event::bare()
        .annotation("iothub-connection-device-id", string("sensor-01"))
        .annotation("never-seen", encoded(|out| write::long(out, 5)))
        .annotation("x-opt-kafka-key", encoded(|out| write::binary(out, &[1, 2])))
        .annotation("x-opt-partition-key", string("k"))
        .ids([
            [&[0x98][..], &[0xab; 16]].concat(),
            string("c"),
            encoded(|out| write::symbol(out, "text/plain")),
        ])
        .properties(&[
            ("Diagnostic-Id", string("00-trace")),
            ("at", encoded(|out| write::timestamp(out, ENQUEUED))),
            ("ratio", encoded(|out| write::double(out, 2.0))),
        ])
        .body("{}");
    let seen = "[__systemProperties['iothub-connection-device-id'], __systemProperties['never-seen'], __properties.ratio, __correlationId]";
    let line =
        consume(json!({ "fields": { "seen": seen } }), Format::Envelope, &[event]).values("f").remove(0);
    let expected = json!({
        "partitionId": "0", "sequenceNumber": 41, "offset": "8192", "enqueuedTime": "2027-01-02T10:05:00.000Z", "partitionKey": "k",
        "properties": { "Diagnostic-Id": "00-trace", "at": "2027-01-02T10:05:00.000Z", "ratio": 2.0 },
        "messageId": "abababab-abab-abab-abab-abababababab", "correlationId": "c", "contentType": "text/plain", "traceparent": "00-trace",
        "systemProperties": { "iothub-connection-device-id": "sensor-01", "never-seen": 5, "x-opt-kafka-key": { "base64": "AQI=" } },
        "bodyFormat": "json", "body": { "seen": ["sensor-01", 5, 2.0, "c"] },
    });
    assert_eq!(line, expected);
}

#[test]
fn no_call_shows_the_metadata_of_the_one_before() {
    let traced = || Event::bare().properties(&[("traceparent", string("00-trace"))]);
    let events = [
        traced(),
        traced(),
        Event::bare(),
        Event::bare().properties(&[("large", string(&"x".repeat(20_000)))]),
        traced(),
        Event::bare().section(code::APPLICATION_PROPERTIES, &[0xc1, 3, 2, 0xa1, 9]),
        Event::bare(),
        traced(),
    ];
    let (used, source) =
        (function("consume", json!({})), || Source::Function(("f".into(), Format::Envelope)));
    for (event, step) in events.into_iter().zip(0..) {
        let mut event = [event.body("{}")];
        event[0].enqueued += step * 400;
        let fresh = consume(json!({}), Format::Envelope, &event);
        assert_eq!(run(&used, source(), &event).lines("f"), fresh.lines("f"));
    }
}

#[test]
fn every_body_form_has_a_representation() {
    let events = [
        Event::bare().section(code::DATA, &[0x40]),
        Event::bare().body(""),
        Event::bare(),
        Event::bare().section(code::VALUE, &string("words")),
        Event::bare().section(code::VALUE, &map(&[("a", string("b"))])),
        Event::bare()
            .section(code::SEQUENCE, &list(&[string("a")]))
            .section(code::SEQUENCE, &list(&[string("b")])),
        Event::bare().body("{\"a\":").body("1}"),
        Event::bare().section(code::DATA, &[0xa0, 9]),
        Event::bare().body([0xff, 0]),
        Event::bare().body("{}"),
    ];
    let consumed = consume(json!({}), Format::Body, &events);
    assert_eq!(
        consumed.lines("f"),
        ["\"\"", "\"\"", "\"\"", "\"words\"", r#"{"a":"b"}"#, r#"["a","b"]"#, r#"{"a":1}"#, "\"/wA=\"", "{}"]
    );
    assert_has(consumed.reason(7), "not valid AMQP");
}

#[test]
fn each_decode_mode_reads_or_rejects() {
    let events = [Event::bare().body("{}"), Event::bare().body("hi"), Event::bare().body([0xff])];
    let read = |mode: &str| consume(json!({ "decode": mode }), Format::Body, &events).lines("f").join(" ");
    assert_eq!(
        ["auto", "json", "text", "bytes"].map(read),
        [r#"{} "hi" "/w==""#, "{}", r#""{}" "hi""#, r#""e30=" "aGk=" "/w==""#]
    );
}

#[test]
fn the_original_format_reads_no_body_unless_asked() {
    let events = bodies(&[&"[".repeat(200), "{}"]);
    assert_eq!(consume(json!({}), Format::Original, &events).records("f"), [(0, ""), (1, "")]);
    assert_eq!(consume(json!({ "decode": "json" }), Format::Original, &events).records("f"), [(1, "")]);
}

#[test]
fn an_event_past_a_limit_is_rejected_and_the_limit_is_named() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    let consumed = consume(
        json!({}),
        Format::Body,
        &bodies(&[&nested(128), &nested(129), &" ".repeat((20 << 20) + 1), "1"]),
    );
    assert_eq!(consumed.shaped.verdicts, [EMITTED, REJECTED, REJECTED, EMITTED]);
    assert_has(consumed.reason(1), "128");
    assert_has(consumed.reason(2), "20 MiB");
}

#[test]
fn a_time_in_seconds_stands() {
    for body in [r#"{"_time":0,"a":1}"#, r#"{"a":1,"_time":1700000000.50}"#, r#"{"_time":100000000000}"#] {
        assert_eq!(as_event(body), body);
    }
}

#[test]
fn a_time_in_milliseconds_is_converted_and_kept() {
    assert_eq!(
        as_event(r#"{"_time":1700000000123,"a":1.0}"#),
        r#"{"_time":1700000000.123,"a":1.0,"__origTime":1700000000123}"#
    );
    assert_eq!(as_event(r#"{"_time":1e14}"#), r#"{"_time":100000000000,"__origTime":1e14}"#);
}

#[test]
fn any_other_time_gives_way_to_the_enqueued_time() {
    for time in ["\"1700000000\"", "-1", "100000000000001", "null", "{\"a\":1}"] {
        assert_eq!(
            as_event(&format!("{{\"_time\":{time}}}")),
            format!("{{\"_time\":1798884300,\"__origTime\":{time}}}")
        );
    }
    assert_eq!(as_event("{ }"), r#"{ "_time":1798884300}"#);
    assert_eq!(as_event("[1]"), r#"{"_raw":[1],"_time":1798884300}"#);
}

#[test]
fn split_keeps_every_field_and_an_empty_array_is_dropped() {
    let records = [
        r#"{"time":"2026-03-14T09:05:00Z"}"#,
        r#"{"time":"03/14/2026 09:05:00"}"#,
        r#"{"TimeGenerated":"x"}"#,
        r#"{"Level":4}"#,
    ];
    let events = bodies(&[
        &format!("{{\"records\":[{}]}}", records.join(",")),
        r#"{"records":[]}"#,
        r#"{"other":1}"#,
        "broken",
    ]);
    let consumed = consume(json!({ "split": "records" }), Format::Event, &events);
    let expected: Vec<_> = records
        .iter()
        .chain([&r#"{"other":1}"#])
        .map(|record| record.replace('}', ",\"_time\":1798884300}"))
        .collect();
    assert_eq!(consumed.lines("f"), expected);
    assert_eq!(consumed.shaped.verdicts, [EMITTED, DROPPED, EMITTED, REJECTED]);
    assert_eq!(
        consume(json!({ "split": "a.b" }), Format::Body, &bodies(&[r#"{"a":{"b":[1,2]}}"#])).lines("f"),
        ["1", "2"]
    );
    assert_eq!(consume(json!({ "split": "." }), Format::Body, &bodies(&["[1,2]"])).lines("f"), ["1", "2"]);
}

#[test]
fn repair_is_opt_in_counted_and_leaves_valid_json_alone() {
    let events = bodies(&[
        r#"{"properties":{'app':'shop','note':'it's "on"'}}"#,
        r#"{"properties":[ 64 B of bytes ],"list":[1,2,]}"#,
        "{\"text\":\"a\x1bb \\d\"}",
        r#"{"text":"it's"}"#,
        "{hopeless",
    ]);
    assert_eq!(
        consume(json!({ "decode": "json" }), Format::Body, &events).lines("f"),
        [r#"{"text":"it's"}"#]
    );
    let consumed = consume(json!({ "repair_json": true }), Format::Body, &events);
    assert_eq!(
        consumed.lines("f"),
        [
            r#"{"properties":{"app":"shop","note":"it's \"on\""}}"#,
            r#"{"properties":"[ 64 B of bytes ]","list":[1,2]}"#,
            r#"{"text":"a\u001bb \\d"}"#,
            r#"{"text":"it's"}"#,
            "\"{hopeless\"",
        ]
    );
    assert_eq!(consumed.shaped.repaired, 3);
}

#[test]
fn gzip_is_unpacked_member_by_member_up_to_the_cap() {
    let blanks = gzip(&[b' '; 1 << 20]);
    let events = [
        [gzip(b"{\"a\":"), gzip(b"1}")].concat(),
        b"2".to_vec(),
        blanks.repeat(65),
        [blanks.repeat(3), gzip(b"3")].concat(),
    ]
    .map(|body| Event::bare().body(body));
    let consumed = consume(json!({ "decompress": "gzip" }), Format::Body, &events);
    assert_eq!(consumed.lines("f"), [r#"{"a":1}"#, "3"]);
    assert_has(consumed.reason(1), "not valid gzip");
    assert_has(consumed.reason(2), "64 MiB");
    assert_eq!(
        consume(json!({ "decompress": "auto" }), Format::Body, &events[..2]).lines("f"),
        [r#"{"a":1}"#, "2"]
    );
}

#[test]
fn a_large_split_takes_little_more_memory_than_its_records() {
    for count in [30_000, 40_000, 50_000] {
        let body = json!({ "records": vec![json!({ "message": "m".repeat(40) }); count] }).to_string();
        let consumed = consume(json!({ "split": "records" }), Format::Envelope, &bodies(&[&body]));
        let data = &consumed.shaped.data;
        assert_eq!(consumed.records("f").len(), count);
        assert!(data.capacity() < data.len() + data.len() / 10, "{count}");
    }
}
