//! Gives a renamed pipeline what it stored under its old name.

use hubcap_host::settings::StoreKind;
use hubcap_host::store::{self, Access, Checkpoint, Scope, Set, Store, Unclaimed};
use hubcap_host::{Connector, Error, Reading, Source};

use crate::checkpoints::open_unowned;

/// What changed hands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moved {
    /// Partitions whose checkpoint did.
    pub checkpoints: usize,
    /// Dead letters.
    pub dead_letters: usize,
    /// Tables whose positions did.
    pub tables: usize,
}

/// `former` is the old name, or a folder under `checkpoints` in the state folder.
///
/// Everything is copied before anything is removed, so a move that was interrupted can be run again.
/// `sources` are the hubs of the pipeline that gets the state.
pub async fn move_state(connector: &Connector, former: &str, sources: &[Source]) -> Result<Moved, Error> {
    let (mut moved, mut left_behind) = (Moved::default(), Vec::new());
    for source in sources {
        let hub = connector.reading(source)?.hub;
        let unclaimed =
            connector.unclaimed(source, Some(former), hub.client.hub_info().await?.created_at).await?;
        if hub.settings.checkpoint.store != StoreKind::File
            || unclaimed.iter().any(|left| left.is_called(former))
        {
            left_behind.push(source);
        }
    }
    // A hub may be new to the pipeline. Only if all are is that an error, which the first one gives.
    for source in if left_behind.is_empty() { sources.iter().take(1).collect() } else { left_behind } {
        move_hub(connector, former, source, &mut moved).await?;
    }
    Ok(moved)
}

async fn move_hub(
    connector: &Connector,
    former: &str,
    source: &Source,
    moved: &mut Moved,
) -> Result<(), Error> {
    let pipeline = source.name();
    let Reading { hub, scope, .. } = connector.reading(source)?;
    let (info, kind) = (hub.client.hub_info().await?, hub.settings.checkpoint.store);
    let left = only_match(connector.unclaimed(source, Some(former), info.created_at).await?, former, kind)?;
    let store = match kind {
        StoreKind::Memory => connector.store(source, Access::Exclusive).await?,
        _ => open_unowned(connector, source, &hub, &info.partition_ids).await?,
    };
    let former = left.as_ref().filter(|left| left.name == former).map_or(former, |left| &left.pipeline);
    let mut tables = 0;
    if let Some(left) = &left {
        refuse_to_overwrite(&*store, left, pipeline).await?;
    }
    let settings = connector.settings();
    for target in settings.all_targets(pipeline) {
        if let Some(destination) = settings.destinations.get(target) {
            tables += usize::from(
                hubcap_destinations::move_positions(
                    destination,
                    &crate::destinations::environment(connector),
                    former,
                    &scope,
                )
                .await?,
            );
        }
    }
    moved.tables = moved.tables.max(tables);
    if kind == StoreKind::Blob && former != pipeline {
        let (scope, network) =
            (Scope { pipeline: former.to_owned(), ..scope }, &hub.client.options().network);
        let old = store::open(&hub.settings, &scope, Set::nowhere(), network, Access::Inspect).await?;
        moved.dead_letters += move_letters(&*old, &*store).await?;
    }
    if let Some(left) = &left {
        let old = left.set.clone().open(Access::Exclusive).await?;
        moved.dead_letters += move_letters(&*old, &*store).await?;
        // With `latest`, the first partition's checkpoint says that the others have theirs.
        for (partition, checkpoint) in
            old.checkpoints().await?.iter().rev().filter(|_| kind != StoreKind::Memory)
        {
            store.create(partition, checkpoint).await?;
            moved.checkpoints += 1;
        }
        left.set.remove().await?;
    }
    Ok(())
}

fn only_match(unclaimed: Vec<Unclaimed>, former: &str, kind: StoreKind) -> Result<Option<Unclaimed>, Error> {
    let names =
        |sets: &[Unclaimed]| sets.iter().map(|left| left.name.as_str()).collect::<Vec<_>>().join(", ");
    let (mut matches, others): (Vec<_>, Vec<_>) =
        unclaimed.into_iter().partition(|left| left.is_called(former));
    match matches.len() {
        0 if kind == StoreKind::File => {
            let choices =
                if others.is_empty() { String::new() } else { format!("; it has {}", names(&others)) };
            Err(Error::refused(format!(
                "the state folder has no checkpoints of '{former}' for this hub and group that are free to move{choices}"
            )))
        }
        0 | 1 => Ok(matches.pop()),
        _ => Err(Error::invalid(format!(
            "'{former}' left several sets of checkpoints; name one: {}",
            names(&matches)
        ))),
    }
}

async fn refuse_to_overwrite(store: &dyn Store, left: &Unclaimed, pipeline: &str) -> Result<(), Error> {
    let position = |checkpoint: &Checkpoint| (checkpoint.sequence_number, checkpoint.hub_created_at);
    let own = store.checkpoints().await?;
    let differs = |(partition, old): (&String, &Checkpoint)| {
        own.get(partition).is_some_and(|own| position(own) != position(old))
    };
    if !left.checkpoints.iter().any(differs) {
        return Ok(());
    }
    Err(Error::refused(format!(
        "'{pipeline}' already has checkpoints of its own, so nothing was moved. To keep those and take only the dead \
         letters, remove the files partition-*.json from {} and try again",
        left.set.place()
    )))
}

async fn move_letters(from: &dyn Store, to: &dyn Store) -> Result<usize, Error> {
    let mut count = 0;
    for group in from.dead_letter_groups().await? {
        let letters = from.dead_letters(&group).await?;
        to.add_dead_letters(&letters).await?;
        from.replace_dead_letters(&group, &[]).await?;
        count += letters.len();
    }
    Ok(count)
}
