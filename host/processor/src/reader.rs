//! Reads one partition through lost links, stalls, retention and a hub that was made again.

use std::time::Duration;

use hubcap_client::{ErrorKind, Event, EventBatch, PartitionInfo, Position};
use hubcap_net::Backoff;
use hubcap_settings::OnGap;
use hubcap_store::Checkpoint;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::EventReceiver;
use crate::health::{Part, PartitionState, Tracker};
use crate::partition::{End, Task};
use crate::start::first_available;
use hubcap_error::Error;

/// A link that lasted this long was lost in the ordinary way, and is opened again at once.
const SETTLED: Duration = Duration::from_secs(1);
/// One look may catch an event on its way.
const LOOKS_BEFORE_REATTACH: u32 = 2;

pub(crate) struct Reader<'a> {
    task: &'a Task,
    tracker: Tracker,
    /// The last event handed out. Reading resumes after it.
    pub cursor: Checkpoint,
    receiver: Option<Box<dyn EventReceiver>>,
    attached_at: Instant,
    lost_at: Instant,
    backoff: Backoff,
    observed: watch::Receiver<Option<PartitionInfo>>,
    frames_at_last_look: Option<u32>,
    looks_without_progress: u32,
}

impl<'a> Reader<'a> {
    /// Opens the link at `from`, which it first checks against the hub's identity.
    pub async fn open(task: &'a Task, from: Option<Checkpoint>) -> Result<Self, End> {
        let mut reader = Self {
            task,
            tracker: task.health().tracker(&Part::Link),
            cursor: from.unwrap_or_default(),
            receiver: None,
            attached_at: Instant::now(),
            lost_at: task.hub_known_since,
            backoff: task.shared.parts.source.backoff(),
            observed: task.health().observed().subscribe(),
            frames_at_last_look: None,
            looks_without_progress: 0,
        };
        reader.attach(true).await?;
        Ok(reader)
    }

    pub async fn next(&mut self) -> Result<EventBatch, End> {
        loop {
            if self.has_reached_end() {
                return Err(End::Finished);
            }
            let Some(receiver) = &mut self.receiver else {
                self.attach(false).await?;
                continue;
            };
            tokio::select! {
                biased;
                batch = receiver.next_batch() => match batch {
                    Ok(batch) => return self.accept(batch).await,
                    Err(error) => self.on_lost_link(error).await?,
                },
                _ = self.observed.changed() => self.check_for_stall().await,
            }
        }
    }

    /// Waits until the hub has let go, so that the next reader does not count as a sixth.
    pub async fn close(&mut self) {
        if let Some(receiver) = self.receiver.take() {
            let _ = tokio::time::timeout(SETTLED, receiver.close()).await;
        }
        self.lost_at = Instant::now();
    }

    fn has_reached_end(&self) -> bool {
        self.task.end.is_some_and(|end| self.cursor.sequence_number >= Some(end))
    }

    fn position(&self) -> Position {
        match (self.cursor.offset.as_deref(), self.cursor.sequence_number) {
            (Some("-1"), _) | (None, Some(..0)) => Position::Earliest,
            (Some(offset), _) => Position::AfterOffset(offset.to_owned()),
            (None, Some(number)) => Position::AfterSequence(number),
            (None, None) => self.task.shared.parts.start.without_checkpoint(),
        }
    }

    async fn attach(&mut self, is_first: bool) -> Result<(), End> {
        loop {
            let error = match self.try_attach(is_first).await? {
                Ok(receiver) => {
                    (self.receiver, self.attached_at) = (Some(receiver), Instant::now());
                    self.task.note_attached();
                    if self.looks_without_progress == 0 {
                        self.tracker.succeeded();
                    }
                    return Ok(());
                }
                Err(error) => error,
            };
            match error.kind {
                // After a failover the offsets are another replica's, and the sequence numbers hold.
                ErrorKind::BadPosition
                    if self.cursor.sequence_number.is_some() && self.cursor.offset.is_some() =>
                {
                    tracing::warn!(partition = self.task.id(), %error, "resuming by sequence number");
                    self.cursor.offset = None;
                }
                ErrorKind::BadPosition if self.position() != Position::Earliest => {
                    let evidence = format!("its checkpoint is past the end of the partition ({error})");
                    self.on_recreated_hub(is_first, self.cursor.hub_created_at, evidence).await?;
                }
                _ => self.wait_after(error).await?,
            }
        }
    }

    async fn try_attach(
        &mut self,
        is_first: bool,
    ) -> Result<Result<Box<dyn EventReceiver>, hubcap_client::Error>, End> {
        let shared = &self.task.shared;
        let has_position = self.cursor.sequence_number.is_some() || self.cursor.offset.is_some();
        let look = async { if has_position || !is_first { self.look().await.map(Some) } else { Ok(None) } };
        let (hub, partition) = match tokio::join!(shared.hub_info(self.lost_at), look) {
            (Ok(hub), Ok(partition)) => (hub, partition),
            (Err(error), _) | (_, Err(error)) => return Ok(Err(error)),
        };
        if (has_position || !is_first) && self.cursor.predates(hub.created_at) {
            self.on_recreated_hub(is_first, hub.created_at, "the hub is newer than its checkpoint".into())
                .await?;
        }
        self.cursor.hub_created_at = hub.created_at;
        if let Some(partition) = partition {
            self.skip_expired(first_available(&partition))?;
            if partition.is_empty && self.task.end.is_some_and(|end| partition.last_sequence_number >= end) {
                return Err(End::Finished);
            }
        }
        Ok(shared.parts.source.receiver(self.task.id(), &self.position()).await)
    }

    async fn look(&self) -> Result<PartitionInfo, hubcap_client::Error> {
        self.task.shared.parts.source.partition_info(self.task.id()).await
    }

    async fn on_recreated_hub(
        &mut self,
        is_first: bool,
        created_at: Option<i64>,
        evidence: String,
    ) -> Result<(), End> {
        let (shared, id) = (&self.task.shared, self.task.id());
        if !is_first {
            // What is in flight belongs to the old hub, and is seen through first.
            return Err(End::Again);
        }
        if shared.parts.checkpoint.on_recreated_hub == OnGap::Stop && !shared.parts.options.peek {
            return Err(End::Failed(Error::paused(format!(
                "partition {id} of hub '{}' seems to have been recreated: {evidence}. Run `hubcap checkpoints reset {} \
                 --to earliest`, or set checkpoint.on_recreated_hub = \"earliest\"",
                shared.parts.scope.hub, shared.parts.scope.pipeline
            ))));
        }
        tracing::warn!(
            partition = id,
            "the hub was recreated ({evidence}), so reading starts at its oldest event"
        );
        let reset_at = Some(jiff::Timestamp::now().as_millisecond());
        self.cursor = Checkpoint { reset_at, ..Checkpoint::before_first(created_at) };
        self.task.persist(Part::Store, || self.task.progress.store.reset(id, &self.cursor)).await;
        self.task.progress.begin_at(Some(self.cursor.clone()));
        Ok(())
    }

    fn skip_expired(&mut self, first_available: i64) -> Result<(), End> {
        let Some(next) =
            self.cursor.sequence_number.map(|last| last + 1).filter(|next| *next < first_available)
        else {
            return Ok(());
        };
        self.report_expired(next, first_available - next)?;
        (self.cursor.sequence_number, self.cursor.offset) = (Some(first_available - 1), Some("-1".into()));
        Ok(())
    }

    fn report_expired(&self, from: i64, count: i64) -> Result<(), End> {
        let (shared, id) = (&self.task.shared, self.task.id());
        let loss =
            format!("{count} events were lost: they expired from partition {id} before they were read");
        self.task.health().totals().expired += count as u64;
        if shared.parts.checkpoint.on_expired_events == OnGap::Stop {
            let advice = format!(
                "to go on, run `hubcap checkpoints reset {} --to earliest`",
                shared.parts.scope.pipeline
            );
            return Err(End::Failed(Error::paused(format!("{loss}; {advice}"))));
        }
        tracing::error!(
            pipeline = shared.parts.scope.pipeline,
            partition = id,
            sequence_number = from,
            "{loss}"
        );
        Ok(())
    }

    async fn accept(&mut self, mut batch: EventBatch) -> Result<EventBatch, End> {
        let mut last = self.cursor.sequence_number.unwrap_or(-1);
        let mut gap = None;
        for (index, row) in batch.rows_mut().iter_mut().enumerate() {
            if row.sequence_number() < 0 {
                row.set_sequence_number(last.saturating_add(1));
            }
            if row.sequence_number() - 1 > last && (index > 0 || self.cursor.sequence_number.is_some()) {
                gap = gap.or(Some((last + 1, row.sequence_number())));
            }
            last = row.sequence_number();
        }
        // Compaction leaves gaps too. Only one below the partition's beginning is a loss.
        if let Some((missing, resumes)) = gap {
            let lost = loop {
                match self.look().await {
                    Ok(partition) => break first_available(&partition).min(resumes) - missing,
                    Err(error) => self.wait_after(error).await?,
                }
            };
            if lost > 0 {
                self.report_expired(missing, lost)?;
            }
        }
        if let Some(end) = self.task.end {
            batch.truncate(batch.rows().partition_point(|row| row.sequence_number() <= end));
        }
        self.cursor =
            batch.iter().next_back().map_or_else(|| self.cursor.clone(), |event| after(&self.cursor, event));
        self.cursor.sequence_number = Some(last);
        if self.backoff.attempts() + std::mem::take(&mut self.looks_without_progress) > 0 {
            self.backoff.reset();
            self.tracker.succeeded();
        }
        Ok(batch)
    }

    async fn on_lost_link(&mut self, error: hubcap_client::Error) -> Result<(), End> {
        (self.receiver, self.lost_at) = (None, Instant::now());
        let was_settled = self.attached_at.elapsed() >= SETTLED;
        if was_settled {
            self.backoff.reset();
        }
        if was_settled && matches!(error.kind, ErrorKind::Interrupted | ErrorKind::Unauthorized) {
            tracing::info!(partition = self.task.id(), %error, "opening the link again");
            return Ok(());
        }
        self.wait_after(error).await
    }

    async fn wait_after(&mut self, error: hubcap_client::Error) -> Result<(), End> {
        let shared = &self.task.shared;
        if error.kind == ErrorKind::Stolen {
            return Err(End::Stolen(error));
        }
        let is_retryable = error.is_retryable() || error.kind == ErrorKind::Quota;
        let gives_up = match shared.parts.options.peek {
            true => !shared.parts.source.may_retry(&error, &self.backoff),
            // What has never worked is a mistake in the settings; what has is an outage.
            false => {
                !is_retryable
                    && (shared.parts.options.until_end
                        || !(self.task.has_attached() || shared.parts.options.keeps_trying))
            }
        };
        if gives_up {
            return Err(End::Failed(error.into()));
        }
        self.tracker.report(&error, PartitionState::Retrying);
        shared.parts.source.wait_to_retry(&error, &mut self.backoff).await;
        self.lost_at = Instant::now();
        Ok(())
    }

    async fn check_for_stall(&mut self) {
        let (Some(receiver), Some(hub)) = (&self.receiver, self.observed.borrow().clone()) else { return };
        let has_backlog = match self.position() {
            Position::Time(start) if hub.last_enqueued_time < Some(start) => {
                let mut position = self.task.health().position();
                position.done = Some(hub.last_sequence_number);
                position.delivered = position.done;
                position.behind_since = None;
                false
            }
            _ if hub.is_empty && self.cursor.sequence_number.is_none() => self.task.end.is_some(),
            _ => Some(hub.last_sequence_number) > self.cursor.sequence_number,
        };
        let frames = receiver.frames_received();
        let has_moved = self.frames_at_last_look.replace(frames).is_some_and(|before| before != frames);
        if !has_backlog || receiver.is_backed_up() {
            self.looks_without_progress = 0;
            self.backoff.reset();
            return self.tracker.succeeded();
        }
        self.looks_without_progress = if has_moved { 1 } else { self.looks_without_progress + 1 };
        if self.looks_without_progress > LOOKS_BEFORE_REATTACH {
            let message =
                format!("the hub holds events up to {} and delivers none", hub.last_sequence_number);
            self.tracker.report(&message, PartitionState::Stalled);
        }
        if self.looks_without_progress.is_multiple_of(LOOKS_BEFORE_REATTACH) {
            tracing::warn!(partition = self.task.id(), "a backlog and no progress: opening the link again");
            self.close().await;
            self.frames_at_last_look = None;
        }
    }
}

/// The checkpoint after `event`, of the same hub and reset as `base`.
pub(crate) fn after(base: &Checkpoint, event: Event<'_>) -> Checkpoint {
    Checkpoint {
        sequence_number: Some(event.sequence_number()),
        offset: Some(event.offset()).filter(|offset| !offset.is_empty()).map(str::to_owned),
        hub_created_at: base.hub_created_at,
        reset_at: base.reset_at,
        read_from: base.read_from,
        written_at: None,
    }
}
