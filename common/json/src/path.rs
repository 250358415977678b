//! Paths such as `a.b`, `a[0]`, `a[*].b` and `["a.b"]`, and setting the values that they lead to.
//!
//! A path is often a mask, so it never passes over a value that it may have been meant for. Keys match in
//! any letter case, and a value of an unexpected shape is an error.

use smallvec::SmallVec;

use crate::MAX_JSON_DEPTH;
use crate::write;

use super::{Document, Kind, Parser, holds_json};
use crate::bytes::{append, since};

/// One step of a path.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// A member of an object.
    Key(String),
    /// An element of an array.
    Index(usize),
    /// Every element of an array.
    Each,
}

/// Reads a path. It has at least one step.
pub fn parse_path(path: &str) -> Result<Vec<Step>, &'static str> {
    let (mut rest, mut steps) = (path, Vec::new());
    while !rest.is_empty() || steps.is_empty() {
        let step;
        (step, rest) = match rest.strip_prefix('[') {
            Some(inside) => bracketed(inside)?,
            None if steps.is_empty() => bare_key(rest)?,
            None => bare_key(rest.strip_prefix('.').ok_or("a dot is missing after a bracket")?)?,
        };
        steps.push(step);
        if steps.len() > MAX_JSON_DEPTH {
            return Err("it is deeper than JSON may nest");
        }
    }
    Ok(steps)
}

fn bare_key(text: &str) -> Result<(Step, &str), &'static str> {
    match text.split_at(text.find(['.', '[']).unwrap_or(text.len())) {
        ("", _) => Err("a name in it is empty"),
        (key, rest) => Ok((Step::Key(key.into()), rest)),
    }
}

/// The step in brackets, given what follows the opening one.
fn bracketed(inside: &str) -> Result<(Step, &str), &'static str> {
    const UNCLOSED: &str = "a quote or bracket is not closed";
    if inside.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(inside).into_iter::<String>();
        let key = strings.next().and_then(Result::ok).ok_or(UNCLOSED)?;
        let rest = inside.get(strings.byte_offset()..).and_then(|rest| rest.strip_prefix(']'));
        return Ok((Step::Key(key), rest.ok_or(UNCLOSED)?));
    }
    if let Some(quoted) = inside.strip_prefix('\'') {
        let (key, rest) = quoted.split_once("']").ok_or(UNCLOSED)?;
        return Ok((Step::Key(key.into()), rest));
    }
    match inside.split_once(']').ok_or(UNCLOSED)? {
        ("*", rest) => Ok((Step::Each, rest)),
        (index, rest) => {
            Ok((Step::Index(index.parse().map_err(|_| "brackets take an index, * or a quoted name")?), rest))
        }
    }
}

/// Appends the new value, given the present one. An absent value has no bytes.
pub type Compute<'a> = dyn FnMut(&mut Vec<u8>, &[u8]) -> Result<(), String> + 'a;

/// Sets the values at a path.
pub struct Edit<'a> {
    /// How an error names it.
    pub label: &'a str,
    /// Gives the new value at each place.
    pub compute: &'a mut Compute<'a>,
}

impl Edit<'_> {
    /// Appends `value` with what `path` leads to replaced. Every other byte stays as it is.
    pub fn apply(&mut self, out: &mut Vec<u8>, value: &[u8], path: &[Step]) -> Result<(), String> {
        if path.is_empty() {
            return (self.compute)(out, value);
        }
        self.apply_to(out, Parser::default().skim(value), path)
    }

    /// Like [`apply`](Self::apply), for a value whose members are known.
    pub fn apply_to(
        &mut self,
        out: &mut Vec<u8>,
        document: Document<'_>,
        path: &[Step],
    ) -> Result<(), String> {
        let value = document.json;
        let Some((step, rest)) = path.split_first() else { return (self.compute)(out, value) };
        if holds_json(value) {
            return Err(self.refusal("meets JSON held as text; parse that with an earlier field"));
        }
        match (step, document.kind()) {
            (Step::Key(key), Kind::Object) => return self.in_object(out, document, key, rest),
            (Step::Index(_) | Step::Each, Kind::Array) => {
                let is_chosen = |index: &usize| *step == Step::Each || *step == Step::Index(*index);
                return self.splice(out, document, (0..document.len()).filter(is_chosen), rest);
            }
            (Step::Key(_), Kind::Array) if value.contains(&b'{') => {
                return Err(self.refusal("meets an array where it names a key; write [*] for each element"));
            }
            (Step::Key(key), kind) => {
                let start = out.len();
                self.in_object(out, Document::opaque(b"{}"), key, rest)?;
                match kind {
                    _ if since(out, start) == b"{}" => out.truncate(start),
                    Kind::Null => return Ok(()),
                    _ => return Err(self.refusal(&format!("meets {kind}, which cannot hold a key"))),
                }
            }
            (_, Kind::Null) => {}
            (_, kind) if rest.is_empty() || !document.is_empty() => {
                return Err(self.refusal(&format!("meets {kind} where it expects an array")));
            }
            _ => {}
        }
        append(out, value);
        Ok(())
    }

    fn in_object(
        &mut self,
        out: &mut Vec<u8>,
        object: Document<'_>,
        key: &str,
        rest: &[Step],
    ) -> Result<(), String> {
        let mut chosen = SmallVec::<[usize; 2]>::new();
        for index in object.keys_like(key) {
            let name = object.member(index).name();
            if name.get(key.len()) == Some(&b'.') {
                self.refuse_dotted_key(&name, key, rest)?;
            }
            chosen.extend(is_same_key(&name, key).then_some(index));
        }
        if !chosen.is_empty() {
            return self.splice(out, object, chosen.into_iter().rev(), rest);
        }
        append(out, object.json.split_last().map_or(&[], |(_brace, open)| open));
        let start = out.len();
        out.extend((!object.is_empty()).then_some(b','));
        write::string(out, key);
        out.push(b':');
        let value_start = out.len();
        self.apply(out, &[], rest)?;
        if out.len() == value_start {
            out.truncate(start);
        }
        out.push(b'}');
        Ok(())
    }

    /// Appends `container` with the `chosen` members edited. One that is left with no value goes, with its comma.
    fn splice(
        &mut self,
        out: &mut Vec<u8>,
        container: Document<'_>,
        chosen: impl Iterator<Item = usize>,
        rest: &[Step],
    ) -> Result<(), String> {
        let (json, mut copied) = (container.json, 0);
        let start_of = |index: usize| container.starts.get(index).map(|start| *start as usize);
        for index in chosen {
            let value = container.member(index).value;
            let value_at = value.as_ptr().addr() - json.as_ptr().addr();
            append(out, json.get(copied..value_at).unwrap_or_default());
            let value_start = out.len();
            self.apply(out, value, rest)?;
            copied = value_at + value.len();
            if out.len() > value_start {
                continue;
            }
            out.truncate(value_start - (value_at - start_of(index).unwrap_or(value_at)));
            match (start_of(index + 1), out.trim_ascii_end()) {
                (Some(next), _) => copied = next,
                (None, [before @ .., b',']) => out.truncate(before.len()),
                (None, _) => {}
            }
        }
        append(out, since(json, copied));
        Ok(())
    }

    /// A flattened record holds `a.b` as one key, which the path `a.b` would leave as it is.
    fn refuse_dotted_key(&self, name: &[u8], key: &str, rest: &[Step]) -> Result<(), String> {
        let mut dotted = key.to_owned();
        for step in rest {
            let Step::Key(next) = step else { break };
            dotted = format!("{dotted}.{next}");
            if is_same_key(name, &dotted) {
                let advice = format!("meets one key named `{dotted}`; write [\"{dotted}\"] to set that");
                return Err(self.refusal(&advice));
            }
        }
        Ok(())
    }

    #[cold]
    fn refusal(&self, problem: &str) -> String {
        format!("the path of {} {problem}", self.label)
    }
}

/// Whether two keys differ at most in letter case.
#[inline]
pub fn is_same_key(found: &[u8], key: &str) -> bool {
    crate::bytes::same(found, key.as_bytes())
        || found.eq_ignore_ascii_case(key.as_bytes())
        || !key.is_ascii() && String::from_utf8_lossy(found).to_lowercase() == key.to_lowercase()
}
