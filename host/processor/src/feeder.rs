//! Takes one partition's batches through the transform to their destinations, within the memory budget.

use std::convert::Infallible;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;

use futures_util::future::maybe_done;
use hubcap_client::EventBatch;
use hubcap_error::Reason;
use tokio::sync::watch;

use crate::commit::Shortfall;
use crate::dispatch::Dispatcher;
use crate::health::{Part, Tracker};
use crate::in_flight::{InFlight, Recalled};
use crate::memory::{Account, Reservation};
use crate::partition::{End, Task};
use crate::reader::Reader;
use crate::reread::Reread;
use crate::{PartitionContext, Refusal, Shaped, Shaper, spans};

/// Memory is reserved for this much more than the last output suggests.
const MARGIN: f64 = 1.25;

pub(crate) struct Feeder<'a> {
    task: &'a Task,
    in_flight: &'a InFlight,
    dispatcher: Dispatcher<'a>,
    shaping: Shaping<'a>,
    changes: watch::Receiver<()>,
    /// A change was begun and not finished, as when feeding is cancelled in the middle of one.
    is_changing: bool,
    pauses: watch::Receiver<()>,
    reread: Option<Reread>,
}

impl<'a> Feeder<'a> {
    pub fn new(task: &'a Task, context: PartitionContext, in_flight: &'a InFlight) -> Self {
        let (parts, health) = (&task.shared.parts, task.health());
        let mut changes = parts.transform.changes();
        changes.mark_unchanged();
        let shaping = Shaping {
            task,
            shaper: parts.transform.shaper(task.id()),
            account: parts.memory.account(),
            expansion: 2.0,
            connector: health.tracker(&Part::Connector),
            memory: health.tracker(&Part::Memory),
        };
        let dispatcher = Dispatcher::new(context, health.clone(), in_flight, parts.destinations.current());
        let reread = task.progress.marks.lock().reread.clone();
        Self {
            task,
            in_flight,
            dispatcher,
            shaping,
            changes,
            is_changing: false,
            pauses: health.pauses(),
            reread,
        }
    }

    /// Reads, shapes and delivers until the stream ends.
    pub async fn feed(&mut self, reader: &mut Reader<'_>) -> Result<Infallible, End> {
        loop {
            let events = Arc::new(self.read(reader).await?);
            {
                let mut totals = self.task.health().totals();
                totals.events_in += events.len() as u64;
                totals.bytes_in += events.data().len() as u64;
            }
            self.shaping.shaper.observe(&events);
            let mut rest = 0..events.len();
            while !rest.is_empty() {
                self.catch_up().await?;
                let window = self.dispatcher.window_bytes();
                let again = self
                    .reread
                    .as_ref()
                    .map(|reread| reread.within(&self.dispatcher.context, &events, rest.clone()));
                let again = again.filter(|again| !again.is_empty());
                let range = again.clone().unwrap_or(rest.clone());
                if let Some((mut shaped, memory)) = self.shape(&events, range, window).await? {
                    if let Some(reread) = self.reread.as_ref().filter(|_| again.is_some()) {
                        reread.narrow(&mut shaped, &self.dispatcher.destinations);
                    }
                    rest.start = shaped.range.end;
                    self.deliver(&events, shaped, memory)?;
                }
            }
        }
    }

    /// Arranges that the next stream makes up for `shortfall`, and repeats nothing else.
    pub fn reread(&self, Shortfall { targets, end, generation }: Shortfall) {
        let version =
            (generation == self.dispatcher.generation && !self.is_changing).then(|| self.changes.clone());
        let (mut reread, mut marks) = (Reread { targets, end, version }, self.task.progress.marks.lock());
        if let Some(earlier) = marks.reread.take() {
            reread.absorb(earlier);
        }
        marks.reread = Some(reread);
    }

    /// Tells the destinations that nothing more is coming.
    pub fn flush(&mut self) {
        self.dispatcher.flush();
    }

    /// Goes on following changes after reading has ended, since one may be what lets a destination drain.
    pub async fn follow_changes(&mut self) -> Result<Infallible, End> {
        loop {
            self.catch_up().await?;
            self.flush();
            interruption(&mut self.changes, &mut self.pauses, &self.dispatcher).await;
        }
    }

    /// Makes dead letters of what removed destinations still hold, and says whether there are any such destinations.
    pub fn refuse_removed(&self) -> bool {
        let next = self.task.shared.parts.destinations.current();
        // With none, the pipeline itself is gone, and its checkpoint stays before these events.
        !next.is_empty() && self.dispatcher.refuse_removed(&next)
    }

    /// The reader is never left unpolled, since it may hold a lock that other partitions need.
    async fn read(&mut self, reader: &mut Reader<'_>) -> Result<EventBatch, End> {
        let mut reading = pin!(maybe_done(reader.next()));
        loop {
            tokio::select! {
                biased;
                () = &mut reading => return reading.take_output().unwrap_or(Err(End::Again)),
                () = interruption(&mut self.changes, &mut self.pauses, &self.dispatcher) => {}
            }
            let keep_reading = async {
                reading.as_mut().await;
                std::future::pending().await
            };
            tokio::select! {
                caught_up = self.catch_up() => caught_up?,
                () = keep_reading => {}
            }
            self.shaping.connector.succeeded();
        }
    }

    /// Moves to the newest version, and delivers again what was recalled. That comes before any later event.
    async fn catch_up(&mut self) -> Result<(), End> {
        let parts = &self.task.shared.parts;
        loop {
            if self.has_changed() {
                self.changes.mark_unchanged();
                self.is_changing = true;
                let next = parts.destinations.current();
                Box::pin(self.dispatcher.change_to(next, parts.drain_timeout)).await;
                self.is_changing = false;
            } else if let Some(target) = self.dispatcher.paused_on_old_records().cloned() {
                self.dispatcher.recall(&target);
            } else if let Some(recalled) = self.in_flight.next_recalled() {
                Box::pin(self.redeliver(recalled)).await?;
            } else {
                return Ok(());
            }
        }
    }

    async fn redeliver(&mut self, Recalled { target, events, range }: Recalled) -> Result<(), End> {
        let Some((mut shaped, memory)) = self.shape(&events, range, usize::MAX).await? else { return Ok(()) };
        let rerouted = shaped.routed_past(&target);
        shaped.outputs.retain(|output| output.target == target);
        let is_raw = shaped.outputs.iter().any(|output| output.is_raw);
        let mut refusals = shaped.refusals();
        refusals.retain(|refusal| !is_raw && refusal.target.as_ref().is_none_or(|only| *only == target));
        refusals.iter_mut().for_each(|refusal| refusal.target = Some(target.clone()));
        let reason = Reason::new(format!("a reload routed this event away before '{target}' took it"), None);
        let unexplained =
            rerouted.into_iter().filter(|event| refusals.iter().all(|known| known.event != *event));
        let refusal = |event| Refusal { target: Some(target.clone()), ..Refusal::of(event, reason.clone()) };
        let unexplained: Vec<_> = unexplained.map(refusal).collect();
        refusals.extend(unexplained);
        let count = shaped.range.len();
        let slots = self.dispatcher.write(&events, shaped, Some(memory)).map_err(End::Paused)?;
        self.in_flight.redelivered(count, slots, refusals);
        Ok(())
    }

    /// `None` if the version changed first, so that the destinations may no longer be those of the result.
    async fn shape(
        &mut self,
        events: &EventBatch,
        range: Range<usize>,
        window: usize,
    ) -> Result<Option<(Shaped, Reservation)>, End> {
        let shaping = async {
            self.in_flight.room(window).await;
            self.shaping.shape(events, range).await
        };
        let shaped = tokio::select! {
            biased;
            shaped = shaping => shaped,
            () = interruption(&mut self.changes, &mut self.pauses, &self.dispatcher) => return Ok(None),
        };
        match shaped {
            _ if self.task.shared.stop.is_cancelled() => Err(End::Stopped),
            _ if !self.task.progress.lease.is_valid() => Err(End::Lost),
            _ if self.has_changed() => Ok(None),
            shaped => shaped.map(Some),
        }
    }

    fn deliver(&mut self, events: &Arc<EventBatch>, shaped: Shaped, memory: Reservation) -> Result<(), End> {
        let (first, last) = (events.get(shaped.range.start), events.get(shaped.range.end.saturating_sub(1)));
        if self.dispatcher.context.read_from.is_none() && self.dispatcher.keeps_positions() {
            self.dispatcher.context.read_from = first.map(|event| event.sequence_number());
            self.task.progress.marks.lock().read_from = self.dispatcher.context.read_from;
        }
        self.task.health().position().delivered = last.map(|event| event.sequence_number());
        let is_traced = self.task.shared.parts.options.is_traced;
        let span = is_traced.then(|| spans::begin(&self.dispatcher.context, events, &shaped)).flatten();
        let mut entry = self.dispatcher.deliver(events, shaped, Some(memory)).map_err(End::Paused)?;
        entry.span = span;
        self.in_flight.push(entry);
        Ok(())
    }

    fn has_changed(&self) -> bool {
        self.is_changing || self.changes.has_changed().unwrap_or(false)
    }
}

/// Waits until there is something to catch up on. A change stays marked.
async fn interruption(
    changes: &mut watch::Receiver<()>,
    pauses: &mut watch::Receiver<()>,
    dispatcher: &Dispatcher<'_>,
) {
    loop {
        tokio::select! {
            biased;
            Ok(()) = changes.changed() => return changes.mark_changed(),
            Ok(()) = pauses.changed() => if dispatcher.paused_on_old_records().is_some() { return },
            else => std::future::pending().await,
        }
    }
}

/// Calls the transform only with memory for its output in hand.
struct Shaping<'a> {
    task: &'a Task,
    shaper: Box<dyn Shaper>,
    account: Account,
    /// Bytes of output per byte of input, as last seen. Decompressing or splitting makes it large.
    expansion: f64,
    connector: Tracker,
    memory: Tracker,
}

impl Shaping<'_> {
    /// Shapes as many of the first events of `range` as there is memory for.
    async fn shape(
        &mut self,
        events: &EventBatch,
        range: Range<usize>,
    ) -> Result<(Shaped, Reservation), End> {
        let input =
            |count: usize| events.view().slice(range.start..range.start + count).extent().len.max(1) as f64;
        let mut backoff = self.task.shared.parts.source.backoff();
        loop {
            let estimate = |count: usize| (input(count) * self.expansion * MARGIN) as usize;
            let reserving = self.account.reserve(estimate(1), estimate(range.len()));
            let mut memory = self.memory.watch(reserving).await.ok_or(End::Again)?;
            let count = match estimate(range.len()) <= memory.bytes {
                true => range.len(),
                false => {
                    (2..range.len()).take_while(|count| estimate(*count) <= memory.bytes).last().unwrap_or(1)
                }
            };
            let call = async {
                let _permit = self.task.shared.transform_permits.acquire().await;
                self.shaper.shape(events, range.start..range.start + count).await
            };
            match self.connector.watch(call).await {
                Ok(shaped) => {
                    self.connector.succeeded();
                    self.expansion = (shaped.weight() as f64 / input(shaped.range.len())).max(1.0);
                    // Otherwise it is made again once there is room, since keeping it would break the budget.
                    if self.account.resize(&mut memory, shaped.weight()) {
                        return Ok((shaped, memory));
                    }
                }
                Err(error) if error.is_retryable() => {
                    drop(memory);
                    self.connector.failed(&error);
                    tokio::time::sleep(backoff.next_delay()).await;
                }
                Err(error) => return Err(End::Paused(error)),
            }
        }
    }
}
