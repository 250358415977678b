//! What is stored, and where.

use hubcap_emulator::Emulator;

use crate::client::{Client, batch, encode, event};
use crate::*;

fn counts(emulator: &Emulator) -> Vec<usize> {
    emulator.partitions(HUB).unwrap().iter().map(|partition| partition.events).collect()
}

#[tokio::test]
async fn a_batch_is_routed_by_the_envelopes_key_alone() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender(HUB).await.unwrap();
    let events = || ["x", "y"].map(|body| encode(event(Some("a"), body)));
    assert!(sender.send(batch(Some("a"), events())).await.unwrap().is_accepted());
    assert!(sender.send(event(Some("7"), "z")).await.unwrap().is_accepted());
    assert_eq!(counts(&emulator), [0, 0, 2, 1]);
    let stored = emulator.events(HUB, 2).unwrap();
    assert_eq!(
        (stored[1].sequence_number, stored[1].key.as_deref(), &*stored[1].body),
        (1, Some("a"), &b"y"[..])
    );
    assert_eq!(stored[1].offset, stored[0].encoded.len().to_string());

    for _ in 0..4 {
        sender.send(batch(None, events())).await.unwrap();
    }
    assert_eq!(counts(&emulator), [2, 2, 4, 3]);
}

#[tokio::test]
async fn credit_and_the_window_are_renewed_for_a_long_run_of_sends() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender("/hub/Partitions/3").await.unwrap();
    let mut outcomes = Vec::new();
    for number in 0..5500 {
        outcomes.push(soon(sender.send_batchable(event(None, number.to_string()))).await.unwrap());
    }
    for outcome in outcomes {
        assert!(soon(outcome).await.unwrap().is_accepted());
    }
    let bodies = emulator.events(HUB, 3).unwrap().into_iter().map(|event| event.body);
    assert!(bodies.eq((0..5500).map(|number| number.to_string().into_bytes())));
}

#[tokio::test]
async fn the_size_limit_covers_the_encoded_message() {
    let emulator = builder().max_message_size(262_144).start().await.unwrap();
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender("hub/Partitions/0").await.unwrap();
    assert_eq!(sender.max_message_size(), Some(262_144));
    emulator.set_max_message_size(100_008);
    assert_mentions(sender.send(event(None, vec![1; 100_001])).await, "MessageSizeExceeded");
    assert!(sender.send(event(None, vec![2; 100_000])).await.unwrap().is_accepted());
    assert_eq!(
        emulator.all_events(HUB).unwrap().iter().map(|it| &it.body).collect::<Vec<_>>(),
        [&[2; 100_000]]
    );
}

#[tokio::test]
async fn odd_bodies_and_unknown_annotations_pass_through_but_the_hubs_own_are_replaced() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut sender = client.sender("hub/Partitions/0").await.unwrap();
    let bodies: [&[u8]; 5] =
        [b"\0\x53\x75\x40", b"", b"\0\x53\x77\xa1\x02hi", b"\0\x53\x76\x45", b"\0\x53\x75\xa0\x09cut"];
    let annotations = b"\0\x53\x72\xc1\x1c\x04\xa3\x06iothub\x54\x07\xa3\x0cx-opt-offset\xa1\x01?".as_slice();
    let messages = bodies.map(|body| [annotations, body].concat());
    assert!(sender.send(batch(None, messages)).await.unwrap().is_accepted());
    let stored = emulator.events(HUB, 0).unwrap();
    assert_eq!(stored.len(), bodies.len());
    for (event, body) in stored.iter().zip(bodies) {
        let annotations = hubcap_amqp::message::sections(&event.encoded).next().unwrap().unwrap();
        assert_eq!(&event.encoded[annotations.encoded.len()..], body);
        let value = |key| hubcap_amqp::message::lookup(annotations.value, key).unwrap();
        assert_eq!(value(b"iothub").integer(), Some(7));
        assert_eq!(value(b"x-opt-offset").text(), Some(event.offset.as_bytes()));
    }
}

#[tokio::test]
async fn a_batch_is_stored_whole_or_not_at_all() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let messages = [encode(event(None, "good")), b"\0\x53\x72\xc1\x40".to_vec()];
    assert_mentions(client.sender(HUB).await.unwrap().send(batch(None, messages)).await, "DecodeError");
    assert_eq!(counts(&emulator), [0; 4]);
}

#[tokio::test]
async fn unknown_entities_are_refused_in_azures_words() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    assert_mentions(
        client.sender("other").await.unwrap_err(),
        "The messaging entity 'other' could not be found",
    );
    assert_mentions(client.sender("hub/Partitions/4").await.unwrap_err(), "argument-out-of-range");
    let unknown_group = "hub/ConsumerGroups/other/Partitions/0";
    assert_mentions(client.receiver(unknown_group, "", None).await.unwrap_err(), "NotFound");

    let lenient = builder().any_group().start().await.unwrap();
    Client::signed_in(&lenient).await.receiver(unknown_group, "", None).await.unwrap();
}

#[tokio::test]
async fn retention_takes_the_oldest_events_of_the_fullest_partition() {
    let emulator = builder().retain_bytes(1 << 20).retain_events(5000).start().await.unwrap();
    fill(&emulator, 0, 3);
    for number in 0..100_u8 {
        emulator.append(HUB, 1, [number; 100_000]).unwrap();
    }
    assert_eq!(counts(&emulator), [3, 10, 0, 0]);
    let oldest = &emulator.events(HUB, 1).unwrap()[0];
    assert_eq!((oldest.sequence_number, &*oldest.body), (90, &[90; 100_000][..]));

    let emulator = builder().retain_events(2).start().await.unwrap();
    fill(&emulator, 0, 5);
    assert_eq!(emulator.partitions(HUB).unwrap()[0].begin_sequence_number, 3);
}

#[tokio::test]
async fn bad_settings_are_named() {
    for (builder, expected) in [
        (builder().hub("HUB", 1), "declared twice"),
        (builder().hub("a/b", 1), "not a hub name"),
        (builder().hub("none", 0), "1 to 1024 partitions"),
        (builder().group(""), "not a consumer group name"),
    ] {
        assert_mentions(builder.start().await.unwrap_err(), expected);
    }
}
