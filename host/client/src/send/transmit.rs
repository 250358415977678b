//! Gets one packed message accepted, trying again where that can help.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::future::Either;
use hubcap_net::Backoff;
use tokio_util::sync::CancellationToken;

use super::link::Answer;
use super::pack::Request;
use crate::{Client, Error, ErrorKind};

/// How long a producer goes on trying.
#[derive(Clone)]
pub enum RetryPolicy {
    /// Up to the retry limit, and only for retryable errors.
    Limited,
    /// Until the producer is dropped, for every fault but one in the event itself. Events with no key
    /// keep their order too.
    /// The function hears of each failed attempt.
    Endless(Listener),
}

type Listener = Arc<dyn Fn(&Error) + Send + Sync>;

/// Bytes in flight are sized to keep up this rate over the shortest round trip seen. More would only
/// push them out of the processor's cache.
const BYTES_PER_MICROSECOND: usize = 200;
const FEWEST_BYTES_IN_FLIGHT: usize = 512 << 10;
const MOST_BYTES_IN_FLIGHT: usize = 8 << 20;

pub(super) struct Transmitter {
    client: Client,
    retry_policy: RetryPolicy,
    abandoned: CancellationToken,
    /// Halves when the hub is busy, and grows again with each request that it accepts.
    byte_allowance: AtomicUsize,
    shortest_round_trip_micros: AtomicUsize,
    accepted_requests: AtomicUsize,
}

pub(super) struct Transmitted {
    pub result: Result<(), Error>,
    /// Whether an attempt went out and got no answer.
    pub unanswered: bool,
}

/// Whether the fault lies with the events, so that no retry can help and others are not affected.
pub(super) fn is_rejection(error: &Error, partition: Option<&str>) -> bool {
    error.kind == ErrorKind::TooLarge || (error.kind == ErrorKind::NoSuchPartition && partition.is_some())
}

impl Transmitter {
    pub fn new(client: Client, retry_policy: RetryPolicy, abandoned: CancellationToken) -> Self {
        let (byte_allowance, accepted_requests) = (FEWEST_BYTES_IN_FLIGHT.into(), 0.into());
        Self {
            client,
            retry_policy,
            abandoned,
            byte_allowance,
            accepted_requests,
            shortest_round_trip_micros: usize::MAX.into(),
        }
    }

    pub fn byte_allowance(&self) -> usize {
        self.byte_allowance.load(Relaxed)
    }

    /// The largest message that the hub takes.
    pub async fn size_limit(&self, partition: Option<&str>) -> Result<usize, Error> {
        let mut backoff = self.client.backoff();
        loop {
            let attempt =
                async { self.client.sender_link(&*self.client.connection().await?, partition).await };
            match attempt.await {
                Ok(link) => return Ok(link.limit),
                Err(error) => self.wait_or_give_up(error, partition, &mut backoff).await?,
            }
        }
    }

    pub async fn transmit(&self, request: &Request) -> Transmitted {
        let (mut backoff, mut unanswered, mut alone) = (self.client.backoff(), false, false);
        let mut accepted_before = self.accepted_requests.load(Relaxed);
        let result = loop {
            let began = Instant::now();
            let Err(error) = self.attempt(request, alone, &mut unanswered).await else {
                self.note_accepted(request.message.len(), began.elapsed());
                break Ok(());
            };
            match error.kind {
                // A hub that detaches the link for one request fails every other on it with the same error.
                ErrorKind::TooLarge if !std::mem::replace(&mut alone, true) => continue,
                ErrorKind::TooLarge => unanswered = false,
                ErrorKind::Busy => {
                    self.byte_allowance.store(self.byte_allowance() / 2 + 1, Relaxed);
                    // A hub that is taking other requests is at its quota, and this one's turn will come.
                    let accepted = self.accepted_requests.load(Relaxed);
                    if std::mem::replace(&mut accepted_before, accepted) != accepted {
                        backoff.reset();
                    }
                }
                _ => {}
            }
            if let Err(error) = self.wait_or_give_up(error, request.route.partition_id(), &mut backoff).await
            {
                break Err(error);
            }
        };

        Transmitted { result, unanswered }
    }

    fn note_accepted(&self, bytes: usize, took: Duration) {
        self.accepted_requests.fetch_add(1, Relaxed);
        let micros = took.as_micros() as usize;
        let shortest = self.shortest_round_trip_micros.fetch_min(micros, Relaxed).min(micros);
        let useful = (shortest * BYTES_PER_MICROSECOND).clamp(FEWEST_BYTES_IN_FLIGHT, MOST_BYTES_IN_FLIGHT);
        self.byte_allowance.store((self.byte_allowance() + bytes).min(useful), Relaxed);
    }

    async fn attempt(&self, request: &Request, alone: bool, unanswered: &mut bool) -> Result<(), Error> {
        let connection = self.client.connection().await?;
        let _permit = match alone {
            true => Either::Left(connection.sending.write().await),
            false => Either::Right(connection.sending.read().await),
        };
        let link = self.client.sender_link(&connection, request.route.partition_id()).await?;
        match link.deliver(&connection, request, &self.abandoned).await {
            Answer::Accepted => Ok(()),
            Answer::Rejected(error) => {
                // The service's own timeouts and faults do not say whether it had stored the events.
                *unanswered |= error.kind == ErrorKind::Interrupted;
                if error.kind == ErrorKind::Unauthorized {
                    connection.retire(&link).await;
                }
                Err(error)
            }
            Answer::Released => Err(Error::interrupted("the hub gave the events back")),
            Answer::Lost { cause, went_out } => {
                *unanswered |= went_out;
                connection.retire(&link).await;
                Err(cause)
            }
        }
    }

    async fn wait_or_give_up(
        &self,
        error: Error,
        partition: Option<&str>,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        let goes_on = match &self.retry_policy {
            _ if is_rejection(&error, partition) || self.abandoned.is_cancelled() => false,
            // A link that outlived its token, or its key, deserves one try with a fresh one.
            RetryPolicy::Limited if error.kind == ErrorKind::Unauthorized => backoff.attempts() == 0,
            RetryPolicy::Limited => self.client.may_retry(&error, backoff),
            RetryPolicy::Endless(report) => {
                report(&error);
                true
            }
        };
        let wait = self.abandoned.run_until_cancelled(self.client.wait_to_retry(&error, backoff));
        if goes_on && wait.await.is_some() { Ok(()) } else { Err(error.clone()) }
    }
}
