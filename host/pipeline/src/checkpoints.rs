//! Shows, resets and imports a pipeline's checkpoints.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hubcap_host::settings::StoreKind;
use hubcap_host::store::{Access, Advance, Checkpoint, Ownership, Store, legacy};
use hubcap_host::{Connector, Error, Hub, Reading, Source, StartPosition};

/// One partition of one pipeline.
#[derive(Clone, Debug, serde::Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    /// The pipeline.
    pub pipeline: String,
    /// The hub, if the pipeline has `event_hubs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event_hub: Option<String>,
    /// The partition.
    pub partition_id: String,
    /// The last event that the checkpoint has passed.
    pub sequence_number: Option<i64>,
    /// That event's offset.
    pub offset: Option<String>,
    /// Who reads the partition now.
    pub owner: Option<String>,
    /// The newest event in the hub.
    pub last_enqueued_sequence_number: i64,
    /// How many events lie beyond the checkpoint. Unknown without one, or for one of an earlier hub.
    pub lag: Option<u64>,
}

/// The position, owner and lag of each partition.
pub async fn show(connector: &Connector, source: &Source) -> Result<Vec<Row>, Error> {
    let (hub, store) = (connector.reading(source)?.hub, connector.store(source, Access::Inspect).await?);
    let (checkpoints, owners) = (store.checkpoints().await?, active_owners(&*store, &hub).await?);
    let info = hub.client.hub_info().await?;
    let rows = hub.client.partitions(&info).await?.into_iter().map(|partition| {
        let checkpoint = checkpoints.get(&partition.id).cloned().unwrap_or_default();
        let is_same_hub = !checkpoint.predates(info.created_at);
        let last = partition.last_sequence_number;
        let lag =
            |done: i64| last.saturating_sub(done.max(partition.beginning_sequence_number - 1)).max(0) as u64;
        Row {
            pipeline: source.name().to_owned(),
            event_hub: source.hub().map(str::to_owned),
            owner: owners
                .iter()
                .find(|record| record.partition == partition.id)
                .map(|record| record.owner.clone()),
            lag: if partition.is_empty {
                Some(0)
            } else {
                checkpoint.sequence_number.filter(|_| is_same_hub).map(lag)
            },
            partition_id: partition.id,
            sequence_number: checkpoint.sequence_number,
            offset: checkpoint.offset,
            last_enqueued_sequence_number: last,
        }
    });
    Ok(rows.collect())
}

/// Moves the checkpoints of `partitions`, or of all if none is named. Refused while any of them is owned.
pub async fn reset(
    connector: &Connector,
    source: &Source,
    to: StartPosition,
    partitions: &[String],
) -> Result<(), Error> {
    let Reading { hub, scope, .. } = connector.reading(source)?;
    let mut ids = hub.client.hub_info().await?.partition_ids;
    if let Some(id) = partitions.iter().find(|id| !ids.contains(id)) {
        return Err(Error::invalid(format!("hub '{}' has no partition '{id}'", scope.hub)));
    }
    ids.retain(|id| partitions.is_empty() || partitions.contains(id));
    let store = open_unowned(connector, source, &hub, &ids).await?;
    let stored = store.checkpoints().await.unwrap_or_default();
    let mut moves = Vec::new();
    for id in &ids {
        // It must rise, even if this machine's clock is behind the one that last reset it.
        let after_last = stored.get(id).and_then(|checkpoint| checkpoint.reset_at).map(|time| time + 1);
        let reset_at = Some(jiff::Timestamp::now().as_millisecond()).max(after_last);
        moves.push((
            id,
            Checkpoint { reset_at, ..hubcap_host::checkpoint_at(&hub, &scope.group, id, to).await? },
        ));
    }
    for (id, checkpoint) in moves {
        store.reset(id, &checkpoint).await?;
    }
    Ok(())
}

/// Takes over the checkpoints that an EventProcessorHost left, and says how many. None moves backwards.
pub async fn import(
    connector: &Connector,
    source: &Source,
    container: Option<&str>,
    prefix: Option<&str>,
) -> Result<usize, Error> {
    let Reading { hub, scope, .. } = connector.reading(source)?;
    let found = legacy::read(&hub.settings, &scope, &hub.client.options().network, container, prefix).await?;
    // Once written again it would look new, and reading would skip that many events of the present hub.
    let created_at = hub.client.hub_info().await?.created_at;
    if let Some((id, _)) = found.iter().find(|(_, checkpoint)| checkpoint.predates(created_at)) {
        return Err(Error::refused(format!(
            "the old checkpoint of partition {id} was written before hub '{}' was created, so nothing was imported",
            scope.hub
        )));
    }
    let store = open_unowned(connector, source, &hub, &found.keys().cloned().collect::<Vec<_>>()).await?;
    let mut imported = 0;
    for (id, checkpoint) in &found {
        match store.advance(id, checkpoint).await? {
            Advance::Written => imported += 1,
            Advance::Behind(_) => {
                tracing::warn!(partition = id, "kept the present checkpoint, which is further on")
            }
        }
    }
    Ok(imported)
}

pub(crate) async fn open_unowned(
    connector: &Connector,
    source: &Source,
    hub: &Hub,
    ids: &[String],
) -> Result<Arc<dyn Store>, Error> {
    if hub.settings.checkpoint.store == StoreKind::Memory {
        return Err(Error::invalid("the memory store keeps no checkpoints between runs"));
    }
    let store = connector.store(source, Access::Exclusive).await?;
    match active_owners(&*store, hub).await?.into_iter().find(|record| ids.contains(&record.partition)) {
        Some(Ownership { partition, owner, .. }) => Err(Error::refused(format!(
            "partition {partition} is owned by {owner}; stop that consumer first"
        ))),
        None => Ok(store),
    }
}

async fn active_owners(store: &dyn Store, hub: &Hub) -> Result<Vec<Ownership>, Error> {
    let expiry =
        Duration::try_from_secs_f64(hub.settings.checkpoint.ownership_expiry_secs).unwrap_or(Duration::MAX);
    let mut records = store.ownership().await?;
    records.retain(|record| record.is_active(SystemTime::now(), expiry));
    Ok(records)
}
