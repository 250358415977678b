//! The running version, the one before it, and how they came to be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::samples::Samples;
use crate::guest::Version;
use crate::{Component, ComponentInfo, Error};

/// A new version is on probation until both have passed.
const PROBATION_TIME: Duration = Duration::from_secs(60);
const PROBATION_INPUTS: usize = 1000;
const REMEMBERED_CHANGES: usize = 20;

/// The versions of a connector.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Versions {
    /// What runs now.
    pub current: ComponentInfo,
    /// What a rollback would restore.
    pub previous: Option<ComponentInfo>,
    /// Whether the current one can still be rolled back by itself.
    pub on_probation: bool,
    /// The latest changes, oldest first.
    pub changes: Vec<Change>,
}

/// A swap, reload or rollback.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Change {
    /// When it happened.
    pub time: jiff::Timestamp,
    /// The digest of the component that ran afterwards.
    pub digest: String,
    /// What happened, and why.
    pub note: String,
}

pub(crate) struct Lineage {
    state: Mutex<State>,
    pub changes: watch::Sender<()>,
    pub samples: Samples,
}

struct State {
    current: Arc<Version>,
    previous: Option<Arc<Version>>,
    probation: Option<(Instant, usize)>,
    changes: VecDeque<Change>,
}

impl Lineage {
    pub fn new(first: Version) -> Self {
        let state =
            State { current: Arc::new(first), previous: None, probation: None, changes: VecDeque::new() };
        Self { state: state.into(), changes: watch::Sender::new(()), samples: Samples::default() }
    }

    pub fn current(&self) -> Arc<Version> {
        self.state.lock().current.clone()
    }

    /// The version for the next `inputs`, and its predecessor while it is on probation.
    pub(super) fn admit(&self, inputs: usize) -> (Arc<Version>, Option<Arc<Version>>) {
        let mut state = self.state.lock();
        let is_served =
            |(since, seen): &(Instant, usize)| *seen >= PROBATION_INPUTS && since.elapsed() >= PROBATION_TIME;
        state.probation =
            state.probation.filter(|p| !is_served(p)).map(|(since, seen)| (since, seen + inputs));
        (state.current.clone(), state.probation.and_then(|_| state.previous.clone()))
    }

    pub(super) fn replace(&self, version: Arc<Version>, on_probation: bool) {
        let mut state = self.state.lock();
        let is_reload = version.component.info() == state.current.component.info();
        let replaced = std::mem::replace(&mut state.current, version);
        let oldest = state.previous.replace(replaced);
        state.probation = on_probation.then(|| (Instant::now(), 0));
        self.record(&mut state, if is_reload { "reloaded" } else { "swapped" }.into());
        // Unmapping its instances takes a while, and batches wait for this lock.
        drop(state);
        drop(oldest);
    }

    pub(super) fn roll_back(&self) -> Result<(), Error> {
        let restored = self.restore(&mut self.state.lock(), "rolled back".into());
        restored.map(drop).ok_or_else(|| Error::Invalid("there is no earlier version to roll back to".into()))
    }

    /// Several partitions may find the same fault at once; only the first rolls back.
    pub(super) fn fall_back(&self, failed: &Arc<Version>, reason: String) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.current, failed) {
            tracing::error!(%reason, "the new version failed, so the one before it runs again");
            self.restore(&mut state, format!("rolled back by itself: {reason}"));
        }
    }

    pub(super) fn components(&self) -> (Component, Option<Component>) {
        let state = self.state.lock();
        (state.current.component.clone(), state.previous.as_ref().map(|version| version.component.clone()))
    }

    pub(super) fn versions(&self) -> Versions {
        let state = self.state.lock();
        Versions {
            current: state.current.component.info().clone(),
            previous: state.previous.as_ref().map(|version| version.component.info().clone()),
            on_probation: state.probation.is_some(),
            changes: state.changes.iter().cloned().collect(),
        }
    }

    fn restore(&self, state: &mut State, note: String) -> Option<Arc<Version>> {
        let abandoned = std::mem::replace(&mut state.current, state.previous.take()?);
        state.probation = None;
        self.record(state, note);
        Some(abandoned)
    }

    fn record(&self, state: &mut State, note: String) {
        let ComponentInfo { name, version, digest, .. } = state.current.component.info();
        tracing::info!(connector = ?name, ?version, %digest, "{note}");
        let change = Change { time: jiff::Timestamp::now(), digest: digest.clone(), note };
        if state.changes.len() == REMEMBERED_CHANGES {
            state.changes.pop_front();
        }
        state.changes.push_back(change);
        self.changes.send_replace(());
    }
}
