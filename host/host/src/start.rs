//! Turns a start position into a checkpoint.

use hubcap_client::Position;
use hubcap_processor::{end_of, first_available};
use hubcap_store::Checkpoint;

use crate::{Error, Hub, StartPosition};

/// The checkpoint from which reading `partition` begins at `position`.
///
/// For a time it reads one event as `group`, with no epoch.
pub async fn checkpoint_at(
    hub: &Hub,
    group: &str,
    partition: &str,
    position: StartPosition,
) -> Result<Checkpoint, Error> {
    let (about, info) = tokio::try_join!(hub.client.hub_info(), hub.client.partition_info(partition))?;
    let before = |sequence_number: i64| Checkpoint {
        sequence_number: Some(sequence_number - 1),
        ..Checkpoint::before_first(about.created_at)
    };
    let time = match position {
        StartPosition::Earliest => return Ok(before(first_available(&info))),
        StartPosition::Time(time)
            if !info.is_empty && info.last_enqueued_time >= Some(time.as_millisecond()) =>
        {
            time
        }
        _ => return Ok(end_of(&info, &about)),
    };
    let (first, _) = first_event(hub, group, partition, Position::Time(time.as_millisecond())).await?;
    if first <= first_available(&info) {
        return Ok(before(first));
    }
    // Microsoft's processors resume by offset, so the event before is read for its own.
    let from = if first < 2 { Position::Earliest } else { Position::AfterSequence(first - 2) };
    let (sequence_number, offset) = first_event(hub, group, partition, from).await?;
    Ok(Checkpoint { offset: (sequence_number < first).then_some(offset), ..before(first) })
}

async fn first_event(
    hub: &Hub,
    group: &str,
    partition: &str,
    from: Position,
) -> Result<(i64, String), Error> {
    let options = hubcap_client::ReceiveOptions {
        group: group.to_owned(),
        epoch: None,
        name: "hubcap-reset".into(),
        max_batch_size: 1,
        max_wait: std::time::Duration::ZERO,
        prefetch: 1,
        reports_end: false,
        budget: hubcap_client::Budget::new(4 << 20),
    };
    let mut receiver = hub.client.receiver(partition, &from, &options).await?;
    let timeout = std::time::Duration::from_millis(hub.settings.retry.request_timeout_ms);
    let batch = tokio::time::timeout(timeout, receiver.next_batch()).await;
    receiver.close().await;
    let found = batch
        .ok()
        .transpose()?
        .and_then(|batch| batch.get(0).map(|event| (event.sequence_number(), event.offset().to_owned())));
    found.ok_or_else(|| Error::retry(format!("partition {partition} delivered no event at that position")))
}
