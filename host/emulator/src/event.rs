//! Turns a message that was sent into the event that is delivered, and reads it back.

use hubcap_amqp::message::{self, section, sections};
use hubcap_amqp::{Items, Malformed, Reader, Value, code, write};

use crate::selector::Offsets;

/// An event as a partition holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredEvent {
    /// Its place in the partition, from 0.
    pub sequence_number: i64,
    /// Its offset, as readers see it.
    pub offset: String,
    /// When it was stored, in Unix milliseconds by the hub's clock.
    pub enqueued_time: i64,
    /// The partition key in its own annotations.
    pub key: Option<String>,
    /// Its `data` sections joined, or a string or binary `amqp-value`. Other bodies are only in `encoded`.
    pub body: Vec<u8>,
    /// The AMQP message as it is delivered.
    pub encoded: Vec<u8>,
}

impl StoredEvent {
    pub(crate) fn new(stamp: Stamp, offsets: Offsets, encoded: &[u8]) -> Self {
        let mut body = Vec::new();
        for section in sections(encoded).flatten() {
            if let (code::DATA | code::VALUE, Ok(Value::Binary(bytes) | Value::String(bytes))) =
                (section.code, Reader::new(section.value).read())
            {
                body.extend_from_slice(bytes);
            }
        }
        Self {
            sequence_number: stamp.sequence_number,
            offset: offsets.text(stamp.position),
            enqueued_time: stamp.time,
            key: partition_key(encoded).map(str::to_owned),
            body,
            encoded: encoded.to_vec(),
        }
    }

    /// The application property called `name`.
    pub fn property(&self, name: &str) -> Option<Value<'_>> {
        message::lookup(section(&self.encoded, code::APPLICATION_PROPERTIES)?, name.as_bytes())
    }

    /// The `message-id`, which is null if the sender set none.
    pub fn message_id(&self) -> Value<'_> {
        let first = |list| Reader::new(list).list().ok()?.field().ok();
        section(&self.encoded, code::PROPERTIES).and_then(first).unwrap_or(Value::Null)
    }
}

/// The key that a message is routed by. One that is not a string is ignored.
pub(crate) fn partition_key(message: &[u8]) -> Option<&str> {
    match message::lookup(section(message, code::MESSAGE_ANNOTATIONS)?, message::PARTITION_KEY)? {
        Value::String(key) => str::from_utf8(key).ok(),
        _ => None,
    }
}

/// Encodes a message with one `data` section.
pub(crate) fn encode(out: &mut Vec<u8>, key: Option<&str>, body: &[u8]) {
    if let Some(key) = key {
        write::descriptor(out, code::MESSAGE_ANNOTATIONS);
        write::map(out, |out| {
            write::symbol(out, message::PARTITION_KEY);
            write::string(out, key);
            1
        });
    }
    write::descriptor(out, code::DATA);
    write::binary(out, body);
}

/// The epoch of a namespace without geo-replication.
pub(crate) const NO_EPOCH: i32 = -1;

/// What the hub adds to an event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stamp {
    pub epoch: i32,
    pub sequence_number: i64,
    /// Bytes stored in the partition before this event.
    pub position: i64,
    pub time: i64,
}

/// A message whose leading sections have been checked, so that storing it cannot fail.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Incoming<'a> {
    pub header: &'a [u8],
    annotations: Items<'a>,
    /// Everything after the annotations, which is passed on unread.
    rest: &'a [u8],
}

impl<'a> Incoming<'a> {
    pub fn read(message: &'a [u8]) -> Result<Self, Malformed> {
        let mut incoming = Self { rest: message, ..Self::default() };
        let mut sections = sections(message);
        while let Ok(code::HEADER..=code::MESSAGE_ANNOTATIONS) = Reader::new(incoming.rest).descriptor() {
            let Some(section) = sections.next().transpose()? else { break };
            match section.code {
                code::HEADER => incoming.header = section.encoded,
                code::MESSAGE_ANNOTATIONS => {
                    incoming.annotations = Reader::new(section.value).map()?;
                    let mut entries = incoming.annotations;
                    while entries.entry()?.is_some() {}
                }
                _delivery_annotations_are_for_one_hop => {}
            }
            incoming.rest = incoming.rest.get(section.encoded.len()..).unwrap_or_default();
        }
        Ok(incoming)
    }

    /// The events of one delivery.
    pub fn read_all(delivery: &'a [u8], message_format: u32) -> Result<Vec<Self>, Malformed> {
        if message_format != code::BATCH_FORMAT {
            return Ok(vec![Self::read(delivery)?]);
        }
        let mut events = Vec::new();
        for section in sections(delivery) {
            let section = section?;
            match (section.code, Reader::new(section.value).read()?) {
                (code::DATA, Value::Binary(message)) => events.push(Self::read(message)?),
                (code::DATA | code::SEQUENCE | code::VALUE, _) => {
                    return Err(Malformed("the body of a batch must be data sections"));
                }
                _ => {}
            }
        }
        if events.is_empty() { Err(Malformed("a batch has no events")) } else { Ok(events) }
    }

    /// Appends the event as it is delivered, with the hub's annotations in place of any that it came with.
    pub fn write(&self, out: &mut Vec<u8>, stamp: Stamp, offsets: Offsets) {
        out.extend_from_slice(self.header);
        write::descriptor(out, code::MESSAGE_ANNOTATIONS);
        write::map(out, |out| {
            let mut count = 4;
            let mut theirs = self.annotations;
            while theirs.remaining() > 0 {
                let (Ok(key), Ok(value)) = (theirs.encoded_field(), theirs.encoded_field()) else { break };
                if !Reader::new(key)
                    .read()
                    .ok()
                    .and_then(|key| key.text())
                    .is_some_and(message::is_hub_annotation)
                {
                    out.extend_from_slice(key);
                    out.extend_from_slice(value);
                    count += 1;
                }
            }
            write::symbol(out, message::SEQUENCE_EPOCH);
            write::int(out, stamp.epoch);
            write::symbol(out, message::SEQUENCE_NUMBER);
            write::long(out, stamp.sequence_number);
            write::symbol(out, message::OFFSET);
            offsets.write(out, stamp.position);
            write::symbol(out, message::ENQUEUED_TIME);
            write::timestamp(out, stamp.time);
            count
        });
        out.extend_from_slice(self.rest);
    }
}
