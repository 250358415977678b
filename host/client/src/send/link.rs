//! The protocol of one sender and its session.

use std::collections::VecDeque;

use bytes::Bytes;
use hubcap_amqp::frame::{self, Flow};
use hubcap_amqp::{Malformed, Reader, Value, code, write};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::outbox::Frames;
use crate::performative::{
    HANDLE, WINDOW, begin, detach_and_end, field_after, nulls, performative, terminus,
};
use crate::sessions::{Protocol, Sessions};

/// The limit of the Standard tier, for a server that names none.
const USUAL_LIMIT: usize = 1 << 20;

/// One message for the hub.
pub(crate) struct Delivery {
    pub message: Bytes,
    pub format: u32,
    /// Once cancelled, the delivery is not begun.
    pub abandoned: CancellationToken,
    pub reply: oneshot::Sender<Answer>,
}

/// What became of a delivery.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Answer {
    Accepted,
    Rejected(Error),
    /// It is not stored, and the link is as good as before.
    Released,
    /// No outcome will come.
    Lost {
        cause: Error,
        went_out: bool,
    },
}

pub(crate) struct Link {
    channel: u16,
    /// The largest frame that the hub takes.
    pub frame_bytes: usize,
    /// The largest message that the hub takes, once it has attached.
    limit: Option<usize>,
    is_detached: bool,
    /// Why it is detached, once that is known.
    failure: Option<Error>,

    next_incoming_id: u32,
    next_outgoing_id: u32,
    window: u32,
    delivery_count: u32,
    next_delivery_id: u32,
    credit: u32,
    is_draining: bool,

    waiting: VecDeque<Delivery>,
    /// The rest of the delivery whose first frame has gone and whose last has not.
    unfinished: Option<Bytes>,
    /// One slot for each id up to `next_delivery_id`, from the oldest that has no answer.
    unsettled: VecDeque<Option<oneshot::Sender<Answer>>>,
    transfer: Vec<u8>,
}

impl Link {
    /// Appends the `begin` and `attach`.
    pub fn open(channel: u16, address: &str, out: &mut Vec<u8>) -> Self {
        const UNSETTLED: u8 = 0;
        const FIRST: u8 = 0;
        begin(out, channel);
        let name = uuid::Uuid::new_v4().to_string();
        performative(out, channel, code::ATTACH, |out| {
            write::string(out, &name);
            write::uint(out, HANDLE);
            write::boolean(out, false); // role: sender
            write::ubyte(out, UNSETTLED);
            write::ubyte(out, FIRST);
            terminus(out, code::SOURCE, &name);
            terminus(out, code::TARGET, address);
            nulls(out, 2); // unsettled, incomplete-unsettled
            write::uint(out, 0); // initial-delivery-count
            10
        });
        Self {
            channel,
            frame_bytes: Sessions::SMALLEST_FRAME_BYTES as usize,
            limit: None,
            is_detached: false,
            failure: None,
            next_incoming_id: 0,
            next_outgoing_id: 0,
            window: 0,
            delivery_count: 0,
            next_delivery_id: 0,
            credit: 0,
            is_draining: false,
            waiting: VecDeque::new(),
            unfinished: None,
            unsettled: VecDeque::new(),
            transfer: Vec::new(),
        }
    }

    /// The hub's size limit, or its refusal.
    pub fn attached(&self) -> Option<Result<usize, Error>> {
        self.limit.map(Ok).or_else(|| self.failure.clone().map(Err))
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached
    }

    pub fn failure(&self) -> Option<&Error> {
        self.failure.as_ref()
    }

    /// Counts a transfer on another link of the session.
    pub fn count_incoming_frame(&mut self) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
    }

    /// Queues a delivery. It is always answered.
    pub fn send(&mut self, delivery: Delivery, out: &mut Frames) {
        match &self.failure {
            Some(cause) => drop(delivery.reply.send(Answer::Lost { cause: cause.clone(), went_out: false })),
            None => self.waiting.push_back(delivery),
        }
        self.transmit(out);
    }

    /// Detaches, and answers every delivery with `cause`.
    pub fn stop(&mut self, cause: Error, out: &mut Vec<u8>) {
        if self.failure.is_some() {
            return;
        }
        let sent = self.unsettled.drain(..).flatten().map(|reply| (reply, true));
        for (reply, went_out) in sent.chain(self.waiting.drain(..).map(|delivery| (delivery.reply, false))) {
            let _ = reply.send(Answer::Lost { cause: cause.clone(), went_out });
        }
        self.failure = Some(cause);
        self.detach(out);
    }

    fn detach(&mut self, out: &mut Vec<u8>) {
        (self.unfinished, self.credit) = (None, 0);
        if !std::mem::replace(&mut self.is_detached, true) {
            detach_and_end(out, self.channel);
        }
    }

    /// Writes as many frames as the hub's window and credit allow.
    fn transmit(&mut self, out: &mut Frames) {
        while self.window > 0 {
            if let Some(rest) = self.unfinished.take() {
                self.write_transfer(None, rest, out);
                continue;
            }
            let Some(delivery) = self.waiting.pop_front_if(|_| self.credit > 0) else { break };
            // Another instance may be sending the same keys by now, and these would land after its newer events.
            if delivery.abandoned.is_cancelled() {
                let _ = delivery.reply.send(Answer::Released);
                continue;
            }
            self.write_transfer(Some((self.next_delivery_id, delivery.format)), delivery.message, out);
            self.unsettled.push_back(Some(delivery.reply));
            self.next_delivery_id = self.next_delivery_id.wrapping_add(1);
            (self.delivery_count, self.credit) = (self.delivery_count.wrapping_add(1), self.credit - 1);
        }
        if self.is_draining && self.credit > 0 && self.waiting.is_empty() && self.unfinished.is_none() {
            self.delivery_count = self.delivery_count.wrapping_add(std::mem::take(&mut self.credit));
            self.write_flow(&mut out.bytes);
        }
    }

    /// `first` is the id and format that the first frame of a delivery carries.
    fn write_transfer(&mut self, first: Option<(u32, u32)>, mut rest: Bytes, out: &mut Frames) {
        const LONGEST_HEADERS: usize = 48;
        let payload = rest.split_to(rest.len().min(self.frame_bytes - LONGEST_HEADERS));
        self.transfer.clear();
        write::descriptor(&mut self.transfer, code::TRANSFER);
        write::list(&mut self.transfer, |out| {
            write::uint(out, HANDLE);
            match first {
                Some((id, format)) => {
                    write::uint(out, id);
                    write::binary(out, &id.to_be_bytes()); // delivery-tag
                    write::uint(out, format);
                }
                None => nulls(out, 3),
            }
            write::boolean(out, false); // settled
            write::boolean(out, !rest.is_empty()); // more
            nulls(out, 4); // rcv-settle-mode, state, resume, aborted
            write::boolean(out, false); // batchable: the answer is wanted at once
            11
        });
        out.push_with_payload(self.channel, &self.transfer, payload);
        self.unfinished = Some(rest).filter(|rest| !rest.is_empty());
        (self.next_outgoing_id, self.window) = (self.next_outgoing_id.wrapping_add(1), self.window - 1);
    }

    /// The hub counts from what it had seen when it wrote, so whatever was on its way is taken off.
    pub fn on_flow(&mut self, flow: Flow, out: &mut Vec<u8>) {
        let frames_unseen = self.next_outgoing_id.wrapping_sub(flow.next_incoming_id.unwrap_or(0));
        self.window = flow.incoming_window.saturating_sub(frames_unseen);
        if let (Some(_), Some(credit)) = (flow.handle, flow.link_credit) {
            let deliveries_unseen = self.delivery_count.wrapping_sub(flow.delivery_count.unwrap_or(0));
            (self.credit, self.is_draining) = (credit.saturating_sub(deliveries_unseen), flow.drain);
        }
        if flow.echo {
            self.write_flow(out);
        }
    }

    /// The session's part of a `flow`.
    pub fn session_flow(&self) -> Flow {
        Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: self.next_outgoing_id,
            outgoing_window: WINDOW,
            ..Flow::default()
        }
    }

    fn write_flow(&self, out: &mut Vec<u8>) {
        let flow = Flow {
            handle: Some(HANDLE),
            delivery_count: Some(self.delivery_count),
            link_credit: Some(self.credit),
            drain: self.is_draining,
            ..self.session_flow()
        };
        frame::write(out, frame::AMQP, self.channel, |out| flow.write(out));
    }

    fn on_disposition(&mut self, mut body: Reader<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let mut fields = body.list()?;
        let is_from_receiver = fields.flag_field()?;
        let first = fields.uint_field()?.ok_or(Malformed("a disposition names no delivery"))?;
        let (last, is_settled) = (fields.uint_field()?.unwrap_or(first), fields.flag_field()?);
        let Some(answer) = read_outcome(fields.field()?, is_settled)?.filter(|_| is_from_receiver) else {
            return Ok(());
        };
        // Ids wrap, and the range may reach beyond either end of what is unsettled.
        let oldest = self.next_delivery_id.wrapping_sub(self.unsettled.len() as u32);
        let place = |id: u32| i64::from(id.wrapping_sub(oldest) as i32);
        let slots = self.unsettled.iter_mut().take((place(last) + 1).max(0) as usize);
        for reply in slots.skip(place(first).max(0) as usize).filter_map(Option::take) {
            let _ = reply.send(answer.clone());
        }
        while self.unsettled.pop_front_if(|slot| slot.is_none()).is_some() {}
        if !is_settled {
            performative(out, self.channel, code::DISPOSITION, |out| {
                write::boolean(out, false); // role: sender
                write::uint(out, first);
                write::uint(out, last);
                write::boolean(out, true); // settled
                4
            });
        }
        Ok(())
    }
}

/// `None` for a state that is not yet the last word.
fn read_outcome(state: Value<'_>, is_settled: bool) -> Result<Option<Answer>, Malformed> {
    let outcome = match state {
        Value::Described(mut parts) => match code::of(parts.read()?) {
            code::ACCEPTED => Some(Answer::Accepted),
            code::RELEASED | code::MODIFIED => Some(Answer::Released),
            code::REJECTED => Some(Answer::Rejected(Error::from_rejection(parts.list()?.field()?)?)),
            _ => None,
        },
        _ => None,
    };
    let unexplained = || Answer::Lost {
        cause: Error::interrupted("the hub settled the events with no outcome"),
        went_out: true,
    };
    Ok(outcome.or_else(|| is_settled.then(unexplained)))
}

impl Protocol for Link {
    fn on_frame(
        &mut self,
        performative: u64,
        mut body: Reader<'_>,
        out: &mut Frames,
    ) -> Result<(), Malformed> {
        let out = &mut out.bytes;
        match performative {
            code::DETACH | code::END => match Error::from_detach(performative, body)? {
                Some(cause) => self.stop(cause, out),
                None => self.detach(out),
            },
            _ if self.is_detached => {}
            code::DISPOSITION => self.on_disposition(body, out)?,
            code::FLOW => self.on_flow(Flow::read(&mut body)?, out),
            code::BEGIN => {
                let mut fields = body.list()?;
                fields.encoded_field()?; // remote-channel
                self.next_incoming_id = fields.uint_field()?.unwrap_or(0);
                self.window = fields.uint_field()?.unwrap_or(0);
            }
            code::ATTACH => {
                let mut fields = body.list()?;
                // A null target is a refusal, whose reason follows in a detach.
                let has_target = !matches!(field_after(&mut fields, 6)?, Value::Null);
                let limit =
                    field_after(&mut fields, 3)?.integer().and_then(|limit| usize::try_from(limit).ok());
                self.limit = has_target.then(|| limit.filter(|limit| *limit > 0).unwrap_or(USUAL_LIMIT));
            }

            _ => {}
        }
        Ok(())
    }

    fn after_read(&mut self, out: &mut Frames) {
        self.transmit(out);
    }

    fn is_sending(&self) -> bool {
        !self.unsettled.is_empty()
    }

    fn disconnected(&mut self, cause: Error) {
        self.stop(cause, &mut Vec::new());
    }
}
