//! Microsoft's SDKs, unmodified, against the local hub and against Hubcap's client.

use hubcap_testkit::peers::{RheaHub, Sdk};
use serde_json::{Value, json};

use crate::support::{
    LocalHub, assert_keys_and_order, assert_properties, consume_all, grouped, json_properties, keyed_events,
    project, send_typed,
};

for_each_sdk!(
    an_sdk_reads_its_own_batches_from_the_local_hub,
    an_sdk_and_hubcap_report_the_same_partitions,
    an_sdk_reads_what_hubcap_sent,
    hubcap_reads_what_an_sdk_sent,
    a_copy_keeps_the_amqp_types_that_an_sdk_sent,
);

/// Sends one batch per key.
fn send_batches(sdk: Sdk, hub: &LocalHub, events: &[Value], properties: &Value) {
    let batch = |(key, bodies): (String, Vec<Value>)| {
        let events = bodies.iter().map(|body| json!({"body": body, "properties": properties}));
        json!({"partitionKey": key, "events": Vec::from_iter(events)})
    };
    let batches = Vec::from_iter(grouped(events, "partitionKey", "body").into_iter().map(batch));
    assert_eq!(
        sdk.run(&hub.request(json!({"op": "send", "batches": batches}))),
        [json!({"sent": events.len()})]
    );
}

/// Properties of the types that JSON lacks.
fn amqp_properties() -> Value {
    json!({
        "when": {"timestamp": 1_700_000_000_123_u64},
        "id": {"uuid": "00112233-4455-6677-8899-aabbccddeeff"},
        "bytes": {"hex": "ff00fe"},
        "wide": {"long": 1_099_511_627_776_u64},
        "nothing": null,
    })
}

fn an_sdk_reads_its_own_batches_from_the_local_hub(sdk: Sdk) {
    let hub = LocalHub::start(4);
    // Each batch is over 64 KiB, so it takes several frames.
    let sent = keyed_events(400, 1000);
    send_batches(sdk, &hub, &sent, &json_properties());

    let received = sdk.run(&hub.request(json!({"op": "read", "count": sent.len()})));

    assert_keys_and_order(&received, &sent);
    assert_properties(&received, &json_properties());
}

fn an_sdk_and_hubcap_report_the_same_partitions(sdk: Sdk) {
    let hub = LocalHub::start(3);
    let batch = json!({"partitionId": "1", "events": [{"body": "a"}, {"body": "b"}, {"body": "c"}]});
    sdk.run(&hub.request(json!({"op": "send", "batches": [batch]})));

    let theirs = sdk.run(&hub.request(json!({"op": "partitions"})));
    let ours = project(&hub.connection_string, "").run(&["partitions", "--json"]).success().json();

    let ends =
        theirs.iter().map(|each| json!([each["id"], each["isEmpty"], each["lastEnqueuedSequenceNumber"]]));
    assert_eq!(Value::from_iter(ends), json!([["0", true, -1], ["1", false, 2], ["2", true, -1]]));
    assert_eq!(ours["partitionIds"], json!(["0", "1", "2"]));
    for (index, partition) in theirs.iter().enumerate() {
        for (name, value) in partition.as_object().unwrap() {
            assert_eq!(&ours["partitions"][index][name], value, "{name} of partition {index}");
        }
    }
}

fn an_sdk_reads_what_hubcap_sent(sdk: Sdk) {
    let hub = LocalHub::start(4);
    let sent = keyed_events(400, 1000);
    send_typed(&project(&hub.connection_string, ""), &sent);

    let received = sdk.run(&hub.request(json!({"op": "read", "count": sent.len()})));

    assert_keys_and_order(&received, &sent);
    assert_properties(&received, &json_properties());
}

fn hubcap_reads_what_an_sdk_sent(sdk: Sdk) {
    let hub = LocalHub::start(4);
    let sent = keyed_events(400, 1000);
    send_batches(sdk, &hub, &sent, &json_properties());

    let received = consume_all(&project(&hub.connection_string, ""));

    assert_keys_and_order(&received, &sent);
    assert_properties(&received, &json_properties());
}

/// JSON cannot show an AMQP type, so the events are copied to a hub that can.
fn a_copy_keeps_the_amqp_types_that_an_sdk_sent(sdk: Sdk) {
    let (hub, mut copy) = (LocalHub::start(2), RheaHub::start(&json!({})));
    let sent = keyed_events(20, 0);
    send_batches(sdk, &hub, &sent, &amqp_properties());
    let pipeline = format!(
        r#"
        [connections.copy]
        connection_string = "{}"
        [functions.all]
        type = "consume"
        connection = "hub"
        [destinations.copy]
        type = "event_hub"
        connection = "copy"
        [pipelines.copy]
        source = "all"
        to = ["copy"]
        "#,
        copy.connection_string()
    );

    project(&hub.connection_string, &pipeline).run(&["run", "--until-end"]).success();

    let stored = copy.ask(&json!({"op": "events"}));
    let types = json!({
        "when": ["timestamp", 1_700_000_000_123_u64],
        "id": ["uuid", "00112233445566778899aabbccddeeff"],
        "bytes": ["binary", "ff00fe"],
        "wide": ["long", 1_099_511_627_776_u64],
        "nothing": ["null", null],
    });
    assert_keys_and_order(stored.as_array().unwrap(), &sent);
    assert_properties(stored.as_array().unwrap(), &types);
}
