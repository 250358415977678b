//! One AMQP connection, as a state machine from bytes to bytes that never waits.

mod attach;
mod deliver;
mod ingest;
mod link;
mod nodes;
mod performative;
mod sasl;
mod session;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_amqp::frame::{self, Flow, Frame, Transfer, Unit};
use hubcap_amqp::{Reader, code};
use tokio::time::Instant;

use self::attach::Attach;
use self::link::{Kind, Link, Node};
use self::performative::{Begin, MAX_CHANNEL, MAX_FRAME_SIZE, Open};
use self::session::{Session, unused_number};
use crate::auth::Grants;
use crate::namespace::{Namespace, Order, Peer, Switches};
use crate::quota::RecentReads;
use crate::refusal::{CONNECTION_FORCED, LIMIT_EXCEEDED, Refusal};

/// How often expiry, idleness and heartbeats are looked at.
const TICK: Duration = Duration::from_millis(50);
/// Deliveries are gathered until there is this much to write at once.
const WRITE_SIZE: usize = 256 * 1024;

/// How a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    Close,
    Cut,
    Silence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    FirstHeader,
    SaslInit,
    AmqpHeader,
    Open,
    Opened,
    Ended(Ending),
}

/// What sessions and links need of their connection.
struct Context {
    namespace: Arc<Namespace>,
    peer: Arc<Peer>,
    switches: Switches,
    grants: Grants,
    reads: RecentReads,
    /// The peer's limits.
    open: Open,
    phase: Phase,
    now: Instant,
    out: Vec<u8>,
}

pub(crate) struct Connection {
    context: Context,
    /// By the peer's channel number.
    sessions: BTreeMap<u16, Session>,
    last_heard: Instant,
    last_heartbeat: Instant,
    last_used: Instant,
    next_tick: Instant,
}

impl Connection {
    pub fn new(namespace: Arc<Namespace>) -> Self {
        let now = Instant::now();
        let (peer, switches) = (namespace.new_peer(), *namespace.switches.lock());
        {
            let mut counters = namespace.counters.lock();
            counters.connections += 1;
            counters.open_connections += 1;
        }
        let (grants, open, phase) = (Grants::default(), Open::default(), Phase::FirstHeader);
        Self {
            context: Context {
                namespace,
                peer,
                switches,
                grants,
                reads: RecentReads::default(),
                open,
                phase,
                now,
                out: Vec::new(),
            },
            sessions: BTreeMap::new(),
            last_heard: now,
            last_heartbeat: now,
            last_used: now,
            next_tick: now,
        }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.context.namespace
    }

    pub fn peer(&self) -> Arc<Peer> {
        self.context.peer.clone()
    }

    /// The bytes to send. More events are added only once it has been cleared.
    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.context.out
    }

    pub fn ending(&self) -> Option<Ending> {
        match self.context.phase {
            Phase::Ended(ending) => Some(ending),
            _ => None,
        }
    }

    /// Handles the whole frames at the start of `input` and returns their length.
    pub fn receive(&mut self, input: &[u8], now: Instant) -> usize {
        self.last_heard = now;
        self.catch_up(now);
        let mut used = 0;
        while self.ending().is_none() {
            let handled = match frame::split(input.get(used..).unwrap_or_default(), MAX_FRAME_SIZE) {
                Ok(None) => break,
                Ok(Some((unit, length))) => {
                    used += length;
                    self.on_unit(unit)
                }
                Err(malformed) => Err(Refusal::new("amqp:connection:framing-error", malformed.to_string())),
            };
            if let Err(refusal) = handled {
                self.close(Some(&refusal));
            }
        }
        used
    }

    /// Does whatever is due, and returns when to be called again if nothing else happens.
    pub fn advance(&mut self, now: Instant) -> Instant {
        self.catch_up(now);
        if now >= self.next_tick {
            self.next_tick = now + TICK;
            self.tick();
        }
        let context = &mut self.context;
        if context.phase != Phase::Opened {
            return self.next_tick;
        }
        let mut may_deliver = context.out.is_empty();
        let due = self.sessions.values_mut().filter_map(|session| session.answer_senders(context));
        let due = due.fold(self.next_tick, Instant::min);
        while may_deliver {
            let before = context.out.len();
            self.sessions.values_mut().for_each(|session| session.deliver(context));
            may_deliver = (before + 1..WRITE_SIZE).contains(&context.out.len());
        }
        due
    }

    /// Takes in the time, the switches and any orders.
    fn catch_up(&mut self, now: Instant) {
        self.context.now = now;
        self.context.switches = *self.context.namespace.switches.lock();
        let orders = std::mem::take(&mut *self.context.peer.orders.lock());
        for order in orders {
            match order {
                _ if self.ending().is_some() => {}
                Order::Cut => self.context.phase = Phase::Ended(Ending::Cut),
                Order::Silence => self.context.phase = Phase::Ended(Ending::Silence),
                Order::Close(error) => self.close(error.as_ref()),
                Order::Detach(links, error) => self.detach(|link| link.is_among(&links), error.as_ref()),
                Order::EndSessions(links, error) => {
                    let is_chosen =
                        |session: &&mut Session| session.links.iter().any(|link| link.is_among(&links));
                    for session in self.sessions.values_mut().filter(is_chosen) {
                        let out = &mut self.context.out;
                        session
                            .links
                            .iter_mut()
                            .for_each(|link| link.detach(out, session.window.channel, None));
                        session.end(out, Some(&error));
                    }
                }
                Order::Evict(id, error) => self.detach(|link| link.id == id, Some(&error)),
            }
        }
    }

    fn detach(&mut self, chosen: impl Fn(&Link) -> bool, error: Option<&Refusal>) {
        for session in self.sessions.values_mut() {
            for link in session.links.iter_mut().filter(|link| chosen(link)) {
                link.detach(&mut self.context.out, session.window.channel, error);
            }
        }
    }

    fn tick(&mut self) {
        let Context { now, switches, .. } = self.context;
        if now - self.last_heard > switches.idle_timeout {
            let text = "The connection was inactive for more than the allowed idle timeout and is closed.";
            self.close(Some(&Refusal::new(CONNECTION_FORCED, text)));
        }
        if self.context.phase != Phase::Opened {
            return;
        }
        for session in self.sessions.values_mut() {
            for link in &mut session.links {
                if link.carries_events() {
                    self.last_used = now;
                }
                if let Err(refusal) = link.check_still_allowed(&self.context) {
                    link.detach(&mut self.context.out, session.window.channel, Some(&refusal));
                }
            }
        }
        if now - self.last_used > switches.idle_connection_limit {
            let text = format!(
                "The connection was closed because it did not have any active links in the past {} milliseconds.",
                switches.idle_connection_limit.as_millis()
            );
            self.close(Some(&Refusal::new(CONNECTION_FORCED, text)));
        } else if self
            .context
            .open
            .idle_timeout
            .is_some_and(|limit| now - self.last_heartbeat + TICK >= limit / 2)
        {
            self.last_heartbeat = now;
            frame::write(&mut self.context.out, frame::AMQP, 0, |_| {});
        }
    }

    fn close(&mut self, error: Option<&Refusal>) {
        let context = &mut self.context;
        if let Some(error) = error {
            tracing::debug!(error.condition, error.description, "the emulator closes a connection");
        }
        match context.phase {
            Phase::Ended(_) => return,
            Phase::FirstHeader => context.out.extend(frame::SASL_HEADER),
            Phase::SaslInit | Phase::AmqpHeader => {}
            Phase::Open | Phase::Opened => {
                if context.phase == Phase::Open {
                    performative::open(&mut context.out, context.switches.idle_timeout);
                }
                performative::finish(&mut context.out, 0, code::CLOSE, error);
            }
        }
        context.phase = Phase::Ended(Ending::Close);
    }

    fn on_unit(&mut self, unit: Unit<'_>) -> Result<(), Refusal> {
        let context = &mut self.context;
        match (context.phase, unit) {
            (Phase::FirstHeader, Unit::Header(&frame::SASL_HEADER)) => sasl::offer(context),
            (Phase::SaslInit, Unit::Frame(Frame { kind: frame::SASL, body, .. })) => {
                sasl::decide(context, body)?
            }
            (Phase::FirstHeader | Phase::AmqpHeader, Unit::Header(&frame::AMQP_HEADER)) => {
                context.out.extend(frame::AMQP_HEADER);
                context.phase = Phase::Open;
            }
            (Phase::Open | Phase::Opened, Unit::Frame(Frame { kind: frame::AMQP, channel, body })) => {
                if !body.is_empty() {
                    self.on_frame(channel, Reader::new(body))?;
                }
            }
            _ => return Err(out_of_place()),
        }
        Ok(())
    }

    fn on_frame(&mut self, channel: u16, mut body: Reader<'_>) -> Result<(), Refusal> {
        let has_cbs_link = |sessions: &BTreeMap<u16, Session>, attach: &Attach<'_>| {
            let mut links = sessions.values().flat_map(|session| &session.links);
            links.any(|link| match link.kind {
                Kind::Requests(Node::Cbs, _) => !attach.peer_receives,
                Kind::Replies(Node::Cbs, _) => attach.peer_receives,
                _ => false,
            })
        };
        let (context, sessions) = (&mut self.context, &mut self.sessions);
        let unknown_channel = || Refusal::not_allowed(format!("No session was begun on channel {channel}."));
        match (context.phase, body.descriptor()?) {
            (Phase::Open, code::OPEN) => {
                context.open = Open::read(&mut body)?;
                let shortest = context.switches.shortest_idle_timeout;
                if context.open.idle_timeout.is_some_and(|timeout| timeout < shortest) {
                    let text = format!(
                        "The idle timeout is not supported. The minimum is {} ms.",
                        shortest.as_millis()
                    );
                    return Err(Refusal::not_allowed(text));
                }
                performative::open(&mut context.out, context.switches.idle_timeout);
                context.phase = Phase::Opened;
            }
            (Phase::Open, _) => return Err(out_of_place()),
            (_, code::BEGIN) if !sessions.contains_key(&channel) => {
                let taken = sessions.values().map(|session| session.window.channel.into());
                let ours = unused_number(taken, context.open.channel_max.min(MAX_CHANNEL).into())
                    .ok_or_else(|| Refusal::new(LIMIT_EXCEEDED, "The connection has too many sessions."))?;
                sessions
                    .insert(channel, Session::begin(context, ours as u16, channel, &Begin::read(&mut body)?));
            }
            (_, code::ATTACH) => {
                let attach = Attach::read(&mut body)?;
                let cbs_taken = has_cbs_link(sessions, &attach);
                sessions
                    .get_mut(&channel)
                    .ok_or_else(unknown_channel)?
                    .on_attach(context, &attach, cbs_taken)?;
            }
            (_, code::FLOW) => {
                sessions
                    .get_mut(&channel)
                    .ok_or_else(unknown_channel)?
                    .on_flow(context, &Flow::read(&mut body)?)?;
            }
            (_, code::TRANSFER) => {
                self.last_used = context.now;
                let transfer = Transfer::read(&mut body)?;
                let session = sessions.get_mut(&channel).ok_or_else(unknown_channel)?;
                if let Some(reply) = session.on_transfer(context, &transfer, body.rest())? {
                    reply.route(sessions, channel)?;
                }
            }
            // Everything that the hub sends is settled already.
            (_, code::DISPOSITION) => {}
            (_, code::DETACH) => {
                sessions.get_mut(&channel).ok_or_else(unknown_channel)?.on_detach(context, body)?
            }
            (_, code::END) => {
                sessions.remove(&channel).ok_or_else(unknown_channel)?.end(&mut context.out, None);
            }
            (_, code::CLOSE) => {
                context.namespace.counters.lock().closes += 1;
                self.close(None);
            }
            _ => return Err(out_of_place()),
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.sessions.clear();
        self.context.namespace.counters.lock().open_connections -= 1;
    }
}

fn out_of_place() -> Refusal {
    Refusal::new("amqp:illegal-state", "The frame is not allowed in the connection's present state.")
}
