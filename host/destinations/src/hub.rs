//! Delivery to another hub.

use std::sync::Arc;

use futures_util::FutureExt;
use hubcap_host::client::{Client, ErrorKind, OutgoingBatch, Patience, Producer};
use hubcap_host::{Abandoned, Confirmation, Fate};

use crate::{Destination, Records, Stream, Writer};

/// Sends one partition's events to a hub, for as long as it takes.
pub struct Forwarder {
    producer: Producer,
    stream: Stream,
}

impl Forwarder {
    /// Begins a stream to the hub of `client`.
    pub fn new(client: &Client, stream: Stream) -> Self {
        let reporter = stream.clone();
        let patience = Patience::Endless(Arc::new(move |error| match error {
            None => reporter.recovered(),
            Some(error) if error.can_pass() || error.kind == ErrorKind::Quota => reporter.failing(error),
            Some(error) => reporter.paused(error),
        }));
        Self { producer: client.producer(patience), stream }
    }

    /// Queues `events`, whose origins are the indexes of the events that were read.
    pub fn send(&self, events: OutgoingBatch) -> Confirmation {
        let (receipt, stream) = (self.producer.submit(events), self.stream.clone());
        let judge = move |failure: hubcap_host::client::Failure| match failure.fate {
            Fate::Rejected => Ok(stream.refusal(failure.origin as usize, failure.error)),
            Fate::NotSent | Fate::Unknown => Err(Abandoned),
        };
        receipt.map(move |report| report.failures.into_iter().map(judge).collect()).boxed()
    }
}

/// The `event_hub` destination.
pub(crate) struct Copy(pub Client);

impl Destination for Copy {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(Forwarder::new(&self.0, stream))
    }
}

impl Writer for Forwarder {
    fn write(&mut self, Records { events, lane }: Records) -> Confirmation {
        let mut previous = None;
        let copies = lane.records().enumerate().filter_map(|(place, (index, _))| {
            // An event that no step changed goes once, however many records stand for it.
            let is_repeat = lane.amended(place).is_none() && previous.replace(index) == Some(index);
            Some((index as u32, lane.event(place, &events).filter(|_| !is_repeat)?))
        });
        self.send(OutgoingBatch::copies(copies))
    }
}
