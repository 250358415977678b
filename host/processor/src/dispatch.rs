//! Hands each output of a batch to its destination.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::EventBatch;
use hubcap_error::{Error, Reason};

use crate::ack::{Outcome, Slot};
use crate::health::{Part, PartitionHealth};
use crate::in_flight::{Entry, InFlight};
use crate::memory::Reservation;
use crate::{Delivery, DestinationMap, PartitionContext, Refusal, Shaped, Stream, Writer};

/// How often a change looks whether an outgoing destination has drained.
const DRAIN_POLL: Duration = Duration::from_millis(10);

/// One partition's writers.
pub(crate) struct Dispatcher<'a> {
    pub context: PartitionContext,
    health: PartitionHealth,
    in_flight: &'a InFlight,
    pub destinations: DestinationMap,
    writers: HashMap<String, Box<dyn Writer>>,
    /// Counts the changes of version.
    pub generation: u64,
}

impl<'a> Dispatcher<'a> {
    pub fn new(
        context: PartitionContext,
        health: PartitionHealth,
        in_flight: &'a InFlight,
        destinations: DestinationMap,
    ) -> Self {
        let mut this = Self {
            context,
            health,
            in_flight,
            destinations: DestinationMap::new(),
            writers: HashMap::new(),
            generation: 0,
        };
        this.adopt(destinations);
        this
    }

    /// How many bytes may be unconfirmed.
    pub fn window_bytes(&self) -> usize {
        self.destinations.values().map(|destination| destination.window_bytes()).max().unwrap_or(2 << 20)
    }

    pub fn keeps_positions(&self) -> bool {
        self.destinations.values().any(|destination| destination.keeps_positions())
    }

    /// Delivers every output, and queues the batch for confirmation.
    pub fn deliver(
        &mut self,
        events: &Arc<EventBatch>,
        shaped: Shaped,
        memory: Option<Reservation>,
    ) -> Result<Entry, Error> {
        let bytes = events.view().slice(shaped.range.clone()).extent().len as usize + shaped.weight();
        let outcome = Outcome { refusals: shaped.refusals(), ..Outcome::default() };
        let Shaped { commit, dropped, repaired, untimed, .. } = shaped;
        let (range, slots) = (shaped.range.clone(), self.write(events, shaped, memory)?);
        Ok(Entry {
            events: events.clone(),
            range,
            commit,
            dropped,
            repaired,
            untimed,
            bytes,
            slots,
            outcome,
            recalled: Vec::new(),
            span: None,
            generation: self.generation,
        })
    }

    /// Gives each output to its writer.
    pub fn write(
        &mut self,
        events: &Arc<EventBatch>,
        shaped: Shaped,
        memory: Option<Reservation>,
    ) -> Result<Vec<Arc<Slot>>, Error> {
        let (memory, mut slots) = (memory.map(Arc::new), Vec::new());
        let Some(first) = events.get(shaped.range.start) else { return Ok(slots) };
        for output in shaped.outputs {
            let Some(destination) = self.destinations.get(&output.target) else {
                return Err(Error::invalid(format!("there is no destination '{}'", output.target)));
            };
            let tracker = self.health.tracker(&Part::Destination(output.target.clone()));
            let pending = tracker.pending(first.sequence_number(), first.enqueued_time());
            let writer = self.writers.entry(output.target.clone()).or_insert_with_key(|target| {
                let (context, health) = (self.context.clone(), self.health.clone());
                destination.writer(Stream { target: target.clone(), context, tracker, health })
            });
            let output = Arc::new(output);
            let (slot, ack) =
                Slot::open(output.clone(), self.generation, pending, memory.clone(), self.in_flight);
            writer.write(Delivery {
                events: events.clone(),
                output,
                rejections: shaped.rejections.clone(),
                ack,
            });
            slots.push(slot);
        }
        Ok(slots)
    }

    pub fn flush(&mut self) {
        self.writers.values_mut().for_each(|writer| writer.flush());
    }

    /// Moves to the destinations of a new version.
    ///
    /// One that is removed or replaced first gets `drain_timeout` to confirm what it holds. What is left of a removed
    /// one becomes dead letters. What is left of a replaced one is shaped again, as is what a failing one holds.
    pub async fn change_to(&mut self, next: DestinationMap, drain_timeout: Duration) {
        let is_kept = |name: &str| {
            self.destinations.get(name).zip(next.get(name)).is_some_and(|(old, new)| Arc::ptr_eq(old, new))
        };
        let outgoing: Vec<String> = self.destinations.keys().filter(|name| !is_kept(name)).cloned().collect();
        self.writers
            .iter_mut()
            .filter(|(name, _)| outgoing.contains(name))
            .for_each(|(_, writer)| writer.flush());
        let tracker = |name: &str| self.health.tracker(&Part::Destination(name.to_owned()));
        let is_failing = |name: &str| tracker(name).is_failing();
        let is_draining =
            |name: &String| tracker(name).is_holding() && !(next.contains_key(name) && is_failing(name));
        let drained = async {
            while outgoing.iter().any(is_draining) {
                tokio::time::sleep(DRAIN_POLL).await;
            }
        };
        let _ = tokio::time::timeout(drain_timeout, drained).await;
        self.refuse_removed(&next);
        for name in self.destinations.keys().filter(|name| outgoing.contains(name) || is_failing(name)) {
            self.in_flight.recall(name);
            self.writers.remove(name);
        }
        self.generation += 1;
        self.adopt(next);
    }

    /// Makes dead letters of what is held by destinations that `next` lacks, and says whether it lacks any.
    pub fn refuse_removed(&self, next: &DestinationMap) -> bool {
        let removed: Vec<_> = self.destinations.keys().filter(|name| !next.contains_key(*name)).collect();
        for name in &removed {
            let reason =
                Reason::new(format!("destination '{name}' was removed before it took this event"), None);
            self.in_flight.refuse_rest(name, &reason);
        }
        !removed.is_empty()
    }

    /// A destination that has paused on the records of an earlier version.
    pub fn paused_on_old_records(&self) -> Option<&String> {
        self.writers.keys().find(|name| {
            self.health.tracker(&Part::Destination((*name).clone())).is_paused()
                && self.in_flight.oldest_open(name).is_some_and(|generation| generation < self.generation)
        })
    }

    /// Takes back what `target` has not settled, to be shaped again.
    pub fn recall(&mut self, target: &str) {
        self.in_flight.recall(target);
        self.writers.remove(target);
    }

    fn adopt(&mut self, destinations: DestinationMap) {
        self.health.set_destinations(
            destinations.iter().map(|(name, destination)| (name, destination.usual_delay())),
        );
        self.destinations = destinations;
    }
}

/// Delivers batches outside any stream, as a replay does, and gives what the destinations refused of each.
/// It ends with an error if one of them pauses or gives up.
pub async fn deliver_once(
    context: &PartitionContext,
    destinations: DestinationMap,
    batches: Vec<(Arc<EventBatch>, Vec<Shaped>)>,
) -> Result<Vec<Vec<Refusal>>, Error> {
    let (health, in_flight) =
        (PartitionHealth::detached(&context.scope, &context.partition), InFlight::default());
    let mut dispatcher = Dispatcher::new(context.clone(), health.clone(), &in_flight, destinations);
    let (mut refusals, mut places) = (vec![Vec::new(); batches.len()], Vec::new());
    for (place, (events, parts)) in batches.into_iter().enumerate() {
        for shaped in parts {
            in_flight.push(dispatcher.deliver(&events, shaped, None)?);
            places.push(place);
        }
    }
    dispatcher.flush();
    in_flight.close();
    let confirm = async {
        let gave_up = || Error::retry("a destination gave up");
        for place in places {
            let entry = in_flight.next_settled().await.map_err(|_| gave_up())?;
            let Some((refused, entry)) = refusals.get_mut(place).zip(entry) else { continue };
            refused.extend(entry.outcome.refusals);
            for mut commit in entry.outcome.commits {
                commit.succeeds().await.then_some(()).ok_or_else(gave_up)?;
            }
        }
        Ok(refusals)
    };
    tokio::select! {
        refusals = confirm => refusals,
        reason = health.until_paused() => Err(Error::paused(reason)),
    }
}
