//! Asks the hub where each partition ends. Lag, stalls and new partitions all follow from that,
//! and it waits on no guest or destination.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use hubcap_client::{EventBatch, PartitionInfo};
use hubcap_error::Error;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::consumer::Shared;
use crate::health::{Part, PartitionHealth, PartitionState};
use crate::partition::Task;

/// The service allows fifty reads a second for a whole group. These take thirty, and those of the hub seven.
const TIME_PER_PARTITION_READ: Duration = Duration::from_millis(33);
const TIME_PER_HUB_READ: Duration = Duration::from_millis(150);

/// The first look comes soon, so that lag is known early, but after the first events.
const FIRST_LOOK: Duration = Duration::from_millis(500);

pub(crate) async fn run(shared: &Shared, grew: &Notify) -> Infallible {
    tokio::time::sleep(shared.parts.watchdog.min(FIRST_LOOK)).await;
    tokio::select! {
        never = watch_hub(shared, grew) => never,
        never = measure_rates(shared) => never,
    }
}

/// One request a period, however wide the hub is, so that an outage shows in a known time.
async fn watch_hub(shared: &Shared, grew: &Notify) -> Infallible {
    let (tracker, options) = (shared.registry.general.tracker(&Part::Hub), &shared.parts.options);
    loop {
        tracker.start_waiting();
        match shared.hub_info(Instant::now()).await {
            Ok(hub) => {
                tracker.succeeded();
                if options.partitions.is_empty()
                    && !options.until_end
                    && shared.registry.learn(&hub.partition_ids)
                {
                    tracing::info!(partitions = hub.partition_ids.len(), "the hub has new partitions");
                    grew.notify_one();
                }
            }
            Err(error) => tracker.report(&error, PartitionState::Retrying),
        }
        tokio::time::sleep(shared.parts.watchdog.max(TIME_PER_HUB_READ)).await;
    }
}

async fn measure_rates(shared: &Shared) -> Infallible {
    let mut counted = HashMap::new();
    loop {
        for health in shared.registry.partitions() {
            let mut position = health.position();
            if let Some((then, done)) =
                counted.insert(health.id().to_owned(), (Instant::now(), position.events_done))
            {
                position.events_per_second =
                    (position.events_done - done) as f64 / then.elapsed().as_secs_f64();
            }
        }
        tokio::time::sleep(shared.parts.watchdog).await;
    }
}

/// Each partition has its own loop, so one that is offline holds up no other. It returns only if a
/// read to the end cannot learn where that is.
pub(crate) async fn watch_partition(task: &Task) -> Error {
    let (shared, health) = (&task.shared, task.health());
    let (tracker, mut backoff) = (health.tracker(&Part::Hub), shared.parts.source.backoff());
    if !task.needs_end() {
        tokio::time::sleep(shared.parts.watchdog.min(FIRST_LOOK)).await;
    }
    loop {
        let period =
            shared.parts.watchdog.max(TIME_PER_PARTITION_READ * shared.registry.partitions().len() as u32);
        let is_reported = health.position().reported_at.is_some_and(|time| time.elapsed() < period);
        let mut end = task.end.subscribe();
        let look = match is_reported && !task.needs_end() {
            true => Ok(None),
            // On a wide hub, events usually bring the answer before this request has its turn.
            false => tokio::select! {
                info = shared.parts.source.partition_info(task.id()) => info.map(Some),
                _ = end.changed() => Ok(None),
            },
        };
        match look {
            Ok(info) => {
                tracker.succeeded();
                info.into_iter().for_each(|info| observe(task, info));
            }
            Err(error) if task.needs_end() && (shared.parts.options.peek || !error.is_retryable()) => {
                return error.into();
            }
            Err(error) => tracker.report(&error, PartitionState::Retrying),
        }
        tokio::time::sleep(if task.needs_end() { backoff.next_delay() } else { period }).await;
    }
}

fn observe(task: &Task, info: PartitionInfo) {
    note_lag(task.health(), &info);
    task.learn_end(info.last_sequence_number);
    task.health().observed().send_replace(Some(info));
}

/// Takes the partition's end from events that report it, which saves a request.
pub(crate) fn observe_batch(task: &Task, batch: &EventBatch) {
    let (Some((last, time)), Some(first)) = (batch.partition_end(), batch.get(0)) else { return };
    task.learn_end(last);
    task.health().position().reported_at = Some(Instant::now());
    let known = task.health().observed().borrow().clone();
    // Events may have waited in memory since a later look.
    if known.as_ref().is_some_and(|known| known.last_sequence_number > last) {
        return;
    }
    let beginning = known.filter(|known| !known.is_empty).map(|known| known.beginning_sequence_number);
    let info = PartitionInfo {
        id: task.id().to_owned(),
        is_empty: false,
        beginning_sequence_number: beginning.unwrap_or(first.sequence_number()),
        last_sequence_number: last,
        last_epoch: None,
        last_offset: String::new(),
        last_enqueued_time: Some(time),
    };
    note_lag(task.health(), &info);
    // The reader counts changes to tell a stall, and this is none.
    task.health().observed().send_if_modified(|observed| {
        *observed = Some(info);
        false
    });
}

fn note_lag(health: &PartitionHealth, info: &PartitionInfo) {
    let mut position = health.position();
    let is_behind = !info.is_empty && Some(info.last_sequence_number) > position.done;
    position.behind_since = position.behind_since.or(info.last_enqueued_time).filter(|_| is_behind);
}
