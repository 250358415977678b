//! An entry of `fields`: where it writes, and what it changes there.

use std::collections::HashSet;

use hubcap_json::metadata::Member;
use hubcap_settings::Decode;

use super::draft::Draft;
use super::record::Record;
use super::scope::{Binding, FieldInputs, Scope};
use super::step::{IS_ARRAY, IS_ENCODED_TWICE, Step};
use crate::contract::BodyFormat;
use crate::expression::{Engine, Role};
use crate::metadata;
use hubcap_json::RAW;
use hubcap_json::{self as json, Document, Edit, Kind, Name, Parser};
use hubcap_settings::check::Place;

const PATH_FIX: &str =
    r#"Write a path such as "a.b", "a[0]" or "a[*].b", or '["a.b"]' for a name with a dot."#;

pub struct Field {
    target: Target,
    pub step: Step,
}

enum Target {
    /// One key of the body, in exactly this letter case.
    Key(Name),
    /// A longer path into the body.
    Path(Vec<json::Step>),
    /// A member of the envelope, and a path into it.
    Metadata(Member, Vec<json::Step>),
}

impl Target {
    fn parse(path: &str) -> Result<Self, &'static str> {
        let steps = json::parse_path(path)?;
        let Some((json::Step::Key(first), rest)) = steps.split_first() else { return Ok(Self::Path(steps)) };
        let member = first.strip_prefix("__").filter(|_| !path.starts_with('[')).and_then(Member::named);
        match (member, rest) {
            (Some(map @ (Member::Properties | Member::SystemProperties)), _) => {
                Ok(Self::Metadata(map, rest.into()))
            }
            (Some(text @ (Member::PartitionKey | Member::Field(_))), []) => {
                Ok(Self::Metadata(text, Vec::new()))
            }
            (Some(Member::PartitionKey | Member::Field(_)), _) => {
                Err("it leads into metadata that has no members")
            }
            (Some(Member::Traceparent), _) => {
                Err("the trace context is set as `__properties.traceparent` and `__properties.Diagnostic-Id`")
            }
            _ if matches!(first.as_str(), "__parent" | "__parents") && !path.starts_with('[') => {
                Err("the objects around a record are not delivered, so they cannot be set")
            }
            _ if matches!(first.as_str(), "__record" | "__body") && !path.starts_with('[') => {
                Err("a path already starts in the body, so leave its first name out")
            }
            (_, []) => Ok(Self::Key(Name::new(first))),
            _ => Ok(Self::Path(steps)),
        }
    }
}

impl Field {
    /// Compiles the entry whose key ends `place`. Its expression sees the keys that `earlier` ones set.
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        source: &str,
        earlier: &HashSet<String>,
    ) -> Option<Self> {
        let target = Target::parse(place.key());
        let target =
            target.map_err(|problem| place.report(format!("the key is not a path: {problem}"), PATH_FIX));
        let special = |name: &str| {
            let is_set = || earlier.contains(name);
            let is_metadata = || matches!(Target::parse(name), Ok(Target::Metadata(..)));
            match name {
                "__value" => Some(Binding::Value),
                _ => (is_set() && !is_metadata()).then(|| Binding::Member(Name::new(name))),
            }
        };
        let step = Step::compile(place, engine, source, Role::Value, special)?;
        Some(Self { target: target.ok()?, step })
    }

    /// The one key of the body that it sets, if that is what it does.
    pub fn key(&self) -> Option<&str> {
        if let Target::Key(key) = &self.target { Some(key.as_str()) } else { None }
    }

    pub fn reads_metadata(&self) -> bool {
        self.step.reads_metadata() || matches!(self.target, Target::Metadata(..))
    }

    pub fn names_member(&self) -> bool {
        self.step.reads.member || !matches!(self.target, Target::Metadata(..))
    }

    /// Whether it needs the body to be JSON.
    pub fn reads_body(&self) -> bool {
        self.step.reads_body()
            || match &self.target {
                Target::Key(key) => self.step.reads.value && *key != RAW,
                Target::Path(_) => true,
                Target::Metadata(..) => false,
            }
    }

    /// Refuses a body that is not an object and may hold the field, since it would go into `_raw` unmasked.
    pub fn check_masks(&self, decode: Decode, record: &Record<'_>) -> Result<(), String> {
        let is_keyed = match &self.target {
            Target::Key(_) => true,
            Target::Path(steps) => matches!(steps.first(), Some(json::Step::Key(_))),
            Target::Metadata(..) => false,
        };
        let body = record.body.json;
        let problem = match record.format {
            _ if !is_keyed || self.step.reads.raw || matches!(decode, Decode::Text | Decode::Bytes) => {
                return Ok(());
            }
            BodyFormat::Json if Kind::of(body) == Kind::Array && body.contains(&b'{') => IS_ARRAY,
            BodyFormat::Json if json::holds_json(body) => IS_ENCODED_TWICE,
            BodyFormat::Text if json::holds_json(body) => {
                "is JSON with a flaw; set repair_json = true, or decode = \"text\" to keep it in `_raw`"
            }
            BodyFormat::Base64 => "is binary; set `decompress`, or decode = \"bytes\" to keep it in `_raw`",
            BodyFormat::Json | BodyFormat::Text => return Ok(()),
        };
        Err(format!("{} sets a field, but the record {problem}", self.step.label))
    }

    /// Changes `draft`, which is what the earlier fields made of `record`. `result` is a spare buffer.
    #[inline]
    pub fn apply(
        &self,
        draft: &mut Draft,
        result: &mut Vec<u8>,
        scope: &mut Scope<'_>,
        record: Record<'_>,
    ) -> Result<(), String> {
        result.clear();
        match &self.target {
            Target::Key(key) => {
                let current = draft.view(record);
                let value = match current.body.kind() {
                    _ if !self.step.reads.value => &[],
                    Kind::Object => current.body.get(key).unwrap_or_default(),
                    _ if *key == RAW => current.body.json,
                    _ => &[],
                };
                if !(self.step.reads.value && value.is_empty()) {
                    self.step.evaluate(
                        result,
                        scope,
                        &current,
                        FieldInputs { value, is_wrapped: draft.is_wrapped },
                    )?;
                    draft.set(record.body, key, result);
                }
                Ok(())
            }
            Target::Path(steps) => {
                if matches!(steps.first(), Some(json::Step::Key(_))) && !self.step.reads.value {
                    draft.wrap(record.body);
                }
                let place = draft.find_nested(record.body, steps);
                let (current, mut parser) = (draft.view(record), Parser::default());
                let (root, rest) = match (&place, steps.as_slice()) {
                    (Some(place), [_, _]) => (
                        Document::opaque(current.body.json.get(place.value.clone()).unwrap_or_default()),
                        &[][..],
                    ),
                    (Some(place), [_, _, rest @ ..]) => {
                        (parser.skim(current.body.json.get(place.value.clone()).unwrap_or_default()), rest)
                    }
                    (_, all) => (current.body, all),
                };
                let may_be_deeper = self.edit(result, scope, &current, draft.is_wrapped, root, rest)?;
                let stored = match place {
                    _ if json::bytes::same(result, root.json) => Ok(()),
                    Some(place) => draft.set_nested(record.body, place, result, may_be_deeper),
                    None => draft.replace(result, may_be_deeper),
                };
                stored.map_err(|invalid| format!("the result of {} is {invalid}", self.step.label))
            }
            Target::Metadata(member, steps) => {
                let current = draft.view(record);
                let value = metadata::value(current.metadata(), *member);
                self.edit(result, scope, &current, draft.is_wrapped, Parser::default().skim(&value), steps)?;
                if *result != value {
                    let changed = metadata::with_member(current.metadata(), *member, result);
                    draft.metadata =
                        changed.map_err(|problem| format!("{} cannot be set: {problem}", self.step.label))?;
                }
                Ok(())
            }
        }
    }

    /// Says whether it wrote an object or array anywhere.
    fn edit(
        &self,
        out: &mut Vec<u8>,
        scope: &mut Scope<'_>,
        record: &Record<'_>,
        is_wrapped: bool,
        root: Document<'_>,
        steps: &[json::Step],
    ) -> Result<bool, String> {
        let mut has_nested = false;
        let mut compute = |out: &mut Vec<u8>, value: &[u8]| {
            if self.step.reads.value && value.is_empty() {
                return Ok(());
            }
            let start = out.len();
            self.step.evaluate(out, scope, record, FieldInputs { value, is_wrapped })?;
            has_nested |= matches!(out.get(start), Some(b'{' | b'['));
            Ok(())
        };
        Edit { label: &self.step.label, compute: &mut compute }.apply_to(out, root, steps)?;
        Ok(has_nested)
    }
}
