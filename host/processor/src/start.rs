//! Where a partition with no checkpoint begins.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use hubcap_client::{HubInfo, PartitionInfo, Position};
use hubcap_store::{Checkpoint, Store};

use hubcap_error::Error;

/// `earliest`, `latest` or a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartPosition {
    /// The oldest event kept.
    Earliest,
    /// The first event from now on.
    Latest,
    /// The first event stored at or after this time.
    Time(jiff::Timestamp),
}

impl std::str::FromStr for StartPosition {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.trim() {
            "earliest" => Ok(Self::Earliest),
            "latest" => Ok(Self::Latest),
            time => time.parse().map(Self::Time).map_err(|_| {
                Error::invalid(format!(
                    "{time:?} is not earliest, latest or a time such as 2027-01-02T10:05:00Z"
                ))
            }),
        }
    }
}

impl std::fmt::Display for StartPosition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Time(time) => time.fmt(f),
        }
    }
}

impl StartPosition {
    /// Those of `ids` that begin here, and not at a checkpoint.
    pub fn partitions_to_position<'a>(
        self,
        ids: &'a [String],
        stored: &BTreeMap<String, Checkpoint>,
    ) -> Vec<&'a String> {
        // The first partition is pinned last, so its checkpoint shows that none was left out.
        let is_pinned = self == Self::Latest
            && ids.first().is_some_and(|first| stored.contains_key(first))
            && stored.values().any(|checkpoint| checkpoint.hub_created_at.is_some());
        ids.iter().filter(|id| !is_pinned && !stored.contains_key(*id)).collect()
    }

    /// Whether `partition` has anything for a reader with no checkpoint.
    pub(crate) fn finds_events_in(self, partition: &PartitionInfo) -> bool {
        match self {
            Self::Time(time) if partition.last_enqueued_time < Some(time.as_millisecond()) => false,
            _ => !partition.is_empty,
        }
    }

    /// `latest` was stored as checkpoints, so a partition without one was added later and is read whole.
    pub(crate) fn without_checkpoint(self) -> Position {
        match self {
            Self::Earliest | Self::Latest => Position::Earliest,
            Self::Time(time) => Position::Time(time.as_millisecond()),
        }
    }
}

/// The oldest sequence number that can still be read, or the next to be written.
pub fn first_available(partition: &PartitionInfo) -> i64 {
    if partition.is_empty { partition.last_sequence_number + 1 } else { partition.beginning_sequence_number }
}

/// The checkpoint after the last event of `partition`.
pub fn end_of(partition: &PartitionInfo, hub: &HubInfo) -> Checkpoint {
    let mut checkpoint = Checkpoint::before_first(hub.created_at);
    (checkpoint.sequence_number, checkpoint.epoch) =
        (Some(partition.last_sequence_number), partition.last_epoch);
    if !partition.is_empty {
        checkpoint.offset = Some(partition.last_offset.clone());
    }
    checkpoint
}

/// Turns `latest` into checkpoints, once, so that no reconnect or restart moves it. Returns the partitions that it did this for.
pub(crate) async fn pin_latest(
    store: &dyn Store,
    hub: &HubInfo,
    partitions: &[PartitionInfo],
) -> Result<Vec<String>, Error> {
    let unpinned =
        StartPosition::Latest.partitions_to_position(&hub.partition_ids, &store.checkpoints().await?);
    let partitions: Vec<_> =
        partitions.iter().filter(|partition| unpinned.contains(&&partition.id)).collect();
    if let Some((first, rest)) = partitions.split_first() {
        for group in [rest, std::slice::from_ref(first)] {
            try_join_all(
                group
                    .iter()
                    .map(|partition| async { store.create(&partition.id, &end_of(partition, hub)).await }),
            )
            .await?;
        }
    }
    Ok(partitions.iter().map(|partition| partition.id.clone()).collect())
}
