//! `status`, `tap`, and what `--listen` serves.

use std::time::Duration;

use hubcap_emulator::Emulator;
use hubcap_testkit::eventually;
use serde_json::{Value, json};

use crate::support::{HUB, Server, Site};

const WARM: &str = r#"{"temperature":25}"#;

#[test]
fn the_api_needs_its_token_and_offers_no_swap() {
    let site = Site::to_file("");
    let (_run, server) = site.listen();
    for (method, path) in
        [("GET", "/api/status"), ("GET", "/api/tap"), ("POST", "/api/rollback"), ("GET", "/api/other")]
    {
        assert_eq!(server.request(method, path, None).0, 401, "{path}");
        assert_eq!(server.request(method, path, Some("guess")).0, 401, "{path}");
    }
    let (code, status) = server.request("GET", "/api/status", Some(server.token()));
    assert_eq!(code, 200);
    assert_eq!(serde_json::from_str::<Value>(&status).unwrap()["pipelines"][0]["name"], "readings");
    assert_eq!(server.request("POST", "/api/swap", Some(server.token())).0, 404);
}

#[test]
fn a_chosen_token_works_and_is_never_printed() {
    let mut site = Site::to_file("");
    site.project = site.project.env("HUBCAP_API_TOKEN", "chosen-token");
    let (run, server) = site.listen();
    assert_eq!(server.request("GET", "/api/status", Some("chosen-token")).0, 200);
    assert!(!run.terminate().success().stderr.contains("chosen-token"));
}

#[test]
fn metrics_count_what_became_of_each_event() {
    let site = Site::to_file("");
    [WARM, WARM, r#"{"temperature":5}"#, "not JSON"].into_iter().for_each(|body| site.append(0, body));
    let (_run, server) = site.listen();
    for (name, value) in [
        ("events_in", 4.0),
        ("events_out", 4.0),
        ("records_out", 2.0),
        ("dropped", 1.0),
        ("dead_letters", 1.0),
    ] {
        server.await_metric(&format!(r#"hubcap_{name}_total{{pipeline="readings"}}"#), value);
    }
    let written = site.project.read("out.jsonl").len() as f64;
    assert_eq!(server.metric(r#"hubcap_bytes_out_total{pipeline="readings"}"#), Some(written));
    assert!(server.metric("hubcap_guest_seconds_total").unwrap() > 0.0);
    let digest = site.project.run(&["status", "--json"]).success().json()["componentDigest"].clone();
    assert!(server.get("/metrics").1.contains(&format!("digest={digest}")));
}

#[test]
fn lag_stays_true_while_the_destination_is_down() {
    let mut site = Site::new(
        "receive.watchdog_secs = 0.2",
        "type = 'event_hub'\nconnection = 'copy'\n[connections.copy]\nconnection_string = { env = 'COPY' }",
    );
    let copy = site.runtime.block_on(Emulator::builder().hub("copy", 1).start()).unwrap();
    site.project = site.project.env("COPY", copy.connection_string());
    copy.set_busy(true);
    let (_run, server) = site.listen();
    let lag = |unit: &str| format!(r#"hubcap_lag_{unit}{{pipeline="readings",partition="1"}}"#);
    for behind in [30.0, 60.0] {
        (0..30).for_each(|_| site.append(1, WARM));
        server.await_metric(&lag("events"), behind);
    }
    eventually("the lag to age", || server.metric(&lag("seconds")).filter(|seconds| *seconds > 1.0));
    assert!(server.metric(r#"hubcap_throttled_total{connection="copy"}"#).unwrap() > 0.0);
    assert_eq!(server.get("/healthz").0, 503);

    copy.set_busy(false);
    server.await_metric(&lag("events"), 0.0);
    assert_eq!(server.metric(&lag("seconds")), Some(0.0));
    eventually("health", || (server.get("/healthz").0 == 200).then_some(()));
}

/// With the default watchdog.
#[test]
fn a_stalled_partition_shows_everywhere_and_a_quiet_one_nowhere() {
    let site = Site::to_file("");
    let (_run, server) = site.listen();
    site.append(0, WARM);
    server.await_metric(r#"hubcap_events_out_total{pipeline="readings"}"#, 1.0);
    site.hub.set_stalled(HUB, 1, true).unwrap();
    site.append(1, WARM);

    let stalled_at = std::time::Instant::now();
    let faults =
        eventually("failing health", || Some(server.get("/healthz")).filter(|(code, _)| *code == 503)).1;
    println!("the stall showed after {:?}", stalled_at.elapsed());
    assert_eq!(faults, "pipeline readings is not healthy\n  partition 1 is stalled\n");
    let status = site.project.run(&["status", "--json"]).success().json();
    let partitions = status["pipelines"][0]["partitions"].as_array().unwrap();
    let states: Vec<_> = partitions
        .iter()
        .map(|partition| (partition["state"].clone(), partition["lagEvents"].clone()))
        .collect();
    assert_eq!(
        states,
        [(json!("running"), json!(0)), (json!("stalled"), json!(1)), (json!("running"), json!(0))]
    );
    for (partition, value) in [(0, 0.0), (1, 1.0), (2, 0.0)] {
        let series = format!(r#"hubcap_partition_stalled{{pipeline="readings",partition="{partition}"}}"#);
        assert_eq!(server.metric(&series), Some(value));
    }
    let table = site.project.run(&["status"]).success().stdout;
    assert!(table.contains("NOT HEALTHY") && table.contains("delivers none"), "{table}");

    site.hub.set_stalled(HUB, 1, false).unwrap();
    eventually("health", || (server.get("/healthz").0 == 200).then_some(()));
}

#[test]
fn tap_samples_before_or_after_shaping_and_opens_no_receiver() {
    let site = Site::to_file("");
    let (_run, _server) = site.listen();
    eventually("three readers", || (site.hub.readers().len() == 3).then_some(()));
    let connections = site.hub.counters().connections;
    for (stage, body) in [
        (&["--before"][..], json!({ "temperature": 25 })),
        (&[], json!({ "temperature": 25, "fahrenheit": 77 })),
    ] {
        let mut tap = site.project.spawn(&[&["tap", "--max-events", "3"], stage].concat());
        eventually("the tap to fill", || {
            site.append(2, WARM);
            assert_eq!(site.hub.readers().len(), 3);
            (!tap.is_running()).then_some(())
        });
        let bodies: Vec<_> =
            tap.wait().success().json_lines().iter().map(|record| record["body"].clone()).collect();
        assert_eq!(bodies, [body.clone(), body.clone(), body]);
    }
    assert_eq!(site.hub.counters().connections, connections);
}

#[test]
fn status_can_be_watched_and_says_when_nothing_runs() {
    let site = Site::to_file("");
    assert!(site.project.run(&["status"]).exited_with(1).stderr.contains("no `hubcap run`"));
    let (_run, _server) = site.listen();
    let mut watch = site.project.spawn(&["status", "--watch", "--json"]);
    watch.next_line();
    site.append(0, WARM);
    eventually("a later status", || {
        let status: Value = serde_json::from_str(&watch.try_next_line()?).unwrap();
        (status["pipelines"][0]["totals"]["eventsDone"] == 1).then_some(())
    });
}

#[test]
fn the_demo_serves_the_console_until_it_is_stopped() {
    let site = Site::to_file("");
    let demo = site.project.spawn(&["demo", "--console"]);
    let server = Server::announced(|| demo.stdout());
    eventually("the swap", || demo.stdout().contains("Ctrl-C").then_some(()));
    std::thread::sleep(Duration::from_millis(500));
    assert!(server.get("/").1.contains("<title>Hubcap</title>"));
    assert!(demo.terminate().success().stdout.ends_with("lost 0\n"));
}

#[test]
fn the_consoles_token_is_in_no_log_and_status_gives_it() {
    for format in ["text", "json"] {
        let site = Site::to_file("");
        let run = site.project.spawn(&["run", "--listen", "127.0.0.1:0", "--log-format", format]);
        assert!(!run.wait_for_stderr("Console: ").contains("token="));
        let server = Server::announced(|| site.project.run(&["status"]).stdout);
        assert_eq!(site.project.run(&["status", "--json"]).json()["console"], server.link);
        let answers =
            ["/api/status", "/api/logs"].map(|path| server.request("GET", path, Some(server.token())));
        assert!(answers.iter().all(|(status, body)| *status == 200 && !body.contains(server.token())));
        assert!(!run.terminate().stderr.contains(server.token()));
    }
}
