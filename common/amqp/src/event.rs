//! A received event, read in place.

use crate::table::{Received, Span};
use crate::{Value, message};

/// One event of a batch.
#[derive(Clone, Copy)]
pub struct Event<'a> {
    data: &'a [u8],
    row: &'a Received,
}

impl<'a> Event<'a> {
    /// The event that `row` locates in `data`.
    #[inline]
    pub fn new(data: &'a [u8], row: &'a Received) -> Self {
        Self { data, row }
    }

    /// Where its parts are.
    #[inline]
    pub fn row(&self) -> &'a Received {
        self.row
    }

    /// The bytes of one of its row's spans.
    #[inline]
    pub fn part(&self, span: Span) -> &'a [u8] {
        span.of(self.data)
    }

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

    /// The key that it was routed by: the AMQP partition key, or else a Kafka producer's, if that is text.
    #[inline]
    pub fn partition_key(&self) -> Option<&'a str> {
        str::from_utf8(self.row.key.of(self.data)).ok().filter(|key| !key.is_empty())
    }

    /// Its key, if that is binary and not text.
    pub fn binary_key(&self) -> Option<&'a [u8]> {
        if !self.row.key.is_empty() || self.row.annotations.is_empty() {
            return None;
        }
        let binary = |name| match message::lookup(self.annotations(), name)? {
            Value::Binary(bytes) if !bytes.is_empty() => Some(bytes),
            _ => None,
        };
        binary(message::PARTITION_KEY).or_else(|| binary(message::KAFKA_KEY))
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

impl std::fmt::Debug for Event<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Event").field("sequence_number", &self.sequence_number()).finish_non_exhaustive()
    }
}

/// Consecutive events, read in place.
#[derive(Clone, Copy, Debug)]
pub struct Events<'a> {
    /// The buffer that the rows point into.
    pub data: &'a [u8],
    /// One row for each event.
    pub rows: &'a [Received],
}

impl<'a> Events<'a> {
    /// The event at `index`.
    #[inline]
    pub fn get(self, index: usize) -> Option<Event<'a>> {
        self.rows.get(index).map(|row| Event::new(self.data, row))
    }

    /// The events in order.
    #[inline]
    pub fn iter(self) -> impl DoubleEndedIterator<Item = Event<'a>> + ExactSizeIterator {
        self.rows.iter().map(move |row| Event::new(self.data, row))
    }

    /// Those in `range`.
    pub fn slice(self, range: std::ops::Range<usize>) -> Self {
        Self { rows: self.rows.get(range).unwrap_or_default(), ..self }
    }

    /// The part of the buffer that holds them.
    pub fn extent(self) -> Span {
        let ends = self.rows.first().zip(self.rows.last());
        ends.map_or(Span::EMPTY, |(first, last)| {
            Span::between(first.message.start as usize, (last.message.start + last.message.len) as usize)
        })
    }
}
