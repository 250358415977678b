//! Calls of `get_partitions` and `list_consumer_groups`, and their results as JSON.

use hubcap_bindings::types::{ConsumerGroup, Hub, Partition};
use hubcap_error::Error;
use hubcap_settings::Function;
use serde_json::{Value, json};

use crate::Version;
use crate::ctx::Grants;
use crate::guest_text::from_guest;
use crate::instance::job;

impl Version {
    /// Runs a function that asks about a hub.
    pub async fn query(&self, name: &str) -> Result<Value, Error> {
        let (function, label) = self.function(name)?;
        let grants = Grants { connections: vec![label.to_owned()], may_query: true, ..Grants::default() };
        let call = self.call(grants, self.full_allowance(), async |guest, store| {
            let queries = job(&guest.queries, "queries")?;
            Ok(match function {
                Function::GetPartitions(_) => {
                    queries.call_get_partitions(store, name).await?.map(|hub| partitions(&hub))
                }
                _ => queries
                    .call_list_consumer_groups(store, name)
                    .await?
                    .map(|groups| consumer_groups(&groups)),
            })
        });
        call.await?.0.map_err(from_guest)
    }
}

fn partitions(hub: &Hub) -> Value {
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
}

fn consumer_groups(groups: &[ConsumerGroup]) -> Value {
    let describe = |group: &ConsumerGroup| {
        json!({
            "name": group.name,
            "createdAt": group.created_at,
            "updatedAt": group.updated_at,
            "userMetadata": group.user_metadata,
        })
    };
    json!({ "consumerGroups": groups.iter().map(describe).collect::<Vec<_>>() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn queries_answer_in_json() {
        let partition = |id: &str, last: i64| Partition {
            id: id.into(),
            is_empty: last < 0,
            beginning_sequence_number: 0,
            last_enqueued_sequence_number: last,
            last_enqueued_offset: last.to_string(),
            last_enqueued_time: (last >= 0).then_some(1_798_884_300_000),
        };
        let hub = partitions(&Hub {
            name: "plant".into(),
            partitions: vec![partition("0", 7), partition("1", -1)],
        });
        assert_eq!(
            [&hub["eventHubName"], &hub["partitionCount"], &hub["partitionIds"]],
            [&json!("plant"), &json!(2), &json!(["0", "1"])]
        );
        let first = json!({
            "id": "0", "isEmpty": false, "beginningSequenceNumber": 0, "lastEnqueuedSequenceNumber": 7,
            "lastEnqueuedOffset": "7", "lastEnqueuedOn": "2027-01-02T10:05:00.000Z",
        });
        assert_eq!((&hub["partitions"][0], &hub["partitions"][1]["lastEnqueuedOn"]), (&first, &Value::Null));
        let group =
            ConsumerGroup { name: "plant".into(), created_at: None, updated_at: None, user_metadata: None };
        assert_eq!(consumer_groups(&[group])["consumerGroups"][0]["name"], "plant");
    }
}
