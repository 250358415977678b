//! Start positions, annotations and the rules for readers.

use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::{Body, Header};
use fe2o3_amqp_types::primitives::Value;

use crate::client::{Client, annotation, encode, event, next, next_sequence_number};
use crate::*;

const SHARED: &str = "hub/ConsumerGroups/g/Partitions/0";

#[tokio::test]
async fn an_event_of_many_frames_arrives_with_the_hubs_annotations() {
    let emulator = start().await;
    let body: Vec<u8> = (0..200_000).map(|number| (number % 251) as u8).collect();
    let mut sent = event(Some("k"), body.clone());
    sent.header = Some(Header::builder().durable(true).build());
    emulator.append_encoded(HUB, 0, &encode(sent)).unwrap();
    fill(&emulator, 0, 2);
    let mut client = Client::signed_in(&emulator).await;
    let received = next(&mut client.reader(0, "").await.unwrap()).await.unwrap();

    assert!(matches!(&received.body, Body::Data(sections) if sections[0].0 == body));
    assert!(received.header.as_ref().unwrap().durable);
    let time = emulator.events(HUB, 0).unwrap()[0].enqueued_time;
    assert_eq!(annotation(&received, "x-opt-enqueued-time"), &Value::Timestamp(time.into()));
    assert_eq!(annotation(&received, "x-opt-offset"), &Value::from("0"));
    assert_eq!(annotation(&received, "x-opt-partition-key"), &Value::from("k"));
    let metrics = received.delivery_annotations.unwrap().0;
    assert_eq!(metrics.get(&OwnedKey::from("last_enqueued_sequence_number")), Some(&Value::Long(2)));
}

#[tokio::test]
async fn selectors_choose_the_first_event() {
    let emulator = start().await;
    fill(&emulator, 0, 5);
    emulator.set_clock_skew(60);
    fill(&emulator, 0, 5);
    emulator.trim(HUB, 0, 2).unwrap();
    let sixth = emulator.events(HUB, 0).unwrap().remove(3);
    let mut client = Client::signed_in(&emulator).await;
    for (selector, first) in [
        (String::new(), 2),
        ("offset > '-1'".into(), 2),
        ("sequence-number > '0'".into(), 2),
        (format!("offset > '{}'", sixth.offset), 6),
        (format!("offset >='{}'", sixth.offset), 5),
        ("sequence-number > '7'".into(), 8),
        ("sequence-number >= '9'".into(), 9),
        (format!("enqueued-time > '{}'", sixth.enqueued_time - 1), 5),
        ("offset > '@latest'".into(), 10),
        ("sequence-number > '9'".into(), 10),
    ] {
        let mut reader = client.reader(0, &selector).await.unwrap();
        if selector.contains("@latest") {
            fill(&emulator, 0, 1);
        }
        assert_eq!(next_sequence_number(&mut reader).await, first, "{selector}");
        reader.close().await.unwrap();
    }
    assert_eq!(emulator.readers(), []);
}

#[tokio::test]
async fn positions_past_the_end_are_refused() {
    let emulator = start().await;
    fill(&emulator, 0, 1);
    let mut client = Client::signed_in(&emulator).await;
    for (selector, expected) in [
        ("offset > '1'", "The supplied offset '1' is invalid. The last offset in the system is '0'"),
        ("sequence-number >= '1'", "The last sequence number in the system is '0'"),
        ("offset < '1'", "NotAllowed"),
    ] {
        assert_mentions(client.reader(0, selector).await.unwrap_err(), expected);
    }
}

#[tokio::test]
async fn opaque_offsets_replace_numeric_ones() {
    let emulator = start().await;
    fill(&emulator, 0, 2);
    let numeric = emulator.events(HUB, 0).unwrap().remove(1).offset;
    emulator.set_opaque_offsets(true);
    let mut client = Client::signed_in(&emulator).await;
    assert_mentions(client.reader(0, "offset > '0'").await.unwrap_err(), "georeplication:invalid-offset");
    let second = next(&mut client.reader(0, "offset > 'g2-0-x'").await.unwrap()).await.unwrap();
    assert_eq!(annotation(&second, "x-opt-offset"), &Value::String(format!("g2-{numeric}-x")));
}

#[tokio::test]
async fn an_epoch_evicts_its_equals_and_locks_out_the_rest() {
    let emulator = start().await;
    let (mut ours, mut theirs) = (Client::signed_in(&emulator).await, Client::signed_in(&emulator).await);
    let _other_group = ours.reader(0, "").await.unwrap();
    let mut shared = ours.receiver(SHARED, "", None).await.unwrap();
    let mut first = theirs.receiver(SHARED, "", Some(1)).await.unwrap();
    assert_mentions(next(&mut shared).await.unwrap_err(), "Stolen");
    assert_mentions(ours.receiver(SHARED, "", None).await.unwrap_err(), "non-epoch receiver is not allowed");
    assert_mentions(ours.receiver(SHARED, "", Some(0)).await.unwrap_err(), "higher epoch '1' already exists");
    let _second = ours.receiver(SHARED, "", Some(1)).await.unwrap();
    assert_mentions(next(&mut first).await.unwrap_err(), "New receiver 'link-6' with higher epoch of '1'");
    let readers: Vec<_> = emulator.readers().into_iter().map(|reader| (reader.group, reader.epoch)).collect();
    assert_eq!(readers, [("$default".into(), None), ("g".into(), Some(1))]);
}

#[tokio::test]
async fn a_sixth_reader_is_refused_until_one_leaves() {
    let emulator = start().await;
    let mut client = Client::signed_in(&emulator).await;
    let mut readers = Vec::new();
    for _ in 0..5 {
        readers.push(client.receiver(SHARED, "", None).await.unwrap());
    }
    assert_mentions(client.receiver(SHARED, "", None).await.unwrap_err(), "consumer group which is 5");
    readers.pop().unwrap().close().await.unwrap();
    client.receiver(SHARED, "", None).await.unwrap();
}
