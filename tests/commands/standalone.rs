//! The commands that need no hub and no configuration.

use hubcap_testkit::peers::repository;
use serde_json::json;

use crate::support::{column, consume, project, project_for};

#[test]
fn the_demo_ends_with_the_counts_it_checked() {
    let output = project().run(&["demo"]).success();
    let last = output.stdout.lines().last().unwrap();
    let sent: u64 = last.strip_prefix("sent ").unwrap().split(',').next().unwrap().parse().unwrap();
    assert!(sent > 0);
    assert_eq!(last, format!("sent {sent}, delivered {sent}, lost 0"));
}

#[test]
fn the_emulators_first_line_is_all_that_a_client_needs() {
    let home = project();
    let mut emulator = home.spawn(&["emulator", "--port", "0", "--hub", "orders:3", "--group", "audit"]);
    let connection_string = emulator.next_line();
    assert!(connection_string.ends_with(";EntityPath=orders"), "{connection_string}");

    let client = project().env("EVENTHUB_CONNECTION_STRING", &connection_string);
    client.run(&["send", "hello"]).success();
    assert_eq!(column(&consume(&client, &["--group", "audit"]), "body"), json!(["hello"]));
    assert_eq!(client.run(&["partitions", "--json"]).success().json()["partitionCount"], 3);
    assert_eq!(emulator.terminate().success().stdout, connection_string + "\n");
}

#[test]
fn an_emulator_of_several_hubs_names_none_and_can_serve_tls() {
    let home = project();
    let flags = ["emulator", "--port", "0", "--hub", "a:1", "--hub", "b:2", "--tls", "--ca-out", "ca.pem"];
    let mut emulator = home.spawn(&flags);
    let connection_string = emulator.next_line();
    assert!(!connection_string.contains("EntityPath") && !connection_string.contains("Emulator"));

    let client = project_for(&connection_string, &format!("ca_file = {:?}", home.path("ca.pem")));
    for (hub, count) in [("a", 1), ("b", 2)] {
        let described = client.run(&["partitions", "--json", "--event-hub", hub]).success().json();
        assert_eq!((&described["eventHubName"], &described["partitionCount"]), (&json!(hub), &json!(count)));
    }
}

#[test]
fn the_emulator_refuses_a_bad_hub_and_a_port_in_use() {
    let run = |flags: &[&str]| project().run(&[&["emulator"], flags].concat()).exited_with(2);
    run(&["--port", "0", "--hub", "a:many"]).says(&["NAME:PARTITIONS"]);
    run(&["--port", "0", "--hub", "a:0"]).says(&["partitions"]);
    run(&["--port", "0", "--hub", "a:1", "--hub", "A:1"]).says(&["twice"]);
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port().to_string();
    run(&["--port", &port]).says(&[&port]);
}

#[test]
fn inspect_shows_the_functions_and_imports_of_a_component() {
    let file = repository().join("host/sandbox/assets/connector.wasm");
    let info = project().run(&["inspect", file.to_str().unwrap(), "--json"]).success().json();
    assert_eq!(info["version"], env!("CARGO_PKG_VERSION"));
    let functions = ["send_event", "send_batch", "get_partitions", "list_consumer_groups", "consume"];
    assert_eq!(info["functions"], json!(functions));

    let text = project().run(&["inspect"]).success().stdout;
    assert!(text.contains("send_batch") && text.contains("hubcap:connector/amqp"), "{text}");
    assert!(!text.contains("wasi:sockets") && !text.contains("wasi:filesystem"), "{text}");
}

#[test]
fn inspect_names_a_file_that_is_no_component() {
    let project = project();
    project.write("notes.wasm", "not WebAssembly");
    project.run(&["inspect", "notes.wasm"]).exited_with(2).says(&["component"]);
    project.run(&["--component", "absent.wasm", "inspect"]).exited_with(2).says(&["absent.wasm"]);
}

#[test]
fn every_key_of_the_schema_is_documented() {
    let schema = project().run(&["schema"]).success().json();
    assert_eq!(schema["$defs"]["Retry"]["properties"]["limit"]["maximum"], 100);

    let page = |name: &str| std::fs::read_to_string(repository().join("docs").join(name)).unwrap();
    let docs = page("configuration.md") + &page("functions.md");
    let definitions = schema["$defs"].as_object().unwrap().values();
    let shapes = definitions.flat_map(|shape| shape["oneOf"].as_array().into_iter().flatten().chain([shape]));
    let keys = shapes.filter_map(|shape| shape["properties"].as_object()).flat_map(|table| table.keys());
    let missing: Vec<_> = keys.filter(|key| !docs.contains(&format!("`{key}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn bad_usage_exits_2_and_prints_no_data() {
    let cases: [(&[&str], &str); 5] = [
        (&["sned"], "send"),
        (&["send", "x", "--partition-key", "k", "--partition-id", "0"], "--partition-id"),
        (&["send", "x", "--property", "plant"], "K=V"),
        (&["consume", "--from", "yesterday"], "earliest"),
        (&["partitions"], "EVENTHUB_CONNECTION_STRING"),
    ];
    for (arguments, hint) in cases {
        assert_eq!(project().run(arguments).exited_with(2).says(&[hint]).stdout, "");
    }
}
