//! Passes received events through the guest.

use std::ops::Range;
use std::time::Instant;

use hubcap_bindings::packed::{self, Packed};
use hubcap_bindings::{consuming, types};
use hubcap_client::EventBatch;
use hubcap_error::Error;
use hubcap_processor::{Output, Rejection, Shaped};
use hubcap_records::{Input, InputKind, Origin, raw_records};

use crate::ctx::Grants;
use crate::guest_text::from_guest;
use crate::instance::{Allowance, job};
use crate::output::Returned;
use crate::routing::Routing;
use crate::splitter::Splittable;
use crate::version::unknown;
use crate::{Source, Version};

/// Events of one partition, on their way through the connector.
pub struct Shaping<'a> {
    /// What reads them.
    pub source: &'a Source,
    /// Their partition.
    pub partition: &'a str,
    /// The events.
    pub events: &'a EventBatch,
    /// If not empty, there is one event, and only its records with these indexes are wanted. They are in order.
    pub only_records: &'a [u32],
}

impl Splittable for Shaping<'_> {
    type Part = Shaped;

    async fn run(
        &self,
        version: &Version,
        range: Range<usize>,
        allowance: Allowance,
    ) -> Result<Shaped, Error> {
        let routing = self.routing(version)?;
        let shaped = match routing.is_raw_only {
            true => Shaped { commit: range.clone().last(), range, ..Shaped::default() },
            false => self.call_guest(version, &routing, range, allowance).await?,
        };
        Ok(self.with_raw(version, &routing, shaped))
    }

    fn input_bytes(&self, range: Range<usize>) -> usize {
        self.events.view().slice(range).extent().len as usize
    }

    fn give_up_on(&self, version: &Version, rejection: Rejection) -> Shaped {
        let index = rejection.index;
        let mut shaped = Shaped {
            range: index..index + 1,
            rejections: vec![rejection],
            commit: Some(index),
            ..Shaped::default()
        };
        let Ok(routing) = self.routing(version) else { return shaped };
        shaped
            .outputs
            .extend(routing.is_for_caller.then(|| Output::new(self.source.name(), Default::default())));
        self.with_raw(version, &routing, shaped)
    }

    fn rejections(part: &Shaped) -> &[Rejection] {
        &part.rejections
    }
}

impl Shaping<'_> {
    /// Shapes every event in one call of `version`. A fault is returned and has no other effect.
    pub async fn preview(&self, version: &Version) -> Result<Shaped, Error> {
        self.run(version, 0..self.events.len(), version.full_allowance()).await
    }

    fn routing<'a>(&self, version: &'a Version) -> Result<std::borrow::Cow<'a, Routing>, Error> {
        let name = self.source.name();
        if let Some(format) = self.source.format() {
            return Ok(std::borrow::Cow::Owned(Routing::to_caller(name, format.encoding())));
        }
        let routing = version.routings.get(name).map(std::borrow::Cow::Borrowed);
        routing.ok_or_else(|| unknown("pipeline", name, version.settings.pipelines.keys()))
    }

    fn origin<'a>(&'a self, version: &'a Version) -> Origin<'a> {
        Origin {
            hub: version.hub_name(self.source),
            partition: self.partition,
            names_hub: self.source.hub().is_some(),
        }
    }

    /// The host writes these records itself, so that no fault of a guest can leave one out.
    fn with_raw(&self, version: &Version, routing: &Routing, mut shaped: Shaped) -> Shaped {
        for (name, encoding) in routing.raw.iter().filter(|_| !shaped.range.is_empty()) {
            let records =
                raw_records(encoding, self.origin(version), self.events.view(), shaped.range.clone());
            shaped.outputs.push(Output { is_raw: true, ..Output::new(name, records) });
        }
        shaped
    }

    async fn call_guest(
        &self,
        version: &Version,
        routing: &Routing,
        range: Range<usize>,
        allowance: Allowance,
    ) -> Result<Shaped, Error> {
        let events = self.events.view().slice(range.clone());
        let input = Input::new(events, version.reads_metadata(self.source));
        let ends = events.rows.first().zip(events.rows.last());
        let grants = Grants {
            connections: routing.connections.clone(),
            may_send: true,
            may_query: false,
            may_commit: ends.map(|(first, last)| first.sequence_number()..=last.sequence_number()),
        };
        let (source, origin, rows) = (self.source.for_guest(), self.origin(version), for_guest(&input));
        let call = version.call(grants, allowance, async |guest, store| {
            let consuming = job(&guest.consuming, "consuming")?;
            packed::consume(
                consuming,
                store,
                (
                    &source,
                    origin.hub,
                    origin.partition,
                    input.data(),
                    &rows,
                    routing.needs_bodies,
                    self.only_records,
                ),
            )
            .await
        });
        let (shaped, effects) = call.await?;
        let (shaped, limits) = (shaped.map_err(from_guest)?, version.sandbox.policy.limits);
        let numbering =
            if shaped.rejections.is_empty() { String::new() } else { version.record_numbering(self.source) };
        let returned = Returned {
            shaped,
            input: &input,
            origin,
            only_records: self.only_records,
            numbering,
            range,
            allowance,
            limits,
            returned_at: Instant::now(),
        };
        Ok(returned.check(routing, effects)?)
    }
}

fn for_guest(input: &Input<'_>) -> Vec<Packed<consuming::Event>> {
    let span = |span: hubcap_json::Span| types::Span { start: span.start, length: span.len };
    let events = input.iter().map(|event| consuming::Event {
        sequence_number: event.sequence_number,
        enqueued_time: event.enqueued_time,
        body: span(event.body),
        offset: span(event.offset),
        partition_key: span(event.partition_key),
        metadata: span(event.metadata),
        content_type: span(event.content_type),
        content_encoding: span(event.content_encoding),
        body_kind: match event.kind {
            InputKind::Bytes => consuming::BodyKind::Bytes,
            InputKind::Value => consuming::BodyKind::Value,
            InputKind::Unreadable => consuming::BodyKind::Unreadable,
        },
    });
    events.map(Packed).collect()
}
