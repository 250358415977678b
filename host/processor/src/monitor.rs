//! Asks the hub where each partition ends. Lag, stalls and new partitions all follow from that,
//! and it waits on no guest or destination.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use futures_util::future::join_all;
use hubcap_client::PartitionInfo;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::consumer::Shared;
use crate::health::{Part, PartitionHealth, PartitionState};

/// The service allows fifty reads a second for a whole group.
const TIME_PER_READ: Duration = Duration::from_millis(40);
const FREE_READS: usize = 32;

/// The first look comes soon, so that lag is known early, but after the first events.
const FIRST_LOOK: Duration = Duration::from_millis(500);

pub(crate) async fn run(shared: &Shared, grew: &Notify) -> Infallible {
    tokio::time::sleep(shared.parts.watchdog.min(FIRST_LOOK)).await;
    tokio::select! {
        never = watch_hub(shared, grew) => never,
        never = watch_partitions(shared) => never,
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
        tokio::time::sleep(shared.parts.watchdog).await;
    }
}

async fn watch_partitions(shared: &Shared) -> Infallible {
    let (hub, mut counted) = (shared.registry.general.tracker(&Part::Hub), HashMap::new());
    loop {
        let mut partitions = shared.registry.partitions();
        for health in &partitions {
            let mut position = health.position();
            if let Some((then, done)) =
                counted.insert(health.id().to_owned(), (Instant::now(), position.events_done))
            {
                position.events_per_second =
                    (position.events_done - done) as f64 / then.elapsed().as_secs_f64();
            }
        }
        partitions.retain(|health| health.position().is_read_here);
        let look = async |health: &PartitionHealth| {
            let tracker = health.tracker(&Part::Hub);
            match shared.parts.source.partition_info(health.id()).await {
                Ok(info) => {
                    // On a wide hub the other request may be queued behind these.
                    if !hub.is_failing() {
                        hub.restart_wait();
                    }
                    tracker.succeeded();
                    observe(health, info);
                }
                Err(error) if health.position().is_read_here => {
                    tracker.report(&error, PartitionState::Retrying)
                }
                Err(_) => {}
            }
        };
        join_all(partitions.iter().map(look)).await;
        let pace = TIME_PER_READ * partitions.len().saturating_sub(FREE_READS) as u32;
        tokio::time::sleep(shared.parts.watchdog.max(pace)).await;
    }
}

fn observe(health: &PartitionHealth, info: PartitionInfo) {
    {
        let mut position = health.position();
        let is_behind = !info.is_empty && Some(info.last_sequence_number) > position.done;
        position.behind_since = position.behind_since.or(info.last_enqueued_time).filter(|_| is_behind);
    }
    health.observed().send_replace(Some(info));
}
