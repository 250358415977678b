//! Dead letters, kept in groups: one file or blob for each call that added some.
//!
//! A group's name holds its range of sequence numbers, so when events are delivered again only the groups
//! that overlap them are read to find the repeats. Adding writes a new group, so another process can replay and
//! remove letters meanwhile. Only a letter that gains failed records leaves its old group, once the new one has it.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Error, format};

/// How many of a partition's newest groups are remembered, to save listing them.
const REMEMBERED: usize = 1024;

/// An event that could not be delivered.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeadLetter {
    /// The partition's id.
    pub partition: String,
    /// The event's sequence number.
    pub sequence_number: i64,
    /// The epoch of that number, in a geo-replicated namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub epoch: Option<i32>,
    /// The event's offset.
    pub offset: String,
    /// When the hub took the event, in Unix milliseconds.
    pub enqueued_time: i64,
    /// When the hub was made, in Unix milliseconds.
    pub hub_created_at: Option<i64>,
    /// Why it was not delivered.
    pub reason: String,
    /// The one destination that refused it, or `None` if none got it.
    pub target: Option<String>,
    /// How many records of the event went to that destination, if there were several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub records: Option<usize>,
    /// The records that were not delivered, if the event's others were.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed: Option<FailedRecords>,
    /// The whole encoded AMQP message.
    #[serde(with = "as_base64")]
    pub message: Vec<u8>,
}

/// Some of the records that an event was split into.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FailedRecords {
    /// Their places among the event's records.
    pub indexes: BTreeSet<u32>,
    /// Stands for the settings that decoded and split the event, without which the indexes mean nothing.
    pub numbering: String,
}

impl FailedRecords {
    /// What failed in either of two attempts. `None` is the whole event.
    pub fn union(one: Option<Self>, other: Option<&Self>) -> Option<Self> {
        let (mut one, other) = one.zip(other).filter(|(one, other)| one.numbering == other.numbering)?;
        one.indexes.extend(&other.indexes);
        Some(one)
    }
}

mod as_base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

/// A flat set of named contents.
#[async_trait::async_trait]
pub(crate) trait Backend: Send + Sync {
    async fn list(&self, prefix: &str) -> Result<Vec<String>, Error>;
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Error>;
    /// Durably replaces what is under `name`, or with `None` removes it.
    async fn set(&self, name: &str, contents: Option<Vec<u8>>) -> Result<(), Error>;
    /// Where a person would find `name`.
    fn place(&self, name: &str) -> String;
}

/// What a group's name says. The order of the fields is the order of groups within a partition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    partition: String,
    hub_created_at: Option<i64>,
    first: i64,
    last: i64,
    fingerprint: String,
}

impl Group {
    fn parse(id: &str) -> Option<Self> {
        let parts: Vec<_> = id.strip_suffix(".json")?.split('_').collect();
        let [partition, hub_created_at, first, last, fingerprint] = parts[..] else { return None };
        let group = Self {
            partition: format::unescape(partition)?,
            hub_created_at: hub_created_at.parse().ok(),
            first: first.parse().ok()?,
            last: last.parse().ok()?,
            fingerprint: format::unescape(fingerprint)?,
        };
        (group.id() == id).then_some(group)
    }

    fn id(&self) -> String {
        let (partition, fingerprint) = (format::escape(&self.partition), format::escape(&self.fingerprint));
        let hub_created_at = self.hub_created_at.map_or("none".into(), |time| time.to_string());
        format!("{partition}_{hub_created_at}_{}_{}_{fingerprint}.json", self.first, self.last)
    }
}

/// A partition of one hub, by the hub's creation time.
type Stream = (String, Option<i64>);
/// Letters of one stream, by sequence number, epoch and target.
type Batch<'a> = BTreeMap<Key, Cow<'a, DeadLetter>>;
type Key = (i64, Option<i32>, Option<String>);

fn key(letter: &DeadLetter) -> Key {
    (letter.sequence_number, letter.epoch, letter.target.clone())
}

/// The groups of a stream that may hold a letter after `floor`.
#[derive(Default)]
struct Recent {
    floor: Option<i64>,
    groups: BTreeSet<Group>,
}

pub(crate) struct Letters<S> {
    backend: S,
    recent: Mutex<HashMap<Stream, Arc<tokio::sync::Mutex<Option<Recent>>>>>,
}

impl<S: Backend> Letters<S> {
    pub fn new(backend: S) -> Self {
        Self { backend, recent: Mutex::default() }
    }

    pub fn forget(&self, partition: &str) {
        self.recent.lock().retain(|(known, _), _| known != partition);
    }

    pub async fn add(&self, letters: &[DeadLetter]) -> Result<(), Error> {
        let mut batches: BTreeMap<Stream, Batch<'_>> = BTreeMap::new();
        for letter in letters {
            let batch = batches.entry((letter.partition.clone(), letter.hub_created_at)).or_default();
            let known = batch.entry(key(letter)).or_insert(Cow::Borrowed(letter));
            if known.failed != letter.failed {
                known.to_mut().failed = FailedRecords::union(known.failed.clone(), letter.failed.as_ref());
            }
        }
        for (stream, batch) in batches {
            self.add_batch(stream, batch).await?;
        }
        Ok(())
    }

    async fn add_batch(&self, stream: Stream, mut batch: Batch<'_>) -> Result<(), Error> {
        let Some((first, last)) = range(&batch) else { return Ok(()) };
        let slot = self.recent.lock().entry(stream.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        // Taken out, so that after a failure or a cancellation the next call lists what is really there.
        let mut recent = match slot.take() {
            Some(recent) if recent.floor < Some(first) => recent,
            _ => {
                let listed = self.list(&format!("{}_", format::escape(&stream.0))).await?;
                Recent {
                    floor: None,
                    groups: listed.filter(|group| group.hub_created_at == stream.1).collect(),
                }
            }
        };
        let mut outgrown = Vec::new();
        for group in recent.groups.iter().filter(|group| group.first <= last && first <= group.last) {
            let mut stored = self.read(&group.id()).await?;
            if stored.extract_if(.., |stored| absorb(&mut batch, stored)).count() > 0 {
                outgrown.push((group.clone(), stored));
            }
        }
        if let Some((first, last)) = range(&batch) {
            let fingerprint = format::fingerprint(&json!(
                batch.iter().map(|(key, letter)| (key, &letter.failed)).collect::<Vec<_>>()
            ));
            let group = Group { partition: stream.0, hub_created_at: stream.1, first, last, fingerprint };
            let contents = format::encode(&batch.values().collect::<Vec<_>>())?;
            self.backend.set(&group.id(), Some(contents)).await?;
            for (old, remaining) in outgrown.iter().filter(|(old, _)| *old != group) {
                self.replace(&old.id(), remaining).await?;
            }
            recent.groups.insert(group);
        }
        // Groups from this batch on are kept, or a long redelivery would list them all for every call.
        while recent.groups.len() > REMEMBERED
            && recent.groups.first().is_some_and(|oldest| oldest.last < first)
        {
            recent.floor = recent.floor.max(recent.groups.pop_first().map(|oldest| oldest.last));
        }
        *slot = Some(recent);
        Ok(())
    }

    pub async fn groups(&self) -> Result<Vec<String>, Error> {
        let mut groups: Vec<_> = self.list("").await?.collect();
        // Shorter ids first puts partition 2 before partition 10.
        groups.sort_by(|a, b| (a.partition.len(), a).cmp(&(b.partition.len(), b)));
        Ok(groups.into_iter().map(|group| group.id()).collect())
    }

    pub async fn read(&self, id: &str) -> Result<Vec<DeadLetter>, Error> {
        let contents = self.backend.get(checked(id)?).await?;
        contents.map_or(Ok(Vec::new()), |bytes| format::decode(&bytes, &self.backend.place(id)))
    }

    pub async fn replace(&self, id: &str, remaining: &[DeadLetter]) -> Result<(), Error> {
        let contents = (!remaining.is_empty()).then(|| format::encode(&remaining)).transpose()?;
        self.backend.set(checked(id)?, contents).await
    }

    async fn list(&self, prefix: &str) -> Result<impl Iterator<Item = Group> + use<S>, Error> {
        Ok(self.backend.list(prefix).await?.into_iter().filter_map(|name| Group::parse(&name)))
    }
}

/// Takes out of `batch` a letter that adds nothing to `stored`. Says whether one that does now stands for both.
fn absorb(batch: &mut Batch<'_>, stored: &DeadLetter) -> bool {
    let Some(new) = batch.get_mut(&key(stored)) else { return false };
    let failed = FailedRecords::union(stored.failed.clone(), new.failed.as_ref());
    if failed == stored.failed {
        batch.remove(&key(stored));
        return false;
    }
    new.to_mut().failed = failed;
    true
}

/// For each of `names` that is a group of letters, when its hub was created.
pub(crate) fn hub_creation_times(names: &[String]) -> Vec<Option<i64>> {
    names.iter().filter_map(|name| Some(Group::parse(name)?.hub_created_at)).collect()
}

fn range(batch: &Batch<'_>) -> Option<(i64, i64)> {
    Some((batch.keys().next()?.0, batch.keys().next_back()?.0))
}

fn checked(id: &str) -> Result<&str, Error> {
    Group::parse(id)
        .map(|_| id)
        .ok_or_else(|| Error::invalid(format!("{id:?} is not a group of dead letters")))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(format::seeded())]

        #[test]
        fn a_name_gives_its_group_back(partition: String, hub_created_at: Option<i64>, first: i64, last: i64) {
            let group = Group { partition, hub_created_at, first, last, fingerprint: "0a".into() };
            prop_assert_eq!(Group::parse(&format!("../{}", group.id())), None);
            prop_assert_eq!(Group::parse(&group.id()), Some(group));
        }
    }

    #[derive(Default)]
    struct Counted(Mutex<(BTreeMap<String, Vec<u8>>, usize)>);

    #[async_trait::async_trait]
    impl Backend for Counted {
        async fn list(&self, _prefix: &str) -> Result<Vec<String>, Error> {
            let mut backend = self.0.lock();
            backend.1 += 1;
            Ok(backend.0.keys().cloned().collect())
        }

        async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
            Ok(self.0.lock().0.get(name).cloned())
        }

        async fn set(&self, name: &str, contents: Option<Vec<u8>>) -> Result<(), Error> {
            self.0.lock().0.insert(name.into(), contents.unwrap());
            Ok(())
        }

        fn place(&self, name: &str) -> String {
            name.into()
        }
    }

    #[tokio::test]
    async fn repeats_older_than_what_is_remembered_are_found_with_one_more_listing() {
        let letters = Letters::new(Counted::default());
        let numbers: Vec<_> = (0..REMEMBERED as i64 + 100).collect();
        for batch in numbers.chunks(1).chain(numbers.chunks(3)) {
            let letter = |&sequence_number| DeadLetter { sequence_number, ..DeadLetter::default() };
            letters.add(&batch.iter().map(letter).collect::<Vec<_>>()).await.unwrap();
        }
        let (stored, listings) = &*letters.backend.0.lock();
        assert_eq!((stored.len(), *listings), (numbers.len(), 2));
    }
}
