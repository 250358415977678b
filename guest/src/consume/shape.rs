//! `filter`, `fields` and a route's `when`.

use hubcap_settings::Consume;
use hubcap_wire::table::Span;

use super::body::BodyFormat;
use super::record::{RAW, Record};
use super::scope::{Computed, Scope, Source};
use crate::bytes::append;
use crate::check::Place;
use crate::expression::{Engine, Expression};
use crate::json::{Builder, Document, Kind, Name};

/// An expression, and what its names mean.
pub struct Step {
    /// How an error names it.
    label: String,
    expression: Expression,
    sources: Vec<Source>,
}

impl Step {
    /// Compiles an expression that sees the results of the `earlier` fields.
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        source: &str,
        input_id: &str,
        earlier: &[Field],
    ) -> Option<Self> {
        let expression = engine.compile(place, source)?;
        let meaning = |name: &str| match earlier.iter().position(|field| field.name.as_str() == name) {
            Some(index) => Source::Field(index),
            None => Source::of(name, input_id),
        };
        let sources = expression.inputs.iter().map(|input| meaning(&input.name)).collect();
        Some(Self { label: place.to_string(), expression, sources })
    }

    /// Whether it needs the body to be JSON.
    pub fn reads_body(&self) -> bool {
        let mut inputs = self.sources.iter().zip(&self.expression.inputs);
        inputs.any(|(source, input)| {
            matches!(source, Source::Member(_) | Source::Body | Source::Time | Source::OriginalTime)
                && input.is_data
        })
    }

    #[inline]
    pub fn test(&self, scope: &mut Scope<'_>, record: &Record<'_>) -> Result<bool, String> {
        scope.with_values(record, &self.sources, Computed::default(), |values, _| {
            self.expression.test(values).map_err(|thrown| self.threw(&thrown))
        })
    }

    #[cold]
    fn threw(&self, thrown: &str) -> String {
        format!("{} threw {thrown}", self.label)
    }
}

/// An entry of `fields`.
pub struct Field {
    name: Name,
    step: Step,
}

/// A consume function's expressions.
pub struct Shaper {
    filter: Option<Step>,
    fields: Vec<Field>,
}

/// Buffers that are reused from one record to the next.
#[derive(Debug, Default)]
pub struct Scratch {
    result: Vec<u8>,
    results: Vec<u8>,
    spans: Vec<Span>,
    /// The index of each member that a field replaces, and of that field if it goes there.
    replaced: Vec<(usize, Option<usize>)>,
    added: Vec<usize>,
    object: Builder,
}

impl Shaper {
    pub fn compile(place: &Place<'_>, engine: &mut Engine, input_id: &str, function: &Consume) -> Self {
        let filter = function.filter.as_ref();
        let filter =
            filter.and_then(|source| Step::compile(&place.at("filter"), engine, source, input_id, &[]));
        let mut fields = Vec::new();
        for (name, source) in &function.fields {
            let step = Step::compile(&place.at("fields").at(name), engine, source, input_id, &fields);

            fields.extend(step.map(|step| Field { name: Name::new(name), step }));
        }
        Self { filter, fields }
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.filter.iter().chain(self.fields.iter().map(|field| &field.step))
    }

    /// The record with its fields set, or `None` if the filter drops it.
    #[inline]
    pub fn shape<'a>(
        &self,
        scratch: &'a mut Scratch,
        scope: &mut Scope<'_>,
        record: Record<'a>,
    ) -> Result<Option<Record<'a>>, String> {
        if let Some(filter) = &self.filter
            && !filter.test(scope, &record)?
        {
            return Ok(None);
        }
        if self.fields.is_empty() {
            return Ok(Some(record));
        }
        self.compute(scratch, scope, &record)?;
        Ok(Some(Record { body: self.merge(scratch, record.body), format: BodyFormat::Json, ..record }))
    }

    fn compute(
        &self,
        scratch: &mut Scratch,
        scope: &mut Scope<'_>,
        record: &Record<'_>,
    ) -> Result<(), String> {
        let Scratch { result, results, spans, .. } = scratch;
        results.clear();
        spans.clear();
        for Field { step, .. } in &self.fields {
            result.clear();
            scope.with_values(
                record,
                &step.sources,
                Computed { json: results, spans },
                |values, parser| {
                    step.expression.evaluate(result, values, parser).map_err(|thrown| step.threw(&thrown))
                },
            )?;
            spans.push(Span::between(results.len(), results.len() + result.len()));
            append(results, result);
        }
        Ok(())
    }

    /// The body's members in their order, some replaced or removed, and then the new fields.
    fn merge<'a>(&self, scratch: &'a mut Scratch, body: Document<'_>) -> Document<'a> {
        let Scratch { results, spans, replaced, added, object, .. } = scratch;
        replaced.clear();
        added.clear();
        for (index, field) in self.fields.iter().enumerate() {
            let (before, mut end) = (replaced.len(), body.len());
            while let Some(member) = body.position(&field.name, end) {
                replaced.push((member, None));
                end = member;
            }
            match replaced.get_mut(before..).and_then(<[_]>::last_mut) {
                Some((_, first)) => *first = Some(index),
                None => added.push(index),
            }
        }
        replaced.sort_unstable();
        let push_field = |object: &mut Builder, index: usize| {
            if let (Some(field), Some(span)) = (self.fields.get(index), spans.get(index)) {
                object.push(&field.name, span.of(results));
            }
        };
        object.clear();
        if body.kind() == Kind::Object {
            let mut kept = 0;
            for &(member, field) in &*replaced {
                object.copy(body, kept..member);
                field.into_iter().for_each(|index| push_field(object, index));
                kept = member + 1;
            }
            object.copy(body, kept..body.len());
        } else if self.fields.iter().all(|field| field.name != RAW) {
            object.push(&RAW, body.json);
        }
        added.iter().for_each(|index| push_field(object, *index));
        object.finish()
    }
}
