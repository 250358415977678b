//! Delivery to another hub: the `event_hub` destination, and a pipeline's send functions.

use std::sync::Arc;

use hubcap_client::{Client, ErrorKind, OutgoingBatch, Producer, Receipt, RetryPolicy, SendStatus};
use hubcap_error::{Error, Reason};
use hubcap_processor::{Ack, Delivery, Destination, Stream, Writer};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

/// Sends to the hub of `client`, for as long as it takes.
pub fn to_hub(client: &Client) -> Arc<dyn Destination> {
    Arc::new(ToHub(client.clone()))
}

struct ToHub(Client);

struct HubWriter {
    producer: Producer,
    receipts: mpsc::UnboundedSender<(Receipt, Ack)>,
    _acknowledging: AbortOnDropHandle<()>,
}

impl Destination for ToHub {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        let policy = RetryPolicy::Endless(Arc::new(move |error| match error.kind {
            ErrorKind::Quota => stream.failed(&Error::retry(error)),
            _ => stream.failed(&error.clone().into()),
        }));
        let (receipts, queue) = mpsc::unbounded_channel();
        let _acknowledging = AbortOnDropHandle::new(tokio::spawn(acknowledge(queue)));
        Box::new(HubWriter { producer: self.0.producer(policy), receipts, _acknowledging })
    }
}

async fn acknowledge(mut queue: mpsc::UnboundedReceiver<(Receipt, Ack)>) {
    while let Some((receipt, ack)) = queue.recv().await {
        let failures = receipt.await.failures;
        if failures.iter().all(|failure| failure.status == SendStatus::Rejected) {
            for failure in failures {
                ack.refuse(
                    failure.origin as usize,
                    Reason::private(&failure.error.message, "the hub refused it"),
                );
            }
            ack.confirm();
        }
    }
}

impl Writer for HubWriter {
    fn write(&mut self, Delivery { events, output, ack, .. }: Delivery) {
        let (records, mut previous) = (&output.records, None);
        let copies = records.iter().enumerate().filter_map(|(position, (index, _))| {
            // An event that no step changed goes once, however many records stand for it.
            let is_repeat = records.amended(position).is_none() && previous.replace(index) == Some(index);
            Some((index as u32, records.event(position, events.view()).filter(|_| !is_repeat)?))
        });
        let batch = output.sends.clone().unwrap_or_else(|| OutgoingBatch::copies(copies).into());
        let _ = self.receipts.send((self.producer.submit(batch), ack));
    }
}
