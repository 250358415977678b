//! One limit in bytes for all receivers.
//!
//! Half is split evenly, so that no partition starves. The other half is lent to those with a
//! backlog, so that a wide hub still reads in large batches.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::FRAME_BYTES;

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// A receiver that holds nothing can always finish one event, however large.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Mutex<Ledger>>);

#[derive(Debug)]
struct Ledger {
    half: usize,
    leases: usize,
    lent: usize,
}

impl Budget {
    /// A budget of `bytes`. Clones share it.
    pub fn new(bytes: usize) -> Self {
        Self(Arc::new(Mutex::new(Ledger { half: bytes / 2, leases: 0, lent: 0 })))
    }

    pub(super) fn lease(&self) -> Lease {
        self.0.lock().leases += 1;
        Lease { budget: self.clone(), borrowed: 0 }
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
    borrowed: usize,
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

    pub fn is_borrowing(&self) -> bool {
        self.borrowed > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let mut ledger = self.budget.0.lock();
        ledger.leases -= 1;
        ledger.lent -= self.borrowed;
    }
}
