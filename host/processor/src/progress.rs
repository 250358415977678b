//! How far one partition has come, and how much of that is stored.

use std::convert::Infallible;
use std::sync::Arc;

use hubcap_store::{Advance, Checkpoint, Store};
use parking_lot::Mutex;

use crate::health::{Part, PartitionHealth};
use crate::lease::Lease;
use crate::period;
use crate::reread::Reread;
use hubcap_error::Error;

pub(crate) struct Progress {
    pub store: Arc<dyn Store>,
    pub partition: String,
    pub health: PartitionHealth,
    pub lease: Arc<Lease>,
    pub marks: Mutex<Marks>,
}

#[derive(Default)]
pub(crate) struct Marks {
    /// The end of the unbroken run of confirmed events. Reading resumes here.
    pub done: Option<Checkpoint>,
    /// What the connector asked to commit of that run, if it is not stored yet.
    pub unwritten: Option<Checkpoint>,
    /// Where the run began, once a destination that keeps positions has been told.
    pub read_from: Option<i64>,
    /// Set while only some destinations lack the events after `done`.
    pub reread: Option<Reread>,
}

impl Progress {
    pub fn begin_at(&self, checkpoint: Option<Checkpoint>) {
        let mut position = self.health.position();
        position.checkpoint = checkpoint.as_ref().and_then(|checkpoint| checkpoint.sequence_number);
        position.done = position.checkpoint;
        position.delivered = position.checkpoint;
        position.nothing_up_to = None;
        *self.marks.lock() = Marks { done: checkpoint, ..Marks::default() };
    }

    pub fn confirm(&self, done: Checkpoint, commit: Option<Checkpoint>) {
        self.health.position().done = done.sequence_number;
        let mut marks = self.marks.lock();
        marks.reread.take_if(|reread| !reread.end.is_ahead_of(&done));
        marks.done = Some(done);
        marks.unwritten = commit.or(marks.unwritten.take());
    }

    pub async fn write_every(&self, interval_secs: f64) -> Infallible {
        loop {
            tokio::time::sleep(period(interval_secs)).await;
            if let Err(error) = self.write().await {
                self.health.tracker(&Part::Store).failed(&error);
            }
        }
    }

    /// Writes the checkpoint if it has moved and the partition is still ours.
    pub async fn write(&self) -> Result<(), Error> {
        let unwritten = self.marks.lock().unwritten.clone();
        let Some(checkpoint) = unwritten.filter(|_| self.lease.is_valid()) else { return Ok(()) };
        let tracker = self.health.tracker(&Part::Store);
        match tracker.watch(self.store.advance(&self.partition, &checkpoint)).await? {
            Advance::Written => {
                self.health.position().checkpoint = checkpoint.sequence_number;
                self.health.totals().checkpoints += 1;
                let (sequence_number, offset) = (checkpoint.sequence_number, checkpoint.offset.as_deref());
                tracing::debug!(partition = self.partition, sequence_number, offset, "checkpoint written");
            }
            // Someone else has read further, or reset it. What is buffered here is stale.
            Advance::Behind(_) => self.lease.revoke(),
        }
        tracker.succeeded();
        self.marks.lock().unwritten.take_if(|unwritten| *unwritten == checkpoint);
        Ok(())
    }
}
