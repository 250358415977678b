//! Describes a namespace and starts it.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::auth::{Credentials, Rights};
use crate::event::NO_EPOCH;
use crate::hub::{Hub, Retention};
use crate::namespace::{Namespace, Switches};
use crate::quota::Ingress;
use crate::{Emulator, Error, tls, transport};

/// Not a secret: it is the same in every emulator, so that a saved connection string survives a restart.
const DEVELOPMENT_KEY: &str = "aHViY2FwLWxvY2FsLWRldmVsb3BtZW50LWtleS0wMDE=";

/// The settings of an [`Emulator`]. The defaults are those of Azure's Standard tier.
#[must_use]
#[derive(Clone)]
pub struct Builder {
    port: u16,
    hubs: Vec<(String, usize)>,
    groups: Vec<String>,
    any_group: bool,
    created_at: Option<i64>,
    epoch: i32,
    round_trip: Duration,
    throughput_units: Option<u32>,
    tls_names: Vec<String>,
    retention: Retention,
    credentials: Credentials,
    switches: Switches,
}

impl Default for Builder {
    fn default() -> Self {
        let builder = Self {
            port: 0,
            hubs: Vec::new(),
            groups: Vec::new(),
            any_group: false,
            created_at: None,
            epoch: NO_EPOCH,
            round_trip: Duration::ZERO,
            throughput_units: None,
            tls_names: vec!["localhost".into(), "127.0.0.1".into()],
            retention: Retention { bytes_per_hub: 512 << 20, events_per_partition: usize::MAX },
            credentials: Credentials::default(),
            switches: Switches {
                max_message_size: 1 << 20,
                ack_delay: Duration::ZERO,
                idle_timeout: Duration::from_secs(120),
                shortest_idle_timeout: Duration::from_secs(10),
                idle_sender_limit: Duration::from_secs(30 * 60),
                idle_connection_limit: Duration::from_secs(300),
                clock_skew_millis: 0,
                first_counter: 0,
                busy: false,
                withhold_credit: false,
                silent: false,
                late_position_errors: false,
            },
        };
        builder.key(Emulator::KEY_NAME, DEVELOPMENT_KEY, Rights::Manage)
    }
}

impl Builder {
    /// The port on 127.0.0.1. The default, 0, picks a free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Adds a hub with 1 to 1,024 partitions.
    pub fn hub(mut self, name: impl Into<String>, partitions: usize) -> Self {
        self.hubs.push((name.into(), partitions));
        self
    }

    /// Adds a consumer group to every hub. `$Default` always exists.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.groups.push(name.into());
        self
    }

    /// Serves groups that nobody created, as some Azure namespaces are reported to.
    pub fn any_group(mut self) -> Self {
        self.any_group = true;
        self
    }

    /// When the hubs were created, in Unix milliseconds, so that state from an earlier run is for the same hubs.
    pub fn created_at(mut self, unix_millis: i64) -> Self {
        self.created_at = Some(unix_millis);
        self
    }

    /// Adds a shared access key, or replaces the one of that name.
    pub fn key(mut self, name: impl Into<String>, key: impl Into<String>, rights: Rights) -> Self {
        self.credentials.keys.insert(name.into(), (key.into(), rights));
        self
    }

    /// Makes the certificate good for a name besides `localhost` and `127.0.0.1`.
    pub fn tls_name(mut self, name: impl Into<String>) -> Self {
        self.tls_names.push(name.into());
        self
    }

    /// The memory for each hub's events, 512 MiB by default. An event takes about 170 bytes more than was sent.
    pub fn retain_bytes(mut self, bytes_per_hub: usize) -> Self {
        self.retention.bytes_per_hub = bytes_per_hub;
        self
    }

    /// The most events that each partition keeps. By default only memory limits them.
    pub fn retain_events(mut self, events_per_partition: usize) -> Self {
        self.retention.events_per_partition = events_per_partition;
        self
    }

    /// The largest event or batch, 1 MiB by default.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.switches.max_message_size = bytes;
        self
    }

    /// See [`Emulator::set_ack_delay`].
    pub fn ack_delay(mut self, delay: Duration) -> Self {
        self.switches.ack_delay = delay;
        self
    }

    /// The `idle-time-out` that the hub announces and enforces, 120 s by default.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.switches.idle_timeout = timeout;
        self
    }

    /// The least `idle-time-out` that a client may announce, 10 s by default.
    pub fn shortest_idle_timeout(mut self, timeout: Duration) -> Self {
        self.switches.shortest_idle_timeout = timeout;
        self
    }

    /// Makes every exchange take this much longer, the TCP and TLS handshakes included.
    pub fn round_trip(mut self, time: Duration) -> Self {
        self.round_trip = time;
        self
    }

    /// Throttles senders beyond 1 MB or 1,000 events a second for each unit. By default there is no quota.
    pub fn throughput_units(mut self, units: u32) -> Self {
        self.throughput_units = Some(units);
        self
    }

    /// Gives sequence numbers an epoch, which [`Emulator::fail_over`] raises.
    pub fn geo_replicated(mut self) -> Self {
        self.epoch = 0;
        self
    }

    /// Where the hub's transfer ids, delivery ids and delivery counts begin. Near `u32::MAX` they soon wrap.
    pub fn first_counter(mut self, first: u32) -> Self {
        self.switches.first_counter = first;
        self
    }

    /// Starts serving on the current Tokio runtime.
    pub async fn start(self) -> Result<Emulator, Error> {
        let namespace = Arc::new(self.namespace()?);
        let (acceptor, ca_pem) = tls::acceptor(self.tls_names)?;
        let cannot_listen = |source| Error::Listen { port: self.port, source };
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, self.port)).await.map_err(cannot_listen)?;
        let port = listener.local_addr().map_err(cannot_listen)?.port();
        let server =
            AbortOnDropHandle::new(tokio::spawn(transport::listen(listener, acceptor, namespace.clone())));
        Ok(Emulator { namespace, port, ca_pem, server })
    }

    pub(crate) fn namespace(&self) -> Result<Namespace, Error> {
        let mut hubs: Vec<Arc<Hub>> = Vec::new();
        for (name, partitions) in &self.hubs {
            check_name("hub", name, 256)?;
            if hubs.iter().any(|hub| hub.name.eq_ignore_ascii_case(name)) {
                return Err(Error::Setting(format!("hub '{name}' is declared twice")));
            }
            hubs.push(Arc::new(Hub::new(
                name.clone(),
                *partitions,
                self.retention,
                self.created_at.unwrap_or(self.switches.now()),
                self.epoch,
            )?));
        }
        let mut groups = vec!["$default".to_owned()];
        for name in self.groups.iter().filter(|name| !name.eq_ignore_ascii_case("$Default")) {
            check_name("consumer group", name, 50)?;
            groups.push(name.to_lowercase());
        }
        Ok(Namespace {
            hubs,
            groups: (!self.any_group).then_some(groups),
            credentials: Mutex::new(self.credentials.clone()),
            switches: Mutex::new(self.switches),
            round_trip: self.round_trip,
            ingress: self.throughput_units.map(|units| Ingress::new(units).into()),
            script: Mutex::default(),
            counters: Mutex::default(),
            peers: Mutex::default(),
        })
    }
}

fn check_name(what: &str, name: &str, longest: usize) -> Result<(), Error> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '.' | '-' | '_');
    if (1..=longest).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::Setting(format!(
        "{name:?} is not a {what} name: use 1 to {longest} letters, digits, '.', '-' or '_'"
    )))
}
