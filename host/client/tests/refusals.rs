//! What the client does when the hub is busy, or refuses a request.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hubcap_amqp::table::{Outgoing, Span};
use hubcap_client::{Client, ClientOptions, ConnectionString, OutgoingBatch, RetryPolicy, SharedAccess};
use hubcap_emulator::{Emulator, Refusal, SendFate};
use hubcap_settings::Secret;

fn client_of(emulator: &Emulator) -> Client {
    let text = emulator.connection_string();
    let parsed = ConnectionString::parse(&text).unwrap();
    Client::new(ClientOptions {
        credential: Arc::new(SharedAccess::new(Secret::Text(text), &parsed, None)),
        namespace: parsed.endpoint,
        hub: parsed.entity_path.unwrap(),
        tls: false,
        transport: Default::default(),
        custom_endpoint: None,
        network: Default::default(),
        retry: Default::default(),
        reconnect: Default::default(),
    })
}

#[tokio::test]
async fn a_throttled_send_waits_at_least_as_long_as_asked_and_is_counted() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    let busy = Refusal::new("com.microsoft:server-busy", "Please wait 2 seconds and try again.");
    emulator.script_sends([SendFate::Reject(busy), SendFate::Release]);
    let client = client_of(&emulator);
    let row = Outgoing { body: Span::between(0, 1), ..Outgoing::default() };

    let (producer, started) = (client.producer(RetryPolicy::Limited), Instant::now());
    let report = producer.submit(OutgoingBatch::new(b"x".into(), vec![row]).unwrap()).await;

    assert!(started.elapsed() >= Duration::from_secs(2));
    assert_eq!((report.sent, report.resent, emulator.all_events("readings").unwrap().len()), (1, 0, 1));
    let counters = client.counters();
    assert_eq!(
        (counters.throttles.load(Ordering::Relaxed), counters.retries.load(Ordering::Relaxed)),
        (1, 2)
    );
}

fn events(keys_and_bodies: &[(&str, &str)]) -> OutgoingBatch {
    let mut data = Vec::new();
    let mut append = |text: &str| Span::append(&mut data, text.as_bytes());
    let row =
        |(key, body): &(&str, &str)| Outgoing { key: append(key), body: append(body), ..Outgoing::default() };
    let rows = keys_and_bodies.iter().map(row).collect();
    OutgoingBatch::new(data, rows).unwrap()
}

#[tokio::test]
async fn a_detach_for_one_oversized_request_rejects_no_other() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    emulator.script_sends([SendFate::Detach(Refusal::new("amqp:link:message-size-exceeded", "too large"))]);
    let producer = client_of(&emulator).producer(RetryPolicy::Limited);
    let report = producer.submit(events(&[("a", "1"), ("b", "2"), ("c", "3")])).await;
    assert_eq!((report.sent, report.failures), (3, Vec::new()));
}

#[tokio::test]
async fn a_pipelines_keyless_events_keep_their_order_through_a_retry() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    emulator.script_sends([SendFate::Release]);
    let producer = client_of(&emulator).producer(RetryPolicy::Endless(Arc::new(|_| {})));
    let bodies = ["1", "2", "3"].map(|digit| digit.repeat(600_000));
    producer.submit(events(&bodies.each_ref().map(|body| ("", body.as_str())))).await;
    let stored = emulator.all_events("readings").unwrap();
    assert_eq!(stored.iter().filter_map(|event| event.body.first().copied()).collect::<Vec<_>>(), b"123");
}
