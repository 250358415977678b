//! What a reader does when its position is no longer in the hub: retention, a failover, or a hub that was made again.

use std::time::Duration;

use hubcap_client::{ErrorKind, PartitionInfo, Position};
use hubcap_error::Error;
use hubcap_settings::OnGap;
use hubcap_store::Checkpoint;

use super::Reader;
use crate::health::Part;
use crate::partition::End;
use crate::start::first_available;

const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

impl Reader<'_> {
    pub(super) async fn on_bad_position(&mut self, error: hubcap_client::Error) -> Result<(), End> {
        if self.position() == Position::Earliest {
            return self.wait_after(error).await;
        }
        // After a failover the offsets are another replica's, and the sequence numbers hold.
        if self.cursor.sequence_number.is_some() && self.cursor.offset.take().is_some() {
            tracing::warn!(partition = self.task.id(), %error, "resuming by sequence number");
            return Ok(());
        }
        let last = self.look_until_answered().await?.last_sequence_number;
        if self.cursor.sequence_number.is_some_and(|number| number <= last) {
            return self.wait_after(hubcap_client::Error { kind: ErrorKind::Interrupted, ..error }).await;
        }
        if let Some(epoch) = self.cursor.epoch {
            return self.undo_failover(epoch, last).await;
        }
        let evidence = format!("its checkpoint is past the end of the partition ({error})");
        self.on_recreated_hub(self.cursor.hub_created_at, evidence).await
    }

    pub(super) async fn on_recreated_hub(
        &mut self,
        created_at: Option<i64>,
        evidence: String,
    ) -> Result<(), End> {
        let (shared, id) = (&self.task.shared, self.task.id());
        if self.has_delivered {
            // What is in flight belongs to the old hub, and is seen through first.
            return Err(End::Again);
        }
        if shared.parts.checkpoint.on_recreated_hub == OnGap::Stop && !shared.parts.options.is_detached() {
            return Err(End::Failed(Error::paused(format!(
                "partition {id} of hub '{}' seems to have been recreated: {evidence}. Run `hubcap checkpoints reset {} \
                 --to earliest`, or set checkpoint.on_recreated_hub = \"earliest\"",
                shared.parts.scope.hub,
                shared.parts.scope.selector(shared.parts.has_siblings)
            ))));
        }
        tracing::warn!(
            partition = id,
            "the hub was recreated ({evidence}), so reading starts at its oldest event"
        );
        self.rewind(Checkpoint::before_first(created_at)).await
    }

    /// A forced failover discards the newest events, and gives their numbers to others in a later epoch.
    /// Moves the cursor back to the last event, up to `last`, that is of `epoch` or an earlier one.
    pub(super) async fn undo_failover(&mut self, epoch: i32, last: i64) -> Result<(), End> {
        let partition = self.look_until_answered().await?;
        let (mut kept, mut discarded) =
            (first_available(&partition) - 1, last.min(partition.last_sequence_number) + 1);
        // A planned failover discards nothing, so the newest is tried first.
        let mut number = discarded - 1;
        while number > kept {
            if self.epoch_of(number).await? <= Some(epoch) {
                kept = number
            } else {
                discarded = number
            }
            number = kept + (discarded - kept) / 2;
        }
        self.go_back_to(kept, Some(epoch)).await
    }

    /// Makes reading resume after `number`, if the cursor is beyond it.
    pub(super) async fn go_back_to(&mut self, number: i64, epoch: Option<i32>) -> Result<(), End> {
        let Some(cursor) = self.cursor.sequence_number.filter(|cursor| *cursor > number) else {
            return Ok(());
        };
        if self.has_delivered {
            return Err(End::Again);
        }
        let partition = self.task.id();
        tracing::warn!(
            partition,
            "the hub has discarded events {} to {cursor}, and reuses their numbers",
            number + 1
        );
        let hub_created_at = self.cursor.hub_created_at;
        self.rewind(Checkpoint {
            sequence_number: Some(number),
            epoch,
            hub_created_at,
            ..Checkpoint::default()
        })
        .await
    }

    /// A reset tells the store and any table that going back is meant.
    async fn rewind(&mut self, to: Checkpoint) -> Result<(), End> {
        let reset_at =
            Some(jiff::Timestamp::now().as_millisecond()).max(self.cursor.reset_at.map(|time| time + 1));
        self.cursor = Checkpoint { reset_at, ..to };
        self.task.persist(Part::Store, || self.task.progress.store.reset(self.task.id(), &self.cursor)).await;
        self.task.progress.begin_at(Some(self.cursor.clone()));
        // An open stream has told its destinations of the position before.
        if self.is_open { Err(End::Again) } else { Ok(()) }
    }

    /// The epoch of the first event from `number` on. One that does not come counts as new, which loses nothing.
    async fn epoch_of(&mut self, number: i64) -> Result<Option<i32>, End> {
        let parts = &self.task.shared.parts;
        let from = if number > 0 { Position::AfterSequence(number - 1) } else { Position::Earliest };
        loop {
            let read = async {
                let mut receiver = parts.source.receiver(self.task.id(), &from, false).await?;
                let batch = tokio::time::timeout(PROBE_TIMEOUT, receiver.next_batch()).await;
                receiver.close().await;
                let Ok(batch) = batch else { return Ok(Some(i32::MAX)) };
                batch.map(|batch| batch.rows().first().and_then(|row| row.epoch()))
            };
            match read.await {
                Ok(epoch) => return Ok(epoch),
                Err(error) => self.wait_after(error).await?,
            }
        }
    }

    pub(super) async fn look_until_answered(&mut self) -> Result<PartitionInfo, End> {
        loop {
            match self.look().await {
                Ok(partition) => return Ok(partition),
                Err(error) => self.wait_after(error).await?,
            }
        }
    }

    pub(super) fn skip_expired(&mut self, first_available: i64) -> Result<(), End> {
        let Some(next) =
            self.cursor.sequence_number.map(|last| last + 1).filter(|next| *next < first_available)
        else {
            return Ok(());
        };
        self.report_expired(next, first_available - next)?;
        (self.cursor.sequence_number, self.cursor.offset) = (Some(first_available - 1), Some("-1".into()));
        Ok(())
    }

    pub(super) fn report_expired(&self, from: i64, count: i64) -> Result<(), End> {
        let (shared, id) = (&self.task.shared, self.task.id());
        let loss =
            format!("{count} events were lost: they expired from partition {id} before they were read");
        self.task.health().totals().expired += count as u64;
        if shared.parts.options.backfill.is_some() {
            self.note_incomplete();
        } else if shared.parts.checkpoint.on_expired_events == OnGap::Stop {
            let advice = format!(
                "to go on, run `hubcap checkpoints reset {} --to earliest`",
                shared.parts.scope.selector(shared.parts.has_siblings)
            );
            return Err(End::Failed(Error::paused(format!("{loss}; {advice}"))));
        }
        tracing::error!(
            pipeline = shared.parts.scope.pipeline,
            event_hub = shared.parts.scope.hub,
            partition = id,
            sequence_number = from,
            "{loss}"
        );
        Ok(())
    }
}
