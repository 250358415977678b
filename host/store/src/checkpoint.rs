//! A position in a partition.

use std::time::{SystemTime, UNIX_EPOCH};

/// Blob times are whole seconds, from another clock than the hub's.
const CLOCK_SLACK_MS: i64 = 5000;

/// The last event that was fully handled. Reading resumes after it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// Absent only in what another processor wrote.
    pub sequence_number: Option<i64>,
    /// The epoch of that number, in a geo-replicated namespace. After a failover, numbers may recur in a later epoch.
    pub epoch: Option<i32>,
    /// Opaque text. Absent only in what another processor wrote.
    pub offset: Option<String>,
    /// When the hub was made, in Unix milliseconds, to tell it from a later hub of the same name.
    pub hub_created_at: Option<i64>,
    /// When it was last reset, in Unix milliseconds. Later checkpoints carry it on, so that a former owner
    /// cannot undo a reset, and a table can tell a reset from a crash.
    pub reset_at: Option<i64>,
    /// The first event of the unbroken run that ends here. A table needs it to tell events that are done with
    /// from those that a start position passed over.
    pub read_from: Option<i64>,
    /// Filled in on reading, and ignored on writing.
    pub written_at: Option<SystemTime>,
}

/// What came of moving a checkpoint forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Advance {
    /// It is stored.
    Written,
    /// Nothing was written, because this one is stored and is further on.
    Behind(Checkpoint),
}

impl Checkpoint {
    /// The position before the first event, as Microsoft's processors understand it.
    pub fn before_first(hub_created_at: Option<i64>) -> Self {
        Self { sequence_number: Some(-1), offset: Some("-1".into()), hub_created_at, ..Self::default() }
    }

    /// Whether it belongs to another hub than the one created at `created_at`.
    ///
    /// Other processors do not store the hub's creation time, so theirs go by when they were written.
    pub fn predates(&self, created_at: Option<i64>) -> bool {
        let written_at = self.written_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        match (self.hub_created_at, written_at, created_at) {
            (Some(known), _, Some(now)) => known != now,
            (None, Some(written), Some(now)) => written.as_millis() as i64 + CLOCK_SLACK_MS < now,
            _ => false,
        }
    }

    /// Whether writing `next` over this one would go backwards.
    pub fn is_ahead_of(&self, next: &Self) -> bool {
        match (self.hub_created_at, next.hub_created_at) {
            (Some(stored), Some(next)) if stored != next => stored > next,
            _ if self.reset_at > next.reset_at => true,
            _ if self.epoch.is_some() && next.epoch.is_some() => {
                (self.epoch, self.sequence_number) > (next.epoch, next.sequence_number)
            }
            _ => self.sequence_number > next.sequence_number,
        }
    }

    pub(crate) fn has_position(&self) -> bool {
        self.sequence_number.is_some() || self.offset.is_some()
    }

    /// Refuses to store what would read back as no checkpoint.
    pub(crate) fn check(&self) -> Result<(), crate::Error> {
        if self.has_position() {
            return Ok(());
        }
        Err(crate::Error::invalid("a checkpoint needs a sequence number or an offset"))
    }
}
