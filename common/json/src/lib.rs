//! JSON that stays text. A value is the slice that spells it, so digits and key order never change.

mod block;
pub mod bytes;
mod compact;
mod document;
pub mod metadata;
mod path;
mod repair;
mod scan;
mod span;
#[cfg(test)]
mod tests;
mod text;
mod time;
pub mod write;

use compact::compact;
pub use document::{Builder, Document, Member, Name};

pub use crate::write::short_string as write_string;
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
    starts: Vec<u32>,
    one_line: Vec<u8>,
}

impl Parser {
    /// Checks `bytes`, ignoring a byte-order mark and blanks around the value.
    #[inline]
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], with_members: bool) -> Result<Document<'a>, Invalid> {
        let mut json = trim(bytes);

        self.starts.clear();
        let scan = if with_members { scan::scan::<true> } else { scan::scan::<false> };
        let layout = scan(json, &mut self.starts)?;
        if layout.multiline {
            self.one_line.clear();
            compact(&mut self.one_line, json);
            json = &self.one_line;
            if with_members {
                self.starts.clear();
                scan(json, &mut self.starts)?;
            }
        }
        Ok(Document { json, starts: &self.starts, escaped_keys: layout.escaped_keys })
    }

    /// The value of `key` in an object that is part of a [`Document`].
    pub fn member<'a>(&mut self, object: &'a [u8], key: &str) -> Option<&'a [u8]> {
        (Kind::of(object) == Kind::Object).then(|| self.reach(object, &[Name::new(key)]))?
    }

    /// Follows keys and array indexes into a value that is part of a [`Document`].
    pub fn reach<'a>(&mut self, mut value: &'a [u8], path: &[Name]) -> Option<&'a [u8]> {
        for step in path {
            self.starts.clear();
            let escaped_keys = scan::scan::<true>(value, &mut self.starts).ok()?.escaped_keys;
            let document = Document { json: value, starts: &self.starts, escaped_keys };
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

/// `text` as a JSON string.
pub fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write::string(&mut json, text);
    json
}
