//! What the client does when the hub is busy, or refuses a request.
#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use hubcap_amqp::table::{Outgoing, Span};
use hubcap_client::{
    Budget, Client, ClientOptions, ConnectionString, ErrorKind, OutgoingBatch, Position, ReceiveOptions,
    RetryPolicy, SendStatus, SharedAccess,
};
use hubcap_emulator::{Emulator, Links, Refusal, SendFate};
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

#[tokio::test]
async fn only_the_event_that_the_hub_rejects_for_its_content_fails() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    emulator
        .forbid_content("poison", Refusal::new("com.microsoft:argument-error", "The value is not allowed."));
    let bodies: Vec<_> =
        (0..100).map(|n| if n % 37 == 5 { "poison".into() } else { n.to_string() }).collect();
    let producer = client_of(&emulator).producer(RetryPolicy::Endless(Arc::new(|_| {})));
    let report =
        producer.submit(events(&Vec::from_iter(bodies.iter().map(|body| ("", body.as_str()))))).await;

    let failures: Vec<_> = report.failures.iter().map(|failure| (failure.index, failure.status)).collect();
    assert_eq!(failures, [5, 42, 79].map(|index| (index, SendStatus::Rejected)));
    let stored = emulator
        .all_events("readings")
        .unwrap()
        .into_iter()
        .map(|event| String::from_utf8(event.body).unwrap());
    assert!(stored.eq(bodies.into_iter().filter(|body| body != "poison")));
    assert!(emulator.counters().send_transfers < 50);
}

#[tokio::test]
async fn a_hub_at_its_quota_is_sent_what_it_allows_without_the_long_wait() {
    let emulator = Emulator::builder().hub("readings", 1).throughput_units(1).start().await.unwrap();
    let (body, producer) = ("x".repeat(10_000), client_of(&emulator).producer(RetryPolicy::Limited));
    let report = producer.submit(events(&[("", body.as_str()); 500])).await;

    let stored = emulator.all_events("readings").unwrap();
    assert_eq!((report.sent, stored.len()), (500, 500));
    assert!(emulator.counters().rejected_sends > 0);
    // The hub asks for a wait of four seconds each time.
    assert!(stored.windows(2).all(|pair| pair[1].enqueued_time - pair[0].enqueued_time < 4000));
}

#[tokio::test]
async fn a_refusal_now_and_then_leaves_requests_full() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    let fate =
        |request| if request % 6 == 5 { SendFate::Reject(Refusal::server_busy()) } else { SendFate::Accept };
    emulator.script_sends((0..1000).map(fate));
    let (body, producer) = ("x".repeat(1000), client_of(&emulator).producer(RetryPolicy::Limited));
    let receipts: Vec<_> = (0..1000).map(|_| producer.submit(events(&[("", body.as_str()); 10]))).collect();
    for receipt in receipts {
        assert_eq!(receipt.await.sent, 10);
    }
    assert!(emulator.counters().send_transfers < 60, "{:?}", emulator.counters());
}

#[tokio::test]
async fn the_error_in_an_end_is_the_cause_of_a_bare_detach() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    let options = ReceiveOptions {
        group: "$Default".into(),
        epoch: None,
        name: "test".into(),
        max_batch_size: 1,
        max_wait: Duration::ZERO,
        prefetch: 1,
        reports_end: false,
        budget: Budget::new(1 << 20),
    };
    let mut receiver = client_of(&emulator).receiver("0", &Position::Earliest, &options).await.unwrap();
    emulator.end_sessions(Links::All, Refusal::new("amqp:unauthorized-access", "The role was removed."));
    let error = receiver.next_batch().await.unwrap_err();
    assert!(error.kind == ErrorKind::Unauthorized && error.message.contains("role was removed"), "{error}");
}

#[tokio::test]
async fn a_hub_is_missing_only_in_the_services_own_words() {
    let emulator = Emulator::builder().hub("readings", 1).start().await.unwrap();
    let client = client_of(&emulator);
    for (text, is_missing) in [
        ("The session channel '4' cannot be found in connection 'connection17'.", false),
        ("The entity does not exist on this node.", false),
        ("The messaging entity 'sb://x/readings' could not be found.", true),
        ("Put token failed. Status-Code: 404, status-description: gone", true),
    ] {
        emulator.fail_management(1, Refusal::new("amqp:not-found", text));
        assert_eq!(
            client.hub_info().await.err().map(|error| error.kind),
            is_missing.then_some(ErrorKind::NotFound),
            "{text}"
        );
    }
}

#[tokio::test]
async fn a_partition_that_is_offline_holds_up_no_send_to_another() {
    let emulator = Emulator::builder().hub("readings", 3).start().await.unwrap();
    emulator.set_offline("readings", 1, true).unwrap();
    let producer = client_of(&emulator).producer(RetryPolicy::Limited);
    let [_, _, last] = [0, 1, 2].map(|at| {
        let row = Outgoing { partition: Span::between(at, at + 1), ..Outgoing::default() };
        producer.submit(OutgoingBatch::new(b"012".into(), vec![row]).unwrap())
    });
    assert_eq!(tokio::time::timeout(Duration::from_secs(30), last).await.unwrap().sent, 1);
}
