//! The position of each pipeline and partition in a table. This is what keeps duplicates out.

use std::collections::BTreeMap;

use hubcap_processor::PartitionContext;
use hubcap_store::Scope;
use iceberg::Result;
use serde::{Deserialize, Serialize};

use super::permanent;
use super::position::Position;

/// Names them in a snapshot's summary, and among the table's properties.
pub(super) const KEY: &str = "hubcap.positions";
const VERSION: u32 = 1;
/// Every commit writes all summaries again, so one holds no more gaps than this for a partition.
const MAX_GAPS_IN_SUMMARY: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Positions {
    version: u32,
    sources: Vec<HubPositions>,
    /// In the property: the commit whose snapshot has these positions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit_id: Option<String>,
    /// In the property: how to tell that the table descends from that commit, once its snapshot has expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub witness: Option<Witness>,
}

/// A data file that a commit added.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Witness {
    pub file: String,
    pub sequence_number: i64,
}

/// A hub that is made again is a new source, because its sequence numbers start again.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
struct HubPositions {
    /// The host, hub, group and pipeline.
    scope: [String; 4],
    hub_created_at: Option<i64>,
    partitions: BTreeMap<String, Position>,
}

impl Default for Positions {
    fn default() -> Self {
        Self { version: VERSION, sources: Vec::new(), commit_id: None, witness: None }
    }
}

impl Positions {
    pub fn parse(text: &str) -> Result<Self> {
        serde_json::from_str(text).ok().filter(|found: &Self| found.version == VERSION).ok_or_else(|| {
            permanent(format!("the table's property {KEY} is damaged, or is from another version of Hubcap"))
        })
    }

    pub fn for_property(&self) -> Result<String> {
        Ok(serde_json::to_string(self)?)
    }

    pub fn for_summary(&self) -> Result<String> {
        let mut short = Self { sources: self.sources.clone(), ..Self::default() };
        for position in short.sources.iter_mut().flat_map(|source| source.partitions.values_mut()) {
            position.abridge(MAX_GAPS_IN_SUMMARY);
        }
        short.for_property()
    }

    /// The position of `context`'s partition, which a reset empties. A replay is given one only if there is one.
    pub fn of(&mut self, context: &PartitionContext) -> Option<&mut Position> {
        let scope = spelled(&context.scope, &context.scope.pipeline);
        let is_it =
            |source: &HubPositions| source.scope == scope && source.hub_created_at == context.hub_created_at;
        if context.is_replay {
            return self
                .sources
                .iter_mut()
                .find(|source| is_it(source))?
                .partitions
                .get_mut(&context.partition);
        }
        if !self.sources.iter().any(is_it) {
            // The hub before this one is kept, since a former owner may still hold some of its events.
            let alike = self.sources.iter().filter(|source| source.scope == scope);
            let previous = alike.map(|source| source.hub_created_at).max().flatten();
            self.sources.retain(|source| source.scope != scope || source.hub_created_at == previous);
            let (scope, partitions) = (scope.clone(), BTreeMap::new());
            self.sources.push(HubPositions { scope, hub_created_at: context.hub_created_at, partitions });
        }
        let source = self.sources.iter_mut().find(|source| is_it(source))?;
        let position = source.partitions.entry(context.partition.clone()).or_default();
        if context.reset_at > position.reset_at {
            *position = Position::default();
            position.reset_at = context.reset_at;
        }
        Some(position)
    }

    /// Gives the pipeline of `scope` the positions of `former`, unless it has its own. Says whether it did.
    pub fn rename(&mut self, former: &str, scope: &Scope) -> bool {
        let (old, new) = (spelled(scope, former), spelled(scope, &scope.pipeline));
        let has = |wanted: &[String; 4]| self.sources.iter().any(|source| source.scope == *wanted);
        if !has(&old) || has(&new) {
            return false;
        }
        for source in self.sources.iter_mut().filter(|source| source.scope == old) {
            source.scope.clone_from(&new);
        }
        true
    }
}

fn spelled(scope: &Scope, pipeline: &str) -> [String; 4] {
    [scope.host.to_lowercase(), scope.hub.to_lowercase(), scope.group.to_lowercase(), pipeline.to_owned()]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_nine() -> (Positions, PartitionContext) {
        let context = PartitionContext {
            partition: "0".into(),
            hub_created_at: Some(100),
            reset_at: Some(5),
            ..PartitionContext::default()
        };
        let mut positions = Positions::default();
        positions.of(&context).unwrap().pass(0..=9, Some(9), None);
        (Positions::parse(&positions.for_property().unwrap()).unwrap(), context)
    }

    #[test]
    fn a_position_never_goes_back_without_a_later_reset() {
        let (mut positions, context) = at_nine();
        for reset_at in [Some(5), Some(4), None, Some(5)] {
            assert!(positions.of(&PartitionContext { reset_at, ..context.clone() }).unwrap().covers(9));
        }
        let reset = PartitionContext { reset_at: Some(6), ..context };
        positions.of(&reset).unwrap().pass(0..=3, Some(3), None);
        let position = positions.of(&reset).unwrap();
        assert!(position.covers(3) && !position.covers(4));
    }

    #[test]
    fn a_replay_adds_no_position() {
        let (mut positions, context) = at_nine();
        assert_eq!(
            positions.of(&PartitionContext { is_replay: true, hub_created_at: Some(1), ..context }),
            None
        );
        assert_eq!(positions, at_nine().0);
    }

    #[test]
    fn each_hub_pipeline_and_partition_has_its_own() {
        let (mut positions, context) = at_nine();
        let mut pipeline = context.clone();
        pipeline.scope.pipeline = "other".into();
        let partition = PartitionContext { partition: "1".into(), ..context.clone() };
        for other in [pipeline, partition, PartitionContext { hub_created_at: Some(200), ..context.clone() }]
        {
            assert!(!positions.of(&other).unwrap().covers(0));
        }
        assert!(positions.of(&context).unwrap().covers(9));
    }

    #[test]
    fn unreadable_positions_are_not_taken_for_none() {
        for text in ["", "{}", r#"{"version":3,"sources":[]}"#] {
            assert!(Positions::parse(text).is_err());
        }
    }
}
