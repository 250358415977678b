use hubcap_guest::contract::{CallForm, Error};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_bad_call_is_rejected_and_the_rest_go_in_one_send() {
    let connector =
        function("send_event", json!({ "payload": "((a))", "properties": { "plant": "chicago" } }));
    let each = ["\u{feff} {\"a\":1,\"more\":0}\r", "{}", "{", "[]", r#"{"\u0061":5}"#];
    let mut host = Recorder::default();
    let rejections = connector.send(&mut host, "f", calls(CallForm::Records, &each, &[])).unwrap();
    assert_eq!(rejections.iter().map(|rejection| rejection.index).collect::<Vec<_>>(), [1, 2, 3]);
    assert_has(&reason(&rejections[0]), "`a` is missing");
    assert_eq!(
        host.sent.iter().map(|sent| (sent.origin, sent.text())).collect::<Vec<_>>(),
        [(0, "1"), (4, "5")]
    );
    assert_eq!((host.sends, host.sent[0].connection.as_str()), (1, "plant"));
    assert_eq!(host.sent[0].header_span, host.sent[1].header_span);
    assert_eq!(host.sent[0].ids(), json!([null, null, null]));
}

#[test]
fn unknown_names_get_a_suggestion() {
    let keys = json!({ "payload": "((machineId))" });
    assert_has(&send(keys.clone(), r#"{"machineID":1}"#, &[]).unwrap_err(), "Did you mean `machineId`?");
    assert_has(&send(keys.clone(), "", &[("other", "1")]).unwrap_err(), "unknown parameter `other`");
    let connector = function("send_event", keys);
    let call = || calls(CallForm::Parameters, &[""], &[]);
    assert!(matches!(connector.send(&mut Recorder::default(), "g", call()), Err(Error::Invalid(_))));
    assert!(matches!(connector.get_partitions(&mut Recorder::default(), "f"), Err(Error::Invalid(_))));
}

#[test]
fn text_parameters_win_over_the_calls_own() {
    assert_eq!(send(json!({ "payload": "((a))" }), r#"{"a":1}"#, &[("a", "2")]).unwrap().text(), "2");
}

#[test]
fn bodies_stand_in_for_the_payload() {
    let connector = function("send_event", json!({ "payload": "((unused))", "partition_key": "((key))" }));
    let mut host = Recorder::default();
    connector.send(&mut host, "f", calls(CallForm::Bodies, &["((a))", ""], &[("key", "k")])).unwrap();
    assert_eq!(
        host.sent.iter().map(|sent| (sent.text(), &*sent.key)).collect::<Vec<_>>(),
        [("((a))", "k"), ("", "k")]
    );
}

#[test]
fn properties_keep_their_types() {
    let keys = json!({ "payload": "", "properties": r#"{"s":"((v))","n":((v)),"d":2.0,"b":true,"z":null}"# });
    let sent = send(keys, r#"{"v":9007199254740993}"#, &[]).unwrap();
    assert_eq!(
        sent.properties(),
        r#"{"s":"9007199254740993","n":9007199254740993,"d":2.0,"b":true,"z":null}"#
    );
    let keys = json!({
        "payload": "",
        "properties": { "s": "((a))", "n": "((b))", "fixed": 3 },
        "parameters": { "b": { "type": "number" } },
    });
    assert_eq!(send(keys, r#"{"a":1,"b":2}"#, &[]).unwrap().properties(), r#"{"s":"1","n":2,"fixed":3}"#);
}

#[test]
fn properties_that_amqp_cannot_hold_are_refused_by_name() {
    for (all, reason) in [
        (r#"{"p":{"a":1}}"#, "`p` is an object"),
        (r#"{"p":99999999999999999999}"#, "`p` is too large"),
        (r#"{"p":1,"p":2}"#, "`p` is given twice"),
        ("3", "must be an object"),
    ] {
        let keys = json!({ "payload": "", "properties": "((all))" });
        assert_has(&send(keys, &format!("{{\"all\":{all}}}"), &[]).unwrap_err(), reason);
    }
}

#[test]
fn routing_and_ids_are_templates() {
    let keys = json!({
        "payload": "", "partition_id": "((p))", "message_id": "m-((p))", "correlation_id": "c", "content_type": "text/plain",
    });
    let sent = send(keys, r#"{"p":3}"#, &[]).unwrap();
    assert_eq!((&*sent.partition, sent.ids()), ("3", json!(["m-3", "c", "text/plain"])));
    assert_eq!(send(json!({ "payload": "", "partition_id": 0 }), "", &[]).unwrap().partition, "0");
}

#[test]
fn a_partition_key_has_at_most_128_characters() {
    let with_key = |key: String| send(json!({ "payload": "", "partition_key": "((k))" }), "", &[("k", &key)]);
    assert_eq!(with_key("é".repeat(128)).unwrap().key.len(), 256);
    assert_has(&with_key("a".repeat(129)).unwrap_err(), "128 characters");
}

#[test]
fn a_batch_call_gives_all_its_events_or_none() {
    let connector = function("send_batch", json!({ "events": "((logBatch))", "partition_key": "k" }));
    let each = [
        r#"{"logBatch":["a\n",{"v":1.0}]}"#,
        r#"{"logBatch":["b",3]}"#,
        r#"{"logBatch":"[]"}"#,
        r#"{"logBatch":[]}"#,
    ];
    let mut host = Recorder::default();
    let rejections = connector.send(&mut host, "f", calls(CallForm::Parameters, &each, &[])).unwrap();
    assert_eq!(
        host.sent.iter().map(|sent| (sent.text(), &*sent.key)).collect::<Vec<_>>(),
        [("a\n", "k"), (r#"{"v":1.0}"#, "k")]
    );
    assert_eq!(rejections.len(), 2);
    assert_has(&reason(&rejections[0]), "element 2 of the parameter `logBatch`");
    assert_has(&reason(&rejections[1]), "`logBatch` must be a JSON array");
    connector.send(&mut host, "f", calls(CallForm::Parameters, &[""], &[("logBatch", "[\"c\"]")])).unwrap();
    assert_eq!(host.sent[2].text(), "c");
}

#[test]
fn queries_ask_about_their_own_connection() {
    let mut host = Recorder::default();
    let hub = function("get_partitions", json!({})).get_partitions(&mut host, "f").unwrap();
    assert_eq!((hub.name.as_str(), hub.partitions.len()), ("plant", 2));
    let groups = function("list_consumer_groups", json!({})).list_consumer_groups(&mut host, "f").unwrap();
    assert_eq!(groups[0].name, "plant");
}

#[test]
fn a_null_key_or_partition_counts_as_absent() {
    for key in ["partition_key", "partition_id"] {
        let with = |declared: Value| {
            let keys = json!({ "payload": "", key: "((k))", "parameters": declared });
            send(keys, r#"{"k":null}"#, &[]).map(|sent| sent.key + &sent.partition)
        };
        assert_has(&with(json!({})).unwrap_err(), "`k` is null");
        assert_eq!(with(json!({ "k": { "default": "1" } })).unwrap(), "1");
        assert_eq!(with(json!({ "k": { "required": false } })).unwrap(), "");
    }
}
