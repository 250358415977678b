//! One partition's stream: read, shape, deliver, confirm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hubcap_store::Checkpoint;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::handoff::Handoff;
use super::progress::Progress;
use super::reader::{READING, Reader, after};
use super::{Abandoned, Confirmation, Delivery, Health, PartitionSink, Place, Refusal, Shared};
use crate::shaping::Shaping;
use crate::splitter::Splitter;
use crate::{Error, EventBatch, Shaped};

const CONNECTOR: &str = "the connector";
const STORE: &str = "the checkpoint store";
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a stream ended.
pub(super) enum End {
    Stopped,
    /// It has read up to its `end`.
    Finished,
    /// Start again from the last confirmed event.
    Again,
    Paused(String),
    Lost,
    Stolen(hubcap_client::Error),
    Failed(Error),
}

pub(super) struct Task {
    pub shared: Arc<Shared>,
    pub progress: Progress,
    /// The last event to read.
    pub end: Option<i64>,
    /// Its checkpoint is only where `latest` was a moment ago.
    pub is_newly_pinned: bool,
    pub hub_known_since: Instant,
    /// Whether any partition of this consumer ever had a link.
    pub any_attached: Arc<AtomicBool>,
}

/// A delivery that awaits its confirmation.
struct InFlight {
    events: Arc<EventBatch>,
    summary: Summary,
    confirmation: Confirmation,
    _room: [OwnedSemaphorePermit; 2],
}

struct Summary {
    range: std::ops::Range<usize>,
    commit: Option<usize>,
    rejected: Vec<Refusal>,
    dropped: usize,
    repaired: usize,
    records: usize,
    bytes: usize,
}

impl Summary {
    fn of(shaped: &Shaped) -> Self {
        let sent =
            shaped.sends.iter().map(|(_, events)| (events.len(), events.iter().map(|e| e.body.len()).sum()));
        let outputs = shaped.lanes.iter().map(|lane| (lane.len(), lane.data().len())).chain(sent);
        let (records, bytes) =
            outputs.fold((0, 0), |sum, output: (usize, usize)| (sum.0 + output.0, sum.1 + output.1));
        let Shaped { range, commit, dropped, repaired, .. } = shaped;
        Self {
            range: range.clone(),
            commit: *commit,
            rejected: shaped.refusals(),
            dropped: *dropped,
            repaired: *repaired,
            records,
            bytes,
        }
    }
}

impl Task {
    pub fn id(&self) -> &str {
        &self.progress.partition
    }

    pub fn health(&self) -> &Health {
        &self.progress.health
    }

    pub fn note_attached(&self) {
        self.any_attached.store(true, Ordering::Relaxed);
    }

    pub fn has_attached(&self) -> bool {
        self.any_attached.load(Ordering::Relaxed)
    }

    pub async fn run(&self) -> End {
        self.health().live().is_read_here = true;
        let end = tokio::select! {
            biased;
            () = self.progress.lease.lapsed() => End::Lost,
            end = self.stream_and_store() => end,
        };
        match end {
            End::Failed(_) => {}
            // So that evictions in a row add up to a stall.
            End::Stolen(_) => self.health().forget_troubles_but(Some(READING)),
            _ => self.health().forget_troubles(),
        }
        self.health().live().is_read_here = matches!(end, End::Finished);
        end
    }

    /// Repeats a store operation for as long as it takes.
    pub async fn persist<T, F>(&self, who: &str, attempt: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, hubcap_store::Error>>,
    {
        let mut backoff = self.shared.hub.client.backoff();
        loop {
            match attempt().await {
                Ok(value) => {
                    self.health().recovered(who);
                    return value;
                }
                Err(error @ hubcap_store::Error::Transient(_)) => self.health().failing(who, error),
                Err(error) => self.health().paused(who, error),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    async fn stream_and_store(&self) -> End {
        let end = tokio::select! {
            end = self.stream_until_ended() => end,
            never = self.progress.write_every(self.shared.hub.settings.checkpoint.interval_secs) => match never {},
            reason = self.health().until_paused(), if self.shared.is_one_off() => {
                End::Failed(Error::Paused(format!("partition {} paused: {reason}", self.id())))
            }
        };
        if matches!(end, End::Lost) || (matches!(end, End::Stolen(_)) && self.progress.store.is_shared()) {
            return end;
        }
        match tokio::time::timeout(LAST_WRITE_TIMEOUT, self.persist(STORE, || self.progress.write())).await {
            Ok(()) => end,
            Err(_) => End::Failed(Error::Retry(format!(
                "the last checkpoint of partition {} could not be written, so some events will repeat",
                self.id()
            ))),
        }
    }

    async fn stream_until_ended(&self) -> End {
        let Shared { stop, connector, hub, .. } = &*self.shared;
        let load = self.persist(STORE, || self.progress.store.checkpoint(self.id()));
        let Some(checkpoint) = stop.run_until_cancelled(load).await else { return End::Stopped };
        self.log_start(checkpoint.as_ref());
        self.progress.begin_at(checkpoint);
        let (mut backoff, mut changes) = (hub.client.backoff(), connector.changes());
        loop {
            changes.mark_unchanged();
            let done_before = self.health().live().done;
            let end = self.stream().await;
            if self.health().live().done != done_before {
                backoff.reset();
            }
            let wait = async {
                match end {
                    End::Again => tokio::time::sleep(backoff.next_delay()).await,
                    End::Paused(reason) => {
                        self.health().paused(CONNECTOR, reason);
                        let _ = changes.changed().await;
                    }
                    end => return Some(end),
                }
                None
            };
            tokio::select! {
                biased;
                end = wait => if let Some(end) = end { return end },
                () = stop.cancelled() => return End::Stopped,
            }
            self.health().forget_troubles();
        }
    }

    fn log_start(&self, checkpoint: Option<&Checkpoint>) {
        let (pipeline, partition) = (&self.shared.scope.pipeline, self.id());
        let from = match (checkpoint, self.shared.start) {
            _ if self.shared.options.peek => return,
            (_, start) if self.is_newly_pinned => start.to_string(),
            (Some(Checkpoint { sequence_number, offset, .. }), _) => {
                return tracing::info!(
                    pipeline,
                    partition,
                    sequence_number,
                    offset,
                    "starting after the checkpoint"
                );
            }
            (None, super::StartPosition::Time(time)) => time.to_string(),
            (None, _) => "earliest".into(),
        };
        tracing::info!(pipeline, partition, "starting from {from}, because there is no checkpoint");
    }

    async fn stream(&self) -> End {
        let Shared { stop, sink, scope, drain_timeout, .. } = &*self.shared;
        let from = self.progress.marks.lock().done.clone();
        let mut reader = match stop.run_until_cancelled(Reader::open(self, from)).await {
            Some(Ok(reader)) => reader,
            Some(Err(end)) => return end,
            None => return End::Stopped,
        };
        let base = reader.cursor.clone();
        let Checkpoint { hub_created_at, reset_at, read_from, .. } = base;
        let place = Place {
            scope: scope.clone(),
            partition: self.id().to_owned(),
            hub_created_at,
            reset_at,
            read_from,
            is_replay: false,
        };
        let mut sink = sink.open(place.clone(), self.health().clone());
        let queue = Handoff::new();
        let mut confirming = std::pin::pin!(self.confirm(&place, base, &queue));
        let fed = tokio::select! {
            biased;
            () = stop.cancelled() => Some(End::Stopped),
            Err(end) = self.feed(&mut reader, &mut *sink, &queue) => Some(end),
            _ = &mut confirming => None,
        };
        queue.end();
        let end = match fed {
            None => End::Again,
            Some(end @ (End::Stolen(_) | End::Lost)) => return end,
            Some(end) => {
                sink.flush();
                let deadline = async {
                    stop.cancelled().await;
                    tokio::time::sleep(*drain_timeout).await;
                    tracing::warn!(
                        partition = self.id(),
                        "the drain timed out; unconfirmed events will be read again"
                    );
                };
                tokio::select! {
                    biased;
                    confirmed = confirming => if confirmed.is_ok() { end } else { End::Again },
                    () = deadline => End::Stopped,
                }
            }
        };
        drop(sink);
        reader.close().await;
        end
    }

    async fn feed(
        &self,
        reader: &mut Reader<'_>,
        sink: &mut dyn PartitionSink,
        queue: &Handoff<InFlight>,
    ) -> Result<std::convert::Infallible, End> {
        let Shared { connector, source, output_room, output_limit, shaping_turns, .. } = &*self.shared;
        let window_limit = kib(self.shared.sink.window_bytes(), u32::MAX >> 3);
        let (window, mut splitter) = (Arc::new(Semaphore::new(window_limit as usize)), Splitter::default());
        // Bytes of output per byte of input, as last seen. Decompressing or splitting makes it large.
        let mut expansion = 1;
        loop {
            let events = Arc::new(reader.next().await?);
            {
                let mut totals = self.health().totals();
                totals.events_in += events.len() as u64;
                totals.bytes_in += events.data().len() as u64;
            }
            connector.0.lineage.samples.offer(source, self.id(), &events);
            let (job, mut rest) =
                (Shaping { source, partition: self.id(), events: &events }, 0..events.len());
            while !rest.is_empty() {
                // Room is taken before the output exists, so that a partition waiting for it holds no turn.
                let input = |count: usize| (events.data().len() * count / events.len()).max(1);
                let share = input(rest.len()).saturating_mul(1 + expansion);
                let in_window = window.clone().acquire_many_owned(kib(share, window_limit)).await;
                let _turn = shaping_turns.acquire().await;
                let shaped = self.shape(&mut splitter, &job, &mut rest).await?;
                expansion = (shaped.weight() / input(shaped.range.len())).max(1);
                // No one output needs all of the room, or a single stuck partition would hold up the rest.
                let in_budget =
                    output_room.clone().acquire_many_owned(kib(shaped.weight(), *output_limit / 4)).await;
                let (Ok(in_window), Ok(in_budget), true) =
                    (in_window, in_budget, self.progress.lease.is_valid())
                else {
                    return Err(End::Lost);
                };
                let summary = Summary::of(&shaped);
                let confirmation = sink.deliver(Delivery { events: events.clone(), shaped });
                queue.give(InFlight {
                    events: events.clone(),
                    summary,
                    confirmation,
                    _room: [in_window, in_budget],
                });
            }
        }
    }

    async fn shape(
        &self,
        splitter: &mut Splitter,
        job: &Shaping<'_>,
        rest: &mut std::ops::Range<usize>,
    ) -> Result<Shaped, End> {
        let mut backoff = self.shared.hub.client.backoff();
        loop {
            match splitter.next(&self.shared.connector, job, rest).await {
                Ok(shaped) => {
                    if backoff.attempts() > 0 {
                        self.health().recovered(CONNECTOR);
                    }
                    return Ok(shaped);
                }
                Err(Error::Retry(cause) | Error::OutcomeUnknown(cause)) => {
                    self.health().failing(CONNECTOR, cause)
                }
                Err(error) => return Err(End::Paused(error.to_string())),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    /// Awaits deliveries in the order that they were read, so the position never passes a gap.
    async fn confirm(
        &self,
        place: &Place,
        mut base: Checkpoint,
        in_flight: &Handoff<InFlight>,
    ) -> Result<(), Abandoned> {
        while let Some(InFlight { events, mut summary, confirmation, _room }) = in_flight.take().await {
            let first = events.get(summary.range.start).map(|event| event.enqueued_time());
            self.health().live().awaited = first.map(|enqueued| (enqueued, std::time::Instant::now()));
            summary.rejected.extend(confirmation.await?);
            let letters = place.dead_letters(&events, summary.rejected);
            if let Some(first) = letters.first().filter(|_| !self.shared.options.peek) {
                self.persist("the dead letter store", || self.progress.store.add_dead_letters(&letters))
                    .await;
                let (count, sequence_number, offset) = (letters.len(), first.sequence_number, &first.offset);
                let (pipeline, partition, reason) =
                    (&place.scope.pipeline, self.id(), crate::loggable(&first.reason));
                tracing::warn!(
                    pipeline,
                    partition,
                    sequence_number,
                    offset,
                    count,
                    ?reason,
                    "dead letter stored"
                );
            }
            if base.read_from.is_none() && self.shared.sink.keeps_positions() {
                base.read_from = events.get(summary.range.start).map(|event| event.sequence_number());
            }
            let mark = |index: usize| events.get(index).map(|event| after(&base, event));
            if let Some(done) = mark(summary.range.end - 1) {
                self.progress.confirm(done, summary.commit.and_then(mark));
            }
            {
                let mut live = self.health().live();
                (live.awaited, live.behind_since) = (None, None);
                live.events_done += summary.range.len() as u64;
            }
            let mut totals = self.health().totals();
            totals.events_done += summary.range.len() as u64;
            totals.records_out += summary.records as u64;
            totals.bytes_out += summary.bytes as u64;
            totals.dropped += summary.dropped as u64;
            totals.repaired += summary.repaired as u64;
            totals.dead_letters += letters.len() as u64;
        }
        Ok(())
    }
}

/// Bytes as permits. What is larger than the whole limit takes all of it, and so goes alone.
fn kib(bytes: usize, limit: u32) -> u32 {
    u32::try_from(bytes.div_ceil(1024)).unwrap_or(u32::MAX).clamp(1, limit.max(1))
}
