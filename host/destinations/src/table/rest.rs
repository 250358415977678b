//! The five calls of Iceberg's REST protocol that appending needs.
//!
//! The library's client cannot use Hubcap's HTTP client, and lets a server's configuration send it to
//! another host. Of that configuration, only the path prefix is taken here.

use std::collections::HashMap;

use crate::Environment;
use hubcap_error::Error;
use hubcap_settings::{Iceberg as Settings, Secret};
use iceberg::io::FileIO;
use iceberg::spec::{Schema, TableMetadata};
use iceberg::table::Table;
use iceberg::{ErrorKind, Result, Runtime, TableCommit, TableIdent};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use url::Url;

use super::permanent;
use crate::web::endpoint::{Endpoint, Reply, Sources};

const MAX_REPLY_BYTES: usize = 256 << 20;

pub(super) struct Rest {
    endpoint: Endpoint,
    table: TableIdent,
    warehouse: Option<String>,
    files: FileIO,
    prefix: OnceCell<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Loaded {
    metadata_location: String,
    metadata: TableMetadata,
}

impl Rest {
    pub fn new(
        settings: &Settings,
        environment: &Environment,
        table: TableIdent,
        files: FileIO,
    ) -> std::result::Result<Self, Error> {
        let token = settings.token.iter().map(|token| ("authorization".to_owned(), "Bearer ", token.clone()));
        let url = Secret::Text(settings.uri.clone().unwrap_or_default());
        let sources = Sources { url, headers: token.collect(), reply_bytes: MAX_REPLY_BYTES };
        let endpoint = Endpoint::open(
            environment,
            sources,
            None,
            settings.ca_file.as_deref(),
            hubcap_net::Pin::Unavailable,
        )?;
        Ok(Self { endpoint, table, warehouse: settings.warehouse.clone(), files, prefix: OnceCell::new() })
    }

    pub async fn load(&self) -> Result<Table> {
        let reply = self.call(&[&self.namespace(), "tables", self.table.name()], None).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Err(iceberg::Error::new(ErrorKind::TableNotFound, reply.summary()));
        }
        self.table_in(&reply).await
    }

    pub async fn create(&self, schema: &Schema, properties: &HashMap<String, String>) -> Result<Table> {
        let table = json!({"name": self.table.name(), "schema": schema, "properties": properties});
        let path = [&self.namespace(), "tables"];
        let mut reply = self.call(&path, Some(&table)).await?;
        if reply.status == StatusCode::NOT_FOUND {
            let made = self.call(&[], Some(&json!({"namespace": self.table.namespace()}))).await?;
            self.parse::<Value>(&made).await?;
            reply = self.call(&path, Some(&table)).await?;
        }
        self.table_in(&reply).await
    }

    pub async fn update(&self, mut commit: TableCommit) -> Result<Table> {
        let (requirements, updates) = (commit.take_requirements(), commit.take_updates());
        let body = json!({"identifier": self.table, "requirements": requirements, "updates": updates});
        self.table_in(&self.call(&[&self.namespace(), "tables", self.table.name()], Some(&body)).await?).await
    }

    fn namespace(&self) -> String {
        self.table.namespace().to_url_string()
    }

    /// Posts `body` to a `path` below `namespaces`, or gets it if there is none.
    async fn call(&self, path: &[&str], body: Option<&Value>) -> Result<Reply> {
        let prefix = self.prefix.get_or_try_init(|| self.ask_for_prefix()).await?;
        let locate = |url: &mut Url| {
            url.set_path(&format!("{}/v1/{prefix}", url.path().trim_end_matches('/')));
            if let Ok(mut segments) = url.path_segments_mut() {
                segments.pop_if_empty().push("namespaces").extend(path);
            }
        };
        let method = if body.is_some() { Method::POST } else { Method::GET };
        let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        self.endpoint
            .send(method, locate, headers, body.map(Value::to_string).unwrap_or_default().into())
            .await
            .map_err(super::from_error)
    }

    async fn ask_for_prefix(&self) -> Result<String> {
        let locate = |url: &mut Url| {
            url.set_path(&format!("{}/v1/config", url.path().trim_end_matches('/')));
            if let Some(warehouse) = &self.warehouse {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
        };
        let reply = self
            .endpoint
            .send(Method::GET, locate, HeaderMap::new(), Default::default())
            .await
            .map_err(super::from_error)?;
        let config: Value = self.parse(&reply).await?;
        let prefix =
            ["/overrides/prefix", "/defaults/prefix"].iter().find_map(|key| config.pointer(key)?.as_str());
        Ok(prefix.unwrap_or_default().trim_matches('/').to_owned())
    }

    async fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        match reply.status {
            StatusCode::CONFLICT => {
                Err(iceberg::Error::new(ErrorKind::CatalogCommitConflicts, reply.summary()))
            }
            status if status.is_success() => serde_json::from_slice(&reply.body)
                .map_err(|_| permanent("the reply is not what an Iceberg catalog sends; check `uri`")),
            _ => Err(super::from_error(
                self.endpoint.failure(reply, "check `uri`, `token` and `warehouse`").await,
            )),
        }
    }

    async fn table_in(&self, reply: &Reply) -> Result<Table> {
        let Loaded { metadata_location, metadata } = self.parse(reply).await?;
        let table = Table::builder().identifier(self.table.clone()).file_io(self.files.clone());
        table.metadata_location(metadata_location).metadata(metadata).runtime(Runtime::try_current()?).build()
    }
}
