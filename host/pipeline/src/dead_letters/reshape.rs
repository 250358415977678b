//! Shapes dead letters as the pipeline now would, and keeps only the records that are still owed.

use std::collections::BTreeSet;
use std::sync::Arc;

use hubcap_host::processor::{PartitionContext, Refusal};
use hubcap_host::settings::Settings;
use hubcap_host::store::{DeadLetter, FailedRecords};
use hubcap_host::{Connector, Error, EventBatch, Reason, Shaped, Source};

use super::Replayed;

const RENUMBERED: &str = "the settings that decode or split this event have changed, so its failed records cannot be told \
    from the others; to send every record again, replay with --whole. It was stored because ";

/// Letters that are ready to be delivered.
pub(super) struct Reshaped {
    pub context: PartitionContext,
    events: Arc<EventBatch>,
    parts: Vec<Shaped>,
    /// The records that are owed, if not all.
    failed: Option<FailedRecords>,
    is_renumbered: bool,
    refusals: Vec<Refusal>,
    dropped: usize,
}

/// All of `letters` have the partition, hub and target of `first`. One that owes only some records comes alone.
pub(super) async fn reshape(
    connector: &Connector,
    source: &Source,
    first: &DeadLetter,
    letters: &[DeadLetter],
    is_whole: bool,
) -> Result<Reshaped, Error> {
    let failed = first.failed.clone().filter(|_| !is_whole);
    let only_records = Vec::from_iter(failed.iter().flat_map(|failed| &failed.indexes).copied());
    let mut events = EventBatch::from_messages(letters.iter().map(|letter| letter.message.as_slice()));
    events
        .rows_mut()
        .iter_mut()
        .zip(letters)
        .for_each(|(row, letter)| row.set_sequence_number(letter.sequence_number));
    let context = PartitionContext {
        scope: connector.reading(source)?.scope,
        partition: first.partition.clone(),
        hub_created_at: first.hub_created_at,
        is_replay: true,
        ..PartitionContext::default()
    };
    let is_renumbered =
        failed.as_ref().is_some_and(|failed| failed.numbering != connector.record_numbering(source));
    let (mut parts, mut refusals, mut dropped) = (Vec::new(), Vec::new(), 0);
    if !is_renumbered {
        parts = connector.shape_records(source, &context.partition, &events, &only_records).await?;
    }
    for shaped in &mut parts {
        match &first.target {
            Some(target) => {
                let (refused, filtered) =
                    narrow(shaped, target, letters, has_own_filter(&connector.settings(), source, target));
                refusals.extend(refused);
                dropped += filtered;
            }
            None => {
                // `raw_to` had these events when they were first read.
                shaped.outputs.retain(|output| !output.is_raw);
                let unrouted = unsent(shaped).into_iter().skip(shaped.dropped);
                let reason = Reason::new("the pipeline no longer has a destination for shaped records", None);
                refusals.extend(unrouted.map(|event| Refusal::of(event, reason.clone())));
                refusals.extend(shaped.refusals());
                dropped += shaped.dropped;
            }
        }
        shaped.rejections.clear();
    }
    Ok(Reshaped { context, events: Arc::new(events), parts, failed, is_renumbered, refusals, dropped })
}

impl Reshaped {
    /// The size of its records.
    pub fn bytes(&self) -> usize {
        self.parts.iter().flat_map(|part| &part.outputs).map(|output| output.records.data().len()).sum()
    }

    pub fn take_batch(&mut self) -> (Arc<EventBatch>, Vec<Shaped>) {
        (self.events.clone(), std::mem::take(&mut self.parts))
    }

    /// Counts its `letters` in `outcome` once destinations have `refused` some, and gives those to keep.
    pub fn settle(
        mut self,
        mut letters: Vec<DeadLetter>,
        refused: Vec<Refusal>,
        outcome: &mut Replayed,
    ) -> Vec<DeadLetter> {
        if self.is_renumbered {
            for letter in &mut letters {
                letter.reason = format!("{RENUMBERED}{}", letter.reason.trim_start_matches(RENUMBERED));
            }
            outcome.remaining += letters.len();
            return letters;
        }
        self.refusals.extend(refused);
        // Whatever fails now, the event's other records were delivered.
        for refusal in self.refusals.iter_mut().filter(|refusal| refusal.failed.is_none()) {
            refusal.failed.clone_from(&self.failed);
        }
        let kept = self.context.dead_letters(&self.events, self.refusals);
        let failed = kept.chunk_by(|a, b| a.sequence_number == b.sequence_number).count();
        outcome.replayed += letters.len().saturating_sub(failed + self.dropped);
        outcome.dropped += self.dropped;
        outcome.remaining += kept.len();
        kept
    }
}

/// Whether `target` is offered every record, and drops some by a filter in its own transforms.
fn has_own_filter(settings: &Settings, source: &Source, target: &str) -> bool {
    let transforms =
        settings.destinations.get(target).map_or(&[][..], |destination| destination.transforms());
    settings
        .pipelines
        .get(source.name())
        .is_some_and(|pipeline| pipeline.to.names().iter().any(|name| name == target))
        && transforms
            .iter()
            .any(|name| settings.transforms.get(name).is_some_and(|transform| transform.filter.is_some()))
}

/// Keeps only what goes to `target`, and refuses each event of which less does than before.
/// If it `has_filter`, an event of which nothing is left is dropped instead, and those are counted.
fn narrow(
    shaped: &mut Shaped,
    target: &str,
    letters: &[DeadLetter],
    has_filter: bool,
) -> (Vec<Refusal>, usize) {
    shaped.outputs.retain(|output| output.target == target);
    if shaped.outputs.iter().any(|output| output.is_raw) {
        return (Vec::new(), 0);
    }
    shaped.rejections.retain(|rejection| rejection.destination.as_ref().is_none_or(|only| only == target));
    let (mut refusals, unsent) = (shaped.refusals(), unsent(shaped));
    // A letter does not say which record was refused, so a replay that has fewer may have left that one out.
    let count = |event| shaped.outputs.iter().map(|output| output.records.count_for(event)).sum::<usize>();
    let is_rejected = |event| shaped.rejections.iter().any(|rejection| rejection.index == event);
    let unrouted =
        |part: &str| format!("the pipeline no longer sends {part} to '{target}', which refused it");
    let (whole, part) = (unrouted("this event"), unrouted("every record of this event"));
    for (event, letter) in
        letters.iter().enumerate().take(shaped.range.end).skip(shaped.range.start).filter(|_| !has_filter)
    {
        let earlier = [&whole, &part]
            .iter()
            .fold(&*letter.reason, |reason, said| reason.trim_start_matches(&format!("{said}: ")));
        if unsent.contains(&event) {
            refusals.push(Refusal::of(event, Reason::new(&whole, Some(earlier))));
        } else if Some(count(event)) < letter.records && !is_rejected(event) {
            refusals.push(Refusal::of(event, Reason::new(&part, Some(earlier))));
        }
    }
    for refusal in &mut refusals {
        refusal.target = Some(target.to_owned());
        refusal.records = letters.get(refusal.event).and_then(|letter| letter.records);
    }
    (refusals, if has_filter { unsent.len() } else { 0 })
}

/// The events that have neither a record nor a rejection.
fn unsent(shaped: &Shaped) -> BTreeSet<usize> {
    let mut unsent = BTreeSet::from_iter(shaped.range.clone());
    let written = shaped.outputs.iter().flat_map(|output| output.records.iter()).map(|(event, _)| event);
    for event in written.chain(shaped.rejections.iter().map(|rejection| rejection.index)) {
        unsent.remove(&event);
    }
    unsent
}
