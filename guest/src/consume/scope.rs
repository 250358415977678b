//! The names that expressions and templates see of a record.

use hubcap_settings::Decode;
use hubcap_wire::envelope::{Member, Metadata};
use hubcap_wire::table::Span;

use super::record::{ORIGINAL_TIME, RAW, Record, unreadable};
use crate::bytes::append;
use crate::json::{self, Kind, Name, Parser};
use crate::template::{Parameters, Values};

/// What a name stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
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

impl Source {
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
    pub metadata: &'a mut Metadata,
    /// How the bodies were decoded.
    pub decode: Decode,
    /// The values that are not in the body, end to end.
    written: Vec<u8>,
    spans: Vec<Span>,
    parser: Parser,
}

impl<'a> Scope<'a> {
    pub fn new(metadata: &'a mut Metadata, decode: Decode) -> Self {
        Self { metadata, decode, written: Vec::new(), spans: Vec::new(), parser: Parser::default() }
    }

    /// Calls `work` with the JSON of each source; an absent one has no bytes.
    #[inline]
    pub fn with_values<T>(
        &mut self,
        record: &Record<'_>,
        sources: &[Source],
        field: FieldInputs<'_>,
        work: impl FnOnce(&[&[u8]], &mut Parser) -> Result<T, String>,
    ) -> Result<T, String> {
        self.write_values(record, sources)?;
        let mut values = Values::new();
        for (source, span) in sources.iter().zip(&self.spans) {
            values.push(match source {
                Source::Member(name) => record.body.get(name).unwrap_or_default(),
                Source::Value => field.value,
                Source::Constant(json) => json,
                Source::Raw if record.body.kind() == Kind::Object => {
                    record.body.get(&RAW).unwrap_or_default()
                }
                Source::Body if field.is_wrapped => record.body.get(&RAW).unwrap_or_default(),
                Source::Raw | Source::Body => record.body.json,
                Source::BodyFormat => record.format.json(),
                Source::Metadata(_) | Source::Time | Source::OriginalTime => span.of(&self.written),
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
        sources: &[Source],
        work: impl FnOnce(&[&[u8]]) -> Result<T, String>,
    ) -> Result<T, String> {
        self.with_values(record, sources, FieldInputs::default(), |given, parser| {
            let mut values = Values::new();
            parameters.bind(&mut values, parser, |index, _| {
                given.get(index).copied().filter(|json| !json.is_empty())
            })?;
            work(&values)
        })
    }

    fn write_values(&mut self, record: &Record<'_>, sources: &[Source]) -> Result<(), String> {
        let out = &mut self.written;
        out.clear();
        self.spans.clear();
        for source in sources {
            let start = out.len();
            match source {
                Source::Metadata(member) => {
                    self.metadata.write(out, record.event(), *member).map_err(unreadable)?
                }
                Source::Time => record.write_time(out, record.time()),
                Source::OriginalTime => {
                    append(
                        out,
                        record.time().original().or(record.body.get(&ORIGINAL_TIME)).unwrap_or_default(),
                    );
                }
                _ => {}
            }
            self.spans.push(Span::between(start, out.len()));
        }
        Ok(())
    }
}
