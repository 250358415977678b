//! Which events of each partition a table has. This is what keeps duplicates out.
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
/// A restart can leave a gap where a filter dropped events, and every snapshot repeats the ranges.
const MAX_RANGES: usize = 32;

/// The first and last of consecutive sequence numbers.
type Range = [i64; 2];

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

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
struct Position {
    /// In order, with a gap between each two.
    ranges: Vec<Range>,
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
            lasting(format!("the table's property {KEY} is damaged, or is from another version of Hubcap"))
        })
    }

    pub fn to_json(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    /// Notes that the table has this range of `place`'s events. Returns the ranges that it had before.
    pub fn cover(&mut self, place: &Place, [mut first, mut last]: Range) -> Option<Vec<Range>> {
        if place.is_replay {
            return None;
        }
        let position = self.source(place)?.partitions.entry(place.partition.clone()).or_default();
        if place.reset_at > position.reset_at {
            *position = Position { ranges: Vec::new(), reset_at: place.reset_at };
        }
        let (before, ranges) = (position.ranges.clone(), &mut position.ranges);
        ranges.retain(|&[start, end]| {
            let is_apart = end.saturating_add(1) < first || last.saturating_add(1) < start;
            if !is_apart {
                (first, last) = (first.min(start), last.max(end));
            }
            is_apart
        });
        // Forgetting the oldest risks a duplicate, where closing a gap would risk a loss.
        ranges.drain(..ranges.len().saturating_sub(MAX_RANGES - 1));
        ranges.push([first, last]);
        ranges.sort_unstable();
        Some(before)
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
        assert_eq!(positions.cover(&place, [0, 9]), Some(vec![]));
        (Positions::parse(Some(&positions.to_json().unwrap())).unwrap(), place)
    }

    #[test]
    fn a_position_never_goes_back_without_a_later_reset() {
        let (mut positions, place) = at_nine();
        for reset_at in [Some(5), Some(4), None, Some(5)] {
            assert_eq!(positions.cover(&Place { reset_at, ..place.clone() }, [0, 3]).unwrap(), [[0, 9]]);
        }
        let reset = Place { reset_at: Some(6), ..place };
        assert_eq!(positions.cover(&reset, [0, 3]), Some(vec![]));
        assert_eq!(positions.cover(&reset, [0, 4]).unwrap(), [[0, 3]]);
    }

    #[test]
    fn a_gap_stays_open_until_its_events_come() {
        let (mut positions, place) = at_nine();
        positions.cover(&place, [20, 29]);
        assert_eq!(positions.cover(&place, [10, 19]).unwrap(), [[0, 9], [20, 29]]);
        assert_eq!(positions.cover(&place, [0, 0]).unwrap(), [[0, 29]]);
        let single = |number: i64| [2 * number; 2];
        for number in 100..200 {
            positions.cover(&place, single(number));
        }
        assert_eq!(positions.cover(&place, [0, 0]).unwrap(), Vec::from_iter((168..200).map(single)));
    }

    #[test]
    fn a_replay_is_neither_filtered_nor_counted() {
        let (mut positions, place) = at_nine();
        assert_eq!(positions.cover(&Place { is_replay: true, ..place }, [0, 50]), None);
        assert_eq!(positions, at_nine().0);
    }

    #[test]
    fn each_hub_pipeline_and_partition_has_its_own() {
        let (mut positions, place) = at_nine();
        let mut pipeline = place.clone();
        pipeline.scope.pipeline = "other".into();
        let partition = Place { partition: "1".into(), ..place.clone() };
        for other in [pipeline, partition, Place { hub_created_at: Some(200), ..place.clone() }] {
            assert_eq!(positions.cover(&other, [0, 2]), Some(vec![]));
            assert_eq!(positions.cover(&other, [0, 2]).unwrap(), [[0, 2]]);
        }
        assert_eq!(positions.cover(&place, [0, 9]).unwrap(), [[0, 9]]);
    }

    #[test]
    fn unreadable_positions_are_not_taken_for_none() {
        for text in ["", "{}", r#"{"version":3,"sources":[]}"#] {
            assert!(Positions::parse(Some(text)).is_err());
        }
    }
}
