//! The protocol of one receiver and its session.

use std::collections::VecDeque;
use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use hubcap_amqp::frame::{self, Flow, Transfer};
use hubcap_amqp::table::{MAX_EVENT_BYTES, Received};
use hubcap_amqp::{Malformed, Reader, Value, code};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::chunk::{BATCH_BYTES, Chunk};
use super::credit::{Credit, Held};
use crate::outbox::Frames;
use crate::performative::{HANDLE, WINDOW, accept, detach_and_end, field_after};
use crate::sessions::Protocol;
use crate::{Error, ErrorKind};

/// An event past the limit is kept whole up to here, for its dead letter.
const KEPT_BYTES: usize = 2 * MAX_EVENT_BYTES;

/// What a link needs done that no frame brings about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Chore {
    WaitForTurn,
    CheckQuiet(Instant),
}

/// The state of a drain, which asks the hub to say when it has nothing to send.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Drain {
    None,
    Asked,
    Answered,
}

pub(super) struct Link {
    channel: u16,
    max_batch_size: usize,

    is_attached: bool,
    is_closing: bool,
    has_ended: bool,
    failure: Option<Error>,

    next_incoming_id: u32,
    delivery_count: u32,
    credit: Credit,
    drain: Drain,
    /// The first and last of consecutive deliveries that the hub wants settled.
    unsettled: Option<(u32, u32)>,

    /// The delivery whose first frame has come and whose last has not.
    begun: Option<Transfer>,
    partial: Vec<u8>,
    filling: Chunk,
    full: VecDeque<Chunk>,
    full_weight: usize,
    full_events: usize,
    given_out: usize,
    /// Counted once it has shed its excess.
    wasted_bytes: Option<usize>,

    /// Told when there is a new kind of chore.
    pub chore_changed: Arc<Notify>,
    last_chore: Option<Discriminant<Chore>>,
}

impl Link {
    pub fn new(channel: u16, max_batch_size: usize, credit: Credit) -> Self {
        Self {
            channel,
            max_batch_size: max_batch_size.max(1),
            is_attached: false,
            is_closing: false,
            has_ended: false,
            failure: None,
            next_incoming_id: 0,
            delivery_count: 0,
            credit,
            drain: Drain::None,
            unsettled: None,
            begun: None,
            partial: Vec::new(),
            filling: Chunk::default(),
            full: VecDeque::new(),
            full_weight: 0,
            full_events: 0,
            given_out: 0,
            wasted_bytes: None,
            chore_changed: Arc::default(),
            last_chore: None,
        }
    }

    #[cold]
    fn on_control(
        &mut self,
        performative: u64,
        mut body: Reader<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(), Malformed> {
        let counter = |value: Value<'_>| value.integer().unwrap_or(0) as u32;
        match performative {
            code::FLOW => self.on_flow(Flow::read(&mut body)?, out),
            code::BEGIN => self.next_incoming_id = counter(field_after(&mut body.list()?, 1)?),
            code::ATTACH => {
                let mut fields = body.list()?;
                // A null source is a refusal, whose reason follows in a detach.
                self.is_attached = !matches!(field_after(&mut fields, 5)?, Value::Null);
                self.delivery_count = counter(field_after(&mut fields, 3)?);
            }
            code::DETACH | code::END => {
                self.stop(Error::from_detach(performative, body)?, out);
                self.has_ended |= performative == code::END;
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn on_transfer(&mut self, transfer: Transfer, payload: &[u8], out: &mut Vec<u8>) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        if !self.is_open() {
            self.wasted_bytes = self.wasted_bytes.map(|bytes| bytes + payload.len());
            return;
        }
        let mut first = self.begun.take().unwrap_or_else(|| {
            self.delivery_count = self.delivery_count.wrapping_add(1);
            self.credit.spend(1);
            transfer
        });
        first.settled |= transfer.settled;
        if transfer.aborted {
            self.partial = Vec::new();
            return;
        }
        if transfer.more || !self.partial.is_empty() {
            if self.partial.is_empty() {
                self.partial.reserve_exact(self.credit.event_bytes().max(2 * payload.len()));
            }
            let room = KEPT_BYTES.saturating_sub(self.partial.len());
            self.partial.extend_from_slice(payload.get(..room).unwrap_or(payload));
        }
        if transfer.more {
            self.begun = Some(first);
            return;
        }
        self.credit.note_event(self.partial.len().max(payload.len()) + size_of::<Received>());
        if self.partial.is_empty() {
            self.filling.push(payload);
        } else {
            self.filling.push_owned(std::mem::take(&mut self.partial));
        }
        if let (false, Some(id)) = (first.settled, first.delivery_id) {
            self.note_unsettled(id, out);
        }
        if self.filling.rows.len() >= self.max_batch_size || self.filling.data.len() >= BATCH_BYTES {
            let chunk = self.cut_chunk();
            self.full_weight += chunk.weight();
            self.full_events += chunk.rows.len();
            self.full.push_back(chunk);
        }
    }

    fn on_flow(&mut self, flow: Flow, out: &mut Vec<u8>) {
        // Otherwise the count may include deliveries that are still to come. Not every server repeats the drain flag.
        if let (Drain::Asked, Some(count), Some(0)) = (self.drain, flow.delivery_count, flow.link_credit) {
            self.credit.spend(u32::MAX);
            (self.delivery_count, self.drain) = (count, Drain::Answered);
        }
        if flow.echo && !self.is_closing {
            self.write_flow(out);
        }
    }

    /// Only checkpoints record progress, so a delivery is settled as soon as it is whole.
    fn note_unsettled(&mut self, id: u32, out: &mut Vec<u8>) {
        match &mut self.unsettled {
            Some((_, last)) if last.checked_add(1) == Some(id) => *last = id,
            _ => {
                self.settle(out);
                self.unsettled = Some((id, id));
            }
        }
    }

    fn settle(&mut self, out: &mut Vec<u8>) {
        if let Some((first, last)) = self.unsettled.take() {
            accept(out, self.channel, first, last);
        }
    }

    fn held(&self) -> Held {
        Held {
            given_out: self.given_out,
            waiting: self.full_weight + self.filling.weight(),
            waiting_events: self.buffered(),
            partial: self.partial.len(),
        }
    }

    fn is_open(&self) -> bool {
        self.is_attached && !self.is_closing
    }

    fn top_up(&mut self, out: &mut Vec<u8>) {
        if self.is_closing {
            self.credit.stop(self.held());
        } else if self.is_attached && self.credit.top_up(self.held()) {
            self.write_flow(out);
        }
        let chore = self.chore().as_ref().map(discriminant);
        if chore.is_some() && chore != self.last_chore {
            self.chore_changed.notify_one();
        }
        self.last_chore = chore;
    }

    fn write_flow(&self, out: &mut Vec<u8>) {
        let of_link = |number: u32| self.is_attached.then_some(number);
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: WINDOW,
            next_outgoing_id: 0,
            outgoing_window: WINDOW,
            handle: of_link(HANDLE),
            delivery_count: of_link(self.delivery_count),
            link_credit: of_link(self.credit.left()),
            drain: self.drain == Drain::Asked,
            echo: false,
        };
        frame::write(out, frame::AMQP, self.channel, |out| flow.write(out));
    }

    pub fn chore(&self) -> Option<Chore> {
        // A link that holds something is topped up when that is dropped.
        let needs_turn = self.is_open() && self.credit.left() == 0 && self.held().bytes() == 0;
        if needs_turn { Some(Chore::WaitForTurn) } else { self.credit.quiet_at().map(Chore::CheckQuiet) }
    }

    /// Says whether the wait for a turn is over.
    pub fn take_turn(&mut self, out: &mut Vec<u8>) -> bool {
        if self.chore() == Some(Chore::WaitForTurn) && self.credit.take_turn() {
            self.write_flow(out);
            self.last_chore = None;
        }
        self.chore() != Some(Chore::WaitForTurn)
    }

    pub fn check_quiet(&mut self, now: Instant, out: &mut Vec<u8>) {
        if self.credit.quiet_at().is_some_and(|time| time <= now) {
            self.credit.become_quiet();
            self.top_up(out);
        }
    }

    /// Asks the hub to say if it has nothing to send. Credit is given again once it has.
    pub fn drain(&mut self, out: &mut Vec<u8>) {
        if self.is_open() && self.credit.left() > 0 {
            self.drain = Drain::Asked;
            self.write_flow(out);
        }
    }

    pub fn is_drained(&self) -> bool {
        self.drain == Drain::Answered
    }

    fn cut_chunk(&mut self) -> Chunk {
        let next = self.filling.successor();
        std::mem::replace(&mut self.filling, next)
    }

    /// Call only when `has_news`.
    pub fn take(&mut self, out: &mut Vec<u8>) -> Result<Chunk, Error> {
        let chunk = match (self.full.pop_front(), &self.failure) {
            (Some(chunk), _) => {
                self.full_weight -= chunk.weight();
                self.full_events -= chunk.rows.len();
                chunk
            }
            (None, Some(failure)) if self.filling.rows.is_empty() => return Err(failure.clone()),
            (None, _) => self.cut_chunk(),
        };
        self.given_out += chunk.weight();
        self.top_up(out);
        Ok(chunk)
    }

    pub fn release(&mut self, weight: usize, out: &mut Vec<u8>) {
        self.given_out -= weight;
        self.top_up(out);
    }

    /// Detaches, and discards what was not taken.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.keep_at_most(0);
        self.stop(Some(Error::interrupted("the link was closed")), out);
    }

    /// With no cause, the session's `end` is yet to give it.
    fn stop(&mut self, cause: Option<Error>, out: &mut Vec<u8>) {
        self.partial = Vec::new();
        self.failure = self.failure.take().or(cause);
        if self.failure.as_ref().is_some_and(|cause| cause.kind == ErrorKind::Stolen) {
            // The new owner reads these events too.
            self.keep_at_most(0);
        }
        if !std::mem::replace(&mut self.is_closing, true) {
            self.settle(out);
            detach_and_end(out, self.channel);
        }
        self.top_up(out);
    }

    /// Discards the newest events until the link holds no more than `bytes`, or only what was taken.
    fn keep_at_most(&mut self, bytes: usize) {
        self.partial = Vec::new();
        if self.held().bytes() > bytes {
            self.filling = Chunk::default();
        }
        while self.held().bytes() > bytes
            && let Some(chunk) = self.full.pop_back()
        {
            self.full_weight -= chunk.weight();
            self.full_events -= chunk.rows.len();
        }
    }

    pub fn attached(&self) -> Option<Result<(), Error>> {
        if self.is_attached { Some(Ok(())) } else { self.failure.clone().map(Err) }
    }

    pub fn buffered(&self) -> usize {
        self.full_events + self.filling.rows.len()
    }

    pub fn has_news(&self) -> bool {
        self.buffered() > 0 || self.failure.is_some()
    }

    /// Also true when nothing more can arrive until a batch is taken.
    pub fn has_full_batch(&self) -> bool {
        !self.full.is_empty() || self.failure.is_some() || self.is_held_back()
    }

    pub fn frames_received(&self) -> u32 {
        self.next_incoming_id
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn event_bytes(&self) -> usize {
        self.credit.event_bytes()
    }

    pub fn is_held_back(&self) -> bool {
        self.is_open() && self.credit.left() == 0 && self.begun.is_none()
    }
}

impl Protocol for Link {
    fn on_frame(
        &mut self,
        performative: u64,
        mut body: Reader<'_>,
        out: &mut Frames,
    ) -> Result<(), Malformed> {
        if performative != code::TRANSFER {
            return self.on_control(performative, body, &mut out.bytes);
        }
        let transfer = Transfer::read(&mut body)?;
        self.on_transfer(transfer, body.rest(), &mut out.bytes);
        Ok(())
    }

    fn after_read(&mut self, out: &mut Frames) {
        self.credit.note_read(self.held());
        self.settle(&mut out.bytes);
        self.top_up(&mut out.bytes);
    }

    fn is_overflowing(&mut self) -> bool {
        self.is_open() && !self.credit.covers(self.held())
    }

    /// The hub is a log, so what is discarded can be read again.
    fn shed(&mut self, out: &mut Frames) {
        self.keep_at_most(self.credit.reserved());
        self.wasted_bytes = Some(0);
        let cause = Error::new(ErrorKind::Overflow, "larger events came than the memory budget has room for");
        self.stop(Some(cause), &mut out.bytes);
    }

    fn wasted_bytes(&self) -> usize {
        self.wasted_bytes.unwrap_or(0)
    }

    fn disconnected(&mut self, cause: Error) {
        self.stop(Some(cause), &mut Vec::new());
        self.has_ended = true;
    }
}
