//! Where events come from.

use async_trait::async_trait;
use hubcap_client::{Client, Error, EventBatch, HubInfo, PartitionInfo, Position, ReceiveOptions, Receiver};
use hubcap_net::Backoff;

/// One consumer group of one hub.
#[async_trait]
pub trait EventSource: Send + Sync + 'static {
    /// The hub's partitions and creation time.
    async fn hub_info(&self) -> Result<HubInfo, Error>;

    /// Where a partition begins and ends.
    async fn partition_info(&self, id: &str) -> Result<PartitionInfo, Error>;

    /// Does ahead of time what the first link would wait for. A failure shows when that link is opened.
    async fn prepare(&self) {}

    /// Makes one attempt to open a link. With `reports_end`, batches say where the partition ends.
    async fn receiver(
        &self,
        id: &str,
        from: &Position,
        reports_end: bool,
    ) -> Result<Box<dyn EventReceiver>, Error>;

    /// The delays between attempts.
    fn backoff(&self) -> Backoff;

    /// Whether a reader that does not wait out outages should try again.
    fn may_retry(&self, error: &Error, backoff: &Backoff) -> bool;

    /// Waits as long as `backoff` and the service ask.
    async fn wait_to_retry(&self, error: &Error, backoff: &mut Backoff);
}

/// An open link to one partition.
#[async_trait]
pub trait EventReceiver: Send + Sync {
    /// The next events, in order. Cancelling this loses nothing.
    async fn next_batch(&mut self) -> Result<EventBatch, Error>;

    /// A count that moves whenever bytes arrive.
    fn frames_received(&self) -> u32;

    /// Whether it waits for the processor, and not for the hub.
    fn is_backed_up(&self) -> bool;

    /// Asks the hub to say if it has nothing to deliver.
    fn drain(&self);

    /// Whether the hub has said so.
    fn is_drained(&self) -> bool;

    /// Detaches, and waits until the hub has let go.
    async fn close(self: Box<Self>);
}

/// Azure Event Hubs.
pub struct EventHub {
    /// The connection.
    pub client: Client,
    /// How to read each partition.
    pub options: ReceiveOptions,
}

#[async_trait]
impl EventSource for EventHub {
    async fn hub_info(&self) -> Result<HubInfo, Error> {
        self.client.hub_info().await
    }

    async fn partition_info(&self, id: &str) -> Result<PartitionInfo, Error> {
        self.client.partition_info(id).await
    }

    async fn prepare(&self) {
        let _ = self.client.authorize(&self.options.group).await;
    }

    async fn receiver(
        &self,
        id: &str,
        from: &Position,
        reports_end: bool,
    ) -> Result<Box<dyn EventReceiver>, Error> {
        let options = ReceiveOptions { reports_end, ..self.options.clone() };
        Ok(Box::new(self.client.receiver(id, from, &options).await?))
    }

    fn backoff(&self) -> Backoff {
        self.client.backoff()
    }

    fn may_retry(&self, error: &Error, backoff: &Backoff) -> bool {
        self.client.may_retry(error, backoff)
    }

    async fn wait_to_retry(&self, error: &Error, backoff: &mut Backoff) {
        self.client.wait_to_retry(error, backoff).await;
    }
}

#[async_trait]
impl EventReceiver for Receiver {
    async fn next_batch(&mut self) -> Result<EventBatch, Error> {
        Receiver::next_batch(self).await
    }

    fn frames_received(&self) -> u32 {
        Receiver::frames_received(self)
    }

    fn is_backed_up(&self) -> bool {
        self.is_held_back() || self.buffered() > 0
    }

    fn drain(&self) {
        Receiver::drain(self);
    }

    fn is_drained(&self) -> bool {
        Receiver::is_drained(self)
    }

    async fn close(self: Box<Self>) {
        Receiver::close(*self).await;
    }
}
