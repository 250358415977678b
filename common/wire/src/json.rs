//! Appends JSON to a buffer: escaped text, and AMQP values.
//!
//! Integers keep their digits, floating-point numbers keep a `.0`, binary is base64, timestamps are
//! RFC 3339, UUIDs are hyphenated, and text that is not UTF-8 gets replacement characters.
//! In metadata, binary that is printable text is a string, and other binary is `{"base64":"..."}`.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::bytes::append;
use crate::{Items, Malformed, Reader, Value};

/// The deepest that an AMQP value may nest.
pub const MAX_DEPTH: usize = 128;

/// Appends `text` as a JSON string.
#[inline]
pub fn string(out: &mut Vec<u8>, text: &str) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    escape(out, text.as_bytes());
    out.push(b'"');
}

/// Appends bytes that ought to be UTF-8 as a JSON string.
#[inline]
pub fn lossy_string(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    if bytes.is_ascii() {
        escape(out, bytes);
    } else {
        escape(out, String::from_utf8_lossy(bytes).as_bytes());
    }
    out.push(b'"');
}

/// Like [`lossy_string`], and quickest for short, plain text.
#[inline]
pub fn short_string(out: &mut Vec<u8>, bytes: &[u8]) {
    if !bytes.iter().all(|byte| matches!(byte, b' '..0x7f) && !matches!(byte, b'"' | b'\\')) {
        return lossy_string(out, bytes);
    }
    out.push(b'"');
    append(out, bytes);
    out.push(b'"');
}

/// Appends UTF-8 as the inside of a JSON string.
pub fn escape(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some((plain, rest)) = text.split_at_checked(plain_prefix(text)) {
        out.extend_from_slice(plain);
        let Some((&special, rest)) = rest.split_first() else { return };
        match special {
            b'"' | b'\\' => out.extend_from_slice(&[b'\\', special]),
            b'\n' => out.extend_from_slice(b"\\n"),
            b'\r' => out.extend_from_slice(b"\\r"),
            b'\t' => out.extend_from_slice(b"\\t"),
            _ => {
                out.extend_from_slice(b"\\u00");
                out.extend_from_slice(&hex(special));
            }
        }
        text = rest;
    }
}

/// How many bytes precede the first quote, backslash or control character.
#[inline]
pub fn plain_prefix(text: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    let below = |word: u64, bound: u64| word.wrapping_sub(ONES * bound) & !word & (ONES * 0x80);
    let (words, tail) = text.as_chunks::<8>();
    for (index, word) in words.iter().enumerate() {
        let word = u64::from_le_bytes(*word);
        // A borrow can mark a byte wrongly only above one that is marked rightly.
        let marks = below(word, 0x20) | below(word ^ (ONES * 0x22), 1) | below(word ^ (ONES * 0x5c), 1);
        if marks != 0 {
            return index * 8 + marks.trailing_zeros() as usize / 8;
        }
    }
    words.len() * 8 + tail.iter().take_while(|byte| !matches!(byte, ..0x20 | b'"' | b'\\')).count()
}

/// Appends `bytes` as a JSON string of base64.
pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    let length = bytes.len().div_ceil(3) * 4;
    out.reserve(length + 2);
    out.push(b'"');
    let start = out.len();
    out.resize(start + length, 0);
    let written = BASE64_STANDARD.encode_slice(bytes, out.get_mut(start..).unwrap_or_default());
    out.truncate(start + written.unwrap_or(0));
    out.push(b'"');
}

/// Appends an integer.
#[inline]
pub fn integer(out: &mut Vec<u8>, number: impl itoa::Integer) {
    append(out, itoa::Buffer::new().format(number).as_bytes());
}

/// Appends Unix milliseconds as a number of seconds.
#[inline]
pub fn seconds(out: &mut Vec<u8>, unix_millis: i64) {
    if unix_millis < 0 {
        out.push(b'-');
    }
    let millis = unix_millis.unsigned_abs();
    integer(out, millis / 1000);
    if !millis.is_multiple_of(1000) {
        let [tenths, hundredths, thousandths] = three_digits((millis % 1000) as u32);
        out.extend_from_slice(&[b'.', tenths, hundredths, thousandths]);
    }
}

/// A number below 1000, with leading zeros.
#[inline(always)]
pub(crate) fn three_digits(number: u32) -> [u8; 3] {
    [b'0' + (number / 100) as u8, b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Appends `"2027-01-02T10:05:00.000Z"`, or the bare number if its year would not have four digits.
pub fn timestamp(out: &mut Vec<u8>, unix_millis: i64) {
    match jiff::Timestamp::from_millisecond(unix_millis) {
        Ok(time) if unix_millis >= -62_167_219_200_000 => print(out, format_args!("\"{time:.3}\"")),
        _ => integer(out, unix_millis),
    }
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
    out.push(b'[');
    for (index, member) in members.enumerate() {
        if index > 0 {
            out.push(b',');
        }
        nested(out, member?, part, depth)?;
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

fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
}

fn print(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    // Writing to a vector cannot fail.
    let _ = out.write_fmt(text);
}
