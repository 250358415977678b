//! One partition's stream: read, shape, deliver, confirm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hubcap_error::Error;
use hubcap_store::Checkpoint;
use tokio::sync::watch;
use tokio::time::Instant;

use crate::ack::Abandoned;
use crate::consumer::Shared;
use crate::feeder::Feeder;
use crate::health::{Part, PartitionHealth};
use crate::in_flight::{Entry, InFlight};
use crate::progress::Progress;
use crate::reader::{Reader, after};
use crate::{PartitionContext, monitor, spans};

const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(10);

/// Why a stream ended.
pub(crate) enum End {
    Stopped,
    /// It has read up to its `end`.
    Finished,
    /// Start again from the last confirmed event.
    Again,
    /// The transform cannot go on until it is replaced.
    Paused(Error),
    Lost,
    Stolen(hubcap_client::Error),
    Failed(Error),
}

pub(crate) struct Task {
    pub shared: Arc<Shared>,
    pub progress: Progress,
    /// With `until_end`: the last event to read, once that is known.
    pub end: watch::Sender<Option<i64>>,
    /// Its checkpoint is only where `latest` was a moment ago.
    pub is_newly_pinned: bool,
    pub hub_known_since: Instant,
    /// Whether any partition of this consumer ever had a link.
    pub any_attached: Arc<AtomicBool>,
}

impl Task {
    pub fn id(&self) -> &str {
        &self.progress.partition
    }

    pub fn health(&self) -> &PartitionHealth {
        &self.progress.health
    }

    pub fn needs_end(&self) -> bool {
        self.shared.parts.options.until_end && self.end.borrow().is_none()
    }

    /// The first answer is the end.
    pub fn learn_end(&self, last: i64) {
        if self.needs_end() {
            self.end.send_replace(Some(last));
        }
    }

    pub fn note_attached(&self) {
        self.any_attached.store(true, Ordering::Relaxed);
    }

    pub fn has_attached(&self) -> bool {
        self.any_attached.load(Ordering::Relaxed)
    }

    pub async fn run(&self) -> End {
        self.health().position().is_read_here = true;
        let end = tokio::select! {
                    biased;
                    () = self.progress.lease.lapsed() => End::Lost,
                    end = self.stream_and_store() => end,
        error = monitor::watch_partition(self) => End::Failed(error),
                };
        match end {
            End::Failed(_) => {}
            // So that evictions in a row add up to a stall.
            End::Stolen(_) => self.health().clear(Some(Part::Link)),
            _ => self.health().clear(None),
        }
        self.health().position().is_read_here = matches!(end, End::Finished);
        end
    }

    /// Repeats a store operation for as long as it takes.
    pub async fn persist<T, F>(&self, part: Part, attempt: impl Fn() -> F) -> T
    where
        F: Future<Output = Result<T, Error>>,
    {
        let (tracker, mut backoff) = (self.health().tracker(&part), self.shared.parts.source.backoff());
        loop {
            match tracker.watch(attempt()).await {
                Ok(value) => {
                    tracker.succeeded();
                    return value;
                }
                Err(error) => tracker.failed(&error),
            }
            tokio::time::sleep(backoff.next_delay()).await;
        }
    }

    async fn stream_and_store(&self) -> End {
        let end = tokio::select! {
            end = self.stream_until_ended() => end,
            never = self.progress.write_every(self.shared.parts.checkpoint.interval_secs) => match never {},
            reason = self.health().until_paused(), if self.shared.is_one_off() => {
                End::Failed(Error::paused(format!("partition {} paused: {reason}", self.id())))
            }
        };
        if matches!(end, End::Lost) || (matches!(end, End::Stolen(_)) && self.progress.store.is_shared()) {
            return end;
        }
        match tokio::time::timeout(LAST_WRITE_TIMEOUT, self.persist(Part::Store, || self.progress.write()))
            .await
        {
            Ok(())
                if self.health().tracker(&Part::Commits).is_waiting()
                    && matches!(end, End::Finished | End::Stopped) =>
            {
                End::Failed(Error::paused(format!(
                    "the connector did not commit the last events of partition {}, so they will repeat",
                    self.id()
                )))
            }
            Ok(()) => end,
            Err(_) => End::Failed(Error::retry(format!(
                "the last checkpoint of partition {} could not be written, so some events will repeat",
                self.id()
            ))),
        }
    }

    async fn stream_until_ended(&self) -> End {
        let Shared { stop, parts, .. } = &*self.shared;
        let load = self.persist(Part::Store, || self.progress.store.checkpoint(self.id()));
        let Some(checkpoint) = stop.run_until_cancelled(load).await else { return End::Stopped };
        self.log_start(checkpoint.as_ref());
        self.progress.begin_at(checkpoint);
        let (mut backoff, mut changes) = (parts.source.backoff(), parts.transform.changes());
        loop {
            changes.mark_unchanged();
            let done_before = self.health().position().done;
            let end = self.stream().await;
            if self.health().position().done != done_before {
                backoff.reset();
            }
            let wait = async {
                match end {
                    End::Again => tokio::time::sleep(backoff.next_delay()).await,
                    End::Paused(error) => {
                        let connector = self.health().tracker(&Part::Connector);
                        connector.failed(&error);
                        if changes.changed().await.is_err() {
                            std::future::pending::<()>().await;
                        }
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
        }
    }

    fn log_start(&self, checkpoint: Option<&Checkpoint>) {
        let (pipeline, partition) = (&self.shared.parts.scope.pipeline, self.id());
        let event_hub = &self.shared.parts.scope.hub;
        let from = match (checkpoint, self.shared.parts.start) {
            _ if self.shared.parts.options.peek => return,
            (_, start) if self.is_newly_pinned => start.to_string(),
            (Some(Checkpoint { sequence_number, offset, .. }), _) => {
                return tracing::info!(
                    pipeline,
                    partition,
                    sequence_number,
                    offset,
                    event_hub,
                    "starting after the checkpoint"
                );
            }
            (None, crate::StartPosition::Time(time)) => time.to_string(),
            (None, _) => "earliest".into(),
        };
        tracing::info!(
            pipeline,
            partition,
            event_hub,
            "starting from {from}, because there is no checkpoint"
        );
    }

    async fn stream(&self) -> End {
        let Shared { stop, parts, .. } = &*self.shared;
        let from = self.progress.marks.lock().done.clone();
        let mut reader = match stop.run_until_cancelled(Reader::open(self, from)).await {
            Some(Ok(reader)) => reader,
            Some(Err(end)) => return end,
            None => return End::Stopped,
        };
        let base = reader.cursor.clone();
        let Checkpoint { hub_created_at, reset_at, read_from, .. } = base;
        let (scope, partition) = (parts.scope.clone(), self.id().to_owned());
        let context =
            PartitionContext { scope, partition, hub_created_at, reset_at, read_from, is_replay: false };
        let in_flight = InFlight::default();
        let mut feeder = Feeder::new(self, context.clone(), &in_flight);
        let mut confirming = std::pin::pin!(self.confirm(&context, base, &in_flight));
        let fed = tokio::select! {
            biased;
            () = stop.cancelled() => Some(End::Stopped),
            Err(end) = feeder.feed(&mut reader) => Some(end),
            _ = &mut confirming => None,
        };
        in_flight.close();
        let end = match fed {
            None => End::Again,
            Some(end @ (End::Stolen(_) | End::Lost)) => return end,
            Some(end) => {
                feeder.flush();
                tokio::select! {
                    biased;
                    confirmed = confirming => if confirmed.is_ok() { end } else { End::Again },
                    end = self.drain(&mut feeder) => end,
                }
            }
        };
        drop(feeder);
        // Nobody opens a finished partition again, so waiting for the detach would only cost a round trip.
        if !matches!(end, End::Finished) {
            reader.close().await;
        }
        end
    }

    /// Ends only if waiting for the destinations is no use any more.
    async fn drain(&self, feeder: &mut Feeder<'_>) -> End {
        match self.shared.stop.run_until_cancelled(feeder.follow_changes()).await {
            None | Some(Err(End::Stopped)) => {}
            Some(Err(end)) => return end,
        }
        tokio::time::sleep(self.shared.parts.drain_timeout).await;
        // Whoever reads these events next has no such destination to give them to.
        if feeder.refuse_removed() {
            tokio::time::sleep(self.shared.parts.drain_timeout).await;
        }
        tracing::warn!(partition = self.id(), "the drain timed out; unconfirmed events will be read again");
        End::Stopped
    }

    /// Takes batches in the order that they were read, so the position never passes a gap.
    async fn confirm(
        &self,
        context: &PartitionContext,
        mut base: Checkpoint,
        in_flight: &InFlight,
    ) -> Result<(), Abandoned> {
        let commits = self.health().tracker(&Part::Commits);
        while let Some(entry) = in_flight.next_settled().await? {
            let Entry { events, range, commit, dropped, repaired, untimed, bytes, outcome, span, .. } = entry;
            let summary = outcome
                .refusals
                .iter()
                .min_by_key(|refusal| refusal.event)
                .map(|first| first.reason.summary().to_owned());
            let letters = context.dead_letters(&events, outcome.refusals);
            if let Some((first, reason)) =
                letters.first().zip(summary).filter(|_| !self.shared.parts.options.peek)
            {
                self.persist(Part::DeadLetters, || self.progress.store.add_dead_letters(&letters)).await;
                let (count, sequence_number, offset) = (letters.len(), first.sequence_number, &first.offset);
                let (pipeline, partition) = (&context.scope.pipeline, self.id());
                tracing::warn!(
                    pipeline,
                    partition,
                    sequence_number,
                    offset,
                    count,
                    ?reason,
                    event_hub = context.scope.hub,
                    "dead letter stored"
                );
            }
            if base.read_from.is_none() {
                let last = events.get(range.end - 1).map(|event| event.sequence_number());
                base.read_from = self.progress.marks.lock().read_from.filter(|first| Some(*first) <= last);
            }
            let mark = |index: usize| events.get(index).map(|event| after(&base, event));
            if let Some(done) = mark(range.end - 1) {
                self.progress.confirm(done, commit.and_then(mark));
            }
            if commit.is_some() || self.shared.parts.options.peek {
                commits.succeeded();
            } else {
                commits.start_waiting();
            }
            self.health().advance(range.len());
            in_flight.release(bytes);
            spans::end(span, letters.len());
            let mut totals = self.health().totals();
            totals.events_done += range.len() as u64;
            totals.records_out += outcome.records as u64;
            totals.bytes_out += outcome.bytes as u64;
            totals.dropped += dropped as u64;
            totals.repaired += repaired as u64;
            totals.untimed += untimed as u64;
            totals.dead_letters += letters.len() as u64;
        }
        Ok(())
    }
}
