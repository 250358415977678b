//! The health of a whole consumer.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use hubcap_error::Error;
use hubcap_store::Scope;
use parking_lot::Mutex;

use super::{ConsumerStatus, Part, PartitionHealth, PartitionState, ProblemStatus, Totals};

pub(crate) struct StatusRegistry {
    /// For what is no one partition's.
    pub general: PartitionHealth,
    scope: Scope,
    watchdog: Duration,
    totals: Arc<Mutex<Totals>>,
    about: Mutex<ConsumerStatus>,
    partitions: Mutex<Vec<PartitionHealth>>,
}

impl StatusRegistry {
    pub fn new(scope: &Scope, owner_id: &str, tags: Vec<String>, watchdog: Duration) -> Self {
        let about = ConsumerStatus {
            id: scope.pipeline.clone(),
            name: scope.pipeline.clone(),
            event_hub: scope.hub.clone(),
            consumer_group: scope.group.clone(),
            tags,
            owner_id: owner_id.to_owned(),
            ..ConsumerStatus::default()
        };
        let totals = Arc::<Mutex<Totals>>::default();
        let general = PartitionHealth::new(scope, None, watchdog, totals.clone());
        Self {
            general,
            scope: scope.clone(),
            watchdog,
            totals,
            about: about.into(),
            partitions: Mutex::default(),
        }
    }

    /// Adds the partitions that are new, and says whether there were any.
    pub fn learn(&self, ids: &[String]) -> bool {
        let mut partitions = self.partitions.lock();
        let known: HashSet<String> = partitions.iter().map(|health| health.id().to_owned()).collect();
        let new =
            |id: &String| PartitionHealth::new(&self.scope, Some(id), self.watchdog, self.totals.clone());
        partitions.extend(ids.iter().filter(|id| !known.contains(*id)).map(new));
        partitions.len() > known.len()
    }

    pub fn partitions(&self) -> Vec<PartitionHealth> {
        self.partitions.lock().clone()
    }

    pub fn set_ready(&self) {
        self.about.lock().ready = true;
    }

    pub fn end(&self, error: Option<&Error>) {
        self.general.clear(None);
        let mut about = self.about.lock();
        about.ready = false;
        about.error = error.map(ToString::to_string);
    }

    pub fn status(&self) -> ConsumerStatus {
        let fails_health = |problem: &ProblemStatus| problem.state >= PartitionState::Stalled;
        let (mut status, mut destinations) = (self.about.lock().clone(), BTreeMap::new());
        let unreachable = self.general.tracker(&Part::Hub).judge().filter(fails_health);
        let mut problems = self.general.problems();
        let general_error =
            problems.iter().max_by_key(|problem| problem.state).map(|problem| problem.message.clone());
        for health in self.partitions() {
            let (own, is_read_here) = (health.problems(), health.position().is_read_here);
            status.partitions.push(health.status(unreachable.iter().filter(|_| is_read_here).chain(&own)));
            health.add_destinations(&mut destinations);
            problems.extend(own);
        }
        problems.retain(fails_health);
        ConsumerStatus {
            healthy: status.error.is_none() && problems.is_empty(),
            error: status.error.clone().or(general_error),
            problems,
            destinations: destinations.into_values().collect(),
            totals: *self.totals.lock(),
            ..status
        }
    }
}
