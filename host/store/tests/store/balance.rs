use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hubcap_store::Ownership;
use hubcap_store::balance::plan;

const INTERVAL: Duration = Duration::from_secs(10);
const EXPIRY: Duration = Duration::from_secs(60);

struct Simulation {
    partitions: Vec<String>,
    records: BTreeMap<String, Ownership>,
    now: SystemTime,
    rng: fastrand::Rng,
    writes: u64,
}

impl Simulation {
    fn new(partitions: usize, seed: u64) -> Self {
        let partitions = (0..partitions).map(|id| id.to_string()).collect();
        Self {
            partitions,
            records: BTreeMap::new(),
            now: UNIX_EPOCH,
            rng: fastrand::Rng::with_seed(seed),
            writes: 0,
        }
    }

    /// Returns how many partitions changed hands. Some owners act on a listing that others have outdated.
    fn run(&mut self, owners: usize, rounds: usize) -> usize {
        let mut moves = 0;
        for _ in 0..rounds {
            self.now += INTERVAL;
            let mut order: Vec<_> = (0..owners).map(|owner| format!("owner-{owner}")).collect();
            self.rng.shuffle(&mut order);
            let mut listing = self.records.clone();
            for owner in order {
                if self.rng.bool() {
                    listing = self.records.clone();
                }
                let records: Vec<_> = listing.values().cloned().collect();
                for partition in plan(&owner, &self.partitions, &records, self.now, EXPIRY, &mut self.rng) {
                    if listing.get(&partition) == self.records.get(&partition) {
                        self.writes += 1;
                        let etag = Some(self.writes.to_string());
                        let record = Ownership {
                            partition: partition.clone(),
                            owner: owner.clone(),
                            modified: self.now,
                            etag,
                        };
                        moves += usize::from(
                            self.records.insert(partition, record).is_none_or(|old| old.owner != owner),
                        );
                    }
                }
            }
        }
        moves
    }

    fn shares(&self) -> Vec<usize> {
        let mut counts = BTreeMap::new();
        for record in self.records.values().filter(|record| record.is_active(self.now, EXPIRY)) {
            *counts.entry(&record.owner).or_default() += 1;
        }
        let mut shares: Vec<usize> = counts.into_values().collect();
        shares.sort_by(|a, b| b.cmp(a));
        shares
    }
}

#[test]
fn owners_settle_on_even_shares_and_then_nothing_moves() {
    let cases: [(usize, usize, &[usize]); 4] =
        [(8, 3, &[3, 3, 2]), (3, 5, &[1, 1, 1]), (32, 5, &[7, 7, 6, 6, 6]), (1, 2, &[1])];
    for (partitions, owners, shares) in cases {
        for seed in 0..30 {
            let mut simulation = Simulation::new(partitions, seed);
            simulation.run(owners, 50);
            assert_eq!(simulation.shares(), shares, "seed {seed}");
            assert_eq!(simulation.run(owners, 30), 0, "seed {seed}");
        }
    }
}

#[test]
fn a_dead_owners_partitions_are_taken_when_they_expire_and_no_sooner() {
    let mut simulation = Simulation::new(8, 1);
    simulation.run(3, 30);
    assert_eq!(simulation.run(1, 5), 0);
    simulation.run(1, 1);
    assert_eq!(simulation.shares(), [8]);
}

#[test]
fn free_partitions_are_taken_at_once_and_held_ones_one_at_a_time() {
    let mut simulation = Simulation::new(8, 1);
    assert_eq!(simulation.run(1, 1), 8);
    let Simulation { partitions, records, now, mut rng, .. } = simulation;
    let mut records: Vec<_> = records.into_values().collect();
    assert_eq!(plan("new", &partitions, &records, now, EXPIRY, &mut rng).len(), 1);
    records.iter_mut().for_each(|record| record.owner.clear());
    assert_eq!(plan("new", &partitions, &records, now, EXPIRY, &mut rng).len(), 8);
    assert!(plan("new", &[], &records, now, EXPIRY, &mut rng).is_empty());
}
