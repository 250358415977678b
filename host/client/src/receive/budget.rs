//! One limit in bytes for all receivers.
//!
//! Half is split evenly, so that no partition starves. The other half is lent to those with a
//! backlog, so that a wide hub still reads in large batches.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::FRAME_BYTES;

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// One receiver at a time may go beyond it, to finish an event that is larger than what is left.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Mutex<Ledger>>);

#[derive(Debug, Default)]
struct Ledger {
    half: usize,
    leases: usize,
    lent: usize,
    issued: u64,
    /// The leases that wait to finish an event. The first may overdraw.
    finishing: VecDeque<u64>,
}

impl Budget {
    /// A budget of `bytes`. Clones share it.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { half: bytes / 2, ..Ledger::default() })))
    }

    pub(super) fn lease(&self) -> Lease {
        let mut ledger = self.0.lock();
        ledger.leases += 1;
        ledger.issued += 1;
        Lease { budget: self.clone(), id: ledger.issued, borrowed: 0, is_finishing: false }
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
}

#[derive(Debug)]
pub(super) struct Lease {
    budget: Budget,
    id: u64,
    borrowed: usize,
    is_finishing: bool,
}

impl Lease {
    /// Keeps the `committed` bytes, and returns how much of `wanted` may be used in all.
    pub fn resize(&mut self, committed: usize, wanted: usize, loan: Loan) -> usize {
        let mut ledger = self.budget.0.lock();
        let share = (ledger.half / ledger.leases.max(1)).max(2 * FRAME_BYTES);
        ledger.lent -= self.borrowed;
        let lendable = match loan {
            Loan::None => 0,
            Loan::Third => ledger.half / 3,
            Loan::All => ledger.half,
        };
        let spare = lendable.saturating_sub(ledger.lent);
        let allowed = wanted.min(share + spare).max(committed);
        self.borrowed = allowed.saturating_sub(share);
        ledger.lent += self.borrowed;
        allowed
    }

    /// Whether there is room to lend, or else whether it is this lease's turn to overdraw.
    pub fn may_finish_event(&mut self) -> bool {
        let mut ledger = self.budget.0.lock();
        if ledger.lent >= ledger.half && !std::mem::replace(&mut self.is_finishing, true) {
            ledger.finishing.push_back(self.id);
        }
        ledger.lent < ledger.half || ledger.finishing.front() == Some(&self.id)
    }

    pub fn end_turn(&mut self) {
        if std::mem::take(&mut self.is_finishing) {
            self.budget.0.lock().finishing.retain(|id| *id != self.id);
        }
    }

    /// Whether there are so many leases that an even share is far below `useful` bytes, and a loan is not.
    pub fn is_crowded(&self, useful: usize) -> bool {
        let ledger = self.budget.0.lock();
        ledger.half / ledger.leases.max(1) < useful && ledger.half >= 16 * useful
    }

    pub fn is_borrowing(&self) -> bool {
        self.borrowed > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_turn();
        let mut ledger = self.budget.0.lock();
        ledger.leases -= 1;
        ledger.lent -= self.borrowed;
    }
}
