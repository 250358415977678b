//! `hubcap consume` and `hubcap partitions`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use hubcap_amqp::{code, write};
use hubcap_emulator::Emulator;
use hubcap_testkit::{Signal, eventually};
use serde_json::{Value, json};

use crate::support::{HUB, Hub, column, consume};

fn section(code: u64, value: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    write::descriptor(&mut out, code);
    value(&mut out);
    out
}

fn text_map(code: u64, key: fn(&mut Vec<u8>, &'static str), entries: &[(&'static str, &str)]) -> Vec<u8> {
    section(code, |out| {
        write::map(out, |out| {
            for (name, value) in entries {
                key(out, name);
                write::string(out, value);
            }
            entries.len() as u32
        })
    })
}

fn data(bytes: &[u8]) -> Vec<u8> {
    section(code::DATA, |out| write::binary(out, bytes))
}

fn time(unix_millis: i64) -> String {
    format!("{:.3}", jiff::Timestamp::from_millisecond(unix_millis).unwrap())
}

fn wait_for_readers(hub: &Hub, count: usize) {
    eventually("the readers", || (hub.readers().len() == count).then_some(()));
}

#[test]
fn an_envelope_keeps_the_bodys_digits_and_key_order() {
    let hub = Hub::start(1);
    let body = r#"{"z":62.0,"a":12345678901234567890123}"#;
    hub.append_keyed(HUB, "pump-1", body).unwrap();
    let expected = format!(
        r#"{{"partitionId":"0","sequenceNumber":0,"offset":"0","enqueuedTime":"{}","partitionKey":"pump-1","properties":{{}},"bodyFormat":"json","body":{body}}}"#,
        time(hub.stored()[0].enqueued_time)
    );
    let output = hub.project("").run(&["consume", "--until-end"]).success();
    assert_eq!((output.stdout, output.stderr), (expected + "\n", String::new()));
}

#[test]
fn a_body_that_cannot_be_decoded_affects_that_event_alone() {
    let hub = Hub::start(1);
    [&b"\xef\xbb\xbf[1]"[..], b"{broken", b"\xff", b"2"].into_iter().for_each(|body| hub.put(0, body));
    let project = hub.project("");
    let bodies = |mode| column(&consume(&project, &["--decode", mode]), "body");
    assert_eq!(column(&consume(&project, &[]), "bodyFormat"), json!(["json", "text", "base64", "json"]));
    assert_eq!(bodies("auto"), json!([[1], "{broken", "/w==", 2]));
    assert_eq!(bodies("text"), json!(["\u{feff}[1]", "{broken", "2"]));
    assert_eq!(bodies("bytes"), json!(["77u/WzFd", "e2Jyb2tlbg==", "/w==", "Mg=="]));

    let output = project.run(&["consume", "--until-end", "--decode", "json"]).success();
    let output = output.says(&["not JSON", "sequence_number=1", "sequence_number=2"]);
    assert_eq!(column(&output.json_lines(), "body"), json!([[1], 2]));
}

#[test]
fn the_event_format_adds_time_to_the_body() {
    let hub = Hub::start(1);
    [r#"{"_time":1700000000500}"#, r#"{"_time":"noon"}"#, "plain"]
        .into_iter()
        .for_each(|body| hub.put(0, body));
    let project = hub.project("");
    let enqueued = |index: usize| Some(hub.stored()[index].enqueued_time as f64 / 1000.0);
    let records = consume(&project, &["--format", "event"]);
    let times: Vec<_> = records.iter().map(|record| record["_time"].as_f64()).collect();
    assert_eq!(times, [Some(1_700_000_000.5), enqueued(1), enqueued(2)]);
    assert_eq!(column(&records, "__origTime"), json!([1_700_000_000_500_u64, "noon", null]));
    assert_eq!(records[2]["_raw"], "plain");
    assert_eq!(consume(&project, &["--format", "body"])[1..], [json!({ "_time": "noon" }), json!("plain")]);
}

#[test]
fn every_kind_of_amqp_body_has_a_record() {
    let hub = Hub::start(1);
    let one_number = |out: &mut Vec<u8>| {
        write::long(out, 7);
        1
    };
    let messages = [
        section(code::DATA, write::null),
        data(b""),
        section(code::VALUE, |out| write::string(out, "a value")),
        text_map(code::VALUE, write::string, &[("a", "b")]),
        section(code::SEQUENCE, |out| write::list(out, one_number)),
        [data(b"two "), data(b"sections")].concat(),
        data(b"cut short")[..8].to_vec(),
        data(b"last"),
    ];
    for message in messages {
        hub.append_encoded(HUB, 0, &message).unwrap();
    }
    let output = hub.project("").run(&["consume", "--until-end"]).success().says(&["sequence_number=6"]);
    let expected = json!(["", "", "a value", { "a": "b" }, [7], "two sections", "last"]);
    assert_eq!(column(&output.json_lines(), "body"), expected);
}

const PIPELINE: &str = r#"
[functions.read]
type = "consume"
fields.seen = "[__systemProperties['iothub-connection-device-id'], __systemProperties['x-new'], __properties.plant]"
[destinations.out]
type = "stdout"
[pipelines.all]
source = "read"
to = "out"
"#;

#[test]
fn annotations_and_properties_reach_expressions_and_the_output() {
    let hub = Hub::start(1);
    let annotations = [("iothub-connection-device-id", "sensor-01"), ("x-new", "unheard of")];
    let message = [
        text_map(code::MESSAGE_ANNOTATIONS, write::symbol, &annotations),
        text_map(code::APPLICATION_PROPERTIES, write::string, &[("plant", "chicago")]),
        data(b"{}"),
    ];
    hub.append_encoded(HUB, 0, &message.concat()).unwrap();
    let project = hub.project(PIPELINE);
    let shaped = project.run(&["run", "--until-end"]).success().json();
    assert_eq!(shaped["body"]["seen"], json!(["sensor-01", "unheard of", "chicago"]));
    for record in [shaped, consume(&project, &[]).remove(0)] {
        assert_eq!(record["systemProperties"], Value::from_iter(annotations));
        assert_eq!(record["properties"], json!({ "plant": "chicago" }));
    }
}

#[test]
fn reading_starts_at_the_oldest_event_kept_or_at_a_time() {
    let hub = Hub::start(2);
    for (minutes_ago, body) in [(30, "expired"), (20, "old"), (10, "recent"), (0, "new")] {
        hub.set_clock_skew(-60 * minutes_ago);
        hub.put(0, body);
    }
    hub.trim(HUB, 0, 1).unwrap();
    let (project, recent) = (hub.project(""), hub.stored()[1].enqueued_time);
    let from = |position: &str| column(&consume(&project, &["--from", position]), "body");
    assert_eq!(column(&consume(&project, &[]), "body"), json!(["old", "recent", "new"]));
    assert_eq!(from("earliest"), json!(["old", "recent", "new"]));
    assert_eq!(from("2001-01-01T02:00:00+02:00"), json!(["old", "recent", "new"]));
    assert_eq!(from(&time(recent)), json!(["recent", "new"]));
    assert_eq!(from(&time(recent + 1)), json!(["new"]));
    assert_eq!(from("2999-01-01T00:00:00Z"), json!([]));
    assert_eq!(from("latest"), json!([]));
}

#[test]
fn latest_skips_the_past_and_nothing_that_comes_during_a_reconnect() {
    let hub = Hub::start(2);
    hub.put(0, "past");
    let project = hub.project("");
    let reader = project.spawn(&["consume", "--from", "latest", "--max-events", "2", "--format", "body"]);
    wait_for_readers(&hub, 2);
    (0..2).for_each(|partition| hub.set_stalled(HUB, partition, true).unwrap());
    (0..2).for_each(|partition| hub.put(partition, "1"));
    hub.cut_connections();
    eventually("a new connection", || (hub.counters().connections > 1).then_some(()));
    (0..2).for_each(|partition| hub.set_stalled(HUB, partition, false).unwrap());
    assert_eq!(reader.wait().success().stdout, "1\n1\n");
}

#[test]
fn a_reader_goes_on_from_its_place_after_a_cut_and_stops_on_an_interrupt() {
    let hub = Hub::start(1);
    hub.set_opaque_offsets(true);
    let project = hub.project("");
    let mut reader = project.spawn(&["consume", "--format", "body"]);
    for body in ["1", "2"] {
        hub.put(0, body);
        assert_eq!(reader.next_line(), body);
        hub.cut_connections();
    }
    reader.signal(Signal::INT);
    assert_eq!(reader.wait().success().stdout, "1\n2\n");
}

#[test]
fn max_events_is_exact_and_nothing_is_remembered() {
    let hub = Hub::start(3);
    (0..300).for_each(|number| hub.put(number % 3, number.to_string()));
    let project = hub.project("");
    assert_eq!(project.run(&["consume", "--max-events", "130"]).success().json_lines().len(), 130);
    assert_eq!(consume(&project, &["--max-events", "1000"]).len(), 300);
    assert_eq!(column(&consume(&project, &["--partition-id", "1"]), "partitionId"), json!(vec!["1"; 100]));
    assert!(!project.path(".hubcap").exists());
}

#[test]
fn a_wide_hub_with_uneven_backlogs_is_read_whole_and_in_order() {
    let (hub, backlog) = (Hub::start(100), |partition: usize| [0, 1, 30, 31, 900][partition % 5]);
    for partition in 0..100 {
        (0..backlog(partition)).for_each(|number| hub.put(partition, number.to_string()));
    }
    let mut read = [0; 100];
    for event in consume(&hub.project(""), &[]) {
        let count = &mut read[event["partitionId"].as_str().unwrap().parse::<usize>().unwrap()];
        assert_eq!(event["body"], *count);
        *count += 1;
    }
    assert_eq!(read, std::array::from_fn(backlog));
}

#[test]
fn a_closed_stdout_ends_it_quietly_on_a_quiet_hub_and_on_a_busy_one() {
    for backlog in [1, 5000] {
        let hub = Hub::start(1);
        (0..backlog).for_each(|_| hub.put(0, "a reading"));
        let project = hub.project("");
        let mut child =
            project.command(&["consume"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_some());
        eventually("the exit", || child.try_wait().unwrap());
        let output = child.wait_with_output().unwrap();
        assert_eq!(
            (output.status.code(), String::from_utf8(output.stderr).unwrap()),
            (Some(0), String::new())
        );
    }
}

#[test]
fn it_never_evicts_a_pipeline_and_suggests_what_to_do_instead() {
    let hub = Hub::start_with(Emulator::builder().group("audit"), 1);
    hub.put(0, "{}");
    let project = hub.project(&format!("receive.owner_level = 1\n{PIPELINE}"));
    let _pipeline = project.spawn(&["run"]);
    wait_for_readers(&hub, 1);
    project.run(&["consume", "--until-end"]).exited_with(1).says(&["tap", "group"]);
    assert_eq!(consume(&project, &["--group", "audit"]).len(), 1);
    assert!(hub.readers().iter().any(|reader| reader.epoch == Some(1) && reader.group == "$default"));
}

#[test]
fn partitions_are_described_as_json_and_as_a_table() {
    let hub = Hub::start(2);
    (0..3).for_each(|_| hub.put(1, "x"));
    hub.trim(HUB, 1, 1).unwrap();
    let (project, last) =
        (hub.project("[functions.describe]\ntype = 'get_partitions'"), hub.stored().remove(1));
    let described = project.run(&["partitions", "--json"]).success().json();
    assert_eq!(described["partitionIds"], json!(["0", "1"]));
    assert_eq!(described["partitions"][0]["isEmpty"], true);
    let enqueued = time(last.enqueued_time);
    let expected = json!({
        "id": "1",
        "isEmpty": false,
        "beginningSequenceNumber": 1,
        "lastEnqueuedSequenceNumber": 2,
        "lastEnqueuedOffset": last.offset,
        "lastEnqueuedOn": enqueued,
    });
    assert_eq!(described["partitions"][1], expected);
    assert_eq!(project.run(&["call", "describe"]).success().json(), described);

    let table = project.run(&["partitions"]).success().stdout;
    let row: Vec<_> = table.lines().nth(2).unwrap().split_whitespace().collect();
    assert_eq!(row, ["1", "false", "1", "2", &last.offset, &enqueued]);
}
