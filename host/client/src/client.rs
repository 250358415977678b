//! A hub, and a connection to it that is remade when it is lost.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hubcap_net::{Backoff, Network};
use hubcap_settings::{Reconnect, Retry, Transport};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::connection::Connection;
use crate::rate_limit::RateLimit;
use crate::{Endpoint, Error, ErrorKind, TokenSource};

/// The service allows fifty `$management` reads a second for a hub. Reads of the hub have their own part, so
/// that they never wait behind those of a wide hub's partitions.
const PARTITION_READS_PER_SECOND: usize = 40;
const HUB_READS_PER_SECOND: usize = 9;

/// Which hub, and how to reach it.
#[derive(Clone)]
pub struct ClientOptions {
    /// The namespace.
    pub namespace: Endpoint,
    /// The hub's name.
    pub hub: String,
    /// Where tokens come from.
    pub credential: Arc<dyn TokenSource>,
    /// Off only for an emulator.
    pub tls: bool,
    /// What carries AMQP.
    pub transport: Transport,
    /// Where the socket goes in place of the namespace.
    pub custom_endpoint: Option<Endpoint>,
    /// The way out of the process.
    pub network: Network,
    /// Retries of one call.
    pub retry: Retry,
    /// Making and remaking the connection.
    pub reconnect: Reconnect,
}

impl ClientOptions {
    /// The host and port that the socket goes to.
    pub fn address(&self) -> (&str, u16) {
        let endpoint = self.custom_endpoint.as_ref().unwrap_or(&self.namespace);
        (&endpoint.host, endpoint.port_for(self.tls, self.transport))
    }

    pub(crate) fn audience(&self, path: &str) -> String {
        format!("sb://{}/{path}", self.namespace)
    }
}

/// What a client has done so far.
#[derive(Debug, Default)]
pub struct Counters {
    /// Connections opened.
    pub connections: AtomicU64,
    /// Attempts that failed and were made again.
    pub retries: AtomicU64,
    /// Times that the service said it was busy.
    pub throttles: AtomicU64,
}

/// A client for one hub. It connects on first use, and clones share the connection.
#[derive(Clone)]
pub struct Client(Arc<Shared>);

struct Shared {
    options: ClientOptions,
    /// These two are the connection's, which the clients of other hubs may share.
    counters: Arc<Counters>,
    line: Arc<Mutex<Line>>,
    partition_reads: RateLimit,
    hub_reads: RateLimit,
    overflowed: parking_lot::Mutex<HashMap<String, usize>>,
}

struct Line {
    connection: Option<Arc<Connection>>,
    failure: Option<(Instant, Error)>,
    not_before: Instant,
    backoff: Backoff,
}

impl Client {
    /// Makes a client without touching the network.
    pub fn new(options: ClientOptions) -> Self {
        let reconnect = options.reconnect;
        let backoff = Backoff::new(
            Duration::from_millis(reconnect.initial_interval_ms),
            Duration::from_millis(reconnect.backoff_limit_ms),
        );
        let line = Line { connection: None, failure: None, not_before: Instant::now(), backoff };
        Self::on(options, Arc::default(), Arc::new(line.into()))
    }

    /// A client for another hub of the namespace, over the same connection.
    pub fn for_hub(&self, hub: &str) -> Self {
        let options = ClientOptions { hub: hub.to_owned(), ..self.0.options.clone() };
        Self::on(options, self.0.counters.clone(), self.0.line.clone())
    }

    fn on(options: ClientOptions, counters: Arc<Counters>, line: Arc<Mutex<Line>>) -> Self {
        Self(Arc::new(Shared {
            options,
            counters,
            line,
            partition_reads: RateLimit::per_second(PARTITION_READS_PER_SECOND),
            hub_reads: RateLimit::per_second(HUB_READS_PER_SECOND),
            overflowed: Default::default(),
        }))
    }

    /// What it was made with.
    pub fn options(&self) -> &ClientOptions {
        &self.0.options
    }

    /// What it has done so far.
    pub fn counters(&self) -> &Counters {
        &self.0.counters
    }

    /// Closes the connection in good order. The next use opens another.
    pub async fn close(&self) {
        let connection = self.0.line.try_lock().ok().and_then(|mut line| line.connection.take());
        if let Some(connection) = connection {
            connection.close().await;
        }
    }

    /// The delays between attempts of one call.
    pub fn backoff(&self) -> Backoff {
        let retry = self.options().retry;
        Backoff::new(
            Duration::from_millis(retry.initial_interval_ms),
            Duration::from_millis(retry.backoff_limit_ms),
        )
    }

    /// Counts a failed attempt, and waits as long as `backoff` and the service ask.
    pub async fn wait_to_retry(&self, error: &Error, backoff: &mut Backoff) {
        let mut delay = backoff.next_delay();
        self.count_retry(error);
        if error.kind == ErrorKind::Busy {
            delay += requested_wait(&error.message);
        }
        tracing::debug!(%error, ?delay, "trying again");
        tokio::time::sleep(delay).await;
    }

    pub(crate) fn count_retry(&self, error: &Error) {
        self.counters().retries.fetch_add(1, Ordering::Relaxed);
        self.counters().throttles.fetch_add((error.kind == ErrorKind::Busy).into(), Ordering::Relaxed);
    }

    /// Whether a call that has failed `backoff.attempts()` times before should go on. A hub that
    /// never answered is more likely a wrong address than an outage, so that is said at once.
    pub fn may_retry(&self, error: &Error, backoff: &Backoff) -> bool {
        let never_reached = self.counters().connections.load(Ordering::Relaxed) == 0;
        let hopeless = never_reached && error.kind == ErrorKind::Unreachable;
        error.is_retryable() && !hopeless && backoff.attempts() < self.options().retry.limit
    }

    pub(crate) async fn retrying<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut backoff = self.backoff();
        loop {
            match attempt().await {
                Err(error) if self.may_retry(&error, &backoff) => {
                    self.wait_to_retry(&error, &mut backoff).await
                }
                result => return result,
            }
        }
    }

    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, Error> {
        let asked_at = Instant::now();
        let mut line = self.0.line.lock().await;
        if let Some(connection) =
            line.connection.as_ref().filter(|connection| !connection.liveness.is_closed())
        {
            return Ok(connection.clone());
        }
        // Everyone who waited during an attempt shares its failure.
        if let Some((_, error)) = line.failure.as_ref().filter(|(failed_at, _)| *failed_at > asked_at) {
            return Err(error.clone());
        }
        line.connection = None;
        if line.not_before > asked_at {
            tokio::time::sleep_until(line.not_before).await;
        }
        // Boxed, since every request would otherwise carry the room for it.
        match Box::pin(Connection::open(self.options())).await {
            Ok(connection) => {
                self.counters().connections.fetch_add(1, Ordering::Relaxed);
                line.backoff.reset();
                Ok(line.connection.insert(Arc::new(connection)).clone())
            }
            Err(error) => {
                line.not_before = Instant::now() + line.backoff.next_delay();
                line.failure = Some((Instant::now(), error.clone()));
                Err(error)
            }
        }
    }

    /// The connection. While the first is made, a token for `audience` is fetched into the source's cache.
    pub(crate) async fn connection_for(&self, audience: &str) -> Result<Arc<Connection>, Error> {
        if self.counters().connections.load(Ordering::Relaxed) > 0 {
            return self.connection().await;
        }
        Ok(tokio::try_join!(self.connection(), self.options().credential.token(audience))?.0)
    }

    pub(crate) fn read_limit(&self, of_partition: bool) -> &RateLimit {
        if of_partition { &self.0.partition_reads } else { &self.0.hub_reads }
    }

    /// For each address whose link overflowed, the size of event that its next link should expect.
    pub(crate) fn overflowed(&self) -> parking_lot::MutexGuard<'_, HashMap<String, usize>> {
        self.0.overflowed.lock()
    }

    /// The service's own text does not always say which name was wrong.
    pub(crate) fn name_the_entity(&self, error: Error, partition: Option<&str>) -> Error {
        let hub = &self.options().hub;
        match (error.kind, partition) {
            (ErrorKind::NoSuchPartition, Some(id)) => {
                error.context(format!("hub '{hub}' has no partition '{id}'"))
            }
            (ErrorKind::NotFound, Some(id)) => {
                error.context(format!("hub '{hub}', partition '{id}' was not found"))
            }
            (ErrorKind::NotFound, None) => error.context(format!("hub '{hub}' was not found")),
            _ => error,
        }
    }
}

/// A throttling error says "Please wait 4 seconds and try again".
fn requested_wait(message: &str) -> Duration {
    const USUAL_SECONDS: u8 = 4;
    let seconds = message.split_once("wait ").and_then(|(_, rest)| rest.split_once(" second"));
    Duration::from_secs(seconds.and_then(|(number, _)| number.parse().ok()).unwrap_or(USUAL_SECONDS).into())
}
