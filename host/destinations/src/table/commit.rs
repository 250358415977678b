//! Gets one group of writes into the table exactly once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hubcap_host::settings::{ColumnType, Iceberg as Settings};
use hubcap_host::store::Scope;
use hubcap_host::{Connector, Error, Refusal};
use iceberg::spec::{PrimitiveType, Type};
use iceberg::table::Table;
use iceberg::transaction::{AddColumn, ApplyTransactionAction, Transaction};
use iceberg::{ErrorKind, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use super::ancestry::{self, COMMIT_ID};
use super::catalog::Catalog;
use super::columns::{self, EXTRA};
use super::files::Staged;
use super::positions::{KEY, Witness};
use super::transaction::commit_on;
use super::upkeep::{self, NEW_TABLE_PROPERTIES};
use super::{Job, passing};
use crate::trouble::{Trouble, backoff};

/// Losing a few races to other writers is no trouble worth reporting.
const QUIET_CONFLICTS: u32 = 3;

pub(super) struct Committer {
    catalog: Catalog,
    declared: Vec<(String, ColumnType)>,
    /// The table before and after the last append, until it is tidied.
    appended: Mutex<Option<(Table, Table)>>,
}

impl Committer {
    pub fn new(settings: &Settings, connector: &Connector) -> std::result::Result<Self, Error> {
        if let Some(name) = settings.columns.keys().find(|name| columns::is_reserved(name)) {
            return Err(Error::Invalid(format!(
                "Hubcap adds the column {name} itself; remove it from `columns`"
            )));
        }
        let declared = settings.columns.clone().into_iter().collect();
        Ok(Self { catalog: Catalog::new(settings, connector)?, declared, appended: Mutex::default() })
    }

    /// Tries until it is done, and gives each job's refusals. Gives `None` if all were abandoned first.
    pub async fn commit(&self, jobs: Arc<[Job]>) -> Option<Vec<Vec<Refusal>>> {
        let (id, mut staged, mut backoff) = (Uuid::new_v4().to_string(), None, backoff());
        let streams = || {
            let mut seen = HashSet::new();
            let live = jobs.iter().filter(|job| !job.abandoned.is_cancelled());
            live.map(|job| &job.stream).filter(move |stream| seen.insert(Arc::as_ptr(stream).addr()))
        };
        while streams().next().is_some() {
            match self.attempt(&jobs, &id, &mut staged).await {
                Ok(()) => {
                    streams().for_each(|stream| stream.recovered());
                    let Staged { skipped, refusals, .. } = staged?;
                    if let (1.., Some(job)) = (skipped, jobs.first()) {
                        let destination = &job.stream.target;
                        tracing::info!(destination, "skipped {skipped} events that the table already has");
                    }
                    return Some(refusals);
                }
                Err(error)
                    if error.kind() == ErrorKind::CatalogCommitConflicts
                        && backoff.attempts() < QUIET_CONFLICTS => {}
                Err(error) => streams().for_each(|stream| Trouble::from(&error).report(stream)),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        None
    }

    /// Starts from the table as it is now, since an earlier attempt or another instance may have changed it.
    async fn attempt(&self, jobs: &Arc<[Job]>, id: &str, staged: &mut Option<Staged>) -> Result<()> {
        let table = self.table(jobs).await?;
        if table.metadata().snapshots().any(|snapshot| {
            snapshot.summary().additional_properties.get(COMMIT_ID).is_some_and(|found| found == id)
        }) {
            return Ok(());
        }
        let before = ancestry::positions(&table).await?;
        let staged = match staged.take().filter(|staged| staged.suits(&table, &before)) {
            Some(earlier) => staged.insert(earlier),
            None => {
                let (table, jobs, runtime) = (table.clone(), jobs.clone(), tokio::runtime::Handle::current());
                let write = tokio::task::spawn_blocking(move || {
                    runtime.block_on(Staged::write(table, before, &jobs))
                });
                staged.insert(write.await.map_err(passing)??)
            }
        };
        let Some(file) = staged.files.first().map(|file| file.file_path().to_owned()) else { return Ok(()) };
        let positions = &mut staged.positions;
        positions.commit_id = Some(id.to_owned());
        positions.witness = Some(Witness { file, sequence_number: table.metadata().next_sequence_number() });
        let property = positions.for_property()?;
        let summary = HashMap::from([
            (KEY.to_owned(), positions.for_summary()?),
            (COMMIT_ID.to_owned(), id.to_owned()),
        ]);
        let changes = Transaction::new(&table);
        let append = changes.fast_append().with_check_duplicate(false).set_snapshot_properties(summary);
        let changes = append.add_data_files(staged.files.clone()).apply(changes)?;
        let changes = changes.update_table_properties().set(KEY.to_owned(), property).apply(changes)?;
        let appended = commit_on(&table, changes, &self.catalog).await?;
        *self.appended.lock() = Some((table, appended));
        Ok(())
    }

    /// The table, made if it is missing, and with a column for what fits no other.
    async fn table(&self, jobs: &Arc<[Job]>) -> Result<Table> {
        let Some(table) = self.catalog.load().await? else {
            let (mut fields, jobs) = (self.declared.clone(), jobs.clone());
            if fields.is_empty() {
                let infer = move || {
                    columns::infer(
                        jobs.iter().flat_map(|job| job.records.lane.records()).map(|(_, record)| record),
                    )
                };
                fields = tokio::task::spawn_blocking(infer).await.map_err(passing)?;
            }
            let properties = NEW_TABLE_PROPERTIES.map(|(key, value)| (key.to_owned(), value.to_owned()));
            return self.catalog.create(columns::schema(&fields)?, properties.into()).await;
        };
        if table.metadata().current_schema().field_by_name(EXTRA).is_some() {
            return Ok(table);
        }
        let changes = Transaction::new(&table);
        let extra = AddColumn::optional(EXTRA, Type::Primitive(PrimitiveType::String));
        commit_on(&table, changes.update_schema().add_column(extra).apply(changes)?, &self.catalog).await
    }

    /// Drops old history after an append, if the table allows it. A failure here costs only space.
    pub async fn tidy(&self) {
        let Some((before, after)) = self.appended.lock().take() else { return };
        if let Err(error) = upkeep::run(&self.catalog, &before, after).await
            && error.kind() != ErrorKind::CatalogCommitConflicts
        {
            let (Trouble::Passing(cause) | Trouble::Lasting(cause)) = Trouble::from(&error);
            tracing::warn!(table = %before.identifier(), "cannot expire old snapshots: {cause}");
        }
    }

    /// Gives the pipeline of `scope` the positions of `former`, and says whether there were any.
    pub async fn move_positions(&self, former: &str, scope: &Scope) -> Result<bool> {
        let Some(table) = self.catalog.load().await? else { return Ok(false) };
        let mut positions = ancestry::positions(&table).await?;
        if !positions.rename(former, scope) {
            return Ok(false);
        }
        let changes = Transaction::new(&table);
        let changes = changes
            .update_table_properties()
            .set(KEY.to_owned(), positions.for_property()?)
            .apply(changes)?;
        commit_on(&table, changes, &self.catalog).await.map(|_| true)
    }
}
