//! The processor on paused time, between fakes.

#![allow(clippy::indexing_slicing, clippy::unwrap_used)]

mod checkpoints;
mod commits;
mod draining;
mod fakes;
mod health;
mod memory;
mod ownership;
mod reloads;
mod store;

use std::sync::Arc;
use std::time::Duration;

use fakes::{FakeDestination, FakeHub, FakeVersions};
use hubcap_store::Scope;
use store::FakeStore;

use crate::{ConsumeOptions, Consumer, ConsumerParts, MemoryBudget, StartPosition};

/// A hub, a store, and a pipeline into the destination `out`, with the default intervals.
#[derive(Clone)]
struct Rig {
    hub: FakeHub,
    store: FakeStore,
    versions: FakeVersions,
    out: FakeDestination,
    memory: MemoryBudget,
}

impl Rig {
    fn new(partitions: usize) -> Self {
        let (out, versions) = (FakeDestination::default(), FakeVersions::default());
        versions.change(|version| version.set("out", &out));
        Self {
            hub: FakeHub::new(partitions),
            store: FakeStore::default(),
            versions,
            out,
            memory: MemoryBudget::new(48 << 20),
        }
    }

    fn start(&self) -> Consumer {
        self.start_as("me", ConsumeOptions::default())
    }

    fn start_as(&self, owner: &str, options: ConsumeOptions) -> Consumer {
        Consumer::start(ConsumerParts {
            has_siblings: false,
            source: Arc::new(self.hub.clone()),
            transform: Arc::new(self.versions.clone()),
            destinations: Arc::new(self.versions.clone()),
            store: Arc::new(self.store.clone()),
            memory: self.memory.clone(),
            scope: Scope { hub: "readings".into(), pipeline: owner.into(), ..Scope::default() },
            owner_id: owner.into(),
            tags: Vec::new(),
            start: StartPosition::Earliest,
            checkpoint: Default::default(),
            watchdog: Duration::from_secs(5),
            drain_timeout: Duration::from_secs(15),
            transform_permits: 1,
            options,
        })
    }
}

async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

/// The parts that fail health, each once.
fn blamed(consumer: &Consumer) -> Vec<String> {
    let status = consumer.status();
    let mut parts: Vec<_> = status.problems.into_iter().map(|problem| problem.part).collect();
    assert_eq!(status.healthy, parts.is_empty());
    parts.dedup();
    parts
}

fn until_end() -> ConsumeOptions {
    ConsumeOptions { until_end: true, ..ConsumeOptions::default() }
}
