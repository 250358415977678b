//! The store that instances share: Azure Blob Storage, in the layout of Microsoft's processors.

pub(crate) mod container;
pub(crate) mod files;
pub(crate) mod layout;
pub(crate) mod signer;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use hubcap_net::Network;
use hubcap_settings::Connection;
use parking_lot::Mutex;

use self::container::{Container, Expect, Metadata, Outcome};
use self::layout::{CHECKPOINT, OWNER, OWNERSHIP, Set};
use self::signer::Signer;
use crate::letters::{Backend, Letters};
use crate::{Access, Advance, Checkpoint, DeadLetter, Error, Ownership, Scope, Store, format};

/// No host has this name, so no processor lists it.
const DEAD_LETTERS: &str = "hubcap_dead_letters/";
const MAX_CONFLICTS: usize = 10;

pub(crate) struct BlobStore {
    container: Arc<Container>,
    path: String,
    /// Checkpoints found under another spelling of the path. They count until this one has its own.
    adopted: BTreeMap<String, Checkpoint>,
    seen: Mutex<HashMap<String, Seen>>,
    letters: Letters<Prefixed>,
    pipeline: String,
}

/// A checkpoint blob as it was last read or written. With no ETag, it was absent.
#[derive(Clone, Default)]
struct Seen {
    etag: Option<String>,
    checkpoint: Option<Checkpoint>,
}

impl BlobStore {
    pub async fn open(
        connection: &Connection,
        scope: &Scope,
        network: &Network,
        access: Access,
    ) -> Result<Self, Error> {
        let settings = &connection.checkpoint;
        let name = settings.container.as_deref();
        let name = name.ok_or_else(|| Error::invalid("the blob store needs checkpoint.container"))?;
        let container = Arc::new(Container::new(&Signer::new(connection, network)?, name)?);
        let lower_case = scope.path().to_lowercase();
        let prefix = format!("{DEAD_LETTERS}{lower_case}{}/", format::escape(&scope.pipeline));
        let mut store = Self {
            letters: Letters::new(Prefixed { container: container.clone(), prefix }),
            container,
            path: if settings.keep_case { scope.path() } else { lower_case },
            adopted: BTreeMap::new(),
            seen: Mutex::default(),
            pipeline: scope.pipeline.clone(),
        };
        if access == Access::Exclusive {
            store.container.ensure().await?;
        }
        store.adopt(connection, access).await?;
        Ok(store)
    }

    /// Blob names are case-sensitive and hub names are not, so `$Default` may hold this group's progress.
    async fn adopt(&mut self, connection: &Connection, access: Access) -> Result<(), Error> {
        let (own, others): (Vec<_>, Vec<_>) =
            Set::find(&self.container, &self.path).await?.into_iter().partition(|set| set.path == self.path);
        for set in others {
            if access == Access::Exclusive && set.is_in_use(connection) {
                return Err(Error::refused(format!(
                    "another processor is reading this group with its blobs under {}, not {}; stop it, or to share \
                     partitions with it set checkpoint.keep_case = true and spell the names as it does",
                    self.container.place(&set.path),
                    self.path
                )));
            }
            for (partition, found) in set.checkpoints()? {
                // Of several, the earliest is the one that cannot skip events.
                if self.adopted.get(&partition).is_none_or(|known| known.is_ahead_of(&found)) {
                    self.adopted.insert(partition, found);
                }
            }
        }
        for entry in own.iter().flat_map(|set| &set.entries) {
            if let Some(partition) = layout::partition(&entry.name, &self.blob(CHECKPOINT, ""))
                && !matches!(layout::checkpoint(entry), Ok(None))
            {
                self.adopted.remove(partition);
            }
        }
        if access == Access::Exclusive {
            for (partition, checkpoint) in &self.adopted {
                let name = self.blob(CHECKPOINT, partition);
                tracing::info!("{name} starts from a checkpoint found under the same name in another case");
                self.container.set_metadata(&name, &layout::metadata(checkpoint)?, Expect::Absent).await?;
            }
        }
        Ok(())
    }

    fn blob(&self, kind: &str, partition: &str) -> String {
        format!("{}{kind}{partition}", self.path)
    }

    /// The blob to write for `partition`, which listings must be able to find again.
    fn writable(&self, kind: &str, partition: &str) -> Result<String, Error> {
        let id = layout::partition(partition, "");
        Ok(self.blob(
            kind,
            id.ok_or_else(|| Error::invalid(format!("{partition:?} is not a partition's number")))?,
        ))
    }

    async fn write_unless(
        &self,
        partition: &str,
        checkpoint: &Checkpoint,
        stands: impl Fn(&Checkpoint) -> bool + Copy,
    ) -> Result<Advance, Error> {
        // Memory is trusted only to allow a write, which its ETag guards. Someone may have reset the blob since.
        let mut remembered = self.seen.lock().get(partition).cloned();
        remembered = remembered.filter(|seen| !seen.checkpoint.as_ref().is_some_and(stands));
        for _ in 0..MAX_CONFLICTS {
            let seen = match remembered.take() {
                Some(seen) => seen,
                None => self.reread(partition).await?,
            };
            if let Some(stored) = seen.checkpoint.filter(stands) {
                return Ok(Advance::Behind(stored));
            }
            if self
                .write(partition, checkpoint, seen.etag.as_deref().map_or(Expect::Absent, Expect::Version))
                .await?
            {
                return Ok(Advance::Written);
            }
        }
        Err(contended(partition))
    }

    async fn reread(&self, partition: &str) -> Result<Seen, Error> {
        let mut seen = match self.container.entry(&self.blob(CHECKPOINT, partition)).await? {
            Some(entry) => Seen { checkpoint: layout::checkpoint(&entry)?, etag: entry.etag },
            None => Seen::default(),
        };
        seen.checkpoint = seen.checkpoint.or_else(|| self.adopted.get(partition).cloned());
        self.seen.lock().insert(partition.to_owned(), seen.clone());
        Ok(seen)
    }

    /// Says whether it was written.
    async fn write(
        &self,
        partition: &str,
        checkpoint: &Checkpoint,
        expect: Expect<'_>,
    ) -> Result<bool, Error> {
        let (name, metadata) = (self.writable(CHECKPOINT, partition)?, layout::metadata(checkpoint)?);
        let Outcome::Written(etag) = self.container.set_metadata(&name, &metadata, expect).await? else {
            return Ok(false);
        };
        self.seen.lock().insert(partition.to_owned(), Seen { etag, checkpoint: Some(checkpoint.clone()) });
        Ok(true)
    }
}

fn contended(partition: &str) -> Error {
    Error::retry(format!("another processor keeps changing the checkpoint of partition {partition}"))
}

#[async_trait::async_trait]
impl Store for BlobStore {
    async fn checkpoints(&self) -> Result<BTreeMap<String, Checkpoint>, Error> {
        let entries = self.container.list(&self.blob(CHECKPOINT, "")).await?;
        let mut checkpoints = self.adopted.clone();
        checkpoints.extend(Set { path: self.path.clone(), entries }.checkpoints()?);
        Ok(checkpoints)
    }

    async fn checkpoint(&self, partition: &str) -> Result<Option<Checkpoint>, Error> {
        self.letters.forget(partition);
        Ok(self.reread(partition).await?.checkpoint)
    }

    async fn advance(&self, partition: &str, checkpoint: &Checkpoint) -> Result<Advance, Error> {
        self.write_unless(partition, checkpoint, |stored| stored.is_ahead_of(checkpoint)).await
    }

    async fn create(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.write_unless(partition, checkpoint, |_| true).await.map(drop)
    }

    async fn reset(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        for _ in 0..MAX_CONFLICTS {
            if self.write(partition, checkpoint, Expect::Anything).await? {
                return Ok(());
            }
        }
        Err(contended(partition))
    }

    async fn ownership(&self) -> Result<Vec<Ownership>, Error> {
        let prefix = self.blob(OWNERSHIP, "");
        Ok(self
            .container
            .list(&prefix)
            .await?
            .iter()
            .filter_map(|entry| layout::ownership(entry, &prefix))
            .collect())
    }

    async fn claim(
        &self,
        partition: &str,
        owner: &str,
        etag: Option<&str>,
    ) -> Result<Option<Ownership>, Error> {
        let metadata = Metadata::from([(OWNER.to_owned(), owner.to_owned())]);
        let (name, expect) =
            (self.writable(OWNERSHIP, partition)?, etag.map_or(Expect::Absent, Expect::Version));
        // Taken before the request, so that the owner never thinks its claim newer than it is.
        let modified = SystemTime::now();
        Ok(match self.container.set_metadata(&name, &metadata, expect).await? {
            Outcome::Written(etag) => {
                Some(Ownership { partition: partition.into(), owner: owner.into(), modified, etag })
            }
            Outcome::Conflict => None,
        })
    }

    fn is_shared(&self) -> bool {
        true
    }

    async fn add_dead_letters(&self, letters: &[DeadLetter]) -> Result<(), Error> {
        self.letters.add(letters).await
    }

    async fn dead_letter_groups(&self) -> Result<Vec<String>, Error> {
        self.letters.groups().await
    }

    async fn dead_letters(&self, id: &str) -> Result<Vec<DeadLetter>, Error> {
        self.letters.read(id).await
    }

    async fn replace_dead_letters(&self, id: &str, remaining: &[DeadLetter]) -> Result<(), Error> {
        self.letters.replace(id, remaining).await
    }

    async fn others_with_dead_letters(&self) -> Result<Vec<String>, Error> {
        let (prefix, mut pipelines) =
            (format!("{DEAD_LETTERS}{}", self.path.to_lowercase()), BTreeSet::new());
        let pipeline = |name: &str| format::unescape(name.strip_prefix(&prefix)?.split_once('/')?.0);
        self.container.visit(&prefix, usize::MAX, |entry| pipelines.extend(pipeline(&entry.name))).await?;
        Ok(pipelines.into_iter().filter(|pipeline| *pipeline != self.pipeline).collect())
    }

    fn requests(&self) -> u64 {
        self.container.requests()
    }
}

/// The blobs under one prefix.
struct Prefixed {
    container: Arc<Container>,
    prefix: String,
}

impl Prefixed {
    fn blob(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

#[async_trait::async_trait]
impl Backend for Prefixed {
    async fn list(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let mut names = Vec::new();
        let keep =
            |entry: container::Entry| names.extend(entry.name.strip_prefix(&self.prefix).map(str::to_owned));
        self.container.visit(&self.blob(prefix), usize::MAX, keep).await?;
        Ok(names)
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        self.container.download(&self.blob(name)).await
    }

    async fn set(&self, name: &str, contents: Option<Vec<u8>>) -> Result<(), Error> {
        match contents {
            Some(bytes) => self.container.upload(&self.blob(name), bytes).await,
            None => self.container.delete(&self.blob(name)).await,
        }
    }

    fn place(&self, name: &str) -> String {
        format!("the blob {}", self.container.place(&self.blob(name)))
    }
}
