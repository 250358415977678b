//! The catalog's entry for one table.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::Environment;
use hubcap_error::Error;
use hubcap_settings::{Catalog as Kind, Iceberg as Settings};
use iceberg::io::FileIOBuilder;
use iceberg::spec::Schema;
use iceberg::table::Table;
use iceberg::{
    Catalog as _, CatalogBuilder, ErrorKind, NamespaceIdent, Result, TableCommit, TableCreation, TableIdent,
};
use iceberg_catalog_sql::{SqlBindStyle, SqlCatalog, SqlCatalogBuilder};
use tokio::sync::OnceCell;
use url::Url;

use super::permanent;
use super::rest::Rest;
use super::storage::Warehouse;

/// The name that readers must give a SQL catalog.
const NAME: &str = "hubcap";

pub(super) enum Catalog {
    Sql(Box<Sql>),
    Rest(Box<Rest>),
}

pub(super) struct Sql {
    table: TableIdent,
    database: PathBuf,
    location: String,
    storage: Warehouse,
    connection: OnceCell<SqlCatalog>,
}

impl Catalog {
    pub fn new(settings: &Settings, environment: &Environment) -> std::result::Result<Self, Error> {
        let (table, storage) = (identifier(&settings.table)?, Warehouse::new(settings, environment)?);
        if settings.catalog == Kind::Rest {
            let files = FileIOBuilder::new(Arc::new(storage)).build();
            return Ok(Self::Rest(Rest::new(settings, environment, table, files)?.into()));
        }
        let warehouse = settings.warehouse.as_deref().unwrap_or_default();
        let folder = (!warehouse.starts_with("abfs")).then(|| local("warehouse", warehouse)).transpose()?;
        let database = match (&settings.uri, &folder) {
            (Some(uri), _) => local("uri", uri)?,
            (None, Some(folder)) => folder.join("catalog.db"),
            (None, None) => {
                return Err(Error::invalid("with a warehouse in Azure, `uri` must name the SQLite file"));
            }
        };
        let location = folder.map_or(warehouse.to_owned(), |folder| format!("file://{}", folder.display()));
        let location = location.trim_end_matches('/').to_owned();
        Ok(Self::Sql(Sql { table, database, location, storage, connection: OnceCell::new() }.into()))
    }

    /// The table as it is now, if there is one.
    pub async fn load(&self) -> Result<Option<Table>> {
        let loaded = match self {
            Self::Sql(sql) => sql.connect().await?.load_table(&sql.table).await,
            Self::Rest(rest) => rest.load().await,
        };
        match loaded {
            Err(error) if error.kind() == ErrorKind::TableNotFound => Ok(None),
            loaded => loaded.map(Some),
        }
    }

    /// Makes the table, and its namespace if that is missing.
    pub async fn create(&self, schema: Schema, properties: HashMap<String, String>) -> Result<Table> {
        let sql = match self {
            Self::Sql(sql) => sql,
            Self::Rest(rest) => return rest.create(&schema, &properties).await,
        };
        let (catalog, TableIdent { namespace, name }) = (sql.connect().await?, &sql.table);
        sql.refuse_to_replace(catalog).await?;
        if !catalog.namespace_exists(namespace).await? {
            catalog.create_namespace(namespace, HashMap::new()).await?;
        }
        let creation = TableCreation::builder().name(name.clone()).schema(schema).properties(properties);
        catalog.create_table(namespace, creation.build()).await
    }

    pub async fn update(&self, commit: TableCommit) -> Result<Table> {
        match self {
            Self::Sql(sql) => sql.connect().await?.update_table(commit).await,
            Self::Rest(rest) => rest.update(commit).await,
        }
    }
}

impl Sql {
    /// A warehouse can outlive its catalog, as when that is on a container's disk.
    async fn refuse_to_replace(&self, catalog: &SqlCatalog) -> Result<()> {
        let folder =
            format!("{}/{}/{}/metadata", self.location, self.table.namespace.join("/"), self.table.name);
        let version =
            |name: &str| name.strip_suffix(".metadata.json")?.split('-').next()?.parse::<u64>().ok();
        let names = self.storage.list(&folder).await?;
        // Version 0 is an empty table, and is left behind by a crash while one is made.
        let newest = names.iter().filter(|name| version(name) > Some(0)).max_by_key(|name| version(name));
        match newest {
            Some(newest) if !catalog.table_exists(&self.table).await? => Err(permanent(format!(
                "the catalog {database} has no table {table}, but the warehouse has its files. Restore the catalog, or \
                 register the table again, as with pyiceberg's SqlCatalog(\"{NAME}\", uri=\"sqlite:///{database}\") and \
                 register_table(\"{table}\", \"{folder}/{newest}\"). To start an empty table, choose another name or \
                 remove those files",
                database = self.database.display(),
                table = self.table,
            ))),
            _ => Ok(()),
        }
    }

    async fn connect(&self) -> Result<&SqlCatalog> {
        self.storage.permit(&self.database)?;
        let connect = || async {
            self.storage.make_room_for(&self.database).await?;
            let file =
                Url::from_file_path(&self.database).map_err(|()| permanent("`uri` is not a file's path"))?;
            SqlCatalogBuilder::default()
                .uri(format!("sqlite://{}?mode=rwc", file.path()))
                .warehouse_location(&self.location)
                .sql_bind_style(SqlBindStyle::QMark)
                .prop("pool.max-connections", "1")
                .with_storage_factory(Arc::new(self.storage.clone()))
                .load(NAME, HashMap::new())
                .await
        };
        self.connection.get_or_try_init(connect).await
    }
}

/// The parts become folders of the warehouse, so they are checked here whatever the connector allowed.
fn identifier(name: &str) -> std::result::Result<TableIdent, Error> {
    if name
        .split('.')
        .any(|part| part.is_empty() || part.contains(|c: char| c.is_control() || "/\\?#%".contains(c)))
    {
        return Err(Error::invalid(format!("{name:?} is not a table's name; write it as namespace.table")));
    }
    let (namespace, name) = name.rsplit_once('.').unwrap_or(("default", name));
    let namespace = NamespaceIdent::from_strs(namespace.split('.'));
    Ok(TableIdent::new(namespace.map_err(Error::invalid)?, name.to_owned()))
}

fn local(key: &str, place: &str) -> std::result::Result<PathBuf, Error> {
    let path = place.trim_start_matches("file://").trim_start_matches("sqlite://");
    if path.contains("://") {
        let choices = if key == "uri" { "a SQLite file" } else { "a local folder or an abfss:// address" };
        return Err(Error::invalid(format!("with the SQL catalog, `{key}` must be {choices}")));
    }
    std::path::absolute(Path::new(path)).map_err(|error| Error::invalid(format!("`{key}`: {error}")))
}
