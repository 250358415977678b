//! One budget in bytes for the events that are read and the records that are made of them.
//!
//! Two thirds go to the links. The rest is for records: most of it is a pool that all partitions share, and a
//! reserve gives each a little of its own, so that a stuck destination starves nobody else.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hubcap_client::Budget;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// The pool gives larger batches than the reserve, so it is worth a short wait.
const POOL_WAIT: Duration = Duration::from_millis(20);

/// The memory of one process, or of one tenant. Clones share it.
#[derive(Clone)]
pub struct MemoryBudget(Arc<Shared>);

struct Shared {
    input: Budget,
    /// One permit is a KiB.
    pool: Arc<Semaphore>,
    pool_bytes: usize,
    reserve_bytes: usize,
    partitions: AtomicUsize,
    /// The records of one event at a time may exceed the budget.
    overdraft: Arc<Semaphore>,
}

impl MemoryBudget {
    /// A budget of `bytes`.
    pub fn new(bytes: usize) -> Self {
        let (output, reserve_bytes) = (bytes / 3, bytes / 24);
        let pool_bytes = output - reserve_bytes;
        Self(Arc::new(Shared {
            input: Budget::new(bytes - output),
            pool: Arc::new(Semaphore::new(pool_bytes >> 10)),
            pool_bytes,
            reserve_bytes,
            partitions: AtomicUsize::new(0),
            overdraft: Arc::new(Semaphore::new(1)),
        }))
    }

    /// The part for links.
    pub fn input(&self) -> Budget {
        self.0.input.clone()
    }

    /// The most bytes of records that one destination can hold.
    pub fn output_bytes(&self) -> usize {
        self.0.pool_bytes
    }

    pub(crate) fn account(&self) -> Account {
        self.0.partitions.fetch_add(1, Ordering::Relaxed);
        Account { budget: self.0.clone(), own: Arc::new(Semaphore::new(1)) }
    }
}

/// One partition's way to memory for records.
pub(crate) struct Account {
    budget: Arc<Shared>,
    /// One batch at a time may use the partition's part of the reserve.
    own: Arc<Semaphore>,
}

/// Memory for one batch's records.
pub(crate) struct Reservation {
    permit: OwnedSemaphorePermit,
    kind: Kind,
    /// How much to plan for.
    pub bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Pool,
    Reserve,
    Overdraft,
}

impl Account {
    /// Waits for at least `least` bytes, which is what one event needs, and takes up to `wanted`.
    pub async fn reserve(&self, least: usize, wanted: usize) -> Option<Reservation> {
        let Shared { pool, pool_bytes, reserve_bytes, partitions, overdraft, .. } = &*self.budget;
        let fits_pool = least <= pool_bytes / 2;
        let from_pool = wanted.min(pool_bytes / 4).max(least);
        let elsewhere = async {
            if fits_pool {
                tokio::time::sleep(POOL_WAIT).await;
            }
            let own_bytes = reserve_bytes / partitions.load(Ordering::Relaxed).max(1);
            let (semaphore, kind, bytes) = match least <= own_bytes {
                true => (&self.own, Kind::Reserve, own_bytes),
                false => (overdraft, Kind::Overdraft, least),
            };
            Some(Reservation { permit: semaphore.clone().acquire_owned().await.ok()?, kind, bytes })
        };
        tokio::select! {
            biased;
            permit = pool.clone().acquire_many_owned(kib(from_pool)), if fits_pool => {
                Some(Reservation { permit: permit.ok()?, kind: Kind::Pool, bytes: from_pool })
            }
            reservation = elsewhere => reservation,
        }
    }

    /// Makes `reservation` cover exactly `bytes`, if that takes no waiting.
    pub fn resize(&self, reservation: &mut Reservation, bytes: usize) -> bool {
        let from_pool = |kib: u32| {
            let permit = self.budget.pool.clone().try_acquire_many_owned(kib).ok();
            permit.filter(|_| bytes <= self.budget.pool_bytes / 2)
        };
        if reservation.kind == Kind::Pool {
            let (held, needed) = (reservation.permit.num_permits() as u32, kib(bytes));
            return match held.checked_sub(needed) {
                Some(spare) => reservation.permit.split(spare as usize).is_some(),
                None => from_pool(needed - held).map(|more| reservation.permit.merge(more)).is_some(),
            };
        }
        if let Some(permit) = from_pool(kib(bytes)) {
            *reservation = Reservation { permit, kind: Kind::Pool, bytes };
        }
        reservation.kind != Kind::Reserve || bytes <= reservation.bytes
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.budget.partitions.fetch_sub(1, Ordering::Relaxed);
    }
}

fn kib(bytes: usize) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX >> 3)
}
