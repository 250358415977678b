//! Asks the hub where each partition ends. Lag, stalls and new partitions all follow from that,
//! and it waits on no guest or destination.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use hubcap_client::PartitionInfo;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{Health, Shared, period};

/// The service allows fifty reads a second for a whole group.
const TIME_PER_READ: Duration = Duration::from_millis(40);
const FREE_READS: usize = 32;

pub(super) async fn run(shared: &Shared, grew: &Notify) -> std::convert::Infallible {
    let interval = period(shared.hub.settings.receive.watchdog_secs);
    let mut counted: HashMap<String, (Instant, u64)> = HashMap::new();
    // The first look comes soon, so that lag is known early, but after the first events.
    tokio::time::sleep(interval.min(Duration::from_millis(500))).await;
    loop {
        let mut partitions = shared.board.partitions();
        for (id, health) in &partitions {
            let mut live = health.live();
            if let Some((then, done)) = counted.insert(id.clone(), (Instant::now(), live.events_done)) {
                live.events_per_second = (live.events_done - done) as f64 / then.elapsed().as_secs_f64();
            }
        }
        partitions.retain(|(_, health)| health.live().is_read_here);
        let look = partitions.iter().map(|(id, health)| async move {
            shared.hub.client.partition_info(id).await.map(|info| observe(health, info))
        });
        let (hub, looks) = tokio::join!(shared.hub_info(Instant::now()), join_all(look));
        match looks.into_iter().collect::<Result<(), _>>().and(hub) {
            Ok(hub) => {
                shared.board.general.recovered("the hub");
                if shared.options.partitions.is_empty()
                    && !shared.options.until_end
                    && shared.board.learn(&hub.partition_ids)
                {
                    tracing::info!(partitions = hub.partition_ids.len(), "the hub has new partitions");
                    grew.notify_one();
                }
            }
            Err(error) => shared.board.general.failing("the hub", error),
        }
        tokio::time::sleep(interval.max(TIME_PER_READ * partitions.len().saturating_sub(FREE_READS) as u32))
            .await;
    }
}

fn observe(health: &Health, info: PartitionInfo) {
    {
        let mut live = health.live();
        let is_behind = !info.is_empty && Some(info.last_sequence_number) > live.done;
        live.behind_since = live.behind_since.or(info.last_enqueued_time).filter(|_| is_behind);
    }
    health.observed().send_replace(Some(info));
}
