//! Checkpoints, partition ownership and dead letters for Hubcap.
//!
//! [`open`] gives the [`Store`] that a connection's settings name. A store makes one attempt at each
//! operation, opening included; after [`Error::Retry`] the caller decides when to try again.

pub mod balance;
mod blob;
mod checkpoint;
mod file;
mod folder;
mod format;
pub mod legacy;
mod letters;
mod local;
mod owner;
mod sets;

pub use blob::files::BlobFiles;
pub use checkpoint::{Advance, Checkpoint};
pub use folder::write_atomically;
pub use hubcap_error::Error;
pub use letters::{DeadLetter, FailedRecords};
pub use owner::{ConfigId, Owner};
pub use sets::{Set, Sets, Unclaimed};

use std::collections::BTreeMap;

use std::sync::Arc;
use std::time::SystemTime;

use hubcap_net::Network;
use hubcap_settings::{Connection, StoreKind};

use crate::local::{LocalStore, Memory};

/// Whose checkpoints these are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scope {
    /// The namespace's host, without a port.
    pub host: String,
    /// The hub.
    pub hub: String,
    /// The consumer group.
    pub group: String,
    /// Keeps dead letters apart in every store, and checkpoints in the file store.
    pub pipeline: String,
}

impl Scope {
    /// The arguments with which a command chooses these checkpoints, and none of the pipeline's other hubs.
    pub fn selector(&self, has_siblings: bool) -> String {
        if has_siblings {
            format!("{} --event-hub {}", self.pipeline, self.hub)
        } else {
            self.pipeline.clone()
        }
    }

    /// The start of Microsoft's blob names, in the case that was given.
    fn path(&self) -> String {
        format!("{}/{}/{}/", self.host, self.hub, self.group)
    }
}

/// What a store is opened for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// To move checkpoints. The file store locks its folder until it is dropped.
    Exclusive,
    /// To read, and to work on dead letters, beside a running pipeline. Opening changes nothing.
    Inspect,
}

/// Who reads a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// The partition's id.
    pub partition: String,
    /// Empty once released.
    pub owner: String,
    /// When the claim was last renewed, by this machine's clock. It may be up to two seconds late, never early.
    pub modified: SystemTime,
    /// The version to name in [`Store::claim`].
    pub etag: Option<String>,
}

/// The positions, owners and dead letters of one pipeline.
#[async_trait::async_trait]
pub trait Store: Send + Sync {
    /// The checkpoint of every partition that has one.
    async fn checkpoints(&self) -> Result<BTreeMap<String, Checkpoint>, Error>;

    /// One checkpoint, freshly read. Call it on taking a partition over: the store then also forgets what
    /// it knew of that partition's dead letters, to which the last owner may have added.
    async fn checkpoint(&self, partition: &str) -> Result<Option<Checkpoint>, Error>;

    /// Writes `checkpoint` unless the stored one is further on, or belongs to a newer hub.
    async fn advance(&self, partition: &str, checkpoint: &Checkpoint) -> Result<Advance, Error>;

    /// Writes `checkpoint` only if the partition has none.
    async fn create(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error>;

    /// Writes `checkpoint` whatever is stored.
    async fn reset(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error>;

    /// Every ownership record, released and expired ones included.
    async fn ownership(&self) -> Result<Vec<Ownership>, Error>;

    /// Takes or renews a partition, or with an empty `owner` releases it. `etag` is that of the record last
    /// seen, if there was one. `None` means that someone else changed it first.
    async fn claim(
        &self,
        partition: &str,
        owner: &str,
        etag: Option<&str>,
    ) -> Result<Option<Ownership>, Error>;

    /// Whether other instances may use the store too, so that partitions need balancing.
    fn is_shared(&self) -> bool;

    /// Stores letters durably, in one write for each partition among them. A letter is left out if one
    /// with the same partition, hub, sequence number and target is stored, or merged with it if other records failed.
    async fn add_dead_letters(&self, letters: &[DeadLetter]) -> Result<(), Error>;

    /// The ids of the groups of dead letters, by partition and then by sequence number.
    async fn dead_letter_groups(&self) -> Result<Vec<String>, Error>;

    /// The letters of one group; none if it has been removed.
    async fn dead_letters(&self, id: &str) -> Result<Vec<DeadLetter>, Error>;

    /// Keeps only `remaining` in a group, and removes the group if that is empty.
    async fn replace_dead_letters(&self, id: &str, remaining: &[DeadLetter]) -> Result<(), Error>;

    /// The other pipelines that have dead letters beside these checkpoints, as one does after it was renamed.
    async fn others_with_dead_letters(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }

    /// How many requests were sent to Azure Storage.
    fn requests(&self) -> u64;
}

/// Opens the store of `connection`. `network` must already have its proxy and certificates.
///
/// The blob store has no use for `set`. The memory store keeps its dead letters there, to outlive the process.
pub async fn open(
    connection: &Connection,
    scope: &Scope,
    set: Set,
    network: &Network,
    access: Access,
) -> Result<Arc<dyn Store>, Error> {
    Ok(match connection.checkpoint.store {
        StoreKind::Blob => Arc::new(blob::BlobStore::open(connection, scope, network, access).await?),
        StoreKind::Memory => Arc::new(LocalStore::new(Memory::default(), set)),
        StoreKind::File => set.open(access).await?,
    })
}

/// A store that keeps checkpoints in memory, for a reader that stores no dead letters and leaves nothing behind.
pub fn scratch() -> Arc<dyn Store> {
    Arc::new(LocalStore::new(Memory::default(), Set::nowhere()))
}
