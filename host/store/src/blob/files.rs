//! Whole files in a storage account, for those that keep more than checkpoints there.

use std::sync::Arc;

use azure_core::Bytes;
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

    /// Writes a blob unless it exists, and makes its container if that is missing.
    pub async fn write_new(&self, container: &str, name: &str, contents: Bytes) -> Result<(), Error> {
        Container::new(&self.0, container)?.upload_new(name, contents).await
    }

    /// Stores one block of a blob. No reader sees it, and Azure discards it after a week unless it is committed.
    pub async fn stage_block(
        &self,
        container: &str,
        name: &str,
        number: u32,
        contents: Bytes,
    ) -> Result<(), Error> {
        Container::new(&self.0, container)?.stage_block(name, number, contents).await
    }

    /// Makes a blob of its first `count` blocks, unless it exists. Gives false if any of them is gone.
    pub async fn commit_blocks(&self, container: &str, name: &str, count: u32) -> Result<bool, Error> {
        Container::new(&self.0, container)?.commit_blocks(name, count).await
    }

    /// Fails if `container` is not a container's name.
    pub fn check_name(&self, container: &str) -> Result<(), Error> {
        Container::new(&self.0, container).map(drop)
    }

    /// Removes a blob, if it exists.
    pub async fn delete(&self, container: &str, name: &str) -> Result<(), Error> {
        Container::new(&self.0, container)?.delete(name).await
    }
}
