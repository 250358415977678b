//! Drops a table's old history. It deletes only what Hubcap itself took out of the table.
//!
//! A catalog need not show a whole table: Nessie gives only the current snapshot, while its tags and branches
//! use others. So a file that is missing from the metadata proves nothing.

use std::collections::HashSet;

use iceberg::table::Table;
use iceberg::transaction::{ApplyTransactionAction, Transaction};
use iceberg::{Result, TableUpdate};

use super::catalog::Catalog;
use super::transaction::{commit_on, updates_of};

/// A table property that lets Hubcap expire snapshots and remove the metadata files that it replaces.
const ALLOWED: &str = "hubcap.expire-snapshots";
/// Every commit rewrites the list of snapshots, so a new table keeps that list short.
pub(super) const NEW_TABLE_PROPERTIES: [(&str, &str); 3] = [
    (ALLOWED, "true"),
    ("history.expire.min-snapshots-to-keep", "100"),
    ("history.expire.max-snapshot-age-ms", "3600000"),
];
const COMMITS_PER_EXPIRY: i64 = 20;

/// Runs after an append that turned `before` into `after`.
pub(super) async fn run(catalog: &Catalog, before: &Table, mut after: Table) -> Result<()> {
    let is = |key: &str, value: &str| {
        after.metadata().properties().get(key).map(|found| found.eq_ignore_ascii_case(value))
    };
    if is(ALLOWED, "true") != Some(true) || is("gc.enabled", "true") == Some(false) {
        return Ok(());
    }
    let mut unused = Vec::new();
    if after.metadata().last_sequence_number() % COMMITS_PER_EXPIRY == 0 {
        (after, unused) = expire(catalog, after).await?;
    }
    // A REST catalog writes the metadata files, so they are its own to delete.
    if matches!(catalog, Catalog::Sql(_)) {
        unused.extend(versions(before).difference(&versions(&after)).map(ToString::to_string));
    }
    // The catalog supplies these names, and must not be able to have just any file removed.
    let home = format!("{}/", after.metadata().metadata_location()?);
    let is_history = |file: &&String| {
        file.starts_with(&home) && (file.ends_with(".avro") || file.ends_with(".metadata.json"))
    };
    for file in unused.iter().filter(is_history) {
        after.file_io().delete(file).await?;
    }
    Ok(())
}

/// Gives the table without its old snapshots, and their manifest lists. Manifests and data are shared, and stay.
async fn expire(catalog: &Catalog, table: Table) -> Result<(Table, Vec<String>)> {
    let changes = Transaction::new(&table);
    let changes = changes.expire_snapshots().apply(changes)?;
    let mut expired = Vec::new();
    for update in updates_of(&table, changes.clone()).await? {
        if let TableUpdate::RemoveSnapshots { snapshot_ids } = update {
            expired.extend(snapshot_ids);
        }
    }
    if expired.is_empty() {
        return Ok((table, Vec::new()));
    }
    let after = commit_on(&table, changes, catalog).await?;
    let gone = expired.into_iter().filter(|id| after.metadata().snapshot_by_id(*id).is_none());
    let lists =
        gone.filter_map(|id| Some(table.metadata().snapshot_by_id(id)?.manifest_list().to_owned())).collect();
    Ok((after, lists))
}

fn versions(table: &Table) -> HashSet<&str> {
    table.metadata().metadata_log().iter().map(|entry| entry.metadata_file.as_str()).collect()
}
