//! Commits a transaction on one version of a table, or not at all.
//!
//! Left alone, the library reloads the table before each try and applies the changes to whatever it
//! finds, so rows that another instance had just added would go in twice. It is therefore shown a
//! catalog that has only the version that the positions were read from.

use std::collections::HashMap;

use iceberg::table::Table;
use iceberg::transaction::Transaction;
use iceberg::{Namespace, NamespaceIdent, Result, TableCommit, TableCreation, TableIdent, TableUpdate};
use parking_lot::Mutex;

use super::catalog::Catalog;
use super::permanent;

/// An append holds only if the current snapshot is still that of `base`.
pub(super) async fn commit_on(base: &Table, changes: Transaction, catalog: &Catalog) -> Result<Table> {
    changes.commit(&Pinned { base, catalog: Some(catalog), updates: Mutex::default() }).await
}

/// What committing `changes` would ask of the catalog.
pub(super) async fn updates_of(base: &Table, changes: Transaction) -> Result<Vec<TableUpdate>> {
    let pinned = Pinned { base, catalog: None, updates: Mutex::default() };
    changes.commit(&pinned).await?;
    Ok(pinned.updates.into_inner())
}

struct Pinned<'a> {
    base: &'a Table,
    /// Without one, a commit's updates are only noted.
    catalog: Option<&'a Catalog>,
    updates: Mutex<Vec<TableUpdate>>,
}

impl std::fmt::Debug for Pinned<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.base.identifier().fmt(f)
    }
}

fn refused<T>() -> Result<T> {
    Err(permanent("a transaction may only load and update its own table"))
}

#[async_trait::async_trait]
impl iceberg::Catalog for Pinned<'_> {
    async fn load_table(&self, _: &TableIdent) -> Result<Table> {
        Ok(self.base.clone())
    }

    async fn update_table(&self, mut commit: TableCommit) -> Result<Table> {
        let Some(catalog) = self.catalog else {
            *self.updates.lock() = commit.take_updates();
            return Ok(self.base.clone());
        };
        catalog.update(commit).await.map_err(|error| error.with_retryable(false))
    }

    async fn list_namespaces(&self, _: Option<&NamespaceIdent>) -> Result<Vec<NamespaceIdent>> {
        refused()
    }

    async fn create_namespace(&self, _: &NamespaceIdent, _: HashMap<String, String>) -> Result<Namespace> {
        refused()
    }

    async fn get_namespace(&self, _: &NamespaceIdent) -> Result<Namespace> {
        refused()
    }

    async fn namespace_exists(&self, _: &NamespaceIdent) -> Result<bool> {
        refused()
    }

    async fn update_namespace(&self, _: &NamespaceIdent, _: HashMap<String, String>) -> Result<()> {
        refused()
    }

    async fn drop_namespace(&self, _: &NamespaceIdent) -> Result<()> {
        refused()
    }

    async fn list_tables(&self, _: &NamespaceIdent) -> Result<Vec<TableIdent>> {
        refused()
    }

    async fn create_table(&self, _: &NamespaceIdent, _: TableCreation) -> Result<Table> {
        refused()
    }

    async fn drop_table(&self, _: &TableIdent) -> Result<()> {
        refused()
    }

    async fn purge_table(&self, _: &TableIdent) -> Result<()> {
        refused()
    }

    async fn table_exists(&self, _: &TableIdent) -> Result<bool> {
        refused()
    }

    async fn rename_table(&self, _: &TableIdent, _: &TableIdent) -> Result<()> {
        refused()
    }

    async fn register_table(&self, _: &TableIdent, _: String) -> Result<Table> {
        refused()
    }
}
