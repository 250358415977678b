//! Gets one group of writes into the table exactly once.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::Environment;
use hubcap_error::Error;
use hubcap_settings::{ColumnType, Iceberg as Settings};
use hubcap_store::Scope;
use iceberg::spec::{PrimitiveType, Type};
use iceberg::table::Table;
use iceberg::transaction::{AddColumn, ApplyTransactionAction, Transaction};
use iceberg::{ErrorKind, Result};
use parking_lot::Mutex;
use uuid::Uuid;

use super::ancestry::{self, COMMIT_ID};
use super::catalog::Catalog;
use super::columns::{self, EXTRA};
use super::files::{Refusals, Staged};
use super::positions::{KEY, Witness};
use super::transaction::commit_on;
use super::upkeep::{self, NEW_TABLE_PROPERTIES};
use super::{QueuedWrite, classify, retryable};
use crate::retry::backoff;
use hubcap_records::EVENT_HUB_COLUMN;

/// Losing a few races to other writers is no trouble worth reporting.
const QUIET_CONFLICTS: u32 = 3;

pub(super) struct Committer {
    catalog: Catalog,
    declared: Vec<(String, ColumnType)>,
    /// The table before and after the last append, until it is tidied.
    appended: Mutex<Option<(Table, Table)>>,
}

impl Committer {
    pub fn new(settings: &Settings, environment: &Environment) -> std::result::Result<Self, Error> {
        if let Some(name) = settings.columns.keys().find(|name| columns::is_reserved(name)) {
            return Err(Error::invalid(format!(
                "Hubcap adds the column {name} itself; remove it from `columns`"
            )));
        }
        let declared = settings.columns.clone().into_iter().collect();
        Ok(Self { catalog: Catalog::new(settings, environment)?, declared, appended: Mutex::default() })
    }

    /// Tries until it is done, and gives each write's refusals. Gives `None` if all were abandoned first.
    pub async fn commit(&self, writes: Arc<[QueuedWrite]>) -> Option<Vec<Refusals>> {
        let (id, mut staged, mut backoff) = (Uuid::new_v4().to_string(), None, backoff());
        let streams = || {
            let mut seen = HashSet::new();
            let live = writes.iter().filter(|write| !write.abandoned.is_cancelled());
            live.map(|write| &write.stream).filter(move |stream| seen.insert(Arc::as_ptr(stream).addr()))
        };
        while streams().next().is_some() {
            match self.attempt(&writes, &id, &mut staged).await {
                Ok(()) => {
                    let Staged { skipped, refusals, .. } = staged?;
                    if let (1.., Some(write)) = (skipped, writes.first()) {
                        let destination = &write.stream.target;
                        tracing::info!(destination, "skipped {skipped} events that the table already has");
                    }
                    return Some(refusals);
                }
                Err(error)
                    if error.kind() == ErrorKind::CatalogCommitConflicts
                        && backoff.attempts() < QUIET_CONFLICTS => {}
                Err(error) => streams().for_each(|stream| stream.failed(&classify(&error))),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
        None
    }

    /// Starts from the table as it is now, since an earlier attempt or another instance may have changed it.
    async fn attempt(
        &self,
        writes: &Arc<[QueuedWrite]>,
        id: &str,
        staged: &mut Option<Staged>,
    ) -> Result<()> {
        let table = self.table(writes).await?;
        if table.metadata().snapshots().any(|snapshot| {
            snapshot.summary().additional_properties.get(COMMIT_ID).is_some_and(|found| found == id)
        }) {
            return Ok(());
        }
        let before = ancestry::positions(&table).await?;
        let staged = match staged.take().filter(|staged| staged.suits(&table, &before)) {
            Some(earlier) => staged.insert(earlier),
            None => {
                let (table, writes, runtime) =
                    (table.clone(), writes.clone(), tokio::runtime::Handle::current());
                let writing = tokio::task::spawn_blocking(move || {
                    runtime.block_on(Staged::write(table, before, &writes))
                });
                staged.insert(writing.await.map_err(retryable)??)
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
    async fn table(&self, writes: &Arc<[QueuedWrite]>) -> Result<Table> {
        let Some(table) = self.catalog.load().await? else {
            let (mut fields, writes) = (self.declared.clone(), writes.clone());
            if fields.is_empty() {
                let infer = move || {
                    columns::infer(
                        writes.iter().flat_map(|write| write.output.records.iter()).map(|(_, record)| record),
                    )
                };
                fields = tokio::task::spawn_blocking(infer).await.map_err(retryable)?;
            } else if columns::names_hub(writes.iter().map(|write| write.output.records.data()))
                && fields.iter().all(|(name, _)| name != EVENT_HUB_COLUMN)
            {
                fields.push((EVENT_HUB_COLUMN.into(), ColumnType::String));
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
            let cause = classify(&error);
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
