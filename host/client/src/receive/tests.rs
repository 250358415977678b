//! Holds the receiver's link to `serde_amqp`, and to the protocol's rules.

use fe2o3_amqp_types::messaging::message::__private::Serializable;
use fe2o3_amqp_types::messaging::{ApplicationProperties, Message, MessageAnnotations};
use fe2o3_amqp_types::performatives::{Attach, Performative, Transfer};
use fe2o3_amqp_types::primitives::{Binary, SimpleValue, Timestamp, Value};

use hubcap_amqp::frame::{self, Flow, Unit};
use hubcap_amqp::{Reader, code, write};
use proptest::prelude::*;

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
        reports_end: false,
        budget: budget.clone(),
    }
}

/// A link as the hub sees it.
pub(super) struct Peer {
    pub link: Link,
    pub out: Frames,
}

impl Peer {
    fn attached(budget: &Budget, first_id: u32) -> Self {
        Self::with_credit(Credit::new(budget.account(), 2000, Duration::ZERO, None), first_id)
    }

    pub fn with_credit(credit: Credit, first_id: u32) -> Self {
        let mut peer = Self { link: Link::new(9, 50, credit), out: Frames::default() };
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

    pub fn sends(&mut self, body: &[u8]) -> Result<(), hubcap_amqp::Malformed> {
        let mut reader = Reader::new(body);
        self.link.on_frame(reader.descriptor()?, reader, &mut self.out)
    }

    pub fn heard(&mut self) -> Vec<Performative> {
        decode_frames(&std::mem::take(&mut self.out.bytes))
    }

    pub fn drain(&mut self) -> Vec<EventBatch> {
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

pub(super) fn transfer(id: Option<u32>, settled: bool, more: bool, aborted: bool, payload: &[u8]) -> Vec<u8> {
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
fn the_delivery_count_follows_the_hub_only_in_answer_to_a_drain() {
    let mut peer = Peer::attached(&Budget::new(8 << 20), 0);
    let mut count_after = |is_draining: bool| {
        if is_draining {
            peer.link.drain(&mut peer.out.bytes);
        }
        let mut flow = Vec::new();
        Flow {
            handle: Some(77),
            delivery_count: Some(1),
            link_credit: Some(0),
            echo: true,
            ..Flow::default()
        }
        .write(&mut flow);
        peer.sends(&flow).unwrap();
        let Some(Performative::Flow(flow)) = peer.heard().pop() else { panic!("no echo") };
        (flow.delivery_count, peer.link.is_drained())
    };
    assert_eq!([count_after(false), count_after(true)], [(Some(0), false), (Some(1), true)]);
}
