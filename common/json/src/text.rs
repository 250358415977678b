//! Between JSON scalars and what they stand for.

use std::borrow::Cow;

use crate::write;

use super::Kind;
use crate::bytes::{append, since};

/// What lies between the quotes of a string.
#[inline]
pub fn inside(string: &[u8]) -> &[u8] {
    string.get(1..string.len().saturating_sub(1)).unwrap_or_default()
}

/// A value as text: a string's characters, nothing for null, and otherwise its JSON.
#[inline]
pub fn text(value: &[u8]) -> Cow<'_, [u8]> {
    match Kind::of(value) {
        Kind::String => unescaped(inside(value)),
        Kind::Null => Cow::Borrowed(&[]),
        _ => Cow::Borrowed(value),
    }
}

/// Appends the [`text`] of a value.
#[inline]
pub fn append_text(out: &mut Vec<u8>, value: &[u8]) {
    append(out, &text(value));
}

/// The characters that the inside of a valid string stands for.
#[inline]
pub fn unescaped(inside: &[u8]) -> Cow<'_, [u8]> {
    if write::plain_prefix(inside) == inside.len() {
        Cow::Borrowed(inside)
    } else {
        Cow::Owned(unescape(inside))
    }
}

fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(rest.len());
    while let Some((plain, escape)) = rest.split_at_checked(write::plain_prefix(rest)) {
        append(&mut out, plain);
        let Some(&letter) = escape.get(1) else { break };
        let (character, length) = match letter {
            b'b' => ('\u{8}', 2),
            b'f' => ('\u{c}', 2),
            b'n' => ('\n', 2),
            b'r' => ('\r', 2),
            b't' => ('\t', 2),
            b'u' => {
                // Half a surrogate pair is legal JSON, though it is no character.
                let units = [escape, since(escape, 6)].into_iter().map_while(code_unit);
                let character = char::decode_utf16(units).next().and_then(Result::ok);
                let character = character.unwrap_or(char::REPLACEMENT_CHARACTER);
                (character, 6 * character.len_utf16())
            }
            other => (char::from(other), 2),
        };
        append(&mut out, character.encode_utf8(&mut [0; 4]).as_bytes());
        rest = since(escape, length);
    }
    out
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    u16::from_str_radix(str::from_utf8(escape.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok()
}

/// Whether text begins as a JSON object does, or as an array that can hold one, perhaps in quotes.
fn looks_like_json(text: &[u8]) -> bool {
    let wrapping = super::trim(text).iter().take_while(|byte| b"\"\\".contains(byte)).count();
    match since(super::trim(text), wrapping) {
        [b'{', ..] => true,
        [b'[', rest @ ..] => {
            matches!(rest.trim_ascii_start(), [b'{' | b'[' | b'"' | b'\\' | b'\'', ..])
                || super::Parser::default().parse(text, false).is_ok()
        }
        _ => false,
    }
}

/// Whether a value is a string that holds a JSON object or array, as it is when it was encoded twice.
pub fn holds_json(value: &[u8]) -> bool {
    Kind::of(value) == Kind::String && looks_like_json(&text(value))
}

/// The nearest double to a number, or `None` for any other value.
#[inline]
pub fn number(value: &[u8]) -> Option<f64> {
    str::from_utf8(value).ok()?.parse().ok()
}

/// Appends a double as JavaScript would: whole numbers have no fraction, and what is not finite is null.
pub fn write_number(out: &mut Vec<u8>, number: f64) {
    if number.fract() == 0.0 && number.abs() < 1e18 {
        write::integer(out, number as i64);
    } else if number.is_finite() {
        append(out, zmij::Buffer::new().format_finite(number).as_bytes());
    } else {
        out.extend_from_slice(b"null");
    }
}

/// Appends `"key":` for a key that is already escaped.
#[inline]
pub fn write_key(out: &mut Vec<u8>, key: &[u8]) {
    out.push(b'"');
    append(out, key);
    out.extend_from_slice(b"\":");
}
