//! The names and metadata that Microsoft's processors use.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use hubcap_settings::Connection;

use super::container::{Container, Entry, Metadata};
use crate::{Checkpoint, Error, Ownership, format};

pub(crate) const CHECKPOINT: &str = "checkpoint/";
pub(crate) const OWNERSHIP: &str = "ownership/";
pub(crate) const OWNER: &str = "ownerid";
const OFFSET: &str = "offset";
const SEQUENCE_NUMBER: &str = "sequencenumber";
const EPOCH: &str = "sequencenumberepoch";
const HUB_CREATED_AT: &str = "hubcreatedat";
const RESET_AT: &str = "resetat";
const READ_FROM: &str = "readfrom";
/// Marks a sequence number that only stands in. Microsoft's processors drop the mark when they write their own.
const SEQUENCE_UNKNOWN: &str = "sequencenumberunknown";
/// What .NET writes when it has only a sequence number.
const NO_OFFSET: &str = "no offset";

/// The partition of the blob `name`, if it is one directly under `prefix`.
pub(crate) fn partition<'a>(name: &'a str, prefix: &str) -> Option<&'a str> {
    name.strip_prefix(prefix).filter(|id| !id.is_empty() && id.bytes().all(|byte| byte.is_ascii_digit()))
}

/// Both of Microsoft's keys are always there, since their readers fail without either.
pub(crate) fn metadata(checkpoint: &Checkpoint) -> Result<Metadata, Error> {
    checkpoint.check()?;
    let offset = checkpoint.offset.as_deref().unwrap_or(NO_OFFSET);
    if !offset.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
        return Err(Error::invalid(format!("blob metadata cannot hold the offset {offset:?}")));
    }
    // .NET's stand-in is `i64::MIN`, which overflows when KEDA subtracts it from the partition's end.
    let sequence_number = checkpoint.sequence_number.unwrap_or(-1).to_string();
    let mut metadata =
        Metadata::from([(OFFSET.into(), offset.into()), (SEQUENCE_NUMBER.into(), sequence_number)]);
    metadata.extend(checkpoint.sequence_number.is_none().then(|| (SEQUENCE_UNKNOWN.into(), "true".into())));
    metadata.extend(checkpoint.epoch.map(|epoch| (EPOCH.into(), epoch.to_string())));
    metadata.extend(checkpoint.hub_created_at.map(|time| (HUB_CREATED_AT.into(), time.to_string())));
    metadata.extend(checkpoint.reset_at.map(|time| (RESET_AT.into(), time.to_string())));
    metadata.extend(checkpoint.read_from.map(|number| (READ_FROM.into(), number.to_string())));
    Ok(metadata)
}

pub(crate) fn checkpoint(entry: &Entry) -> Result<Option<Checkpoint>, Error> {
    let text =
        |key: &str| entry.metadata.get(key).map(|value| value.trim()).filter(|value| !value.is_empty());
    let number = |key: &str| {
        let damaged =
            |_| format::damaged(&format!("the blob {}", entry.name), &format!("{key} is not a number"));
        text(key).map(|value| value.parse::<i64>().map_err(damaged)).transpose()
    };
    let checkpoint = Checkpoint {
        sequence_number: number(SEQUENCE_NUMBER)?
            .filter(|number| *number != i64::MIN && text(SEQUENCE_UNKNOWN).is_none()),
        epoch: number(EPOCH)?.and_then(|epoch| epoch.try_into().ok()),
        offset: text(OFFSET).filter(|offset| *offset != NO_OFFSET).map(str::to_owned),
        hub_created_at: number(HUB_CREATED_AT)?,
        reset_at: number(RESET_AT)?,
        read_from: number(READ_FROM)?,
        written_at: entry.modified,
    };
    Ok(checkpoint.has_position().then_some(checkpoint))
}

/// Goes by the entry's age, so it does not matter how far this machine's clock is from the service's.
pub(crate) fn ownership(entry: &Entry, prefix: &str) -> Option<Ownership> {
    Some(Ownership {
        partition: partition(&entry.name, prefix)?.to_owned(),
        owner: entry.metadata.get(OWNER).cloned().unwrap_or_default(),
        modified: SystemTime::now().checked_sub(entry.age).unwrap_or(UNIX_EPOCH),
        etag: entry.etag.clone(),
    })
}

/// The blobs under one spelling of a path.
pub(crate) struct Set {
    pub path: String,
    pub entries: Vec<Entry>,
}

impl Set {
    /// The blobs under every spelling of `path`, whatever its case.
    ///
    /// A container of more than a page is not read whole. There the first segment must be in lower case or
    /// as given, or be on the first page.
    pub async fn find(container: &Container, path: &str) -> Result<Vec<Self>, Error> {
        let mut sets = BTreeMap::<String, BTreeMap<String, Entry>>::new();
        let mut keep = |entry: Entry| {
            if let Some(spelling) =
                entry.name.get(..path.len()).filter(|start| start.eq_ignore_ascii_case(path))
            {
                sets.entry(spelling.to_owned()).or_default().insert(entry.name.clone(), entry);
            }
        };
        if !container.visit("", 1, &mut keep).await? {
            let first = path.split_inclusive('/').next().unwrap_or_default();
            for prefix in BTreeSet::from([first.to_owned(), first.to_lowercase()]) {
                container.visit(&prefix, usize::MAX, &mut keep).await?;
            }
        }
        Ok(sets
            .into_iter()
            .map(|(path, entries)| Self { path, entries: entries.into_values().collect() })
            .collect())
    }

    pub fn checkpoints(&self) -> Result<BTreeMap<String, Checkpoint>, Error> {
        let prefix = format!("{}{CHECKPOINT}", self.path);
        let mut checkpoints = BTreeMap::new();
        for entry in &self.entries {
            if let Some(partition) = partition(&entry.name, &prefix) {
                checkpoints.extend(checkpoint(entry)?.map(|checkpoint| (partition.to_owned(), checkpoint)));
            }
        }
        Ok(checkpoints)
    }

    /// Whether a processor holds any partition here.
    pub fn is_in_use(&self, connection: &Connection) -> bool {
        let expiry =
            Duration::try_from_secs_f64(connection.checkpoint.ownership_expiry_secs).unwrap_or_default();
        let prefix = format!("{}{OWNERSHIP}", self.path);
        let mut records = self.entries.iter().filter_map(|entry| ownership(entry, &prefix));
        records.any(|record| record.is_active(SystemTime::now(), expiry))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_checkpoint_with_only_an_offset_gives_keda_a_lag_that_it_can_count() {
        let written = metadata(&Checkpoint { offset: Some("96".into()), ..Checkpoint::default() }).unwrap();
        assert_eq!(1000_i64.checked_sub(written[SEQUENCE_NUMBER].parse().unwrap()), Some(1001));
    }

    proptest! {
        #![proptest_config(format::seeded())]

        #[test]
        fn metadata_gives_its_checkpoint_back(
            sequence_number in prop::option::of(-1..i64::MAX),
            offset in prop::option::of("[!-~]{1,20}"),
            epoch: Option<i32>,
            hub_created_at: Option<i64>,
            reset_at: Option<i64>,
            read_from: Option<i64>,
        ) {
            let written = Checkpoint { sequence_number, epoch, offset, hub_created_at, reset_at, read_from, written_at: None };
            let read = metadata(&written).ok().and_then(|metadata| {
                let (name, age) = (String::new(), Duration::ZERO);
                checkpoint(&Entry { name, metadata, etag: None, modified: None, age, leased: false }).unwrap()
            });
            prop_assert_eq!(read, written.has_position().then_some(written));
        }
    }
}
