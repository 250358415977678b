//! Where a partition with no checkpoint begins.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use hubcap_client::{HubInfo, PartitionInfo, Position};
use hubcap_store::{Checkpoint, Store};

use crate::{Error, Hub};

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
                Error::Invalid(format!(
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
    pub(super) fn partitions_to_position<'a>(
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

    /// `latest` was stored as checkpoints, so a partition without one was added later and is read whole.
    pub(super) fn without_checkpoint(self) -> Position {
        match self {
            Self::Earliest | Self::Latest => Position::Earliest,
            Self::Time(time) => Position::Time(time.as_millisecond()),
        }
    }
}

/// The oldest sequence number that can still be read, or the next to be written.
pub(super) fn first_available(partition: &PartitionInfo) -> i64 {
    if partition.is_empty { partition.last_sequence_number + 1 } else { partition.beginning_sequence_number }
}

/// The checkpoint after the last event of `partition`.
pub(super) fn end_of(partition: &PartitionInfo, hub: &HubInfo) -> Checkpoint {
    let mut checkpoint = Checkpoint::before_first(hub.created_at);
    checkpoint.sequence_number = Some(partition.last_sequence_number);
    if !partition.is_empty {
        checkpoint.offset = Some(partition.last_offset.clone());
    }
    checkpoint
}

/// Turns `latest` into checkpoints, once, so that no reconnect or restart moves it. Returns the partitions that it did this for.
pub(super) async fn pin_latest(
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

impl Hub {
    /// The checkpoint from which reading `partition` begins at `position`.
    ///
    /// For a time it reads one event as `group`, with no epoch.
    pub async fn checkpoint_at(
        &self,
        group: &str,
        partition: &str,
        position: StartPosition,
    ) -> Result<Checkpoint, Error> {
        let (hub, info) = tokio::try_join!(self.client.hub_info(), self.client.partition_info(partition))?;
        let before = |sequence_number: i64| Checkpoint {
            sequence_number: Some(sequence_number - 1),
            ..Checkpoint::before_first(hub.created_at)
        };
        let time = match position {
            StartPosition::Earliest => return Ok(before(first_available(&info))),
            StartPosition::Time(time)
                if !info.is_empty && info.last_enqueued_time >= Some(time.as_millisecond()) =>
            {
                time
            }
            _ => return Ok(end_of(&info, &hub)),
        };
        let (first, _) = self.first_event(group, partition, Position::Time(time.as_millisecond())).await?;
        if first <= first_available(&info) {
            return Ok(before(first));
        }
        // Microsoft's processors resume by offset, so the event before is read for its own.
        let from = if first < 2 { Position::Earliest } else { Position::AfterSequence(first - 2) };
        let (sequence_number, offset) = self.first_event(group, partition, from).await?;
        Ok(Checkpoint { offset: (sequence_number < first).then_some(offset), ..before(first) })
    }

    async fn first_event(
        &self,
        group: &str,
        partition: &str,
        from: Position,
    ) -> Result<(i64, String), Error> {
        let options = hubcap_client::ReceiveOptions {
            group: group.to_owned(),
            epoch: None,
            name: "hubcap-reset".into(),
            max_batch_size: 1,
            max_wait: std::time::Duration::ZERO,
            prefetch: 1,
            budget: hubcap_client::Budget::new(4 << 20),
        };
        let mut receiver = self.client.receiver(partition, &from, &options).await?;
        let patience = std::time::Duration::from_millis(self.settings.retry.request_timeout_ms);
        let batch = tokio::time::timeout(patience, receiver.next_batch()).await;
        receiver.close().await;
        let found = batch
            .ok()
            .transpose()?
            .and_then(|batch| batch.get(0).map(|event| (event.sequence_number(), event.offset().to_owned())));
        found
            .ok_or_else(|| Error::Retry(format!("partition {partition} delivered no event at that position")))
    }
}
