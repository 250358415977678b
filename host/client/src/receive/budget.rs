//! One limit in bytes for all receivers.
//!
//! Half is split evenly, so that no partition starves. The other half is lent to those with a
//! backlog. On a wide hub they borrow in turns, so that each still reads in large batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::FRAME_BYTES;

/// A grant is this part of what is lent.
const GRANT_SHARES: usize = 6;
/// With more accounts than this, an even share is far below a grant.
const UNCROWDED_ACCOUNTS: usize = 16;
/// Loans come back sooner than this when the processor is what holds reading back.
const GRANT_TIMEOUT: Duration = Duration::from_millis(5);

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// One receiver at a time may go beyond it, to finish an event that is larger than what is left.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    /// Waiters queue on this lock. True if the last wait for memory timed out.
    is_jammed: tokio::sync::Mutex<bool>,
    room_made: Notify,
}

#[derive(Debug, Default)]
struct Ledger {
    half: usize,
    accounts: usize,
    lent: usize,
    issued: u64,
    /// The accounts that wait to finish an event. The first may overdraw.
    finishing: VecDeque<u64>,
}

impl Ledger {
    fn has_room_for_grant(&self) -> bool {
        self.lent + self.half / GRANT_SHARES <= self.half
    }
}

impl Budget {
    /// A budget of `bytes`. Clones share it.
    pub fn new(bytes: usize) -> Self {
        let ledger = Ledger { half: bytes / 2, ..Ledger::default() };
        Self(Arc::new(Shared { ledger: ledger.into(), ..Shared::default() }))
    }

    /// Waits in line until a [`Loan::Grant`] can be made, and tells `borrow` whether it can. While a distant
    /// hub, a slow sink or quiet partitions keep the loans, nobody waits.
    pub(super) async fn wait_for_grant(&self, borrow: impl FnOnce(bool)) {
        let mut is_jammed = self.0.is_jammed.lock().await;
        let has_room = || self.0.ledger.lock().has_room_for_grant();
        let room = async {
            while !has_room() {
                self.0.room_made.notified().await;
            }
        };
        *is_jammed = !has_room() && (*is_jammed || tokio::time::timeout(GRANT_TIMEOUT, room).await.is_err());
        borrow(!*is_jammed);
    }

    pub(super) fn account(&self) -> Account {
        let mut ledger = self.0.ledger.lock();
        ledger.accounts += 1;
        ledger.issued += 1;
        Account { budget: self.clone(), id: ledger.issued, borrowed: 0, is_finishing: false }
    }
}

/// How much of the half that is lent a receiver may draw on.
#[derive(Clone, Copy)]
pub(super) enum Loan {
    None,
    /// A window of large events is all used, and a short one moves them as fast.
    Third,
    /// Each small event takes a whole frame of the window, so most of what is lent stays unused.
    All,
    /// Enough for one batch of small events.
    Grant,
}

#[derive(Debug)]
pub(super) struct Account {
    budget: Budget,
    id: u64,
    borrowed: usize,
    is_finishing: bool,
}

impl Account {
    /// Keeps the `committed` bytes, and returns how much of `wanted` may be used in all.
    pub fn resize(&mut self, committed: usize, wanted: usize, loan: Loan) -> usize {
        let mut ledger = self.budget.0.ledger.lock();
        let share = (ledger.half / ledger.accounts.max(1)).max(2 * FRAME_BYTES);
        let had_room = ledger.has_room_for_grant();
        ledger.lent -= self.borrowed;
        let lendable = match loan {
            Loan::None => 0,
            Loan::Third => ledger.half / 3,
            Loan::All => ledger.half,
            Loan::Grant => ledger.half.min(ledger.lent + ledger.half / GRANT_SHARES),
        };
        let spare = lendable.saturating_sub(ledger.lent);
        let allowed = wanted.min(share + spare).max(committed);
        self.borrowed = allowed.saturating_sub(share);
        ledger.lent += self.borrowed;
        if !had_room && ledger.has_room_for_grant() {
            self.budget.0.room_made.notify_one();
        }
        allowed
    }

    /// Whether there is room to lend, or else whether this account may overdraw now.
    pub fn may_finish_event(&mut self) -> bool {
        let mut ledger = self.budget.0.ledger.lock();
        if ledger.lent >= ledger.half && !std::mem::replace(&mut self.is_finishing, true) {
            ledger.finishing.push_back(self.id);
        }
        ledger.lent < ledger.half || ledger.finishing.front() == Some(&self.id)
    }

    pub fn end_overdraft(&mut self) {
        if std::mem::take(&mut self.is_finishing) {
            self.budget.0.ledger.lock().finishing.retain(|id| *id != self.id);
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.budget.0.ledger.lock().accounts > UNCROWDED_ACCOUNTS
    }

    pub fn is_borrowing(&self) -> bool {
        self.borrowed > 0
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        self.end_overdraft();
        self.resize(0, 0, Loan::None);
        self.budget.0.ledger.lock().accounts -= 1;
    }
}
