//! The two ends of a range of enqueued time.

use hubcap_client::EventBatch;

use super::Reader;
use crate::partition::End;
use crate::start::first_available;
use crate::{Backfill, StartPosition};

impl Reader<'_> {
    /// Notes a backfill whose `first` event, or lack of any, comes straight after expired ones.
    /// The hub does not say when those were enqueued, so they may have been in the range.
    pub(super) async fn check_start_of_range(&mut self, first: Option<i64>) -> Result<(), End> {
        let Some(Backfill { from: StartPosition::Time(from), .. }) = self.task.shared.parts.options.backfill
        else {
            return Ok(());
        };
        if self.has_position() || first == Some(0) {
            return Ok(());
        }
        let partition = self.look_until_answered().await?;
        let oldest = first_available(&partition);
        let follows_expired = match first {
            Some(first) => first <= oldest,
            None => partition.is_empty && partition.last_enqueued_time >= Some(from.as_millisecond()),
        };
        if oldest > 0 && follows_expired {
            self.note_incomplete();
        }
        Ok(())
    }

    pub(super) fn note_incomplete(&self) {
        self.task.shared.incomplete.lock().insert(self.task.id().to_owned());
    }

    /// Brings the partition's end forward, if `batch` reaches the end of the range.
    pub(super) fn stop_at_end_of_range(&self, batch: &EventBatch) {
        let Some(time) = self.task.shared.parts.options.until_time else { return };
        if let Some(beyond) = batch.iter().find(|event| event.enqueued_time() >= time.as_millisecond()) {
            self.task.end.send_modify(|end| *end = (*end).min(Some(beyond.sequence_number() - 1)));
        }
    }
}
