//! Writes an event again with other metadata or another body. What does not change keeps its encoding.

use std::collections::BTreeMap;

use hubcap_wire::envelope::{Member, Metadata, is_system_property};
use hubcap_wire::message::{self, Field, Fields, KAFKA_KEY, PARTITION_KEY};
use hubcap_wire::write::{self, Compound};
use hubcap_wire::{Event, Malformed, Reader, Value, code, json as write_json};

use super::record::{Record, unreadable};
use crate::json::{self, Kind, Parser};
use crate::send::write_property_value;

const NULL: &[u8] = &[0x40];

/// The encoded values of the sections before a message's body. An absent one has no bytes.
#[derive(Default)]
struct Sections<'a> {
    header: &'a [u8],
    annotations: &'a [u8],
    properties: &'a [u8],
    application_properties: &'a [u8],
}

impl<'a> Sections<'a> {
    fn of(event: Event<'a>) -> Self {
        let mut sections = Self::default();
        for section in message::sections(event.message()).flatten() {
            match section.code {
                code::HEADER => sections.header = section.value,
                code::MESSAGE_ANNOTATIONS => sections.annotations = section.value,
                code::PROPERTIES => sections.properties = section.value,
                code::APPLICATION_PROPERTIES => sections.application_properties = section.value,
                _ => {}
            }
        }
        sections
    }

    fn write(&self, out: &mut Vec<u8>) {
        for (code, value) in [
            (code::HEADER, self.header),
            (code::MESSAGE_ANNOTATIONS, self.annotations),
            (code::PROPERTIES, self.properties),
            (code::APPLICATION_PROPERTIES, self.application_properties),
        ] {
            if !value.is_empty() {
                write::descriptor(out, code);
                out.extend_from_slice(value);
            }
        }
    }
}

/// A member's JSON as `__value` gives it. A key that is not text is its base64, so that a mask reaches it too.
pub fn value(metadata: &mut Metadata, event: Event<'_>, member: Member) -> Result<Vec<u8>, String> {
    let mut json = Vec::new();
    match event.binary_key().filter(|_| member == Member::PartitionKey) {
        Some(key) => write_json::base64(&mut json, key),
        None => metadata.write(&mut json, event, member).map_err(unreadable)?,
    }
    Ok(json)
}

/// A message with no body, and with the metadata of `event` but for one member, whose JSON is `new`.
pub fn with_member(event: Event<'_>, member: Member, new: &[u8]) -> Result<Vec<u8>, String> {
    let (mut sections, mut value, mut message) = (Sections::of(event), Vec::new(), Vec::new());
    match member {
        Member::Properties => {
            write_map(&mut value, sections.application_properties, new, MapKind::Properties)?;
            sections.application_properties = &value;
        }
        Member::SystemProperties => {
            write_map(&mut value, sections.annotations, new, MapKind::Annotations)?;
            sections.annotations = &value;
        }
        Member::Field(field) => {
            let encoded = encode_field(field, new)?;
            let mut fields = Fields::read(sections.properties).map_err(unreadable)?;
            fields.set(field, &encoded);
            write_fields(&mut value, fields);
            sections.properties = &value;
        }
        _ => {
            write_keyed_annotations(&mut value, sections.annotations, &scalar_text(new)?)
                .map_err(unreadable)?;
            sections.annotations = &value;
        }
    }
    sections.write(&mut message);
    Ok(message)
}

/// Appends the message that another hub gets for a record that a step changed.
pub fn write_message(out: &mut Vec<u8>, record: &Record<'_>) -> Result<(), Malformed> {
    let mut sections = Sections::of(record.event());
    if !record.is_reshaped {
        sections.write(out);
        let body = message::sections(record.original.message()).flatten();
        for section in
            body.filter(|section| matches!(section.code, code::DATA | code::SEQUENCE | code::VALUE))
        {
            out.extend_from_slice(section.encoded);
        }
        return Ok(());
    }
    let (mut json_type, mut properties, mut application_properties) = (Vec::new(), Vec::new(), Vec::new());
    let mut fields = Fields::read(sections.properties)?;
    fields.set(Field::ContentEncoding, NULL);
    if !is_json_type(fields.get(Field::ContentType)?) {
        write::symbol(&mut json_type, "application/json");
        fields.set(Field::ContentType, &json_type);
    }
    write_fields(&mut properties, fields);
    sections.properties = &properties;
    if !sections.application_properties.is_empty() {
        let map = Compound::open(&mut application_properties);
        let kept =
            message::copy_entries(&mut application_properties, sections.application_properties, suits_json)?;
        map.close_map(&mut application_properties, kept);
        sections.application_properties = &application_properties;
    }
    sections.write(out);
    write::descriptor(out, code::DATA);
    write::binary(out, record.body.json);
    Ok(())
}

fn is_json_type(content_type: Value<'_>) -> bool {
    content_type
        .readable_text()
        .is_some_and(|text| text.windows(4).any(|word| word.eq_ignore_ascii_case(b"json")))
}

/// Kafka's producers describe a body in properties. Those must not outlive the body that they describe.
fn suits_json(key: Value<'_>, value: Value<'_>) -> bool {
    let is_named = |name: &[u8]| key.text().is_some_and(|key| key.eq_ignore_ascii_case(name));
    !is_named(b"content-encoding") && (!is_named(b"content-type") || is_json_type(value))
}

fn write_fields(out: &mut Vec<u8>, fields: Fields<'_>) {
    write::list(out, |out| {
        fields.0.iter().for_each(|field| out.extend_from_slice(field));
        fields.0.len() as u32
    });
}

fn scalar_text(json: &[u8]) -> Result<std::borrow::Cow<'_, [u8]>, String> {
    match Kind::of(json) {
        kind @ (Kind::Array | Kind::Object) => Err(format!("it takes text, not {kind}")),
        _ => Ok(json::text(json)),
    }
}

fn encode_field(field: Field, json: &[u8]) -> Result<Vec<u8>, String> {
    let (text, mut out) = (scalar_text(json)?, Vec::new());
    match field {
        _ if text.is_empty() => write::null(&mut out),
        Field::UserId => write::binary(&mut out, &text),
        Field::ContentType | Field::ContentEncoding if text.is_ascii() => write::symbol(&mut out, text),
        Field::ContentType | Field::ContentEncoding => return Err("it takes only ASCII".into()),
        Field::AbsoluteExpiryTime | Field::CreationTime | Field::GroupSequence => {
            return Err("it can only be removed".into());
        }
        _ => write::string(&mut out, text),
    }
    Ok(out)
}

/// Replaces both annotations that can hold the key. An empty key removes them.
fn write_keyed_annotations(out: &mut Vec<u8>, annotations: &[u8], key: &[u8]) -> Result<(), Malformed> {
    let map = Compound::open(out);
    let is_other = |name: Value<'_>, _: Value<'_>| !matches!(name.text(), Some(PARTITION_KEY | KAFKA_KEY));
    let mut count = message::copy_entries(out, annotations, is_other)?;
    if !key.is_empty() {
        write::symbol(out, PARTITION_KEY);
        write::string(out, key);
        count += 1;
        if message::lookup(annotations, KAFKA_KEY).is_some() {
            write::symbol(out, KAFKA_KEY);
            write::binary(out, key);
            count += 1;
        }
    }
    map.close_map(out, count);
    Ok(())
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MapKind {
    Properties,
    /// Its position and key are not part of its JSON, and stay.
    Annotations,
}

/// Appends the encoded map for the object `new`, which replaces the JSON of the encoded map `old`.
fn write_map(out: &mut Vec<u8>, old: &[u8], new: &[u8], kind: MapKind) -> Result<(), String> {
    if !matches!(Kind::of(new), Kind::Object | Kind::Null) {
        return Err(format!("it takes an object, not {}", Kind::of(new)));
    }
    let (map, mut parser) = (Compound::open(out), Parser::default());
    let is_hidden =
        |key: Value<'_>, value: Value<'_>| kind == MapKind::Annotations && !is_system_property(key, value);
    let mut count = message::copy_entries(out, old, is_hidden).map_err(unreadable)?;
    let known = entries_by_key(old).map_err(unreadable)?;
    for member in parser.parse(new, true).unwrap_or_default().members() {
        let name = member.name();
        if kind == MapKind::Properties {
            write::string(out, &name);
        } else if message::is_hub_annotation(&name) {
            return Err("the hub alone sets an event's position".into());
        } else {
            write::symbol(out, &name);
        }
        match known.get(&*name) {
            Some(entry) if entry.json == member.value => out.extend_from_slice(entry.encoded),
            // Kafka's consumers expect a header to be bytes.
            Some(entry) if entry.is_binary && Kind::of(member.value) == Kind::String => {
                write::binary(out, &json::text(member.value));
            }
            _ => write_property_value(out, &name, member.value)?,
        }
        count += 1;
    }
    map.close_map(out, count);
    Ok(())
}

/// A value in a map.
struct Entry<'a> {
    encoded: &'a [u8],
    json: Vec<u8>,
    is_binary: bool,
}

fn entries_by_key(map: &[u8]) -> Result<BTreeMap<Vec<u8>, Entry<'_>>, Malformed> {
    let (mut entries, mut found) = (Reader::new(map).optional_map()?, BTreeMap::new());
    while entries.remaining() > 0 {
        let (mut key, mut json) = (Vec::new(), Vec::new());
        write_json::map_key(&mut key, entries.field()?)?;
        let encoded = entries.encoded_field()?;
        let value = Reader::new(encoded).read()?;
        write_json::metadata(&mut json, value)?;
        found.insert(
            json::text(&key).into_owned(),
            Entry { encoded, json, is_binary: matches!(value, Value::Binary(_)) },
        );
    }
    Ok(found)
}
