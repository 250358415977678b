//! Who reads a partition, and Azure's rules for who may.

use std::sync::Arc;

use crate::namespace::{Order, Peer};
use crate::refusal::{LIMIT_EXCEEDED, Refusal};

const MAX_SHARED_READERS: usize = 5;

/// A receiver that is attached to a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReaderInfo {
    /// The hub, as it was declared.
    pub hub: String,
    /// The consumer group, in lower case.
    pub group: String,
    /// The partition.
    pub partition: usize,
    /// Its `com.microsoft:epoch`.
    pub epoch: Option<i64>,
    /// Its `com.microsoft:receiver-name`.
    pub name: Option<String>,
    /// The selector that it attached with.
    pub selector: Option<String>,
    /// The sequence number that it is to be sent next.
    pub next_sequence_number: i64,
}

impl ReaderInfo {
    fn quoted_name(&self) -> &str {
        self.name.as_deref().unwrap_or("nil")
    }
}

#[derive(Debug)]
pub(crate) struct Attached {
    pub link: u64,
    pub peer: Arc<Peer>,
    pub info: ReaderInfo,
    pub stalled: bool,
}

/// Adds `newcomer` to a partition's readers and evicts those that its epoch outranks, or refuses it.
pub(crate) fn admit(readers: &mut Vec<Attached>, newcomer: Attached) -> Result<(), Refusal> {
    let stolen = |text| Refusal::new("amqp:link:stolen", text);
    let is_rival = |reader: &Attached| reader.info.group == newcomer.info.group;
    let rivals = || readers.iter().filter(|reader| is_rival(reader));
    let owner = rivals().find_map(|reader| Some((reader.info.epoch?, reader.info.quoted_name())));
    match (newcomer.info.epoch, owner) {
        (None, Some((held, _))) => {
            return Err(stolen(format!(
                "At least one receiver for the endpoint is created with epoch of '{held}', and so non-epoch \
                 receiver is not allowed. Either reconnect with a higher epoch, or make sure all epoch \
                 receivers are closed or disconnected."
            )));
        }
        (None, None) if rivals().count() >= MAX_SHARED_READERS => {
            let names = rivals().map(|reader| reader.info.quoted_name()).collect::<Vec<_>>().join(", ");
            let text = format!(
                "Exceeded the maximum number of allowed receivers per partition in a consumer group which is \
                 {MAX_SHARED_READERS}. List of connected receivers - {names}."
            );
            return Err(Refusal::new(LIMIT_EXCEEDED, text));
        }
        (None, None) => {}
        (Some(epoch), Some((held, owner))) if held > epoch => {
            return Err(stolen(format!(
                "Receiver '{owner}' with a higher epoch '{held}' already exists. Receiver '{}' with epoch \
                 {epoch} cannot be created.",
                newcomer.info.quoted_name()
            )));
        }
        (Some(epoch), _) => {
            for loser in readers.extract_if(.., |reader| is_rival(reader)) {
                let text = format!(
                    "New receiver '{}' with higher epoch of '{epoch}' is created hence current receiver '{}' \
                     with epoch '{}' is getting disconnected.",
                    newcomer.info.quoted_name(),
                    loser.info.quoted_name(),
                    loser.info.epoch.map_or("nil".into(), |held| held.to_string())
                );
                loser.peer.order(Order::Evict(loser.link, stolen(text)));
            }
        }
    }
    readers.push(newcomer);
    Ok(())
}
