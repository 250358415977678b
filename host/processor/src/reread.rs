//! Reading events again for only the destinations whose commit failed.

use std::collections::BTreeSet;
use std::ops::Range;

use hubcap_client::EventBatch;
use hubcap_error::Reason;
use hubcap_store::Checkpoint;
use tokio::sync::watch;

use crate::{DestinationMap, PartitionContext, Rejection, Shaped};

/// Up to `end`, only `targets` lack their records. A restart forgets this, and delivers the events to all.
#[derive(Clone)]
pub(crate) struct Reread {
    pub targets: BTreeSet<String>,
    pub end: Checkpoint,
    /// Unchanged for as long as the version runs that shaped all of these events before.
    pub version: Option<watch::Receiver<()>>,
}

impl Reread {
    /// The first events of `range` that the other destinations have.
    pub fn within(
        &self,
        context: &PartitionContext,
        events: &EventBatch,
        range: Range<usize>,
    ) -> Range<usize> {
        let rows =
            events.rows().get(range.clone()).filter(|_| context.hub_created_at == self.end.hub_created_at);
        // After a failover, the same numbers belong to other events.
        let had = rows.unwrap_or_default().iter().take_while(|row| {
            Some(row.sequence_number()) <= self.end.sequence_number && row.epoch() <= self.end.epoch
        });
        range.start..range.start + had.count()
    }

    /// Takes out of `shaped` what the other destinations have. A target that is gone gets dead letters.
    pub fn narrow(&self, shaped: &mut Shaped, destinations: &DestinationMap) {
        let (kept, removed): (Vec<_>, Vec<_>) =
            self.targets.iter().partition(|name| destinations.contains_key(*name));
        if self.is_same_version() || kept.iter().all(|target| shaped.routed_past(target).is_empty()) {
            shaped.outputs.retain(|output| self.targets.contains(&output.target));
        }
        for name in removed {
            let reason =
                Reason::new(format!("destination '{name}' was removed before it took this event"), None);
            let rejection = |index| Rejection {
                index,
                destination: Some(name.clone()),
                failed: None,
                reason: reason.clone(),
            };
            shaped.rejections.extend(shaped.range.clone().map(rejection));
            shaped.rejections.sort_by_key(|rejection| rejection.index);
        }
    }

    /// Also covers `earlier`, which was not finished.
    pub fn absorb(&mut self, earlier: Self) {
        self.version.take_if(|_| !earlier.is_same_version());
        self.targets.extend(earlier.targets);
        if earlier.end.is_ahead_of(&self.end) {
            self.end = earlier.end;
        }
    }

    fn is_same_version(&self) -> bool {
        self.version.as_ref().is_some_and(|version| !version.has_changed().unwrap_or(false))
    }
}
