//! From one hub to another.

use hubcap_amqp::{code, message, write};
use serde_json::json;

use crate::support::{COPY, Rig, TRACEPARENT};

#[test]
fn a_copy_keeps_bytes_property_types_and_both_keys() {
    let rig = Rig::new(1);
    rig.configure("", &format!("to = 'copy'{COPY}"));
    let (mut annotations, mut rest) = (Vec::new(), Vec::new());
    write::descriptor(&mut annotations, code::MESSAGE_ANNOTATIONS);
    write::map(&mut annotations, |out| {
        write::symbol(out, message::PARTITION_KEY);
        write::string(out, "pump-1");
        write::symbol(out, "x-opt-kafka-key");
        write::binary(out, &[0xff, 0, 1]);
        2
    });
    write::descriptor(&mut rest, code::APPLICATION_PROPERTIES);
    write::map(&mut rest, |out| {
        write::string(out, "binary");
        write::binary(out, &[0, 0xfe]);
        write::string(out, "timestamp");
        write::timestamp(out, 1_700_000_000_250);
        write::string(out, "uuid");
        out.extend([0x98].into_iter().chain(1..=16));
        write::string(out, "nothing");
        write::null(out);
        4
    });
    write::descriptor(&mut rest, code::DATA);
    write::binary(&mut rest, &[0xff, 0xfe, 0]);
    rig.hub.append_encoded("readings", 0, &[annotations, rest.clone()].concat()).unwrap();
    rig.run_to_end();

    let copies = rig.stored("enriched");
    assert!(copies.len() == 1 && copies[0].encoded.ends_with(&rest));
    let copy = &rig.copies()[0];
    assert_eq!(copy["partitionKey"], "pump-1");
    assert_eq!(copy["systemProperties"], json!({"x-opt-kafka-key": {"base64": "/wAB"}}));
}

#[test]
fn a_send_function_passes_correlation_on() {
    let rig = Rig::new(1);
    let send = r#"
        to = "publish"
        [functions.publish]
        type = "send_event"
        connection = "second"
        payload = '{"seen": ((id))}'
        partition_key = "key-((id))""#;
    rig.configure("", &format!("{send}\n{COPY}"));
    rig.append_correlated("m-1", r#"{"id":7}"#);
    rig.run_to_end();
    let sent = &rig.copies()[0];
    assert_eq!((&sent["body"], &sent["partitionKey"]), (&json!({"seen": 7}), &json!("key-7")));
    assert_eq!((&sent["messageId"], &sent["correlationId"]), (&json!("m-1"), &json!(77)));
    assert_eq!(sent["contentType"], "application/vnd.plant+json");
    assert_eq!([&sent["properties"]["traceparent"], &sent["properties"]["Diagnostic-Id"]], [TRACEPARENT; 2]);
}
