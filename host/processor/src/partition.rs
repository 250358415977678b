//! One partition's stream: read, shape, deliver, confirm.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use hubcap_error::Error;
use hubcap_store::{Checkpoint, Store};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::commit::Uncommitted;
use crate::consumer::Shared;
use crate::feeder::Feeder;
use crate::health::{Part, PartitionHealth};
use crate::in_flight::InFlight;
use crate::progress::Progress;
use crate::reader::Reader;
use crate::{PartitionContext, monitor};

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
    pub dead_letters: Arc<dyn Store>,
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
            _ if self.shared.parts.options.is_detached() => return,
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
        let is_rewrite = parts.options.backfill.as_ref().is_some_and(|backfill| backfill.rewrite);
        let context = PartitionContext {
            scope,
            partition,
            hub_created_at,
            reset_at,
            read_from,
            is_replay: false,
            is_rewrite,
        };
        let (in_flight, uncommitted) = (InFlight::default(), Uncommitted::default());
        let mut feeder = Feeder::new(self, context.clone(), &in_flight);
        let mut confirming = std::pin::pin!(self.confirm(&context, base, &in_flight, &uncommitted));
        let fed = tokio::select! {
            biased;
            () = stop.cancelled() => Some(End::Stopped),
            () = in_flight.commit_failed.notified() => Some(End::Again),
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
                    confirmed = confirming => match confirmed {
                        Ok(None) => end,
                        Ok(Some(shortfall)) => {
                            feeder.reread(shortfall);
                            End::Again
                        }
                        Err(_) => End::Again,
                    },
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
}
