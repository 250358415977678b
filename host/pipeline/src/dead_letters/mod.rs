//! Lists a pipeline's dead letters, removes them, or delivers them again.

mod replay;
mod reshape;

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_host::store::{Access, DeadLetter};
use hubcap_host::{Connector, Error, EventBatch, Source};

pub use self::replay::{Replayed, replay};

/// Which letters are meant. A letter must meet every condition that is set, so the default means all.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Of any of these partitions.
    pub partitions: Vec<String>,
    /// Refused by this destination.
    pub destination: Option<String>,
    /// Of an event that was enqueued at or after this time.
    pub since: Option<jiff::Timestamp>,
    /// With this text in its reason, in any letter case.
    pub reason: Option<String>,
}

impl Selection {
    fn has(&self, letter: &DeadLetter) -> bool {
        let is_in_reason = |text: &String| letter.reason.to_lowercase().contains(&text.to_lowercase());
        (self.partitions.is_empty() || self.partitions.contains(&letter.partition))
            && (self.destination.is_none() || self.destination == letter.target)
            && self.since.is_none_or(|since| letter.enqueued_time >= since.as_millisecond())
            && self.reason.as_ref().is_none_or(is_in_reason)
    }
}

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

/// Gives each selected letter to `visit`, by partition and in order, until it returns false.
pub async fn list(
    connector: &Connector,
    source: &Source,
    selection: &Selection,
    mut visit: impl FnMut(Listed) -> bool,
) -> Result<(), Error> {
    let store = connector.store(source, Access::Inspect).await?;
    connector
        .warn_of_hidden_dead_letters(source, &*store, &connector.unclaimed(source, None, None).await?)
        .await?;
    for group in store.dead_letter_groups().await? {
        let mut selected =
            store.dead_letters(&group).await?.into_iter().filter(|letter| selection.has(letter));
        if !selected.all(|letter| visit(listed(source, letter))) {
            break;
        }
    }
    Ok(())
}

/// Deletes the selected letters for good, and says how many there were.
pub async fn purge(connector: &Connector, source: &Source, selection: &Selection) -> Result<usize, Error> {
    let (store, mut purged) = (connector.store(source, Access::Inspect).await?, 0);
    for group in store.dead_letter_groups().await? {
        let mut letters = store.dead_letters(&group).await?;
        let count = letters.extract_if(.., |letter| selection.has(letter)).count();
        if count > 0 {
            store.replace_dead_letters(&group, &letters).await?;
        }
        purged += count;
    }
    Ok(purged)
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
