//! `time`: sets `_time` from a record's own fields.

use hubcap_json::{self as json, Document, Kind, Name, ORIGINAL_TIME, Parser, Step, TIME, write};
use hubcap_settings::check::Place;

use super::draft::Draft;
use super::record::Record;

/// The places to look for a time, in order.
pub struct TimePaths(Vec<Path>);

struct Path {
    /// Which of `__parents` it starts in, if not in the record.
    parent: Option<usize>,
    steps: Vec<Name>,
}

impl TimePaths {
    pub fn compile(place: &Place<'_>, paths: &[&str]) -> Option<Self> {
        let compile = |path: &&str| {
            let fix = "Write a path such as \"properties.createdDateTime\".";
            Path::parse(path)
                .map_err(|problem| place.report(format!("`{path}` is not a path to a time: {problem}"), fix))
                .ok()
        };
        (!paths.is_empty()).then(|| Self(paths.iter().filter_map(compile).collect()))
    }

    /// Sets `_time` in `draft`, and says whether the record had one. `text` is a spare buffer.
    #[inline]
    pub fn apply(&self, draft: &mut Draft, text: &mut Vec<u8>, record: Record<'_>) -> bool {
        let current = draft.view(record);
        let (micros, body) = (self.0.iter().find_map(|path| path.find(&current)), current.body);
        // Masks refuse these two, and would not see them inside `_raw`.
        let can_wrap = || micros.is_some() && body.kind() != Kind::Array && !json::holds_json(body.json);
        if body.kind() != Kind::Object && !can_wrap() {
            return false;
        }
        text.clear();
        write_seconds(text, micros.unwrap_or(current.event.enqueued_time.saturating_mul(1000)));
        match body.get(&TIME).map(<[u8]>::to_vec) {
            None if body.kind() == Kind::Object => draft.push(record.body, &TIME, text),
            own => {
                own.iter()
                    .filter(|own| *own != text)
                    .for_each(|own| draft.set(record.body, &ORIGINAL_TIME, own));
                draft.set(record.body, &TIME, text);
            }
        }
        micros.is_some()
    }
}

impl Path {
    fn parse(path: &str) -> Result<Self, &'static str> {
        let steps = json::parse_path(path)?;
        let (parent, steps) = match steps.as_slice() {
            [Step::Key(root), rest @ ..] if root == "__parent" => (Some(0), rest),
            [Step::Key(root), Step::Index(level), rest @ ..] if root == "__parents" => (Some(*level), rest),
            all => (None, all),
        };
        let name = |step: &Step| match step {
            Step::Key(key) => Ok(Name::new(key)),
            Step::Index(index) => Ok(Name::new(&index.to_string())),
            Step::Each => Err("[*] leads to several values"),
        };
        Ok(Self { parent, steps: steps.iter().map(name).collect::<Result<_, _>>()? })
    }

    #[inline]
    fn find(&self, record: &Record<'_>) -> Option<i64> {
        let root =
            self.parent.map_or(Some(record.body), |level| Some(record.parent?.chain().nth(level)?.object))?;
        follow(root, &self.steps)
    }
}

fn follow(value: Document<'_>, steps: &[Name]) -> Option<i64> {
    let (step, rest) = steps.split_first()?;
    let inner = match value.kind() {
        Kind::Array => value.member(step.as_str().parse().ok()?).value,
        _ => value.get_any_case(step)?,
    };
    if rest.is_empty() { json::parse_time(inner) } else { follow(Parser::default().skim(inner), rest) }
}

/// Appends Unix seconds, with as many decimals as they need.
fn write_seconds(out: &mut Vec<u8>, micros: i64) {
    let (seconds, fraction) = (micros / 1_000_000, (micros % 1_000_000).unsigned_abs() as u32);
    write::integer(out, seconds);
    if fraction > 0 {
        out.push(b'.');
        out.extend_from_slice([fraction / 1000, fraction % 1000].map(write::three_digits).as_flattened());
        while out.pop_if(|digit| *digit == b'0').is_some() {}
    }
}
