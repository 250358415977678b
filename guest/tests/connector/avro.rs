//! Avro that the peers in `tests/pipelines` do not write.

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::*;

fn keys(schema: Value) -> Value {
    json!({ "decode": "avro", "options": { "schema": schema } })
}

#[test]
fn the_rarer_types_are_exact() {
    let logical = |kind: &str, name: &str, size: usize| json!({ "type": kind, "logicalType": name, "name": "n", "size": size });
    for (schema, body, expected) in [
        (logical("long", "timestamp-nanos", 0), &[1][..], r#""1969-12-31T23:59:59.999999999Z""#),
        (logical("long", "local-timestamp-millis", 0), &[2], r#""1970-01-01T00:00:00.001""#),
        (logical("int", "time-millis", 0), &[1], "-1"),
        (logical("long", "unknown", 0), &[2], "1"),
        (logical("bytes", "big-decimal", 0), &[6, 2, 0xfb, 4], "-0.05"),
        (logical("fixed", "uuid", 16), &[0xab; 16], r#""abababab-abab-abab-abab-abababababab""#),
        (
            logical("fixed", "duration", 12),
            &[1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0, 0],
            r#"{"months":1,"days":2,"milliseconds":3}"#,
        ),
        (json!("float"), &f32::NAN.to_le_bytes(), r#""NaN""#),
        (json!({ "type": "array", "items": "int" }), &[3, 4, 2, 4, 0], "[1,2]"),
    ] {
        assert_eq!(records_of(keys(schema), body), [expected]);
    }
}

#[test]
fn what_does_not_fit_its_schema_or_a_limit_is_rejected() {
    let endless = json!({ "type": "record", "name": "a", "fields": [{ "name": "a", "type": "a" }] });
    assert_has(rejection_of(keys(endless), [0]), "nested deeper");
    assert_has(rejection_of(keys(json!("int")), [2, 2]), "leaves 1 bytes unread");
    assert_has(rejection_of(json!({ "decode": "avro" }), [2]), "`avro_schema` or `schema_registry`");
    let settings = json!({ "functions": { "f": { "type": "consume", "decode": "avro", "options": { "schema": "Missing" } } } });
    assert_has(&try_configure(settings, Vec::new()).err().unwrap()[0].message, "`Missing` is not defined");
}

fn any_schema() -> impl Strategy<Value = Value> {
    let logical = "date|time-micros|timestamp-millis|local-timestamp-nanos|decimal|big-decimal|uuid|duration";
    let leaf = ("null|boolean|int|long|float|double|bytes|string|fixed", logical, 0..17).prop_map(|(kind, logical, size)| {
        json!({ "type": kind, "logicalType": logical, "name": "leaf", "size": size, "scale": size })
    });
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|items| json!({ "type": "map", "values": items })),
            (inner.clone(), inner).prop_map(|(a, b)| {
                json!({ "type": "record", "name": "r", "fields": [{ "name": "a", "type": a }, { "name": "b", "type": ["r", b] }] })
            }),
        ]
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_bytes_give_valid_json_or_a_reason(schema in any_schema(), bytes in prop::collection::vec(prop_oneof![0..5_u8, any::<u8>()], 0..24)) {
        let events = Vec::from_iter((0..=bytes.len()).map(|length| Event::bare().body(&bytes[..length])));
        let consumed = consume(keys(schema), Format::Body, &events);
        prop_assert_eq!(consumed.lines("f").len() + consumed.shaped.rejections.len(), events.len());
    }
}
