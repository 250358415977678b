//! The state that all connections share, and how each is told of a change.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::auth::Credentials;
use crate::faults::{Links, SendFate};
use crate::hub::Hub;
use crate::quota::Ingress;
use crate::refusal::Refusal;

/// What clients have done since the emulator started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Sockets accepted.
    pub connections: u64,
    /// Sockets that are open now.
    pub open_connections: u64,
    /// Connections that used TLS.
    pub tls_connections: u64,
    /// Connections that used WebSockets.
    pub websocket_connections: u64,
    /// Attempts to attach a sender or receiver of events, refused ones included.
    pub attaches: u64,
    /// Those that were refused.
    pub refused_attaches: u64,
    /// `put-token` requests, refused ones included.
    pub put_tokens: u64,
    /// Those that were refused.
    pub refused_put_tokens: u64,
    /// `$management` requests.
    pub management_requests: u64,
    /// Those that were refused for coming faster than fifty a second.
    pub throttled_management_requests: u64,
    /// Connections that the client ended with `close`.
    pub closes: u64,
    /// Complete sends, whatever became of them. A batch counts once.
    pub send_transfers: u64,
    /// Those that were rejected.
    pub rejected_sends: u64,
    /// Events stored from sends.
    pub events_received: u64,
    /// Events whose delivery to a reader has begun.
    pub events_delivered: u64,
}

/// The settings and faults that can change while clients are connected.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Switches {
    pub max_message_size: usize,
    pub ack_delay: Duration,
    pub idle_timeout: Duration,
    pub shortest_idle_timeout: Duration,
    pub idle_sender_limit: Duration,
    pub idle_connection_limit: Duration,
    pub clock_skew_millis: i64,
    pub first_counter: u32,
    pub busy: bool,
    pub withhold_credit: bool,
    pub silent: bool,
    pub late_position_errors: bool,
}

impl Switches {
    /// The hub's clock, in Unix milliseconds.
    pub fn now(&self) -> i64 {
        unix_millis().saturating_add(self.clock_skew_millis)
    }
}

pub(crate) fn unix_millis() -> i64 {
    millis(SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

pub(crate) fn millis(duration: Duration) -> i64 {
    duration.as_millis().try_into().unwrap_or(i64::MAX)
}

/// Faults that each strike one request.
#[derive(Debug, Default)]
pub(crate) struct Script {
    pub sends: VecDeque<SendFate>,
    /// A send that holds these bytes is rejected, however often it comes.
    pub forbidden: Option<(Vec<u8>, Refusal)>,
    pub put_tokens: VecDeque<Refusal>,
    pub management: VecDeque<Refusal>,
    pub attaches: VecDeque<Refusal>,
}

/// Something that a connection is told to do.
#[derive(Clone, Debug)]
pub(crate) enum Order {
    Cut,
    Silence,
    Close(Option<Refusal>),
    Detach(Links, Option<Refusal>),
    EndSessions(Links, Refusal),
    Evict(u64, Refusal),
}

/// The part of a connection that others can reach.
#[derive(Debug, Default)]
pub(crate) struct Peer {
    pub wake: Notify,
    pub orders: Mutex<Vec<Order>>,
}

impl Peer {
    pub fn order(&self, order: Order) {
        self.orders.lock().push(order);
        self.wake.notify_one();
    }
}

pub(crate) struct Namespace {
    pub hubs: Vec<Arc<Hub>>,
    /// In lower case; `None` serves every group.
    pub groups: Option<Vec<String>>,
    pub credentials: Mutex<Credentials>,
    pub switches: Mutex<Switches>,
    pub round_trip: Duration,
    pub ingress: Option<Mutex<Ingress>>,
    pub script: Mutex<Script>,
    pub counters: Mutex<Counters>,
    pub peers: Mutex<Vec<Weak<Peer>>>,
}

impl Namespace {
    pub fn hub(&self, name: &str) -> Option<&Arc<Hub>> {
        self.hubs.iter().find(|hub| hub.name.eq_ignore_ascii_case(name))
    }

    pub fn is_offline(&self, hub: &str, partition: &str) -> bool {
        self.hub(hub)
            .is_some_and(|hub| hub.state.lock().find(partition).is_ok_and(|(_, partition)| partition.offline))
    }

    pub fn now(&self) -> i64 {
        self.switches.lock().now()
    }

    pub fn new_peer(&self) -> Arc<Peer> {
        let peer = Arc::default();
        let mut peers = self.peers.lock();
        peers.retain(|peer| peer.strong_count() > 0);
        peers.push(Arc::downgrade(&peer));
        peer
    }

    fn each_peer(&self, act: impl Fn(&Peer)) {
        self.peers.lock().iter().filter_map(Weak::upgrade).for_each(|peer| act(&peer));
    }

    pub fn order_all(&self, order: &Order) {
        self.each_peer(|peer| peer.order(order.clone()));
    }

    pub fn wake_all(&self) {
        self.each_peer(|peer| peer.wake.notify_one());
    }
}
