//! Appends JSON scalars to a buffer.

use std::io::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::bytes::append;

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

/// Ends an object or array whose members were each followed by a comma.
#[inline]
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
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
pub fn three_digits(number: u32) -> [u8; 3] {
    [b'0' + (number / 100) as u8, b'0' + (number / 10 % 10) as u8, b'0' + (number % 10) as u8]
}

/// Appends `"2027-01-02T10:05:00.000Z"`, or the bare number if its year would not have four digits.
pub fn timestamp(out: &mut Vec<u8>, unix_millis: i64) {
    match jiff::Timestamp::from_millisecond(unix_millis) {
        Ok(time) if unix_millis >= -62_167_219_200_000 => print(out, format_args!("\"{time:.3}\"")),
        _ => integer(out, unix_millis),
    }
}

/// Two lower-case hexadecimal digits.
pub fn hex(byte: u8) -> [u8; 2] {
    [byte >> 4, byte & 15].map(|digit| digit + if digit < 10 { b'0' } else { b'a' - 10 })
}

/// Appends formatted text as it is.
pub fn print(out: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    // Writing to a vector cannot fail.
    let _ = out.write_fmt(text);
}
