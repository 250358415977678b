//! Reads one partition through lost links, stalls, retention and a hub that was made again.

mod gaps;
mod range;
mod stall;

use std::time::Duration;

use hubcap_client::{ErrorKind, Event, EventBatch, PartitionInfo, Position};
use hubcap_net::Backoff;
use hubcap_store::Checkpoint;
use tokio::sync::watch;
use tokio::time::Instant;

use self::stall::Stall;
use crate::health::{Part, PartitionState, Tracker};
use crate::partition::{End, Task};
use crate::start::first_available;
use crate::{EventReceiver, monitor};

/// A link that lasted this long was lost in the ordinary way, and is opened again at once.
const SETTLED: Duration = Duration::from_secs(1);
/// With more partitions than this, a request for each would strain the service's quota.
const NARROW_PARTITIONS: usize = 16;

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
    stall: Stall,
    /// The newest epoch that is known to have kept the cursor's event.
    checked_epoch: Option<i32>,
    is_wide: bool,
    is_open: bool,
    has_delivered: bool,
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
            stall: Stall::default(),
            is_wide: task.shared.registry.partitions().len() > NARROW_PARTITIONS,
            checked_epoch: None,
            is_open: false,
            has_delivered: false,
        };
        reader.attach().await?;
        reader.is_open = true;
        Ok(reader)
    }

    pub async fn next(&mut self) -> Result<EventBatch, End> {
        loop {
            if self.has_reached_end() {
                self.check_start_of_range(None).await?;
                return Err(End::Finished);
            }
            let Some(receiver) = &mut self.receiver else {
                self.attach().await?;
                continue;
            };
            tokio::select! {
                biased;
                batch = receiver.next_batch() => match batch {
                    Ok(batch) => if self.follows_cursor(&batch).await? { return self.accept(batch).await },
                    Err(error) => self.on_lost_link(error).await?,
                },
                _ = self.observed.changed() => self.check_for_stall().await?,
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
        let Some(end) = *self.task.end.borrow() else { return false };
        let finds_nothing =
            |partition: &PartitionInfo| !self.task.shared.parts.start.finds_events_in(partition);
        self.cursor.sequence_number.max(self.stall.nothing_up_to) >= Some(end)
            || (!self.has_position() && self.observed.borrow().as_ref().is_some_and(finds_nothing))
    }

    fn has_position(&self) -> bool {
        self.cursor.sequence_number.is_some() || self.cursor.offset.is_some()
    }

    fn position(&self) -> Position {
        match (self.cursor.offset.as_deref(), self.cursor.sequence_number) {
            (Some("-1"), _) | (None, Some(..0)) => Position::Earliest,
            (Some(offset), _) => Position::AfterOffset(offset.to_owned()),
            (None, Some(number)) => Position::AfterSequence(number),
            (None, None) => self.task.shared.parts.start.without_checkpoint(),
        }
    }

    async fn attach(&mut self) -> Result<(), End> {
        loop {
            match self.try_attach().await? {
                Ok(receiver) => {
                    match self.stall.looks_without_progress {
                        0 => self.tracker.succeeded(),
                        _ => receiver.drain(),
                    }
                    (self.receiver, self.attached_at) = (Some(receiver), Instant::now());
                    self.task.note_attached();
                    return Ok(());
                }
                Err(error) if error.kind == ErrorKind::BadPosition => self.on_bad_position(error).await?,
                Err(error) => self.wait_after(error).await?,
            }
        }
    }

    async fn try_attach(&mut self) -> Result<Result<Box<dyn EventReceiver>, hubcap_client::Error>, End> {
        let shared = &self.task.shared;
        let is_resuming = self.has_position() || self.is_open;
        // On a wide hub, the first events or a stall show what has expired.
        let looks = is_resuming
            && (!self.is_wide || self.cursor.epoch.is_some() || self.stall.looks_without_progress > 0);
        let look = async { if looks { self.look().await.map(Some) } else { Ok(None) } };
        let (hub, partition) = match tokio::join!(shared.hub_info(self.lost_at), look) {
            (Ok(hub), Ok(partition)) => (hub, partition),
            (Err(error), _) | (_, Err(error)) => return Ok(Err(error)),
        };
        if is_resuming && self.cursor.predates(hub.created_at) {
            self.on_recreated_hub(hub.created_at, "the hub is newer than its checkpoint".into()).await?;
        }
        self.cursor.hub_created_at = hub.created_at;
        if let Some(partition) = partition {
            if let (Some(epoch), Some(last)) = (self.cursor.epoch, self.cursor.sequence_number)
                && partition.last_epoch > Some(epoch).max(self.checked_epoch)
            {
                self.undo_failover(epoch, last).await?;
                // The offset is another replica's.
                (self.cursor.offset, self.checked_epoch) = (None, partition.last_epoch);
            }
            self.skip_expired(first_available(&partition))?;
            self.task.learn_end(partition.last_sequence_number);
            if partition.is_empty
                && self.task.end.borrow().is_some_and(|end| partition.last_sequence_number >= end)
            {
                return Err(End::Finished);
            }
        }
        Ok(shared.parts.source.receiver(self.task.id(), &self.position(), self.is_wide).await)
    }

    async fn look(&self) -> Result<PartitionInfo, hubcap_client::Error> {
        self.task.shared.parts.source.partition_info(self.task.id()).await
    }

    /// Whether `batch` continues from the cursor. A number that was read before, or a new epoch, shows a failover.
    async fn follows_cursor(&mut self, batch: &EventBatch) -> Result<bool, End> {
        let (Some(first), Some(last)) = (batch.rows().first(), self.cursor.sequence_number) else {
            return Ok(true);
        };
        let (number, epoch) = (first.sequence_number(), first.epoch());
        let is_new_epoch = epoch > self.cursor.epoch.max(self.checked_epoch);
        let has_failed_over = is_new_epoch && self.cursor.epoch.is_some();
        if !(0..=last).contains(&number) && !has_failed_over {
            return Ok(true);
        }
        self.close().await;
        match epoch.filter(|_| is_new_epoch) {
            Some(epoch) => {
                self.undo_failover(self.cursor.epoch.unwrap_or(epoch - 1), last.min(number - 1)).await?
            }
            None => self.go_back_to(number - 1, epoch).await?,
        }
        self.checked_epoch = epoch;
        Ok(false)
    }

    async fn accept(&mut self, mut batch: EventBatch) -> Result<EventBatch, End> {
        monitor::observe_batch(self.task, &batch);
        if self.task.needs_end() {
            let _ = self.task.end.subscribe().wait_for(Option::is_some).await;
        }
        self.check_start_of_range(batch.get(0).map(|first| first.sequence_number())).await?;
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
            let lost = first_available(&self.look_until_answered().await?).min(resumes) - missing;
            if lost > 0 {
                self.report_expired(missing, lost)?;
            }
        }
        self.stop_at_end_of_range(&batch);
        if let Some(end) = *self.task.end.borrow() {
            batch.truncate(batch.rows().partition_point(|row| row.sequence_number() <= end));
        }
        self.cursor =
            batch.iter().next_back().map_or_else(|| self.cursor.clone(), |event| after(&self.cursor, event));
        (self.cursor.sequence_number, self.has_delivered) = (Some(last), true);
        if self.backoff.attempts() + std::mem::take(&mut self.stall.looks_without_progress) > 0 {
            self.backoff.reset();
            self.tracker.succeeded();
        }
        Ok(batch)
    }

    async fn on_lost_link(&mut self, error: hubcap_client::Error) -> Result<(), End> {
        (self.receiver, self.lost_at) = (None, Instant::now());
        match error.kind {
            ErrorKind::BadPosition => return self.on_bad_position(error).await,
            ErrorKind::Overflow => {
                tracing::info!(partition = self.task.id(), %error, "reading the excess again");
                return self.check_ownership().await;
            }
            _ => {}
        }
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

    /// With no link, nothing tells of another owner, and attaching would take the partition from it.
    async fn check_ownership(&self) -> Result<(), End> {
        let (task, store) = (self.task, &self.task.progress.store);
        if !store.is_shared() {
            return Ok(());
        }
        let records = task.persist(Part::Store, || store.ownership()).await;
        let owner = records.iter().find(|record| record.partition == task.id()).map(|record| &record.owner);
        if owner == Some(&task.shared.parts.owner_id) { Ok(()) } else { Err(End::Lost) }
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
}

/// The checkpoint after `event`, of the same hub and reset as `base`.
pub(crate) fn after(base: &Checkpoint, event: Event<'_>) -> Checkpoint {
    Checkpoint {
        sequence_number: Some(event.sequence_number()),
        epoch: event.row().epoch(),
        offset: Some(event.offset()).filter(|offset| !offset.is_empty()).map(str::to_owned),
        hub_created_at: base.hub_created_at,
        reset_at: base.reset_at,
        read_from: base.read_from,
        written_at: None,
    }
}
