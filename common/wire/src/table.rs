//! The rows of numbers that describe a batch's one buffer. The WIT states the same layouts.

use bytemuck::{Pod, Zeroable};

use crate::{Malformed, Reader, Value, code, message};

/// A range of a batch's buffer.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// How many bytes.
    pub len: u32,
}

impl Span {
    /// Stands for a part that the event does not have.
    pub const EMPTY: Self = Self { start: 0, len: 0 };

    /// From `start` up to `end`.
    #[inline]
    pub fn between(start: usize, end: usize) -> Self {
        Self { start: start as u32, len: end.saturating_sub(start) as u32 }
    }

    /// Appends `bytes` to `data` and says where they went.
    #[inline]
    pub fn append(data: &mut Vec<u8>, bytes: &[u8]) -> Self {
        let start = data.len();
        data.extend_from_slice(bytes);
        Self::between(start, data.len())
    }

    /// The bytes, or `None` if the range leaves `data`.
    #[inline]
    pub fn get(self, data: &[u8]) -> Option<&[u8]> {
        data.get(self.start as usize..)?.get(..self.len as usize)
    }

    /// The bytes of a range that is known to be good.
    #[inline]
    pub fn of(self, data: &[u8]) -> &[u8] {
        self.get(data).unwrap_or_default()
    }

    /// Whether it covers no bytes.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }
}

/// The values of [`Received::body_kind`].
pub mod body {
    /// `body` is the content of the one `data` section, or of a string or binary `amqp-value`.
    pub const BYTES: u32 = 0;
    /// `body` is the encoded body sections, of any other form; empty if the message has none.
    pub const SECTIONS: u32 = 1;
    /// The message is not valid AMQP; `body` is all of it.
    pub const MALFORMED: u32 = 2;
    /// The message is past [`super::MAX_EVENT_BYTES`]; `body` is what was kept of it.
    pub const TOO_LARGE: u32 = 3;
}

/// The values in the list of verdicts that the guest returns, one per event.
pub mod verdict {
    /// The event became at least one record or send.
    pub const EMITTED: u8 = 1;
    /// A filter, an empty split or `otherwise = "drop"` left nothing of it.
    pub const DROPPED: u8 = 2;
    /// The event is a dead letter, and none of its records are in the output.
    pub const REJECTED: u8 = 3;
}

/// The largest event that Hubcap processes.
pub const MAX_EVENT_BYTES: usize = 20 << 20;
/// The hub annotates an event after it has held it to the limit, so a message may be this much longer.
const METADATA_ALLOWANCE: usize = 64 << 10;

/// An event that the hub delivered.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Received {
    /// The whole encoded message.
    pub message: Span,
    /// See [`body`].
    pub body: Span,
    /// The offset's text.
    pub offset: Span,
    /// The partition key's text, or else that of a Kafka producer's key.
    pub key: Span,
    /// The encoded map of message annotations, if it holds more than the position and the key.
    pub annotations: Span,
    /// The encoded list of the `properties` section.
    pub properties: Span,
    /// The encoded map of application properties.
    pub application_properties: Span,
    /// One of [`body`].
    pub body_kind: u32,
    sequence_number: [u32; 2],
    enqueued_time: [u32; 2],
}

impl Received {
    /// Indexes the message that `data` holds from `start` to its end.
    ///
    /// A damaged message keeps whatever position was read before the damage.
    #[inline]
    pub fn index(data: &[u8], start: usize) -> Self {
        let mut row = Self { message: Span::between(start, data.len()), ..Self::default() };
        row.body_kind = body::SECTIONS;
        row.set_sequence_number(-1);
        if row.read_sections(data).is_err() {
            (row.body, row.body_kind) = (row.message, body::MALFORMED);
        }
        if row.body.len as usize > MAX_EVENT_BYTES
            || row.message.len as usize > MAX_EVENT_BYTES + METADATA_ALLOWANCE
        {
            (row.body, row.body_kind) = (row.message, body::TOO_LARGE);
        }
        row
    }

    /// The event's place in its partition, or -1 if the message does not say.
    #[inline]
    pub fn sequence_number(&self) -> i64 {
        join(self.sequence_number)
    }

    /// When the hub stored the event, in Unix milliseconds.
    #[inline]
    pub fn enqueued_time(&self) -> i64 {
        join(self.enqueued_time)
    }

    /// Replaces the sequence number.
    #[inline]
    pub fn set_sequence_number(&mut self, number: i64) {
        self.sequence_number = halves(number);
    }

    #[inline]
    fn read_sections(&mut self, data: &[u8]) -> Result<(), Malformed> {
        let mut first_body_section = None;
        for section in message::sections(self.message.of(data)) {
            let section = section?;
            match section.code {
                code::MESSAGE_ANNOTATIONS => self.read_annotations(data, section.value)?,
                code::PROPERTIES => self.properties = locate(data, section.value),
                code::APPLICATION_PROPERTIES => self.application_properties = locate(data, section.value),
                code::DATA | code::VALUE | code::SEQUENCE => {
                    let encoded = locate(data, section.encoded);
                    let first = *first_body_section.get_or_insert(encoded.start);
                    (self.body, self.body_kind) = match Reader::new(section.value).read()? {
                        Value::Binary(bytes) | Value::String(bytes) if first == encoded.start => {
                            (locate(data, bytes), body::BYTES)
                        }
                        _ => {
                            (Span { start: first, len: encoded.start + encoded.len - first }, body::SECTIONS)
                        }
                    };
                }
                code::HEADER | code::DELIVERY_ANNOTATIONS | code::FOOTER => {}
                _ => return Err(Malformed("unknown message section")),
            }
        }
        Ok(())
    }

    #[inline]
    fn read_annotations(&mut self, data: &[u8], map: &[u8]) -> Result<(), Malformed> {
        let mut entries = Reader::new(map).map()?;
        while let Some((key, value)) = entries.entry()? {
            match (key.text().unwrap_or_default(), value) {
                (message::SEQUENCE_NUMBER, _) => self.set_sequence_number(value.integer().unwrap_or(-1)),
                (message::ENQUEUED_TIME, _) => self.enqueued_time = halves(value.integer().unwrap_or(0)),
                (message::OFFSET, Value::String(text) | Value::Symbol(text)) => {
                    self.offset = locate(data, text)
                }
                (message::PARTITION_KEY, Value::String(text)) if !text.is_empty() => {
                    self.key = locate(data, text)
                }
                (message::SEQUENCE_EPOCH, _) | (message::PARTITION_KEY, Value::Null | Value::String(_)) => {}
                (name, value) => {
                    self.annotations = locate(data, map);
                    let is_key =
                        name == message::PARTITION_KEY || name == message::KAFKA_KEY && self.key.is_empty();
                    if is_key && let Some(text) = value.readable_text() {
                        self.key = locate(data, text);
                    }
                }
            }
        }
        Ok(())
    }
}

/// An event that the guest asks the host to send.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Outgoing {
    /// The call, or the consumed event, that it came from.
    pub origin: u32,
    /// The content of its `data` section.
    pub body: Span,
    /// The partition key's text, if any.
    pub key: Span,
    /// The partition id's text, if any.
    pub partition: Span,
    /// Encoded `properties` and `application-properties` sections, if any. Rows may share them.
    pub header: Span,
}

/// Comes before a destination's name, in the name of the lane that holds its records' amended events.
pub const AMENDED_PREFIX: char = '\0';

/// A record in a lane's buffer. It begins where the one before it ends.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Record {
    /// The event that it came from.
    pub event: u32,
    /// One past its last byte.
    pub end: u32,
}

/// Where `part`, which was cut from `data`, lies in it.
#[inline]
fn locate(data: &[u8], part: &[u8]) -> Span {
    let start = part.as_ptr().addr().wrapping_sub(data.as_ptr().addr());
    Span { start: start as u32, len: part.len() as u32 }
}

#[inline]
fn halves(number: i64) -> [u32; 2] {
    [number as u32, (number >> 32) as u32]
}

#[inline]
fn join([low, high]: [u32; 2]) -> i64 {
    (u64::from(high) << 32 | u64::from(low)) as i64
}
