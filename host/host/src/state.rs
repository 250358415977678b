//! Finds the checkpoints and dead letters of a source, and those that were left behind under another name.

use std::sync::Arc;

use hubcap_client::HubInfo;
use hubcap_settings::StoreKind;
use hubcap_store::{Access, Owner, Sets, Store, Unclaimed};
use serde_json::json;

use hubcap_processor::{StoreOpener, first_available};

use crate::{Connector, ConsumeOptions, Error, Reading, Source, StartPosition, checkpoint_at};

/// Opens the store of a consumer that is starting.
pub(crate) struct StateOpener {
    pub connector: Connector,
    pub source: Arc<Source>,
    pub options: ConsumeOptions,
}

#[async_trait::async_trait]
impl StoreOpener for StateOpener {
    async fn open(&self, info: &HubInfo) -> Result<Arc<dyn Store>, Error> {
        if self.options.is_detached() {
            return Ok(hubcap_store::scratch());
        }
        let (reading, sets) =
            (self.connector.reading(&self.source)?, self.connector.sets(&self.source, None).await?);
        let store = open(&reading, &sets, info.created_at, Access::Exclusive).await?;
        let unclaimed = sets.unclaimed(info.created_at, is_blob(&reading));
        self.connector.warn_of_hidden_dead_letters(&self.source, &*store, &unclaimed).await?;
        check_start(&reading, self.source.hub().is_some(), &*store, info, &unclaimed).await?;
        Ok(store)
    }

    async fn open_dead_letters(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        match self.options.backfill {
            Some(_) => self.connector.store(&self.source, Access::Inspect).await.map(Some),
            None => Ok(None),
        }
    }
}

async fn open(
    reading: &Reading,
    sets: &Sets,
    created_at: Option<i64>,
    access: Access,
) -> Result<Arc<dyn Store>, Error> {
    let Reading { hub, scope, .. } = reading;
    hubcap_store::open(&hub.settings, scope, sets.own(created_at), &hub.client.options().network, access)
        .await
}

fn is_blob(reading: &Reading) -> bool {
    reading.hub.settings.checkpoint.store == StoreKind::Blob
}

impl Connector {
    /// Opens the checkpoints and dead letters of `source`.
    pub async fn store(&self, source: &Source, access: Access) -> Result<Arc<dyn Store>, Error> {
        let (reading, sets) = (self.reading(source)?, self.sets(source, None).await?);
        let needs_hub = sets.needs_hub() && !is_blob(&reading);
        let created_at = if needs_hub { reading.hub.client.hub_info().await?.created_at } else { None };
        open(&reading, &sets, created_at, access).await
    }

    /// The sets in the state folder that are for the hub and group of `source`, and that no pipeline has.
    /// That of `former` counts even if the configuration still names it. Sets with no record of their hub are
    /// known by `hub_created_at`.
    pub async fn unclaimed(
        &self,
        source: &Source,
        former: Option<&str>,
        hub_created_at: Option<i64>,
    ) -> Result<Vec<Unclaimed>, Error> {
        let is_blob = is_blob(&self.reading(source)?);
        Ok(self.sets(source, former).await?.unclaimed(hub_created_at, is_blob))
    }

    /// Warns of the dead letters that `source` does not see, since it had another name when they were stored.
    pub async fn warn_of_hidden_dead_letters(
        &self,
        source: &Source,
        store: &dyn Store,
        unclaimed: &[Unclaimed],
    ) -> Result<(), Error> {
        let (pipeline, readers) = (source.name(), self.readers(source));
        let in_blobs =
            store.others_with_dead_letters().await?.into_iter().filter(|name| !readers.contains(name));
        let in_files = unclaimed
            .iter()
            .filter(|left| left.has_dead_letters)
            .map(|left| short_name(left, unclaimed).to_owned());
        for former in in_blobs.chain(in_files) {
            tracing::warn!(
                pipeline,
                "'{former}' left dead letters for this hub and group; to take them over, run \
                 `hubcap checkpoints move {former} {pipeline}`"
            );
        }
        Ok(())
    }

    async fn sets(&self, source: &Source, former: Option<&str>) -> Result<Sets, Error> {
        let mut readers = self.readers(source);
        readers.retain(|name| Some(name.as_str()) != former);
        let (settings, is_function) = (self.settings(), !source.is_pipeline());
        let targets = if is_function { Vec::new() } else { settings.all_targets(source.name()) };
        let destinations =
            targets.into_iter().map(|name| json!([name, settings.destinations.get(name)])).collect();
        let owner = Owner { config: self.0.id.clone(), is_function, readers, destinations };
        Sets::read(self.state_dir(), &owner, &self.reading(source)?.scope).await
    }

    fn readers(&self, source: &Source) -> Vec<String> {
        match source.is_pipeline() {
            true => self.settings().pipelines.keys().cloned().collect(),
            false => self.settings().functions.keys().cloned().collect(),
        }
    }
}

/// What to call a set in a command: its pipeline, unless another set has that too.
fn short_name<'a>(left: &'a Unclaimed, all: &[Unclaimed]) -> &'a str {
    let is_unique = all.iter().filter(|other| other.is_called(&left.pipeline)).count() == 1;
    if is_unique && !left.pipeline.is_empty() { &left.pipeline } else { &left.name }
}

/// Refuses a first start that would pass events which an unclaimed set has not reached.
async fn check_start(
    reading: &Reading,
    has_siblings: bool,
    store: &dyn Store,
    info: &HubInfo,
    unclaimed: &[Unclaimed],
) -> Result<(), Error> {
    let Reading { hub, scope, start, .. } = reading;
    let is_of_this_hub =
        |left: &&Unclaimed| left.checkpoints.values().any(|checkpoint| !checkpoint.predates(info.created_at));
    let positioned: Vec<_> = unclaimed.iter().filter(is_of_this_hub).collect();
    if positioned.is_empty() || hub.settings.checkpoint.store == StoreKind::Memory {
        return Ok(());
    }
    let (stored, pipeline) = (store.checkpoints().await?, &scope.pipeline);
    let fresh = start.partitions_to_position(&info.partition_ids, &stored);
    for id in fresh.iter().filter(|_| *start != StartPosition::Earliest) {
        let oldest = first_available(&hub.client.partition_info(id).await?) - 1;
        let begin = checkpoint_at(hub, &scope.group, id, *start).await?.sequence_number.unwrap_or(oldest);
        for left in &positioned {
            let done = left.checkpoints.get(*id).and_then(|checkpoint| checkpoint.sequence_number);
            let (skipped, former) = (begin - done.unwrap_or(-1).max(oldest), short_name(left, unclaimed));
            if skipped > 0 {
                return Err(Error::refused(format!(
                    "'{pipeline}' has no checkpoints, and its start_position would skip {skipped} events of partition \
                     {id} that '{}' has not read, by its checkpoints in {}. To go on from those, run \
                     `hubcap checkpoints move {former} {pipeline}`. To skip the events, run \
                     `hubcap checkpoints reset {} --to {start}`, or remove that folder",
                    left.pipeline,
                    left.set.place(),
                    scope.selector(has_siblings)
                )));
            }
        }
    }
    for left in positioned.iter().filter(|_| stored.is_empty()) {
        let place = left.set.place();
        tracing::warn!(
            pipeline,
            "starting with no checkpoints; those that '{}' left in {place} are not used",
            left.pipeline
        );
    }
    Ok(())
}
