//! Received events, as the bytes that arrived and an index into them.

use std::sync::Arc;

use hubcap_amqp::message::{lookup, section};
use hubcap_amqp::table::Received;
use hubcap_amqp::{Event, Events, code};

use super::chunk::Chunk;
use super::link::Link;
use crate::sessions::Session;

/// Consecutive events of one partition. Until it is dropped, it counts against the memory budget.
#[derive(Default)]
pub struct EventBatch {
    chunk: Chunk,
    charged: Option<(Arc<Session<Link>>, usize)>,
}

impl EventBatch {
    pub(super) fn charged_to(chunk: Chunk, session: Arc<Session<Link>>) -> Self {
        Self { charged: Some((session, chunk.weight())), chunk }
    }

    /// Indexes encoded AMQP messages, such as those of dead letters.
    pub fn from_messages<'a>(messages: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut batch = Self::default();
        messages.into_iter().for_each(|message| batch.chunk.push(message));
        batch
    }

    /// A copy of some events, which counts against no budget.
    pub fn excerpt(&self, range: std::ops::Range<usize>) -> Self {
        let rows = self.rows().get(range).unwrap_or_default();
        let mut excerpt = Self::from_messages(rows.iter().map(|row| row.message.of(self.data())));
        for (copy, row) in excerpt.rows_mut().iter_mut().zip(rows) {
            copy.set_sequence_number(row.sequence_number());
        }
        excerpt
    }

    /// The buffer that [`rows`](Self::rows) point into.
    pub fn data(&self) -> &[u8] {
        &self.chunk.data
    }

    /// The events, read in place.
    pub fn view(&self) -> Events<'_> {
        Events { data: self.data(), rows: self.rows() }
    }

    /// One row per event.
    pub fn rows(&self) -> &[Received] {
        &self.chunk.rows
    }

    /// The rows, to give a position to a message that came without one.
    pub fn rows_mut(&mut self) -> &mut [Received] {
        &mut self.chunk.rows
    }

    /// The sequence number and enqueued time of the partition's newest event, if the receiver asked for them.
    pub fn partition_end(&self) -> Option<(i64, i64)> {
        let annotations = section(self.iter().next_back()?.message(), code::DELIVERY_ANNOTATIONS)?;
        let number = |name: &[u8]| lookup(annotations, name)?.integer();
        number(b"last_enqueued_sequence_number").zip(number(b"last_enqueued_time_utc"))
    }

    /// How many events there are.
    pub fn len(&self) -> usize {
        self.chunk.rows.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.chunk.rows.is_empty()
    }

    /// Keeps only the first `count` events.
    pub fn truncate(&mut self, count: usize) {
        self.chunk.rows.truncate(count);
    }

    /// The event at `index`.
    pub fn get(&self, index: usize) -> Option<Event<'_>> {
        self.view().get(index)
    }

    /// The events in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Event<'_>> + ExactSizeIterator {
        self.view().iter()
    }
}

impl Drop for EventBatch {
    fn drop(&mut self) {
        if let Some((session, weight)) = &self.charged {
            session.with(|link, out| link.release(*weight, &mut out.bytes));
        }
    }
}

impl std::fmt::Debug for EventBatch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("EventBatch").field("events", &self.len()).finish_non_exhaustive()
    }
}
