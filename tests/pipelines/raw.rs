//! `raw_to`: every event as it came.

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_amqp::{code, write};
use hubcap_testkit::hec::Hec;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::Value;

use crate::support::{COPY, Rig, gzipped, numbers, parse_lines};

const STEPS: &str = "decompress = 'auto'\nsplit = 'r'\nfilter = 'n > 0'\nfields = { card = \"'****'\" }";
const OUT: &str = "[destinations.out]\ntype = 'file'\npath = 'out.jsonl'";
const VAULT: &str = "[destinations.vault]\ntype = 'file'\npath = 'raw.jsonl'";

fn recovered(envelope: &Value) -> Vec<u8> {
    let body = envelope["body"].as_str().unwrap();
    if envelope["bodyFormat"] == "text" { body.into() } else { BASE64_STANDARD.decode(body).unwrap() }
}

#[test]
fn every_destination_gets_each_event_byte_for_byte_whatever_the_steps_do() {
    let (rig, hec, server) = (Rig::new(1), Hec::start(), Mock::http(|_| Reply::new(200, "")));
    let web = format!(
        "[destinations.http]\ntype = 'http'\nurl = '{}'\n\
         [destinations.splunk]\ntype = 'splunk_hec'\nurl = '{}'\ntoken = '{}'\nsourcetype = 'raw'",
        server.url(),
        hec.url(),
        Hec::TOKEN
    );
    rig.configure(
        STEPS,
        &format!("to = 'out'\nraw_to = ['vault', 'copy', 'http', 'splunk']\n{OUT}\n{VAULT}\n{web}{COPY}"),
    );
    let bodies = [
        b"\xef\xbb\xbf{\"r\": [{\"n\":1,\"card\":4},\r\n {\"n\":2}], \"_time\": 5}\n".to_vec(),
        br#"{"n":0}"#.to_vec(),
        b"{oops\0".to_vec(),
        Vec::new(),
        gzipped(r#"{"n":3}"#),
    ];
    bodies.iter().for_each(|body| assert_eq!(rig.hub.append_keyed("readings", "k", body).unwrap(), 0));
    rig.run_to_end();

    assert_eq!(
        (numbers(&rig.project.json_lines("out.jsonl"), "/body/n"), rig.dead_letters().len()),
        (vec![1, 2, 3], 2)
    );
    assert_eq!(Vec::from_iter(rig.stored("enriched").into_iter().map(|event| event.body)), bodies);
    let posted = parse_lines(&String::from_iter(server.requests().into_iter().map(|request| request.body)));
    let mut indexed = hec.state().events.clone();
    indexed.sort_by_key(|event| event["event"]["sequenceNumber"].as_i64());
    assert!(
        indexed.iter().all(|event| event["sourcetype"] == "raw" && event["time"] == event["event"]["_time"])
    );
    for envelopes in [
        rig.project.json_lines("raw.jsonl"),
        posted,
        indexed.iter().map(|event| event["event"].clone()).collect(),
    ] {
        assert_eq!(Vec::from_iter(envelopes.iter().map(recovered)), bodies);
        let millis = (envelopes[0]["_time"].as_f64().unwrap() * 1000.0).round() as i64;
        assert_eq!(
            (millis, &envelopes[0]["partitionKey"]),
            (rig.stored("readings")[0].enqueued_time, &"k".into())
        );
    }
}

#[test]
fn a_message_with_no_plain_body_is_kept_whole() {
    let rig = Rig::new(1);
    rig.configure("", &format!("raw_to = 'vault'\n{VAULT}"));
    let mut value = Vec::new();
    write::descriptor(&mut value, code::VALUE);
    write::long(&mut value, 7);
    for message in [value.as_slice(), b"\x00\x53\x74\xc1\x02\x02\xa1\x00\x53\x75\xa0\x00", b"not AMQP"] {
        rig.hub.append_encoded("readings", 0, message).unwrap();
    }
    assert!(rig.run_to_end().stderr.contains("dropped=0 dead_letters=0"));
    let envelopes = rig.project.json_lines("raw.jsonl");
    assert!(envelopes.iter().all(|envelope| envelope["bodyFormat"] == "amqp"));
    assert!(
        envelopes.iter().map(recovered).eq(rig.stored("readings").into_iter().map(|event| event.encoded))
    );
}

#[test]
fn a_replay_writes_there_only_what_that_destination_refused() {
    let (rig, server) = (Rig::new(1), Mock::http(|_| Reply::new(200, "")));
    let http = format!("[destinations.http]\ntype = 'http'\nbatch = 'single'\nurl = '{}'", server.url());
    let targets = format!("to = 'out'\nraw_to = ['vault', 'http']\n{OUT}\n{VAULT}\n{http}");
    rig.configure("filter = 'n > 0'", &targets);
    rig.append(["{oops", "{'n':1}"]);
    server.reply_next(Reply::new(400, ""));
    rig.run_to_end();
    assert_eq!(rig.dead_letters().len(), 3);

    rig.configure("filter = 'n > 0'\nrepair_json = true", &targets);
    rig.project.run(&["dead-letters", "replay"]).exited_with(1);
    let posted = Vec::from_iter(server.requests().iter().flat_map(|request| parse_lines(&request.body)));
    assert_eq!(numbers(&posted, "/sequenceNumber"), [0, 1, 0]);
    assert_eq!(numbers(&rig.project.json_lines("raw.jsonl"), "/sequenceNumber"), [0, 1]);
    assert_eq!((rig.project.json_lines("out.jsonl").len(), rig.dead_letters().len()), (1, 1));
}

#[test]
fn a_reply_that_echoes_a_raw_record_is_not_logged() {
    for (status, code) in [(400, 0), (403, 1)] {
        let (rig, server) =
            (Rig::new(1), Mock::http(move |request| Reply::new(status, &request.body[100..])));
        let http = format!("[destinations.http]\ntype = 'http'\nurl = '{}'", server.url());
        rig.configure(STEPS, &format!("to = 'out'\nraw_to = 'http'\n{OUT}\n{http}"));
        rig.append([r#"{"n":1,"card":"4111111111111111"}"#]);
        let log = rig.project.run(&["run", "--until-end"]).exited_with(code).stderr;
        assert!(log.contains(&format!("HTTP {status}")) && !log.contains("4111111111111111"), "{log}");
    }
}
