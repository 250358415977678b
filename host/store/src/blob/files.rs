//! Whole files in a storage account, for those that keep more than checkpoints there.

use std::sync::Arc;

use hubcap_net::Network;
use hubcap_settings::Connection;

use super::container::Container;
use super::signer::Signer;
use crate::Error;

/// A storage account. Each operation is tried once.
#[derive(Clone)]
pub struct BlobFiles(Arc<Signer>);

impl BlobFiles {
    /// The account of the connection's `checkpoint` settings. Nothing is sent yet.
    pub fn new(connection: &Connection, network: &Network) -> Result<Self, Error> {
        Signer::new(connection, network).map(Self)
    }

    /// A blob's contents, if it exists.
    pub async fn read(&self, container: &str, name: &str) -> Result<Option<Vec<u8>>, Error> {
        Container::new(&self.0, container)?.download(name).await
    }

    /// The names of the blobs that begin with `prefix`.
    pub async fn list(&self, container: &str, prefix: &str) -> Result<Vec<String>, Error> {
        let entries = Container::new(&self.0, container)?.list(prefix).await?;
        Ok(entries.into_iter().map(|entry| entry.name).collect())
    }

    /// Writes a blob, and makes its container if that is missing.
    pub async fn write(&self, container: &str, name: &str, contents: Vec<u8>) -> Result<(), Error> {
        Container::new(&self.0, container)?.upload(name, contents).await
    }

    /// Removes a blob, if it exists.
    pub async fn delete(&self, container: &str, name: &str) -> Result<(), Error> {
        Container::new(&self.0, container)?.delete(name).await
    }
}
