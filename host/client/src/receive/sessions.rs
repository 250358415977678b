//! Finds the receiver that a frame belongs to.

use std::collections::HashMap;
use std::sync::Arc;

use hubcap_wire::{Reader, code};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::link::Link;
use crate::pump::Outbox;
use crate::{Error, ErrorKind};

/// A link, shared by the pump, its receiver and the batches that it gave out.
pub(super) struct Session {
    state: Mutex<(Link, Vec<u8>)>,
    changed: Notify,
    outbox: Arc<Outbox>,
}

impl Session {
    /// Runs `step`, and sends the frames that it wrote before anyone else can write any.
    #[inline]
    pub fn with<T>(&self, step: impl FnOnce(&mut Link, &mut Vec<u8>) -> T) -> T {
        let (link, out) = &mut *self.state.lock();
        let result = step(link, out);
        self.outbox.push(out);
        out.clear();
        result
    }

    /// Waits until `ready` gives a value. There is only ever one waiter.
    pub async fn wait<T>(&self, ready: impl Fn(&mut Link) -> Option<T>) -> T {
        loop {
            if let Some(value) = self.with(|link, _| ready(link)) {
                return value;
            }
            self.changed.notified().await;
        }
    }
}

/// The receiver sessions of one connection.
pub(crate) struct Sessions {
    outbox: Arc<Outbox>,
    registry: Mutex<Registry>,
}

struct Registry {
    by_our_channel: HashMap<u16, Arc<Session>>,
    last_channel: u16,
    failure: Option<Error>,
}

impl Sessions {
    /// The library counts its channels up from 0, and these count down from here.
    pub const LAST_CHANNEL: u16 = 4095;

    pub fn new(outbox: Arc<Outbox>) -> Self {
        let registry =
            Registry { by_our_channel: HashMap::new(), last_channel: Self::LAST_CHANNEL, failure: None };
        Self { outbox, registry: registry.into() }
    }

    pub fn limit_channels(&self, hub_maximum: u32) {
        self.registry.lock().last_channel = hub_maximum.min(Self::LAST_CHANNEL.into()) as u16;
    }

    pub fn fail_all(&self, cause: &Error) {
        let mut registry = self.registry.lock();
        registry.failure = Some(cause.clone());
        for (_, session) in registry.by_our_channel.drain() {
            session.with(|link, _| link.disconnected(cause.clone()));
            session.changed.notify_one();
        }
    }

    pub(super) fn begin(&self, open: impl FnOnce(u16, &mut Vec<u8>) -> Link) -> Result<Arc<Session>, Error> {
        let mut registry = self.registry.lock();
        if let Some(failure) = &registry.failure {
            return Err(failure.clone());
        }
        let channel = (registry.last_channel / 4 + 1..=registry.last_channel)
            .rev()
            .find(|channel| !registry.by_our_channel.contains_key(channel))
            .ok_or_else(|| {
                Error::new(ErrorKind::Quota, "the hub allows no more sessions on this connection")
            })?;
        let mut frames = Vec::new();
        let state = Mutex::new((open(channel, &mut frames), Vec::new()));
        let session = Arc::new(Session { state, changed: Notify::new(), outbox: self.outbox.clone() });
        registry.by_our_channel.insert(channel, session.clone());
        self.outbox.push(&frames);
        Ok(session)
    }
}

/// The pump's view of the sessions, by the hub's channel numbers.
pub(crate) struct Router {
    sessions: Arc<Sessions>,
    by_hub_channel: Vec<Option<(u16, Arc<Session>)>>,
    touched: Vec<Arc<Session>>,
}

impl Router {
    pub fn new(sessions: Arc<Sessions>) -> Self {
        Self { sessions, by_hub_channel: Vec::new(), touched: Vec::new() }
    }

    /// Returns false for a frame that is the library's.
    #[inline]
    pub fn route(&mut self, channel: u16, performative: u64, body: Reader<'_>) -> Result<bool, Error> {
        if performative == code::BEGIN {
            self.learn_channel(channel, body)?;
        }
        let Some(slot) = self.by_hub_channel.get_mut(usize::from(channel)) else { return Ok(false) };
        let Some((ours, session)) = slot else { return Ok(false) };
        session.with(|link, out| link.on_frame(performative, body, out))?;
        if !self.touched.last().is_some_and(|last| Arc::ptr_eq(last, session)) {
            self.touched.push(session.clone());
        }
        if performative == code::END {
            self.sessions.registry.lock().by_our_channel.remove(ours);
            *slot = None;
        }
        Ok(true)
    }

    /// Ends one read from the socket: one wake-up and at most one `flow` for all of its frames.
    pub fn wake_readers(&mut self) {
        for session in self.touched.drain(..) {
            session.with(|link, out| link.after_read(out));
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
