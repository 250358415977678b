//! Writes JSON metadata as AMQP, and an event again with other metadata or another body.
//! What does not change keeps its encoding.

use std::collections::BTreeMap;

use hubcap_amqp::message::{self, Field, Fields, KAFKA_KEY, PARTITION_KEY};
use hubcap_amqp::write::{self, Compound};
use hubcap_amqp::{Event, Malformed, Reader, Value, code, json as write_json};
use hubcap_json::metadata::{self, FIELDS, Property};
use hubcap_json::{self as json, Document, Kind, Parser};

use crate::envelope::{is_system_property, write_field};
use crate::unreadable;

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

/// A message with no body, whose metadata is the object `new`. The event's position stays.
pub fn with_metadata(event: Event<'_>, new: &[u8]) -> Result<Vec<u8>, String> {
    let (mut sections, mut parser) = (Sections::of(event), Parser::default());
    let new = parse_object(&mut parser, new)?;
    let (mut annotations, mut rekeyed, mut properties) = (Vec::new(), Vec::new(), Vec::new());
    write_map(&mut annotations, sections.annotations, member(new, "systemProperties"), MapKind::Annotations)?;
    sections.annotations = &annotations;
    let key = metadata::scalar_text(member(new, "partitionKey"))?;
    if *key != *String::from_utf8_lossy(event.part(event.row().key)).as_bytes() {
        write_keyed_annotations(&mut rekeyed, &annotations, &key).map_err(unreadable)?;
        sections.annotations = &rekeyed;
    }
    let fields = encode_fields(new, Some(event), |_| true)?;
    sections.properties = &fields;
    let given = member(new, "properties");
    if !sections.application_properties.is_empty() || given != b"{}" {
        write_map(&mut properties, sections.application_properties, given, MapKind::Properties)?;
    }
    sections.application_properties = &properties;
    let mut message = Vec::new();
    sections.write(&mut message);
    Ok(message)
}

/// Appends the sections of an event to send, for the object `metadata`. `origin` is the event that it was made of.
pub fn write_header(out: &mut Vec<u8>, metadata: &[u8], origin: Option<Event<'_>>) -> Result<(), String> {
    let (mut parser, mut properties) = (Parser::default(), Vec::new());
    let metadata = parse_object(&mut parser, metadata)?;
    let given = member(metadata, "properties");
    if !matches!(given, b"" | b"{}") {
        write_map(&mut properties, &[], given, MapKind::Properties)?;
    }
    let fields = encode_fields(metadata, origin, is_simple)?;
    Sections { properties: &fields, application_properties: &properties, ..Sections::default() }.write(out);
    Ok(())
}

fn parse_object<'a>(parser: &'a mut Parser, json: &'a [u8]) -> Result<Document<'a>, String> {
    let object = parser.parse(json, true).ok().filter(|found| found.kind() == Kind::Object);
    object.ok_or_else(|| "the connector's metadata is not a JSON object".into())
}

/// No bytes if it is absent.
fn member<'a>(object: Document<'a>, name: &str) -> &'a [u8] {
    object
        .members()
        .filter(|member| *member.name() == *name.as_bytes())
        .last()
        .map_or(&[], |member| member.value)
}

/// The encoded list of a `properties` section, or no bytes if it would be all nulls.
///
/// A field that is as in `old` keeps its encoding if `may_keep` allows that, and is left out otherwise.
fn encode_fields(
    new: Document<'_>,
    old: Option<Event<'_>>,
    may_keep: fn(&[u8]) -> bool,
) -> Result<Vec<u8>, String> {
    let old_fields =
        Fields::read(old.map(|event| event.properties()).unwrap_or_default()).map_err(unreadable)?;
    let mut encoded = FIELDS.map(|_| NULL.to_vec());
    for (name, field) in FIELDS {
        let (given, mut before) = (member(new, name), Vec::new());
        let Some(slot) = encoded.get_mut(field as usize).filter(|_| !given.is_empty()) else { continue };
        old.map(|event| write_field(&mut before, event, field)).transpose().map_err(unreadable)?;
        *slot = match old_fields.0.get(field as usize) {
            Some(kept) if before == given => if may_keep(kept) { kept } else { NULL }.to_vec(),
            _ => encode_field(field, given)?,
        };
    }
    let mut list = Vec::new();
    if encoded.iter().any(|field| field != NULL) {
        write_fields(&mut list, Fields(encoded.each_ref().map(Vec::as_slice)));
    }
    Ok(list)
}

/// Whether Event Hubs takes this encoded value as an id.
fn is_simple(encoded: &[u8]) -> bool {
    let value = Reader::new(encoded).read();
    !matches!(value, Err(_) | Ok(Value::List(_) | Value::Map(_) | Value::Array(_) | Value::Described(_)))
}

/// Appends the message that another hub gets: the metadata of `event`, and `json` or else the body of `original`.
pub fn write_message(
    out: &mut Vec<u8>,
    event: Event<'_>,
    original: Event<'_>,
    json: Option<&[u8]>,
) -> Result<(), Malformed> {
    let mut sections = Sections::of(event);
    let Some(json) = json else {
        sections.write(out);
        let body = message::sections(original.message()).flatten();
        for section in
            body.filter(|section| matches!(section.code, code::DATA | code::SEQUENCE | code::VALUE))
        {
            out.extend_from_slice(section.encoded);
        }
        return Ok(());
    };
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
    write::binary(out, json);
    Ok(())
}

/// Whether it can describe JSON in UTF-8.
fn is_json_type(content_type: Value<'_>) -> bool {
    let text = content_type.readable_text().unwrap_or_default();
    let has = |word: &[u8]| text.windows(word.len()).any(|found| found.eq_ignore_ascii_case(word));
    has(b"json") && (!has(b"charset") || has(b"utf-8"))
}

/// Kafka's producers describe a body in properties. Those must not outlive the body that they describe.
fn suits_json(key: Value<'_>, value: Value<'_>) -> bool {
    let is_named = |name: &[u8]| key.text().is_some_and(|key| key.eq_ignore_ascii_case(name));
    !is_named(b"content-encoding") && (!is_named(b"content-type") || is_json_type(value))
}

/// Microsoft's Python SDK reads all thirteen fields by position.
fn write_fields(out: &mut Vec<u8>, fields: Fields<'_>) {
    write::list(out, |out| {
        fields.0.iter().for_each(|field| out.extend_from_slice(field));
        fields.0.len() as u32
    });
}

fn encode_field(field: Field, json: &[u8]) -> Result<Vec<u8>, String> {
    let (text, mut out) = (field.parse(json)?, Vec::new());
    match field {
        _ if text.is_empty() => write::null(&mut out),
        Field::UserId => write::binary(&mut out, &text),
        Field::ContentType | Field::ContentEncoding => write::symbol(&mut out, text),
        _ => write::string(&mut out, text),
    }
    Ok(out)
}

fn write_property(out: &mut Vec<u8>, property: Property<'_>) {
    match property {
        Property::Null => write::null(out),
        Property::Boolean(flag) => write::boolean(out, flag),
        Property::String(text) => write::string(out, text),
        Property::Long(number) => write::long(out, number),
        Property::Double(number) => write::double(out, number),
        Property::Binary(bytes) => write::binary(out, &bytes),
    }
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
    metadata::check_map(new)?;
    let (map, mut parser) = (Compound::open(out), Parser::default());
    let is_hidden =
        |key: Value<'_>, value: Value<'_>| kind == MapKind::Annotations && !is_system_property(key, value);
    let mut count = message::copy_entries(out, old, is_hidden).map_err(unreadable)?;
    let known = entries_by_key(old).map_err(unreadable)?;
    for member in parser.parse(new, true).unwrap_or_default().members() {
        let name = member.name();
        if kind == MapKind::Properties {
            write::string(out, &name);
        } else {
            metadata::check_annotation(&name)?;
            write::symbol(out, &name);
        }
        match known.get(&*name) {
            Some(entry) if entry.json == member.value => out.extend_from_slice(entry.encoded),
            // Kafka's consumers expect a header to be bytes.
            Some(entry) if entry.is_binary && Kind::of(member.value) == Kind::String => {
                write::binary(out, &json::text(member.value));
            }
            _ => write_property(out, Property::parse(&name, member.value)?),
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
