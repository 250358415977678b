//! JSON that stays text. A value is the slice that spells it, so digits and key order never change.

mod block;
mod builder;
pub mod bytes;
mod compact;
mod date;
mod document;
pub mod metadata;
mod nested;
mod outline;
mod path;
mod repair;
mod scan;
mod skim;
mod span;
#[cfg(test)]
mod tests;
mod text;
mod time;
pub mod write;

pub use builder::Builder;
use compact::compact;
pub use date::parse_time;
pub use document::{Document, Member, Name};

pub use crate::write::short_string as write_string;
pub use nested::{Nested, Place};
pub use outline::Outline;
pub use path::{Edit, Step, is_same_key, parse_path};
pub use repair::{repair, unwrap};
pub use scan::Invalid;
pub use span::Span;
pub use text::{append_text, holds_json, inside, number, text, write_key, write_number};
pub use time::{ORIGINAL_TIME, RAW, TIME, Time};

/// The deepest that JSON may nest, in a configuration, a parameter or a body.
pub const MAX_JSON_DEPTH: usize = 128;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names are JSON's own")]
pub enum Kind {
    Null,
    Boolean,
    Number,
    String,
    Array,
    Object,
}

impl Kind {
    /// The type of valid JSON. No bytes count as null.
    #[inline]
    pub fn of(value: &[u8]) -> Self {
        match value.first() {
            Some(b'"') => Self::String,
            Some(b'{') => Self::Object,
            Some(b'[') => Self::Array,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'n') | None => Self::Null,
            Some(_) => Self::Number,
        }
    }
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::String => "a string",
            Self::Array => "an array",
            Self::Object => "an object",
        })
    }
}

/// Buffers that are reused from one document to the next.
#[derive(Debug, Default)]
pub struct Parser {
    /// Where the members start, at each of the outermost levels.
    levels: [Vec<u32>; 3],
    one_line: Vec<u8>,
}

impl Parser {
    /// Checks `bytes`, ignoring a byte-order mark and blanks around the value.
    #[inline]
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], with_members: bool) -> Result<Document<'a>, Invalid> {
        let [starts, ..] = &mut self.levels;
        starts.clear();
        let (json, layout) = match with_members {
            true => check(bytes, &mut self.one_line, std::array::from_mut(starts))?,
            false => check(bytes, &mut self.one_line, &mut [])?,
        };
        Ok(Document { json, starts, escaped_keys: layout.escaped_keys })
    }

    /// Like [`parse`](Self::parse) with members. It also notes those of the next two levels, for a caller who will split it.
    pub fn parse_with_outline<'a>(
        &'a mut self,
        bytes: &'a [u8],
    ) -> Result<(Document<'a>, Outline<'a>), Invalid> {
        self.levels.iter_mut().for_each(Vec::clear);
        let (json, scan::Layout { escaped_keys, .. }) = check(bytes, &mut self.one_line, &mut self.levels)?;
        let [starts, inner @ ..] = &self.levels;
        Ok((Document { json, starts, escaped_keys }, Outline { json, levels: inner, escaped_keys }))
    }

    /// Finds the members of a value that is part of a [`Document`], without checking it again.
    #[inline]
    pub fn skim<'a>(&'a mut self, json: &'a [u8]) -> Document<'a> {
        let [starts, ..] = &mut self.levels;
        starts.clear();
        if !matches!(Kind::of(json), Kind::Array | Kind::Object) {
            return Document::opaque(json);
        }
        starts.reserve(64);
        let has_backslash = skim::skim(json, starts);
        let has_escape = |start: &u32| {
            let key = bytes::since(json, *start as usize + 1);
            key.get(write::plain_prefix(key)) == Some(&b'\\')
        };
        let escaped_keys = has_backslash && Kind::of(json) == Kind::Object && starts.iter().any(has_escape);
        Document { json, starts, escaped_keys }
    }

    /// The value of `key` in an object that is part of a [`Document`].
    pub fn member<'a>(&mut self, object: &'a [u8], key: &str) -> Option<&'a [u8]> {
        (Kind::of(object) == Kind::Object).then(|| self.reach(object, &[Name::new(key)]))?
    }

    /// Follows keys and array indexes into a value that is part of a [`Document`].
    pub fn reach<'a>(&mut self, mut value: &'a [u8], path: &[Name]) -> Option<&'a [u8]> {
        for step in path {
            let document = self.skim(value);
            let found = match document.kind() {
                Kind::Array => document.values().nth(step.as_str().parse().ok()?)?,
                _ => document.get(step)?,
            };
            // `found` is borrowed from the parser too, so it is cut from the value afresh.
            value = value.get(found.as_ptr().addr() - value.as_ptr().addr()..)?.get(..found.len())?;
        }
        Some(value)
    }
}

/// The JSON of `bytes` on one line, which is put in `one_line` if it has several.
#[inline]
fn check<'a, const LEVELS: usize>(
    bytes: &'a [u8],
    one_line: &'a mut Vec<u8>,
    levels: &mut [Vec<u32>; LEVELS],
) -> Result<(&'a [u8], scan::Layout), Invalid> {
    let json = trim(bytes);
    let layout = scan::scan(json, levels)?;
    if !layout.multiline {
        return Ok((json, layout));
    }
    one_line.clear();
    compact(one_line, json);
    if LEVELS > 0 {
        levels.iter_mut().for_each(Vec::clear);
        scan::scan(one_line, levels)?;
    }
    Ok((one_line, layout))
}

/// `bytes` without a byte-order mark and JSON's blanks at either end.
#[inline]
pub fn trim(mut bytes: &[u8]) -> &[u8] {
    if let [0xef, 0xbb, 0xbf, rest @ ..] = bytes {
        bytes = rest;
    }
    while let [b' ' | b'\t' | b'\n' | b'\r', rest @ ..] | [rest @ .., b' ' | b'\t' | b'\n' | b'\r'] = bytes {
        bytes = rest;
    }
    bytes
}

/// The objects and arrays that follow one another in `bytes`, if there are several and nothing else. They are not checked.
pub fn consecutive(bytes: &[u8]) -> Option<Vec<&[u8]>> {
    let (mut rest, mut values) = (trim(bytes), Vec::new());
    while !rest.is_empty() {
        let (value, after) = rest.split_at_checked(skim::container_length(rest)?)?;
        values.push(value);
        rest = trim(after);
    }
    (values.len() > 1).then_some(values)
}

/// `text` as a JSON string.
pub fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write::string(&mut json, text);
    json
}
