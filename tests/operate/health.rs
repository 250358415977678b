//! Health in an outage of the hub, a destination, the log or the state folder.

use std::net::TcpListener;
use std::process::{Command, Stdio};

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Signal, eventually};

use crate::support::{Server, Site};

const QUICK: &str = "receive.watchdog_secs = 0.3\ncheckpoint.balance_interval_secs = 0.2";

#[test]
fn a_hub_that_stops_answering_is_named_long_before_its_requests_time_out() {
    let site = Site::to_file(&format!(
        "{QUICK}\nretry.request_timeout_ms = 300000\nreconnect.idle_timeout_ms = 300000"
    ));
    let (_run, server) = site.listen();
    site.hub.silence_connections();
    let report = server.await_health(503);
    assert!(report.contains("stalled at hub 'readings'"), "{report}");
    assert_eq!(site.status()["pipelines"][0]["partitions"][0]["state"], "stalled");
}

#[test]
fn a_destination_that_never_answers_is_named_and_its_error_clears() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = Site::new(QUICK, &format!("type = 'http'\nurl = 'http://{}/'", silent.local_addr().unwrap()));
    let (mut run, server) = site.listen();
    site.measure([30]);
    let (connection, _) = silent.accept().unwrap();
    assert!(server.await_health(503).contains("partition 0 is stalled at destination 'out'"));

    // The request fails and is made again, which is no progress.
    drop(connection);
    let _again = silent.accept().unwrap();
    assert_eq!(server.get("/healthz").0, 503);
    server.await_metric(r#"hubcap_destination_lag_events{pipeline="readings",destination="out"}"#, 1.0);
    let out = site.status()["pipelines"][0]["destinations"][0].take();
    assert!(
        out["errors"] == 1 && out["lastErrorAt"].is_string() && out["lagSeconds"].as_f64() > Some(0.0),
        "{out}"
    );

    let working = Mock::http(|_| Reply::new(204, ""));
    site.edit(&format!("http://{}", silent.local_addr().unwrap()), working.url());
    run.signal(Signal::HUP);
    server.await_health(200);
    let pipeline = site.status()["pipelines"][0].take();
    assert!(
        pipeline["destinations"][0]["lastError"].is_null()
            && pipeline["partitions"][0]["lastError"].is_null()
    );
    assert_eq!(working.requests().len(), 1);
}

#[test]
fn a_pipe_with_no_reader_or_a_locked_file_holds_up_neither_health_nor_signals() {
    for is_pipe in [true, false] {
        let site = Site::new(QUICK, "type = 'file'\npath = 'out.jsonl'\n[runtime]\ndrain_timeout_secs = 1");
        let path = site.project.path("out.jsonl");
        let locked = (!is_pipe).then(|| std::fs::File::create(&path).unwrap());
        match &locked {
            Some(file) => file.lock().unwrap(),
            None => assert!(Command::new("mkfifo").arg(&path).status().unwrap().success()),
        }
        let (run, server) = site.listen();
        site.measure([30]);
        assert!(server.await_health(503).contains("destination 'out'"));
        assert!(run.terminate().success().stderr.contains("the drain timed out"));
    }
}

#[test]
fn a_log_that_nobody_reads_drops_lines_and_holds_up_nothing() {
    let site = Site::to_file("receive.max_batch_size = 1\ncheckpoint.store = 'memory'");
    // Each dead letter logs this name.
    site.edit(
        "fields.fahrenheit = 'temperature * 1.8 + 32'",
        &format!("fields.{} = 'a.b'", "x".repeat(1900)),
    );

    let mut run =
        site.project.command(&["run", "--listen", "127.0.0.1:0"]).stderr(Stdio::piped()).spawn().unwrap();
    let server = Server::announced(|| site.project.run(&["status"]).stdout);
    site.measure([30; 1200]);
    server.await_metric(r#"hubcap_dead_letters_total{pipeline="readings"}"#, 1200.0);
    assert!(server.metric("hubcap_log_lines_dropped_total") > Some(0.0));
    assert_eq!(server.get("/healthz").0, 200);
    assert!(Command::new("sh").args(["-c", &format!("kill {}", run.id())]).status().unwrap().success());
    assert!(eventually("the exit", || run.try_wait().unwrap()).success());
}

#[test]
fn an_untrusted_certificate_or_an_unknown_name_ends_a_bounded_run() {
    let stranger = Mock::https(|_| Reply::new(204, ""));
    // No resolver sends a query for a label of this length.
    let unknown = format!("{}.invalid", "x".repeat(70));
    for (url, cause) in
        [(stranger.url().to_owned(), "ca_file"), (format!("http://{unknown}/"), "check the host name")]
    {
        let site = Site::new("", &format!("type = 'http'\nurl = '{url}'"));
        site.measure([30]);
        let stderr = site.project.run(&["run", "--until-end"]).exited_with(1).stderr;
        assert!(stderr.contains("paused: destination 'out'") && stderr.contains(cause), "{stderr}");
    }
    let site = Site::to_file("");
    let key = "SharedAccessKeyName=a;SharedAccessKey=b;EntityPath=readings";
    for (string, cause) in [
        (site.hub.tls_connection_string(), "ca_file"),
        (format!("Endpoint=sb://{unknown};{key}"), "host name"),
    ] {
        let project = Site::to_file("").project.env("EVENTHUB_CONNECTION_STRING", string);
        assert!(project.run(&["run", "--until-end"]).exited_with(1).stderr.contains(cause));
        let run = project.spawn(&["run"]);
        run.wait_for_stderr("paused: hub 'readings'");
        run.terminate().success();
    }
}

#[test]
fn a_process_whose_state_folder_is_deleted_fails_health_and_stops_reading() {
    let site = Site::to_file(QUICK);
    let (_run, server) = site.listen();
    std::fs::rename(site.project.path(".hubcap"), site.project.path("deleted")).unwrap();
    assert!(server.await_health(503).contains("paused at the checkpoint store"));
    eventually("its links to close", || site.hub.readers().is_empty().then_some(()));
    site.measure([30]);
    site.project.run(&["run", "--until-end"]).success();
    assert_eq!((site.temperatures("out.jsonl", 1), server.get("/healthz").0), (vec![30], 503));
}
