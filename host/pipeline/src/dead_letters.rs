//! Lists a pipeline's dead letters, and delivers them again.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::try_join_all;
use hubcap_host::store::{Access, DeadLetter};
use hubcap_host::{Connector, Delivery, Error, EventBatch, Health, Place, Refusal, Sink, Source};

use crate::fan_out::{Destinations, FanOut, send_target};

/// A dead letter, for a person to read.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listed {
    /// The pipeline.
    pub pipeline: String,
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
    /// Letters that failed again, and were kept with their new reason.
    pub remaining: usize,
}

/// Gives each dead letter to `visit`, by partition and in order, until it returns false.
pub async fn list(
    connector: &Connector,
    pipeline: &str,
    mut visit: impl FnMut(Listed) -> bool,
) -> Result<(), Error> {
    let store = connector.store(&Source::Pipeline(pipeline.to_owned()), Access::Inspect).await?;
    for group in store.dead_letter_groups().await? {
        if !store.dead_letters(&group).await?.into_iter().all(|letter| visit(listed(pipeline, letter))) {
            break;
        }
    }
    Ok(())
}

fn listed(pipeline: &str, letter: DeadLetter) -> Listed {
    let events = EventBatch::from_messages([letter.message.as_slice()]);
    let bytes = events.get(0).map(|event| event.body()).unwrap_or_default();
    let body = str::from_utf8(bytes).ok().map(str::to_owned);
    Listed {
        pipeline: pipeline.to_owned(),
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
pub async fn replay(connector: &Connector, pipeline: &str) -> Result<Replayed, Error> {
    let source = Source::Pipeline(pipeline.to_owned());
    let store = connector.store(&source, Access::Inspect).await?;
    let sink = FanOut { destinations: Destinations::new(connector), pipeline: pipeline.to_owned() };
    sink.destinations.open_for(pipeline, &connector.settings()).await?;
    let mut outcome = Replayed::default();
    for group in store.dead_letter_groups().await? {
        let (letters, mut remaining) = (store.dead_letters(&group).await?, Vec::new());
        for alike in letters.chunk_by(|a, b| (&a.target, a.hub_created_at) == (&b.target, b.hub_created_at)) {
            remaining.extend(deliver(connector, &source, &sink, alike).await?);
        }
        store.replace_dead_letters(&group, &remaining).await?;
        outcome.replayed += letters.len().saturating_sub(remaining.len());
        outcome.remaining += remaining.len();
    }
    Ok(outcome)
}

/// Returns the letters that failed again. All of `letters` have the same partition, hub and target.
async fn deliver(
    connector: &Connector,
    source: &Source,
    sink: &FanOut,
    letters: &[DeadLetter],
) -> Result<Vec<DeadLetter>, Error> {
    let Some(DeadLetter { partition, hub_created_at, target, .. }) = letters.first().cloned() else {
        return Ok(Vec::new());
    };
    let mut events = EventBatch::from_messages(letters.iter().map(|letter| letter.message.as_slice()));
    events
        .rows_mut()
        .iter_mut()
        .zip(letters)
        .for_each(|(row, letter)| row.set_sequence_number(letter.sequence_number));
    let events = Arc::new(events);
    let place = Place {
        scope: connector.scope(source)?.1,
        partition,
        hub_created_at,
        reset_at: None,
        is_replay: true,
    };
    if target.as_ref().is_some_and(|target| !is_target(connector, &sink.pipeline, target)) {
        tracing::warn!(
            destination = target,
            "keeping dead letters of a destination that the pipeline no longer has"
        );
        return Ok(letters.to_vec());
    }

    let health = Health::default();
    let mut writers = sink.open(place.clone(), health.clone());
    let (mut refusals, mut confirmations) = (Vec::new(), Vec::new());
    for mut shaped in connector.shape(source, &place.partition, &events).await? {
        refusals.extend(
            shaped.refusals().into_iter().map(|refusal| Refusal { target: target.clone(), ..refusal }),
        );
        shaped.lanes.retain(|lane| target.as_ref().is_none_or(|only| *only == lane.target));
        shaped.sends.retain(|(label, _)| target.as_ref().is_none_or(|only| *only == send_target(label)));
        confirmations.push(writers.deliver(Delivery { events: events.clone(), shaped }));
    }
    writers.flush();
    tokio::select! {
        confirmed = try_join_all(confirmations) => {
            refusals.extend(confirmed.map_err(|_| Error::Retry("a destination gave up; the letters are kept".into()))?.concat());
        }
        reason = health.until_paused() => return Err(Error::Paused(reason)),
    }
    Ok(place.dead_letters(&events, refusals))
}

fn is_target(connector: &Connector, pipeline: &str, target: &str) -> bool {
    let settings = connector.settings();
    let targets = settings.pipelines.get(pipeline).map(|pipeline| pipeline.targets()).unwrap_or_default();
    targets.into_iter().any(|name| match settings.functions.get(name).filter(|function| function.sends()) {
        Some(function) => settings
            .connection(function.common().connection.as_deref())
            .is_some_and(|(label, _)| send_target(label) == target),
        None => name == target,
    })
}
