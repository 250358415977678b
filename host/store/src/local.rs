//! The stores that belong to one process.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};

use crate::folder::{Folder, off_runtime};
use crate::letters::Letters;
use crate::{Advance, Checkpoint, DeadLetter, Error, Ownership, Set, Store};

/// Each takes a thread, and each thread costs the allocator megabytes.
const OPERATIONS_AT_ONCE: usize = 4;

/// Where a local store keeps positions and owners. Its methods may block.
pub(crate) trait Ledger: Send + Sync + 'static {
    fn partitions(&self) -> Result<Vec<String>, Error>;
    fn read(&self, partition: &str) -> Result<Option<Checkpoint>, Error>;
    fn write(&self, partition: &str, checkpoint: Checkpoint) -> Result<(), Error>;
    fn owners(&self) -> Result<BTreeMap<String, String>, Error>;
    fn set_owner(&self, partition: &str, owner: &str) -> Result<(), Error>;

    /// Fails if this process no longer has the store to itself.
    fn check_lock(&self) -> Result<(), Error> {
        Ok(())
    }

    fn read_all(&self) -> Result<BTreeMap<String, Checkpoint>, Error> {
        let mut checkpoints = BTreeMap::new();
        for partition in self.partitions()? {
            checkpoints.extend(self.read(&partition)?.map(|checkpoint| (partition, checkpoint)));
        }
        Ok(checkpoints)
    }
}

pub(crate) struct LocalStore<L> {
    ledger: Arc<L>,
    partition_locks: Mutex<HashMap<String, Arc<Mutex<()>>>>,
    threads: Semaphore,
    letters: Letters<Folder>,
    set: Set,
    is_recorded: OnceCell<()>,
}

impl<L: Ledger> LocalStore<L> {
    pub fn new(ledger: L, set: Set) -> Self {
        Self {
            ledger: Arc::new(ledger),
            partition_locks: Mutex::default(),
            threads: Semaphore::new(OPERATIONS_AT_ONCE),
            letters: Letters::new(set.folder.dead_letters()),
            set,
            is_recorded: OnceCell::new(),
        }
    }

    /// Runs `work` alone on its partition. The lock is held by the thread, so it outlasts a cancelled caller.
    async fn with_partition_lock<T: Send + 'static>(
        &self,
        partition: &str,
        work: impl FnOnce(&L, &str) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (ledger, partition) = (self.ledger.clone(), partition.to_owned());
        let lock = self.partition_locks.lock().entry(partition.clone()).or_default().clone();
        let _thread = self.threads.acquire().await;
        off_runtime(move || {
            let _guard = lock.lock();
            ledger.check_lock()?;
            work(&ledger, &partition)
        })
        .await
    }
}

#[async_trait::async_trait]
impl<L: Ledger> Store for LocalStore<L> {
    async fn checkpoints(&self) -> Result<BTreeMap<String, Checkpoint>, Error> {
        let ledger = self.ledger.clone();
        off_runtime(move || ledger.read_all()).await
    }

    async fn checkpoint(&self, partition: &str) -> Result<Option<Checkpoint>, Error> {
        self.letters.forget(partition);
        self.with_partition_lock(partition, L::read).await
    }

    async fn advance(&self, partition: &str, checkpoint: &Checkpoint) -> Result<Advance, Error> {
        let next = stamped(checkpoint)?;
        self.with_partition_lock(partition, |ledger, partition| match ledger.read(partition)? {
            Some(stored) if stored.is_ahead_of(&next) => Ok(Advance::Behind(stored)),
            _ => ledger.write(partition, next).map(|()| Advance::Written),
        })
        .await
    }

    async fn create(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        let first = stamped(checkpoint)?;
        self.with_partition_lock(partition, |ledger, partition| match ledger.read(partition)? {
            Some(_) => Ok(()),
            None => ledger.write(partition, first),
        })
        .await
    }

    async fn reset(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        let next = stamped(checkpoint)?;
        self.with_partition_lock(partition, |ledger, partition| ledger.write(partition, next)).await
    }

    async fn ownership(&self) -> Result<Vec<Ownership>, Error> {
        let ledger = self.ledger.clone();
        let owners = off_runtime(move || ledger.check_lock().and_then(|()| ledger.owners())).await?;
        Ok(owners.into_iter().map(|(partition, owner)| held(partition, owner)).collect())
    }

    async fn claim(
        &self,
        partition: &str,
        owner: &str,
        _etag: Option<&str>,
    ) -> Result<Option<Ownership>, Error> {
        let owner = owner.to_owned();
        self.with_partition_lock(partition, |ledger, partition| {
            ledger.set_owner(partition, &owner)?;
            Ok(Some(held(partition.to_owned(), owner)))
        })
        .await
    }

    fn is_shared(&self) -> bool {
        false
    }

    async fn add_dead_letters(&self, letters: &[DeadLetter]) -> Result<(), Error> {
        let ledger = self.ledger.clone();
        off_runtime(move || ledger.check_lock()).await?;
        // The memory store has no folder until it has a dead letter.
        self.is_recorded.get_or_try_init(|| self.set.record_owner()).await?;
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

    fn requests(&self) -> u64 {
        0
    }
}

fn stamped(checkpoint: &Checkpoint) -> Result<Checkpoint, Error> {
    checkpoint.check()?;
    Ok(Checkpoint { written_at: Some(SystemTime::now()), ..checkpoint.clone() })
}

/// A local owner lasts as long as its process, so its claim is always new.
fn held(partition: String, owner: String) -> Ownership {
    Ownership { partition, owner, modified: SystemTime::now(), etag: None }
}

#[derive(Default)]
pub(crate) struct Memory {
    checkpoints: Mutex<BTreeMap<String, Checkpoint>>,
    owners: Mutex<BTreeMap<String, String>>,
}

impl Ledger for Memory {
    fn partitions(&self) -> Result<Vec<String>, Error> {
        Ok(self.checkpoints.lock().keys().cloned().collect())
    }

    fn read(&self, partition: &str) -> Result<Option<Checkpoint>, Error> {
        Ok(self.checkpoints.lock().get(partition).cloned())
    }

    fn write(&self, partition: &str, checkpoint: Checkpoint) -> Result<(), Error> {
        self.checkpoints.lock().insert(partition.to_owned(), checkpoint);
        Ok(())
    }

    fn owners(&self) -> Result<BTreeMap<String, String>, Error> {
        Ok(self.owners.lock().clone())
    }

    fn set_owner(&self, partition: &str, owner: &str) -> Result<(), Error> {
        self.owners.lock().insert(partition.to_owned(), owner.to_owned());
        Ok(())
    }
}
