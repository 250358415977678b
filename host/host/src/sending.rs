//! A stream of calls of a send function.

use std::sync::Arc;

use hubcap_client::{OutgoingBatch, Producer, Receipt, RetryPolicy};
use hubcap_sandbox::{Rendering, Splitter};

use crate::{Calls, Connector, Error, Hub, Rejection, Rendered, SendOutcome, SendStatus, Unsent};

/// An ordered stream of calls of one send function, with many requests in flight.
///
/// After a failure that is not an event's own, nothing later is sent, so order holds when the
/// caller sends the rest again through a new sender. Dropping it abandons what has not gone out.
pub struct Sender {
    connector: Connector,
    function: String,
    hub: Arc<Hub>,
    producer: Producer,
    splitter: Splitter,
}

impl Sender {
    /// The send window: how many bytes of calls are worth having submitted and not yet answered, at the moment.
    pub fn appetite(&self) -> usize {
        self.producer.window()
    }

    /// Renders `calls` and queues their events. The future that it returns says what became of them;
    /// await these to bound how much is queued.
    pub async fn submit(
        &mut self,
        calls: Calls,
    ) -> Result<impl Future<Output = SendOutcome> + Send + use<>, Error> {
        let (Self { connector, function, .. }, calls) = (&*self, &calls);
        if !Arc::ptr_eq(&connector.hub_of(function)?, &self.hub) {
            return Err(Error::invalid(format!(
                "the connection of function '{function}' has changed; start a new sender"
            )));
        }
        let rendering = Rendering { function: &self.function, calls };
        let rendered = rendering.render(&self.connector.0.history, &mut self.splitter).await?;
        let submit = |events: OutgoingBatch| {
            let origins: Vec<u32> = events.iter().map(|event| event.origin).collect();
            (self.producer.submit(events), origins)
        };
        Ok(gather(rendered.events.into_iter().map(submit).collect(), rendered.rejections))
    }
}

async fn gather(receipts: Vec<(Receipt, Vec<u32>)>, rejections: Vec<Rejection>) -> SendOutcome {
    let rejected = |Rejection { index, reason, .. }| Unsent {
        call: index,
        event: None,
        status: SendStatus::Rejected,
        reason: reason.to_string(),
        error: None,
    };
    let mut outcome =
        SendOutcome { unsent: rejections.into_iter().map(rejected).collect(), ..SendOutcome::default() };
    for (receipt, origins) in receipts {
        let report = receipt.await;
        outcome.sent += report.sent;
        outcome.resent += report.resent;
        outcome.unsent.extend(report.failures.into_iter().map(|failure| Unsent {
            call: failure.origin as usize,
            event: Some(
                failure.index.saturating_sub(origins.partition_point(|origin| *origin < failure.origin)),
            ),
            status: failure.status,
            reason: failure.error.message.clone(),
            error: Some(hubcap_client::Error::clone(&failure.error).into()),
        }));
    }
    outcome.unsent.sort_by_key(|unsent| unsent.call);
    outcome
}

impl Connector {
    /// Starts a stream of calls of a `send_event` or `send_batch` function.
    pub fn sender(&self, function: &str) -> Result<Sender, Error> {
        let hub = self.hub_of(function)?;
        let producer = hub.client.producer(RetryPolicy::Limited);
        Ok(Sender {
            connector: self.clone(),
            function: function.to_owned(),
            hub,
            producer,
            splitter: Splitter::default(),
        })
    }

    /// The events that `calls` would send. It connects to nothing.
    pub async fn render(&self, function: &str, calls: &Calls) -> Result<Rendered, Error> {
        self.enabled(&self.version(), function)?;
        Rendering { function, calls }.render(&self.0.history, &mut Splitter::default()).await
    }
}
