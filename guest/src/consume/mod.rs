//! `consume`: decodes, splits, shapes and routes a batch, and gives each event a verdict.

mod body;
mod charset;
mod draft;
mod field;
mod guess;
mod parent;
mod record;
mod routing;
mod run;
mod scope;
mod shape;
mod split;
mod step;
mod target;
mod time;
mod transform;

use std::rc::Rc;

use body::{Decoded, Decoder};
use hubcap_settings::check::Place;
use hubcap_settings::{self as settings, Decode, Decompress};
use record::Record;
pub use routing::Routing;
use run::Run;
use shape::Shaper;
use split::Split;
use step::Step;
use target::Target;
pub use target::{Templates, Writer};
pub use transform::Transforms;

use crate::avro;
use crate::contract::{self, Batch, BodyKind, Error, Host, Shaped};
use crate::expression::Engine;
use crate::services::Outside;

/// A compiled consume function.
pub struct Consumer {
    name: String,
    decode: Option<Decode>,
    avro: Option<avro::Decoder>,
    decompress: Decompress,
    repair: bool,
    split: Option<Split>,
    shaper: Shaper,
    outside: Rc<Outside>,
}

impl Consumer {
    pub fn compile(
        place: &Place<'_>,
        engine: &mut Engine,
        given: &contract::Function,
        function: &settings::Consume,
        transforms: &Transforms,
    ) -> Self {
        let avro = || avro::Decoder::compile(place, engine.outside(), given, function.registry_type());
        Self {
            name: given.name.clone(),
            decode: function.decode,
            avro: (function.decode == Some(Decode::Avro)).then(avro),
            decompress: function.decompress.unwrap_or(Decompress::None),
            repair: function.repairs_json(),
            split: function.split().map(|path| Split::new(path, function.repairs_json())),
            shaper: Shaper::of_function(place, engine, function, transforms),
            outside: engine.outside(),
        }
    }

    pub fn reads_metadata(&self, routing: &Routing) -> bool {
        self.shaper.reads_metadata()
            || routing.conditions().any(Step::reads_metadata)
            || routing.targets.iter().any(Target::reads_metadata)
    }

    /// How to read bodies for `routing`, or `None` if nothing looks at them.
    fn decoder(&self, routing: &Routing, needs_bodies: bool) -> Option<Decoder<'_>> {
        let shapes = self.split.is_some() || !self.shaper.is_empty() || routing.conditions().next().is_some();
        let splits_path = self.split.as_ref().is_some_and(|split| !split.is_auto);
        let strict = splits_path || self.shaper.reads_body() || routing.conditions().any(Step::reads_body);
        let decode = self.decode.unwrap_or(if strict { Decode::Json } else { Decode::Auto });
        let can_refuse =
            !matches!(decode, Decode::Auto | Decode::Bytes) || self.decompress != Decompress::None;
        let with_members = shapes || routing.targets.iter().any(Target::needs_members);
        (with_members || can_refuse || needs_bodies || self.repair).then_some(Decoder {
            decode,
            avro: self.avro.as_ref(),
            decompress: self.decompress,
            repair: self.repair,
            with_members,
            splits: self.split.is_some(),
        })
    }

    /// Runs consecutive events of one partition.
    pub fn run(&self, host: &mut impl Host, routing: &Routing, batch: &Batch) -> Result<Shaped, Error> {
        let (decoder, mut bodies) = (self.decoder(routing, batch.needs_bodies), body::Scratch::default());
        let mut run = Run::new(self, routing, batch, decoder.map_or(Decode::Auto, |decoder| decoder.decode));
        for event in &batch.events {
            let unread = Record::of(event, &batch.data);
            run.take_event(match &decoder {
                _ if event.body_kind == BodyKind::Unreadable => {
                    Err(String::from_utf8_lossy(unread.part(event.body)).into_owned())
                }
                Some(decoder) => decoder.read(&mut bodies, unread),
                None => Ok(Decoded::one(unread)),
            });
            self.outside.check()?;
        }
        let shaped = run.finish(host)?;
        if let Some(last) = batch.events.last() {
            host.commit(last.sequence_number)?;
        }
        Ok(shaped)
    }
}
