//! One hub: its partitions, where a send goes, and what retention drops.

use std::ops::Range;

use parking_lot::Mutex;

use crate::Error;
use crate::event::Incoming;
use crate::log::Log;
use crate::readers::Attached;
use crate::refusal::Refusal;
use crate::routing::partition_for_key;
use crate::selector::Offsets;

pub(crate) const MAX_PARTITIONS: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Retention {
    pub bytes_per_hub: usize,
    pub events_per_partition: usize,
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub log: Log,
    pub readers: Vec<Attached>,
    pub stalled: bool,
    /// Requests and attaches get no answer.
    pub offline: bool,
    /// Events that count, and are never delivered.
    pub compacted: Range<i64>,
}

#[derive(Debug)]
pub(crate) struct Hub {
    pub name: String,
    pub state: Mutex<HubState>,
    retention: Retention,
}

#[derive(Debug, Default)]
pub(crate) struct HubState {
    pub created_at: i64,
    pub partitions: Vec<Partition>,
    pub offsets: Offsets,
    pub epoch: i32,
    next_unkeyed: usize,
}

impl HubState {
    pub fn grow_to(&mut self, partitions: usize) -> Result<(), Error> {
        if !(1..=MAX_PARTITIONS).contains(&partitions) {
            return Err(Error::Setting(format!(
                "a hub has 1 to {MAX_PARTITIONS} partitions, not {partitions}"
            )));
        }
        let log = || Log::new(self.offsets, self.epoch);
        self.partitions.resize_with(partitions, || Partition {
            log: log(),
            readers: Vec::new(),
            stalled: false,
            offline: false,
            compacted: 0..0,
        });
        Ok(())
    }

    /// The partition that a client names with `id`, and its number.
    pub fn find(&mut self, id: &str) -> Result<(usize, &mut Partition), Refusal> {
        let count = self.partitions.len();
        let found = id.parse().ok().and_then(|index: usize| Some((index, self.partitions.get_mut(index)?)));
        found.ok_or_else(|| Refusal::no_such_partition(count))
    }
}

impl Hub {
    pub fn new(
        name: String,
        partitions: usize,
        retention: Retention,
        now: i64,
        epoch: i32,
    ) -> Result<Self, Error> {
        let mut state = HubState { created_at: now, epoch, ..HubState::default() };
        state.grow_to(partitions)?;
        Ok(Self { name, state: Mutex::new(state), retention })
    }

    pub fn with_partition<T>(&self, index: usize, act: impl FnOnce(&mut Partition) -> T) -> Result<T, Error> {
        let unknown = || Error::UnknownPartition { hub: self.name.clone(), partition: index };
        self.state.lock().partitions.get_mut(index).map(act).ok_or_else(unknown)
    }

    /// The partition for a send to the hub as a whole: by key, or else each in turn.
    pub fn route(&self, key: Option<&str>) -> usize {
        let mut state = self.state.lock();
        let partitions = state.partitions.len();
        key.map(|key| partition_for_key(key, partitions)).unwrap_or_else(|| {
            let turn = state.next_unkeyed % partitions;
            state.next_unkeyed = turn + 1;
            turn
        })
    }

    /// Stores `events` next to each other and returns the sequence number of the last.
    pub fn append(&self, index: usize, events: &[Incoming<'_>], now: i64) -> Result<i64, Error> {
        let last = self.with_partition(index, |Partition { log, readers, .. }| {
            for event in events {
                log.append(event, now);
            }
            log.trim_while(|log| (log.end() - log.first()) as usize > self.retention.events_per_partition);
            for reader in readers {
                reader.peer.wake.notify_one();
            }
            log.last.sequence_number
        })?;
        self.make_room();
        Ok(last)
    }

    /// Takes from the fullest partition, so that a busy one can use the whole budget but not empty a quiet one.
    fn make_room(&self) {
        let partitions = &mut self.state.lock().partitions;
        loop {
            let total: usize = partitions.iter().map(|partition| partition.log.bytes).sum();
            let excess = total.saturating_sub(self.retention.bytes_per_hub);
            let logs = partitions.iter_mut().map(|partition| &mut partition.log);
            let Some(fullest) = logs.filter(|_| excess > 0).max_by_key(|log| log.bytes) else { return };
            let target = fullest.bytes.saturating_sub(excess);
            fullest.trim_while(|log| log.bytes > target);
        }
    }
}
