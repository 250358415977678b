//! The `properties` and `application-properties` sections of an event to send.

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_settings::{self as settings, ParameterType};
use hubcap_wire::write::{self, Compound};
use hubcap_wire::{Reader, Value, code, json as write_json};
use smallvec::SmallVec;

use crate::check::Place;
use crate::json::{self, Document, Kind, Name, Parser};
use crate::template::{Compiler, Output, Template};

/// The names under which Microsoft's SDKs look for the W3C trace context.
const TRACE_KEYS: [&[u8]; 2] = [b"traceparent", b"Diagnostic-Id"];
const NULL: &[u8] = &[0x40];

/// What a consumed event passes on to the events made from it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Inherited<'a> {
    /// The encoded message id, correlation id and content type.
    fields: [Option<&'a [u8]>; 3],
    trace: Option<&'a [u8]>,
}

impl<'a> Inherited<'a> {
    /// Reads an event's encoded `properties` list and map of application properties.
    pub fn of(properties: &'a [u8], application_properties: &'a [u8]) -> Self {
        let trace = hubcap_wire::message::traceparent(application_properties);
        let mut list = Reader::new(properties).list().unwrap_or_default();
        let [message_id, _, _, _, _, correlation_id, content_type] = std::array::from_fn(|_| {
            list.encoded_field().ok().filter(|encoded| match Reader::new(encoded).read() {
                Ok(Value::String(text) | Value::Symbol(text)) => str::from_utf8(text).is_ok(),
                other => matches!(other, Ok(Value::Unsigned(_) | Value::Uuid(_) | Value::Binary(_))),
            })
        });
        Self {
            fields: [message_id, correlation_id, content_type],
            trace: trace.filter(|trace| str::from_utf8(trace).is_ok()),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.trace.is_none() && self.fields.iter().all(Option::is_none)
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
            properties.members().try_for_each(|member| property(&mut Vec::new(), member.key, member.value))
        });
        if let Err(problem) = checked {
            place
                .at("properties")
                .report(problem, "Give an object whose values are strings, numbers, booleans or null.");
        }
    }

    /// Appends the sections that have anything in them.
    pub fn write(
        &self,
        out: &mut Vec<u8>,
        scratch: &mut Scratch,
        values: &[&[u8]],
        inherited: &Inherited<'_>,
    ) -> Result<(), String> {
        self.write_fields(out, &mut scratch.text, values, inherited)?;
        self.properties_json(scratch, values)?;
        let properties = parse_properties(&mut scratch.parser, &scratch.json)?;
        write_properties(out, properties, inherited.trace)
    }

    fn write_fields(
        &self,
        out: &mut Vec<u8>,
        text: &mut Vec<u8>,
        values: &[&[u8]],
        inherited: &Inherited<'_>,
    ) -> Result<(), String> {
        let start = out.len();
        write::descriptor(out, code::PROPERTIES);
        let list = Compound::open(out);
        let mut any = false;
        for (index, (template, inherited)) in self.fields.iter().zip(inherited.fields).enumerate() {
            text.clear();
            template.render(text, values)?;
            any |= !text.is_empty() || inherited.is_some();
            match index {
                _ if text.is_empty() => out.extend_from_slice(inherited.unwrap_or(NULL)),
                0 | 1 => write::string(out, &*text),
                _ if text.is_ascii() => write::symbol(out, &*text),
                _ => return Err("the content type is not ASCII".into()),
            }
            if index == 0 {
                // user-id, to, subject and reply-to
                out.extend_from_slice(&[0x40; 4]);
            }
        }
        // Microsoft's Python SDK reads all thirteen fields by position.
        out.extend_from_slice(&[0x40; 6]);
        list.close_list(out, 13);
        if !any {
            out.truncate(start);
        }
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

fn write_properties(out: &mut Vec<u8>, properties: Document<'_>, trace: Option<&[u8]>) -> Result<(), String> {
    if properties.is_empty() && trace.is_none() {
        return Ok(());
    }
    write::descriptor(out, code::APPLICATION_PROPERTIES);
    let map = Compound::open(out);
    let mut keys = SmallVec::<[_; 8]>::new();
    for member in properties.members() {
        let key = member.name();
        property(out, &key, member.value)?;
        keys.push(key);
    }
    for key in TRACE_KEYS {
        if let Some(trace) = trace.filter(|_| !keys.iter().any(|set| **set == *key)) {
            write::string(out, key);
            write::string(out, trace);
            keys.push(key.into());
        }
    }
    map.close_map(out, keys.len() as u32);
    keys.sort_unstable();
    match keys.array_windows().find(|[left, right]| left == right) {
        Some([key, _]) => Err(format!("the property `{}` is given twice", String::from_utf8_lossy(key))),
        None => Ok(()),
    }
}

fn property(out: &mut Vec<u8>, key: &[u8], value: &[u8]) -> Result<(), String> {
    write::string(out, key);
    write_property_value(out, key, value)
}

/// Appends the AMQP value for the JSON `value` of the property `key`.
pub fn write_property_value(out: &mut Vec<u8>, key: &[u8], value: &[u8]) -> Result<(), String> {
    let refuse = |what: &str| format!("the property `{}` is {what}", String::from_utf8_lossy(key));
    match Kind::of(value) {
        Kind::Null => write::null(out),
        Kind::Boolean => write::boolean(out, value == b"true"),
        Kind::String => write::string(out, json::text(value)),
        Kind::Number if value.iter().any(|byte| b".eE".contains(byte)) => {
            let double = json::number(value).filter(|double| double.is_finite());
            write::double(out, double.ok_or_else(|| refuse("too large for a double"))?);
        }
        Kind::Number => {
            let long = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
            write::long(out, long.ok_or_else(|| refuse("too large for a 64-bit integer"))?);
        }
        Kind::Object if let Some(bytes) = marked_binary(value) => write::binary(out, &bytes),
        nested => return Err(refuse(&format!("{nested}, which Event Hubs does not take"))),
    }
    Ok(())
}

/// The bytes of `{"base64": "..."}`, which is how a received property that is binary reads.
fn marked_binary(object: &[u8]) -> Option<Vec<u8>> {
    static BASE64: Name = Name::fixed("\"base64\"");
    let mut parser = Parser::default();
    let object = parser.parse(object, true).ok().filter(|object| object.len() == 1)?;
    BASE64_STANDARD.decode(json::text(object.get(&BASE64)?)).ok()
}
