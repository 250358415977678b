//! Finds the sections of an encoded message.

pub use hubcap_json::metadata::{Field, is_hub_annotation};

use crate::{Malformed, Reader, Value, code};

/// The annotation that holds an event's place in its partition.
pub const SEQUENCE_NUMBER: &[u8] = b"x-opt-sequence-number";
/// The annotation that accompanies the sequence number under geo-replication.
pub const SEQUENCE_EPOCH: &[u8] = b"x-opt-sequence-number-epoch";
/// The annotation that holds an event's opaque offset.
pub const OFFSET: &[u8] = b"x-opt-offset";
/// The annotation that holds when the hub stored an event.
pub const ENQUEUED_TIME: &[u8] = b"x-opt-enqueued-time";
/// The annotation that the hub routes by.
pub const PARTITION_KEY: &[u8] = b"x-opt-partition-key";

/// The annotation that holds the key of a Kafka producer's event.
pub const KAFKA_KEY: &[u8] = b"x-opt-kafka-key";

/// Reads the epoch of a sequence number. A namespace without geo-replication writes -1.
#[inline]
pub fn epoch(value: Value<'_>) -> Option<i32> {
    value.integer().and_then(|epoch| i32::try_from(epoch).ok()).filter(|epoch| *epoch >= 0)
}

/// One section of a message.
#[derive(Clone, Copy, Debug)]
pub struct Section<'a> {
    /// Which section it is: one of [`code`].
    pub code: u64,
    /// The encoded value, after the descriptor.
    pub value: &'a [u8],
    /// The descriptor and the value.
    pub encoded: &'a [u8],
}

/// The sections of `message` in order. Iteration ends after the first error.
#[inline]
pub fn sections(message: &[u8]) -> Sections<'_> {
    Sections { reader: Reader::new(message) }
}

/// See [`sections`].
#[derive(Clone, Debug)]
pub struct Sections<'a> {
    reader: Reader<'a>,
}

impl<'a> Iterator for Sections<'a> {
    type Item = Result<Section<'a>, Malformed>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let start = self.reader.rest();
        if start.is_empty() {
            return None;
        }
        let section = self.reader.descriptor().and_then(|code| {
            let value = self.reader.skip()?;
            let encoded = start.get(..start.len() - self.reader.rest().len()).unwrap_or_default();
            Ok(Section { code, value, encoded })
        });
        if section.is_err() {
            self.reader = Reader::default();
        }
        Some(section)
    }
}

/// The encoded value of the first section of a kind.
pub fn section(message: &[u8], wanted: u64) -> Option<&[u8]> {
    let found = sections(message).flatten().find(|section| section.code >= wanted)?;
    (found.code == wanted).then_some(found.value)
}

/// The value stored under a string or symbol `key` in an encoded map.
pub fn lookup<'a>(map: &'a [u8], key: &[u8]) -> Option<Value<'a>> {
    let mut entries = Reader::new(map).map().ok()?;
    while let Some((name, value)) = entries.entry().ok()? {
        if name.text() == Some(key) {
            return Some(value);
        }
    }
    None
}

/// Appends the entries of an encoded map that `keep` accepts, as they are encoded, and says how many.
pub fn copy_entries(
    out: &mut Vec<u8>,
    map: &[u8],
    mut keep: impl FnMut(Value<'_>, Value<'_>) -> bool,
) -> Result<u32, Malformed> {
    let (mut entries, mut kept) = (Reader::new(map).optional_map()?, 0);
    while entries.remaining() > 0 {
        let (key, value) = (entries.encoded_field()?, entries.encoded_field()?);
        if keep(Reader::new(key).read()?, Reader::new(value).read()?) {
            out.extend_from_slice(key);
            out.extend_from_slice(value);
            kept += 1;
        }
    }
    Ok(kept)
}

/// The encoded fields of a `properties` section. An absent one is the encoding of null.
#[derive(Clone, Copy, Debug)]
pub struct Fields<'a>(pub [&'a [u8]; 13]);

impl<'a> Fields<'a> {
    /// Reads the encoded list of a `properties` section; no bytes mean no section.
    pub fn read(list: &'a [u8]) -> Result<Self, Malformed> {
        let mut items = if list.is_empty() { Default::default() } else { Reader::new(list).list()? };
        let mut fields = Self(Default::default());
        for field in &mut fields.0 {
            *field = items.encoded_field()?;
        }
        Ok(fields)
    }

    /// One field's value.
    pub fn get(&self, field: Field) -> Result<Value<'a>, Malformed> {
        self.0.get(field as usize).map_or(Ok(Value::Null), |encoded| Reader::new(encoded).read())
    }

    /// Replaces one field's encoding.
    pub fn set(&mut self, field: Field, encoded: &'a [u8]) {
        if let Some(slot) = self.0.get_mut(field as usize) {
            *slot = encoded;
        }
    }
}

/// The fields of the `properties` section that Hubcap passes on. An absent one is null.
#[derive(Clone, Copy, Debug)]
pub struct Correlation<'a> {
    /// `message-id`
    pub message_id: Value<'a>,
    /// `correlation-id`
    pub correlation_id: Value<'a>,
    /// `content-type`
    pub content_type: Value<'a>,
}

impl<'a> Correlation<'a> {
    /// Reads the encoded list of a `properties` section; no bytes mean no section.
    pub fn read(list: &'a [u8]) -> Result<Self, Malformed> {
        let mut fields = if list.is_empty() { Default::default() } else { Reader::new(list).list()? };
        let message_id = fields.field()?;
        for _user_to_subject_reply_to in 0..4 {
            fields.encoded_field()?;
        }
        Ok(Self { message_id, correlation_id: fields.field()?, content_type: fields.field()? })
    }
}

/// The W3C trace context in encoded application properties, under either name that Microsoft's SDKs use.
pub fn traceparent(application_properties: &[u8]) -> Option<&[u8]> {
    hubcap_json::metadata::TRACE_KEYS
        .into_iter()
        .find_map(|key| lookup(application_properties, key.as_bytes())?.readable_text())
}

/// Checks that `header` is at most a `properties` and then an `application-properties` section,
/// whose values are all of the simple types that Event Hubs takes.
pub fn check_header(header: &[u8]) -> Result<(), Malformed> {
    let mut previous = 0;
    for section in sections(header) {
        let section = section?;
        let members = match section.code {
            _ if section.code <= previous => return Err(Malformed("sections are out of order")),
            code::PROPERTIES => Reader::new(section.value).list()?,
            code::APPLICATION_PROPERTIES => Reader::new(section.value).map()?,
            _ => return Err(Malformed("a section does not belong before the body")),
        };
        for member in members {
            match member? {
                // .NET writes URIs and durations as described simple values.
                Value::Described(mut parts) => (0..2).try_for_each(|_| check_simple(parts.read()?))?,
                value => check_simple(value)?,
            }
        }
        previous = section.code;
    }
    Ok(())
}

fn check_simple(value: Value<'_>) -> Result<(), Malformed> {
    match value {
        Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(_) => {
            Err(Malformed("a property is a list, map or array"))
        }
        _ => Ok(()),
    }
}
