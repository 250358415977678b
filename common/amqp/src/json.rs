//! Appends AMQP values to a buffer as JSON.
//!
//! Integers keep their digits, floating-point numbers keep a `.0`, binary is base64, timestamps are
//! RFC 3339, UUIDs are hyphenated, and text that is not UTF-8 gets replacement characters.
//! In metadata, binary that is printable text is a string, and other binary is `{"base64":"..."}`.

use hubcap_json::write::{base64, hex, integer, lossy_string, print, string, timestamp};

use crate::{Items, Malformed, Reader, Value};

/// The deepest that an AMQP value may nest.
pub const MAX_DEPTH: usize = 128;
/// Arrays of nulls take 400 times the room as JSON.
const MAX_JSON_BYTES: usize = 64 << 20;

/// Refuses JSON that has grown past the limit since `start`.
pub fn check_size(out: &[u8], start: usize) -> Result<(), Malformed> {
    if out.len() - start > MAX_JSON_BYTES { Err(Malformed("a value is over 64 MiB as JSON")) } else { Ok(()) }
}

/// Appends any value. A described value loses its descriptor, and a decimal is base64 of its bytes.
///
/// # Errors
/// If a member is damaged or nests past [`MAX_DEPTH`]. Part of the value is then in `out`.
#[inline]
pub fn value(out: &mut Vec<u8>, value: Value<'_>) -> Result<(), Malformed> {
    nested(out, value, Part::Body, 0)
}

/// Appends a value of an event's metadata.
///
/// # Errors
/// As [`value`].
pub fn metadata(out: &mut Vec<u8>, value: Value<'_>) -> Result<(), Malformed> {
    nested(out, value, Part::Metadata, 0)
}

/// Where in an event a value is, which decides how binary is written.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Part {
    Body,
    Metadata,
}

/// Appends an encoded map of metadata as an object; no bytes make `{}`.
///
/// # Errors
/// As [`value`].
pub fn map(out: &mut Vec<u8>, encoded: &[u8]) -> Result<(), Malformed> {
    map_where(out, encoded, |_, _| true)
}

/// Like [`map`], with only the entries whose key and value `keep` accepts.
///
/// # Errors
/// As [`value`].
pub fn map_where(
    out: &mut Vec<u8>,
    encoded: &[u8],
    keep: fn(Value<'_>, Value<'_>) -> bool,
) -> Result<(), Malformed> {
    object(out, Reader::new(encoded).optional_map()?, keep, Part::Metadata, 1)
}

fn nested(out: &mut Vec<u8>, value: Value<'_>, part: Part, depth: usize) -> Result<(), Malformed> {
    match value {
        Value::Null => out.extend_from_slice(b"null"),
        Value::Bool(flag) => out.extend_from_slice(if flag { b"true" } else { b"false" }),
        Value::Unsigned(number) => integer(out, number),
        Value::Signed(number) => integer(out, number),
        Value::Float(number) if number.is_finite() => print(out, format_args!("{number:?}")),
        Value::Double(number) if number.is_finite() => print(out, format_args!("{number:?}")),
        Value::Float(_) | Value::Double(_) => out.extend_from_slice(b"null"),
        Value::Char(point) => {
            string(
                out,
                char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER).encode_utf8(&mut [0; 4]),
            );
        }
        Value::Timestamp(millis) => timestamp(out, millis),
        Value::Uuid(bytes) => uuid(out, bytes),
        Value::Binary(bytes) if part == Part::Metadata => match value.readable_text() {
            Some(text) => lossy_string(out, text),
            None => {
                out.extend_from_slice(b"{\"base64\":");
                base64(out, bytes);
                out.push(b'}');
            }
        },
        Value::Binary(bytes) | Value::Decimal(bytes) => base64(out, bytes),
        Value::String(text) | Value::Symbol(text) => lossy_string(out, text),
        _ if depth >= MAX_DEPTH => return Err(Malformed("a value is nested more than 128 deep")),
        Value::List(items) => array(out, items, part, depth + 1)?,
        Value::Array(elements) => array(out, elements, part, depth + 1)?,
        Value::Map(entries) => object(out, entries, |_, _| true, part, depth + 1)?,
        Value::Described(mut reader) => {
            reader.skip()?;
            nested(out, reader.read()?, part, depth + 1)?;
        }
    }
    Ok(())
}

fn array<'a>(
    out: &mut Vec<u8>,
    members: impl Iterator<Item = Result<Value<'a>, Malformed>>,
    part: Part,
    depth: usize,
) -> Result<(), Malformed> {
    let start = out.len();
    out.push(b'[');
    for (index, member) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        nested(out, member?, part, depth)?;
        check_size(out, start)?;
    }
    out.push(b']');
    Ok(())
}

fn object(
    out: &mut Vec<u8>,
    mut entries: Items<'_>,
    keep: fn(Value<'_>, Value<'_>) -> bool,
    part: Part,
    depth: usize,
) -> Result<(), Malformed> {
    out.push(b'{');
    let empty = out.len();
    while let Some((name, value)) = entries.entry()? {
        if keep(name, value) {
            if out.len() > empty {
                out.push(b',');
            }
            key(out, name, depth)?;
            out.push(b':');
            nested(out, value, part, depth)?;
            check_size(out, empty)?;
        }
    }
    out.push(b'}');
    Ok(())
}

/// Appends a map's key as a JSON string.
///
/// # Errors
/// As [`value`].
pub fn map_key(out: &mut Vec<u8>, name: Value<'_>) -> Result<(), Malformed> {
    key(out, name, 1)
}

/// A key that is not text becomes the text of its JSON.
fn key(out: &mut Vec<u8>, name: Value<'_>, depth: usize) -> Result<(), Malformed> {
    let start = out.len();
    // Each level of keys within keys would double its escapes, so allow only a few.
    let compound = matches!(name, Value::List(_) | Value::Map(_) | Value::Array(_));
    nested(out, name, Part::Body, if compound { depth.max(MAX_DEPTH - 3) } else { depth })?;
    if out.get(start) != Some(&b'"') {
        let json = out.split_off(start);
        lossy_string(out, &json);
    }
    Ok(())
}

fn uuid(out: &mut Vec<u8>, bytes: &[u8; 16]) {
    out.push(b'"');
    for (index, &byte) in bytes.iter().enumerate() {
        if matches!(index, 4 | 6 | 8 | 10) {
            out.push(b'-');
        }
        out.extend_from_slice(&hex(byte));
    }
    out.push(b'"');
}
