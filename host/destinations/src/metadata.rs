//! An event's metadata as text.

use std::borrow::Cow;

use hubcap_amqp::{Value, json};

/// A value as text. Binary that is not printable is base64. Null and damaged values give nothing.
pub(crate) fn text(value: Value<'_>) -> Option<Cow<'_, str>> {
    match value {
        Value::Null => None,
        _ if let Some(text) = value.readable_text() => Some(String::from_utf8_lossy(text)),
        _ => {
            let mut written = Vec::new();
            json::value(&mut written, value).ok()?;
            Some(String::from_utf8_lossy(&written).trim_matches('"').to_owned().into())
        }
    }
}
