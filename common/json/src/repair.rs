//! Mends the ways in which Azure's own logs, and producers that encode twice, fail to send plain JSON.

use crate::write;

use super::scan::{escape_length, scan};
use super::{Kind, Parser, holds_json, text};
use crate::bytes::since;

/// Appends `broken` with double quotes for single ones, control characters and stray backslashes
/// escaped, trailing commas and NULs removed, and bracketed prose such as `[ 64 B of bytes ]` made a string.
/// The result may still not be JSON. Returns false for what does not even begin as an object or array.
pub fn repair(out: &mut Vec<u8>, broken: &[u8]) -> bool {
    // C firmware sends a string's terminator, or the rest of its buffer.
    let broken = super::trim(
        broken
            .get(
                ..broken
                    .iter()
                    .rposition(|byte| !matches!(byte, 0 | b' ' | b'\r' | b'\n'))
                    .map_or(0, |last| last + 1),
            )
            .unwrap_or(broken),
    );
    if !matches!(broken, [b'{' | b'[', ..]) {
        return false;
    }
    let mut rest = broken;
    while let Some((&byte, after)) = rest.split_first() {
        rest = match byte {
            b'"' | b'\'' => string(out, byte, after),
            b',' if matches!(after.trim_ascii_start().first(), Some(b'}' | b']')) => after,
            // A whole body in brackets is a line of text, not JSON with a flaw.
            b'[' if rest.len() < broken.len()
                && let Some(prose) = bracketed_prose(rest) =>
            {
                write::string(out, prose);
                since(rest, prose.len())
            }
            _ => {
                out.push(byte);
                after
            }
        };
    }
    true
}

/// The object or array inside a JSON string, however often it was encoded, if it is valid or can be mended.
pub fn unwrap(string: &[u8]) -> Option<Vec<u8>> {
    let mut parser = Parser::default();
    let mut inner = Some(string).filter(|string| holds_json(string))?.to_vec();
    while let Ok(document) = parser.parse(&inner, false) {
        match document.kind() {
            Kind::String => inner = text(document.json).into_owned(),
            Kind::Array | Kind::Object => return Some(inner),
            _ => return None,
        }
    }
    let mut mended = Vec::new();
    (repair(&mut mended, &inner) && parser.parse(&mended, false).is_ok()).then_some(mended)
}

/// Copies the rest of a string that `quote` opened, and returns what follows it.
fn string<'a>(out: &mut Vec<u8>, quote: u8, mut rest: &'a [u8]) -> &'a [u8] {
    out.push(b'"');
    while let Some((&byte, after)) = rest.split_first() {
        // An apostrophe closes a string only where a string can end.
        let ends = || matches!(after.trim_ascii_start().first(), Some(b',' | b':' | b'}' | b']'));
        if byte == quote && (quote == b'"' || ends()) {
            out.push(b'"');
            return after;
        }
        let escape = if byte == b'\\' { escape_length(rest) } else { None };
        match escape {
            Some(length) => out.extend(rest.iter().take(length)),
            None if rest.starts_with(b"\\'") => {
                out.push(b'\'');
                rest = after;
            }
            None => write::escape(out, &[byte]),
        }
        rest = since(rest, escape.unwrap_or(1));
    }
    rest
}

/// The brackets that `text` begins with, if they hold words and no JSON.
fn bracketed_prose(text: &[u8]) -> Option<&str> {
    let end = 1 + since(text, 1).iter().position(|byte| b"\"'[]{}".contains(byte))?;
    let bracketed = text.get(..=end).filter(|bracketed| bracketed.ends_with(b"]"))?;
    let trailing_comma = text.get(..end)?.trim_ascii_end().ends_with(b",");
    str::from_utf8(bracketed).ok().filter(|_| !trailing_comma && scan(bracketed, &mut []).is_err())
}
