//! One limit in bytes for all receivers.
//!
//! Half is split evenly, so that no partition starves. The other half is lent to those with a
//! backlog. On a wide hub they borrow in turns, so that each still reads in large batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::FRAME_BYTES;

/// A turn borrows this part of what is lent.
const TURN_SHARES: usize = 6;
/// The last share is for the batches that earlier turns brought.
const TURNS_AT_ONCE: usize = TURN_SHARES - 1;
/// With more leases than this, an even share is far below what a turn borrows.
const UNCROWDED_LEASES: usize = 16;
/// About how long a turn takes when the hub is not what holds reading back.
const TIME_PER_TURN: Duration = Duration::from_micros(700);

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// One receiver at a time may go beyond it, to finish an event that is larger than what is left.
#[derive(Clone, Debug)]
pub struct Budget {
    ledger: Arc<Mutex<Ledger>>,
    turns: Arc<Semaphore>,
}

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
        let ledger = Ledger { half: bytes / 2, ..Ledger::default() };
        Self { ledger: Arc::new(ledger.into()), turns: Arc::new(Semaphore::new(TURNS_AT_ONCE)) }
    }

    /// Waits in line for the right to a [`Loan::Turn`]. It gives up when a round is overdue, so that
    /// neither a distant hub nor quiet partitions hold a reader below its even share.
    pub(super) async fn turn(&self) -> Option<SemaphorePermit<'_>> {
        let round = TIME_PER_TURN * self.ledger.lock().leases as u32;
        tokio::time::timeout(round, self.turns.acquire()).await.ok()?.ok()
    }

    pub(super) fn lease(&self) -> Lease {
        let mut ledger = self.ledger.lock();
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
    /// Enough for one batch of small events.
    Turn,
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
        let mut ledger = self.budget.ledger.lock();
        let share = (ledger.half / ledger.leases.max(1)).max(2 * FRAME_BYTES);
        ledger.lent -= self.borrowed;
        let lendable = match loan {
            Loan::None => 0,
            Loan::Third => ledger.half / 3,
            Loan::All => ledger.half,
            Loan::Turn => ledger.half.min(ledger.lent + ledger.half / TURN_SHARES),
        };
        let spare = lendable.saturating_sub(ledger.lent);
        let allowed = wanted.min(share + spare).max(committed);
        self.borrowed = allowed.saturating_sub(share);
        ledger.lent += self.borrowed;
        allowed
    }

    /// Whether there is room to lend, or else whether it is this lease's turn to overdraw.
    pub fn may_finish_event(&mut self) -> bool {
        let mut ledger = self.budget.ledger.lock();
        if ledger.lent >= ledger.half && !std::mem::replace(&mut self.is_finishing, true) {
            ledger.finishing.push_back(self.id);
        }
        ledger.lent < ledger.half || ledger.finishing.front() == Some(&self.id)
    }

    pub fn end_turn(&mut self) {
        if std::mem::take(&mut self.is_finishing) {
            self.budget.ledger.lock().finishing.retain(|id| *id != self.id);
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.budget.ledger.lock().leases > UNCROWDED_LEASES
    }

    pub fn is_borrowing(&self) -> bool {
        self.borrowed > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_turn();
        let mut ledger = self.budget.ledger.lock();
        ledger.leases -= 1;
        ledger.lent -= self.borrowed;
    }
}
