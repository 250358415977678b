//! Checks everything that a `consume` call returns, and has it written for each destination.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;
use std::time::Instant;

use hubcap_bindings::consuming::{self, ShapedRecord, Verdict};
use hubcap_bindings::types;
use hubcap_config::Limits;
use hubcap_error::{Fault, Reason};
use hubcap_processor::{Output, Rejection, Shaped};
use hubcap_records::{BodyFormat, Encoder, Input, Origin, Record};
use hubcap_store::FailedRecords;

use crate::ctx::Effects;
use crate::guest_text::reason;
use crate::instance::Allowance;
use crate::routing::{Routing, Target};
use crate::staged::span;

/// How many records are written between two looks at the clock.
const CLOCK_INTERVAL: usize = 256;

/// Checks that a guest's rejections are in order and within `range`, and numbers them from the batch's start.
/// Those of one event's records for one destination become one. `numbering` is that of the records.
pub(crate) fn check_rejections(
    rejections: &[types::Rejection],
    range: &Range<usize>,
    numbering: &str,
) -> Result<Vec<Rejection>, Fault> {
    let in_order = rejections.is_sorted_by_key(|rejection| rejection.index);
    if !in_order || rejections.last().is_some_and(|last| last.index as usize >= range.len()) {
        return Err(Fault::contract("its rejections are out of order or outside the batch"));
    }
    let mut merged = BTreeMap::new();
    for given in rejections {
        let failed = given
            .record_index
            .map(|index| FailedRecords { indexes: [index].into(), numbering: numbering.into() });
        let rejection = merged.entry((given.index, &given.destination)).or_insert_with(|| Rejection {
            index: range.start + given.index as usize,
            destination: given.destination.clone(),
            failed: failed.clone(),
            reason: reason(given),
        });
        rejection.failed = FailedRecords::union(rejection.failed.take(), failed.as_ref());
    }
    Ok(merged.into_values().collect())
}

/// The result of one call, and what the guest was given.
pub(crate) struct Returned<'a> {
    pub shaped: consuming::Shaped,
    pub input: &'a Input<'a>,
    pub origin: Origin<'a>,
    /// The only records that were asked for, if not all were.
    pub only_records: &'a [u32],
    /// What a rejection's `record-index` depends on.
    pub numbering: String,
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
            rejections: check_rejections(&returned.rejections, range, &self.numbering)?,
            dropped: returned.verdicts.iter().filter(|verdict| **verdict == Verdict::Dropped).count(),
            repaired: (returned.repaired as usize).min(range.len()),
            untimed: returned.untimed as usize,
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
            Encoder::new(&target.encoding, self.input, self.origin, self.range.start, records.len());
        let rejected = if rendered.is_none() { self.rejected_for(target) } else { HashSet::new() };
        let (mut texts, mut failed) = (texts.chunks(target.templates.max(1)), None);

        for (position, record) in records.iter().enumerate() {
            if position % CLOCK_INTERVAL == CLOCK_INTERVAL - 1
                && self.returned_at.elapsed() > self.allowance.time
            {
                return Err(Fault::limit("running time", "call_timeout_ms", self.limits.call_timeout_ms));
            }
            let texts = texts.next().unwrap_or_default().iter().map(|text| span(*text).of(data));
            let is_rejected =
                || [None, Some(record.index)].iter().any(|index| rejected.contains(&(record.event, *index)));
            let is_unwanted =
                !self.only_records.is_empty() && self.only_records.binary_search(&record.index).is_err();
            if failed == Some(record.event) || is_unwanted || !rejected.is_empty() && is_rejected() {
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
                part: record.is_part.then_some(record.index),
            };
            if let Err(problem) = encoder.push(checked, texts) {
                failed = Some(record.event);
                let destination =
                    (routing.plain.len() + routing.selected.len() > 1).then(|| target.name.clone());
                let reason = Reason::private(problem, "a record could not be written");
                shaped.rejections.push(Rejection {
                    index: self.range.start + checked.event,
                    destination,
                    failed: None,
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

    /// The events that the guest rejected for `target`, each with the index of a record if it rejected only that.
    fn rejected_for(&self, target: &Target) -> HashSet<(u32, Option<u32>)> {
        let applies = |rejection: &&types::Rejection| {
            rejection.destination.as_ref().is_none_or(|name| *name == target.name)
        };
        self.shaped
            .rejections
            .iter()
            .filter(applies)
            .map(|rejection| (rejection.index, rejection.record_index))
            .collect()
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
