//! Shares partitions among instances the way Microsoft's processors do, so that both can read one hub.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use crate::Ownership;

impl Ownership {
    /// Whether someone holds the partition: it is neither released nor older than `expiry`.
    pub fn is_active(&self, now: SystemTime, expiry: Duration) -> bool {
        !self.owner.is_empty() && now.duration_since(self.modified).unwrap_or_default() < expiry
    }
}

/// The partitions that `me` should claim this round: first its own, to renew them, and then new ones.
///
/// It takes its whole share of the free and expired partitions at once. If there are none and it is short,
/// it steals one from the owner with most.
pub fn plan(
    me: &str,
    partitions: &[String],
    ownership: &[Ownership],
    now: SystemTime,
    expiry: Duration,
    rng: &mut fastrand::Rng,
) -> Vec<String> {
    let records: HashMap<_, _> = ownership.iter().map(|record| (&record.partition, record)).collect();
    let (mut mine, mut free, mut others) = (Vec::new(), Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for partition in partitions {
        match records.get(partition) {
            Some(record) if record.owner == me => mine.push(partition),
            Some(record) if record.is_active(now, expiry) => {
                others.entry(&record.owner).or_default().push(partition)
            }
            _ => free.push(partition),
        }
    }

    let owners = others.len() + 1;
    let (least, spare) = (partitions.len() / owners, partitions.len() % owners);
    let spare_is_left = others.values().filter(|held| held.len() > least).count() < spare;
    let wanted = (least + usize::from(spare_is_left)).saturating_sub(mine.len());
    let most = others.values().map(Vec::len).max().unwrap_or_default();
    if !free.is_empty() {
        rng.shuffle(&mut free);
        mine.extend(free.into_iter().take(wanted));
    } else if wanted > 0 && most > mine.len() + 1 {
        mine.extend(
            rng.choice(others.into_values().filter(|held| held.len() == most).flatten().collect::<Vec<_>>()),
        );
    }
    mine.into_iter().cloned().collect()
}
