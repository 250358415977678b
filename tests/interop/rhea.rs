//! Hubcap's client against a hub built on `rhea`, which makes other legal choices than the local hub does.

use hubcap_testkit::eventually;
use hubcap_testkit::peers::RheaHub;
use serde_json::{Value, json};

use crate::support::{
    assert_keys_and_order, assert_properties, consume_all, json_properties, keyed_events, project, send_typed,
};

/// Stores events that rhea encodes, all of them on partition 1.
fn put(hub: &mut RheaHub, events: &[Value]) {
    let mut events = events.to_vec();
    events.iter_mut().for_each(|event| event["properties"] = json_properties());
    hub.ask(&json!({"op": "put", "partitionId": "1", "events": events}));
}

/// The hub's counters, once it is known to have seen no protocol error.
fn stats(hub: &mut RheaHub) -> Value {
    let stats = hub.ask(&json!({"op": "stats"}));
    assert_eq!(stats["errors"], json!([]));
    stats
}

/// Sends with Hubcap, checks what rhea stored, and reads it back with Hubcap.
fn round_trip(options: &Value, sent: &[Value]) -> Value {
    let mut hub = RheaHub::start(options);
    let project = project(hub.connection_string(), "");

    send_typed(&project, sent);
    let stored = hub.ask(&json!({"op": "events"}));
    let received = consume_all(&project);

    let types = json!({
        "text": ["string", "5"],
        "whole": ["long", -5],
        "large": ["long", 1_099_511_627_776_u64],
        "fraction": ["double", 1.5],
        "flag": ["boolean", true],
    });
    assert_keys_and_order(stored.as_array().unwrap(), sent);
    assert_properties(stored.as_array().unwrap(), &types);
    assert_keys_and_order(&received, sent);
    assert_properties(&received, &json_properties());
    stats(&mut hub)
}

#[test]
fn more_events_than_one_grant_of_credit_go_both_ways() {
    let stats = round_trip(&json!({}), &keyed_events(12_000, 100));
    assert!(stats["batches"].as_u64() > Some(0));
}

#[test]
fn messages_of_many_frames_go_both_ways() {
    // Thousands of frames to a message, which is more than a session's window holds.
    let stats = round_trip(&json!({"maxFrameSize": 512, "transferSize": 100}), &keyed_events(6, 300_000));
    assert!(stats["mostFramesReceived"].as_u64() > Some(500), "{stats}");
    assert!(stats["mostFramesSent"].as_u64() > Some(3000), "{stats}");
}

#[test]
fn events_near_the_size_limit_go_both_ways() {
    round_trip(&json!({}), &keyed_events(6, 1_040_000));
}

#[test]
fn the_hub_may_number_its_channels_and_handles_differently() {
    // Off by one, the hub's number for one session is the client's number for the next.
    for (channel, handle) in [(1, 1), (40, 200)] {
        let options = json!({"partitions": 4, "firstChannel": channel, "firstHandle": handle});
        round_trip(&options, &keyed_events(500, 100));
    }
}

#[test]
fn batches_are_split_to_fit_the_links_limit() {
    let stats = round_trip(&json!({"maxMessageSize": 10_000}), &keyed_events(500, 1000));
    assert!(stats["batches"].as_u64() > Some(50), "{stats}");
}

#[test]
fn unsettled_deliveries_are_settled() {
    let mut hub = RheaHub::start(&json!({"unsettled": true, "transferSize": 200, "firstHandle": 3}));
    // rhea stops sending once 2,048 deliveries are unsettled.
    let sent = keyed_events(5000, 300);
    put(&mut hub, &sent);

    let project = project(hub.connection_string(), "");
    let mut consumer = project.spawn(&["consume"]);
    let received = Vec::from_iter(sent.iter().map(|_| consumer.next_line().parse::<Value>().unwrap()));

    assert_keys_and_order(&received, &sent);
    assert_properties(&received, &json_properties());
    eventually("every delivery to be settled", || (stats(&mut hub)["settled"] == sent.len()).then_some(()));
}

#[test]
fn a_pipeline_resumes_after_its_last_event() {
    let mut hub = RheaHub::start(&json!({}));
    let pipeline = r#"
        [functions.all]
        type = "consume"
        [destinations.archive]
        type = "file"
        path = "out.jsonl"
        [pipelines.archive]
        source = "all"
        to = ["archive"]
    "#;
    let project = project(hub.connection_string(), pipeline);
    let sent = keyed_events(60, 0);

    for part in sent.chunks(30) {
        put(&mut hub, part);
        project.run(&["run", "--until-end"]).success();
    }

    assert_keys_and_order(&project.json_lines("out.jsonl"), &sent);
    assert_eq!(stats(&mut hub)["delivered"], sent.len());
}

#[test]
fn a_wrong_key_is_refused_and_not_printed() {
    let mut hub = RheaHub::start(&json!({}));
    let connection_string = hub.connection_string().replace("SharedAccessKey=", "SharedAccessKey=wrongkey");

    let output = project(&connection_string, "").run(&["send", "hello"]);

    assert!(matches!(output.code, Some(1 | 2)), "{output:?}");
    assert!(output.stderr.contains("signature") && !output.stderr.contains("wrongkey"), "{}", output.stderr);
    assert_eq!(hub.ask(&json!({"op": "events"})), json!([]));
}
