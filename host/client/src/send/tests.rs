//! Holds the sender's link to `serde_amqp`, and to the protocol's rules.

use fe2o3_amqp_types::definitions::{self, ErrorCondition, Role};
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState, Modified, Received, Rejected, Released};
use fe2o3_amqp_types::performatives::{Detach, Disposition, Performative};
use hubcap_amqp::frame::{self, Flow, Unit};
use hubcap_amqp::{Malformed, Reader, code, write};
use proptest::prelude::*;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::link::{Answer, Delivery, Link};
use crate::ErrorKind;
use crate::outbox::Frames;
use crate::sessions::Protocol;

/// A link as the hub sees it.
struct Peer {
    link: Link,
    out: Frames,
    frame_bytes: usize,
    abandoned: CancellationToken,
}

impl Peer {
    fn opened(frame_bytes: usize) -> Self {
        let mut out = Frames::default();
        let mut link = Link::open(9, "hub/Partitions/1", &mut out.bytes);
        link.frame_bytes = frame_bytes;
        Self { link, out, frame_bytes, abandoned: CancellationToken::new() }
    }

    fn attached(frame_bytes: usize) -> Self {
        let mut peer = Self::opened(frame_bytes);
        peer.attaches(true, 0);
        peer.heard();
        peer
    }

    fn attaches(&mut self, has_target: bool, limit: u64) {
        let mut body = Vec::new();
        write::descriptor(&mut body, code::ATTACH);
        write::list(&mut body, |out| {
            for field in 0..10 {
                if field == 6 && has_target { write::string(out, "target") } else { write::null(out) }
            }
            write::ulong(out, limit);
            11
        });
        self.says(&body).unwrap();
    }

    fn says(&mut self, body: &[u8]) -> Result<(), Malformed> {
        let mut reader = Reader::new(body);
        self.link.on_frame(reader.descriptor()?, reader, &mut self.out)?;
        self.link.after_read(&mut self.out);
        Ok(())
    }

    fn flows(&mut self, flow: Flow) {
        let mut body = Vec::new();
        Flow { handle: Some(77), ..flow }.write(&mut body);
        self.says(&body).unwrap();
    }

    fn grants(&mut self, credit: u32) {
        self.flows(Flow { incoming_window: 1000, link_credit: Some(credit), ..Flow::default() });
    }

    fn disposes(&mut self, first: u32, last: Option<u32>, settled: bool, state: Option<DeliveryState>) {
        let disposition = Disposition { role: Role::Receiver, first, last, settled, state, batchable: false };
        self.says(&serde_amqp::to_vec(&disposition).unwrap()).unwrap();
    }

    fn send(&mut self, message: &[u8]) -> oneshot::Receiver<Answer> {
        let (reply, answer) = oneshot::channel();
        let (message, abandoned) = (message.to_vec().into(), self.abandoned.clone());
        self.link.send(Delivery { message, format: code::BATCH_FORMAT, abandoned, reply }, &mut self.out);
        answer
    }

    /// Each frame's performative and payload.
    fn heard(&mut self) -> Vec<(Performative, Vec<u8>)> {
        let out = std::mem::take(&mut self.out);
        let stream: Vec<u8> = out.slices().iter().flat_map(|slice| slice.to_vec()).collect();
        let (mut rest, mut frames) = (stream.as_slice(), Vec::new());
        while let Some((Unit::Frame(frame), length)) = frame::split(rest, self.frame_bytes).unwrap() {
            let mut body = Reader::new(frame.body);
            frames.push((serde_amqp::from_slice(body.skip().unwrap()).unwrap(), body.rest().to_vec()));
            rest = &rest[length..];
        }
        assert!(rest.is_empty());
        frames
    }
}

fn busy() -> Option<definitions::Error> {
    let condition = ErrorCondition::Custom("com.microsoft:server-busy".into());
    Some(definitions::Error::new(condition, Some("wait".into()), None))
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(2),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn messages_arrive_whole_and_in_order_within_any_window_and_credit(
        lengths in proptest::collection::vec(prop_oneof![1..600usize, 1..30_000usize], 1..10),
        frame_bytes in prop_oneof![512..600usize, Just(8192), Just(u32::MAX as usize)],
        grants in proptest::collection::vec((0..6u32, 0..3u32), 0..8),
    ) {
        let messages: Vec<Vec<u8>> =
            lengths.iter().map(|length| (0..*length).map(|at| ((at + length) % 251) as u8).collect()).collect();
        let mut peer = Peer::attached(frame_bytes);
        let _answers: Vec<_> = messages.iter().map(|message| peer.send(message)).collect();
        prop_assert!(peer.heard().is_empty());
        let (mut received, mut frames, mut is_begun) = (Vec::<Vec<u8>>::new(), 0, false);
        for (window, credit) in grants.into_iter().chain([(1000, 100)]) {
            let (frames_before, deliveries_before) = (frames, received.len() as u32);
            // The second was written before the hub saw what the first let out, so it allows no more.
            for _ in 0..2 {
                peer.flows(Flow {
                    next_incoming_id: Some(frames_before),
                    incoming_window: window,
                    delivery_count: Some(deliveries_before),
                    link_credit: Some(credit),
                    ..Flow::default()
                });
            }
            for (performative, payload) in peer.heard() {
                let Performative::Transfer(transfer) = performative else { panic!("not a transfer") };
                if !std::mem::replace(&mut is_begun, transfer.more) {
                    prop_assert_eq!(transfer.delivery_id, Some(received.len() as u32));
                    prop_assert_eq!((transfer.message_format, transfer.settled), (Some(code::BATCH_FORMAT), Some(false)));
                    received.push(Vec::new());
                }
                received.last_mut().unwrap().extend(payload);
                frames += 1;
            }
            prop_assert!(frames - frames_before <= window && received.len() as u32 - deliveries_before <= credit);
        }
        prop_assert_eq!(received, messages);
    }

    #[test]
    fn a_disposition_answers_exactly_the_deliveries_in_its_range(
        ranges in proptest::collection::vec((-4..12i32, 0..6i32), 1..8),
    ) {
        let mut peer = Peer::attached(512);
        peer.grants(8);
        let mut answers: Vec<_> = (0..8).map(|_| (peer.send(b"event"), false)).collect();
        for (first, more) in ranges {
            peer.disposes(first as u32, Some((first + more) as u32), true, Some(DeliveryState::Accepted(Accepted {})));
            for (id, (answer, was_answered)) in (0..).zip(&mut answers) {
                let is_due = (first..=first + more).contains(&id) && !std::mem::replace(was_answered, true);
                prop_assert_eq!(answer.try_recv().ok(), is_due.then_some(Answer::Accepted));
            }
        }
    }

    #[test]
    fn a_damaged_frame_leaves_no_delivery_unanswered(
        damage in proptest::collection::vec((any::<proptest::sample::Index>(), any::<u8>()), 1..5),
        performative in 0x10u8..0x19,
    ) {
        let mut peer = Peer::attached(512);
        peer.grants(2);
        let mut answers: Vec<_> = (0..4).map(|_| peer.send(&[7; 2000])).collect();
        let state = Some(DeliveryState::Rejected(Rejected { error: busy() }));
        let disposition = Disposition { role: Role::Receiver, first: 0, last: Some(1), settled: false, state, batchable: false };
        let mut flow = Vec::new();
        Flow { incoming_window: 9, handle: Some(0), link_credit: Some(9), drain: true, ..Flow::default() }.write(&mut flow);
        for mut frame in [serde_amqp::to_vec(&disposition).unwrap(), flow] {
            for (at, byte) in &damage {
                let at = at.index(frame.len());
                frame[at] = *byte;
            }
            let _ = peer.says(&frame);
            frame[..3].copy_from_slice(&[0, 0x53, performative]);
            let _ = peer.says(&frame);
        }
        peer.heard();
        peer.link.disconnected(crate::Error::interrupted("gone"));
        prop_assert!(answers.iter_mut().all(|answer| answer.try_recv().is_ok()));
    }
}

#[test]
fn the_attach_names_the_target_and_the_answer_gives_the_limit() {
    let mut peer = Peer::opened(512);
    let heard = peer.heard();
    let [(Performative::Begin(_), _), (Performative::Attach(attach), _)] = &heard[..] else { panic!() };
    assert_eq!((&attach.role, attach.initial_delivery_count), (&Role::Sender, Some(0)));
    assert!(format!("{:?}", attach.target).contains("hub/Partitions/1"));
    assert_eq!(peer.link.attached(), None);
    peer.attaches(true, 4000);
    assert_eq!(peer.link.attached(), Some(Ok(4000)));
    assert_eq!(Peer::attached(512).link.attached(), Some(Ok(1 << 20)));
}

#[test]
fn a_refused_attach_gives_the_reason_in_the_detach() {
    let mut peer = Peer::opened(512);
    peer.attaches(false, 4000);
    assert_eq!(peer.link.attached(), None);
    peer.says(&serde_amqp::to_vec(&Detach { handle: 77.into(), closed: true, error: busy() }).unwrap())
        .unwrap();
    assert_eq!(peer.link.attached().unwrap().unwrap_err().kind, ErrorKind::Busy);
}

#[test]
fn only_accepted_counts_as_stored() {
    let answer_to = |settled, state| {
        let mut peer = Peer::attached(512);
        peer.grants(1);
        let mut answer = peer.send(b"event");
        peer.heard();
        peer.disposes(0, None, settled, state);
        let settles =
            peer.heard().iter().any(|(frame, _)| matches!(frame, Performative::Disposition(d) if d.settled));
        (answer.try_recv().ok(), settles)
    };
    let modified = Modified { delivery_failed: None, undeliverable_here: None, message_annotations: None };
    assert_eq!(answer_to(false, Some(DeliveryState::Accepted(Accepted {}))), (Some(Answer::Accepted), true));
    assert_eq!(answer_to(true, Some(DeliveryState::Released(Released {}))), (Some(Answer::Released), false));
    assert_eq!(answer_to(true, Some(DeliveryState::Modified(modified))), (Some(Answer::Released), false));
    let partly = Received { section_number: 0, section_offset: 0 };
    assert_eq!(answer_to(false, Some(DeliveryState::Received(partly))), (None, false));
    assert!(matches!(answer_to(true, None).0, Some(Answer::Lost { went_out: true, .. })));
    for (error, kind) in [(busy(), ErrorKind::Busy), (None, ErrorKind::Refused)] {
        let (answer, _) = answer_to(true, Some(DeliveryState::Rejected(Rejected { error })));
        assert!(matches!(answer, Some(Answer::Rejected(error)) if error.kind == kind));
    }
}

#[test]
fn a_detach_tells_what_went_out_from_what_did_not() {
    let mut peer = Peer::attached(512);
    peer.grants(1);
    let mut answers = vec![peer.send(b"sent"), peer.send(b"waits for credit")];
    peer.heard();
    peer.says(&serde_amqp::to_vec(&Detach { handle: 77.into(), closed: true, error: busy() }).unwrap())
        .unwrap();
    peer.grants(10);
    answers.push(peer.send(b"too late"));
    for (mut answer, expected) in answers.into_iter().zip([true, false, false]) {
        let Ok(Answer::Lost { cause, went_out }) = answer.try_recv() else { panic!("no answer") };
        assert_eq!((cause.kind, went_out), (ErrorKind::Busy, expected));
    }
    assert!(matches!(peer.heard()[..], [(Performative::Detach(_), _), (Performative::End(_), _)]));
}

#[test]
fn what_is_abandoned_while_it_waits_for_credit_never_goes_out() {
    let mut peer = Peer::attached(512);
    let mut answer = peer.send(b"event");
    peer.abandoned.cancel();
    peer.grants(1);
    assert_eq!((answer.try_recv(), peer.heard().len()), (Ok(Answer::Released), 0));
}

#[test]
fn a_drain_uses_up_the_credit_and_an_echo_is_answered() {
    let mut peer = Peer::attached(512);
    let _answer = peer.send(b"event");
    peer.flows(Flow { incoming_window: 9, link_credit: Some(5), drain: true, ..Flow::default() });
    let heard = peer.heard();
    let [(Performative::Transfer(_), _), (Performative::Flow(flow), _)] = &heard[..] else { panic!() };
    assert_eq!((flow.delivery_count, flow.link_credit, flow.next_outgoing_id), (Some(5), Some(0), 1));

    let after_drain = Flow { delivery_count: Some(5), link_credit: Some(2), ..Flow::default() };
    peer.flows(Flow { next_incoming_id: Some(1), incoming_window: 9, echo: true, ..after_drain });
    let _answer = peer.send(b"event");
    let heard = peer.heard();
    let [(Performative::Flow(flow), _), (Performative::Transfer(transfer), _)] = &heard[..] else { panic!() };
    assert_eq!((flow.link_credit, transfer.delivery_id), (Some(2), Some(1)));
}
