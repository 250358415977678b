//! The metadata of an event to send, as the JSON object that the host encodes.

use hubcap_json::metadata::{Member, Property, TRACE_KEYS};
use hubcap_json::{self as json, Document, Kind, Parser, write as write_json};
use hubcap_settings::check::Place;
use hubcap_settings::{self as settings, ParameterType};
use smallvec::SmallVec;

use crate::metadata;
use crate::template::{Compiler, Output, Template};

const FIELD_NAMES: [&str; 3] = ["messageId", "correlationId", "contentType"];

/// What a consumed event passes on to the events made from it. Each is JSON, or no bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inherited<'a> {
    fields: [&'a [u8]; 3],
    trace: &'a [u8],
}

impl<'a> Inherited<'a> {
    /// Reads an event's metadata.
    pub fn of(metadata: &'a [u8]) -> Self {
        let parser = &mut Parser::default();
        let fields = FIELD_NAMES.map(|name| metadata::get(parser, metadata, name));
        Self { fields, trace: metadata::read(parser, metadata, Member::Traceparent) }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.trace.is_empty() && self.fields.iter().all(|field| field.is_empty())
    }
}

#[derive(Debug)]
enum Properties {
    Json(Template),
    /// Each key's JSON, whether its template makes a string's text or JSON, and the template.
    Table(Vec<(Vec<u8>, Output, Template)>),
}

/// Buffers that are reused from one header to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    text: Vec<u8>,
    json: Vec<u8>,
    parser: Parser,
}

/// The templates of an event's metadata.
#[derive(Debug)]
pub struct Header {
    /// The message id, correlation id and content type.
    fields: [Template; 3],
    properties: Properties,
    /// Whether no parameter changes it.
    pub is_fixed: bool,
}

impl Header {
    pub fn compile(place: &Place<'_>, send: &settings::Send, compiler: &mut Compiler) -> Self {
        let before = place.count();
        let at = place.at("properties");
        let properties = match &send.properties {
            None => Properties::Table(Vec::new()),
            Some(settings::Properties::Template(source)) => {
                Properties::Json(compiler.compile(&at, source, Output::Json))
            }
            Some(settings::Properties::Table(table)) => Properties::Table(
                table.iter().map(|(key, value)| table_entry(&at.at(key), key, value, compiler)).collect(),
            ),
        };
        let fields = [
            ("message_id", &send.message_id),
            ("correlation_id", &send.correlation_id),
            ("content_type", &send.content_type),
        ]
        .map(|(key, source)| compiler.compile(&place.at(key), source.as_deref().unwrap_or(""), Output::Text));
        let is_fixed = fields.iter().all(Template::is_fixed)
            && match &properties {
                Properties::Json(template) => template.is_fixed(),
                Properties::Table(entries) => entries.iter().all(|(_, _, template)| template.is_fixed()),
            };
        let header = Self { fields, properties, is_fixed };
        if place.count() == before {
            header.check(place);
        }
        header
    }

    /// Finds what would be wrong whatever the parameters are.
    fn check(&self, place: &Place<'_>) {
        let [_, _, content_type] = &self.fields;
        if content_type.sample().is_some_and(|sample| !sample.is_ascii()) {
            place
                .at("content_type")
                .report("a content type must be ASCII", "Write a MIME type, such as application/json.");
        }
        let mut scratch = Scratch::default();
        let sample = match &self.properties {
            Properties::Json(template) if template.only_slot().is_some() => None,
            Properties::Json(template) => template.sample(),
            Properties::Table(_) => self.properties_json(&mut scratch, &[]).ok().map(|()| scratch.json),
        };
        let Some(sample) = sample else { return };
        let checked = parse_properties(&mut scratch.parser, &sample).and_then(|properties| {
            properties.members().try_for_each(|member| Property::parse(member.key, member.value).map(drop))
        });
        if let Err(problem) = checked {
            place
                .at("properties")
                .report(problem, "Give an object whose values are strings, numbers, booleans or null.");
        }
    }

    /// Appends the object, or nothing if it would be empty.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Scratch,
        values: &[&[u8]],
        inherited: &Inherited<'_>,
    ) -> Result<(), String> {
        let (start, text) = (out.len(), &mut scratch.text);
        out.push(b'{');
        for ((name, template), inherited) in FIELD_NAMES.into_iter().zip(&self.fields).zip(inherited.fields) {
            text.clear();
            template.render(text, values)?;
            if name == "contentType" && !text.is_ascii() {
                return Err("the content type is not ASCII".into());
            }
            if !text.is_empty() || !inherited.is_empty() {
                json::write_key(out, name.as_bytes());
                if text.is_empty() {
                    out.extend_from_slice(inherited)
                } else {
                    write_json::lossy_string(out, text)
                }
                out.push(b',');
            }
        }
        self.properties_json(scratch, values)?;
        write_properties(out, parse_properties(&mut scratch.parser, &scratch.json)?, inherited.trace)?;
        close_object(out, start);
        Ok(())
    }

    fn properties_json(
        &self,
        Scratch { text, json, .. }: &mut Scratch,
        values: &[&[u8]],
    ) -> Result<(), String> {
        json.clear();
        let entries = match &self.properties {
            Properties::Json(template) => return template.render(json, values),
            Properties::Table(entries) => entries,
        };
        json.push(b'{');
        for (index, (key, output, template)) in entries.iter().enumerate() {
            json.extend((index > 0).then_some(b','));
            json.extend_from_slice(key);
            json.push(b':');
            text.clear();
            template.render(text, values)?;
            match output {
                Output::Text => write_json::lossy_string(json, text),
                _ if text.is_empty() => json.extend_from_slice(b"null"),
                _ => json.extend_from_slice(text),
            }
        }
        json.push(b'}');
        Ok(())
    }
}

fn table_entry(
    place: &Place<'_>,
    key: &str,
    value: &serde_json::Value,
    compiler: &mut Compiler,
) -> (Vec<u8>, Output, Template) {
    let Some(source) = value.as_str() else {
        return (json::quoted(key), Output::Json, Template::literal(value.to_string().into_bytes()));
    };
    let template = compiler.compile(place, source, Output::Text);
    // A table has no bare slots, so a declared type is the only way to ask for one.
    let kind = template.only_slot().and_then(|index| compiler.parameters.list.get(index)?.kind);
    let typed =
        matches!(kind, Some(ParameterType::Number | ParameterType::Boolean)) && source == source.trim();
    (json::quoted(key), if typed { Output::Json } else { Output::Text }, template)
}

fn parse_properties<'a>(parser: &'a mut Parser, json: &'a [u8]) -> Result<Document<'a>, String> {
    let properties = parser.parse(json, true).map_err(|invalid| format!("the properties are {invalid}"))?;
    match properties.kind() {
        Kind::Object | Kind::Null => Ok(properties),
        other => Err(format!("the properties must be an object, not {other}")),
    }
}

/// Appends the member `properties` and a comma, if there are any.
fn write_properties(out: &mut Vec<u8>, properties: Document<'_>, trace: &[u8]) -> Result<(), String> {
    if properties.is_empty() && trace.is_empty() {
        return Ok(());
    }
    let start = out.len();
    out.extend_from_slice(b"\"properties\":{");
    let mut write = |key: &[u8], value: &[u8]| {
        json::write_key(out, key);
        out.extend_from_slice(value);
        out.push(b',');
    };
    let mut keys = SmallVec::<[_; 8]>::new();
    for member in properties.members() {
        let key = member.name();
        Property::parse(&key, member.value)?;
        write(member.key, member.value);
        keys.push(key);
    }
    for key in TRACE_KEYS.map(str::as_bytes) {
        if !trace.is_empty() && !keys.iter().any(|set| **set == *key) {
            write(key, trace);
        }
    }
    close_object(out, start);
    out.push(b',');
    keys.sort_unstable();
    match keys.array_windows().find(|[left, right]| left == right) {
        Some([key, _]) => Err(format!("the property `{}` is given twice", String::from_utf8_lossy(key))),
        None => Ok(()),
    }
}

/// Ends an object whose members each end in a comma. One with no members is taken back to `start`.
fn close_object(out: &mut Vec<u8>, start: usize) {
    match out.last_mut() {
        Some(comma @ b',') => *comma = b'}',
        _ => out.truncate(start),
    }
}
