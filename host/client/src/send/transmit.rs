//! Gets one packed message accepted, trying again where that can help.

use std::sync::Arc;

use fe2o3_amqp_types::messaging::Outcome;
use hubcap_net::Backoff;
use tokio_util::sync::CancellationToken;

use super::pack::Request;
use crate::{Client, Error, ErrorKind};

/// How long a producer goes on trying.
#[derive(Clone)]
pub enum Patience {
    /// Up to the retry limit, and only for faults that can pass.
    Limited,
    /// Until the producer is dropped, for every fault but one in the event itself.
    /// The function hears of each failed attempt, and gets `None` when one succeeds after that.
    Endless(Listener),
}

type Listener = Arc<dyn Fn(Option<&Error>) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Transmitter {
    pub client: Client,
    pub patience: Patience,
    pub abandoned: CancellationToken,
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
        let (mut backoff, mut unanswered) = (self.client.backoff(), false);
        let result = loop {
            let Err(error) = self.attempt(request, &mut unanswered).await else { break Ok(()) };
            if let Err(error) = self.wait_or_give_up(error, request.route.partition_id(), &mut backoff).await
            {
                break Err(error);
            }
        };
        if let Patience::Endless(report) = &self.patience {
            report(None);
        }
        Transmitted { result, unanswered }
    }

    async fn attempt(&self, request: &Request, unanswered: &mut bool) -> Result<(), Error> {
        let connection = self.client.connection().await?;
        let link = self.client.sender_link(&connection, request.route.partition_id()).await?;
        let mut went_out = false;
        let exchange = async {
            let delivery = link.sender.lock().await.send_batchable_ref(&request.message).await?;
            went_out = true;
            Ok(delivery.await?)
        };
        match connection.bounded(exchange).await {
            Ok(Outcome::Accepted(_)) => Ok(()),
            Ok(Outcome::Rejected(rejected)) => {
                let error = rejected.error.map(Error::from);
                let error =
                    error.unwrap_or_else(|| Error::new(ErrorKind::Refused, "the hub rejected the events"));
                // The service's own timeouts and faults do not say whether it had stored the events.
                *unanswered |= error.kind == ErrorKind::Interrupted;
                if error.kind == ErrorKind::Unauthorized {
                    self.client.retire(&connection, &link).await;
                }
                Err(error)
            }
            Ok(_) => Err(Error::interrupted("the hub gave the events back")),
            Err(error) => {
                *unanswered |= went_out && error.kind != ErrorKind::TooLarge;
                self.client.retire(&connection, &link).await;
                Err(error)
            }
        }
    }

    async fn wait_or_give_up(
        &self,
        error: Error,
        partition: Option<&str>,
        backoff: &mut Backoff,
    ) -> Result<(), Error> {
        let goes_on = match &self.patience {
            _ if is_rejection(&error, partition) => false,
            // A link that outlived its token, or its key, deserves one try with a fresh one.
            Patience::Limited if error.kind == ErrorKind::Unauthorized => backoff.attempts() == 0,
            Patience::Limited => self.client.may_retry(&error, backoff),
            Patience::Endless(report) => {
                report(Some(&error));
                true
            }
        };
        let wait = self.abandoned.run_until_cancelled(self.client.wait_to_retry(&error, backoff));
        if goes_on && wait.await.is_some() { Ok(()) } else { Err(error.clone()) }
    }
}
