//! Metadata as other producers write it.

use hubcap_amqp::{Value, write};
use serde_json::json;

use crate::support::{COPY, Message, Rig, TRACEPARENT, binary, encoded, string};

#[test]
fn a_kafka_producers_key_and_headers_read_as_text_and_are_copied_as_bytes() {
    let rig = Rig::new(1);
    let file = "[destinations.file]\ntype = 'file'\npath = 'out.jsonl'";
    rig.configure(
        "filter = \"__properties.kind === 'order'\"",
        &format!("to = ['file', 'copy']\n{file}{COPY}"),
    );
    let message = Message {
        annotations: &[("x-opt-kafka-key", binary("till-1"))],
        properties: &[
            ("kind", binary("order")),
            ("traceparent", binary(TRACEPARENT)),
            ("count", binary([0, 0, 0, 7])),
        ],
        body: b"{}",
        ..Message::default()
    };
    message.store(&rig, 0);
    rig.run_to_end();

    let records = rig.project.json_lines("out.jsonl");
    assert_eq!(records.len(), 1);
    assert_eq!([&records[0]["partitionKey"], &records[0]["traceparent"]], ["till-1", TRACEPARENT]);
    assert_eq!(records[0]["properties"]["count"], json!({ "base64": "AAAABw==" }));
    let copy = rig.stored("enriched").remove(0);
    assert_eq!(copy.key.as_deref(), Some("till-1"));
    assert!(matches!(copy.property("kind"), Some(Value::Binary(b"order"))));
}

#[test]
fn a_copy_keeps_the_events_of_any_kafka_key_together_and_in_order() {
    for key in [b"till-1".to_vec(), vec![0, 0, 0, 7], vec![b'k'; 300]] {
        let rig = Rig::new(1);
        rig.configure("", &format!("to = 'copy'{COPY}"));
        // Requests with no key go to the partitions in turn.
        for body in [b"0", b"1", b"2", b"3"] {
            Message { annotations: &[("x-opt-kafka-key", binary(&key))], body, ..Message::default() }
                .store(&rig, 0);
            rig.run_to_end();
        }
        let partitions = [0, 1].map(|partition| rig.hub.events("enriched", partition).unwrap());
        let bodies = partitions.map(|events| Vec::from_iter(events.into_iter().flat_map(|event| event.body)));
        assert!(bodies.contains(&b"0123".to_vec()), "{bodies:?}");
    }
}

#[test]
fn the_envelope_has_every_field_of_the_properties_section() {
    let rig = Rig::simple(
        "filter = \"__subject === 'alarm'\"\ndecode = 'auto'",
        "type = 'file'\npath = 'out.jsonl'",
    );
    let fields = [
        (1, binary("operator")),
        (2, string("pumps")),
        (3, string("alarm")),
        (4, string("answers")),
        (7, encoded(|out| write::symbol(out, "utf-8"))),
        (9, encoded(|out| write::timestamp(out, 1_798_884_300_000))),
        (10, string("line-3")),
    ];
    Message { fields: &fields, body: b"{}", ..Message::default() }.store(&rig, 0);
    rig.run_to_end();
    let expected = json!({
        "userId": "operator", "to": "pumps", "subject": "alarm", "replyTo": "answers", "contentEncoding": "utf-8",
        "creationTime": "2027-01-02T10:05:00.000Z", "groupId": "line-3", "messageId": null, "groupSequence": null,
    });
    let records = rig.project.json_lines("out.jsonl");
    assert_eq!(records.len(), 1);
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(records[0].get(name), Some(value).filter(|value| !value.is_null()), "{name}");
    }
}
