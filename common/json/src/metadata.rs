//! The names of an event's metadata in JSON, and the values that each can take.

use std::borrow::Cow;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::{Kind, Name, Parser, number, text};

/// The properties in which Microsoft's SDKs look for the W3C trace context.
pub const TRACE_KEYS: [&str; 2] = ["traceparent", "Diagnostic-Id"];

/// The fields of AMQP's `properties` section, by their places in its list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are those of the AMQP specification")]
pub enum Field {
    MessageId,
    UserId,
    To,
    Subject,
    ReplyTo,
    CorrelationId,
    ContentType,
    ContentEncoding,
    AbsoluteExpiryTime,
    CreationTime,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
}

/// A member of the envelope, other than the body's two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the manual describes each")]
pub enum Member {
    EventHub,
    PartitionId,
    SequenceNumber,
    Offset,
    EnqueuedTime,
    PartitionKey,
    Properties,
    Field(Field),
    Traceparent,
    SystemProperties,
}

/// The members that come from the `properties` section, in the envelope's order.
pub const FIELDS: [(&str, Field); 13] = [
    ("messageId", Field::MessageId),
    ("correlationId", Field::CorrelationId),
    ("contentType", Field::ContentType),
    ("contentEncoding", Field::ContentEncoding),
    ("subject", Field::Subject),
    ("to", Field::To),
    ("replyTo", Field::ReplyTo),
    ("userId", Field::UserId),
    ("groupId", Field::GroupId),
    ("groupSequence", Field::GroupSequence),
    ("replyToGroupId", Field::ReplyToGroupId),
    ("creationTime", Field::CreationTime),
    ("absoluteExpiryTime", Field::AbsoluteExpiryTime),
];

impl Member {
    /// Every member, with its name.
    pub fn all() -> impl Iterator<Item = (&'static str, Self)> {
        let others = [
            ("eventHub", Self::EventHub),
            ("partitionId", Self::PartitionId),
            ("sequenceNumber", Self::SequenceNumber),
            ("offset", Self::Offset),
            ("enqueuedTime", Self::EnqueuedTime),
            ("partitionKey", Self::PartitionKey),
            ("properties", Self::Properties),
            ("traceparent", Self::Traceparent),
            ("systemProperties", Self::SystemProperties),
        ];
        others.into_iter().chain(FIELDS.map(|(name, field)| (name, Self::Field(field))))
    }

    /// Reads the name of a member, `properties.KEY` or `systemProperties.KEY`.
    pub fn at_path(path: &str) -> Option<(Self, Option<&str>)> {
        let (name, key) = path.split_once('.').map_or((path, None), |(map, key)| (map, Some(key)));
        let member = Self::named(name)?;
        (key.is_none() || matches!(member, Self::Properties | Self::SystemProperties))
            .then_some((member, key))
    }

    /// Its name.
    pub fn name(self) -> &'static str {
        Self::all().find(|(_, member)| *member == self).map_or("", |(name, _)| name)
    }

    /// The member of this name.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|(known, _)| *known == name).map(|(_, member)| member)
    }
}

impl Field {
    /// The text to set it to, for a JSON value. No text removes it.
    pub fn parse(self, json: &[u8]) -> Result<Cow<'_, [u8]>, String> {
        let text = scalar_text(json)?;
        match self {
            _ if text.is_empty() => Ok(text),
            Self::ContentType | Self::ContentEncoding if !text.is_ascii() => {
                Err("it takes only ASCII".into())
            }
            Self::AbsoluteExpiryTime | Self::CreationTime | Self::GroupSequence => {
                Err("it can only be removed".into())
            }
            _ => Ok(text),
        }
    }
}

/// The text of a value that is not an array or an object.
pub fn scalar_text(json: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    match Kind::of(json) {
        kind @ (Kind::Array | Kind::Object) => Err(format!("it takes text, not {kind}")),
        _ => Ok(text(json)),
    }
}

/// Refuses a value that cannot replace `properties` or `systemProperties`.
pub fn check_map(json: &[u8]) -> Result<(), String> {
    match Kind::of(json) {
        Kind::Object | Kind::Null => Ok(()),
        other => Err(format!("it takes an object, not {other}")),
    }
}

/// Whether the hub itself writes this annotation on every event.
#[inline]
pub fn is_hub_annotation(key: &[u8]) -> bool {
    matches!(
        key,
        b"x-opt-sequence-number" | b"x-opt-sequence-number-epoch" | b"x-opt-offset" | b"x-opt-enqueued-time"
    )
}

/// Refuses a key that `systemProperties` cannot have.
pub fn check_annotation(key: &[u8]) -> Result<(), String> {
    if is_hub_annotation(key) { Err("the hub alone sets an event's position".into()) } else { Ok(()) }
}

/// A value that Event Hubs takes for a property.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs, reason = "the names are those of the AMQP specification")]
pub enum Property<'a> {
    Null,
    Boolean(bool),
    String(Cow<'a, [u8]>),
    Long(i64),
    Double(f64),
    Binary(Vec<u8>),
}

impl<'a> Property<'a> {
    /// Reads the JSON `value` of the property `key`.
    pub fn parse(key: &[u8], value: &'a [u8]) -> Result<Self, String> {
        let refuse = |what: &str| format!("the property `{}` is {what}", String::from_utf8_lossy(key));
        Ok(match Kind::of(value) {
            Kind::Null => Self::Null,
            Kind::Boolean => Self::Boolean(value == b"true"),
            Kind::String => Self::String(text(value)),
            Kind::Number if value.iter().any(|byte| b".eE".contains(byte)) => {
                let double = number(value).filter(|double| double.is_finite());
                Self::Double(double.ok_or_else(|| refuse("too large for a double"))?)
            }
            Kind::Number => {
                let long = str::from_utf8(value).ok().and_then(|digits| digits.parse().ok());
                Self::Long(long.ok_or_else(|| refuse("too large for a 64-bit integer"))?)
            }
            Kind::Object if let Some(bytes) = marked_binary(value) => Self::Binary(bytes),
            nested => return Err(refuse(&format!("{nested}, which Event Hubs does not take"))),
        })
    }
}

/// The bytes of `{"base64": "..."}`, which is how binary metadata reads.
pub fn marked_binary(object: &[u8]) -> Option<Vec<u8>> {
    static BASE64: Name = Name::fixed("\"base64\"");
    let mut parser = Parser::default();
    let object = parser.parse(object, true).ok().filter(|object| object.len() == 1)?;
    BASE64_STANDARD.decode(text(object.get(&BASE64)?)).ok()
}
