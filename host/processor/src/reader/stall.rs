//! What a reader does when the hub holds events and delivers none.

use hubcap_client::Position;
use hubcap_error::Error;

use super::Reader;
use crate::health::PartitionState;
use crate::partition::End;

/// One look may catch an event on its way.
const LOOKS_BEFORE_REATTACH: u32 = 2;
/// A read to the end has nobody watching its health, so it fails in the end.
const LOOKS_BEFORE_GIVING_UP: u32 = 24;

#[derive(Default)]
pub(super) struct Stall {
    frames_at_last_look: Option<u32>,
    pub looks_without_progress: u32,
    /// Where the partition ended when the link was last opened again for a stall.
    waits_for: Option<i64>,
    /// The hub has said that it has nothing to deliver up to here, as happens after compaction.
    pub nothing_up_to: Option<i64>,
}

impl Reader<'_> {
    pub(super) async fn check_for_stall(&mut self) -> Result<(), End> {
        let (Some(receiver), Some(hub)) = (&self.receiver, self.observed.borrow().clone()) else {
            return Ok(());
        };
        // A failover can take the end away.
        self.task.end.send_if_modified(|end| {
            *end = (*end).min(Some(hub.last_sequence_number));
            false
        });
        let (start, frames) = (self.position(), receiver.frames_received());
        let stall = &mut self.stall;
        let has_moved = stall.frames_at_last_look.replace(frames).is_some_and(|before| before != frames);
        if stall.looks_without_progress > 0 && !has_moved && receiver.is_drained() && !receiver.is_backed_up()
        {
            stall.nothing_up_to = stall.waits_for;
        }
        let is_all_passed = match start {
            Position::Time(start) if hub.last_enqueued_time < Some(start) => true,
            _ => {
                stall.nothing_up_to >= Some(hub.last_sequence_number)
                    && stall.nothing_up_to > self.cursor.sequence_number
            }
        };
        if is_all_passed {
            let mut position = self.task.health().position();
            (position.nothing_up_to, position.behind_since) = (Some(hub.last_sequence_number), None);
        }
        let has_backlog = Some(hub.last_sequence_number) > self.cursor.sequence_number
            && !(is_all_passed || (hub.is_empty && self.cursor.sequence_number.is_none()));
        if !has_backlog || receiver.is_backed_up() {
            stall.looks_without_progress = 0;
            self.backoff.reset();
            self.tracker.succeeded();
            return Ok(());
        }
        let looks = if has_moved { 1 } else { stall.looks_without_progress + 1 };
        stall.looks_without_progress = looks;
        if looks > LOOKS_BEFORE_REATTACH {
            let message =
                format!("the hub holds events up to {} and delivers none", hub.last_sequence_number);
            if looks > LOOKS_BEFORE_GIVING_UP && self.task.shared.parts.options.until_end {
                return Err(End::Failed(Error::retry(format!("partition {}: {message}", self.task.id()))));
            }
            self.tracker.report(&message, PartitionState::Stalled);
        }
        if looks.is_multiple_of(LOOKS_BEFORE_REATTACH) {
            tracing::warn!(partition = self.task.id(), "a backlog and no progress: opening the link again");
            (stall.frames_at_last_look, stall.waits_for) = (None, Some(hub.last_sequence_number));
            self.close().await;
        }
        Ok(())
    }
}
