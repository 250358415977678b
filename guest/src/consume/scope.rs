//! The names that expressions and templates see of a record.

use hubcap_json::Span;
use hubcap_json::metadata::Member;
use hubcap_json::{ORIGINAL_TIME, RAW, write};
use hubcap_settings::Decode;

use super::record::Record;
use crate::contract::{Batch, BodyFormat};
use crate::expression::Wanted;
use crate::metadata;
use crate::template::{Parameters, Values};
use hubcap_json::bytes::append;
use hubcap_json::{Kind, Name, Parser};

/// What a name stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// A member of the body.
    Member(Name),
    /// What the path of an entry of `fields` leads to.
    Value,
    Metadata(Member),
    /// Nothing, for a template's path, which is followed from its root.
    Absent,
    InputId,
    RecordIndex,
    Parent,
    Parents,
    Time,
    OriginalTime,
    Raw,
    Body,
    BodyFormat,
}

impl Binding {
    /// What `name` means.
    pub fn of(name: &str) -> Self {
        match name {
            "_time" => Self::Time,
            "__origTime" => Self::OriginalTime,
            "_raw" => Self::Raw,
            "__record" | "__body" => Self::Body,
            "__bodyFormat" => Self::BodyFormat,
            "__inputId" => Self::InputId,
            "__recordIndex" => Self::RecordIndex,
            "__parent" => Self::Parent,
            "__parents" => Self::Parents,
            _ => match name.strip_prefix("__").and_then(Member::named) {
                Some(member) => Self::Metadata(member),
                None => Self::Member(Name::new(name)),
            },
        }
    }

    /// Whether it is in an event's `metadata`, and not among its typed fields.
    pub fn needs_metadata(&self) -> bool {
        matches!(
            self,
            Self::Metadata(
                Member::Properties | Member::SystemProperties | Member::Field(_) | Member::Traceparent
            )
        )
    }

    /// What each of a template's parameters means.
    pub fn of_parameters(parameters: &Parameters) -> Vec<(Self, Wanted)> {
        let bindings = parameters
            .list
            .iter()
            .map(|path| if path.within.is_some() { Self::Absent } else { Self::of(&path.name) });
        bindings.map(|binding| (binding, Wanted::default())).collect()
    }
}

/// What an entry of `fields` sees besides the record.
#[derive(Clone, Copy, Debug, Default)]
pub struct FieldInputs<'a> {
    /// `__value`
    pub value: &'a [u8],
    /// An earlier field moved the body into `_raw`, where `__record` finds it.
    pub is_wrapped: bool,
}

/// Finds the values of names. It is reused from one record to the next.
#[derive(Debug)]
pub struct Scope<'a> {
    input_id: &'a str,
    batch: &'a Batch,
    /// How the bodies were decoded.
    pub decode: Decode,
    /// Whether a slot finds its field in any letter case, as Azure's services disagree on that.
    pub has_loose_slots: bool,
    /// The values that are not in the body, end to end.
    written: Vec<u8>,
    spans: Vec<Span>,
    parser: Parser,
}

impl<'a> Scope<'a> {
    pub fn new(input_id: &'a str, batch: &'a Batch, decode: Decode) -> Self {
        Self {
            input_id,
            batch,
            has_loose_slots: false,
            decode,
            written: Vec::new(),
            spans: Vec::new(),
            parser: Parser::default(),
        }
    }

    /// Calls `work` with the JSON of each binding; an absent one has no bytes.
    #[inline]
    pub fn with_values<T>(
        &mut self,
        record: &Record<'_>,
        bindings: &[(Binding, Wanted)],
        field: FieldInputs<'_>,
        work: impl FnOnce(&[&[u8]], &mut Parser) -> Result<T, String>,
    ) -> Result<T, String> {
        self.write_values(record, bindings, field);
        let mut values = Values::new();
        for ((binding, _), span) in bindings.iter().zip(&self.spans) {
            values.push(if span.is_empty() {
                in_place(binding, record, field)
            } else {
                span.of(&self.written)
            });
        }
        work(&values, &mut self.parser)
    }

    /// Calls `work` with the checked values of a template's parameters.
    #[inline]
    pub fn with_parameters<T>(
        &mut self,
        record: &Record<'_>,
        parameters: &Parameters,
        bindings: &[(Binding, Wanted)],
        work: impl FnOnce(&[&[u8]]) -> Result<T, String>,
    ) -> Result<T, String> {
        let has_loose_slots = self.has_loose_slots;
        let loosely = |index: usize| match bindings.get(index)? {
            (Binding::Member(name), _) if has_loose_slots => record.body.get_any_case(name),
            _ => None,
        };
        self.with_values(record, bindings, FieldInputs::default(), |given, parser| {
            let mut values = Values::new();
            parameters.bind(&mut values, parser, |index, _| {
                given.get(index).copied().filter(|json| !json.is_empty()).or_else(|| loosely(index))
            })?;
            work(&values)
        })
    }

    fn write_values(&mut self, record: &Record<'_>, bindings: &[(Binding, Wanted)], field: FieldInputs<'_>) {
        let out = &mut self.written;
        out.clear();
        self.spans.clear();
        for (binding, wanted) in bindings {
            let start = out.len();
            match binding {
                Binding::Metadata(Member::PartitionId) => {
                    write::short_string(out, self.batch.partition_id.as_bytes())
                }
                Binding::Metadata(Member::EventHub) => {
                    write::short_string(out, self.batch.event_hub.as_bytes())
                }
                Binding::InputId => write::short_string(out, self.input_id.as_bytes()),
                Binding::RecordIndex if let Some(index) = record.part => write::integer(out, index),
                Binding::Parent if let Some(parent) = record.parent => parent.write(out, 0, wanted),
                Binding::Parents if let Some(parent) = record.parent => parent.write_all(out, wanted),
                Binding::Metadata(Member::SequenceNumber) => {
                    write::integer(out, record.event.sequence_number)
                }
                Binding::Metadata(Member::Offset) => {
                    write::short_string(out, record.part(record.event.offset))
                }
                Binding::Metadata(Member::EnqueuedTime) => write::timestamp(out, record.event.enqueued_time),
                Binding::Metadata(Member::PartitionKey) if record.amended.is_empty() => {
                    match record.part(record.event.partition_key) {
                        [] => {}
                        key => write::short_string(out, key),
                    }
                }
                Binding::Metadata(member) => {
                    append(out, metadata::read(&mut self.parser, record.metadata(), *member))
                }
                Binding::Time => record.time().write(out, record.event.enqueued_time),
                Binding::OriginalTime => {
                    append(
                        out,
                        record.time().original().or(record.body.get(&ORIGINAL_TIME)).unwrap_or_default(),
                    );
                }
                _ if wanted.is_whole() => {}
                Binding::Body if !field.is_wrapped && record.body.kind() == Kind::Object => {
                    wanted.write_document(out, record.body)
                }
                _ => wanted.write(out, in_place(binding, record, field)),
            }
            self.spans.push(Span::between(start, out.len()));
        }
    }
}

/// The value of a binding that needs no writing.
#[inline]
fn in_place<'a>(binding: &Binding, record: &Record<'a>, field: FieldInputs<'a>) -> &'a [u8] {
    match binding {
        Binding::Member(name) => record.body.get(name).unwrap_or_default(),
        Binding::Value => field.value,
        Binding::Raw if record.body.kind() == Kind::Object => record.body.get(&RAW).unwrap_or_default(),
        Binding::Body if field.is_wrapped => record.body.get(&RAW).unwrap_or_default(),
        Binding::Raw | Binding::Body => record.body.json,
        Binding::Parents => b"[]",
        Binding::BodyFormat => match record.format {
            BodyFormat::Json => b"\"json\"",
            BodyFormat::Text => b"\"text\"",
            BodyFormat::Base64 => b"\"base64\"",
        },
        _ => &[],
    }
}
