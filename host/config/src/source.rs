//! The text of a TOML or JSON file: its value, and the line that a path into it leads to.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::Path;

use jiter::{Jiter, JiterResult, Peek};
use serde_json::Value;
use toml::de::{DeTable, DeValue};

use crate::{MAX_CONFIG_BYTES, Problem, Problems};

#[derive(Clone)]
pub(crate) struct SourceFile {
    name: String,
    text: String,
    /// The line feeds' places, so that a file with thousands of problems is not scanned for each.
    line_ends: Vec<usize>,
}

impl SourceFile {
    pub fn read(path: &Path) -> Result<Self, Problems> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path)
            .and_then(|file| file.take(MAX_CONFIG_BYTES as u64 + 1).read_to_end(&mut bytes));
        let unusable = |message: String, fix: &str| Self::empty(&name).problem(None, &[], message, fix);
        read.map_err(|error| unusable(format!("cannot be read: {error}"), "check the path"))?;
        Self::check_size(&name, bytes.len())?;
        let text =
            String::from_utf8(bytes).map_err(|_| unusable("is not UTF-8 text".into(), "save it as UTF-8"))?;
        Self::new(&name, &text)
    }

    pub fn new(name: &str, text: &str) -> Result<Self, Problems> {
        Self::check_size(name, text.len())?;
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let line_ends = text.match_indices('\n').map(|(at, _)| at).collect();
        Ok(Self { name: name.to_owned(), text, line_ends })
    }

    pub fn empty(name: &str) -> Self {
        Self { name: name.to_owned(), text: String::new(), line_ends: Vec::new() }
    }

    fn check_size(name: &str, bytes: usize) -> Result<(), Problem> {
        if bytes <= MAX_CONFIG_BYTES {
            return Ok(());
        }
        Err(Self::empty(name).problem(None, &[], "is larger than the limit of 1 MiB".into(), "split it"))
    }

    /// No TOML document begins with a brace.
    fn is_json(&self) -> bool {
        self.text.trim_start().starts_with('{') || self.name.ends_with(".json")
    }

    pub fn parse(&self) -> Result<Value, Problems> {
        if self.is_json() {
            let syntax = |error: serde_json::Error| {
                let message =
                    error.to_string().replace("recursion limit exceeded", "nested past the limit of 128");
                let line = Some(error.line().max(1));
                self.problem(
                    line,
                    &[],
                    message,
                    self.syntax_fix(line, "correct the JSON; it takes no comments or trailing commas"),
                )
            };
            let mut value: Value = serde_json::from_str(&self.text).map_err(syntax)?;
            self.refuse_repeated_keys()?;
            // It is for the editor.
            value.as_object_mut().and_then(|table| table.shift_remove("$schema"));
            return Ok(value);
        }
        let (table, errors) = DeTable::parse_recoverable(&self.text);
        let mut problems: Vec<_> = errors.iter().map(|error| self.toml_problem(error)).collect();
        problems.sort_by_key(|problem| problem.line);
        problems.dedup_by_key(|problem| problem.line);
        Problems::check(problems)?;
        Ok(to_json(&DeValue::Table(table.into_inner())))
    }

    /// JSON's readers keep the last one in silence, where TOML's refuse.
    fn refuse_repeated_keys(&self) -> Result<(), Problems> {
        let mut places = Vec::new();
        let _syntax_is_already_checked =
            find_repeated_keys(&mut Jiter::new(self.text.as_bytes()), &mut places);
        let problem = |at| self.problem(Some(self.line_at(at)), &[], "duplicate key".into(), "keep one");
        Problems::check(places.into_iter().map(problem).collect())
    }

    pub fn deserialize<T: serde::de::DeserializeOwned>(&self) -> Result<T, Problem> {
        if self.is_json() {
            let problem = |error: serde_json::Error| {
                self.problem(Some(error.line()), &[], error.to_string(), "correct it")
            };
            return serde_json::from_str(&self.text).map_err(problem);
        }
        toml::from_str(&self.text).map_err(|error| self.toml_problem(&error))
    }

    fn toml_problem(&self, error: &toml::de::Error) -> Problem {
        let line = error.span().map(|span| self.line_at(span.start));
        self.problem(
            line,
            &[],
            error.message().to_owned(),
            self.syntax_fix(line, "correct the TOML on this line"),
        )
    }

    /// Text that was pasted from a page or a chat can look right and not be.
    fn syntax_fix(&self, line: Option<usize>, usual: &'static str) -> &'static str {
        let start = line.and_then(|line| self.line_ends.get(line.checked_sub(2)?)).map_or(0, |end| end + 1);
        let text = line.and_then(|_| self.text.get(start..)?.lines().next()).unwrap_or_default();
        if text.contains(['\u{a0}', '\u{200b}', '\u{3000}']) {
            "the line holds a no-break or invisible space; retype it with plain spaces"
        } else if text.contains(['“', '”', '‘', '’']) {
            "the line holds curly quotes; retype it with straight ones"
        } else {
            usual
        }
    }

    /// Gives each problem the line of the deepest part of its path that the file has.
    pub fn locate(&self, found: impl IntoIterator<Item = (Vec<String>, String, String)>) -> Vec<Problem> {
        let mut found = found.into_iter().peekable();
        let parsed = found.peek().filter(|_| !self.is_json()).and_then(|_| DeTable::parse(&self.text).ok());
        let root = parsed.map(|table| DeValue::Table(table.into_inner()));
        let places = (found.peek().is_some() && self.is_json()).then(|| Places::of_json(&self.text));
        let place = |path: &[String]| match &root {
            Some(root) => place_in_toml(root, path),
            None => places.as_ref()?.find(path),
        };
        found
            .map(|(path, message, fix)| {
                self.problem(place(&path).map(|at| self.line_at(at)), &path, message, &fix)
            })
            .collect()
    }

    fn line_at(&self, byte: usize) -> usize {
        self.line_ends.partition_point(|end| *end < byte) + 1
    }

    pub fn problem(&self, line: Option<usize>, path: &[String], message: String, fix: &str) -> Problem {
        Problem { file: self.name.clone(), line, path: path.join("."), message, fix: fix.to_owned() }
    }
}

fn to_json(value: &DeValue<'_>) -> Value {
    match value {
        DeValue::String(text) => text.as_ref().into(),
        DeValue::Integer(number) => match i64::from_str_radix(number.as_str(), number.radix()) {
            Ok(number) => number.into(),
            Err(_) => number.as_str().parse().unwrap_or_default(),
        },
        DeValue::Float(number) => number.as_str().parse::<f64>().ok().into(),
        DeValue::Boolean(flag) => (*flag).into(),
        DeValue::Datetime(time) => time.to_string().into(),
        DeValue::Array(items) => items.iter().map(|item| to_json(item.get_ref())).collect(),
        DeValue::Table(table) => {
            table.iter().map(|(key, value)| (key.get_ref().to_string(), to_json(value.get_ref()))).collect()
        }
    }
}

fn find_repeated_keys(json: &mut Jiter<'_>, places: &mut Vec<usize>) -> JiterResult<()> {
    match json.peek()? {
        Peek::Object => {
            let (mut seen, mut next) = (HashSet::new(), json.known_object()?.map(str::to_owned));
            while let Some(key) = next {
                if !seen.insert(key) {
                    places.push(json.current_index());
                }
                find_repeated_keys(json, places)?;
                next = json.next_key()?.map(str::to_owned);
            }
        }
        Peek::Array => {
            let mut next = json.known_array()?;
            while next.is_some() {
                find_repeated_keys(json, places)?;
                next = json.array_step()?;
            }
        }
        other => json.known_skip(other)?,
    }
    Ok(())
}

fn place_in_toml(root: &DeValue<'_>, path: &[String]) -> Option<usize> {
    let (mut value, mut place) = (root, None);
    for step in path {
        let next = match value {
            DeValue::Table(table) => {
                table.get_key_value(step.as_str()).map(|(key, value)| (key.span(), value))
            }
            DeValue::Array(items) => {
                step.parse().ok().and_then(|at: usize| items.get(at)).map(|item| (item.span(), item))
            }
            _ => None,
        };
        let Some((span, next)) = next else { break };
        (value, place) = (next.get_ref(), Some(span.start));
    }
    place
}

/// Where each member and element of a JSON value starts, so that the text is read once for all problems.
#[derive(Default)]
struct Places(HashMap<String, (usize, Self)>);

impl Places {
    fn of_json(text: &str) -> Self {
        Self::read(&mut Jiter::new(text.as_bytes())).unwrap_or_default()
    }

    fn read(json: &mut Jiter<'_>) -> JiterResult<Self> {
        let mut places = HashMap::new();
        match json.peek()? {
            Peek::Object => {
                let mut next = json.known_object()?.map(str::to_owned);
                while let Some(key) = next {
                    places.insert(key, (json.current_index(), Self::read(json)?));
                    next = json.next_key()?.map(str::to_owned);
                }
            }
            Peek::Array => {
                let mut next = json.known_array()?;
                while next.is_some() {
                    places.insert(places.len().to_string(), (json.current_index(), Self::read(json)?));
                    next = json.array_step()?;
                }
            }
            other => json.known_skip(other)?,
        }
        Ok(Self(places))
    }

    fn find(&self, path: &[String]) -> Option<usize> {
        let enter = |places: &mut &Self, step| {
            let (start, inner) = places.0.get(step)?;
            *places = inner;
            Some(*start)
        };
        path.iter().scan(self, enter).last()
    }
}
