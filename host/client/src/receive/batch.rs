//! Received events, as the bytes that arrived and an index into them.

use std::sync::Arc;

use hubcap_wire::table::Received;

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

    /// One row per event.
    pub fn rows(&self) -> &[Received] {
        &self.chunk.rows
    }

    /// The rows, to give a position to a message that came without one.
    pub fn rows_mut(&mut self) -> &mut [Received] {
        &mut self.chunk.rows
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
        self.rows().get(index).map(|row| Event { data: self.data(), row })
    }

    /// The events in order.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = Event<'_>> + ExactSizeIterator {
        self.rows().iter().map(|row| Event { data: self.data(), row })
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

/// One event of an [`EventBatch`].
#[derive(Clone, Copy)]
pub struct Event<'a> {
    data: &'a [u8],
    row: &'a Received,
}

impl<'a> Event<'a> {
    /// Its place in the partition.
    #[inline]
    pub fn sequence_number(&self) -> i64 {
        self.row.sequence_number()
    }

    /// Its opaque offset.
    #[inline]
    pub fn offset(&self) -> &'a str {
        str::from_utf8(self.row.offset.of(self.data)).unwrap_or_default()
    }

    /// When the hub stored it, in Unix milliseconds.
    #[inline]
    pub fn enqueued_time(&self) -> i64 {
        self.row.enqueued_time()
    }

    /// The key that it was routed by.
    #[inline]
    pub fn partition_key(&self) -> Option<&'a str> {
        str::from_utf8(self.row.key.of(self.data)).ok().filter(|key| !key.is_empty())
    }

    /// Its body. Where that is not plain bytes or text, the encoded AMQP sections.
    #[inline]
    pub fn body(&self) -> &'a [u8] {
        self.row.body.of(self.data)
    }

    /// The encoded AMQP map of its application properties, or no bytes.
    #[inline]
    pub fn application_properties(&self) -> &'a [u8] {
        self.row.application_properties.of(self.data)
    }

    /// The encoded AMQP list of its `properties` section, or no bytes.
    #[inline]
    pub fn properties(&self) -> &'a [u8] {
        self.row.properties.of(self.data)
    }

    /// The encoded AMQP map of its annotations, or no bytes if it holds only the position and the key.
    #[inline]
    pub fn annotations(&self) -> &'a [u8] {
        self.row.annotations.of(self.data)
    }

    /// The whole encoded message.
    #[inline]
    pub fn message(&self) -> &'a [u8] {
        self.row.message.of(self.data)
    }
}
