//! An event's metadata as JSON.

use hubcap_wire::message::{self, Correlation};
use hubcap_wire::table::Received;
use hubcap_wire::{Malformed, Value, json as write};

use crate::bytes::{append, same};
use crate::json;

const MOST_KEPT_BYTES: usize = 16 << 10;

/// A member of the envelope, other than the body's two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Member {
    PartitionId,
    SequenceNumber,
    Offset,
    EnqueuedTime,
    PartitionKey,
    Properties,
    MessageId,
    CorrelationId,
    ContentType,
    Traceparent,
    SystemProperties,
}

/// Each member's name, in the envelope's order.
pub const MEMBERS: [(&str, Member); 11] = [
    ("partitionId", Member::PartitionId),
    ("sequenceNumber", Member::SequenceNumber),
    ("offset", Member::Offset),
    ("enqueuedTime", Member::EnqueuedTime),
    ("partitionKey", Member::PartitionKey),
    ("properties", Member::Properties),
    ("messageId", Member::MessageId),
    ("correlationId", Member::CorrelationId),
    ("contentType", Member::ContentType),
    ("traceparent", Member::Traceparent),
    ("systemProperties", Member::SystemProperties),
];

/// The metadata of a batch's events.
#[derive(Debug)]
pub struct Metadata<'a> {
    pub data: &'a [u8],
    last: &'a mut Last,
}

/// Neighbours mostly share their second and their properties, so the last of each is kept. It outlives
/// a batch, which in a trickle is one event.
#[derive(Debug)]
pub struct Last {
    partition_id: Vec<u8>,
    /// Where the kept second starts in Unix milliseconds, and its JSON.
    second: Option<(i64, [u8; 26])>,
    encoded_properties: Vec<u8>,
    properties: Vec<u8>,
    /// The JSON of the trace context among the properties, or nothing.
    trace: Vec<u8>,
}

impl Default for Last {
    fn default() -> Self {
        Self {
            partition_id: Vec::new(),
            second: None,
            encoded_properties: Vec::new(),
            properties: b"{}".into(),
            trace: Vec::new(),
        }
    }
}

impl<'a> Metadata<'a> {
    pub fn new(partition_id: &str, data: &'a [u8], last: &'a mut Last) -> Self {
        last.partition_id.clear();
        json::write_string(&mut last.partition_id, partition_id.as_bytes());
        Self { data, last }
    }

    /// Appends a member's JSON, or nothing if the event lacks it.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, event: &Received, member: Member) -> Result<(), String> {
        match member {
            Member::PartitionId => append(out, &self.last.partition_id),
            Member::SequenceNumber => json::write_integer(out, event.sequence_number()),
            Member::Offset => json::write_string(out, event.offset.of(self.data)),
            Member::EnqueuedTime => self.write_time(out, event.enqueued_time()),
            Member::PartitionKey if event.key.is_empty() => {}
            Member::PartitionKey => json::write_string(out, event.key.of(self.data)),
            Member::Properties => {
                self.read_properties(event)?;
                append(out, &self.last.properties);
            }
            Member::Traceparent => {
                self.read_properties(event)?;
                append(out, &self.last.trace);
            }
            Member::SystemProperties if event.annotations.is_empty() => {}
            Member::MessageId | Member::CorrelationId | Member::ContentType
                if event.properties.is_empty() => {}
            _ => self.write_rare(out, event, member).map_err(unreadable)?,
        }
        Ok(())
    }

    /// Appends the envelope from its opening brace to its last member before the body's.
    #[inline]
    pub fn write_envelope(&mut self, out: &mut Vec<u8>, event: &Received) -> Result<(), String> {
        self.write_keyed(out, event, b"{\"partitionId\":", Member::PartitionId)?;
        self.write_keyed(out, event, b",\"sequenceNumber\":", Member::SequenceNumber)?;
        self.write_keyed(out, event, b",\"offset\":", Member::Offset)?;
        self.write_keyed(out, event, b",\"enqueuedTime\":", Member::EnqueuedTime)?;
        self.write_keyed(out, event, b",\"partitionKey\":", Member::PartitionKey)?;
        self.write_keyed(out, event, b",\"properties\":", Member::Properties)?;
        if !event.properties.is_empty() {
            self.write_keyed(out, event, b",\"messageId\":", Member::MessageId)?;
            self.write_keyed(out, event, b",\"correlationId\":", Member::CorrelationId)?;
            self.write_keyed(out, event, b",\"contentType\":", Member::ContentType)?;
        }
        if !self.last.trace.is_empty() {
            self.write_keyed(out, event, b",\"traceparent\":", Member::Traceparent)?;
        }
        if !event.annotations.is_empty() {
            self.write_keyed(out, event, b",\"systemProperties\":", Member::SystemProperties)?;
        }
        Ok(())
    }

    #[inline(always)]
    fn write_keyed(
        &mut self,
        out: &mut Vec<u8>,
        event: &Received,
        key: &[u8],
        member: Member,
    ) -> Result<(), String> {
        out.extend_from_slice(key);
        let value_start = out.len();
        self.write(out, event, member)?;
        if out.len() == value_start {
            out.truncate(value_start - key.len());
        }
        Ok(())
    }

    fn write_rare(&self, out: &mut Vec<u8>, event: &Received, member: Member) -> Result<(), Malformed> {
        if member == Member::SystemProperties {
            let start = out.len();
            write::map_where(out, event.annotations.of(self.data), is_system_property)?;
            if out.len() == start + b"{}".len() {
                out.truncate(start);
            }
            return Ok(());
        }
        let fields = Correlation::read(event.properties.of(self.data))?;
        let field = match member {
            Member::MessageId => fields.message_id,
            Member::CorrelationId => fields.correlation_id,
            _ => fields.content_type,
        };
        match field {
            Value::Null => Ok(()),
            value => write::value(out, value),
        }
    }

    #[inline(always)]
    fn read_properties(&mut self, event: &Received) -> Result<(), String> {
        let encoded = event.application_properties.of(self.data);
        if same(encoded, &self.last.encoded_properties) { Ok(()) } else { self.replace_properties(encoded) }
    }

    fn replace_properties(&mut self, encoded: &[u8]) -> Result<(), String> {
        let Last { encoded_properties, properties, trace, .. } = self.last;
        [&mut *encoded_properties, properties, trace].into_iter().for_each(Vec::clear);
        if let Err(malformed) = write::map(properties, encoded) {
            *properties = b"{}".into();
            return Err(unreadable(malformed));
        }
        append(encoded_properties, encoded);
        if let Some(traceparent) = message::traceparent(encoded) {
            json::write_string(trace, traceparent);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_time(&mut self, out: &mut Vec<u8>, unix_millis: i64) {
        if let Some((second, json)) = &self.last.second
            && let millis @ 0..1000 = unix_millis.saturating_sub(*second)
        {
            out.extend_from_slice(json);
            if let Some([hundreds, tens, ones, _zone, _quote]) = out.last_chunk_mut() {
                [*hundreds, *tens, *ones] = three_digits(millis as u32);
            }
            return;
        }
        let start = out.len();
        write::timestamp(out, unix_millis);
        let json = crate::bytes::since(out, start).try_into().ok();
        self.last.second = json.map(|json| (unix_millis - unix_millis.rem_euclid(1000), json));
    }
}

impl Drop for Metadata<'_> {
    fn drop(&mut self) {
        // The sandbox's memory is limited, and the next call may be another function's.
        if self.last.properties.capacity().max(self.last.encoded_properties.capacity()) > MOST_KEPT_BYTES {
            *self.last = Last::default();
        }
    }
}

/// A number below 1000, with leading zeros.
#[inline(always)]
pub fn three_digits(number: u32) -> [u8; 3] {
    [b'0' + (number / 100) as u8, b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Whether an annotation has no member of its own in the envelope. Kafka's binary key has none.
fn is_system_property(key: Value<'_>, value: Value<'_>) -> bool {
    let key = key.text().unwrap_or_default();
    let is_key = key == message::PARTITION_KEY && matches!(value, Value::String(_) | Value::Null);
    !is_key && !message::is_hub_annotation(key)
}

#[cold]
fn unreadable(malformed: Malformed) -> String {
    format!("the event's metadata is {malformed}")
}
