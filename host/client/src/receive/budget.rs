//! One limit in bytes for all receivers.
//!
//! A quarter is split evenly, so that no partition starves. The rest is a pool that the busy links share.
//! Where a share is less than one event, links borrow in turns.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// Links open together, so the first to be busy must leave some of the pool for the next.
const FEWEST_SHARES: usize = 4;
/// The largest event of the Standard tier, with its metadata.
const USUAL_LARGEST_EVENT: usize = 1088 << 10;

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// Events that are larger than expected may exceed it by a quarter and 1 MiB. One receiver at a time may
/// go beyond that, for one event.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    /// Those who wait for a turn queue on this lock.
    line: tokio::sync::Mutex<()>,
    room_made: Notify,
}

#[derive(Debug, Default)]
struct Ledger {
    total: usize,
    accounts: usize,
    busy: usize,
    /// What accounts have reserved beyond their floors.
    lent: usize,
    is_overdrawn: bool,
}

impl Ledger {
    fn floor(&self) -> usize {
        self.total / 4 / self.accounts.max(1)
    }

    fn pool(&self) -> usize {
        self.total - self.total / 4
    }
}

impl Budget {
    /// A budget of `bytes`. Clones share it.
    pub fn new(bytes: usize) -> Self {
        let ledger = Ledger { total: bytes, ..Ledger::default() };
        Self(Arc::new(Shared { ledger: ledger.into(), ..Shared::default() }))
    }

    /// Waits in line, and then until `take_turn` says that it is done.
    pub(super) async fn wait_in_line(&self, take_turn: impl Fn() -> bool) {
        let _first = self.0.line.lock().await;
        while !take_turn() {
            self.0.room_made.notified().await;
        }
    }

    pub(super) fn account(&self) -> Account {
        self.0.ledger.lock().accounts += 1;
        Account { budget: self.clone(), reserved: 0, borrowed: 0, is_busy: false, has_overdraft: false }
    }
}

/// One link's part of a budget.
#[derive(Debug)]
pub(super) struct Account {
    budget: Budget,
    reserved: usize,
    borrowed: usize,
    is_busy: bool,
    has_overdraft: bool,
}

impl Account {
    pub fn reserved(&self) -> usize {
        self.reserved
    }

    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    /// Only a busy account has a share of the pool.
    pub fn set_busy(&mut self, is_busy: bool) {
        if std::mem::replace(&mut self.is_busy, is_busy) != is_busy {
            let mut ledger = self.budget.0.ledger.lock();
            ledger.busy = if is_busy { ledger.busy + 1 } else { ledger.busy - 1 };
        }
    }

    /// Reserves what `plan` returns. It is given the most that the account may ask for now.
    pub fn plan(&mut self, plan: impl FnOnce(usize) -> usize) {
        let shared = self.budget.0.clone();
        let mut ledger = shared.ledger.lock();
        let has_line = shared.line.try_lock().is_err();
        let fair = ledger.pool() / ledger.busy.max(ledger.accounts.min(FEWEST_SHARES)).max(1);
        let free = (ledger.pool() + self.borrowed).saturating_sub(ledger.lent);
        let share = if self.is_busy && !has_line { fair.min(free) } else { 0 };
        let bytes = plan(ledger.floor() + share);
        self.reserve(&mut ledger, bytes);
    }

    /// Reserves `bytes` for one event that is yet to be asked for, if there is room.
    pub fn take_turn(&mut self, bytes: usize) -> bool {
        self.try_reserve(bytes, false, true)
    }

    /// Makes the reservation cover `bytes` that have arrived, if there is room.
    pub fn cover(&mut self, bytes: usize, is_one_event: bool) -> bool {
        bytes <= self.reserved || self.try_reserve(bytes, true, is_one_event)
    }

    fn try_reserve(&mut self, bytes: usize, has_arrived: bool, may_overdraw: bool) -> bool {
        let shared = self.budget.0.clone();
        let mut ledger = shared.ledger.lock();
        let slack = if has_arrived { ledger.total / 4 + USUAL_LARGEST_EVENT } else { 0 };
        let free = (ledger.pool() + slack + self.borrowed).saturating_sub(ledger.lent);
        if bytes > ledger.floor() + free {
            if !may_overdraw || (ledger.is_overdrawn && !self.has_overdraft) {
                return false;
            }
            (ledger.is_overdrawn, self.has_overdraft) = (true, true);
        }
        self.reserve(&mut ledger, bytes);
        true
    }

    fn reserve(&mut self, ledger: &mut Ledger, bytes: usize) {
        let (before, beyond_floor) =
            ((ledger.lent, ledger.is_overdrawn), bytes.saturating_sub(ledger.floor()));
        ledger.lent -= self.borrowed;
        if self.has_overdraft && (beyond_floor == 0 || ledger.lent + beyond_floor <= ledger.pool()) {
            (ledger.is_overdrawn, self.has_overdraft) = (false, false);
        }
        (self.reserved, self.borrowed) = (bytes, if self.has_overdraft { 0 } else { beyond_floor });
        ledger.lent += self.borrowed;
        if ledger.lent < before.0 || ledger.is_overdrawn != before.1 {
            self.budget.0.room_made.notify_one();
        }
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.set_busy(false);
        self.plan(|_| 0);
        self.budget.0.ledger.lock().accounts -= 1;
    }
}
