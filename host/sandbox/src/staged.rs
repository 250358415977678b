//! The sends that a call asked for, which take effect only if it succeeds.

use hubcap_amqp::Events;
use hubcap_amqp::table::Outgoing;
use hubcap_bindings::{amqp, types};
use hubcap_client::OutgoingBatch;
use hubcap_error::Fault;
use hubcap_json::Span;

/// The arguments of one `amqp.send`.
pub(crate) struct StagedSend {
    pub connection: String,
    pub data: Vec<u8>,
    pub events: Vec<amqp::OutgoingEvent>,
}

#[inline]
pub(crate) fn span(types::Span { start, length }: types::Span) -> Span {
    Span { start, len: length }
}

impl StagedSend {
    /// Checks every range, and encodes the metadata. `consumed` are the events that the origins stand for, if any.
    pub fn encode(self, consumed: Option<Events<'_>>) -> Result<OutgoingBatch, Fault> {
        let (mut data, mut header) = (self.data, Vec::new());
        let mut rows = Vec::with_capacity(self.events.len());
        // Neighbours mostly share their metadata, which is then encoded once.
        let mut previous = (Span::EMPTY, None, Span::EMPTY);
        for event in self.events {
            let metadata = span(event.metadata);
            let origin = consumed.and_then(|events| events.get(event.origin as usize));
            // Comparing empty slices can cost a slow fault in `memcmp`.
            let ids = origin.map(|origin| origin.properties()).filter(|ids| !ids.is_empty());
            if !metadata.is_empty() && (metadata, ids) != (previous.0, previous.1) {
                let json =
                    metadata.get(&data).ok_or_else(|| Fault::contract("a range lies outside the buffer"))?;
                header.clear();
                hubcap_records::write_header(&mut header, json, origin).map_err(|_| {
                    Fault::contract("an event to send has metadata that Event Hubs does not take")
                })?;
                previous = (metadata, ids, Span::append(&mut data, &header));
            }
            rows.push(Outgoing {
                origin: event.origin,
                body: span(event.body),
                key: span(event.partition_key),
                partition: span(event.partition_id),
                header: if metadata.is_empty() { Span::EMPTY } else { previous.2 },
            });
        }
        OutgoingBatch::new(data, rows).map_err(|error| Fault::Contract(error.message))
    }
}
