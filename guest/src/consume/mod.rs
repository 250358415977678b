//! `consume`: decodes, splits, shapes and routes a batch, and gives each event a verdict.

mod body;
mod draft;
mod field;
mod record;
mod routing;
mod scope;
mod shape;
mod split;
mod step;
mod target;

use body::Decoder;
use hubcap_json::{self as json, Parser};
use hubcap_settings::check::Place;
use hubcap_settings::{self as settings, Decode, Decompress};
use record::Record;
pub use routing::Routing;
use scope::Scope;
use shape::Shaper;
use split::Split;
use step::Step;
use target::{Collected, Target};
pub use target::{Templates, Writer};

use crate::contract::{Batch, BodyKind, Error, Host, Rejection, Shaped, ShapedRecord, Span, Verdict};
use crate::expression::Engine;

/// A compiled consume function.
pub struct Consumer {
    decode: Option<Decode>,
    decompress: Decompress,
    repair: bool,
    split: Option<Split>,
    shaper: Shaper,
}

impl Consumer {
    pub fn compile(place: &Place<'_>, engine: &mut Engine, name: &str, function: &settings::Consume) -> Self {
        Self {
            decode: function.decode,
            decompress: function.decompress.unwrap_or(Decompress::None),
            repair: function.repair_json,
            split: function.split.as_deref().map(Split::new),
            shaper: Shaper::compile(place, engine, name, function),
        }
    }

    pub fn reads_metadata(&self, routing: &Routing) -> bool {
        self.shaper.reads_metadata()
            || routing.conditions().any(Step::reads_metadata)
            || routing.targets.iter().any(Target::reads_metadata)
    }

    /// How to read bodies for `routing`, or `None` if nothing looks at them.
    fn decoder(&self, routing: &Routing, needs_bodies: bool) -> Option<Decoder> {
        let shapes = self.split.is_some() || !self.shaper.is_empty() || routing.conditions().next().is_some();
        let strict =
            self.split.is_some() || self.shaper.reads_body() || routing.conditions().any(Step::reads_body);
        let decode = self.decode.unwrap_or(if strict { Decode::Json } else { Decode::Auto });
        let can_refuse = matches!(decode, Decode::Json | Decode::Text) || self.decompress != Decompress::None;
        let with_members = shapes || routing.targets.iter().any(Target::needs_members);
        (with_members || can_refuse || needs_bodies || self.repair).then_some(Decoder {
            decode,
            decompress: self.decompress,
            repair: self.repair,
            with_members,
        })
    }

    /// Runs consecutive events of one partition.
    pub fn run(&self, host: &mut impl Host, routing: &Routing, batch: &Batch) -> Result<Shaped, Error> {
        let decoder = self.decoder(routing, batch.needs_bodies);
        let (mut bodies, mut splitting) = (body::Scratch::default(), <[Parser; 2]>::default());
        let rewrites = self.split.is_some() || !self.shaper.is_empty();
        let mut run = Run {
            shaper: &self.shaper,
            routing,
            scope: Scope::new(&batch.partition_id, decoder.map_or(Decode::Auto, |decoder| decoder.decode)),
            needs_bodies: batch.needs_bodies,
            repair: self.repair,
            repaired: 0,
            shaping: shape::Scratch::default(),
            chosen: Vec::new(),
            data: Vec::with_capacity(if rewrites { batch.data.len() } else { 0 }),
            records: Vec::with_capacity(if routing.takes_all { batch.events.len() } else { 0 }),
            collected: routing.targets.iter().map(|_| Collected::default()).collect(),
        };
        let (mut verdicts, mut rejections) = (Vec::with_capacity(batch.events.len()), Vec::new());
        for (index, event) in (0..).zip(&batch.events) {
            let (unread, stored_bytes) = (Record::of(event, &batch.data), run.data.len());
            let record = match &decoder {
                _ if event.body_kind == BodyKind::Unreadable => {
                    Err(String::from_utf8_lossy(unread.part(event.body)).into_owned())
                }
                Some(decoder) => decoder.read(&mut bodies, unread),
                None => Ok(unread),
            };
            let outcome = record.and_then(|record| {
                run.repaired += u32::from(record.is_reshaped);
                match &self.split {
                    Some(split) => run.emit_elements(&mut splitting, split, index, record),
                    None => run.emit(index, record),
                }
            });
            verdicts.push(match outcome {
                Ok(true) => Verdict::Emitted,
                Ok(false) => Verdict::Dropped,
                Err(reason) => {
                    run.withdraw(index, stored_bytes);
                    rejections.push(Rejection::of(index, &reason));
                    Verdict::Rejected
                }
            });
        }
        let Run { data, records, collected, repaired, .. } = run;
        let selections =
            routing.targets.iter().zip(collected).map(|(target, collected)| target.finish(host, collected));
        let selections = selections.collect::<Result<_, _>>()?;
        if let Some(last) = batch.events.last() {
            host.commit(last.sequence_number)?;
        }
        Ok(Shaped { verdicts, rejections, data, records, selections, repaired })
    }
}

/// The state of one call, from a decoded record on.
struct Run<'a> {
    shaper: &'a Shaper,
    routing: &'a Routing,
    scope: Scope<'a>,
    needs_bodies: bool,
    repair: bool,
    /// How many bodies were mended.
    repaired: u32,
    shaping: shape::Scratch,
    chosen: Vec<usize>,
    data: Vec<u8>,
    records: Vec<ShapedRecord>,
    collected: Vec<Collected>,
}

/// Puts a record into `data`, but for a body that the host already has or does not need.
#[inline]
fn store(data: &mut Vec<u8>, index: u32, record: &Record<'_>, needs_body: bool) -> ShapedRecord {
    let is_original = std::ptr::eq(record.body.json, record.part(record.event.body));
    let is_stored = !is_original && (needs_body || record.is_reshaped);
    ShapedRecord {
        event: index,
        body: if is_stored { Span::append(data, record.body.json) } else { Span::EMPTY },
        metadata: if record.amended.is_empty() { Span::EMPTY } else { Span::append(data, record.amended) },
        format: record.format,
        is_changed: record.is_reshaped,
    }
}

impl Run<'_> {
    /// Shapes and routes one record of the event at `index`, and says whether it went anywhere.
    #[inline]
    fn emit(&mut self, index: u32, record: Record<'_>) -> Result<bool, String> {
        let Some(record) = self.shaper.shape(&mut self.shaping, &mut self.scope, record)? else {
            return Ok(false);
        };
        let (mut stored, mut emitted) = (None, self.routing.takes_all);
        if self.routing.takes_all {
            self.records.push(*stored.insert(store(&mut self.data, index, &record, self.needs_bodies)));
        }
        for &chosen in self.routing.choose(&mut self.chosen, &mut self.scope, &record)? {
            if let (Some(target), Some(collected)) =
                (self.routing.targets.get(chosen), self.collected.get_mut(chosen))
            {
                let store_once = |data: &mut _| {
                    *stored.get_or_insert_with(|| store(data, index, &record, self.needs_bodies))
                };
                emitted |= target.write(
                    (&mut self.data, collected),
                    &mut self.scope,
                    (index, &record),
                    store_once,
                )?;
            }
        }
        Ok(emitted)
    }

    /// Takes back all that came from the event at `index`, which is the last.
    fn withdraw(&mut self, index: u32, stored_bytes: usize) {
        self.data.truncate(stored_bytes);
        while self.records.pop_if(|record| record.event == index).is_some() {}
        for (target, collected) in self.routing.targets.iter().zip(&mut self.collected) {
            target.withdraw(collected, index);
        }
    }

    /// Emits each element of the array. A body that has no such array is one record, so that it is not lost.
    fn emit_elements(
        &mut self,
        [array_parser, element_parser]: &mut [Parser; 2],
        split: &Split,
        index: u32,
        record: Record<'_>,
    ) -> Result<bool, String> {
        let Some(array) = split.array(&record.body, array_parser) else {
            if self.shaper.names_members() || self.routing.conditions().any(|when| when.reads.member) {
                split.check_absent(record.body)?;
            }
            return self.emit(index, record);
        };
        let invalid = |invalid| format!("the body is {invalid}");
        let array = array_parser.parse(array, true).map_err(invalid)?;
        // A buffer that grows is copied, and the sandbox never gets the old one back.
        json::bytes::make_room(&mut self.data, array.json.len());
        let mut emitted = false;
        for element in array.values() {
            let unwrapped = if self.repair { json::unwrap(element) } else { None };
            self.repaired += u32::from(unwrapped.is_some());
            let body =
                element_parser.parse(unwrapped.as_deref().unwrap_or(element), true).map_err(invalid)?;
            emitted |= self.emit(index, Record { body, is_reshaped: true, ..record })?;
        }
        Ok(emitted)
    }
}
