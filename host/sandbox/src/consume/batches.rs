//! A consumer as a stream of batches that the caller acknowledges.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot};

use super::{
    Abandoned, Confirmation, ConsumeOptions, Consumer, Delivery, Health, PartitionSink, Place, Refusal, Sink,
};
use crate::{Connector, Error, Event, Format, Lane, Source};

/// The batches of every partition that this instance owns. Each partition's come in order.
pub struct Batches {
    consumer: Consumer,
    batches: mpsc::UnboundedReceiver<Batch>,
}

/// Consecutive events of one partition, and their records.
///
/// Dropping it without [`ack`](Self::ack) makes the partition start again from its last
/// acknowledged event. Reading slows down while batches are held.
#[must_use = "a batch that is not acknowledged is delivered again"]
pub struct Batch {
    partition: Arc<str>,
    delivery: Delivery,
    refusals: Vec<Refusal>,
    ack: oneshot::Sender<Vec<Refusal>>,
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
        let sink = Arc::new(ToCaller {
            batches: sender,
            partition: "".into(),
            window_bytes: options.unacknowledged_bytes,
        });
        Ok(Batches {
            consumer: self.consumer(Source::Function(function.to_owned(), format), sink, options)?,
            batches,
        })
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
                    if !batch.ack.is_closed() {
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
        self.lane().into_iter().flat_map(Lane::records).map(|(_, record)| record)
    }

    /// All the records as one buffer.
    pub fn bytes(&self) -> &[u8] {
        self.lane().map(Lane::data).unwrap_or_default()
    }

    /// The event behind each record, as the hub delivered it.
    pub fn events(&self) -> impl Iterator<Item = Event<'_>> {
        self.lane()
            .into_iter()
            .flat_map(Lane::records)
            .filter_map(|(index, _)| self.delivery.events.get(index))
    }

    /// The events that the connector rejected, and why. They become dead letters.
    pub fn rejected(&self) -> impl Iterator<Item = (Event<'_>, &str)> {
        let rejections = self.delivery.shaped.rejections.iter();
        rejections.filter_map(|rejection| {
            Some((self.delivery.events.get(rejection.index)?, rejection.reason.as_str()))
        })
    }

    /// Makes a dead letter of the event behind the record at this index, once the batch is acknowledged.
    pub fn reject(&mut self, record: usize, reason: impl Into<String>) {
        let event = self.lane().and_then(|lane| lane.records().nth(record)).map(|(event, _)| event);
        self.refusals.extend(event.map(|event| Refusal::of(event, reason)));
    }

    /// Says that the records are safe, so that the checkpoint may pass them.
    pub fn ack(self) {
        let _ = self.ack.send(self.refusals);
    }

    fn lane(&self) -> Option<&Lane> {
        self.delivery.shaped.lanes.first()
    }
}

struct ToCaller {
    batches: mpsc::UnboundedSender<Batch>,
    window_bytes: usize,
    partition: Arc<str>,
}

impl Sink for ToCaller {
    fn window_bytes(&self) -> usize {
        self.window_bytes
    }

    fn open(&self, place: Place, _: Health) -> Box<dyn PartitionSink> {
        Box::new(Self { batches: self.batches.clone(), partition: place.partition.into(), ..*self })
    }
}

impl PartitionSink for ToCaller {
    fn deliver(&mut self, delivery: Delivery) -> Confirmation {
        let (ack, acked) = oneshot::channel();
        let _ = self.batches.send(Batch {
            partition: self.partition.clone(),
            delivery,
            refusals: Vec::new(),
            ack,
        });
        acked.map(|acked| acked.map_err(|_| Abandoned)).boxed()
    }
}
