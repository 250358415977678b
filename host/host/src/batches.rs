//! A consumer as a stream of batches that the caller acknowledges.

use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use hubcap_processor::{Delivery, Destination, DestinationMap, PartitionContext, Stream, Writer};
use tokio::sync::mpsc;

use crate::{Connector, ConsumeOptions, Consumer, Error, Event, Format, Reason, Source};

/// The batches of every partition that this instance owns. Each partition's come in order.
pub struct Batches {
    consumer: Consumer,
    /// Those of the second and later `event_hubs`.
    others: Vec<Consumer>,
    batches: mpsc::UnboundedReceiver<Batch>,
    _function: Arc<String>,
}

/// Consecutive events of one partition, and their records.
///
/// Dropping it without [`ack`](Self::ack) makes the partition start again from its last
/// acknowledged event. Reading slows down while batches are held.
#[must_use = "a batch that is not acknowledged is delivered again"]
pub struct Batch {
    context: Arc<PartitionContext>,
    delivery: Delivery,
}

impl Connector {
    /// Runs a `consume` function from its checkpoints, until the stream is closed.
    pub async fn consume(&self, function: &str, format: Format) -> Result<Batches, Error> {
        self.consume_with(function, format, ConsumeOptions::default()).await
    }

    /// Like [`consume`](Self::consume), with options.
    pub async fn consume_with(
        &self,
        function: &str,
        format: Format,
        options: ConsumeOptions,
    ) -> Result<Batches, Error> {
        let (sender, batches) = mpsc::unbounded_channel();
        let caller =
            ToCaller { batches: sender, context: Arc::default(), window_bytes: options.unacknowledged_bytes };
        let destinations =
            DestinationMap::from([(function.to_owned(), Arc::new(caller) as Arc<dyn Destination>)]);
        let sources = Source::Function(function.to_owned(), format).by_hub(&self.settings());
        let start = |source| self.consumer(source, Arc::new(destinations.clone()), options.clone());
        let mut others: Vec<_> = sources.into_iter().map(start).collect::<Result<_, _>>()?;
        // A configuration with an empty `event_hubs` is refused.
        let consumer = others.remove(0);
        let (function, mut streams) = (Arc::new(function.to_owned()), self.0.streams.lock());
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&function));
        Ok(Batches { consumer, others, batches, _function: function })
    }
}

impl Batches {
    /// The next batch, or `None` once the consumer has ended well. Cancelling this loses nothing.
    pub async fn next(&mut self) -> Result<Option<Batch>, Error> {
        loop {
            tokio::select! {
                biased;
                Some(batch) = self.batches.recv() => {
                    // Otherwise its partition has moved to another instance, or started again.
                    if batch.delivery.ack.output().is_some() {
                        return Ok(Some(batch));
                    }
                }
                outcome = try_join_all(self.others.iter().chain([&self.consumer]).map(Consumer::finished)) => {
                    return outcome.map(|_| None);
                }
            }
        }
    }

    /// The consumer behind it, for its status. With `event_hubs`, it is that of the first hub.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// The consumer of each hub.
    pub fn consumers(&self) -> impl Iterator<Item = &Consumer> {
        std::iter::once(&self.consumer).chain(&self.others)
    }

    /// Stops, writes the checkpoints of what was acknowledged, and releases the partitions.
    pub async fn close(self) -> Result<(), Error> {
        let consumers: Vec<_> = self.consumers().cloned().collect();
        consumers.iter().for_each(Consumer::stop);
        drop(self.batches);
        join_all(consumers.iter().map(Consumer::finished)).await.into_iter().collect()
    }
}

impl Batch {
    /// The hub's name.
    pub fn event_hub(&self) -> &str {
        &self.context.scope.hub
    }

    /// The partition's id.
    pub fn partition_id(&self) -> &str {
        &self.context.partition
    }

    /// Each record, in the format that was asked for. A JSON record ends in a line feed.
    pub fn records(&self) -> impl Iterator<Item = &[u8]> {
        self.delivery.output.records.iter().map(|(_, record)| record)
    }

    /// All the records as one buffer.
    pub fn bytes(&self) -> &[u8] {
        self.delivery.output.records.data()
    }

    /// The event behind each record, as the hub delivered it.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.delivery.output.records.iter().filter_map(|(index, _)| self.delivery.events.get(index))
    }

    /// The events that the connector rejected, and why. They become dead letters.
    pub fn rejected(&self) -> impl Iterator<Item = (Event<'_>, &str)> {
        let rejections = self.delivery.rejections.iter();
        rejections
            .filter_map(|rejection| Some((self.delivery.events.get(rejection.index)?, &*rejection.reason)))
    }

    /// Makes a dead letter of the event behind the record at this index, once the batch is acknowledged.
    pub fn reject(&mut self, record: usize, reason: impl Into<String>) {
        if let Some(event) = self.delivery.output.records.event_index(record) {
            self.delivery.ack.refuse(event, Reason::private(reason, "the caller rejected it"));
        }
    }

    /// Says that the records are safe, so that the checkpoint may pass them.
    pub fn ack(self) {
        self.delivery.ack.confirm();
    }
}

struct ToCaller {
    batches: mpsc::UnboundedSender<Batch>,
    window_bytes: usize,
    context: Arc<PartitionContext>,
}

impl Destination for ToCaller {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(Self { batches: self.batches.clone(), context: stream.context.into(), ..*self })
    }

    fn window_bytes(&self) -> usize {
        self.window_bytes
    }
}

impl Writer for ToCaller {
    fn write(&mut self, delivery: Delivery) {
        let _ = self.batches.send(Batch { context: self.context.clone(), delivery });
    }
}
