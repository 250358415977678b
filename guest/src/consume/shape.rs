//! `filter`, `fields` and a route's `when`.

use hubcap_settings::Consume;
use hubcap_wire::table::Span;

use super::body::BodyFormat;
use super::record::{RAW, Record};
use super::scope::{Computed, Scope, Source};
use crate::bytes::append;
use crate::check::Place;
use crate::expression::{Engine, Expression};
use crate::json::{self, Document, Kind, Member};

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
        let meaning = |name: &str| match earlier.iter().position(|field| field.name == name) {
            Some(index) => Source::Field(index),
            None => Source::of(name, input_id),
        };
        let sources = expression.inputs.iter().map(|input| meaning(&input.name)).collect();
        Some(Self { label: place.to_string(), expression, sources })
    }

    /// Whether it needs the body to be JSON.
    pub fn reads_body(&self) -> bool {
        let mut inputs = self.sources.iter().zip(&self.expression.inputs);
        inputs.any(|(source, input)| matches!(source, Source::Member(_) | Source::Body) && !input.is_builtin)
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
    name: String,
    /// The name as the inside of a JSON string.
    key: Vec<u8>,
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
    /// For each field, whether it took the place of a member.
    placed: Vec<bool>,
    object: Object,
}

impl Shaper {
    pub fn compile(place: &Place<'_>, engine: &mut Engine, input_id: &str, function: &Consume) -> Self {
        let filter = function.filter.as_ref();
        let filter =
            filter.and_then(|source| Step::compile(&place.at("filter"), engine, source, input_id, &[]));
        let mut fields = Vec::new();
        for (name, source) in &function.fields {
            let step = Step::compile(&place.at("fields").at(name), engine, source, input_id, &fields);
            let key = json::inside(&json::quoted(name)).to_vec();
            fields.extend(step.map(|step| Field { name: name.clone(), key, step }));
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
            scope.with_values(record, &step.sources, Computed { json: results, spans }, |values, _| {
                step.expression.evaluate(result, values).map_err(|thrown| step.threw(&thrown))
            })?;
            spans.push(Span::between(results.len(), results.len() + result.len()));
            append(results, result);
        }
        Ok(())
    }

    /// The body's members in their order, some replaced or removed, and then the new fields.
    fn merge<'a>(&self, scratch: &'a mut Scratch, body: Document<'_>) -> Document<'a> {
        let Scratch { results, spans, placed, object, .. } = scratch;
        placed.clear();
        placed.extend(self.fields.iter().map(|_| false));
        object.open();
        if body.kind() == Kind::Object {
            let mut kept = 0;
            for (index, member) in body.members.iter().enumerate() {
                let Some(field) = self.fields.iter().position(|field| body.is_named(member, &field.name))
                else {
                    continue;
                };
                object.copy(body, kept..index);
                kept = index + 1;
                if let (Some(placed @ false), Some(span)) = (placed.get_mut(field), spans.get(field)) {
                    *placed = true;
                    object.push(member.key.of(body.json), span.of(results));
                }
            }
            object.copy(body, kept..body.members.len());
        } else if self.fields.iter().all(|field| field.name != RAW) {
            object.push(RAW.as_bytes(), body.json);
        }
        for ((field, span), _) in
            self.fields.iter().zip(&*spans).zip(&*placed).filter(|(_, placed)| !**placed)
        {
            object.push(&field.key, span.of(results));
        }
        object.close(body.escapes || self.fields.iter().any(|field| field.key.len() != field.name.len()))
    }
}

/// An object being written, with its members' places, so that it need not be scanned.
#[derive(Debug, Default)]
struct Object {
    json: Vec<u8>,
    members: Vec<Member>,
}

impl Object {
    fn open(&mut self) {
        self.json.clear();
        self.members.clear();
    }

    fn separate(&mut self) {
        self.json.push(if self.json.is_empty() { b'{' } else { b',' });
    }

    /// Adds a member, unless its value is `undefined`.
    fn push(&mut self, key: &[u8], value: &[u8]) {
        if value.is_empty() {
            return;
        }
        self.separate();
        let key_start = self.json.len() + 1;
        json::write_key(&mut self.json, key);
        let value_start = self.json.len();
        append(&mut self.json, value);
        let key = Span::between(key_start, key_start + key.len());
        self.members.push(Member { key, value: Span::between(value_start, self.json.len()) });
    }

    /// Adds a run of another object's members in one copy.
    fn copy(&mut self, from: Document<'_>, run: std::ops::Range<usize>) {
        let members = from.members.get(run).unwrap_or_default();
        let (Some(first), Some(last)) = (members.first(), members.last()) else { return };
        self.separate();
        let quote = first.key.start - 1;
        let shift = (self.json.len() as u32).wrapping_sub(quote);
        let moved = |span: Span| Span { start: span.start.wrapping_add(shift), len: span.len };
        self.members.extend(
            members.iter().map(|member| Member { key: moved(member.key), value: moved(member.value) }),
        );
        append(
            &mut self.json,
            Span { start: quote, len: last.value.start + last.value.len - quote }.of(from.json),
        );
    }

    fn close(&mut self, escapes: bool) -> Document<'_> {
        if self.json.is_empty() {
            self.separate();
        }
        self.json.push(b'}');
        Document { json: &self.json, members: &self.members, escapes }
    }
}
