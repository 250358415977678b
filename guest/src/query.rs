//! The results of `get_partitions` and `list_consumer_groups`.

use serde_json::json;

use crate::contract::{ConsumerGroup, Hub, Partition};

pub fn partitions(hub: &Hub) -> String {
    let describe = |partition: &Partition| {
        let time =
            partition.last_enqueued_time.and_then(|millis| jiff::Timestamp::from_millisecond(millis).ok());
        json!({
            "id": partition.id,
            "isEmpty": partition.is_empty,
            "beginningSequenceNumber": partition.beginning_sequence_number,
            "lastEnqueuedSequenceNumber": partition.last_enqueued_sequence_number,
            "lastEnqueuedOffset": partition.last_enqueued_offset,
            "lastEnqueuedOn": time.map(|time| format!("{time:.3}")),
        })
    };
    json!({
        "eventHubName": hub.name,
        "partitionCount": hub.partitions.len(),
        "partitionIds": hub.partitions.iter().map(|partition| &partition.id).collect::<Vec<_>>(),
        "partitions": hub.partitions.iter().map(describe).collect::<Vec<_>>(),
    })
    .to_string()
}

pub fn consumer_groups(groups: &[ConsumerGroup]) -> String {
    let describe = |group: &ConsumerGroup| {
        json!({
            "name": group.name,
            "createdAt": group.created_at,
            "updatedAt": group.updated_at,
            "userMetadata": group.user_metadata,
        })
    };
    json!({ "consumerGroups": groups.iter().map(describe).collect::<Vec<_>>() }).to_string()
}
