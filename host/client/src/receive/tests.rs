//! Holds the receiver's link to `serde_amqp`, and to the protocol's rules.

use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{ApplicationProperties, Message, MessageAnnotations};
use fe2o3_amqp_types::performatives::{Attach, Performative, Transfer};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue, Timestamp, Value};
use futures_util::FutureExt;
use hubcap_amqp::frame::{self, Flow, Unit};
use hubcap_amqp::{Reader, code, write};
use proptest::prelude::*;

use super::budget::Loan;
use super::link::Link;
use super::*;
use crate::FRAME_BYTES;
use crate::outbox::Frames;
use crate::sessions::Protocol;

fn options(budget: &Budget) -> ReceiveOptions {
    ReceiveOptions {
        group: "$Default".into(),
        epoch: Some(7),
        name: "test".into(),
        max_batch_size: 50,
        max_wait: Duration::ZERO,
        prefetch: 2000,
        budget: budget.clone(),
    }
}

/// A link as the hub sees it.
struct Peer {
    link: Link,
    out: Frames,
}

impl Peer {
    fn attached(budget: &Budget, first_id: u32) -> Self {
        let mut peer =
            Self { link: Link::new(9, &options(budget), budget.account()), out: Frames::default() };
        peer.says(code::BEGIN, |out| {
            write::ushort(out, 9);
            write::uint(out, first_id);
            2
        });
        peer.says(code::ATTACH, |out| {
            for field in 0..9 {
                if field == 5 { write::string(out, "source") } else { write::null(out) }
            }
            write::uint(out, first_id);
            10
        });
        peer.link.after_read(&mut peer.out);
        peer
    }

    fn says(&mut self, code: u64, fields: impl FnOnce(&mut Vec<u8>) -> u32) {
        let mut body = Vec::new();
        write::list(&mut body, fields);
        self.link.on_frame(code, Reader::new(&body), &mut self.out).unwrap();
    }

    fn sends(&mut self, body: &[u8]) -> Result<(), hubcap_amqp::Malformed> {
        let mut reader = Reader::new(body);
        self.link.on_frame(reader.descriptor()?, reader, &mut self.out)
    }

    fn heard(&mut self) -> Vec<Performative> {
        decode_frames(&std::mem::take(&mut self.out.bytes))
    }

    fn drain(&mut self) -> Vec<EventBatch> {
        let mut batches = Vec::new();
        while self.link.buffered() > 0 {
            let chunk = self.link.take(&mut self.out.bytes).unwrap();
            batches.push(EventBatch::from_messages(chunk.rows.iter().map(|row| row.message.of(&chunk.data))));
            self.link.release(chunk.weight(), &mut self.out.bytes);
        }
        batches
    }
}

fn decode_frames(mut bytes: &[u8]) -> Vec<Performative> {
    let mut performatives = Vec::new();
    while let Some((Unit::Frame(frame), length)) = frame::split(bytes, FRAME_BYTES).unwrap() {
        performatives.push(serde_amqp::from_slice(frame.body).unwrap());
        bytes = &bytes[length..];
    }
    assert!(bytes.is_empty());
    performatives
}

fn transfer(id: Option<u32>, settled: bool, more: bool, aborted: bool, payload: &[u8]) -> Vec<u8> {
    let transfer = Transfer {
        handle: 77.into(),
        delivery_id: id,
        delivery_tag: id.map(|id| Binary::from(id.to_be_bytes().to_vec())),
        message_format: id.map(|_| 0),
        settled: id.map(|_| settled),
        more,
        rcv_settle_mode: None,
        state: None,
        resume: false,
        aborted,
        batchable: false,
    };
    [serde_amqp::to_vec(&transfer).unwrap(), payload.to_vec()].concat()
}

#[derive(Clone, Debug)]
struct Sent {
    sequence: i64,
    time: i64,
    offset: String,
    key: Option<String>,
    properties: Vec<(String, i64)>,
    body: Vec<u8>,
    frame_size: usize,
    settled: bool,
    aborted: bool,
}

impl Sent {
    fn properties(&self) -> ApplicationProperties {
        ApplicationProperties(
            self.properties.iter().map(|(k, v)| (k.clone(), SimpleValue::Long(*v))).collect(),
        )
    }

    fn frames(&self, id: u32) -> Vec<Vec<u8>> {
        let mut annotations = MessageAnnotations::builder()
            .insert("x-opt-sequence-number", self.sequence)
            .insert("x-opt-offset", self.offset.clone())
            .insert("x-opt-enqueued-time", Value::Timestamp(Timestamp::from_milliseconds(self.time)));
        if let Some(key) = &self.key {
            annotations = annotations.insert("x-opt-partition-key", key.clone());
        }
        let message = Message::builder()
            .message_annotations(annotations.build())
            .application_properties(self.properties())
            .data(Binary::from(self.body.clone()))
            .build();
        let encoded = serde_amqp::to_vec(&Serializable(message)).unwrap();
        let parts: Vec<_> = encoded.chunks(self.frame_size).collect();
        let frame = |(index, part): (usize, &&[u8])| {
            let last = index + 1 == parts.len();
            transfer((index == 0).then_some(id), self.settled, !last, last && self.aborted, part)
        };
        parts.iter().enumerate().map(frame).collect()
    }
}

prop_compose! {
    fn sent()(
        sequence in prop_oneof![0..200i64, 0..i64::MAX],
        time in any::<i64>(),
        offset in "\\PC{1,12}",
        key in proptest::option::of("\\PC{1,128}"),
        properties in proptest::collection::vec(("\\PC{0,90}", any::<i64>()), 0..4),
        body in proptest::collection::vec(any::<u8>(), 0..700),
        frame_size in prop_oneof![20..200usize, Just(FRAME_BYTES)],
        settled in any::<bool>(),
        aborted in proptest::bool::weighted(0.1),
    ) -> Sent {
        Sent { sequence, time, offset, key, properties, body, frame_size, settled, aborted }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn reads_what_serde_amqp_wrote(
        events in proptest::collection::vec(sent(), 1..12),
        first_id in prop_oneof![Just(0), u32::MAX - 8..=u32::MAX],
    ) {
        let mut peer = Peer::attached(&Budget::new(8 << 20), first_id);
        let ids = || (0..).map(|n| first_id.wrapping_add(n));
        let frames: Vec<_> = events.iter().zip(ids()).flat_map(|(event, id)| event.frames(id)).collect();
        frames.iter().for_each(|frame| peer.sends(frame).unwrap());
        peer.link.after_read(&mut peer.out);

        let batches = peer.drain();
        let received: Vec<_> = batches.iter().flat_map(EventBatch::iter).collect();
        let whole: Vec<_> = events.iter().filter(|event| !event.aborted).collect();
        prop_assert_eq!(received.len(), whole.len());
        for (got, sent) in received.iter().zip(whole) {
            prop_assert_eq!((got.sequence_number(), got.enqueued_time()), (sent.sequence, sent.time));
            prop_assert_eq!((got.offset(), got.partition_key()), (sent.offset.as_str(), sent.key.as_deref()));
            prop_assert_eq!(got.body(), &sent.body);
            prop_assert_eq!(got.application_properties(), serde_amqp::to_vec(&sent.properties().0).unwrap());
        }

        let mut echo = Vec::new();
        Flow { echo: true, ..Flow::default() }.write(&mut echo);
        peer.sends(&echo).unwrap();
        let heard = peer.heard();
        let Some(Performative::Flow(flow)) = heard.last() else { panic!("no echo") };
        prop_assert_eq!(flow.next_incoming_id, Some(first_id.wrapping_add(frames.len() as u32)));
        prop_assert_eq!(flow.delivery_count, Some(first_id.wrapping_add(events.len() as u32)));
        let settled: Vec<u32> = heard.iter().flat_map(|frame| match frame {
            Performative::Disposition(settled) => (settled.first..=settled.last.unwrap()).collect(),
            _ => Vec::new(),
        }).collect();
        let owed = events.iter().zip(ids()).filter(|(event, _)| !event.settled && !event.aborted);
        prop_assert_eq!(settled, owed.map(|(_, id)| id).collect::<Vec<_>>());
    }

    #[test]
    fn a_damaged_frame_gives_an_error_or_events_in_bounds(
        event in sent(),
        damage in proptest::collection::vec((any::<proptest::sample::Index>(), any::<u8>()), 1..6),
        performative in 0x10u8..0x19,
    ) {
        let mut peer = Peer::attached(&Budget::new(1 << 20), 0);
        for mut frame in event.frames(0) {
            for (at, byte) in &damage {
                let at = at.index(frame.len().min(120));
                frame[at] = *byte;
            }
            let _ = frame::split(&frame, FRAME_BYTES);
            let _ = peer.sends(&frame);
            for batch in peer.drain() {
                prop_assert!(batch.rows().iter().all(|row| row.body.get(batch.data()).is_some()));
            }
            frame[..3].copy_from_slice(&[0, 0x53, performative]);
            let _ = peer.sends(&frame[..frame.len() / 2]);
            let _ = peer.sends(&frame);
        }
        peer.heard();
    }
}

#[test]
fn reads_every_legal_spelling_of_a_transfer() {
    let fields: &[u8] = &[0x70, 0, 0, 0, 5, 0x70, 0, 0, 0, 0, 0xb0, 0, 0, 0, 1, 9, 0x52, 0, 0x56, 1, 0x56, 0];
    let list = [&[0xd0, 0, 0, 0, fields.len() as u8 + 4, 0, 0, 0, 6], fields].concat();
    let data = [&[0, 0xa3, 16][..], b"amqp:data:binary", &[0xb0, 0, 0, 0, 2], b"hi"].concat();
    let mut peer = Peer::attached(&Budget::new(1 << 20), 0);
    for descriptor in
        [[&[0, 0xa3, 18][..], b"amqp:transfer:list"].concat(), vec![0, 0x80, 0, 0, 0, 0, 0, 0, 0, 0x14]]
    {
        peer.sends(&[descriptor, list.clone(), data.clone()].concat()).unwrap();
    }
    let batches = peer.drain();
    assert_eq!(batches[0].iter().map(|event| event.body()).collect::<Vec<_>>(), [b"hi", b"hi"]);
}

#[test]
fn the_attach_carries_the_epoch_and_an_exclusive_selector() {
    let mut out = Vec::new();
    let from = Position::AfterOffset("g2-88-x".into());
    handshake::write(&mut out, 9, "hub/ConsumerGroups/g/Partitions/0", &from, &options(&Budget::new(1)));
    let Performative::Attach(Attach { properties, source, .. }) = &decode_frames(&out)[1] else { panic!() };
    assert_eq!(properties.as_ref().unwrap().get("com.microsoft:epoch"), Some(&Value::Long(7)));
    assert!(format!("{source:?}").contains("amqp.annotation.x-opt-offset > 'g2-88-x'"));
}

#[test]
fn windows_bound_the_bytes_even_when_small_events_give_way_to_large_ones() {
    const BUDGET: usize = 4 << 20;
    let budget = Budget::new(BUDGET);
    let accounts: Vec<_> = (0..7).map(|_| budget.account()).collect();
    let mut peer = Peer::attached(&budget, 0);
    for id in 0..5000 {
        peer.sends(&transfer(Some(id), true, false, false, &[0, 0x53, 0x75, 0xa0, 0])).unwrap();
        if id % 200 == 0 {
            peer.drain();
        }
    }
    let (mut window, mut accepted) = (0, 0);
    loop {
        peer.link.after_read(&mut peer.out);
        if let Some(Performative::Flow(flow)) = peer.heard().last() {
            window = flow.incoming_window;
        }
        if window == 0 {
            break;
        }
        peer.sends(&transfer(Some(1), true, false, false, &[0; FRAME_BYTES - 40])).unwrap();
        (window, accepted) = (window - 1, accepted + FRAME_BYTES - 40);
    }
    let share_and_pool = BUDGET / 2 / (accounts.len() + 1) + BUDGET / 2;
    assert!(accepted > BUDGET / 16 && accepted < share_and_pool * 3 / 2, "{accepted}");
}

#[test]
fn an_event_larger_than_the_whole_budget_still_arrives() {
    let mut peer = Peer::attached(&Budget::new(64 << 10), 0);
    let mut window = 0;
    for frame in 0..200 {
        peer.link.after_read(&mut peer.out);
        if let Some(Performative::Flow(flow)) = peer.heard().last() {
            window = flow.incoming_window;
        }
        window = window.checked_sub(1).expect("the window closed in the middle of an event");
        peer.sends(&transfer((frame == 0).then_some(0), true, frame < 199, false, &[0; 8000])).unwrap();
    }
    assert_eq!(peer.drain()[0].get(0).unwrap().message().len(), 200 * 8000);
}

#[test]
fn only_one_link_at_a_time_goes_beyond_the_budget() {
    const BUDGET: usize = 2 << 20;
    const FRAMES_PER_EVENT: usize = 500;
    let budget = Budget::new(BUDGET);
    let mut peers: Vec<_> = (0..8).map(|_| (Peer::attached(&budget, 0), 0, 0)).collect();
    let mut most_held = 0;
    for _round in 0..100_000 {
        for (peer, window, frames) in peers.iter_mut().filter(|(_, _, frames)| *frames < FRAMES_PER_EVENT) {
            peer.link.after_read(&mut peer.out);
            if let Some(Performative::Flow(flow)) = peer.heard().last() {
                *window = flow.incoming_window;
            }
            if *window > 0 {
                (*window, *frames) = (*window - 1, *frames + 1);
                let more = *frames < FRAMES_PER_EVENT;
                peer.sends(&transfer((*frames == 1).then_some(0), true, more, false, &[0; 8000])).unwrap();
                peer.drain();
            }
        }
        most_held = most_held.max(peers.iter().map(|(_, _, frames)| frames % FRAMES_PER_EVENT * 8000).sum());
    }
    assert!(
        peers.iter().all(|(_, _, frames)| *frames == FRAMES_PER_EVENT),
        "a link never finished its event"
    );
    assert!(most_held < 2 * BUDGET + FRAMES_PER_EVENT * 8000, "{most_held}");
}

#[test]
fn a_backlog_on_a_wide_hub_is_read_in_turns_and_never_starves() {
    let budget = Budget::new(48 << 20);
    let _others: Vec<_> = (0..255).map(|_| budget.account()).collect();
    let mut peer = Peer::attached(&budget, 0);
    let read_a_window = |peer: &mut Peer| {
        let Some(Performative::Flow(flow)) = peer.heard().pop() else { panic!("no flow") };
        let events = flow.incoming_window.min(flow.link_credit.unwrap());
        for id in 0..events {
            peer.sends(&transfer(Some(id), true, false, false, &[0, 0x53, 0x75, 0xa0, 0])).unwrap();
        }
        peer.link.after_read(&mut peer.out);
        peer.drain();
        events
    };
    assert_eq!(read_a_window(&mut peer), 12);
    for (has_grant, expected) in [(true, 12 + 512), (false, 12), (true, 12 + 512)] {
        assert!(peer.link.awaits_grant() && peer.link.is_held_back() && peer.heard().is_empty());
        peer.link.resume(has_grant, &mut peer.out.bytes);
        assert_eq!(read_a_window(&mut peer), expected);
    }
    peer.link.give_back(&mut peer.out.bytes);
    assert_eq!(read_a_window(&mut peer), 12);
}

#[test]
fn a_turn_waits_for_a_loan_to_come_back_unless_the_last_wait_was_in_vain() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _timers = runtime.enter();
    let budget = Budget::new(48 << 20);
    let turn = || {
        Box::pin(async {
            let mut granted = false;
            budget.wait_for_grant(|has_grant| granted = has_grant).await;
            granted
        })
    };
    let borrow_everything = || {
        let mut account = budget.account();
        account.resize(0, usize::MAX, Loan::All);
        account
    };
    let (borrower, mut waiting) = (borrow_everything(), turn());
    assert_eq!((&mut waiting).now_or_never(), None);
    drop(borrower);
    assert!(runtime.block_on(waiting));

    let borrower = borrow_everything();
    assert!(!runtime.block_on(turn()));
    assert_eq!(turn().now_or_never(), Some(false));
    drop(borrower);
    assert_eq!(turn().now_or_never(), Some(true));
}
