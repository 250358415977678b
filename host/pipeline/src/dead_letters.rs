//! Lists a pipeline's dead letters, and delivers them again.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_host::processor::{Destinations, PartitionContext, Refusal, deliver_once};
use hubcap_host::settings::Settings;
use hubcap_host::store::{Access, DeadLetter};
use hubcap_host::{Connector, Error, EventBatch, Reason, Shaped, Source};

use crate::destinations::OpenDestinations;

/// A dead letter, for a person to read.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// The pipeline.
    pub pipeline: String,
    /// The hub, if the pipeline has `event_hubs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_hub: Option<String>,
    /// The event's partition.
    pub partition_id: String,
    /// The event's sequence number.
    pub sequence_number: i64,
    /// The event's offset.
    pub offset: String,
    /// When the hub stored the event.
    pub enqueued_time: Option<jiff::Timestamp>,
    /// The key that it was routed by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition_key: Option<String>,
    /// The one destination that refused it. Without one, none got it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// The indexes of the records that failed, if the event's others were delivered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_records: Option<BTreeSet<u32>>,
    /// Why it was not delivered.
    pub reason: String,
    /// The original body, if it is UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// The original body, if it is not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_base64: Option<String>,
}

/// What a replay did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Replayed {
    /// Letters that went through, and were removed.
    pub replayed: usize,
    /// Letters whose event the pipeline now drops, and which were removed.
    pub dropped: usize,
    /// Letters that failed again, and were kept with their new reason.
    pub remaining: usize,
}

/// Gives each dead letter to `visit`, by partition and in order, until it returns false.
pub async fn list(
    connector: &Connector,
    source: &Source,
    mut visit: impl FnMut(Listed) -> bool,
) -> Result<(), Error> {
    let store = connector.store(source, Access::Inspect).await?;
    connector
        .warn_of_hidden_dead_letters(source, &*store, &connector.unclaimed(source, None, None).await?)
        .await?;
    for group in store.dead_letter_groups().await? {
        if !store.dead_letters(&group).await?.into_iter().all(|letter| visit(listed(source, letter))) {
            break;
        }
    }
    Ok(())
}

fn listed(source: &Source, letter: DeadLetter) -> Listed {
    let events = EventBatch::from_messages([letter.message.as_slice()]);
    let bytes = events.get(0).map(|event| event.body()).unwrap_or_default();
    let body = str::from_utf8(bytes).ok().map(str::to_owned);
    Listed {
        pipeline: source.name().to_owned(),
        event_hub: source.hub().map(str::to_owned),
        failed_records: letter.failed.map(|failed| failed.indexes),
        partition_id: letter.partition,
        sequence_number: letter.sequence_number,
        offset: letter.offset,
        enqueued_time: jiff::Timestamp::from_millisecond(letter.enqueued_time).ok(),
        partition_key: events.get(0).and_then(|event| event.partition_key()).map(str::to_owned),
        destination: letter.target,
        reason: letter.reason,
        body_base64: body.is_none().then(|| BASE64_STANDARD.encode(bytes)),
        body,
    }
}

/// Puts each letter through the pipeline as it is configured now. A letter is removed only once it is
/// delivered, and one that a single destination refused goes to that one alone.
///
/// Of an event that was delivered in part, only the failed records go, unless `is_whole`.
pub async fn replay(connector: &Connector, source: &Source, is_whole: bool) -> Result<Replayed, Error> {
    let store = connector.store(source, Access::Inspect).await?;
    let (opened, pipeline) = (OpenDestinations::new(connector), source.name());
    opened.open_for(&connector.running(), pipeline).await?;
    let destinations = opened.of(pipeline);
    let mut outcome = Replayed::default();
    for group in store.dead_letter_groups().await? {
        let (mut letters, mut remaining) = (store.dead_letters(&group).await?, Vec::new());
        letters.iter_mut().filter(|_| is_whole).for_each(|letter| letter.failed = None);
        let is_alike = |a: &DeadLetter, b: &DeadLetter| {
            (&a.target, a.hub_created_at) == (&b.target, b.hub_created_at)
                && a.failed.is_none()
                && b.failed.is_none()
        };
        for alike in letters.chunk_by(is_alike) {
            let Delivered { kept, dropped } = deliver(connector, source, &*destinations, alike).await?;
            let failed = kept.chunk_by(|a, b| a.sequence_number == b.sequence_number).count();
            outcome.replayed += alike.len().saturating_sub(failed + dropped);
            outcome.dropped += dropped;
            remaining.extend(kept);
        }
        store.replace_dead_letters(&group, &remaining).await?;

        outcome.remaining += remaining.len();
    }
    Ok(outcome)
}

#[derive(Default)]
struct Delivered {
    kept: Vec<DeadLetter>,
    dropped: usize,
}

const RENUMBERED: &str = "the settings that decode or split this event have changed, so its failed records cannot be told \
    from the others; to send every record again, replay with --whole. It was stored because ";

/// All of `letters` have the same partition, hub and target. One with failed records comes alone.
async fn deliver(
    connector: &Connector,
    source: &Source,
    destinations: &dyn Destinations,
    letters: &[DeadLetter],
) -> Result<Delivered, Error> {
    let Some(DeadLetter { partition, hub_created_at, target, failed, .. }) = letters.first().cloned() else {
        return Ok(Delivered::default());
    };
    if failed.as_ref().is_some_and(|failed| failed.numbering != connector.record_numbering(source)) {
        let explain = |letter: &DeadLetter| DeadLetter {
            reason: format!("{RENUMBERED}{}", letter.reason.trim_start_matches(RENUMBERED)),
            ..letter.clone()
        };
        return Ok(Delivered { kept: letters.iter().map(explain).collect(), dropped: 0 });
    }
    let only_records = Vec::from_iter(failed.iter().flat_map(|failed| &failed.indexes).copied());
    let mut events = EventBatch::from_messages(letters.iter().map(|letter| letter.message.as_slice()));
    events
        .rows_mut()
        .iter_mut()
        .zip(letters)
        .for_each(|(row, letter)| row.set_sequence_number(letter.sequence_number));
    let events = Arc::new(events);
    let context = PartitionContext {
        scope: connector.reading(source)?.scope,
        partition,
        hub_created_at,
        reset_at: None,
        read_from: None,
        is_replay: true,
    };
    let (mut refusals, mut dropped) = (Vec::new(), 0);
    let mut parts = connector.shape_records(source, &context.partition, &events, &only_records).await?;
    for shaped in &mut parts {
        match &target {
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
    refusals.extend(deliver_once(&context, destinations.current(), &events, parts).await?);
    // Whatever fails now, the event's other records were delivered.
    refusals
        .iter_mut()
        .filter(|refusal| refusal.failed.is_none())
        .for_each(|refusal| refusal.failed = failed.clone());
    Ok(Delivered { kept: context.dead_letters(&events, refusals), dropped })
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
