//! The rows that locate events in a batch's one buffer.

pub use hubcap_json::Span;

use crate::{Malformed, Reader, Value, code, message};

/// What [`Received::body`] holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BodyKind {
    /// The content of the one `data` section, or of a string or binary `amqp-value`.
    Bytes,
    /// The encoded body sections, of any other form; empty if the message has none.
    #[default]
    Sections,
    /// The whole message, which is not valid AMQP.
    Malformed,
    /// What was kept of a message that is past [`MAX_EVENT_BYTES`].
    TooLarge,
}

/// The largest event that Hubcap processes.
pub const MAX_EVENT_BYTES: usize = 20 << 20;
/// The hub annotates an event after it has held it to the limit, so a message may be this much longer.
const METADATA_ALLOWANCE: usize = 64 << 10;

/// An event that the hub delivered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Received {
    /// The whole encoded message.
    pub message: Span,
    /// See `body_kind`.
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
    /// What `body` holds.
    pub body_kind: BodyKind,
    epoch: Option<i32>,
    sequence_number: i64,
    enqueued_time: i64,
}

impl Received {
    /// Indexes the message that `data` holds from `start` to its end.
    ///
    /// A damaged message keeps whatever position was read before the damage.
    #[inline]
    pub fn index(data: &[u8], start: usize) -> Self {
        let mut row = Self { message: Span::between(start, data.len()), ..Self::default() };

        row.set_sequence_number(-1);
        if row.read_sections(data).is_err() {
            (row.body, row.body_kind) = (row.message, BodyKind::Malformed);
        }
        if row.body.len as usize > MAX_EVENT_BYTES
            || row.message.len as usize > MAX_EVENT_BYTES + METADATA_ALLOWANCE
        {
            (row.body, row.body_kind) = (row.message, BodyKind::TooLarge);
        }
        row
    }

    /// The event's place in its partition, or -1 if the message does not say.
    #[inline]
    pub fn sequence_number(&self) -> i64 {
        self.sequence_number
    }

    /// The epoch of the sequence number, which rises when a geo-replicated namespace fails over.
    #[inline]
    pub fn epoch(&self) -> Option<i32> {
        self.epoch
    }

    /// When the hub stored the event, in Unix milliseconds.
    #[inline]
    pub fn enqueued_time(&self) -> i64 {
        self.enqueued_time
    }

    /// Replaces the sequence number.
    #[inline]
    pub fn set_sequence_number(&mut self, number: i64) {
        self.sequence_number = number;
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
                            (locate(data, bytes), BodyKind::Bytes)
                        }
                        _ => (
                            Span { start: first, len: encoded.start + encoded.len - first },
                            BodyKind::Sections,
                        ),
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
                (message::ENQUEUED_TIME, _) => self.enqueued_time = value.integer().unwrap_or(0),
                (message::OFFSET, Value::String(text) | Value::Symbol(text)) => {
                    self.offset = locate(data, text)
                }
                (message::PARTITION_KEY, Value::String(text)) if !text.is_empty() => {
                    self.key = locate(data, text)
                }
                (message::SEQUENCE_EPOCH, _) => self.epoch = message::epoch(value),
                (message::PARTITION_KEY, Value::Null | Value::String(_)) => {}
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

/// Where `part`, which was cut from `data`, lies in it.
#[inline]
fn locate(data: &[u8], part: &[u8]) -> Span {
    let start = part.as_ptr().addr().wrapping_sub(data.as_ptr().addr());
    Span { start: start as u32, len: part.len() as u32 }
}
