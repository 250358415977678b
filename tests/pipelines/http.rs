//! The `http` destination.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hubcap_testkit::mock::{Mock, Reply, Request};
use hubcap_testkit::{closed_port, eventually};
use parking_lot::Mutex;
use serde_json::Value;

use crate::support::{Rig, TRACEPARENT, numbers, parse_lines};

const HOOK: &str = "/hooks/T0PSECRETPATH";

fn accept(_: &Request) -> Reply {
    Reply::new(200, "ok")
}

fn rig_for(server: &Mock, keys: &str) -> Rig {
    Rig::simple("", &format!("type = \"http\"\nurl = \"{}{HOOK}\"\n{keys}", server.url()))
}

fn ids(request: &Request) -> Vec<usize> {
    numbers(&parse_lines(&request.body), "/body/id")
}

#[test]
fn lines_share_requests_of_bounded_size_in_order() {
    let server = Mock::https(accept);
    let keys = format!(
        "max_request_bytes = 4000\nca_file = {:?}\nheaders.X-Key = {{ env = \"KEY\" }}",
        server.ca_file()
    );
    let rig = rig_for(&server, &keys).env("KEY", "open-sesame");
    rig.append_ids(0..300);
    rig.run_to_end();
    let requests = server.requests();
    assert_eq!(Vec::from_iter(requests.iter().flat_map(ids)), Vec::from_iter(0..300));
    assert!(requests.len() < 100 && requests.iter().all(|request| request.body.len() <= 4000));
    assert_eq!((&*requests[0].method, &*requests[0].path), ("POST", HOOK));
    assert_eq!(
        [requests[0].header("x-key"), requests[0].header("content-type")],
        ["open-sesame", "application/x-ndjson"]
    );
}

#[test]
fn an_array_holds_the_records() {
    let server = Mock::http(accept);
    let rig = rig_for(&server, "batch = \"array\"\nformat = \"body\"");
    rig.append_ids(0..5);
    rig.run_to_end();
    let elements = |request: &Request| serde_json::from_str::<Vec<Value>>(&request.body).unwrap();
    assert_eq!(numbers(&Vec::from_iter(server.requests().iter().flat_map(elements)), "/id"), [0, 1, 2, 3, 4]);
}

#[test]
fn a_request_of_one_record_carries_its_correlation() {
    let server = Mock::http(accept);
    let rig = rig_for(&server, "batch = \"single\"\nformat = \"body\"");
    rig.append_correlated("m-1", r#"{"id":0}"#);
    rig.append_correlated("m-2\r\nX-Injected: yes", "plain text");
    rig.run_to_end();
    let [own, quoted] = server.requests().try_into().unwrap();
    let names =
        ["traceparent", "diagnostic-id", "tracestate", "x-message-id", "x-correlation-id", "content-type"];
    let expected = [TRACEPARENT, TRACEPARENT, "plant=1", "m-1", "77", "application/vnd.plant+json"];
    assert_eq!((names.map(|name| own.header(name)), &*own.body), (expected, r#"{"id":0}"#));
    let seen = ["x-message-id", "x-injected", "content-type"].map(|name| quoted.header(name));
    assert_eq!((seen, &*quoted.body), (["", "", "application/json"], "\"plain text\""));
}

#[test]
fn retry_after_is_waited_out() {
    let times = Arc::new(Mutex::new(Vec::new()));
    let arrivals = times.clone();
    let server = Mock::http(move |_| {
        let mut arrivals = arrivals.lock();
        arrivals.push(Instant::now());
        Reply::new(if arrivals.len() == 1 { 429 } else { 200 }, "").header("retry-after", "2")
    });
    let rig = rig_for(&server, "");
    rig.append_ids(0..1);
    rig.run_to_end();
    let [first, second] = times.lock().clone().try_into().unwrap();
    assert!(second - first >= Duration::from_secs(2));
}

#[test]
fn only_the_records_that_are_refused_become_dead_letters() {
    let taken = Arc::new(Mutex::new(Vec::new()));
    let store = taken.clone();
    let server = Mock::http(move |request| match ids(request) {
        ids if ids.len() > 8 => Reply::new(413, ""),
        ids if ids.contains(&3) || ids.contains(&17) => {
            Reply::new(422, format!("bad id\n at {}", request.path))
        }
        ids => {
            store.lock().extend(ids);
            accept(request)
        }
    });
    let rig = rig_for(&server, "");
    rig.append_ids(0..30);
    let stderr = rig.run_to_end().stderr;
    assert_eq!(*taken.lock(), Vec::from_iter((0..30).filter(|id| ![3, 17].contains(id))));
    let letters = rig.dead_letters();
    assert_eq!(numbers(&letters, "/sequenceNumber"), [3, 17]);
    let reason = letters[0]["reason"].as_str().unwrap();
    assert!(reason.contains("422") && reason.contains("bad id"), "{reason}");
    assert!(!(stderr + reason).contains("T0PSECRET"));
    assert_eq!(rig.checkpoints(), [29]);
}

#[test]
fn a_server_that_refuses_everything_pauses_the_stream() {
    let server = Mock::http(|_| Reply::new(400, "unknown schema"));
    let rig = rig_for(&server, "");
    rig.append_ids(0..400);
    let stderr = rig.project.run(&["run", "--until-end"]).exited_with(1).stderr;
    assert!(stderr.contains("in a row"), "{stderr}");
    assert!(rig.dead_letters().len() <= 100 && rig.checkpoints()[0] < 100);
}

#[test]
fn a_wrong_address_or_credential_is_a_pause() {
    let elsewhere = Mock::http(accept);
    for status in [307, 401, 404] {
        let location = elsewhere.url().to_owned();
        let server = Mock::http(move |request| {
            Reply::new(status, format!("{request:?}")).header("location", &location)
        });
        let rig = rig_for(&server, "headers.Authorization = \"Bearer opensesame\"");
        rig.append_ids(0..3);
        let stderr = rig.run_to_pause();
        assert!(stderr.contains(&format!("HTTP {status}")), "{stderr}");
        assert!(!stderr.contains("T0PSECRET") && !stderr.contains("opensesame"), "{stderr}");
    }
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn an_unreachable_server_is_reported_without_its_address() {
    let rig =
        Rig::simple("", &format!("type = \"http\"\nurl = \"http://127.0.0.1:{}{HOOK}\"", closed_port()));
    rig.append_ids(0..1);
    let run = rig.project.spawn(&["run"]);
    run.wait_for_stderr("destination 'out'");
    assert!(!run.stderr().contains("T0PSECRET"));
}

#[test]
fn an_address_in_a_file_is_read_again_but_must_keep_its_server() {
    let server = Mock::http(|request| Reply::new(if request.path == "/new" { 200 } else { 403 }, ""));
    let elsewhere = Mock::http(accept);
    let rig = Rig::simple("", "type = \"http\"\nurl = { file = \"url.txt\" }");
    rig.project.write("url.txt", format!("{}/old", server.url()));
    rig.append_ids(0..1);
    let run = rig.project.spawn(&["run"]);
    run.wait_for_stderr("HTTP 403");
    rig.project.write("url.txt", format!("{}/new", elsewhere.url()));
    let so_far = server.requests().len();
    eventually("two more attempts", || (server.requests().len() >= so_far + 2).then_some(()));
    rig.project.write("url.txt", format!("{}/new\r\n", server.url()));
    eventually("the checkpoint", || (rig.checkpoints() == [0]).then_some(()));
    assert!(elsewhere.requests().is_empty() && rig.dead_letters().is_empty());
}

#[test]
fn a_basic_password_is_hidden_when_it_is_echoed_decoded() {
    use base64::prelude::{BASE64_STANDARD, Engine};

    for (status, code) in [(400, 0), (401, 1)] {
        let server = Mock::http(move |request| {
            let credentials =
                BASE64_STANDARD.decode(&request.header("authorization")["Basic ".len()..]).unwrap();
            Reply::new(status, format!("bad login {}", String::from_utf8(credentials).unwrap()))
        });
        let header = format!("headers.Authorization = 'Basic {}'", BASE64_STANDARD.encode("me:w1nt3r!pw"));
        let rig = Rig::simple("", &format!("type = 'http'\nurl = '{}'\n{header}", server.url()));
        rig.append_ids(0..1);
        let said = rig.project.run(&["run", "--until-end"]).exited_with(code).stderr
            + &format!("{:?}", rig.dead_letters());
        assert!(said.contains("bad login me:***") && !said.contains("w1nt3r"), "{said}");
    }
}
