//! How far one partition has come, and how much of that is stored.

use std::convert::Infallible;
use std::sync::Arc;

use hubcap_store::{Advance, Checkpoint, Store};
use parking_lot::Mutex;

use super::lease::Lease;
use super::{Health, period};

const WHO: &str = "the checkpoint store";

pub(super) struct Progress {
    pub store: Arc<dyn Store>,
    pub partition: String,
    pub health: Health,
    pub lease: Arc<Lease>,
    pub marks: Mutex<Marks>,
}

#[derive(Default)]
pub(super) struct Marks {
    /// The end of the unbroken run of confirmed events. Reading resumes here.
    pub done: Option<Checkpoint>,
    /// What the connector asked to commit of that run, if it is not stored yet.
    pub unwritten: Option<Checkpoint>,
}

impl Progress {
    pub fn begin_at(&self, checkpoint: Option<Checkpoint>) {
        let mut live = self.health.live();
        live.checkpoint = checkpoint.as_ref().and_then(|checkpoint| checkpoint.sequence_number);
        live.done = live.checkpoint;
        *self.marks.lock() = Marks { done: checkpoint, unwritten: None };
    }

    pub fn confirm(&self, done: Checkpoint, commit: Option<Checkpoint>) {
        self.health.live().done = done.sequence_number;
        let mut marks = self.marks.lock();
        marks.done = Some(done);
        marks.unwritten = commit.or(marks.unwritten.take());
    }

    pub async fn write_every(&self, interval_secs: f64) -> Infallible {
        loop {
            tokio::time::sleep(period(interval_secs)).await;
            if let Err(error) = self.write().await {
                self.health.failing(WHO, error);
            }
        }
    }

    /// Writes the checkpoint if it has moved and the partition is still ours.
    pub async fn write(&self) -> Result<(), hubcap_store::Error> {
        let unwritten = self.marks.lock().unwritten.clone();
        let Some(checkpoint) = unwritten.filter(|_| self.lease.is_valid()) else { return Ok(()) };
        match self.store.advance(&self.partition, &checkpoint).await? {
            Advance::Written => {
                self.health.live().checkpoint = checkpoint.sequence_number;
                self.health.totals().checkpoints += 1;
                let (sequence_number, offset) = (checkpoint.sequence_number, checkpoint.offset.as_deref());
                tracing::debug!(partition = self.partition, sequence_number, offset, "checkpoint written");
            }
            // Someone else has read further, or reset it. What is buffered here is stale.
            Advance::Behind(_) => self.lease.revoke(),
        }
        self.health.recovered(WHO);
        self.marks.lock().unwritten.take_if(|unwritten| *unwritten == checkpoint);
        Ok(())
    }
}
