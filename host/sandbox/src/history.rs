//! The running version, the one before it, and how they came to be.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::watch;

use std::ops::Range;

use hubcap_error::{Error, Fault};
use hubcap_processor::Rejection;

use crate::instance::Allowance;
use crate::splitter::Splittable;
use crate::{Component, ComponentInfo, Version};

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

/// How a version came to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangeKind {
    /// It has another component.
    Swap,
    /// It has another component, and the old one takes over again if it soon does worse.
    SwapOnProbation,
    /// It has another configuration.
    Reload,
}

/// The running version of one tenant, and the one before it.
pub struct VersionHistory {
    state: Mutex<State>,
    changes: watch::Sender<()>,
}

struct State {
    current: Arc<Version>,
    /// The version before, and the change that replaced it.
    previous: Option<(Arc<Version>, ChangeKind)>,
    probation: Option<(Instant, usize)>,
    changes: VecDeque<Change>,
}

impl VersionHistory {
    /// `swapped_out` is what `current` replaced in an earlier process, if that is known.
    pub fn new(current: Version, swapped_out: Option<Version>) -> Self {
        let previous = swapped_out.map(|version| (Arc::new(version), ChangeKind::Swap));
        let state = State { current: Arc::new(current), previous, probation: None, changes: VecDeque::new() };
        Self { state: state.into(), changes: watch::Sender::new(()) }
    }

    /// The version that runs now.
    pub fn current(&self) -> Arc<Version> {
        self.state.lock().current.clone()
    }

    /// The version that a rollback would restore.
    pub fn previous(&self) -> Option<Arc<Version>> {
        self.state.lock().previous.as_ref().map(|(version, _)| version.clone())
    }

    /// Marks each change, before any call goes to the new version.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    /// Makes `version` run, unless `base` no longer does. Says whether it did.
    #[must_use]
    pub fn replace(&self, base: &Arc<Version>, version: Arc<Version>, kind: ChangeKind) -> bool {
        let mut state = self.state.lock();
        if !Arc::ptr_eq(&state.current, base) {
            return false;
        }
        let replaced = std::mem::replace(&mut state.current, version);
        let oldest = state.previous.replace((replaced, kind));
        state.probation = (kind == ChangeKind::SwapOnProbation).then(|| (Instant::now(), 0));
        self.record(&mut state, if kind == ChangeKind::Reload { "reloaded" } else { "swapped" }.into());
        // Unmapping its instances takes a while, and batches wait for this lock.
        drop(state);
        drop(oldest);
        true
    }

    /// Undoes the last swap or reload.
    pub fn roll_back(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        let ComponentInfo { name, version, digest, .. } = state.current.component.info();
        let note = match &state.previous {
            Some((_, ChangeKind::Reload)) => "rolled back the last reload of the configuration".into(),
            Some(_) => format!("rolled back the swap to {name} {version} (sha256 {digest:.12})"),
            None => return Err(Error::invalid("there is no earlier version to roll back to")),
        };
        self.restore(&mut state, note);
        Ok(())
    }

    /// One call of the current version. While that is on probation, a failure is put to the version before it,
    /// which takes over again if it does better. Reaching a limit counts only if that `is_full`.
    pub(crate) async fn run<B: Splittable>(
        &self,
        batch: &B,
        range: Range<usize>,
        allowance: Allowance,
        is_full: bool,
    ) -> Result<B::Part, Error> {
        let (version, predecessor) = self.admit(range.len());
        let result = batch.run(&version, range.clone(), allowance).await;
        let is_excused = match &result {
            Ok(part) => B::rejections(part).is_empty(),
            Err(Error::Fault(Fault::Limit { .. })) => !is_full,
            // It is about something outside the connector, such as a service that it calls.
            Err(error) => error.is_retryable(),
        };
        let Some(predecessor) = predecessor.filter(|_| !is_excused) else { return result };
        let fallback = batch.run(&predecessor, range, predecessor.full_allowance());
        let Ok(fallback) = Box::pin(fallback).await else { return result };
        match regression(B::rejections(&fallback), result.as_ref().map(B::rejections)) {
            Some(reason) => {
                self.fall_back(&version, reason);
                Ok(fallback)
            }
            None => result,
        }
    }

    /// The version for the next `inputs`, and its predecessor while it is on probation.
    fn admit(&self, inputs: usize) -> (Arc<Version>, Option<Arc<Version>>) {
        let mut state = self.state.lock();
        let is_served =
            |(since, seen): &(Instant, usize)| *seen >= PROBATION_INPUTS && since.elapsed() >= PROBATION_TIME;
        state.probation =
            state.probation.filter(|p| !is_served(p)).map(|(since, seen)| (since, seen + inputs));
        let predecessor = state.probation.and(state.previous.as_ref()).map(|(version, _)| version.clone());
        (state.current.clone(), predecessor)
    }

    /// Several partitions may find the same fault at once; only the first rolls back.
    fn fall_back(&self, failed: &Arc<Version>, reason: String) {
        let mut state = self.state.lock();
        if Arc::ptr_eq(&state.current, failed) {
            tracing::error!(%reason, "the new version failed, so the one before it runs again");
            self.restore(&mut state, format!("rolled back by itself: {reason}"));
        }
    }

    /// The component that runs now, and the one that a rollback would restore.
    pub fn components(&self) -> (Component, Option<Component>) {
        let state = self.state.lock();
        (
            state.current.component.clone(),
            state.previous.as_ref().map(|(version, _)| version.component.clone()),
        )
    }

    /// What runs now, what a rollback would restore, and recent changes.
    pub fn versions(&self) -> Versions {
        let state = self.state.lock();
        Versions {
            current: state.current.component.info().clone(),
            previous: state.previous.as_ref().map(|(version, _)| version.component.info().clone()),
            on_probation: state.probation.is_some(),
            changes: state.changes.iter().cloned().collect(),
        }
    }

    fn restore(&self, state: &mut State, note: String) {
        if let Some((previous, _)) = state.previous.take() {
            state.current = previous;
            state.probation = None;
            self.record(state, note);
        }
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

/// How a new version did worse than one that ran the same inputs to the end.
pub fn regression(old: &[Rejection], new: Result<&[Rejection], &Error>) -> Option<String> {
    let is_new =
        |rejection: &&Rejection| old.binary_search_by_key(&rejection.index, |old| old.index).is_err();
    match new {
        Ok(rejections) => rejections
            .iter()
            .find(is_new)
            .map(|new| format!("it rejected an event: {}", new.reason.summary())),
        Err(error) => Some(error.to_string()),
    }
}
