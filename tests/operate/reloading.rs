//! SIGHUP as a diff of the running pipelines.

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Process, Signal, closed_port, eventually};

use crate::support::Site;

const ONLY: &str = "[pipelines.readings]";
const SECOND: &str = "[connections.twin]
connection_string = { env = 'EVENTHUB_CONNECTION_STRING' }
receive.owner_level = 'none'
[functions.all]
type = 'consume'
connection = 'twin'
[destinations.second]
type = 'file'
path = 'second.jsonl'
[pipelines.second]
source = 'all'
to = 'second'
[pipelines.readings]";

fn reload(site: &Site, run: &mut Process, old: &str, new: &str) {
    let reloads = |run: &Process| run.stderr().matches("reloaded").count();
    let before = reloads(run);
    site.edit(old, new);
    run.signal(Signal::HUP);
    eventually("the reload", || (reloads(run) > before).then_some(()));
    assert!(!run.stderr().contains("not reloaded"));
}

#[test]
fn pipelines_destinations_and_connections_come_change_and_go_while_the_rest_keeps_its_links() {
    let site = Site::to_file("receive.owner_level = 'none'");
    let (mut run, _server) = site.listen();
    let await_links =
        |count: usize| eventually("the links", || (site.hub.readers().len() == count).then_some(()));
    site.measure([31]);
    site.temperatures("out.jsonl", 1);
    reload(&site, &mut run, ONLY, SECOND);
    assert_eq!(site.temperatures("second.jsonl", 1), [31]);

    await_links(6);
    reload(&site, &mut run, "out.jsonl", "moved.jsonl");
    site.measure([32]);
    assert_eq!(
        (site.temperatures("moved.jsonl", 1), site.temperatures("second.jsonl", 2)),
        (vec![32], vec![31, 32])
    );
    assert_eq!(site.hub.counters().attaches, 6);

    reload(&site, &mut run, "[functions.all]", "retry.limit = 3\n[functions.all]");
    eventually("the changed connection's links", || (site.hub.counters().attaches == 9).then_some(()));
    reload(&site, &mut run, "[pipelines.second]\nsource = 'all'\nto = 'second'", "");
    await_links(3);
    site.measure([33]);
    assert_eq!((site.temperatures("moved.jsonl", 2), site.hub.counters().attaches), (vec![32, 33], 9));

    assert!(site.project.run(&["rollback"]).success().stderr.contains("rolled back the last reload"));
    assert_eq!(site.temperatures("second.jsonl", 3), [31, 32, 33]);
    run.terminate().success();
}

#[test]
fn what_a_removed_destination_has_not_taken_becomes_dead_letters() {
    let more = "[destinations.kept]\ntype = 'file'\npath = 'kept.jsonl'\n[runtime]\ndrain_timeout_secs = 1";
    let site = Site::new("", &format!("type = 'http'\nurl = 'http://127.0.0.1:{}/'\n{more}", closed_port()));
    site.edit(r#"["out"]"#, "['out', 'kept']");
    let (mut run, server) = site.listen();
    site.measure([31, 32]);
    site.temperatures("kept.jsonl", 2);
    reload(&site, &mut run, "['out', 'kept']", "['kept']");
    server.await_metric(r#"hubcap_dead_letters_total{pipeline="readings"}"#, 2.0);
    let letters = site.project.run(&["dead-letters", "list"]).success().json_lines();
    assert!(letters.iter().all(
        |letter| letter["destination"] == "out" && letter["reason"].as_str().unwrap().contains("removed")
    ));
    assert_eq!((site.temperatures("kept.jsonl", 2).len(), server.get("/healthz").0), (2, 200));
}

#[test]
fn a_filter_frees_a_destination_that_has_paused_on_refusals() {
    let collector = Mock::http(|request| match request.body.contains(r#""temperature":99"#) {
        true => Reply::new(400, r#"{"code":6,"invalid-event-number":0}"#),
        false => Reply::new(200, r#"{"code":0}"#),
    });
    let more = "[destinations.kept]\ntype = 'file'\npath = 'kept.jsonl'";
    let site = Site::new(
        "",
        &format!("type = 'splunk_hec'\nurl = '{}'\ntoken = 'token'\ngzip = false\n{more}", collector.url()),
    );
    site.edit(r#"["out"]"#, "['out', 'kept']");
    site.measure([99; 150].into_iter().chain([31]));
    let (mut run, server) = site.listen();
    assert!(server.await_health(503).contains("paused at destination 'out'"));
    reload(&site, &mut run, "temperature > 20", "temperature < 99");
    server.await_metric(r#"hubcap_events_out_total{pipeline="readings"}"#, 151.0);
    assert_eq!(server.get("/healthz").0, 200);
    let last = collector.requests().pop().unwrap().body;
    assert!(last.contains(r#""temperature":31"#) && last.lines().count() == 1, "{last}");
    assert_eq!(site.temperatures("kept.jsonl", 151).len(), 151);
}

#[test]
fn neither_a_reload_that_changes_nothing_nor_a_restart_is_a_change() {
    let site = Site::to_file("");
    site.project.write("v2.wasm", [hubcap_host::Host::EMBEDDED_CONNECTOR, b"\0\x03\x02v2"].concat());
    let (mut run, _server) = site.listen();
    let first = site.status()["componentDigest"].take();
    site.project.run(&["swap", "v2.wasm"]).success();
    site.edit(ONLY, "# Only a comment is new.\n[pipelines.readings]");
    run.signal(Signal::HUP);
    run.wait_for_stderr("the configuration is unchanged");
    assert_eq!(site.status()["versions"]["changes"].as_array().unwrap().len(), 1);
    run.terminate().success();

    let _restarted = site.listen();
    assert_eq!(site.status()["versions"]["changes"].to_string(), "[]");
    assert!(site.project.run(&["rollback"]).success().stderr.contains("rolled back the swap to hubcap"));
    assert_eq!(site.status()["componentDigest"], first);
}
