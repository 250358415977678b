//! The sessions of one connection, and the routing of frames to them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use hubcap_amqp::{Malformed, Reader, code};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::outbox::{Frames, Outbox};
use crate::performative::{begin, finish};
use crate::{Error, ErrorKind};

/// A detach does not recall what the service's library has queued. Beyond this, a new connection costs less egress.
const MOST_WASTED_BYTES: usize = 16 << 20;

/// The state of one session and its link. It does no I/O: frames come in as arguments and go out through a buffer.
pub(crate) trait Protocol: Send + 'static {
    fn on_frame(&mut self, performative: u64, body: Reader<'_>, out: &mut Frames) -> Result<(), Malformed>;

    /// Ends one read from the socket, so that all of its frames get one answer.
    fn after_read(&mut self, _out: &mut Frames) {}

    /// Whether it holds more than the memory budget covers.
    fn is_overflowing(&mut self) -> bool {
        false
    }

    /// Gives up what the budget does not cover.
    fn shed(&mut self, _out: &mut Frames) {}

    /// How much the hub has gone on sending since the link shed its excess.
    fn wasted_bytes(&self) -> usize {
        0
    }

    /// Whether losing the connection would leave the fate of some events unknown.
    fn is_sending(&self) -> bool {
        false
    }

    fn disconnected(&mut self, _cause: Error) {}
}

/// A session that ends as it begins. AMQP has no other question that every peer must answer.
struct Ping;

impl Protocol for Ping {
    fn on_frame(&mut self, _: u64, _: Reader<'_>, _: &mut Frames) -> Result<(), Malformed> {
        Ok(())
    }
}

/// A link, shared by the pump and those who use it.
pub(crate) struct Session<L: ?Sized> {
    changed: Notify,
    outbox: Arc<Outbox>,
    state: Mutex<State<L>>,
}

struct State<L: ?Sized> {
    out: Frames,
    link: L,
}

type AnySession = Arc<Session<dyn Protocol>>;

impl<L: ?Sized> Session<L> {
    /// Runs `step`, and sends the frames that it wrote before anyone else can write any.
    #[inline]
    pub fn with<T>(&self, step: impl FnOnce(&mut L, &mut Frames) -> T) -> T {
        let State { out, link } = &mut *self.state.lock();
        let result = step(link, out);
        self.outbox.take_from(out);
        result
    }

    /// Waits until `ready` gives a value. There is only ever one waiter.
    pub async fn wait<T>(&self, ready: impl Fn(&mut L) -> Option<T>) -> T {
        loop {
            if let Some(value) = self.with(|link, _| ready(link)) {
                return value;
            }
            self.changed.notified().await;
        }
    }
}

/// Our sessions on one connection.
pub(crate) struct Sessions {
    pub outbox: Arc<Outbox>,
    /// Alive until the hub has answered.
    ping: Mutex<Weak<Session<Ping>>>,
    registry: Mutex<Registry>,
}

struct Registry {
    by_our_channel: HashMap<u16, AnySession>,
    last_channel: u16,
    hub_frame_bytes: usize,
    failure: Option<Error>,
}

impl Sessions {
    pub const LAST_CHANNEL: u16 = 4095;
    /// What every peer must take.
    pub const SMALLEST_FRAME_BYTES: u32 = 512;

    pub fn new() -> Self {
        let registry = Registry {
            by_our_channel: HashMap::new(),
            last_channel: Self::LAST_CHANNEL,
            hub_frame_bytes: Self::SMALLEST_FRAME_BYTES as usize,
            failure: None,
        };
        Self { outbox: Arc::default(), ping: Mutex::default(), registry: registry.into() }
    }

    /// Takes the limits from the hub's `open`.
    pub fn limit(&self, frame_bytes: u32, last_channel: u32) {
        let mut registry = self.registry.lock();
        registry.hub_frame_bytes = frame_bytes as usize;
        registry.last_channel = last_channel.min(Self::LAST_CHANNEL.into()) as u16;
    }

    /// The largest frame that the hub takes.
    pub fn hub_frame_bytes(&self) -> usize {
        self.registry.lock().hub_frame_bytes
    }

    pub fn fail_all(&self, cause: &Error) {
        let mut registry = self.registry.lock();
        registry.failure = Some(cause.clone());
        for (_, session) in registry.by_our_channel.drain() {
            session.with(|link, _| link.disconnected(cause.clone()));
            session.changed.notify_one();
        }
    }

    fn is_sending(&self) -> bool {
        self.registry.lock().by_our_channel.values().any(|session| session.with(|link, _| link.is_sending()))
    }

    /// Makes the hub say something, unless it has yet to answer the last ping.
    pub fn ping(&self) {
        let mut ping = self.ping.lock();
        let open = |channel, out: &mut Vec<u8>| {
            begin(out, channel);
            finish(out, channel, code::END);
            Ping
        };
        if ping.strong_count() == 0
            && let Ok(session) = self.begin(open)
        {
            *ping = Arc::downgrade(&session);
        }
    }

    /// Begins a session on a free channel, with the frames that `open` appends.
    pub fn begin<L: Protocol>(
        &self,
        open: impl FnOnce(u16, &mut Vec<u8>) -> L,
    ) -> Result<Arc<Session<L>>, Error> {
        let mut registry = self.registry.lock();
        if let Some(failure) = &registry.failure {
            return Err(failure.clone());
        }
        let channel = (0..=registry.last_channel)
            .find(|channel| !registry.by_our_channel.contains_key(channel))
            .ok_or_else(|| {
                Error::new(ErrorKind::Quota, "the hub allows no more sessions on this connection")
            })?;
        let mut frames = Vec::new();
        let state = Mutex::new(State { link: open(channel, &mut frames), out: Frames::default() });
        let session = Arc::new(Session { state, changed: Notify::new(), outbox: self.outbox.clone() });
        registry.by_our_channel.insert(channel, session.clone());
        self.outbox.push(&frames);
        Ok(session)
    }
}

/// The pump's view of the sessions, by the hub's channel numbers.
pub(crate) struct Router {
    sessions: Arc<Sessions>,
    by_hub_channel: Vec<Option<(u16, AnySession)>>,
    touched: Vec<AnySession>,
    overflowing: Vec<AnySession>,
}

impl Router {
    pub fn new(sessions: Arc<Sessions>) -> Self {
        Self { sessions, by_hub_channel: Vec::new(), touched: Vec::new(), overflowing: Vec::new() }
    }

    #[inline]
    pub fn route(&mut self, channel: u16, performative: u64, body: Reader<'_>) -> Result<(), Error> {
        if performative == code::BEGIN {
            self.learn_channel(channel, body)?;
        }
        let Some(slot) = self.by_hub_channel.get_mut(usize::from(channel)) else { return Ok(()) };
        let Some((ours, session)) = slot else { return Ok(()) };
        session.with(|link, out| link.on_frame(performative, body, out))?;
        if !self.touched.last().is_some_and(|last| Arc::ptr_eq(last, session)) {
            self.touched.push(session.clone());
        }
        if performative == code::END {
            self.sessions.registry.lock().by_our_channel.remove(ours);
            *slot = None;
        }
        Ok(())
    }

    /// Ends one read from the socket: one wake-up and at most one `flow` for all of its frames.
    /// Says whether any link now overflows.
    pub fn end_read(&mut self) -> Result<bool, Error> {
        let mut wasted_bytes = 0;
        for session in self.touched.drain(..) {
            let is_overflowing = session.with(|link, out| {
                link.after_read(out);
                wasted_bytes += link.wasted_bytes();
                link.is_overflowing()
            });
            session.changed.notify_one();
            self.overflowing.extend(is_overflowing.then_some(session));
        }
        if wasted_bytes > MOST_WASTED_BYTES && !self.sessions.is_sending() {
            return Err(Error::new(
                ErrorKind::Overflow,
                "the hub went on sending events that there was no room for",
            ));
        }
        Ok(!self.overflowing.is_empty())
    }

    pub fn is_overflowing(&mut self) -> bool {
        self.overflowing.retain(|session| session.with(|link, _| link.is_overflowing()));
        !self.overflowing.is_empty()
    }

    pub fn shed(&mut self) {
        for session in self.overflowing.drain(..) {
            session.with(|link, out| link.shed(out));
            session.changed.notify_one();
        }
    }

    fn learn_channel(&mut self, channel: u16, mut begin: Reader<'_>) -> Result<(), Error> {
        let ours = begin.list()?.uint_field()?.and_then(|ours| u16::try_from(ours).ok());
        let registry = self.sessions.registry.lock();
        let found = ours.and_then(|ours| Some((ours, registry.by_our_channel.get(&ours)?.clone())));
        let index = usize::from(channel);
        self.by_hub_channel.resize(self.by_hub_channel.len().max(index + 1), None);
        if let Some(slot) = self.by_hub_channel.get_mut(index) {
            *slot = found;
        }
        Ok(())
    }
}
