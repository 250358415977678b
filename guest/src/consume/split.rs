//! Finds the records that `split` names.

use hubcap_json::{self as json, Document, Kind, Name, Outline, Parser, Step};

use super::parent::Parent;

/// The value of `split` for a body that is itself the array.
const WHOLE_BODY: &str = ".";
/// The value for a body that is an array, or has one in `records`.
const AUTO: &str = "auto";

/// Where the arrays are: under this key, or else along this path.
pub struct Split {
    key: Name,
    path: Vec<Name>,
    pub is_auto: bool,
    /// Whether it goes into JSON that is held as text.
    repair: bool,
}

/// What the way led to.
pub struct Found<'a> {
    pub json: &'a [u8],
    pub parent: Option<&'a Parent<'a>>,
    /// The rest of the path, if this is an element on the way in which it breaks off.
    pub missing: Option<&'a [Name]>,
}

impl Split {
    pub fn new(text: &str, repair: bool) -> Self {
        let key = if text == AUTO { "records" } else { text };
        let name = |step| match step {
            Step::Key(key) => Some(Name::new(&key)),
            Step::Index(index) => Some(Name::new(&index.to_string())),
            Step::Each => None,
        };
        let path = match json::parse_path(key) {
            _ if key == WHOLE_BODY => Vec::new(),
            Ok(steps) => steps.into_iter().filter_map(name).collect(),
            Err(_) => vec![Name::new(key)],
        };
        Self { key: Name::new(key), path, is_auto: text == AUTO, repair }
    }

    /// The path to follow in `body`.
    #[inline]
    pub fn path(&self, body: Document<'_>) -> &[Name] {
        match body.kind() {
            Kind::Array if self.is_auto => &[],
            _ if self.path.len() != 1 && body.get(&self.key).is_some() => std::slice::from_ref(&self.key),
            _ => &self.path,
        }
    }

    /// Refuses a value whose records are there in another form, since a filter or a mask would miss them.
    pub fn check_absent(&self, value: Document<'_>, path: &[Name]) -> Result<(), String> {
        let mut paths = [std::slice::from_ref(&self.key), path].into_iter();
        match paths.find_map(|path| self.near_miss(value, path)) {
            Some(found) => {
                Err(format!("`split` expects an array at `{}`, and finds {found}", self.key.as_str()))
            }
            None => Ok(()),
        }
    }

    fn near_miss(&self, object: Document<'_>, path: &[Name]) -> Option<&'static str> {
        let (key, rest) = path.split_first().filter(|_| object.kind() == Kind::Object)?;
        let mut members = object.members().filter(|member| json::is_same_key(&member.name(), key.as_str()));
        members.find_map(|member| match Kind::of(member.value) {
            Kind::String if json::holds_json(member.value) => Some("JSON held as text"),
            Kind::Array if rest.is_empty() || member.value.contains(&b'{') => {
                Some("one in another letter case")
            }
            Kind::Object if rest.is_empty() => (!self.is_auto).then_some("an object"),
            Kind::Object => self.near_miss(Parser::default().skim(member.value), rest),
            _ => None,
        })
    }
}

/// The way of a split through one body.
pub struct Walk<'a> {
    pub split: &'a Split,
    pub outline: &'a Outline<'a>,
}

impl Walk<'_> {
    /// Calls `visit` for each record in `value`. Says whether the path led to an array, even an empty one.
    pub fn walk(
        &self,
        value: Document<'_>,
        path: &[Name],
        parent: Option<&Parent<'_>>,
        visit: &mut dyn FnMut(Found<'_>),
    ) -> bool {
        match (value.kind(), path) {
            (Kind::Array, []) => value.values().for_each(|json| visit(Found { json, parent, missing: None })),
            (Kind::Array, [step, rest @ ..]) if let Ok(index) = step.as_str().parse() => {
                return self.enter(value.member(index).value, rest, parent, visit);
            }
            (Kind::Array, _) if value.is_empty() || value.json.contains(&b'{') => {
                // An element that lacks the rest of the path is a record, so that it is not lost.
                for json in value.values() {
                    if !self.enter(json, path, parent, visit) {
                        visit(Found { json, parent, missing: Some(path) });
                    }
                }
            }
            (Kind::Object, [key, rest @ ..]) => {
                let holder = Parent { object: value, key, outer: parent };
                return value.get(key).is_some_and(|inner| self.enter(inner, rest, Some(&holder), visit));
            }
            _ => return false,
        }
        true
    }

    fn enter(
        &self,
        json: &[u8],
        path: &[Name],
        parent: Option<&Parent<'_>>,
        visit: &mut dyn FnMut(Found<'_>),
    ) -> bool {
        let mut parser = Parser::default();
        match self.split.repair.then(|| json::unwrap(json)).flatten() {
            Some(inner) => {
                parser.parse(&inner, true).is_ok_and(|inner| self.walk(inner, path, parent, visit))
            }
            None => self.walk(self.outline.open(&mut parser, json), path, parent, visit),
        }
    }
}
