//! The right to read a partition and move its checkpoint.

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// Lapses by this process's own clock, so it holds even when the store cannot be reached.
#[derive(Default)]
pub(crate) struct Lease {
    /// `None` where the store is not shared.
    deadline: Mutex<Option<Instant>>,
    revoked: CancellationToken,
}

impl Lease {
    pub fn extend(&self, deadline: Option<Instant>) {
        // One that has lapsed stays so: someone else may have read on meanwhile.
        if self.is_valid() {
            *self.deadline.lock() = deadline;
        }
    }

    pub fn revoke(&self) {
        self.revoked.cancel();
    }

    pub fn is_valid(&self) -> bool {
        !self.revoked.is_cancelled() && self.deadline.lock().is_none_or(|deadline| Instant::now() < deadline)
    }

    pub async fn lapsed(&self) {
        while self.is_valid() {
            let deadline = *self.deadline.lock();
            match deadline {
                Some(deadline) => drop(tokio::time::timeout_at(deadline, self.revoked.cancelled()).await),
                None => self.revoked.cancelled().await,
            }
        }
    }
}
