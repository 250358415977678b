//! An event's metadata as the JSON members of its envelope.

use hubcap_amqp::message::{self, Field, Fields};
use hubcap_amqp::{Event, Malformed, Value, json};
use hubcap_json::bytes::{append, same, since};
use hubcap_json::metadata::{FIELDS, Member};
use hubcap_json::write;

/// Where events come from.
#[derive(Clone, Copy, Debug, Default)]
pub struct Origin<'a> {
    /// The hub's name.
    pub hub: &'a str,
    /// The partition's id.
    pub partition: &'a str,
    /// Whether records name the hub, as they do when their function has `event_hubs`.
    pub names_hub: bool,
}

/// Writes the metadata of one partition's events.
///
/// Neighbours mostly share their second and their properties, so the last of each is kept.
#[derive(Debug)]
pub struct Metadata {
    hub: Vec<u8>,
    pub names_hub: bool,
    partition_id: Vec<u8>,
    /// Where the kept second starts in Unix milliseconds, and its JSON.
    second: Option<(i64, [u8; 26])>,
    encoded_properties: Vec<u8>,
    properties: Vec<u8>,
    /// The JSON of the trace context among the properties, or nothing.
    trace: Vec<u8>,
}

impl Metadata {
    pub fn new(origin: Origin<'_>) -> Self {
        Self {
            hub: hubcap_json::quoted(origin.hub),
            names_hub: origin.names_hub,
            partition_id: hubcap_json::quoted(origin.partition),
            second: None,
            encoded_properties: Vec::new(),
            properties: b"{}".into(),
            trace: Vec::new(),
        }
    }

    /// Appends the object that a connector reads and replaces.
    pub fn write_for_connector(&mut self, out: &mut Vec<u8>, event: Event<'_>) -> Result<(), Malformed> {
        self.write_keyed(out, event, b"{\"properties\":", Member::Properties)?;
        self.write_keyed(out, event, b",\"partitionKey\":", Member::PartitionKey)?;
        if !event.row().properties.is_empty() {
            write_fields(out, event, &FIELDS)?;
        }
        if !event.row().annotations.is_empty() {
            self.write_keyed(out, event, b",\"systemProperties\":", Member::SystemProperties)?;
        }
        out.push(b'}');
        Ok(())
    }

    /// Appends a member's JSON, or nothing if the event lacks it.
    #[inline(always)]
    pub fn write(&mut self, out: &mut Vec<u8>, event: Event<'_>, member: Member) -> Result<(), Malformed> {
        let row = event.row();
        match member {
            Member::EventHub => append(out, &self.hub),
            Member::PartitionId => append(out, &self.partition_id),
            Member::SequenceNumber => write::integer(out, event.sequence_number()),
            Member::Offset => write::short_string(out, event.part(row.offset)),
            Member::EnqueuedTime => self.write_time(out, event.enqueued_time()),
            Member::PartitionKey if row.key.is_empty() => {}
            Member::PartitionKey => write::short_string(out, event.part(row.key)),
            Member::Properties => {
                self.read_properties(event)?;
                append(out, &self.properties);
            }
            Member::Traceparent => {
                self.read_properties(event)?;
                append(out, &self.trace);
            }
            Member::Field(field) => write_field(out, event, field)?,
            Member::SystemProperties => write_system_properties(out, event)?,
        }
        Ok(())
    }

    /// Appends the envelope from its opening brace to its last member before the body's.
    #[inline]
    pub fn write_envelope(&mut self, out: &mut Vec<u8>, event: Event<'_>) -> Result<(), Malformed> {
        self.write_position(out, event)?;
        self.write_keyed(out, event, b",\"partitionKey\":", Member::PartitionKey)?;
        self.write_keyed(out, event, b",\"properties\":", Member::Properties)?;
        if !event.row().properties.is_empty() {
            write_fields(out, event, &FIELDS)?;
        }
        if !self.trace.is_empty() {
            self.write_keyed(out, event, b",\"traceparent\":", Member::Traceparent)?;
        }
        if !event.row().annotations.is_empty() {
            self.write_keyed(out, event, b",\"systemProperties\":", Member::SystemProperties)?;
        }
        Ok(())
    }

    /// Appends the opening brace, and the members that even a damaged event has.
    #[inline(always)]
    pub fn write_position(&mut self, out: &mut Vec<u8>, event: Event<'_>) -> Result<(), Malformed> {
        if self.names_hub {
            self.write_keyed(out, event, b"{\"eventHub\":", Member::EventHub)?;
            self.write_keyed(out, event, b",\"partitionId\":", Member::PartitionId)?;
        } else {
            self.write_keyed(out, event, b"{\"partitionId\":", Member::PartitionId)?;
        }
        self.write_keyed(out, event, b",\"sequenceNumber\":", Member::SequenceNumber)?;
        self.write_keyed(out, event, b",\"offset\":", Member::Offset)?;
        self.write_keyed(out, event, b",\"enqueuedTime\":", Member::EnqueuedTime)
    }

    #[inline(always)]
    fn write_keyed(
        &mut self,
        out: &mut Vec<u8>,
        event: Event<'_>,
        key: &[u8],
        member: Member,
    ) -> Result<(), Malformed> {
        out.extend_from_slice(key);
        let value_start = out.len();
        self.write(out, event, member)?;
        if out.len() == value_start {
            out.truncate(value_start - key.len());
        }
        Ok(())
    }

    #[inline(always)]
    fn read_properties(&mut self, event: Event<'_>) -> Result<(), Malformed> {
        let encoded = event.application_properties();
        if same(encoded, &self.encoded_properties) { Ok(()) } else { self.replace_properties(encoded) }
    }

    fn replace_properties(&mut self, encoded: &[u8]) -> Result<(), Malformed> {
        let Self { encoded_properties, properties, trace, .. } = self;
        [&mut *encoded_properties, properties, trace].into_iter().for_each(Vec::clear);
        if let Err(malformed) = json::map(properties, encoded) {
            *properties = b"{}".into();
            return Err(malformed);
        }
        append(encoded_properties, encoded);
        if let Some(traceparent) = message::traceparent(encoded) {
            write::short_string(trace, traceparent);
        }
        Ok(())
    }

    #[inline(always)]
    fn write_time(&mut self, out: &mut Vec<u8>, unix_millis: i64) {
        if let Some((second, json)) = &self.second
            && let millis @ 0..1000 = unix_millis.saturating_sub(*second)
        {
            out.extend_from_slice(json);
            if let Some([hundreds, tens, ones, _zone, _quote]) = out.last_chunk_mut() {
                [*hundreds, *tens, *ones] = write::three_digits(millis as u32);
            }
            return;
        }
        let start = out.len();
        write::timestamp(out, unix_millis);
        let json = since(out, start).try_into().ok();
        self.second = json.map(|json| (unix_millis - unix_millis.rem_euclid(1000), json));
    }
}

/// Appends a comma and a member for each of `wanted` that the event has.
pub fn write_fields(out: &mut Vec<u8>, event: Event<'_>, wanted: &[(&str, Field)]) -> Result<(), Malformed> {
    let fields = Fields::read(event.properties())?;
    for (name, field) in wanted {
        let value = fields.get(*field)?;
        if !matches!(value, Value::Null) {
            [b",\"", name.as_bytes(), b"\":"].into_iter().for_each(|piece| append(out, piece));
            json::metadata(out, value)?;
        }
    }
    Ok(())
}

pub fn write_field(out: &mut Vec<u8>, event: Event<'_>, field: Field) -> Result<(), Malformed> {
    match Fields::read(event.properties())?.get(field)? {
        Value::Null => Ok(()),
        value => json::metadata(out, value),
    }
}

fn write_system_properties(out: &mut Vec<u8>, event: Event<'_>) -> Result<(), Malformed> {
    let start = out.len();
    json::map_where(out, event.annotations(), is_system_property)?;
    if out.len() == start + b"{}".len() {
        out.truncate(start);
    }
    Ok(())
}

/// Whether an annotation has no member of its own in the envelope.
pub fn is_system_property(key: Value<'_>, value: Value<'_>) -> bool {
    let key = key.text().unwrap_or_default();
    let is_key = key == message::PARTITION_KEY && matches!(value, Value::String(_) | Value::Null);
    !is_key && !message::is_hub_annotation(key)
}
