//! Finds the array that `split` names.

use hubcap_json::{self as json, Document, Kind, Name, Parser};

/// The value of `split` for a body that is itself the array.
const WHOLE_BODY: &str = ".";

/// Where the array is: under this key, or else along this path.
pub struct Split {
    key: Name,
    path: Vec<Name>,
}

impl Split {
    pub fn new(key: &str) -> Self {
        let path = if key == WHOLE_BODY { Vec::new() } else { key.split('.').map(Name::new).collect() };
        Self { key: Name::new(key), path }
    }

    #[inline]
    pub fn array<'a>(&self, body: &'a Document<'_>, parser: &mut Parser) -> Option<&'a [u8]> {
        let found = body.get(&self.key).or_else(|| parser.reach(body.json, &self.path));
        found.filter(|found| Kind::of(found) == Kind::Array)
    }

    /// Refuses a body whose records are there in another form, since a filter or a mask would miss them.
    pub fn check_absent(&self, body: Document<'_>) -> Result<(), String> {
        let mut paths = [std::slice::from_ref(&self.key), &self.path].into_iter();
        match paths.find_map(|path| near_miss(body, path)) {
            Some(found) => {
                Err(format!("`split` expects an array at `{}`, and finds {found}", self.key.as_str()))
            }
            None => Ok(()),
        }
    }
}

fn near_miss(object: Document<'_>, path: &[Name]) -> Option<&'static str> {
    let (key, rest) = path.split_first().filter(|_| object.kind() == Kind::Object)?;
    let mut members = object.members().filter(|member| json::is_same_key(&member.name(), key.as_str()));
    members.find_map(|member| match Kind::of(member.value) {
        Kind::String if json::holds_json(member.value) => Some("JSON held as text"),
        Kind::Array if rest.is_empty() => Some("one in another letter case"),
        Kind::Array if member.value.contains(&b'{') => Some("one on the way there"),
        Kind::Object if rest.is_empty() => Some("an object"),
        Kind::Object => near_miss(Parser::default().parse(member.value, true).ok()?, rest),
        _ => None,
    })
}
