//! The protocol of one receiver and its session.

use std::collections::VecDeque;

use hubcap_amqp::frame::{self, Flow, Transfer};
use hubcap_amqp::table::MAX_EVENT_BYTES;
use hubcap_amqp::{Malformed, Reader, Value, code, write};

use super::ReceiveOptions;
use super::budget::{Account, Loan};
use super::chunk::{BATCH_BYTES, Chunk};
use super::handshake::OUTGOING_WINDOW;
use crate::outbox::Frames;
use crate::performative::{HANDLE, detach_and_end, field_after, performative};
use crate::sessions::Protocol;
use crate::{Error, ErrorKind, FRAME_BYTES};

/// How much to have waiting or on its way. More would not make reading faster.
const READ_AHEAD_BYTES: usize = 768 << 10;
/// Enough for an event of the Standard tier's size to come without a pause.
const SHORTEST_WINDOW: usize = 160;
/// An event past the limit is kept whole up to here, for its dead letter.
const KEPT_BYTES: usize = 2 * MAX_EVENT_BYTES;
const FRAMES_TO_FINISH: u32 = 64;
const FIRST_GUESS_BYTES: usize = 64 << 10;

pub(super) struct Link {
    channel: u16,
    max_batch_size: usize,
    prefetch: u32,

    is_attached: bool,
    is_closing: bool,
    has_ended: bool,
    failure: Option<Error>,

    next_incoming_id: u32,
    window: u32,
    delivery_count: u32,
    credit: u32,
    /// The first and last of consecutive deliveries that the hub wants settled.
    unsettled: Option<(u32, u32)>,

    /// The delivery whose first frame has come and whose last has not.
    begun: Option<Transfer>,
    partial: Vec<u8>,
    filling: Chunk,
    full: VecDeque<Chunk>,
    full_weight: usize,
    full_events: usize,

    account: Account,
    given_out: usize,
    usual_event_bytes: usize,
    /// Whether the hub keeps up with all that is asked of it.
    has_backlog: bool,
    last_grant: u32,
    /// Set while it asks for nothing, because a backlog on a wide hub is read in turns.
    awaits_grant: bool,
}

impl Link {
    pub fn new(channel: u16, options: &ReceiveOptions, account: Account) -> Self {
        Self {
            channel,
            max_batch_size: options.max_batch_size.max(1),
            prefetch: options.prefetch.max(1),
            is_attached: false,
            is_closing: false,
            has_ended: false,
            failure: None,
            next_incoming_id: 0,
            window: 0,
            delivery_count: 0,
            credit: 0,
            unsettled: None,
            begun: None,
            partial: Vec::new(),
            filling: Chunk::default(),
            full: VecDeque::new(),
            full_weight: 0,
            full_events: 0,
            account,
            given_out: 0,
            usual_event_bytes: FIRST_GUESS_BYTES,
            has_backlog: false,
            last_grant: 0,
            awaits_grant: false,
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
        self.window = self.window.saturating_sub(1);
        if self.is_closing {
            return;
        }
        let mut first = self.begun.take().unwrap_or_else(|| {
            self.delivery_count = self.delivery_count.wrapping_add(1);
            self.credit = self.credit.saturating_sub(1);
            transfer
        });
        first.settled |= transfer.settled;
        if transfer.aborted {
            self.partial = Vec::new();
            return;
        }
        if transfer.more || !self.partial.is_empty() {
            if self.partial.is_empty() {
                self.partial.reserve_exact(self.usual_event_bytes + FRAME_BYTES);
            }
            let room = KEPT_BYTES.saturating_sub(self.partial.len());
            self.partial.extend_from_slice(payload.get(..room).unwrap_or(payload));
        }
        if transfer.more {
            self.begun = Some(first);
            return;
        }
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
        if let (Some(_), Some(count)) = (flow.handle, flow.delivery_count) {
            // A draining sender uses up credit by moving the count ahead.
            let used = count.wrapping_sub(self.delivery_count);
            if used <= self.credit {
                self.credit -= used;
                self.delivery_count = count;
            }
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
        let Some((first, last)) = self.unsettled.take() else { return };
        performative(out, self.channel, code::DISPOSITION, |out| {
            write::boolean(out, true); // role: receiver
            write::uint(out, first);
            write::uint(out, last);
            write::boolean(out, true); // settled
            write::descriptor(out, code::ACCEPTED);
            write::list(out, |_| 0);
            5
        });
    }

    fn ask_for_more(&mut self, out: &mut Vec<u8>) {
        let is_small = self.usual_event_bytes < FRAME_BYTES;
        let needs_grants = self.has_backlog && is_small && self.account.is_crowded();
        // The wait begins only while there is a batch to take, since the receiver looks for it after taking one.
        let may_wait = self.awaits_grant || self.buffered() > 0;
        self.awaits_grant = needs_grants && may_wait && self.window == 0 && self.begun.is_none();
        let loan = match (self.has_backlog && !needs_grants, is_small) {
            (false, _) => Loan::None,
            (true, false) => Loan::Third,
            (true, true) => Loan::All,
        };
        self.top_up(loan, out);
    }

    /// Ends the wait for a turn, with one or with only its even share.
    pub fn resume(&mut self, has_grant: bool, out: &mut Vec<u8>) {
        self.awaits_grant = false;
        self.top_up(if has_grant { Loan::Grant } else { Loan::None }, out);
    }

    /// Tops up the credit, which counts events, and the window, which counts frames and so bounds bytes.
    fn top_up(&mut self, loan: Loan, out: &mut Vec<u8>) {
        let waiting = self.full_weight + self.filling.weight();
        let held = self.given_out + waiting + self.partial.len();
        if !self.is_attached || self.is_closing {
            self.account.resize(held, held, Loan::None);
            self.account.end_overdraft();
            return;
        }
        let by_bytes = READ_AHEAD_BYTES.saturating_sub(waiting).div_ceil(self.usual_event_bytes);
        let credit = (self.prefetch as usize).saturating_sub(self.buffered()).min(by_bytes);
        let frames = credit.max(SHORTEST_WINDOW);
        let committed = held + self.window as usize * FRAME_BYTES;
        let allowed = self.account.resize(committed, held + frames * FRAME_BYTES, loan);
        let mut window = ((allowed - held) / FRAME_BYTES) as u32;
        if self.given_out + waiting == 0 && self.begun.is_none() {
            self.account.end_overdraft();
            window = window.max(1);
        } else if self.given_out + waiting == 0
            && window < FRAMES_TO_FINISH
            && self.account.may_finish_event()
        {
            window = FRAMES_TO_FINISH;
        }
        if self.awaits_grant {
            window = 0;
        }
        let credit = credit as u32;
        let worth_a_frame = |now: u32, then: u32| then > now && now <= then / 2;
        if worth_a_frame(self.window, window) || (window > 0 && worth_a_frame(self.credit, credit)) {
            (self.window, self.credit) = (window, credit.max(self.credit));
            self.last_grant = window.min(self.credit);
            self.write_flow(out);
        }
        let committed = held + self.window as usize * FRAME_BYTES;
        self.account.resize(committed, committed, Loan::None);
    }

    fn write_flow(&self, out: &mut Vec<u8>) {
        let of_link = |number: u32| self.is_attached.then_some(number);
        let flow = Flow {
            next_incoming_id: Some(self.next_incoming_id),
            incoming_window: self.window,
            next_outgoing_id: 0,
            outgoing_window: OUTGOING_WINDOW,
            handle: of_link(HANDLE),
            delivery_count: of_link(self.delivery_count),
            link_credit: of_link(self.credit),
            drain: false,
            echo: false,
        };
        frame::write(out, frame::AMQP, self.channel, |out| flow.write(out));
    }

    /// Narrows the window of a quiet partition to its even share.
    pub fn give_back(&mut self, out: &mut Vec<u8>) {
        self.has_backlog = false;
        let was_open = std::mem::take(&mut self.window) > 0;
        self.ask_for_more(out);
        if was_open && self.window == 0 && !self.is_closing {
            self.write_flow(out);
        }
    }

    fn note_event_size(&mut self) {
        self.usual_event_bytes = (self.filling.weight() / self.filling.rows.len().max(1)).max(1);
    }

    fn cut_chunk(&mut self) -> Chunk {
        let (bytes, events) = (self.filling.data.len(), self.filling.rows.len());
        self.note_event_size();
        self.has_backlog = events >= self.last_grant as usize / 4 || bytes >= BATCH_BYTES || self.window == 0;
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
        self.ask_for_more(out);
        Ok(chunk)
    }

    pub fn release(&mut self, weight: usize, out: &mut Vec<u8>) {
        self.given_out -= weight;
        self.account.end_overdraft();
        self.ask_for_more(out);
    }

    /// Detaches, and discards what was not taken.
    pub fn close(&mut self, out: &mut Vec<u8>) {
        self.discard();
        self.stop(Error::interrupted("the link was closed"), out);
    }

    fn stop(&mut self, cause: Error, out: &mut Vec<u8>) {
        if self.is_closing {
            return;
        }
        if cause.kind == ErrorKind::Stolen {
            // The new owner reads these events too.
            self.discard();
        }
        self.settle(out);
        (self.is_closing, self.failure, self.partial) = (true, Some(cause), Vec::new());
        detach_and_end(out, self.channel);
    }

    fn discard(&mut self) {
        (self.full, self.filling) = Default::default();
        (self.full_weight, self.full_events) = (0, 0);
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
        !self.full.is_empty() || self.failure.is_some() || self.window == 0 || self.credit == 0
    }

    pub fn frames_received(&self) -> u32 {
        self.next_incoming_id
    }

    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    pub fn awaits_grant(&self) -> bool {
        self.awaits_grant && !self.has_news()
    }

    pub fn is_borrowing(&self) -> bool {
        self.account.is_borrowing()
    }

    pub fn is_held_back(&self) -> bool {
        (self.window == 0 || self.credit == 0) && self.is_attached && !self.is_closing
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
        if self.window == 0 && !self.filling.rows.is_empty() {
            self.note_event_size();
        }
        self.has_backlog |= self.window == 0 && self.buffered() > 0;
        self.settle(&mut out.bytes);
        self.ask_for_more(&mut out.bytes);
    }

    fn disconnected(&mut self, cause: Error) {
        self.stop(cause, &mut Vec::new());
        self.has_ended = true;
    }
}
