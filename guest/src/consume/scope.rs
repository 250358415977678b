//! The names that expressions and templates see of a record.

use hubcap_json::Span;
use hubcap_json::metadata::Member;
use hubcap_json::{ORIGINAL_TIME, RAW, write};
use hubcap_settings::Decode;

use super::record::Record;
use crate::contract::BodyFormat;
use crate::metadata;
use crate::template::{Parameters, Values};
use hubcap_json::bytes::append;
use hubcap_json::{self as json, Kind, Name, Parser};

/// What a name stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Binding {
    /// A member of the body.
    Member(Name),
    /// What the path of an entry of `fields` leads to.
    Value,
    Metadata(Member),
    /// The same JSON for every record.
    Constant(Vec<u8>),
    Time,
    OriginalTime,
    Raw,
    Body,
    BodyFormat,
}

impl Binding {
    /// What `name` means for the records of the consume function `input_id`.
    pub fn of(name: &str, input_id: &str) -> Self {
        match name {
            "_time" => Self::Time,
            "__origTime" => Self::OriginalTime,
            "_raw" => Self::Raw,
            "__record" | "__body" => Self::Body,
            "__bodyFormat" => Self::BodyFormat,
            "__inputId" => Self::Constant(json::quoted(input_id)),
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
    pub fn of_parameters(parameters: &Parameters, input_id: &str) -> Vec<Self> {
        let names = parameters.list.iter();
        // A path is followed from its root's value, so it needs none of its own.
        names
            .map(|path| {
                path.within
                    .as_ref()
                    .map_or_else(|| Self::of(&path.name, input_id), |_| Self::Constant(Vec::new()))
            })
            .collect()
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
    partition_id: &'a str,
    /// How the bodies were decoded.
    pub decode: Decode,
    /// The values that are not in the body, end to end.
    written: Vec<u8>,
    spans: Vec<Span>,
    parser: Parser,
}

impl<'a> Scope<'a> {
    pub fn new(partition_id: &'a str, decode: Decode) -> Self {
        Self { partition_id, decode, written: Vec::new(), spans: Vec::new(), parser: Parser::default() }
    }

    /// Calls `work` with the JSON of each binding; an absent one has no bytes.
    #[inline]
    pub fn with_values<T>(
        &mut self,
        record: &Record<'_>,
        bindings: &[Binding],
        field: FieldInputs<'_>,
        work: impl FnOnce(&[&[u8]], &mut Parser) -> Result<T, String>,
    ) -> Result<T, String> {
        self.write_values(record, bindings);
        let mut values = Values::new();
        for (binding, span) in bindings.iter().zip(&self.spans) {
            values.push(match binding {
                Binding::Member(name) => record.body.get(name).unwrap_or_default(),
                Binding::Value => field.value,
                Binding::Constant(json) => json,
                Binding::Raw if record.body.kind() == Kind::Object => {
                    record.body.get(&RAW).unwrap_or_default()
                }
                Binding::Body if field.is_wrapped => record.body.get(&RAW).unwrap_or_default(),
                Binding::Raw | Binding::Body => record.body.json,
                Binding::BodyFormat => match record.format {
                    BodyFormat::Json => b"\"json\"".as_slice(),
                    BodyFormat::Text => b"\"text\"",
                    BodyFormat::Base64 => b"\"base64\"",
                },
                Binding::Metadata(_) | Binding::Time | Binding::OriginalTime => span.of(&self.written),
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
        bindings: &[Binding],
        work: impl FnOnce(&[&[u8]]) -> Result<T, String>,
    ) -> Result<T, String> {
        self.with_values(record, bindings, FieldInputs::default(), |given, parser| {
            let mut values = Values::new();
            parameters.bind(&mut values, parser, |index, _| {
                given.get(index).copied().filter(|json| !json.is_empty())
            })?;
            work(&values)
        })
    }

    fn write_values(&mut self, record: &Record<'_>, bindings: &[Binding]) {
        let out = &mut self.written;
        out.clear();
        self.spans.clear();
        for binding in bindings {
            let start = out.len();
            match binding {
                Binding::Metadata(Member::PartitionId) => {
                    write::short_string(out, self.partition_id.as_bytes())
                }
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
                _ => {}
            }
            self.spans.push(Span::between(start, out.len()));
        }
    }
}
