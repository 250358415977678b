//! Passes received events through the guest, and checks everything that comes back.

use std::ops::Range;

use aws_lc_rs::digest::{SHA256, digest};
use hubcap_bindings::{functions, types};
use hubcap_client::OutgoingBatch;
use hubcap_settings::{Function, Pipeline, Settings};
use hubcap_wire::table::{AMENDED_PREFIX, verdict};
use serde_json::json;

use crate::connector::unknown;
use crate::error::quoted;
use crate::guest::{Effects, Grants, Version};
use crate::splitter::{Job, Splitter};
use crate::{Connector, Error, EventBatch, Fault, Lane, raw};

/// How records are written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// A JSON line of metadata and body.
    #[default]
    Envelope,
    /// A JSON line of the body's own object and `_time`.
    Event,
    /// The body alone, as one line.
    Body,
    /// Nothing is written: read the events themselves.
    Original,
}

/// What is being consumed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    /// A pipeline, whose records go to the lanes of its destinations.
    Pipeline(String),
    /// A `consume` function, whose records go to one lane.
    Function(String, Format),
}

impl Source {
    /// The pipeline's or function's name.
    pub fn name(&self) -> &str {
        match self {
            Self::Pipeline(name) | Self::Function(name, _) => name,
        }
    }

    /// The name of the `consume` function behind it.
    pub fn function<'a>(&'a self, settings: &'a Settings) -> Result<&'a str, Error> {
        match self {
            Self::Function(name, _) => Ok(name),
            Self::Pipeline(name) => match settings.pipelines.get(name) {
                Some(pipeline) => Ok(&pipeline.source),
                None => Err(unknown("pipeline", name, settings.pipelines.keys())),
            },
        }
    }

    fn targets<'a>(&'a self, settings: &'a Settings) -> Vec<&'a str> {
        match self {
            Self::Function(name, _) => vec![name],
            Self::Pipeline(name) => {
                settings.pipelines.get(name).map(|pipeline| pipeline.targets()).unwrap_or_default()
            }
        }
    }

    fn for_guest(&self) -> functions::Source {
        match self.clone() {
            Self::Pipeline(name) => functions::Source::Pipeline(name),
            Self::Function(name, format) => functions::Source::Function((
                name,
                match format {
                    Format::Envelope => functions::Format::Envelope,
                    Format::Event => functions::Format::Event,
                    Format::Body => functions::Format::Body,
                    Format::Original => functions::Format::Original,
                },
            )),
        }
    }
}

/// One input that could not be processed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    /// Its place in the batch.
    pub index: usize,
    /// The cause.
    pub reason: String,
}

impl Rejection {
    /// Checks that the guest's rejections are in order and within `range`, and numbers them from the batch's start.
    pub(crate) fn check_all(
        rejections: Vec<types::Rejection>,
        range: &Range<usize>,
    ) -> Result<Vec<Self>, Fault> {
        let in_order = rejections.is_sorted_by(|a, b| a.index < b.index);
        if !in_order || rejections.last().is_some_and(|last| last.index as usize >= range.len()) {
            return Err(Fault::contract("its rejections are out of order or outside the batch"));
        }
        let renumber = |rejection: types::Rejection| Self {
            index: range.start + rejection.index as usize,
            reason: quoted(&rejection.reason),
        };
        Ok(rejections.into_iter().map(renumber).collect())
    }
}

/// What the connector made of consecutive events. Every index counts from the start of their batch.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Shaped {
    /// The events that this is about.
    pub range: Range<usize>,
    /// The records, by destination.
    pub lanes: Vec<Lane>,
    /// The events for send functions, by connection. Each one's origin is the index of its event.
    pub sends: Vec<(String, OutgoingBatch)>,
    /// The events that are dead letters.
    pub rejections: Vec<Rejection>,
    /// How many events a filter dropped.
    pub dropped: usize,
    /// How many bodies were mended.
    pub repaired: usize,
    /// The event that the checkpoint may move to.
    pub(crate) commit: Option<usize>,
}

impl Shaped {
    pub(crate) fn weight(&self) -> usize {
        let lanes = self.lanes.iter().map(Lane::weight);
        lanes.chain(self.sends.iter().map(|(_, events)| events.weight())).sum()
    }
}

pub(crate) struct Shaping<'a> {
    pub source: &'a Source,
    pub partition: &'a str,
    pub events: &'a EventBatch,
}

impl Job for Shaping<'_> {
    type Part = Shaped;

    async fn run(&self, version: &Version, range: Range<usize>) -> Result<Shaped, Error> {
        let shaped = match self.pipeline(version) {
            Some(pipeline) if !pipeline.shapes() && !pipeline.raw_to.names().is_empty() => {
                Shaped { commit: range.clone().last(), range, ..Shaped::default() }
            }
            _ => self.call_guest(version, range).await?,
        };
        Ok(self.with_raw_lanes(version, shaped))
    }

    fn give_up_on(&self, version: &Version, rejection: Rejection) -> Shaped {
        let index = rejection.index;
        let shaped = Shaped {
            range: index..index + 1,
            rejections: vec![rejection],
            commit: Some(index),
            ..Shaped::default()
        };
        self.with_raw_lanes(version, shaped)
    }

    fn rejections(part: &Shaped) -> &[Rejection] {
        &part.rejections
    }
}

impl Shaping<'_> {
    fn pipeline<'a>(&self, version: &'a Version) -> Option<&'a Pipeline> {
        match self.source {
            Source::Pipeline(name) => version.settings.pipelines.get(name),
            Source::Function(..) => None,
        }
    }

    fn with_raw_lanes(&self, version: &Version, mut shaped: Shaped) -> Shaped {
        for name in self.pipeline(version).into_iter().flat_map(|pipeline| pipeline.raw_to.names()) {
            if let Some(destination) =
                version.settings.destinations.get(name).filter(|_| !shaped.range.is_empty())
            {
                shaped.lanes.push(raw::lane(
                    name,
                    destination,
                    self.partition,
                    self.events,
                    shaped.range.clone(),
                ));
            }
        }
        shaped
    }

    async fn call_guest(&self, version: &Version, range: Range<usize>) -> Result<Shaped, Error> {
        let excerpt = (range.len() < self.events.len()).then(|| self.events.excerpt(range.clone()));
        let events = excerpt.as_ref().unwrap_or(self.events);
        let settings = &version.settings;
        let targets = self.source.targets(settings);
        let senders = targets
            .iter()
            .filter_map(|name| settings.functions.get(*name).filter(|function| function.sends()));
        let connections =
            senders.filter_map(|function| settings.connection(function.common().connection.as_deref()));
        let ends = events.rows().first().zip(events.rows().last());
        let grants = Grants {
            connections: connections.map(|(label, _)| label.to_owned()).collect(),
            may_send: true,
            may_query: false,
            may_commit: ends.map(|(first, last)| first.sequence_number()..=last.sequence_number()),
        };
        let (source, table) = (self.source.for_guest(), bytemuck::cast_slice(events.rows()));
        let call = version.call(grants, async |guest, store| {
            guest.call_consume(store, &source, self.partition, events.data(), table).await
        });
        let (returned, effects) = call.await?;
        let is_target = |name: &str| match self.source {
            Source::Pipeline(_) => targets.contains(&name) && settings.destinations.contains_key(name),
            Source::Function(..) => targets.contains(&name),
        };
        let mut shaped = check(returned?, effects, events, range, is_target)?;
        self.mark_partial_routing(version, &mut shaped);
        Ok(shaped)
    }

    fn mark_partial_routing(&self, version: &Version, shaped: &mut Shaped) {
        let Some(pipeline) = self.pipeline(version).filter(|pipeline| !pipeline.routes.is_empty()) else {
            return;
        };
        let Some(Function::Consume(source)) = version.settings.functions.get(&pipeline.source) else {
            return;
        };
        if source.split.is_some() {
            let routing =
                json!([version.component.info().digest, source, pipeline.routes, pipeline.otherwise]);
            let digest = hex::encode(digest(&SHA256, routing.to_string().as_bytes()));
            for lane in shaped.lanes.iter_mut().filter(|lane| !pipeline.to.names().contains(&lane.target)) {
                lane.partial_routing = Some(format!("{digest:.16}"));
            }
        }
    }
}

fn check(
    returned: functions::Shaped,
    mut effects: Effects,
    events: &EventBatch,
    range: Range<usize>,
    is_target: impl Fn(&str) -> bool,
) -> Result<Shaped, Fault> {
    if returned.verdicts.len() != range.len() {
        return Err(Fault::contract(format!(
            "it gave {} verdicts for {} events",
            returned.verdicts.len(),
            range.len()
        )));
    }
    // What the output shows of each event, to hold its verdict against.
    let mut shown = vec![verdict::DROPPED; range.len()];
    let mut show = |event: u32| {
        let slot = shown
            .get_mut(event as usize)
            .ok_or_else(|| Fault::contract("a record's event is outside the batch"))?;
        *slot = verdict::EMITTED;
        Ok(event + range.start as u32)
    };
    let (mut lanes, mut amendments) = (Vec::<Lane>::new(), Vec::new());
    for lane in returned.lanes {
        let target = &lane.target;
        if target.starts_with(AMENDED_PREFIX) && !is_target(target) {
            amendments.push(lane);
        } else if !is_target(target) || lanes.iter().any(|earlier| earlier.target == *target) {
            return Err(Fault::contract(format!(
                "it wrote to {target:.100?}, which it was not granted, or twice"
            )));
        } else {
            lanes.push(Lane::checked(lane, &mut show)?);
        }
    }
    for amendment in amendments {
        let target = amendment.target.strip_prefix(AMENDED_PREFIX);
        let lane = lanes.iter_mut().find(|lane| Some(lane.target.as_str()) == target);
        lane.ok_or_else(|| Fault::contract("it amended events for a destination that gets no records"))?
            .amend(amendment, events)?;
    }
    for (_, sends) in &mut effects.sends {
        sends.iter().try_for_each(|event| show(event.origin).map(drop))?;
        sends.renumber(|origin| origin + range.start as u32);
    }
    let rejections = Rejection::check_all(returned.rejections, &range)?;
    for rejection in &rejections {
        if let Some(slot) =
            shown.get_mut(rejection.index - range.start).filter(|slot| **slot == verdict::DROPPED)
        {
            *slot = verdict::REJECTED;
        } else {
            return Err(Fault::contract("it both rejected and emitted an event"));
        }
    }
    if shown != returned.verdicts {
        return Err(Fault::contract(
            "an event has no verdict, or one that its records and rejections do not bear out",
        ));
    }
    let committed = |number| events.rows().iter().rposition(|row| row.sequence_number() <= number);
    lanes.retain(|lane| !lane.is_empty());
    Ok(Shaped {
        lanes,
        sends: effects.sends,
        rejections,
        dropped: shown.iter().filter(|verdict| **verdict == verdict::DROPPED).count(),
        repaired: (returned.repaired as usize).min(range.len()),
        commit: effects.commit.and_then(committed).map(|index| range.start + index),
        range,
    })
}

impl Connector {
    /// Shapes `events` in one call, for someone to look at. A fault is returned and has no other effect.
    pub async fn preview(
        &self,
        source: &Source,
        partition: &str,
        events: &EventBatch,
    ) -> Result<Shaped, Error> {
        Shaping { source, partition, events }.run(&self.version(), 0..events.len()).await
    }

    /// Shapes `events` as `source` would, with nothing sent, delivered or committed.
    pub async fn shape(
        &self,
        source: &Source,
        partition: &str,
        events: &EventBatch,
    ) -> Result<Vec<Shaped>, Error> {
        let version = self.version();
        self.enabled(&version, source.function(&version.settings)?)?;
        let (job, mut splitter) = (Shaping { source, partition, events }, Splitter::default());
        let (mut rest, mut parts) = (0..events.len(), Vec::new());
        while !rest.is_empty() {
            parts.push(splitter.next(self, &job, &mut rest).await?);
        }
        Ok(parts)
    }
}
