//! JSON that stays text. A value is the slice that spells it, so digits and key order never change.

mod repair;
mod scan;
#[cfg(test)]
mod tests;
mod text;

use hubcap_wire::json as write;
pub use repair::repair;
pub use scan::{Invalid, Member};
pub use text::{
    append_text, inside, number, text, unescaped, write_integer, write_key, write_number, write_string,
};

use crate::bytes::same;

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// Valid JSON on one line, with its outermost members if they were asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Document<'a> {
    pub json: &'a [u8],
    pub members: &'a [Member],
    /// Whether a key might hold an escape.
    pub escapes: bool,
}

impl<'a> Document<'a> {
    /// A value whose members nobody needs.
    pub fn opaque(json: &'a [u8]) -> Self {
        Self { json, members: &[], escapes: false }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        Kind::of(self.json)
    }

    /// The members' values in order.
    pub fn values(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let json = self.json;
        self.members.iter().map(move |member| member.value.of(json))
    }

    /// Whether `member` has the key `name`.
    #[inline(always)]
    pub fn is_named(&self, member: &Member, name: &str) -> bool {
        if self.escapes && member.key.len as usize >= name.len() {
            return is_escaped_name(member.key.of(self.json), name);
        }
        member.key.len as usize == name.len() && same(member.key.of(self.json), name.as_bytes())
    }

    /// The value under `name`, if this is an object. Of repeated keys the last counts, as in JavaScript.
    #[inline]
    pub fn get(&self, name: &str) -> Option<&'a [u8]> {
        let member = self.members.iter().rev().find(|member| self.is_named(member, name))?;
        Some(member.value.of(self.json))
    }
}

fn is_escaped_name(key: &[u8], name: &str) -> bool {
    same(&text::unescaped(key), name.as_bytes())
}

/// Buffers that are reused from one document to the next.
#[derive(Debug, Default)]
pub struct Parser {
    members: Vec<Member>,
    one_line: Vec<u8>,
}

impl Parser {
    /// Checks `bytes`, ignoring a byte-order mark and blanks around the value.
    #[inline]
    pub fn parse<'a>(&'a mut self, bytes: &'a [u8], with_members: bool) -> Result<Document<'a>, Invalid> {
        let mut json = trim(bytes);
        simdutf8::basic::from_utf8(json).map_err(|_| Invalid::Encoding)?;
        self.members.clear();
        let scan = if with_members { scan::scan::<true> } else { scan::scan::<false> };
        let layout = scan(json, &mut self.members)?;
        if layout.multiline {
            self.one_line.clear();
            compact(&mut self.one_line, json);
            json = &self.one_line;
            if with_members {
                self.members.clear();
                scan(json, &mut self.members)?;
            }
        }
        Ok(Document { json, members: &self.members, escapes: layout.escapes })
    }

    /// Follows keys and array indexes into a value that is part of a [`Document`].
    pub fn reach<'a>(&mut self, mut value: &'a [u8], path: &[String]) -> Option<&'a [u8]> {
        for step in path {
            self.members.clear();
            let escapes = scan::scan::<true>(value, &mut self.members).ok()?.escapes;
            let document = Document { json: value, members: &self.members, escapes };
            let member = match document.kind() {
                Kind::Array => document.members.get(step.parse::<usize>().ok()?),
                _ => document.members.iter().rev().find(|member| document.is_named(member, step)),
            };
            value = member?.value.of(value);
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

/// Appends valid JSON without the blanks between its tokens.
fn compact(out: &mut Vec<u8>, json: &[u8]) {
    out.resize(json.len(), 0);
    let (mut length, mut in_string, mut escaped) = (0, false, false);
    for &byte in json {
        if let Some(slot) = out.get_mut(length) {
            *slot = byte;
        }
        in_string ^= (byte == b'"') & !escaped;
        escaped = (byte == b'\\') & !escaped;
        length += usize::from(in_string | (byte > b' '));
    }
    out.truncate(length);
}

/// `text` as a JSON string.
pub fn quoted(text: &str) -> Vec<u8> {
    let mut json = Vec::new();
    write::string(&mut json, text);
    json
}
