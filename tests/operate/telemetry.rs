//! Logs and traces.

use std::sync::{Arc, Mutex};

use axum::Json;
use axum::routing::post;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::Value;

use crate::support::Site;

#[test]
fn json_logs_name_the_partition_offset_and_sequence_number() {
    let site = Site::to_file("");
    [r#"{"temperature":25}"#, "not JSON"].into_iter().for_each(|body| site.append(2, body));
    let log = site.project.run(&["run", "--until-end", "--log-format", "json"]).success().stderr;
    let lines: Vec<Value> = log.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let letter = lines.iter().find(|line| line["message"] == "dead letter stored").unwrap();
    let event = &site.hub.events("readings", 2).unwrap()[1];
    assert_eq!((&letter["partition"], &letter["sequence_number"]), (&"2".into(), &1.into()));
    assert_eq!(letter["offset"], event.offset.as_str());
}

#[test]
fn spans_are_exported_with_links_to_the_events_traces() {
    const TRACE: &str = "0af7651916cd43dd8448eb211c80319c";
    let mut site = Site::to_file("");
    let exports = Arc::<Mutex<Vec<Value>>>::default();
    let (listener, received) =
        (site.runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap(), exports.clone());
    site.project = site
        .project
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{}", listener.local_addr().unwrap()))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    let collect = move |Json(export): Json<Value>| async move { received.lock().unwrap().push(export) };
    site.runtime
        .spawn(axum::serve(listener, axum::Router::new().route("/v1/traces", post(collect))).into_future());

    let context = format!("Diagnostic-Id=00-{TRACE}-b7ad6b7169203331-01");
    site.project.run(&["send", r#"{"temperature":25}"#, "--property", &context]).success();
    site.project.run(&["run", "--until-end"]).success();

    let exported = exports.lock().unwrap()[0]["resourceSpans"][0].clone();
    assert!(exported["resource"].to_string().contains(r#""stringValue":"hubcap""#));
    let span = &exported["scopeSpans"][0]["spans"][0];
    assert_eq!((&span["name"], &span["links"][0]["traceId"]), (&"process readings".into(), &TRACE.into()));
    assert!(span["attributes"].to_string().contains("messaging.operation.name"));
}

#[test]
fn a_collector_that_refuses_spans_is_logged() {
    let (collector, mut site) = (Mock::http(|_| Reply::new(401, "")), Site::to_file(""));
    site.project = site
        .project
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url())
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json");
    site.project.run(&["send", r#"{"temperature":25}"#]).success();
    site.project.run(&["run", "--until-end"]).success().says(&["spans could not be exported", "401"]);
}
