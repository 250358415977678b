//! `consume`: decodes, splits, shapes and routes a batch, and gives each event a verdict.

mod amend;
mod body;
mod draft;
mod field;
mod forecast;
mod record;
mod routing;
mod scope;
mod shape;
mod split;
mod splunk;
mod step;
mod target;

use std::cell::RefCell;

use body::{BodyFormat, Decoder};
use forecast::Forecast;
use hubcap_settings::{self as settings, Decode, Decompress};
use hubcap_wire::Event;
use hubcap_wire::envelope::Metadata;
use hubcap_wire::table::{Received, verdict};

use record::Record;
pub use routing::Routing;
use scope::Scope;
use shape::Shaper;
use split::Split;
use step::Step;
use target::Collected;
pub use target::Writer;

use crate::check::Place;
use crate::contract::{Error, Format, Host, Rejection, Shaped};
use crate::expression::Engine;
use crate::json::{self, Document, Parser};

/// For an array of this size, room for all of its records is made at once.
const LARGE_ARRAY_BYTES: usize = 1 << 20;

/// A compiled consume function.
pub struct Consumer {
    decode: Option<Decode>,
    decompress: Decompress,
    repair: bool,
    split: Option<Split>,
    shaper: Shaper,
    /// For envelopes, events, bodies and originals.
    to_caller: [Routing; 4],
    /// It outlives a batch, which in a trickle is one event.
    metadata: RefCell<Metadata>,
}

impl Consumer {
    pub fn compile(place: &Place<'_>, engine: &mut Engine, name: &str, function: &settings::Consume) -> Self {
        Self {
            decode: function.decode,
            decompress: function.decompress.unwrap_or(Decompress::None),
            repair: function.repair_json,
            split: function.split.as_deref().map(Split::new),
            shaper: Shaper::compile(place, engine, name, function),
            to_caller: [
                Writer::Lines(settings::Format::Envelope),
                Writer::Lines(settings::Format::Event),
                Writer::Lines(settings::Format::Body),
                Writer::Original,
            ]
            .map(|writer| Routing::to_caller(name, writer)),
            metadata: RefCell::default(),
        }
    }

    /// The routing for a caller who reads this function itself, and not through a pipeline.
    pub fn routing_to_caller(&self, format: Format) -> &Routing {
        let [envelope, event, body, original] = &self.to_caller;
        match format {
            Format::Envelope => envelope,
            Format::Event => event,
            Format::Body => body,
            Format::Original => original,
        }
    }

    /// How to read bodies for `routing`, or `None` if nothing looks at them.
    fn decoder(&self, routing: &Routing) -> Option<Decoder> {
        let shapes = self.split.is_some() || !self.shaper.is_empty() || routing.conditions().next().is_some();
        let strict =
            self.split.is_some() || self.shaper.reads_body() || routing.conditions().any(Step::reads_body);
        let decode = self.decode.unwrap_or(if strict { Decode::Json } else { Decode::Auto });
        let can_refuse = matches!(decode, Decode::Json | Decode::Text) || self.decompress != Decompress::None;
        let with_members = shapes || routing.targets.iter().any(|target| target.needs_members());
        let needs_body =
            routing.targets.iter().any(|target| target.needs_body() || self.repair && target.is_hub());
        (shapes || can_refuse || needs_body).then_some(Decoder {
            decode,
            decompress: self.decompress,
            repair: self.repair,
            with_members,
        })
    }

    /// Runs consecutive events of one partition.
    pub fn run(
        &self,
        host: &mut impl Host,
        routing: &Routing,
        partition_id: &str,
        data: &[u8],
        table: &[u32],
    ) -> Result<Shaped, Error> {
        let events: &[Received] = bytemuck::try_cast_slice(table)
            .map_err(|_| Error::Invalid("the table does not hold a whole number of events".into()))?;
        let decoder = self.decoder(routing);
        let mut bodies = body::Scratch::default();
        let mut splitting = <[Parser; 2]>::default();
        let mut metadata = self.metadata.borrow_mut();
        metadata.set_partition(partition_id);
        let mut batch = Batch {
            shaper: &self.shaper,
            routing,
            scope: Scope::new(&mut metadata, decoder.map_or(Decode::Auto, |decoder| decoder.decode)),
            repair: self.repair,
            repaired: 0,
            shaping: shape::Scratch::default(),
            chosen: Vec::new(),
            collected: routing.start(events),
        };
        let (mut verdicts, mut rejections) = (Vec::with_capacity(events.len()), Vec::new());
        for (index, event) in (0..).zip(events) {
            let outcome = body::check_readable(event).and_then(|()| {
                let original = Event::new(data, event);
                let record = match &decoder {
                    Some(decoder) => decoder.read(&mut bodies, original)?,
                    None => Record {
                        original,
                        amended: None,
                        body: Document::default(),
                        format: BodyFormat::Json,
                        is_reshaped: false,
                    },
                };
                batch.repaired += u32::from(record.is_reshaped);
                match &self.split {
                    Some(split) => batch.emit_elements(&mut splitting, split, index, record),
                    None => batch.emit(index, record),
                }
            });
            verdicts.push(match outcome {
                Ok(true) => verdict::EMITTED,
                Ok(false) => verdict::DROPPED,
                Err(reason) => {
                    batch.collected.iter_mut().for_each(|collected| collected.withdraw(index));
                    rejections.push(Rejection { index, reason });
                    verdict::REJECTED
                }
            });
        }
        let Batch { collected, repaired, .. } = batch;
        // The sandbox's memory is limited, and the next call may be another function's.
        metadata.shrink();
        let mut lanes = Vec::new();
        for (target, collected) in routing.targets.iter().zip(collected) {
            target.finish(host, collected, &mut lanes)?;
        }
        if let Some(last) = events.last() {
            host.commit(last.sequence_number())?;
        }
        Ok(Shaped { verdicts, rejections, lanes, repaired })
    }
}

/// The state of one call, from a decoded record on.
struct Batch<'a> {
    shaper: &'a Shaper,
    routing: &'a Routing,
    scope: Scope<'a>,
    repair: bool,
    /// How many bodies were mended.
    repaired: u32,
    shaping: shape::Scratch,
    chosen: Vec<usize>,
    collected: Vec<Collected>,
}

impl Batch<'_> {
    /// Shapes and routes one record of the event at `index`, and says whether it went anywhere.
    #[inline]
    fn emit(&mut self, index: u32, record: Record<'_>) -> Result<bool, String> {
        let Some(record) = self.shaper.shape(&mut self.shaping, &mut self.scope, record)? else {
            return Ok(false);
        };
        let mut emitted = false;
        for &chosen in self.routing.choose(&mut self.chosen, &mut self.scope, &record)? {
            if let (Some(target), Some(collected)) =
                (self.routing.targets.get(chosen), self.collected.get_mut(chosen))
            {
                emitted |= target.write(collected, &mut self.scope, index, &record)?;
            }
        }
        Ok(emitted)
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
        let mut forecast =
            (array.json.len() >= LARGE_ARRAY_BYTES).then(|| Forecast::new(&mut self.collected));
        let mut emitted = false;
        for element in array.values() {
            let unwrapped = if self.repair { json::unwrap(element) } else { None };
            self.repaired += u32::from(unwrapped.is_some());
            let body =
                element_parser.parse(unwrapped.as_deref().unwrap_or(element), true).map_err(invalid)?;
            emitted |= self.emit(index, Record { body, is_reshaped: true, ..record })?;
            if let Some(forecast) = &mut forecast {
                forecast.note(&mut self.collected, &array, element);
            }
        }
        Ok(emitted)
    }
}
