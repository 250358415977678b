//! Takes what clients send: joins frames, stores events, grants credit and answers.

use std::collections::VecDeque;
use std::time::Duration;

use hubcap_amqp::Malformed;
use hubcap_amqp::frame::Transfer;
use tokio::time::Instant;

use super::link::{Destination, Kind, Link};
use super::nodes::{self, Reply};
use super::performative::{self, Outcome, SESSION_WINDOW};
use super::session::{self, Session, Window};
use super::{Context, Ending, Phase};
use crate::event::{self, Incoming};
use crate::faults::SendFate;
use crate::refusal::Refusal;

const CREDIT: u32 = 1000;
const MAX_REQUEST_SIZE: usize = 256 * 1024;

/// The receiving end of a link.
pub(super) struct Intake {
    /// The first frame of the delivery under way.
    first: Option<Transfer>,
    /// The delivery so far, up to the size limit.
    message: Vec<u8>,
    size: usize,
    size_limit: usize,
    /// Credit that was granted, even if taken back since: the peer may not know of that yet.
    honoured: u32,
    answers: VecDeque<(Instant, u32, Outcome)>,
    last_used: Instant,
}

impl Intake {
    pub fn new(now: Instant, size_limit: usize) -> Self {
        let (message, answers) = Default::default();
        Self { first: None, message, size: 0, size_limit, honoured: 0, answers, last_used: now }
    }

    pub fn is_idle(&self, now: Instant, limit: Duration) -> bool {
        self.answers.is_empty() && now - self.last_used > limit
    }

    /// Adds a frame. After the last one, returns the delivery's first frame.
    fn add(&mut self, transfer: &Transfer, payload: &[u8], size_limit: usize) -> Option<Transfer> {
        if self.first.is_none() {
            self.message.clear();
            self.size = 0;
        }
        self.first.get_or_insert(*transfer).settled |= transfer.settled;
        self.size += payload.len();
        if self.size <= size_limit {
            self.message.extend_from_slice(payload);
        }
        self.first.take_if(|_| transfer.aborted || !transfer.more).filter(|_| !transfer.aborted)
    }

    fn message(&self, delivery_id: u32, limit: usize) -> Result<&[u8], Refusal> {
        if self.size == self.message.len() {
            return Ok(&self.message);
        }
        let text = format!(
            "The received message (delivery-id:{delivery_id}, size:{} bytes) exceeds the limit ({limit} bytes) \
             currently allowed on the link.",
            self.size
        );
        Err(Refusal::new("amqp:link:message-size-exceeded", text))
    }
}

impl Session {
    /// Handles a transfer frame. If it completes a request, returns the reply to route.
    pub fn on_transfer(
        &mut self,
        context: &mut Context,
        transfer: &Transfer,
        payload: &[u8],
    ) -> Result<Option<Reply>, Refusal> {
        let window = &mut self.window;
        window.next_incoming_id = window.next_incoming_id.wrapping_add(1);
        window.received += 1;
        if window.received >= SESSION_WINDOW / 2 {
            window.send_flow(&mut context.out, None);
        }
        let link = session::find(&mut self.links, transfer.handle)?;
        let reply = link.on_transfer(context, window.channel, transfer, payload)?;
        link.answer(context, window.channel);
        Ok(reply)
    }

    /// Sends the outcomes and credit that are due, and returns when the next outcome is.
    pub fn answer_senders(&mut self, context: &mut Context) -> Option<Instant> {
        let due = self.links.iter_mut().filter_map(|link| {
            link.adjust_credit(context, &mut self.window);
            link.answer(context, self.window.channel)
        });
        due.min()
    }
}

impl Link {
    fn on_transfer(
        &mut self,
        context: &mut Context,
        channel: u16,
        transfer: &Transfer,
        payload: &[u8],
    ) -> Result<Option<Reply>, Refusal> {
        let (limit, intake) = match &mut self.kind {
            Kind::Sender(_, intake) => (intake.size_limit.min(context.switches.max_message_size), intake),
            Kind::Requests(_, intake) => (MAX_REQUEST_SIZE, intake),
            Kind::Detached => return Ok(None),
            _ => return Err(Refusal::not_allowed("A transfer arrived on a receiving link.")),
        };
        intake.last_used = context.now;
        if intake.first.is_none() {
            if intake.honoured == 0 {
                self.detach(&mut context.out, channel, Some(&Refusal::transfer_limit_exceeded()));
                return Ok(None);
            }
            intake.honoured -= 1;
            self.credit = self.credit.saturating_sub(1);
            self.delivery_count = self.delivery_count.wrapping_add(1);
        }
        let Some(first) = intake.add(transfer, payload, limit) else { return Ok(None) };
        let id = first.delivery_id.ok_or(Malformed("a delivery has no id"))?;
        match &mut self.kind {
            Kind::Requests(node, intake) => {
                let reply =
                    intake.message(id, limit).and_then(|request| nodes::answer(context, *node, request));
                if !first.settled {
                    let outcome = reply.as_ref().err().cloned().map_or(Outcome::Accepted, Outcome::Rejected);
                    intake.answers.push_back((context.now, id, outcome));
                }
                return Ok(reply.ok().flatten());
            }
            Kind::Sender(destination, intake) => {
                let outcome = match destination.take(context, intake.message(id, limit), &first) {
                    SendFate::Accept => Some(Outcome::Accepted),
                    SendFate::Reject(refusal) => Some(Outcome::Rejected(refusal)),
                    SendFate::Release => Some(Outcome::Released),
                    SendFate::StoreSilently => None,
                    SendFate::StoreThenCut | SendFate::Cut => {
                        context.phase = Phase::Ended(Ending::Cut);
                        None
                    }
                    SendFate::Detach(refusal) => {
                        self.detach(&mut context.out, channel, Some(&refusal));
                        return Ok(None);
                    }
                };
                if let (Some(outcome), Some(due), false) =
                    (outcome, context.now.checked_add(context.switches.ack_delay), first.settled)
                {
                    intake.answers.push_back((due, id, outcome));
                }
            }
            _ => {}
        }
        Ok(None)
    }

    fn answer(&mut self, context: &mut Context, channel: u16) -> Option<Instant> {
        let (Kind::Sender(_, intake) | Kind::Requests(_, intake)) = &mut self.kind else { return None };
        while let Some((_, id, outcome)) = intake.answers.pop_front_if(|(due, ..)| *due <= context.now) {
            performative::disposition(&mut context.out, channel, id, &outcome);
        }
        intake.answers.front().map(|(due, ..)| *due)
    }

    pub fn adjust_credit(&mut self, context: &mut Context, window: &mut Window) {
        let (wanted, intake) = match &mut self.kind {
            Kind::Sender(_, intake) if context.switches.withhold_credit => (0, intake),
            Kind::Sender(_, intake) | Kind::Requests(_, intake) => (CREDIT, intake),
            _ => return,
        };
        if !(wanted / 2..=wanted).contains(&self.credit) {
            self.credit = wanted;
            intake.honoured = intake.honoured.max(wanted);
            window.send_flow(&mut context.out, Some(self));
        }
    }
}

impl Destination {
    /// Stores a send whole or not at all, and says what the sender is to see.
    fn take(&self, context: &Context, message: Result<&[u8], Refusal>, first: &Transfer) -> SendFate {
        let mut ingress = context.namespace.ingress.as_ref().map(|ingress| ingress.lock());
        let mut fate = {
            let mut script = context.namespace.script.lock();
            let holds = |bytes: &[u8]| {
                message
                    .as_ref()
                    .is_ok_and(|message| message.windows(bytes.len().max(1)).any(|part| part == bytes))
            };
            match (script.sends.pop_front(), &script.forbidden) {
                (Some(fate), _) => fate,
                (_, Some((bytes, refusal))) if holds(bytes) => SendFate::Reject(refusal.clone()),
                _ if context.switches.busy
                    || ingress.as_ref().is_some_and(|quota| quota.is_spent(context.now)) =>
                {
                    SendFate::Reject(Refusal::server_busy())
                }
                _ => SendFate::Accept,
            }
        };
        let mut stored = 0;
        if matches!(fate, SendFate::Accept | SendFate::StoreThenCut | SendFate::StoreSilently) {
            let (format, bytes) =
                (first.message_format.unwrap_or(0), message.as_ref().map_or(0, |message| message.len()));
            match message.and_then(|message| self.store(message, format, context.switches.now())) {
                Ok(events) => {
                    stored = events as u64;
                    ingress.iter_mut().for_each(|quota| quota.spend(bytes, events, context.now));
                }
                Err(refusal) => fate = SendFate::Reject(refusal),
            }
        }
        let mut counters = context.namespace.counters.lock();
        counters.send_transfers += 1;
        counters.rejected_sends += u64::from(matches!(fate, SendFate::Reject(_)));
        counters.events_received += stored;
        fate
    }

    fn store(&self, message: &[u8], format: u32, now: i64) -> Result<usize, Refusal> {
        let events = Incoming::read_all(message, format)?;
        let partition = self.partition.unwrap_or_else(|| self.hub.route(event::partition_key(message)));
        self.hub.append(partition, &events, now).map_err(|_| Refusal::internal_error())?;
        Ok(events.len())
    }
}
