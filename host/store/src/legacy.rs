//! Reads the checkpoints of EventProcessorHost: old .NET and Java consumers, old Azure Functions and Logstash.

use std::collections::{BTreeMap, BTreeSet};

use hubcap_net::Network;
use hubcap_settings::Connection;
use serde::Deserialize;

use crate::blob::container::Container;
use crate::blob::layout::{self, Set};
use crate::blob::signer::Signer;
use crate::{Checkpoint, Error, Scope, format};

const FUNCTIONS_CONTAINER: &str = "azure-webjobs-eventhub";

/// The body of a partition's blob. .NET begins its keys with a capital, and Java does not.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaseBlob {
    #[serde(alias = "Offset")]
    offset: Option<String>,
    #[serde(alias = "SequenceNumber")]
    sequence_number: Option<i64>,
}

/// The checkpoints that an old consumer left in the connection's storage account. Nothing is changed.
///
/// Without `container` it looks in the checkpoint container, the one named after the hub and that of Azure
/// Functions. Without `prefix` it looks under `{group}/` and `{host}/{hub}/{group}/`, and it also reads the
/// current layout there, which some versions of Logstash write. Finding no set or several is
/// [`Error::Invalid`], and a consumer that is still running is [`Error::Refused`].
pub async fn read(
    connection: &Connection,
    scope: &Scope,
    network: &Network,
    container: Option<&str>,
    prefix: Option<&str>,
) -> Result<BTreeMap<String, Checkpoint>, Error> {
    let signer = Signer::new(connection, network)?;
    let own = connection.checkpoint.container.as_deref();
    let containers = match container {
        Some(name) => vec![(name.to_owned(), Container::new(&signer, name)?)],
        None => {
            let names: BTreeSet<_> =
                own.into_iter().chain([&*scope.hub, FUNCTIONS_CONTAINER]).map(str::to_lowercase).collect();
            // Not every hub's name can be a container's.
            names
                .into_iter()
                .filter_map(|name| Some((name.clone(), Container::new(&signer, &name).ok()?)))
                .collect()
        }
    };
    let group = &scope.group;
    let paths = BTreeSet::from(match prefix {
        Some(prefix) => [format!("{prefix}{group}/"), format!("{}/{group}/", prefix.trim_end_matches('/'))],
        None => [format!("{group}/"), scope.path()],
    });

    let (mut found, mut searched, mut refusal) = (BTreeMap::new(), Vec::new(), None);
    for (name, container) in &containers {
        for path in &paths {
            searched.push(container.place(path));
            let sets = match Set::find(container, path).await {
                // A SAS or a role may cover only the container that matters.
                Err(error @ Error::Refused(_)) => {
                    refusal = Some(error);
                    break;
                }
                sets => sets?,
            };
            for set in sets {
                let mut checkpoints = read_leases(container, &set).await?;
                if checkpoints.is_empty() && Some(name.as_str()) != own {
                    if set.is_in_use(connection) {
                        return Err(still_running(&container.place(&set.path)));
                    }
                    checkpoints = set.checkpoints()?;
                }
                found.extend((!checkpoints.is_empty()).then(|| (container.place(&set.path), checkpoints)));
            }
        }
    }

    let choose = "name the container and the prefix";
    if found.len() > 1 {
        let places = found.into_keys().collect::<Vec<_>>().join(" and ");
        return Err(Error::invalid(format!("there are old checkpoints under {places}; {choose}")));
    }
    let nothing =
        || Error::invalid(format!("there are no old checkpoints under {}; {choose}", searched.join(", ")));
    found.into_values().next().ok_or_else(|| refusal.unwrap_or_else(nothing))
}

async fn read_leases(container: &Container, set: &Set) -> Result<BTreeMap<String, Checkpoint>, Error> {
    let mut checkpoints = BTreeMap::new();
    for entry in &set.entries {
        let Some(partition) = layout::partition(&entry.name, &set.path) else { continue };
        let place = container.place(&entry.name);
        if entry.leased {
            return Err(still_running(&place));
        }
        let body = container.download(&entry.name).await?.unwrap_or_default();
        let checkpoint = parse(&body)
            .map_err(|error| format::damaged(&format!("the blob {place}"), &error.to_string()))?;
        checkpoints.extend(
            checkpoint
                .map(|found| (partition.to_owned(), Checkpoint { written_at: entry.modified, ..found })),
        );
    }
    Ok(checkpoints)
}

fn parse(body: &[u8]) -> serde_json::Result<Option<Checkpoint>> {
    let body = format::without_byte_order_mark(body).trim_ascii();
    if body.is_empty() {
        return Ok(None);
    }
    let LeaseBlob { offset, sequence_number } = serde_json::from_slice(body)?;
    // Until an event is handled, the sequence number is a meaningless 0.
    Ok(match offset.as_deref() {
        None | Some("") => None,
        Some("-1") => Some(Checkpoint::before_first(None)),
        Some(_) => Some(Checkpoint { sequence_number, offset, ..Checkpoint::default() }),
    })
}

fn still_running(place: &str) -> Error {
    Error::refused(format!("the old consumer still holds {place}; stop it and wait for its lease to end"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(format::seeded())]

        #[test]
        fn both_spellings_give_the_same_checkpoint(offset in "[0-9a-z]{1,9}", number: i64, token: String) {
            let dotnet = format!("\u{feff}{}\r\n", json!({ "Offset": offset, "SequenceNumber": number, "Token": token }));
            let java = json!({ "offset": offset, "sequenceNumber": number, "token": token }).to_string();
            let expected = Checkpoint { sequence_number: Some(number), offset: Some(offset), ..Checkpoint::default() };
            for body in [dotnet, java] {
                prop_assert_eq!(parse(body.as_bytes()).unwrap(), Some(expected.clone()));
            }
        }
    }
}
