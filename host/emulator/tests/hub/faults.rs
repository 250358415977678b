//! Each injected fault does what it says.

use hubcap_emulator::{Links, Refusal, SendFate};
use tokio::time::{Instant, timeout};

use crate::client::{Client, event, next, next_sequence_number};
use crate::*;

/// Long enough for something wrong to show; a slow machine can only make a test pass.
const A_WHILE: Duration = Duration::from_millis(200);

#[tokio::test]
async fn scripted_sends_meet_their_fates() {
    let emulator = start().await;
    for (fate, seen, stored) in [
        (SendFate::Accept, "Ok(Accepted", 1),
        (SendFate::Reject(Refusal::internal_error()), "InternalError", 0),
        (SendFate::Release, "Ok(Released", 0),
        (SendFate::Detach(Refusal::transfer_limit_exceeded()), "Err(", 0),
        (SendFate::StoreThenCut, "Err(", 1),
        (SendFate::Cut, "Err(", 0),
    ] {
        let before = emulator.all_events(HUB).unwrap().len();
        let mut client = Client::signed_in(&emulator).await;
        let mut sender = client.sender(HUB).await.unwrap();
        emulator.script_sends([fate.clone()]);
        // fe2o3-amqp leaves a send pending when its socket is cut.
        let found = tokio::select! {
            outcome = soon(sender.send(event(None, "x"))) => format!("{outcome:?}"),
            closed = client.connection.on_close() => format!("{closed:?}"),
        };
        assert_mentions(found, seen);
        assert_eq!(emulator.all_events(HUB).unwrap().len() - before, stored, "{fate:?}");
    }
}

#[tokio::test]
async fn throttling_rejects_sends_and_withholds_credit() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender(HUB).await.unwrap();
    emulator.set_busy(true);
    assert_mentions(sender.send(event(None, "x")).await, "Error code : 50002");
    emulator.set_busy(false);

    emulator.set_withhold_credit(true);
    let mut sender = client.sender(HUB).await.unwrap();
    let mut send = std::pin::pin!(sender.send(event(None, "x")));
    assert!(timeout(A_WHILE, &mut send).await.is_err());
    emulator.set_withhold_credit(false);
    assert!(soon(send).await.unwrap().is_accepted());
    let counters = emulator.counters();
    assert_eq!((counters.send_transfers, counters.rejected_sends, counters.events_received), (2, 1, 1));
}

#[tokio::test]
async fn delayed_answers_do_not_hold_up_later_sends() {
    let emulator = builder().ack_delay(A_WHILE).start().await.unwrap();
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender(HUB).await.unwrap();
    let started = Instant::now();
    assert!(soon(sender.send(event(None, "x"))).await.unwrap().is_accepted());
    assert!(started.elapsed() >= A_WHILE);

    emulator.set_ack_delay(HOUR);
    let mut unanswered = Vec::new();
    for _ in 0..3 {
        unanswered.push(sender.send_batchable(event(None, "x")).await.unwrap());
    }
    until(|| emulator.counters().events_received == 4).await;
}

#[tokio::test]
async fn chosen_links_are_detached_with_or_without_an_error() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let (mut first, mut second) = (client.reader(0, "").await.unwrap(), client.reader(1, "").await.unwrap());
    emulator.detach(Links::Partition(0), None);
    assert!(!format!("{:?}", next(&mut first).await.unwrap_err()).contains("condition"));
    assert_eq!(emulator.readers().len(), 1);
    emulator.detach(Links::Receivers, Some(Refusal::detach_forced()));
    assert_mentions(next(&mut second).await.unwrap_err(), "DetachForced");
}

#[tokio::test]
async fn a_stall_lasts_until_a_new_link_or_until_it_is_lifted() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut stalled = client.reader(2, "").await.unwrap();
    emulator.stall_until_reattach(HUB, 2).unwrap();
    fill(&emulator, 2, 1);
    assert_eq!(next_sequence_number(&mut client.reader(2, "").await.unwrap()).await, 0);
    assert!(timeout(A_WHILE, next(&mut stalled)).await.is_err());

    emulator.set_stalled(HUB, 2, true).unwrap();
    let mut reader = client.reader(2, "").await.unwrap();
    assert!(timeout(A_WHILE, next(&mut reader)).await.is_err());
    emulator.set_stalled(HUB, 2, false).unwrap();
    assert_eq!(next_sequence_number(&mut reader).await, 0);
}

#[tokio::test]
async fn a_silenced_connection_stays_open_and_hears_nothing() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender(HUB).await.unwrap();
    emulator.set_silent(true);
    assert!(timeout(A_WHILE, sender.send(event(None, "x"))).await.is_err());
    assert!(timeout(A_WHILE, Client::anonymous(&emulator)).await.is_err());
    emulator.set_silent(false);
    Client::signed_in(&emulator).await;
    assert_eq!(emulator.counters().send_transfers, 0);
}

#[tokio::test]
async fn idle_senders_are_detached_and_then_their_connection_is_closed() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender(HUB).await.unwrap();
    emulator.set_idle_limits(Duration::from_millis(50), HOUR);
    assert_mentions(soon(sender.on_detach()).await, "Idle link tracker");
    emulator.set_idle_limits(HOUR, Duration::from_millis(50));
    assert_mentions(soon(client.connection.on_close()).await, "ConnectionForced");
}

#[tokio::test]
async fn a_recreated_hub_starts_again() {
    let emulator = start().await;
    fill(&emulator, 0, 9);
    let created = emulator.created_at(HUB).unwrap();
    let mut client = Client::signed_in(&emulator).await;
    let mut reader = client.reader(0, "sequence-number > '8'").await.unwrap();
    emulator.recreate_hub(HUB).unwrap();
    assert_eq!(emulator.append(HUB, 0, "new").unwrap(), 0);
    fill(&emulator, 0, 20);
    assert_mentions(next(&mut reader).await.unwrap_err(), "DetachForced");
    assert!(emulator.created_at(HUB).unwrap() > created);
}

#[tokio::test]
async fn cutting_or_stopping_ends_connections_and_frees_readers() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut reader = client.reader(0, "").await.unwrap();
    emulator.cut_connections();
    next(&mut reader).await.unwrap_err();
    assert_eq!((emulator.readers().len(), emulator.counters().open_connections), (0, 0));

    let mut client = Client::signed_in(&emulator).await;
    drop(emulator);
    soon(client.connection.on_close()).await.unwrap_err();
}
