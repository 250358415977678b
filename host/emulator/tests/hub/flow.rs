//! Flow control, frame by frame, and bytes that are not AMQP.

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::performatives::{Detach, Flow, Performative, Transfer};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::client::{Client, encode as encode_message, event, next_sequence_number};
use crate::raw::{Raw, attach, encode, greeting, link_flow, session_flow};
use crate::*;

impl Raw {
    async fn transfers(&mut self, count: usize) -> Vec<(Transfer, Vec<u8>)> {
        let mut transfers = Vec::new();
        for _ in 0..count {
            match self.next().await {
                (Performative::Transfer(transfer), payload) => transfers.push((transfer, payload)),
                (other, _) => panic!("expected a transfer, not {other:?}"),
            }
        }
        transfers
    }

    /// Repeats `flow` with an echo. Anything that the hub sends beyond its allowance would precede the answer.
    async fn expect_pause(&mut self, flow: Flow) -> Flow {
        let mut answer = None;
        for _ in 0..2 {
            self.flow(Flow { echo: true, ..flow.clone() }).await;
            match self.next().await.0 {
                Performative::Flow(flow) => answer = Some(flow),
                other => panic!("expected a flow, not {other:?}"),
            }
        }
        answer.unwrap()
    }
}

#[tokio::test]
async fn the_window_pauses_a_delivery_between_frames_while_counters_wrap() {
    let first = u32::MAX - 1;
    let emulator = builder().first_counter(first).start().await.unwrap();
    emulator.append(HUB, 0, [7; 2000]).unwrap();
    let mut raw = Raw::begin(&emulator, None).await;
    raw.read_partition(0).await;
    raw.flow(link_flow(session_flow(first, 3), 0, first, 10)).await;
    let mut frames = raw.transfers(3).await;
    assert_eq!(raw.expect_pause(session_flow(first, 3)).await.next_outgoing_id, 1);
    raw.flow(session_flow(1, 100)).await;
    frames.extend(raw.transfers(2).await);

    assert_eq!(
        frames.iter().map(|(transfer, _)| transfer.more).collect::<Vec<_>>(),
        [true, true, true, true, false]
    );
    assert_eq!(frames[0].0.delivery_id, Some(first));
    assert_ne!(frames[0].0.handle.0, 0);
    let joined: Vec<u8> = frames.into_iter().flat_map(|(_, payload)| payload).collect();
    assert_eq!(joined, emulator.events(HUB, 0).unwrap()[0].encoded);
}

#[tokio::test]
async fn a_lowered_window_and_lowered_credit_are_obeyed() {
    let emulator = start().await;
    let mut raw = Raw::begin(&emulator, None).await;
    raw.read_partition(0).await;
    raw.expect_pause(link_flow(session_flow(0, 100), 0, 0, 100)).await;
    raw.expect_pause(session_flow(0, 2)).await;
    fill(&emulator, 0, 50);
    raw.transfers(2).await;
    raw.expect_pause(session_flow(0, 2)).await;

    raw.flow(link_flow(session_flow(2, 100), 0, 0, 5)).await;
    raw.transfers(3).await;
    let state = raw.expect_pause(link_flow(session_flow(2, 100), 0, 0, 4)).await;
    assert_eq!((state.delivery_count, state.link_credit), (Some(5), Some(0)));
}

#[tokio::test]
async fn a_drain_delivers_what_there_is_and_uses_up_the_credit() {
    let emulator = start().await;
    fill(&emulator, 0, 2);
    let mut raw = Raw::begin(&emulator, None).await;
    raw.read_partition(0).await;
    raw.flow(Flow { drain: true, ..link_flow(session_flow(0, 100), 0, 0, 10) }).await;
    raw.transfers(2).await;
    let (Performative::Flow(drained), _) = raw.next().await else { panic!("expected a flow") };
    assert_eq!((drained.delivery_count, drained.link_credit, drained.drain), (Some(10), Some(0), true));
}

#[tokio::test]
async fn a_window_that_is_narrowed_past_frames_in_flight_wraps_around() {
    let emulator = start().await;
    fill(&emulator, 0, 10);
    let mut raw = Raw::begin(&emulator, None).await;
    raw.read_partition(0).await;
    raw.flow(link_flow(session_flow(0, 3), 0, 0, 10)).await;
    raw.transfers(3).await;
    raw.flow(session_flow(0, 2)).await;
    assert_eq!(raw.transfers(7).await[6].0.delivery_id, Some(9));
}

#[tokio::test]
async fn an_open_with_a_short_idle_timeout_is_refused() {
    let emulator = start().await;
    let mut raw = Raw::connect(&emulator).await;
    raw.send(&greeting(&emulator, Some(9999))).await;
    for _headers_sasl_and_open in 0..5 {
        raw.body().await;
    }
    assert_mentions(raw.next().await.0, "The minimum is 10000 ms");
}

#[tokio::test]
async fn links_take_turns_at_a_narrow_window() {
    let emulator = start().await;
    let mut raw = Raw::begin(&emulator, None).await;
    for partition in 0..3 {
        fill(&emulator, partition as usize, 10);
        raw.read_partition(partition).await;
        raw.flow(link_flow(session_flow(0, 0), partition, 0, 10)).await;
    }
    let mut handles = std::collections::BTreeSet::new();
    for received in 0..3 {
        raw.flow(session_flow(received, 1)).await;
        handles.insert(raw.transfers(1).await[0].0.handle.0);
    }
    assert_eq!(handles.len(), 3);
}

fn transfer(handle: u32, id: u32, more: bool, aborted: bool, payload: &[u8]) -> Vec<u8> {
    let transfer = Transfer {
        handle: handle.into(),
        delivery_id: Some(id),
        delivery_tag: Some(vec![1].into()),
        message_format: Some(0),
        settled: None,
        more,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted,
        batchable: false,
    };
    encode(Performative::Transfer(transfer), payload)
}

#[tokio::test]
async fn an_aborted_send_is_discarded() {
    let emulator = start().await;
    let mut raw = Raw::begin(&emulator, None).await;
    let kept = encode_message(event(None, "kept"));
    raw.send(&attach(0, Role::Sender, HUB)).await;
    raw.send(&[transfer(0, 0, true, false, &kept[..3]), transfer(0, 0, true, true, &[])].concat()).await;
    raw.send(&transfer(0, 1, false, false, &kept)).await;
    while !matches!(raw.next().await.0, Performative::Disposition(answer) if answer.first == 1) {}
    assert_eq!(emulator.all_events(HUB).unwrap().iter().map(|it| &it.body).collect::<Vec<_>>(), [b"kept"]);
}

#[tokio::test]
async fn a_refusal_is_an_empty_attach_and_then_a_detach() {
    let emulator = start().await;
    let mut raw = Raw::begin(&emulator, None).await;
    raw.send(&attach(0, Role::Sender, "other")).await;
    let (Performative::Attach(attach), _) = raw.next().await else { panic!("expected an attach") };
    assert!(attach.source.is_none() && attach.target.is_none());
    assert!(matches!(raw.next().await.0, Performative::Detach(Detach { closed: true, error: Some(_), .. })));
}

#[tokio::test]
async fn the_hub_sends_heartbeats_and_closes_on_a_silent_peer() {
    let emulator = builder().shortest_idle_timeout(Duration::ZERO).start().await.unwrap();
    let mut raw = Raw::begin(&emulator, Some(200)).await;
    assert_eq!((raw.body().await, raw.body().await), (vec![], vec![]));

    let emulator = builder().idle_timeout(Duration::from_secs(1)).start().await.unwrap();
    assert_mentions(Raw::begin(&emulator, None).await.next().await.0, "idle timeout");
}

#[test]
fn damaged_bytes_never_panic_the_hub() {
    // A panic in a connection's task stops at the task, so it is seen through the hook.
    static PANICKED: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    let (this_thread, report) = (std::thread::current().id(), std::panic::take_hook());
    std::panic::set_hook(Box::new(move |panic| {
        PANICKED.fetch_or(std::thread::current().id() == this_thread, std::sync::atomic::Ordering::Relaxed);
        report(panic);
    }));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let emulator = runtime.block_on(builder().retain_events(4).start()).unwrap();
    emulator.append(HUB, 0, [0; 2000]).unwrap();
    let conversation = conversation(&emulator);

    let config =
        Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let damage = prop::collection::vec((any::<Index>(), any::<u8>()), 1..4);
    let talk = |damage: Vec<(Index, u8)>| {
        let mut bytes = conversation.clone();
        for (place, byte) in damage {
            *place.get_mut(&mut bytes) = byte;
        }
        runtime.block_on(async {
            let mut socket = Raw::connect(&emulator).await.0;
            socket.write_all(&bytes).await.unwrap();
            let _already_reset = socket.shutdown().await;
            let _closed_or_reset = soon(socket.read_to_end(&mut Vec::new())).await;
        });
        prop_assert!(!PANICKED.load(std::sync::atomic::Ordering::Relaxed));
        Ok(())
    };
    talk(Vec::new()).unwrap();
    let intact = emulator.counters();
    assert_eq!((intact.events_received, intact.put_tokens - intact.refused_put_tokens), (1, 1));
    TestRunner::new(config).run(&damage, talk).unwrap();

    runtime.block_on(async {
        let mut client = Client::signed_in(&emulator).await;
        let mut reader = client.reader(3, "offset > '@latest'").await.unwrap();
        assert_eq!(
            emulator.append(HUB, 3, "still serving").unwrap(),
            next_sequence_number(&mut reader).await
        );
    });
}

/// A client's side of signing in, sending, receiving and detaching.
fn conversation(emulator: &Emulator) -> Vec<u8> {
    use fe2o3_amqp_types::messaging::{ApplicationProperties, Message, message::__private::Serializable};
    let properties = ApplicationProperties::builder()
        .insert("operation", "put-token")
        .insert("name", "sb://127.0.0.1/hub");
    let request = Message::builder().application_properties(properties.insert("type", client::SAS).build());
    let request =
        serde_amqp::to_vec(&Serializable(request.value(emulator.signature("", HOUR)).build())).unwrap();
    let sent = encode_message(event(Some("a"), "body"));
    [
        greeting(emulator, Some(10_000)),
        attach(0, Role::Sender, "$cbs"),
        attach(1, Role::Receiver, "$cbs"),
        transfer(0, 0, false, false, &request),
        attach(2, Role::Sender, HUB),
        transfer(2, 1, true, false, &sent[..9]),
        transfer(2, 1, false, false, &sent[9..]),
        attach(3, Role::Receiver, "hub/ConsumerGroups/g/Partitions/0"),
        encode(Performative::Flow(link_flow(session_flow(0, 3), 3, 0, 9)), &[]),
        encode(Performative::Detach(Detach { handle: 2.into(), closed: true, error: None }), &[]),
    ]
    .concat()
}
