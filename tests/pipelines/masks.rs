//! What a step removed or masked stays so, in every destination and in the log.

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_amqp::write;
use hubcap_testkit::hec::Hec;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::support::{COPY, Message, Rig, binary, encoded, gzipped, string};

const ADDRESS: &str = "someone@example.com";
const FILE: &str = "[destinations.file]\ntype = 'file'\npath = 'out.jsonl'";

/// An event that has the address in its body, both keys, a property and its message id.
fn store_personal(rig: &Rig) {
    let message = Message {
        annotations: &[("x-opt-partition-key", string(ADDRESS)), ("x-opt-kafka-key", binary(ADDRESS))],
        fields: &[(0, string(ADDRESS))],
        properties: &[("email", string(ADDRESS)), ("line", encoded(|out| write::int(out, 3)))],
        body: &json!({ "email": ADDRESS }).to_string().into_bytes(),
    };
    message.store(rig, 0);
}

fn splunk(hec: &Hec, more: &str) -> String {
    format!(
        "[destinations.splunk]\ntype = 'splunk_hec'\nurl = '{}'\ntoken = '{}'\n{more}",
        hec.url(),
        Hec::TOKEN
    )
}

#[test]
fn a_hub_gets_the_shaped_records_with_the_events_key_and_properties() {
    let rig = Rig::new(1);
    let steps = "decompress = 'auto'\nsplit = 'records'\nfields = { card = \"'****'\" }";
    rig.configure(steps, &format!("to = ['file', 'copy']\n{FILE}{COPY}"));
    let symbol = |text| encoded(|out| write::symbol(out, text));
    let packed = Message {
        annotations: &[("x-opt-partition-key", string("till-1"))],
        fields: &[(0, string("m-1")), (6, symbol("application/gzip")), (7, symbol("gzip"))],
        properties: &[("Content-Encoding", binary("gzip")), ("at", encoded(|out| write::timestamp(out, 0)))],
        body: &gzipped(r#"{"records":[{"card":"4111111111111111","n":1.50},{"card":"4111111111111111"}]}"#),
    };
    packed.store(&rig, 0);
    rig.run_to_end();

    let stored = rig.stored("enriched");
    let bodies = Vec::from_iter(stored.iter().map(|event| String::from_utf8_lossy(&event.body)));
    assert_eq!(bodies, [r#"{"card":"****","n":1.50}"#, r#"{"card":"****"}"#]);
    assert!(matches!(stored[0].property("at"), Some(hubcap_amqp::Value::Timestamp(0))));
    for copy in rig.copies() {
        assert_eq!(
            [&copy["partitionKey"], &copy["messageId"], &copy["contentType"]],
            ["till-1", "m-1", "application/json"]
        );
        assert!(!copy.to_string().contains("gzip"), "{copy}");
    }
}

#[test]
fn an_event_that_no_step_changed_keeps_its_bytes() {
    let rig = Rig::new(1);
    rig.configure(
        "decompress = 'auto'\nfilter = 'n > 0'\nfields = { card = 'undefined' }",
        &format!("to = 'copy'{COPY}"),
    );
    let untouched = [b"\xef\xbb\xbf{\n  \"n\": 1.0\n}\n".to_vec(), gzipped(r#"{"n":2}"#)];
    for body in untouched.iter().chain([&br#"{"n":3,"card":1}"#.to_vec()]) {
        rig.hub.append_keyed("readings", "k", body).unwrap();
    }
    rig.run_to_end();
    let bodies = Vec::from_iter(rig.stored("enriched").into_iter().map(|event| event.body));
    assert_eq!((&bodies[..2], &bodies[2][..]), (&untouched[..], &br#"{"n":3}"#[..]));
}

#[test]
fn a_key_of_fields_is_a_path() {
    let rig = Rig::new(1);
    rig.configure(
        r#"fields = { "properties.ip" = "'x'" }"#,
        &format!("to = 'file'\n{FILE}\nformat = 'body'"),
    );
    rig.append([r#"{"properties":{"ip":"192.0.2.7","port":443}}"#]);
    rig.run_to_end();
    assert_eq!(rig.project.json_lines("out.jsonl"), [json!({ "properties": { "ip": "x", "port": 443 } })]);
}

#[test]
fn splunk_gets_only_the_metadata_that_is_named() {
    let three = json!({ "partitionId": "0", "sequenceNumber": "0", "enqueuedTime": null });
    let chosen = json!({ "offset": "0", "properties.line": "3" });
    for (key, mut expected) in
        [("", three), ("metadata = ['offset', 'properties.line']", chosen), ("metadata = []", json!(null))]
    {
        let (rig, hec) = (Rig::new(1), Hec::start());
        rig.configure("fields = { email = \"'***'\" }", &format!("to = 'splunk'\n{}", splunk(&hec, key)));
        store_personal(&rig);
        rig.run_to_end();
        let event = hec.state().events.remove(0);
        assert!(!event.to_string().contains(ADDRESS), "{event}");
        if let Some(time) = expected.get_mut("enqueuedTime") {
            *time = format!(
                "{:.3}",
                jiff::Timestamp::from_millisecond(rig.stored("readings")[0].enqueued_time).unwrap()
            )
            .into();
        }
        assert_eq!(event["fields"], expected);
    }
}

#[test]
fn the_key_and_properties_are_masked_for_every_destination() {
    let (rig, hec, server) = (Rig::new(1), Hec::start(), Mock::http(|_| Reply::new(200, "")));
    let mask = "\"__value.replace(/.*@/, '***@')\"";
    let fields = ["email", "__partitionKey", "\"__properties.email\"", "__messageId"]
        .map(|path| format!("{path} = {mask}"));
    let splunk = splunk(&hec, "metadata = ['partitionKey', 'properties', 'systemProperties', 'messageId']");
    let http = format!("[destinations.http]\ntype = 'http'\nbatch = 'single'\nurl = '{}'", server.url());
    let send = "[functions.send]\ntype = 'send_event'\nconnection = 'second'\npayload = '((__properties))'\npartition_key = '((__partitionKey))'";
    rig.configure(
        &format!("fields = {{ {} }}", fields.join(", ")),
        &format!("to = ['file', 'copy', 'splunk', 'http', 'send']\n{FILE}\n{splunk}\n{http}\n{send}{COPY}"),
    );
    store_personal(&rig);
    rig.run_to_end();

    let mut outputs = vec![
        rig.project.read("out.jsonl"),
        hec.state().events[0].to_string(),
        format!("{:?}", server.requests()),
    ];
    outputs.extend(
        rig.stored("enriched").iter().map(|event| String::from_utf8_lossy(&event.encoded).into_owned()),
    );
    assert_eq!(outputs.len(), 5);
    for output in outputs {
        assert!(!output.contains(ADDRESS) && !output.contains(&BASE64_STANDARD.encode(ADDRESS)), "{output}");
        assert!(output.matches("***@example.com").count() >= 3, "{output}");
    }
    assert_eq!(server.requests()[0].header("x-message-id"), "***@example.com");
}

#[test]
fn what_an_expression_throws_is_in_the_dead_letter_and_not_in_the_log() {
    for thrower in ["(() => { throw email })()", "(() => { throw new Error(email) })()", "lacking[email]"] {
        let rig = Rig::new(1);
        rig.configure(
            &format!("fields = {{ x = '{thrower}', email = 'undefined' }}"),
            &format!("to = 'file'\n{FILE}"),
        );
        store_personal(&rig);
        let log = rig.project.run(&["run", "--until-end", "--log-level", "trace"]).success().stderr;
        assert!(log.contains("fields.x threw") && !log.contains(ADDRESS), "{log}");
        assert!(rig.dead_letters()[0]["reason"].as_str().unwrap().contains(ADDRESS));
    }
}
