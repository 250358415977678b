//! An expression over a record: `filter`, an entry of `fields`, or a route's `when`.

use hubcap_settings::Decode;

use super::record::Record;
use super::scope::{Binding, FieldInputs, Scope};
use crate::contract::BodyFormat;
use crate::expression::{Engine, Expression, Role, Wanted, is_only_keyed};
use hubcap_json::{self as json, Kind};
use hubcap_settings::check::Place;

const ERROR_NAMES: [&str; 7] =
    ["Error", "InternalError", "RangeError", "ReferenceError", "SyntaxError", "TypeError", "URIError"];

/// An expression, and what its names mean.
pub struct Step {
    /// How an error names it.
    pub label: String,
    expression: Expression,
    bindings: Vec<(Binding, Wanted)>,
    pub reads: Reads,
}

/// What an expression reads of the body as it came, and not as an earlier field set it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    pub member: bool,
    pub time: bool,
    /// `__record`, for more than its members.
    pub whole: bool,
    /// `__record`, in any way.
    pub record: bool,
    /// `_raw`, which shows that it expects bodies that are not objects.
    pub raw: bool,
    /// `__value`
    pub value: bool,
}

impl Step {
    /// Compiles an expression. `special` gives the meaning of a name that `fields` defines.
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        source: &str,
        role: Role,
        special: impl Fn(&str) -> Option<Binding>,
    ) -> Option<Self> {
        let expression = engine.compile(place, source, role)?;
        let (mut bindings, mut reads) = (Vec::new(), Reads::default());
        for input in &expression.inputs {
            let special = special(&input.name);
            let meaning = special.clone().unwrap_or_else(|| Binding::of(&input.name));
            reads.record |= meaning == Binding::Body;
            match meaning {
                _ if !input.is_data => {}
                Binding::Member(_) => reads.member |= special.is_none(),
                Binding::Time | Binding::OriginalTime => reads.time = true,
                Binding::Body if is_only_keyed(source, &input.name) => reads.member = true,
                Binding::Body => reads.whole = true,
                Binding::Raw => reads.raw = true,
                Binding::Value => reads.value = true,
                _ => {}
            }
            bindings.push((meaning, input.wanted.clone()));
        }
        Some(Self { label: place.to_string(), expression, bindings, reads })
    }

    pub fn reads_metadata(&self) -> bool {
        self.bindings.iter().any(|(binding, _)| binding.needs_metadata())
    }

    /// Whether it needs the body to be JSON.
    pub fn reads_body(&self) -> bool {
        self.reads.member || self.reads.time || self.reads.whole
    }

    #[inline]
    pub fn test(
        &self,
        scope: &mut Scope<'_>,
        record: &Record<'_>,
        field: FieldInputs<'_>,
    ) -> Result<bool, String> {
        self.check_members(scope.decode, record)?;
        scope.with_values(record, &self.bindings, field, |values, parser| {
            self.expression.test(values, parser).map_err(|thrown| self.threw(&thrown))
        })
    }

    /// Appends the result's JSON, or nothing if it is `undefined`.
    #[inline]
    pub fn evaluate(
        &self,
        out: &mut Vec<u8>,
        scope: &mut Scope<'_>,
        record: &Record<'_>,
        field: FieldInputs<'_>,
    ) -> Result<(), String> {
        scope.with_values(record, &self.bindings, field, |values, parser| {
            self.expression.evaluate(out, values, parser).map_err(|thrown| self.threw(&thrown))
        })
    }

    /// Refuses a body in which every member that the expression reads would be `undefined` for want of an object.
    #[inline]
    pub fn check_members(&self, decode: Decode, record: &Record<'_>) -> Result<(), String> {
        let (Reads { member, raw, whole, .. }, body) = (self.reads, record.body);
        let problem = match body.kind() {
            Kind::Object => return Ok(()),
            _ if !member || raw || record.format != BodyFormat::Json => return Ok(()),
            Kind::Array if whole => return Ok(()),
            Kind::Array => IS_ARRAY.to_owned(),
            _ if json::holds_json(body.json) => IS_ENCODED_TWICE.to_owned(),
            kind if matches!(decode, Decode::Json | Decode::Avro) => {
                format!("is {kind}; read it as `_raw`, or set decode = \"auto\"")
            }
            _ => return Ok(()),
        };
        Err(format!("{} reads a field, but the record {problem}", self.label))
    }

    /// Only what comes before a reason's first colon is logged, so what was thrown goes after one.
    #[cold]
    fn threw(&self, thrown: &str) -> String {
        let has_name = thrown.split_once(": ").is_some_and(|(name, _)| ERROR_NAMES.contains(&name));
        format!("{} threw{} {thrown}", self.label, if has_name { "" } else { ":" })
    }
}

pub const IS_ARRAY: &str = "is an array; to take each element as a record, set split = \".\"";
pub const IS_ENCODED_TWICE: &str = "is a string that holds JSON; to unwrap it, set repair_json = true";
