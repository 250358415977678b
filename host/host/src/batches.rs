//! A consumer as a stream of batches that the caller acknowledges.

use std::sync::Arc;

use hubcap_processor::{Delivery, Destination, DestinationMap, Stream, Writer};
use tokio::sync::mpsc;

use crate::{Connector, ConsumeOptions, Consumer, Error, Event, Format, Reason, Source};

/// The batches of every partition that this instance owns. Each partition's come in order.
pub struct Batches {
    consumer: Consumer,
    batches: mpsc::UnboundedReceiver<Batch>,
    _function: Arc<String>,
}

/// Consecutive events of one partition, and their records.
///
/// Dropping it without [`ack`](Self::ack) makes the partition start again from its last
/// acknowledged event. Reading slows down while batches are held.
#[must_use = "a batch that is not acknowledged is delivered again"]
pub struct Batch {
    partition: Arc<str>,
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
            ToCaller { batches: sender, partition: "".into(), window_bytes: options.unacknowledged_bytes };
        let destinations =
            DestinationMap::from([(function.to_owned(), Arc::new(caller) as Arc<dyn Destination>)]);
        let consumer =
            self.consumer(Source::Function(function.to_owned(), format), Arc::new(destinations), options)?;
        let (function, mut streams) = (Arc::new(function.to_owned()), self.0.streams.lock());
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&function));
        Ok(Batches { consumer, batches, _function: function })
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
                outcome = self.consumer.finished() => return outcome.map(|()| None),
            }
        }
    }

    /// The consumer behind it, for its status.
    pub fn consumer(&self) -> &Consumer {
        &self.consumer
    }

    /// Stops, writes the checkpoints of what was acknowledged, and releases the partitions.
    pub async fn close(self) -> Result<(), Error> {
        self.consumer.stop();
        drop(self.batches);
        self.consumer.finished().await
    }
}

impl Batch {
    /// The partition's id.
    pub fn partition_id(&self) -> &str {
        &self.partition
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
    partition: Arc<str>,
}

impl Destination for ToCaller {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(Self { batches: self.batches.clone(), partition: stream.context.partition.into(), ..*self })
    }

    fn window_bytes(&self) -> usize {
        self.window_bytes
    }
}

impl Writer for ToCaller {
    fn write(&mut self, delivery: Delivery) {
        let _ = self.batches.send(Batch { partition: self.partition.clone(), delivery });
    }
}
