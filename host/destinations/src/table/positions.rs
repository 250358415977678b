//! How far each partition has got in a table. This is what keeps duplicates out.
//!
//! They are in each snapshot's summary, and in a table property that changes in the same commit, since
//! other writers add snapshots without them and expire ours.

use std::collections::BTreeMap;

use hubcap_host::Place;
use iceberg::Result;
use iceberg::spec::TableMetadata;
use serde::{Deserialize, Serialize};

use super::lasting;

pub(super) const KEY: &str = "hubcap.positions";
const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Positions {
    version: u32,
    sources: Vec<Source>,
}

/// A hub that is made again is a new source, because its sequence numbers start again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct Source {
    /// The host, hub, group and pipeline.
    scope: [String; 4],
    hub_created_at: Option<i64>,
    partitions: BTreeMap<String, Position>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
struct Position {
    sequence_number: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    reset_at: Option<i64>,
}

impl Positions {
    pub fn of(table: &TableMetadata) -> Result<Self> {
        let in_snapshots = || {
            let snapshots = table.snapshots().filter_map(|snapshot| {
                Some((snapshot.timestamp_ms(), snapshot.summary().additional_properties.get(KEY)?))
            });
            snapshots.max_by_key(|(time, _)| *time).map(|(_, text)| text)
        };
        Self::parse(table.properties().get(KEY).or_else(in_snapshots).map(String::as_str))
    }

    fn parse(text: Option<&str>) -> Result<Self> {
        let Some(text) = text else { return Ok(Self { version: VERSION, sources: Vec::new() }) };
        serde_json::from_str(text).ok().filter(|found: &Self| found.version == VERSION).ok_or_else(|| {
            lasting(format!("the table's property {KEY} is damaged, or is from a later version of Hubcap"))
        })
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// Moves the position of `place` up to `last`. Returns the sequence number up to which its events
    /// were in the table already.
    pub fn advance(&mut self, place: &Place, last: i64) -> Option<i64> {
        if place.is_replay {
            return None;
        }
        let partitions = &mut self.source(place)?.partitions;
        let stored =
            partitions.get(&place.partition).copied().filter(|stored| place.reset_at <= stored.reset_at);
        let moved = match stored {
            Some(stored) => Position { sequence_number: stored.sequence_number.max(last), ..stored },
            None => Position { sequence_number: last, reset_at: place.reset_at },
        };
        partitions.insert(place.partition.clone(), moved);
        stored.map(|stored| stored.sequence_number)
    }

    fn source(&mut self, place: &Place) -> Option<&mut Source> {
        let Place { scope, hub_created_at, .. } = place;
        let scope = [
            scope.host.to_lowercase(),
            scope.hub.to_lowercase(),
            scope.group.to_lowercase(),
            scope.pipeline.clone(),
        ];
        let is_it = |source: &Source| source.scope == scope && source.hub_created_at == *hub_created_at;
        if !self.sources.iter().any(is_it) {
            // The hub before this one is kept, since a former owner may still hold some of its events.
            let alike = self.sources.iter().filter(|source| source.scope == scope);
            let previous = alike.map(|source| source.hub_created_at).max().flatten();
            self.sources.retain(|source| source.scope != scope || source.hub_created_at == previous);
            let (scope, partitions) = (scope.clone(), BTreeMap::new());
            self.sources.push(Source { scope, hub_created_at: *hub_created_at, partitions });
        }
        self.sources.iter_mut().find(|source| is_it(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_nine() -> (Positions, Place) {
        let place =
            Place { partition: "0".into(), hub_created_at: Some(100), reset_at: Some(5), ..Place::default() };
        let mut positions = Positions::parse(None).unwrap();
        assert_eq!(positions.advance(&place, 9), None);
        (Positions::parse(Some(&positions.to_json().unwrap())).unwrap(), place)
    }

    #[test]
    fn a_position_never_goes_back_without_a_later_reset() {
        let (mut positions, place) = at_nine();
        for reset_at in [Some(5), Some(4), None, Some(5)] {
            assert_eq!(positions.advance(&Place { reset_at, ..place.clone() }, 3), Some(9));
        }
        let reset = Place { reset_at: Some(6), ..place };
        assert_eq!(positions.advance(&reset, 3), None);
        assert_eq!(positions.advance(&reset, 4), Some(3));
    }

    #[test]
    fn a_replay_is_neither_filtered_nor_counted() {
        let (mut positions, place) = at_nine();
        assert_eq!(positions.advance(&Place { is_replay: true, ..place }, 50), None);
        assert_eq!(positions, at_nine().0);
    }

    #[test]
    fn each_hub_pipeline_and_partition_has_its_own() {
        let (mut positions, place) = at_nine();
        let mut pipeline = place.clone();
        pipeline.scope.pipeline = "other".into();
        let partition = Place { partition: "1".into(), ..place.clone() };
        for other in [pipeline, partition, Place { hub_created_at: Some(200), ..place.clone() }] {
            assert_eq!(positions.advance(&other, 2), None);
            assert_eq!(positions.advance(&other, 2), Some(2));
        }
        assert_eq!(positions.advance(&place, 9), Some(9));
    }

    #[test]
    fn unreadable_positions_are_not_taken_for_none() {
        for text in ["", "{}", r#"{"version":2,"sources":[]}"#] {
            assert!(Positions::parse(Some(text)).is_err());
        }
    }
}
