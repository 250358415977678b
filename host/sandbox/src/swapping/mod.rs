//! Changes the component or the configuration between two batches.
//!
//! Links, ownership and positions belong to the host, so a swap is the change of one pointer.

mod lineage;
mod samples;
mod trial;

use std::ops::Range;
use std::sync::Arc;

use hubcap_config::Unset;
use hubcap_settings::{Function, Settings};
pub(crate) use lineage::Lineage;
pub use lineage::{Change, Versions};
pub use samples::Sample;
pub use trial::{Comparison, Difference};

use crate::guest::Version;
use crate::splitter::Job;
use crate::{Component, ComponentInfo, Config, Connector, Error, Rejection, Source, loggable};

/// A version that is compiled, checked and configured, and not yet running.
pub struct Candidate {
    version: Arc<Version>,
    has_new_config: bool,
}

impl Candidate {
    /// Its component.
    pub fn component(&self) -> &ComponentInfo {
        self.version.component.info()
    }

    /// Its settings.
    pub fn settings(&self) -> &Arc<Settings> {
        &self.version.settings
    }
}

impl Connector {
    /// Replaces the component. If it cannot run the configuration, or fails on recent events that
    /// the running one handled, nothing changes and the error says why.
    pub async fn swap(&self, component: Component) -> Result<(), Error> {
        self.activate(self.prepare(Some(component), None).await?).await
    }

    /// Replaces the functions and routes, if the new configuration is valid.
    ///
    /// It takes over even if it rejects recent events. Those become dead letters, whereas the old configuration
    /// would go on delivering what the new one masks.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        self.activate(self.prepare(None, Some(config)).await?).await
    }

    /// Goes back to the version before the last swap or reload.
    pub fn rollback(&self) -> Result<(), Error> {
        self.0.lineage.roll_back()
    }

    /// What runs now, what a rollback would restore, and recent changes.
    pub fn versions(&self) -> Versions {
        self.0.lineage.versions()
    }

    /// The component that runs now, and the one that a rollback would restore.
    pub fn components(&self) -> (Component, Option<Component>) {
        self.0.lineage.components()
    }

    /// Marks each swap, reload and rollback.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.lineage.changes.subscribe()
    }

    /// Gets a new component, a new configuration or both ready, off the data path.
    pub async fn prepare(
        &self,
        component: Option<Component>,
        config: Option<Config>,
    ) -> Result<Candidate, Error> {
        let running = self.version();
        let component = component.unwrap_or_else(|| running.component.clone());
        let has_new_config = config.is_some();
        let config = config.unwrap_or_else(|| running.config.clone());
        let candidate = Version::new(&self.0.sandbox, component, config, Unset::Later).await?;
        if let Some(what) = self.needs_restart(&running, &candidate) {
            return Err(Error::Invalid(format!("{what} changed, which takes a restart")));
        }
        candidate.warm_like(&running).await?;
        Ok(Candidate { version: Arc::new(candidate), has_new_config })
    }

    /// Makes `candidate` the running version. A new component must first do no worse on recent events.
    pub async fn activate(&self, candidate: Candidate) -> Result<(), Error> {
        self.try_out(&candidate).await?;
        self.force(candidate);
        Ok(())
    }

    /// Like [`activate`](Self::activate). Should the new component trap or reject soon afterwards, the old one
    /// takes over again and gets those events. A new configuration is never rolled back by itself.
    pub async fn activate_with_auto_rollback(&self, candidate: Candidate) -> Result<(), Error> {
        if candidate.has_new_config {
            return Err(Error::Invalid("only a swap can roll back by itself, and not a reload".into()));
        }
        self.try_out(&candidate).await?;
        self.0.lineage.replace(candidate.version, true);
        Ok(())
    }

    /// Makes `candidate` the running version with no trial, for one that is meant to reject more.
    pub fn force(&self, candidate: Candidate) {
        self.0.lineage.replace(candidate.version, false);
    }

    async fn try_out(&self, candidate: &Candidate) -> Result<(), Error> {
        let Some(reason) = self.compare(candidate).await.regression else { return Ok(()) };
        if candidate.has_new_config && candidate.component() == self.version().component.info() {
            tracing::warn!(
                "the new configuration fails on recent events that the old one handled ({reason})"
            );
            return Ok(());
        }
        Err(Error::Component(format!("the new version failed on recent events: {reason}")))
    }

    /// What holds a socket or a position cannot change under it.
    fn needs_restart(&self, running: &Version, candidate: &Version) -> Option<String> {
        let (old, new) = (&running.settings, &candidate.settings);
        if old.connections != new.connections || old.runtime != new.runtime {
            return Some("a connection or the runtime table".into());
        }
        let is_redefined =
            |(name, old): &(&String, _)| new.destinations.get(*name).is_some_and(|new| new != *old);
        if let Some((name, _)) = old.destinations.iter().find(is_redefined) {
            return Some(format!("destination '{name}'"));
        }
        let reads = |version: &Version, source: &Source| match self
            .enabled(version, source.function(&version.settings).ok()?)
            .ok()?
        {
            (Function::Consume(consume), label) => Some((label.to_owned(), consume.consumer_group.clone())),
            _ => None,
        };
        let moved =
            self.0.lineage.samples.sources().into_iter().find(|s| reads(running, s) != reads(candidate, s));
        moved.map(|source| format!("what '{}' reads", source.name()))
    }

    /// Runs `job` on the current version. While that is on probation, a failure is put to the
    /// version before it, which takes over again if it does better.
    pub(crate) async fn run_guarded<J: Job>(&self, job: &J, range: Range<usize>) -> Result<J::Part, Error> {
        let (version, predecessor) = self.0.lineage.admit(range.len());
        let result = job.run(&version, range.clone()).await;
        let is_clean = result.as_ref().is_ok_and(|part| J::rejections(part).is_empty());
        // A request to try again is about something outside the connector, such as a service that it calls.
        let is_retryable = matches!(result, Err(Error::Retry(_) | Error::OutcomeUnknown(_)));
        let Some(predecessor) = predecessor.filter(|_| !is_clean && !is_retryable) else { return result };
        let Ok(fallback) = Box::pin(job.run(&predecessor, range)).await else { return result };
        match regression(J::rejections(&fallback), result.as_ref().map(J::rejections)) {
            Some(reason) => {
                self.0.lineage.fall_back(&version, reason);
                Ok(fallback)
            }
            None => result,
        }
    }
}

/// How a new version did worse than one that ran the same inputs to the end.
fn regression(old: &[Rejection], new: Result<&[Rejection], &Error>) -> Option<String> {
    let is_new =
        |rejection: &&Rejection| old.binary_search_by_key(&rejection.index, |old| old.index).is_err();
    match new {
        Ok(rejections) => rejections
            .iter()
            .find(is_new)
            .map(|new| format!("it rejected an event: {}", loggable(&new.reason))),
        Err(error) => Some(error.to_string()),
    }
}
