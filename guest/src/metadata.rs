//! Reads and changes the JSON object that holds an event's metadata.

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_json::metadata::{self, Member, Property, TRACE_KEYS};
use hubcap_json::{self as json, Builder, Kind, Name, Parser};

/// The annotations that can hold the partition key. A text key of the first kind is not listed among them.
const KEY_ANNOTATIONS: [&str; 2] = ["x-opt-partition-key", KAFKA_KEY];
const KAFKA_KEY: &str = "x-opt-kafka-key";

/// The value of `key` in `object`, or no bytes.
pub fn get<'a>(parser: &mut Parser, object: &'a [u8], key: &'static str) -> &'a [u8] {
    parser.member(object, key).unwrap_or_default()
}

/// A member's JSON, or no bytes.
pub fn read<'a>(parser: &mut Parser, metadata: &'a [u8], member: Member) -> &'a [u8] {
    if member != Member::Traceparent {
        return get(parser, metadata, member.name());
    }
    let properties = get(parser, metadata, "properties");
    let values = TRACE_KEYS.into_iter().map(|key| get(parser, properties, key));
    values.into_iter().find(|value| Kind::of(value) == Kind::String).unwrap_or_default()
}

/// A member's JSON as `__value` gives it. A key that is not text is its base64, so that a mask reaches it too.
pub fn value(metadata: &[u8], member: Member) -> Vec<u8> {
    let parser = &mut Parser::default();
    let value = read(parser, metadata, member);
    if member != Member::PartitionKey || !value.is_empty() {
        return value.to_vec();
    }
    let annotations = read(parser, metadata, Member::SystemProperties);
    let binary =
        KEY_ANNOTATIONS.into_iter().find_map(|key| metadata::marked_binary(get(parser, annotations, key)));
    binary
        .filter(|key| !key.is_empty())
        .map(|key| json::quoted(&BASE64_STANDARD.encode(key)))
        .unwrap_or_default()
}

/// `metadata` with the JSON `new` for one member. The partition key and the annotations that hold it change together.
pub fn with_member(metadata: &[u8], member: Member, new: &[u8]) -> Result<Vec<u8>, String> {
    let parser = &mut Parser::default();
    let annotations = read(parser, metadata, Member::SystemProperties);
    Ok(match member {
        Member::Properties => {
            check_map(read(parser, metadata, member), new, member)?;
            set(metadata, member.name(), if Kind::of(new) == Kind::Null { b"{}" } else { new })
        }
        Member::SystemProperties => {
            check_map(annotations, new, member)?;
            let mut changed =
                set(metadata, member.name(), if Kind::of(new) == Kind::Null { b"" } else { new });
            let key = read(parser, metadata, Member::PartitionKey);
            if let Some(holder) = KEY_ANNOTATIONS
                .into_iter()
                .find(|name| !key.is_empty() && get(parser, annotations, name) == key)
            {
                let new_key = Some(get(parser, new, holder)).filter(|key| Kind::of(key) == Kind::String);
                changed = set(&changed, Member::PartitionKey.name(), new_key.unwrap_or_default());
            }
            changed
        }
        Member::Field(field) => set(metadata, member.name(), &as_string(&field.parse(new)?)),
        _ => {
            let key = as_string(&metadata::scalar_text(new)?);
            let mut annotations = set(annotations, "x-opt-partition-key", b"");
            if !get(parser, &annotations, KAFKA_KEY).is_empty() {
                annotations = set(&annotations, KAFKA_KEY, &key);
            }
            let annotations = if annotations == b"{}" { &[] } else { annotations.as_slice() };
            set(&set(metadata, member.name(), &key), Member::SystemProperties.name(), annotations)
        }
    })
}

/// Refuses what Event Hubs would not take, among the values that differ from `old`.
fn check_map(old: &[u8], new: &[u8], map: Member) -> Result<(), String> {
    metadata::check_map(new)?;
    let [old_parser, new_parser] = &mut <[Parser; 2]>::default();
    let old = old_parser.parse(old, true).unwrap_or_default();
    let known: std::collections::BTreeMap<_, _> =
        old.members().map(|member| (member.name(), member.value)).collect();
    for member in new_parser.parse(new, true).unwrap_or_default().members() {
        let name = member.name();
        if map == Member::SystemProperties {
            metadata::check_annotation(&name)?;
        }
        if known.get(&name) != Some(&member.value) {
            Property::parse(&name, member.value)?;
        }
    }
    Ok(())
}

/// No bytes for no text.
fn as_string(text: &[u8]) -> Vec<u8> {
    if text.is_empty() { Vec::new() } else { json::quoted(&String::from_utf8_lossy(text)) }
}

/// `object` with `key` set. A value with no bytes removes it.
fn set(object: &[u8], key: &str, value: &[u8]) -> Vec<u8> {
    let (mut parser, mut builder) = (Parser::default(), Builder::default());
    builder.set(parser.parse(object, true).unwrap_or_default(), &Name::new(key), value);
    builder.document().json.to_vec()
}
