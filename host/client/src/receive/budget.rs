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

/// A turn borrows this part of what is lent.
const TURN_SHARES: usize = 6;
/// With more leases than this, an even share is far below what a turn borrows.
const UNCROWDED_LEASES: usize = 16;
/// Loans come back sooner than this when the processor is what holds reading back.
const PATIENCE: Duration = Duration::from_millis(5);

/// Memory for events that have been asked for, or have arrived and are not yet dropped.
///
/// One receiver at a time may go beyond it, to finish an event that is larger than what is left.
#[derive(Clone, Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    /// Those who want a turn queue for this lock. It says whether the last wait for room was in vain.
    is_jammed: tokio::sync::Mutex<bool>,
    room_made: Notify,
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

impl Ledger {
    fn has_room_for_turn(&self) -> bool {
        self.lent + self.half / TURN_SHARES <= self.half
    }
}

impl Budget {
    /// A budget of `bytes`. Clones share it.
    pub fn new(bytes: usize) -> Self {
        let ledger = Ledger { half: bytes / 2, ..Ledger::default() };
        Self(Arc::new(Shared { ledger: ledger.into(), ..Shared::default() }))
    }

    /// Waits in line until a [`Loan::Turn`] can be made, and tells `borrow` whether it can. While a distant
    /// hub, a slow sink or quiet partitions keep the loans, nobody waits.
    pub(super) async fn take_turn(&self, borrow: impl FnOnce(bool)) {
        let mut is_jammed = self.0.is_jammed.lock().await;
        let has_room = || self.0.ledger.lock().has_room_for_turn();
        let room = async {
            while !has_room() {
                self.0.room_made.notified().await;
            }
        };
        *is_jammed = !has_room() && (*is_jammed || tokio::time::timeout(PATIENCE, room).await.is_err());
        borrow(!*is_jammed);
    }

    pub(super) fn lease(&self) -> Lease {
        let mut ledger = self.0.ledger.lock();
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
        let mut ledger = self.budget.0.ledger.lock();
        let share = (ledger.half / ledger.leases.max(1)).max(2 * FRAME_BYTES);
        let had_room = ledger.has_room_for_turn();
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
        if !had_room && ledger.has_room_for_turn() {
            self.budget.0.room_made.notify_one();
        }
        allowed
    }

    /// Whether there is room to lend, or else whether it is this lease's turn to overdraw.
    pub fn may_finish_event(&mut self) -> bool {
        let mut ledger = self.budget.0.ledger.lock();
        if ledger.lent >= ledger.half && !std::mem::replace(&mut self.is_finishing, true) {
            ledger.finishing.push_back(self.id);
        }
        ledger.lent < ledger.half || ledger.finishing.front() == Some(&self.id)
    }

    pub fn end_turn(&mut self) {
        if std::mem::take(&mut self.is_finishing) {
            self.budget.0.ledger.lock().finishing.retain(|id| *id != self.id);
        }
    }

    pub fn is_crowded(&self) -> bool {
        self.budget.0.ledger.lock().leases > UNCROWDED_LEASES
    }

    pub fn is_borrowing(&self) -> bool {
        self.borrowed > 0
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.end_turn();
        self.resize(0, 0, Loan::None);
        self.budget.0.ledger.lock().leases -= 1;
    }
}
