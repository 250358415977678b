//! Checks everything that a `consume` call returns, and has it written for each destination.

use std::ops::Range;
use std::time::Instant;

use aws_lc_rs::digest::{SHA256, digest};
use hubcap_bindings::consuming::{self, ShapedRecord, Verdict};
use hubcap_bindings::types;
use hubcap_config::Limits;
use hubcap_error::{Fault, Reason};
use hubcap_processor::{Output, Rejection, Shaped};
use hubcap_records::{BodyFormat, Encoder, Encoding, Input, Record};
use hubcap_settings::plan::Plan;
use hubcap_settings::{Function, Pipeline, Settings};
use serde_json::json;

use crate::ctx::Effects;
use crate::guest_text::reason;
use crate::instance::Allowance;
use crate::staged::span;

/// How many records are written between two looks at the clock.
const CLOCK_INTERVAL: usize = 256;

/// Where the records of one source go.
#[derive(Clone, Default)]
pub(crate) struct Routing {
    /// Those that take `shaped.records`.
    plain: Vec<Target>,
    /// One for each selection. A send function has none.
    selected: Vec<Option<Target>>,
    pub raw: Vec<(String, Encoding)>,
    /// Those of its send functions.
    pub connections: Vec<String>,
    pub needs_bodies: bool,
    pub is_raw_only: bool,
    pub is_for_caller: bool,
}

#[derive(Clone)]
struct Target {
    name: String,
    encoding: Encoding,
    templates: usize,
    partial_routing: Option<String>,
}

impl Routing {
    pub fn to_caller(function: &str, encoding: Encoding) -> Self {
        let needs_bodies = !matches!(encoding, Encoding::Original);
        let caller = Target { name: function.to_owned(), encoding, templates: 0, partial_routing: None };
        Self { plain: vec![caller], needs_bodies, is_for_caller: true, ..Self::default() }
    }

    pub fn of(settings: &Settings, pipeline: &Pipeline, component_digest: &str) -> Self {
        let partial_routing = match settings.functions.get(&pipeline.source) {
            Some(Function::Consume(source)) if source.split.is_some() && !pipeline.routes.is_empty() => {
                let routing = json!([component_digest, source, pipeline.routes, pipeline.otherwise]);
                Some(format!("{:.16}", hex::encode(digest(&SHA256, routing.to_string().as_bytes()))))
            }
            _ => None,
        };
        let target = |name: &String, always: bool| {
            let destination = settings.destinations.get(name)?;
            let (templates, partial_routing) =
                (destination.templates().len(), partial_routing.clone().filter(|_| !always));
            Some(Target {
                name: name.clone(),
                encoding: Encoding::of(destination),
                templates,
                partial_routing,
            })
        };
        let (plan, raw_to) = (Plan::of(settings, pipeline), pipeline.raw_to.names());
        let senders = plan.targets.iter().filter_map(|target| settings.functions.get(&target.name));
        let connections =
            senders.filter_map(|function| settings.connection(function.common().connection.as_deref()));
        Self {
            plain: plan.plain.iter().filter_map(|name| target(name, true)).collect(),
            selected: plan.targets.iter().map(|planned| target(&planned.name, planned.always)).collect(),
            raw: raw_to
                .iter()
                .filter_map(|name| Some((name.clone(), target(name, true)?.encoding)))
                .collect(),
            connections: connections.map(|(label, _)| label.to_owned()).collect(),
            needs_bodies: plan.needs_bodies,
            is_raw_only: !pipeline.shapes() && !raw_to.is_empty(),
            is_for_caller: false,
        }
    }

    fn targets(&self) -> impl Iterator<Item = &Target> {
        self.plain.iter().chain(self.selected.iter().flatten())
    }
}

/// Checks that a guest's rejections are in order and within `range`, and numbers them from the batch's start.
pub(crate) fn check_rejections(
    rejections: &[types::Rejection],
    range: &Range<usize>,
) -> Result<Vec<Rejection>, Fault> {
    let in_order = rejections.is_sorted_by_key(|rejection| rejection.index);
    if !in_order || rejections.last().is_some_and(|last| last.index as usize >= range.len()) {
        return Err(Fault::contract("its rejections are out of order or outside the batch"));
    }
    let renumber = |rejection: &types::Rejection| Rejection {
        index: range.start + rejection.index as usize,
        destination: rejection.destination.clone(),
        reason: reason(rejection),
    };
    Ok(rejections.iter().map(renumber).collect())
}

/// The result of one call, and what the guest was given.
pub(crate) struct Returned<'a> {
    pub shaped: consuming::Shaped,
    pub input: &'a Input<'a>,
    pub partition: &'a str,
    pub range: Range<usize>,
    pub allowance: Allowance,
    pub limits: Limits,
    /// When the call returned. Writing its records gets as long as the call did.
    pub returned_at: Instant,
}

impl Returned<'_> {
    pub fn check(self, routing: &Routing, effects: Effects) -> Result<Shaped, Fault> {
        let (returned, range, events) = (&self.shaped, &self.range, self.input.events);
        if returned.verdicts.len() != range.len() {
            return Err(Fault::contract(format!(
                "it gave {} verdicts for {} events",
                returned.verdicts.len(),
                range.len()
            )));
        }
        if returned.selections.len() != routing.selected.len() {
            return Err(Fault::contract("its selections do not match the pipeline's targets"));
        }
        let committed = |number| events.rows.iter().rposition(|row| row.sequence_number() <= number);
        let mut shaped = Shaped {
            range: range.clone(),
            outputs: Vec::new(),
            rejections: check_rejections(&returned.rejections, range)?,
            dropped: returned.verdicts.iter().filter(|verdict| **verdict == Verdict::Dropped).count(),
            repaired: (returned.repaired as usize).min(range.len()),
            commit: effects.commit.and_then(committed).map(|index| range.start + index),
        };
        // What the output shows of each event, to hold its verdict against.
        let mut shown = vec![Verdict::Dropped; range.len()];
        for send in effects.sends {
            show(&mut shown, send.events.iter().map(|event| event.origin))?;
            let (label, mut sends) = (send.connection.clone(), send.encode(Some(events))?);
            sends.renumber(|origin| origin + range.start as u32);
            shaped.outputs.extend((!sends.is_empty()).then(|| Output::of_sends(&label, sends)));
        }
        let plain = routing.plain.iter().map(|target| (target, &returned.records, None));
        let selected = routing.selected.iter().zip(&returned.selections);
        let selected = selected.filter_map(|(target, chosen)| {
            Some((target.as_ref()?, &chosen.records, Some(&*chosen.rendered)))
        });
        for (target, records, rendered) in plain.chain(selected) {
            show(&mut shown, records.iter().map(|record| record.event))?;
            self.encode(&mut shaped, routing, target, records, rendered)?;
        }
        self.check_verdicts(routing, shown)?;
        shaped.rejections.sort_by_key(|rejection| rejection.index);
        Ok(shaped)
    }

    fn check_verdicts(&self, routing: &Routing, mut shown: Vec<Verdict>) -> Result<(), Fault> {
        for rejection in &self.shaped.rejections {
            if let Some(name) = rejection
                .destination
                .as_ref()
                .filter(|name| routing.targets().all(|target| target.name != **name))
            {
                return Err(Fault::contract(format!(
                    "it named the destination {name:.100?}, which it was not granted"
                )));
            }
            let is_partial = rejection.destination.is_some() || rejection.record_index.is_some();
            match shown.get_mut(rejection.index as usize) {
                Some(Verdict::Emitted) if is_partial => {}
                Some(verdict @ (Verdict::Dropped | Verdict::Rejected)) => *verdict = Verdict::Rejected,
                _ => return Err(Fault::contract("it both rejected and emitted an event")),
            }
        }
        if shown != self.shaped.verdicts {
            return Err(Fault::contract(
                "an event has no verdict, or one that its records and rejections do not bear out",
            ));
        }
        Ok(())
    }

    /// Adds the output of `target`. `rendered` is that of its selection, if it has one.
    fn encode(
        &self,
        shaped: &mut Shaped,
        routing: &Routing,
        target: &Target,
        records: &[ShapedRecord],
        rendered: Option<&[types::Span]>,
    ) -> Result<(), Fault> {
        let bad_range = || Fault::contract("the ranges of its records do not match their buffer");
        let (data, texts) = (&self.shaped.data, rendered.unwrap_or_default());
        if texts.len() != records.len() * target.templates
            || texts.iter().any(|text| span(*text).get(data).is_none())
        {
            return Err(bad_range());
        }
        let room = self.allowance.output_bytes.saturating_sub(shaped.weight());
        let mut encoder =
            Encoder::new(&target.encoding, self.input, self.partition, self.range.start, records.len());
        let may_be_rejected = rendered.is_none() && !self.shaped.rejections.is_empty();
        let (mut texts, mut failed) = (texts.chunks(target.templates.max(1)), None);
        // Where the records of the present event begin.
        let mut first = 0;
        for (position, record) in records.iter().enumerate() {
            if position % CLOCK_INTERVAL == CLOCK_INTERVAL - 1
                && self.returned_at.elapsed() > self.allowance.time
            {
                return Err(Fault::limit("running time", "call_timeout_ms", self.limits.call_timeout_ms));
            }
            let texts = texts.next().unwrap_or_default().iter().map(|text| span(*text).of(data));
            if may_be_rejected && records.get(first).is_some_and(|first| first.event != record.event) {
                first = position;
            }
            if failed == Some(record.event)
                || may_be_rejected && self.is_rejected(record.event, position - first, target)
            {
                continue;
            }
            let checked = Record {
                event: record.event as usize,
                body: span(record.body).get(data).ok_or_else(bad_range)?,
                metadata: span(record.metadata).get(data).ok_or_else(bad_range)?,
                format: match record.format {
                    consuming::BodyFormat::Json => BodyFormat::Json,
                    consuming::BodyFormat::Text => BodyFormat::Text,
                    consuming::BodyFormat::Base64 => BodyFormat::Base64,
                },
                is_changed: record.is_changed,
            };
            if let Err(problem) = encoder.push(checked, texts) {
                failed = Some(record.event);
                let destination =
                    (routing.plain.len() + routing.selected.len() > 1).then(|| target.name.clone());
                let reason = Reason::private(problem, "a record could not be written");
                shaped.rejections.push(Rejection {
                    index: self.range.start + checked.event,
                    destination,
                    reason,
                });
            }
            // Many small records, or many that share a span, can take far more than the guest returned.
            if encoder.weight() > room {
                return Err(Fault::limit("output", "output_mb", self.limits.output_mb));
            }
        }
        let output = Output {
            partial_routing: target.partial_routing.clone(),
            ..Output::new(&target.name, encoder.finish())
        };
        shaped
            .outputs
            .extend(Some(output).filter(|output| routing.is_for_caller || !output.records.is_empty()));
        Ok(())
    }

    /// Whether the guest rejected this record of `event` for `target`.
    fn is_rejected(&self, event: u32, record: usize, target: &Target) -> bool {
        let rejections = &self.shaped.rejections;
        let of_event =
            rejections.iter().skip(rejections.partition_point(|rejection| rejection.index < event));
        of_event.take_while(|rejection| rejection.index == event).any(|rejection| {
            rejection.record_index.is_none_or(|index| index as usize == record)
                && rejection.destination.as_ref().is_none_or(|name| *name == target.name)
        })
    }
}

/// Marks `events` as emitted.
fn show(shown: &mut [Verdict], events: impl Iterator<Item = u32>) -> Result<(), Fault> {
    let mut previous = 0;
    for event in events {
        let verdict = shown.get_mut(event as usize).filter(|_| event >= previous);
        *verdict.ok_or_else(|| Fault::contract("a record's event is out of order or outside the batch"))? =
            Verdict::Emitted;
        previous = event;
    }
    Ok(())
}
