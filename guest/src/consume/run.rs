//! One call of `consume`, from a decoded body on. A record that fails takes no other with it.

use hubcap_json::{self as json, Outline, Parser};
use hubcap_settings::Decode;

use super::body::Decoded;
use super::record::Record;
use super::scope::Scope;
use super::shape::{Scratch, Shaper};
use super::split::{Found, Split, Walk};
use super::target::Collected;
use super::{Consumer, Routing};
use crate::contract::{Batch, BodyFormat, Error, Host, Rejection, Shaped, ShapedRecord, Span, Verdict};

pub struct Run<'a> {
    consumer: &'a Consumer,
    routing: &'a Routing,
    batch: &'a Batch,
    scope: Scope<'a>,
    /// Whether any step would miss the records of an array that `split` does not find.
    names_members: bool,
    /// For the function's steps, and for a destination's.
    shaping: [Scratch; 2],
    chosen: Vec<usize>,
    collected: Vec<Collected>,
    shaped: Shaped,
    /// How many records the present event has made, and whether any went anywhere.
    parts: u32,
    is_emitted: bool,
}

impl<'a> Run<'a> {
    pub fn new(consumer: &'a Consumer, routing: &'a Routing, batch: &'a Batch, decode: Decode) -> Self {
        let mut shapers = routing.targets.iter().map(|target| &target.shaper).chain([&consumer.shaper]);
        let rewrites = consumer.split.is_some() || shapers.clone().any(|shaper| !shaper.is_empty());
        let mut scope = Scope::new(&consumer.name, batch, decode);
        scope.has_loose_slots = consumer.shaper.is_for_azure_logs;
        Self {
            consumer,
            routing,
            batch,
            scope,
            names_members: shapers.any(Shaper::names_members)
                || routing.conditions().any(|when| when.reads.member),
            shaping: Default::default(),
            chosen: Vec::new(),
            collected: routing.targets.iter().map(|_| Collected::default()).collect(),
            shaped: Shaped {
                verdicts: Vec::with_capacity(batch.events.len()),
                rejections: Vec::new(),
                data: Vec::with_capacity(if rewrites { batch.data.len() } else { 0 }),
                records: Vec::with_capacity(if routing.takes_all { batch.events.len() } else { 0 }),
                selections: Vec::new(),
                repaired: 0,
                untimed: 0,
            },
            parts: 0,
            is_emitted: false,
        }
    }

    /// Takes the next event, and gives it its verdict.
    #[inline]
    pub fn take_event(&mut self, decoded: Result<Decoded<'_>, String>) {
        let rejections = self.shaped.rejections.len();
        (self.parts, self.is_emitted) = (0, false);
        match decoded {
            Ok(Decoded { record, is_many, is_repaired, outline }) => {
                self.shaped.repaired += u32::from(is_repaired);
                if is_many {
                    self.take_values(record, &outline)
                } else {
                    self.take_value(record, &outline, false)
                }
            }
            Err(reason) => reject(&mut self.shaped, None, None, &reason),
        }
        self.shaped.verdicts.push(match self.is_emitted {
            true => Verdict::Emitted,
            false if self.shaped.rejections.len() > rejections => Verdict::Rejected,
            false => Verdict::Dropped,
        });
    }

    pub fn finish(self, host: &mut impl Host) -> Result<Shaped, Error> {
        let selections = self
            .routing
            .targets
            .iter()
            .zip(self.collected)
            .map(|(target, collected)| target.finish(host, collected));
        let [own, _] = self.shaping;
        Ok(Shaped { selections: selections.collect::<Result<_, _>>()?, untimed: own.untimed, ..self.shaped })
    }

    fn take_values(&mut self, array: Record<'_>, outline: &Outline<'_>) {
        let mut parser = Parser::default();
        for value in array.body.values() {
            self.take_value(
                Record { body: outline.open(&mut parser, value), is_reshaped: true, ..array },
                outline,
                true,
            );
        }
    }

    #[inline]
    fn take_value(&mut self, record: Record<'_>, outline: &Outline<'_>, is_part: bool) {
        match &self.consumer.split {
            Some(split) => self.split(split, record, outline, is_part),
            None => self.take_record(record, is_part, Ok(())),
        }
    }

    /// Takes each element of the arrays. A value that has none is one record, so that it is not lost.
    fn split(&mut self, split: &Split, whole: Record<'_>, outline: &Outline<'_>, is_part: bool) {
        // A buffer that grows is copied, and the sandbox never gets the old one back.
        json::bytes::make_room(&mut self.shaped.data, whole.body.json.len());
        let (path, mut parser, names_members) =
            (split.path(whole.body), Parser::default(), self.names_members);
        let check = |body: json::Document<'_>, path: Option<&[json::Name]>| {
            path.filter(|_| names_members).map_or(Ok(()), |path| split.check_absent(body, path))
        };
        let is_split =
            Walk { split, outline }.walk(whole.body, path, None, &mut |Found { json, parent, missing }| {
                let unwrapped = if self.consumer.repair { json::unwrap(json) } else { None };
                self.shaped.repaired += u32::from(unwrapped.is_some());
                let body = match &unwrapped {
                    Some(inner) => parser.parse(inner, true).unwrap_or(json::Document::opaque(json)),
                    None => outline.open(&mut parser, json),
                };

                self.take_record(
                    Record { body, is_reshaped: true, parent, ..whole },
                    true,
                    check(body, missing),
                );
            });
        if !is_split {
            self.take_record(whole, is_part, check(whole.body, Some(path)));
        }
    }

    /// Numbers a record, and emits it unless it failed the check of `split`.
    #[inline]
    fn take_record(&mut self, record: Record<'_>, is_part: bool, checked: Result<(), String>) {
        let (index, only) = (self.parts, &self.batch.only_records);
        self.parts += 1;
        if !only.is_empty() && only.binary_search(&index).is_err() {
            return;
        }
        let record = Record { part: is_part.then_some(index), ..record };
        let marks = (self.shaped.data.len(), self.shaped.records.len(), self.shaped.rejections.len());
        self.collected.iter_mut().for_each(Collected::mark);
        match checked.and_then(|()| self.emit(record)) {
            Ok(is_emitted) => self.is_emitted |= is_emitted,
            Err(reason) => {
                self.shaped.data.truncate(marks.0);
                self.shaped.records.truncate(marks.1);
                self.shaped.rejections.truncate(marks.2);
                self.collected.iter_mut().for_each(Collected::withdraw);
                reject(&mut self.shaped, record.part, None, &reason);
            }
        }
    }

    /// Shapes and routes one record, and says whether it went anywhere.
    #[inline]
    fn emit(&mut self, record: Record<'_>) -> Result<bool, String> {
        let Self { scope, shaped, routing, shaping: [own, for_target], .. } = self;
        let Some(record) = self.consumer.shaper.shape(own, scope, record)? else { return Ok(false) };
        let (event, needs_bodies) = (shaped.verdicts.len() as u32, self.batch.needs_bodies);
        let (mut stored, mut is_emitted) = (None, routing.takes_all);
        if routing.takes_all {
            shaped.records.push(*stored.insert(store(&mut shaped.data, event, &record, needs_bodies)));
        }
        for &chosen in routing.choose(&mut self.chosen, scope, &record)? {
            let (Some(target), Some(collected)) =
                (routing.targets.get(chosen), self.collected.get_mut(chosen))
            else {
                continue;
            };
            let mut stored_for_target = None;
            let (record, stored) = match target.shaper.is_empty() {
                true => (record, &mut stored),
                false => match transform(&target.shaper, for_target, scope, self.consumer.decode, record) {
                    Ok(Some(transformed)) => (transformed, &mut stored_for_target),
                    Ok(None) => continue,
                    Err(reason) => {
                        reject(shaped, record.part, Some(&target.name), &reason);
                        continue;
                    }
                },
            };
            let store_once =
                |data: &mut _| *stored.get_or_insert_with(|| store(data, event, &record, needs_bodies));
            is_emitted |= target.write((&mut shaped.data, collected), scope, (event, &record), store_once)?;
        }
        Ok(is_emitted)
    }
}

/// Runs a destination's transforms. Unless `decode` was chosen, those that read fields take only JSON,
/// as they would on the function.
fn transform<'a>(
    shaper: &Shaper,
    scratch: &'a mut Scratch,
    scope: &mut Scope<'_>,
    decode: Option<Decode>,
    record: Record<'a>,
) -> Result<Option<Record<'a>>, String> {
    let is_strict = decode.is_none() && record.body.kind() != json::Kind::Object && shaper.reads_body();
    if is_strict && record.format != BodyFormat::Json {
        return Err("the destination's transforms read fields, but the body is not JSON; to read it as `_raw`, set decode = \"auto\"".into());
    }
    let usual = scope.decode;
    scope.decode = if is_strict { Decode::Json } else { usual };
    let shaped = shaper.shape(scratch, scope, record);
    scope.decode = usual;
    shaped
}

/// Puts a record into `data`, but for a body that the host already has or does not need.
#[inline]
fn store(data: &mut Vec<u8>, event: u32, record: &Record<'_>, needs_body: bool) -> ShapedRecord {
    let is_original = std::ptr::eq(record.body.json, record.part(record.event.body));
    let is_stored = !is_original && (needs_body || record.is_reshaped);
    ShapedRecord {
        event,
        body: if is_stored { Span::append(data, record.body.json) } else { Span::EMPTY },
        metadata: if record.amended.is_empty() { Span::EMPTY } else { Span::append(data, record.amended) },
        index: record.part.unwrap_or(0),
        format: record.format,
        is_changed: record.is_reshaped,
        is_part: record.part.is_some(),
    }
}

/// Rejects the present event, or a part of it. A dead letter has one reason, so only the first of a run has text.
#[cold]
fn reject(shaped: &mut Shaped, record_index: Option<u32>, destination: Option<&str>, reason: &str) {
    let event = shaped.verdicts.len() as u32;
    let is_explained = shaped
        .rejections
        .last()
        .is_some_and(|last| last.index == event && last.destination.as_deref() == destination);
    let rejection = Rejection::of(event, if is_explained { "" } else { reason });
    shaped.rejections.push(Rejection { record_index, destination: destination.map(Into::into), ..rejection });
}
