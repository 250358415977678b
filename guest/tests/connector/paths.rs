use hubcap_amqp::write;
use serde_json::{Value, json};

use crate::support::*;

/// The record that `keys` make of one body, or why the event was rejected.
fn shaped(keys: Value, body: impl AsRef<[u8]>) -> Result<String, String> {
    let consumed = consume(keys, Format::Body, &[Event::bare().body(body)]);
    consumed.lines("f").pop().map(str::to_owned).ok_or_else(|| consumed.reason(0).to_owned())
}

#[test]
fn a_key_is_a_path() {
    for (path, expression, body, expected) in [
        ("a.b", "'x'", r#"{"a":{"n":1.50,"b":"ip"},"z":1e2}"#, r#"{"a":{"n":1.50,"b":"x"},"z":1e2}"#),
        (
            "a.b",
            "'x'",
            r#"{"A":{"B":1,"b":2,"\u0062":3},"a":null}"#,
            r#"{"A":{"B":"x","b":"x","\u0062":"x"},"a":{"b":"x"}}"#,
        ),
        ("a.b.c", "1", "{}", r#"{"a":{"b":{"c":1}}}"#),
        ("a.b", "undefined", r#"{"a":{"b":1},"c":2}"#, r#"{"a":{},"c":2}"#),
        ("a.b", "undefined", r#"{"a": "text"}"#, r#"{"a": "text"}"#),
        ("a.b", "__value.length", r#"{"a": {"c":1}}"#, r#"{"a": {"c":1}}"#),
        ("a", "__value.length", r#"{"b":1}"#, r#"{"b":1}"#),
        ("a", "__value + b", r#"{"a":1,"b":2}"#, r#"{"a":3,"b":2}"#),
        ("a[1]", "__value * 2", r#"{"a":[1.0,2,3]}"#, r#"{"a":[1.0,4,3]}"#),
        ("a[0]", "undefined", r#"{"a":[1,2]}"#, r#"{"a":[2]}"#),
        ("a[5]", "1", r#"{"a":[1]}"#, r#"{"a":[1]}"#),
        ("a[*].b", "__value[0]", r#"{"a":[{"b":"xy"},{},null,7]}"#, r#"{"a":[{"b":"x"},{},null,7]}"#),
        ("[*].b", "0", r#"[{"b":1}]"#, r#"[{"b":0}]"#),
        (r#"["a.b"]"#, "0", r#"{"a.b":1,"a":{"b":2}}"#, r#"{"a.b":0,"a":{"b":2}}"#),
        ("a['b.c']", "0", r#"{"a":{"b.c":1}}"#, r#"{"a":{"b.c":0}}"#),
        (r#"["__partitionKey"]"#, "0", "{}", r#"{"__partitionKey":0}"#),
        ("a.é", "0", r#"{"a":{"É":1}}"#, r#"{"a":{"É":0}}"#),
    ] {
        assert_eq!(
            shaped(json!({ "fields": { path: expression } }), body).unwrap(),
            expected,
            "{path} of {body}"
        );
    }
}

#[test]
fn a_mask_never_passes_over_a_value_of_another_shape() {
    for (path, body, words) in [
        ("a.b", &br#"{"a":"{\"b\":\"secret\"}"}"#[..], "JSON held as text"),
        ("a[*].b", br#"{"a":["{\"b\":\"secret\"}"]}"#, "JSON held as text"),
        ("a.b", br#"{"a":[{"b":"secret"}]}"#, "[*]"),
        ("a[*].b", br#"{"a":{"b":"secret"}}"#, "expects an array"),
        ("a[*]", br#"{"a":"secret"}"#, "expects an array"),
        ("a.b", br#"{"a.b":"secret"}"#, r#"["a.b"]"#),
        ("a.b", br#"{"a":{},"A.B":"secret"}"#, r#"["a.b"]"#),
        ("a.b", b"b=secret", "not JSON"),
        ("b", br#"[{"b":"secret"}]"#, "split"),
        ("b", br#""{\"b\":\"secret\"}""#, "repair_json"),
        ("b", br#"{"b":"secret""#, "repair_json"),
        ("b", b"\x1f\x8b secret", "decompress"),
    ] {
        for expression in ["'x'", "undefined"] {
            let reason = shaped(json!({ "fields": { path: expression } }), body).unwrap_err();
            assert!(reason.contains(words) && !reason.contains("secret"), "{path}: {reason}");
        }
    }
}

#[test]
fn a_body_that_is_not_an_object_can_still_be_given_fields() {
    for (decode, body, raw) in
        [("auto", &b"[INFO] up"[..], "[INFO] up"), ("text", b"{}", "{}"), ("bytes", b"\xff", "/w==")]
    {
        let record = shaped(json!({ "decode": decode, "fields": { "site": "'a'" } }), body).unwrap();
        assert_eq!(record, json!({ "_raw": raw, "site": "a" }).to_string());
    }
    let ends =
        json!({ "fields": { "first": "__record[0]", "last": "__record.at(-1)", "_raw": "undefined" } });
    assert_eq!(shaped(ends, "[1,2,3]").unwrap(), r#"{"first":1,"last":3}"#);
}

#[test]
fn a_later_field_cannot_bring_back_what_an_earlier_one_masked() {
    let fields = json!({
        "user.mail": "'x'", "__partitionKey": "'k'", "__properties.mail": "undefined",
        "copy": "[__record, user, __partitionKey, __properties]",
    });
    let event = Event::bare()
        .annotation("x-opt-partition-key", string("secret"))
        .properties(&[("mail", string("secret"))])
        .body(r#"{"user":{"mail":"secret"}}"#);
    let consumed = consume(json!({ "fields": fields }), Format::Envelope, &[event]);
    assert_eq!(
        consumed.values("f")[0]["body"]["copy"],
        json!([{ "user": { "mail": "x" } }, { "mail": "x" }, "k", {}])
    );
    assert!(!consumed.lines("f")[0].contains("secret"));
}

#[test]
fn every_kind_of_metadata_can_be_masked() {
    let binary = |bytes: &[u8]| encoded(|out| write::binary(out, bytes));
    let event = Event::bare()
        .annotation("x-opt-kafka-key", binary(b"\xffsecret"))
        .annotation("device", string("secret"))
        .ids([string("secret"), string("kept"), vec![0x40]])
        .properties(&[("Mail", binary(b"secret")), ("blob", binary(&[0]))])
        .body("text");
    let fields = json!({
        "__partitionKey": "__value.length", "__systemProperties.device": "undefined", "__messageId": "undefined",
        "__subject": "'new'", "__properties.mail": "__value[0]", "__properties.copy": "__properties.blob",
    });
    let record = consume(json!({ "fields": fields }), Format::Envelope, &[event]).values("f").remove(0);
    let expected = json!({
        "partitionId": "0", "sequenceNumber": 41, "offset": "8192", "enqueuedTime": "2027-01-02T10:05:00.000Z",
        "partitionKey": "12", "properties": { "Mail": "s", "blob": { "base64": "AA==" }, "copy": { "base64": "AA==" } },
        "correlationId": "kept", "subject": "new", "systemProperties": { "x-opt-kafka-key": "12" },
        "bodyFormat": "text", "body": "text",
    });
    assert_eq!(record, expected);
}

#[test]
fn any_key_is_a_path_or_a_problem_and_any_record_stays_json() {
    let mut random = fastrand::Rng::with_seed(4);
    let events = bodies(&[r#"{"a":[{"a":{"é":[0]}},"[1]"],"A":{"a":null}}"#, "[[],{}]", "0", "text"]);
    let mut paths = 0;
    for _ in 0..400 {
        let pieces =
            ["a", "é", ".", ".a", "[", "]", "[0]", "[*]", "\"", "'", "[\"a\"]", "\\", "__properties"];
        let path = String::from_iter((0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()));
        let read = json!({ "type": "consume", "decode": "auto", "fields": { path: random.choice(["1", "undefined", "[__value]"]) } });
        if let Ok(connector) = try_configure(json!({ "functions": { "f": read } }), Vec::new()) {
            let consumed = run(&connector, Source::Function(("f".into(), Format::Envelope)), &events);
            assert_eq!(consumed.values("f").len() + consumed.shaped.rejections.len(), events.len());
            paths += 1;
        }
    }
    assert!(paths > 50);
}

#[test]
fn records_that_a_split_misses_are_neither_left_unmasked_nor_dropped() {
    for steps in
        [json!({ "split": "a.r", "fields": { "b": "'x'" } }), json!({ "split": "a.r", "filter": "b" })]
    {
        for body in [
            r#"{"a":{"r":"[{\"b\":1}]"}}"#,
            r#"{"a":{"r":{"b":1}}}"#,
            r#"{"A":{"R":[{"b":1}]}}"#,
            r#"{"a":[{"R":[]}]}"#,
        ] {
            assert_has(&shaped(steps.clone(), body).unwrap_err(), "`split` expects an array");
        }
        assert!(shaped(steps, r#"{"a":{"r":null},"b":1}"#).is_ok());
    }
}

#[test]
fn a_key_of_the_whole_record_is_a_field_like_any_other() {
    let keyed = || json!({ "filter": "__record['max-c'] > 1 || __record?.c > 1" });
    assert_has(&shaped(keyed(), r#"[{"c":2}]"#).unwrap_err(), "split");
    assert_has(&shaped(keyed(), r#""{\"c\":2}""#).unwrap_err(), "repair_json");
    assert!(shaped(json!({ "filter": "__record.length && __record[0].c" }), r#"[{"c":2}]"#).is_ok());
}

#[test]
fn a_key_that_looks_like_a_mask_and_would_be_none_is_refused() {
    for path in ["__record.card", "__body", "__traceparent"] {
        let read = json!({ "type": "consume", "fields": { path: "'x'" } });
        assert!(try_configure(json!({ "functions": { "f": read } }), Vec::new()).is_err(), "{path}");
    }
}
