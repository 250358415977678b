use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use hubcap_client::HubInfo;
use hubcap_error::Error;
use hubcap_store::{Advance, Checkpoint, DeadLetter, Ownership, Store};
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use crate::StoreOpener;

/// One instance's way to a store that others may share.
#[derive(Clone, Default)]
pub struct FakeStore {
    pub state: Arc<Mutex<StoreState>>,
    pub error: Arc<Mutex<Option<Error>>>,
}

#[derive(Default)]
pub struct StoreState {
    pub is_shared: bool,
    pub letters_fail: bool,
    pub letters: Vec<DeadLetter>,
    pub checkpoints: BTreeMap<String, Checkpoint>,
    /// Each partition's owner, its last claim, and its version.
    owners: BTreeMap<String, (String, Instant, u32)>,
}

impl FakeStore {
    /// The same store, as another machine reaches it.
    pub fn elsewhere(&self) -> Self {
        self.state.lock().is_shared = true;
        Self { state: self.state.clone(), error: Arc::default() }
    }

    pub fn position(&self, partition: usize) -> Option<i64> {
        self.state.lock().checkpoints.get(&partition.to_string())?.sequence_number
    }

    pub fn owners(&self) -> Vec<String> {
        let mut owners: Vec<_> = self.state.lock().owners.values().map(|(owner, ..)| owner.clone()).collect();
        owners.sort();
        owners
    }

    /// Each letter's sequence number and destination.
    pub fn letters(&self) -> Vec<(i64, Option<String>)> {
        self.state
            .lock()
            .letters
            .iter()
            .map(|letter| (letter.sequence_number, letter.target.clone()))
            .collect()
    }

    fn reach(&self) -> Result<MutexGuard<'_, StoreState>, Error> {
        self.error.lock().clone().map_or_else(|| Ok(self.state.lock()), Err)
    }
}

fn record(partition: &str, (owner, claimed_at, version): &(String, Instant, u32)) -> Ownership {
    let modified = SystemTime::now() - claimed_at.elapsed();
    Ownership { partition: partition.into(), owner: owner.clone(), modified, etag: Some(version.to_string()) }
}

#[async_trait]
impl StoreOpener for FakeStore {
    async fn open(&self, _: &HubInfo) -> Result<Arc<dyn Store>, Error> {
        self.reach().map(|_| Arc::new(self.clone()) as _)
    }
}

#[async_trait]
impl Store for FakeStore {
    async fn checkpoints(&self) -> Result<BTreeMap<String, Checkpoint>, Error> {
        Ok(self.reach()?.checkpoints.clone())
    }

    async fn checkpoint(&self, partition: &str) -> Result<Option<Checkpoint>, Error> {
        Ok(self.reach()?.checkpoints.get(partition).cloned())
    }

    async fn advance(&self, partition: &str, checkpoint: &Checkpoint) -> Result<Advance, Error> {
        match self.checkpoint(partition).await? {
            Some(stored) if stored.sequence_number > checkpoint.sequence_number => {
                Ok(Advance::Behind(stored))
            }
            _ => self.reset(partition, checkpoint).await.map(|()| Advance::Written),
        }
    }

    async fn create(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.reach()?.checkpoints.entry(partition.into()).or_insert(checkpoint.clone());
        Ok(())
    }

    async fn reset(&self, partition: &str, checkpoint: &Checkpoint) -> Result<(), Error> {
        self.reach()?.checkpoints.insert(partition.into(), checkpoint.clone());
        Ok(())
    }

    async fn ownership(&self) -> Result<Vec<Ownership>, Error> {
        Ok(self.reach()?.owners.iter().map(|(partition, claim)| record(partition, claim)).collect())
    }

    async fn claim(
        &self,
        partition: &str,
        owner: &str,
        etag: Option<&str>,
    ) -> Result<Option<Ownership>, Error> {
        let mut state = self.reach()?;
        let version = state.owners.get(partition).map(|(.., version)| *version);
        if version.map(|version| version.to_string()).as_deref() != etag {
            return Ok(None);
        }
        state.owners.insert(partition.into(), (owner.into(), Instant::now(), version.unwrap_or(0) + 1));
        Ok(Some(record(partition, &state.owners[partition])))
    }

    fn is_shared(&self) -> bool {
        self.state.lock().is_shared
    }

    async fn add_dead_letters(&self, letters: &[DeadLetter]) -> Result<(), Error> {
        let mut state = self.reach()?;
        if state.letters_fail {
            return Err(Error::retry("the disk is full"));
        }
        state.letters.extend_from_slice(letters);
        Ok(())
    }

    async fn dead_letter_groups(&self) -> Result<Vec<String>, Error> {
        Err(Error::invalid("a consumer never reads dead letters"))
    }

    async fn dead_letters(&self, _: &str) -> Result<Vec<DeadLetter>, Error> {
        Err(Error::invalid("a consumer never reads dead letters"))
    }

    async fn replace_dead_letters(&self, _: &str, _: &[DeadLetter]) -> Result<(), Error> {
        Err(Error::invalid("a consumer never removes dead letters"))
    }

    fn requests(&self) -> u64 {
        0
    }
}
