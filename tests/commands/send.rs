//! `hubcap send`: what reaches the hub, and the account of it.

use std::collections::BTreeSet;

use hubcap_emulator::{Emulator, partition_for_key};
use hubcap_testkit::{Signal, eventually};
use serde_json::json;

use crate::support::{HUB, Hub, column, consume, counts, failures, lines};

#[test]
fn a_body_goes_as_it_is_with_its_key_and_properties() {
    let hub = Hub::start(4);
    let project = hub.project("");
    let flags = ["--partition-key", "((key))", "--property", "plant=((a=b))", "--content-type", "text/plain"];
    let output = project.run(&[&["send", "{ ((not a slot))\n温度"], &flags[..]].concat()).success();
    assert_eq!((counts(&output), output.stderr.as_str()), ([1, 0, 0, 0], ""));

    let record = consume(&project, &[]).remove(0);
    assert_eq!(record["body"], "{ ((not a slot))\n温度");
    assert_eq!(record["partitionKey"], "((key))");
    assert_eq!(record["properties"], json!({ "plant": "((a=b))" }));
    assert_eq!(record["contentType"], "text/plain");
}

#[test]
fn each_non_empty_line_is_an_event_and_they_share_batches() {
    let hub = Hub::start(3);
    let numbers: Vec<_> = (0..2000).map(|number| number.to_string()).collect();
    let input = format!("\u{feff}{}", numbers.join("\r\n\n  \r\n"));
    let output = hub.project("").run_with_input(&["send", "--partition-id", "2"], input).success();
    assert_eq!(counts(&output), [2000, 0, 0, 0]);
    assert_eq!(hub.bodies(), numbers);
    assert_eq!(hub.events(HUB, 2).unwrap().len(), 2000);
    assert!(hub.counters().send_transfers < 100);
}

#[test]
fn a_line_that_is_not_utf8_keeps_its_bytes_and_no_lines_send_nothing() {
    let hub = Hub::start(1);
    let project = hub.project("");
    assert_eq!(counts(&project.run(&["send"]).success()), [0; 4]);
    project.run_with_input(&["send"], b"caf\xe9\n").success();
    assert_eq!(hub.stored()[0].body, b"caf\xe9");
}

#[test]
fn lines_are_sent_as_they_arrive_and_an_interrupt_says_how_far_it_got() {
    let hub = Hub::start(1);
    let project = hub.project("");
    let mut sender = project.spawn(&["send"]);
    for (count, line) in (1..).zip(["first\n", "second\nthe start of a third"]) {
        sender.write(line);
        eventually("the line to arrive", || (hub.stored().len() == count).then_some(()));
    }
    sender.signal(Signal::INT);
    sender.wait_for_stderr("interrupted");
    let output = sender.wait().exited_with(1);
    assert_eq!((counts(&output), &output.json()["linesRead"]), ([2, 0, 0, 0], &json!(2)));
    assert_eq!(hub.bodies(), ["first", "second"]);
}

#[test]
fn batches_fit_the_links_limit_and_the_one_event_that_cannot_is_named() {
    let hub = Hub::start_with(Emulator::builder().max_message_size(262_144), 4);
    let small: Vec<_> = (0..5000).map(|number| format!("reading {number}")).collect();
    let input = lines(&small[..2500]) + &"x".repeat(300_000) + "\n" + &lines(&small[2500..]);
    let key = "k".repeat(100);
    let flags = ["send", "--partition-key", &key, "--property", "plant=chicago"];

    let output = hub.project("").run_with_input(&flags, input).exited_with(2).says(&["line 2501", "262144"]);
    assert_eq!(counts(&output), [5000, 1, 0, 0]);
    assert_eq!(failures(&output), json!([{ "line": 2501, "outcome": "rejected" }]));
    assert_eq!(hub.bodies(), small);
    assert_eq!(hub.counters().rejected_sends, 0);
}

#[test]
fn batches_with_one_key_land_on_one_partition_in_order() {
    let hub = Hub::start(4);
    let project = hub.project("");
    for batch in 0..6 {
        let input = lines(batch * 10..batch * 10 + 10);
        project.run_with_input(&["send", "--partition-key", "pump-7"], input).success();
    }
    assert_eq!(lines(hub.bodies()), lines(0..60));
    let events = hub.events(HUB, partition_for_key("pump-7", 4)).unwrap();
    assert_eq!(events.iter().filter(|event| event.key.as_deref() == Some("pump-7")).count(), 60);
}

#[test]
fn one_call_that_mixes_keys_routes_each_event_by_its_own() {
    let hub = Hub::start(4);
    let function =
        "[functions.keyed]\ntype = 'send_event'\npayload = '((key)) ((n))'\npartition_key = '((key))'";
    let keys = ["pump-1", "pump-2", "pump-7"];
    assert!(BTreeSet::from(keys.map(|key| partition_for_key(key, 4))).len() > 1);
    let input = lines((0..30).map(|n| json!({ "key": keys[n % 3], "n": n })));
    hub.project(function).run_with_input(&["call", "keyed", "--input", "-"], input).success();

    for (first, key) in keys.into_iter().enumerate() {
        let events = hub.events(HUB, partition_for_key(key, 4)).unwrap();
        let own = events.iter().filter(|event| event.key.as_deref() == Some(key));
        let expected = (first..30).step_by(3).map(|n| format!("{key} {n}"));
        assert_eq!(lines(own.map(|event| String::from_utf8_lossy(&event.body))), lines(expected));
    }
}

#[test]
fn an_event_of_20_mib_goes_both_ways_and_a_longer_line_is_named() {
    const LIMIT: usize = 20 << 20;
    let hub = Hub::start_with(Emulator::builder().max_message_size(2 * LIMIT), 1);
    let project = hub.project("");
    let largest = "0123456789abcdef".repeat(LIMIT / 16);
    let input = format!("{largest}\r\n{largest}!\nlast\n");
    let output =
        project.run_with_input(&["send", "--partition-id", "0"], input).exited_with(2).says(&["20 MiB"]);
    assert_eq!(failures(&output), json!([{ "line": 2, "outcome": "rejected" }]));

    hub.put(0, format!("{largest}!"));
    hub.put(0, "after");
    let output = project.run(&["consume", "--until-end"]).success().says(&["20 MiB"]);
    assert!(column(&output.json_lines(), "body") == json!([largest, "last", "after"]));
}

#[test]
fn a_mistake_in_a_flag_is_named_by_that_flag_and_nothing_is_sent() {
    let hub = Hub::start(2);
    let (project, long_key) = (hub.project(""), "k".repeat(129));
    let cases: [(&[&str], &str); 5] = [
        (&["send", "x", "--partition-key", &long_key], "--partition-key: "),
        (&["send", "x", "--partition-id", ""], "--partition-id"),
        (&["send", "x", "--property", "a=1", "--property", "a=2"], "--property"),
        (&["send", "x", "--event-hub", "other"], "--event-hub: "),
        (&["consume", "--until-end", "--group", "two words"], "--group: "),
    ];
    for (arguments, flag) in cases {
        project.run(arguments).exited_with(2).says(&[flag]).hides(&["hubcap.toml"]);
    }
    assert_eq!(hub.counters().connections, 0);
}

#[test]
fn input_that_is_not_text_is_refused_and_a_file_goes_whole() {
    let hub = Hub::start(1);
    let project = hub.project("");
    // An Avro container, a Protocol Buffers message that is valid UTF-8, and UTF-16.
    let inputs: [&[u8]; 3] =
        [b"Obj\x01\x04\x14avro\nschema\n\xc3\x28\x00", b"\n\x03abc\x10\x01\n", b"\xff\xfea\0\n\0"];
    for input in inputs {
        let refusal = project.run_with_input(&["send"], input).exited_with(2).stderr;
        assert!(refusal.contains("--file") && hub.stored().is_empty(), "{refusal}");
    }
    project.write("file.avro", inputs[0]);
    project.run(&["send", "--file", "file.avro"]).success();
    project.run_with_input(&["send", "--file", "-"], inputs[1]).success();
    assert_eq!(Vec::from_iter(hub.stored().into_iter().map(|event| event.body)), inputs[..2]);

    project.write("large.bin", vec![0; (20 << 20) + 1]);
    assert!(project.run(&["send", "--file", "large.bin"]).exited_with(2).stderr.contains("20 MiB"));
}
