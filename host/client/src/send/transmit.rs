//! Gets one packed message accepted, trying again where that can help.

use std::sync::Arc;

use futures_util::future::Either;
use hubcap_net::Backoff;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::link::Answer;
use super::pace::Pace;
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

pub(super) struct Transmitter {
    client: Client,
    retry_policy: RetryPolicy,
    abandoned: CancellationToken,
    pub pace: Mutex<Pace>,
}

pub(super) enum Transmitted {
    /// `resent` says that an earlier attempt went out and got no answer.
    Accepted {
        resent: bool,
    },
    /// The hub is at its quota. The request is not stored, and should wait for a new turn.
    Throttled,
    Failed {
        error: Error,
        unanswered: bool,
    },
}

/// Whether the fault lies with the events, so that no retry can help and others are not affected.
pub(super) fn is_rejection(error: &Error, partition: Option<&str>) -> bool {
    matches!(error.kind, ErrorKind::TooLarge | ErrorKind::BadEvent)
        || (error.kind == ErrorKind::NoSuchPartition && partition.is_some())
}

impl Transmitter {
    pub fn new(client: Client, retry_policy: RetryPolicy, abandoned: CancellationToken) -> Self {
        Self { client, retry_policy, abandoned, pace: Pace::new().into() }
    }

    /// The largest message that the hub takes.
    pub async fn size_limit(&self, partition: Option<&str>) -> Result<usize, Error> {
        let mut backoff = self.client.backoff();
        loop {
            let attempt = async {
                let audience = self.client.options().audience(&self.client.options().hub);
                self.client.sender_link(&*self.client.connection_for(&audience).await?, partition).await
            };
            match attempt.await {
                Ok(link) => return Ok(link.limit),
                Err(error) => self.wait_or_give_up(error, partition, &mut backoff).await?,
            }
        }
    }

    pub async fn transmit(&self, request: &Request) -> Transmitted {
        let (mut backoff, mut unanswered, mut alone) = (self.client.backoff(), false, false);
        loop {
            let began = Instant::now();
            let Err(error) = self.attempt(request, alone, &mut unanswered).await else {
                self.pace.lock().accepted(request.message.len(), began);
                return Transmitted::Accepted { resent: unanswered };
            };
            match error.kind {
                // A hub that detaches the link for one request fails every other on it with the same error.
                ErrorKind::TooLarge if !std::mem::replace(&mut alone, true) => continue,
                ErrorKind::TooLarge | ErrorKind::BadEvent => unanswered = false,
                ErrorKind::Busy => {
                    let mut pace = self.pace.lock();
                    pace.throttled(began);
                    if pace.is_accepting() && !unanswered {
                        self.client.count_retry(&error);
                        self.report(&error);
                        return Transmitted::Throttled;
                    }
                }
                _ => {}
            }
            if let Err(error) = self.wait_or_give_up(error, request.route.partition_id(), &mut backoff).await
            {
                return Transmitted::Failed { error, unanswered };
            }
        }
    }

    fn report(&self, error: &Error) {
        if let RetryPolicy::Endless(listener) = &self.retry_policy {
            listener(error);
        }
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
            RetryPolicy::Endless(_) => {
                self.report(&error);
                true
            }
        };
        let wait = self.abandoned.run_until_cancelled(self.client.wait_to_retry(&error, backoff));
        if goes_on && wait.await.is_some() { Ok(()) } else { Err(error.clone()) }
    }
}
