//! Paths such as `a.b`, `a[0]`, `a[*].b` and `["a.b"]`, and setting the values that they lead to.
//!
//! A path is often a mask, so it never passes over a value that it may have been meant for. Keys match in
//! any letter case, and a value of an unexpected shape is an error.

use crate::MAX_JSON_DEPTH;
use crate::write;

use super::{Document, Kind, Parser, holds_json, write_key};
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
    /// Appends `value` with what `path` leads to replaced. If nothing changes, that is `value` exactly.
    pub fn apply(&mut self, out: &mut Vec<u8>, value: &[u8], path: &[Step]) -> Result<(), String> {
        let Some((step, rest)) = path.split_first() else { return (self.compute)(out, value) };
        if holds_json(value) {
            return Err(self.refusal("meets JSON held as text; parse that with an earlier field"));
        }
        let (start, mut parser) = (out.len(), Parser::default());
        let document = parser.parse(value, true).unwrap_or_default();
        let is_changed = match (step, Kind::of(value)) {
            (Step::Key(key), Kind::Object | Kind::Null) => self.in_object(out, document, key, rest)?,
            (Step::Key(_), Kind::Array) if value.contains(&b'{') => {
                return Err(self.refusal("meets an array where it names a key; write [*] for each element"));
            }
            (Step::Key(key), kind) if self.in_object(out, Document::default(), key, rest)? => {
                return Err(self.refusal(&format!("meets {kind}, which cannot hold a key")));
            }
            (Step::Index(_) | Step::Each, Kind::Array) => self.in_array(out, document, step, rest)?,
            (Step::Key(_), _) | (_, Kind::Null) => false,
            (_, kind) if rest.is_empty() || !document.is_empty() => {
                return Err(self.refusal(&format!("meets {kind} where it expects an array")));
            }
            _ => false,
        };
        if !is_changed {
            out.truncate(start);
            append(out, value);
        }
        Ok(())
    }

    /// Appends the edited object, and says whether it differs.
    fn in_object(
        &mut self,
        out: &mut Vec<u8>,
        object: Document<'_>,
        key: &str,
        rest: &[Step],
    ) -> Result<bool, String> {
        let (mut is_found, mut is_changed) = (false, false);
        out.push(b'{');
        for member in object.members() {
            let start = out.len();
            write_key(out, member.key);
            let name = member.name();
            if name.get(key.len()) == Some(&b'.') {
                self.refuse_dotted_key(&name, key, rest)?;
            }
            if is_same_key(&name, key) {
                is_found = true;
                is_changed |= self.in_item(out, start, member.value, rest)?;
            } else {
                append(out, member.value);
                out.push(b',');
            }
        }
        if !is_found {
            let start = out.len();
            write::string(out, key);
            out.push(b':');
            is_changed = self.in_item(out, start, &[], rest)?;
        }
        close(out, b'}');
        Ok(is_changed)
    }

    /// Appends the edited array, and says whether it differs.
    fn in_array(
        &mut self,
        out: &mut Vec<u8>,
        array: Document<'_>,
        step: &Step,
        rest: &[Step],
    ) -> Result<bool, String> {
        let mut is_changed = false;
        out.push(b'[');
        for (index, element) in array.values().enumerate() {
            if *step == Step::Each || *step == Step::Index(index) {
                is_changed |= self.in_item(out, out.len(), element, rest)?;
            } else {
                append(out, element);
                out.push(b',');
            }
        }
        close(out, b']');
        Ok(is_changed)
    }

    /// Ends the member or element that began at `start`, or takes it back if it is left with no value.
    fn in_item(
        &mut self,
        out: &mut Vec<u8>,
        start: usize,
        value: &[u8],
        rest: &[Step],
    ) -> Result<bool, String> {
        let value_start = out.len();
        self.apply(out, value, rest)?;
        let is_changed = since(out, value_start) != value;
        if out.len() == value_start {
            out.truncate(start);
        } else {
            out.push(b',');
        }
        Ok(is_changed)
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
pub fn is_same_key(found: &[u8], key: &str) -> bool {
    found.eq_ignore_ascii_case(key.as_bytes())
        || !key.is_ascii() && String::from_utf8_lossy(found).to_lowercase() == key.to_lowercase()
}

/// Puts `bracket` in place of the comma after the last item.
fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}
