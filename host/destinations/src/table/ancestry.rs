//! Finds the positions that hold for a table as it is now.
//!
//! They are in each of Hubcap's snapshots, so they follow a rollback. They are also in a table property that
//! changes in the same commit, since other writers add snapshots without them and expire ours.

use iceberg::Result;
use iceberg::spec::{ManifestEntry, SnapshotRef};
use iceberg::table::Table;

use super::positions::{KEY, Positions, Witness};

/// In a snapshot's summary. It also shows whether a commit that got no answer was made.
pub(super) const COMMIT_ID: &str = "hubcap.commit-id";

pub(super) async fn positions(table: &Table) -> Result<Positions> {
    let metadata = table.metadata();
    let property = metadata.properties().get(KEY).map(|text| Positions::parse(text)).transpose()?;
    let parent = |snapshot: &&SnapshotRef| metadata.snapshot_by_id(snapshot.parent_snapshot_id()?);
    let mut oldest = None;
    // The limit ends a circle of parents.
    for ancestor in
        std::iter::successors(metadata.current_snapshot(), parent).take(metadata.snapshots().len())
    {
        let summary = &ancestor.summary().additional_properties;
        if let Some(text) = summary.get(KEY) {
            let commit_id = summary.get(COMMIT_ID).cloned();
            // The property has every gap, and follows `checkpoints move`.
            if let Some(property) =
                property.filter(|property| commit_id.is_some() && property.commit_id == commit_id)
            {
                return Ok(property);
            }
            let mut positions = Positions::parse(text)?;
            positions.commit_id = commit_id;
            return Ok(positions);
        }
        oldest = Some(ancestor);
    }
    let Some(property) = property else { return Ok(Positions::default()) };
    if let Some(oldest) = oldest
        && descends(table, oldest, property.witness.as_ref()).await?
    {
        return Ok(property);
    }
    tracing::warn!(
        table = %table.identifier(),
        "the table does not descend from Hubcap's last commit, so events that are read again are written again"
    );
    Ok(Positions::default())
}

/// Whether `snapshot` came after the commit that wrote the property. Expiry can erase a snapshot's parent, so
/// only its files can tell. Where they do not, a duplicate is better than a loss.
async fn descends(table: &Table, snapshot: &SnapshotRef, witness: Option<&Witness>) -> Result<bool> {
    let manifests = table.manifest_list_reader(snapshot).load().await?;
    let Some(witness) = witness else {
        // The first release kept no witness. A replaced table inherits no files, and a rollback leaves ours beside it.
        let is_ours = |other: &SnapshotRef| other.summary().additional_properties.contains_key(KEY);
        let is_newest = table
            .metadata()
            .current_snapshot()
            .is_some_and(|current| current.sequence_number() == table.metadata().last_sequence_number());
        let inherits = manifests.entries().iter().any(|manifest| {
            manifest.added_snapshot_id != snapshot.snapshot_id() || manifest.has_existing_files()
        });
        return Ok(inherits && is_newest && !table.metadata().snapshots().any(is_ours));
    };
    let number = witness.sequence_number;
    // Compaction writes new files, and gives them the sequence number of the snapshot that it read.
    let is_trace = |entry: &ManifestEntry| {
        entry.file_path() == witness.file
            || entry.sequence_number() == Some(number) && entry.file_sequence_number > Some(number)
    };
    let mut candidates: Vec<_> =
        manifests.entries().iter().filter(|manifest| manifest.sequence_number >= number).collect();
    candidates.sort_by_key(|manifest| manifest.sequence_number);
    for manifest in candidates {
        if table.manifest_reader().read(manifest).await?.entries().iter().any(|entry| is_trace(entry)) {
            return Ok(true);
        }
    }
    Ok(false)
}
