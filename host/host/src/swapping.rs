//! Changes the component or the configuration between two batches.
//!
//! Links, ownership and positions belong to the host, so a swap is the change of one pointer.

use std::sync::Arc;

use hubcap_config::Unset;
use hubcap_sandbox::{ChangeKind, Version};
use hubcap_settings::Settings;

use crate::{Component, ComponentInfo, Config, Connector, Error, Format, Hub, Reading, Source, Versions};

/// A version that is compiled, checked and configured, and not yet running.
pub struct Candidate {
    pub(crate) version: Arc<Version>,
    /// The version that ran when it was prepared. Whatever it does not replace comes from there.
    base: Arc<Version>,
    has_new_component: bool,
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

    /// Its connection with this label. One with unchanged settings is the running version's own.
    pub fn hub(&self, label: &str) -> Result<Arc<Hub>, Error> {
        self.version.hub(label)
    }

    /// Fails if any of its `hash_keys` could not be read, which would pause the first record that needs it.
    pub fn check_hash_keys(&self) -> Result<(), Error> {
        self.version.check_hash_keys()
    }

    /// Whether it is a reload of the configuration that already runs, with the same look-up tables, schemas and keys.
    pub fn changes_nothing(&self) -> bool {
        self.has_new_config && !self.has_new_component && self.version.means_the_same(&self.base)
    }
}

impl Connector {
    /// Replaces the component. If it cannot run the configuration, or fails on recent events that
    /// the running one handled, nothing changes and the error says why.
    pub async fn swap(&self, component: Component) -> Result<(), Error> {
        self.activate(self.prepare(Some(component), None).await?).await
    }

    /// Replaces the configuration, if the new one is valid. One that is the same changes nothing.
    ///
    /// It takes over even if it rejects recent events. Those become dead letters, whereas the old configuration
    /// would go on delivering what the new one masks.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        self.activate(self.prepare(None, Some(config)).await?).await
    }

    /// Goes back to the version before the last swap or reload.
    pub fn rollback(&self) -> Result<(), Error> {
        if let Some(previous) = self.0.history.previous() {
            self.refuse_moved_streams(&self.version(), &previous)?;
        }
        self.0.history.roll_back()
    }

    /// The version that a rollback would restore, to look at.
    pub fn previous(&self) -> Option<Candidate> {
        let version = self.0.history.previous()?;
        Some(Candidate { version, base: self.version(), has_new_component: true, has_new_config: true })
    }

    /// The running version, to look at.
    pub fn running(&self) -> Candidate {
        Candidate {
            version: self.version(),
            base: self.version(),
            has_new_component: false,
            has_new_config: true,
        }
    }

    /// What `source` would read under `candidate`, or `None` if the environment does not enable it there.
    pub fn reading_under(&self, candidate: &Candidate, source: &Source) -> Result<Option<Reading>, Error> {
        source.function(candidate.settings())?;
        self.is_enabled_in(&candidate.version, source)
            .then(|| self.reading_in(&candidate.version, source))
            .transpose()
    }

    /// What runs now, what a rollback would restore, and recent changes.
    pub fn versions(&self) -> Versions {
        self.0.history.versions()
    }

    /// The component that runs now, and the one that a rollback would restore.
    pub fn components(&self) -> (Component, Option<Component>) {
        self.0.history.components()
    }

    /// Marks each swap, reload and rollback.
    pub fn changes(&self) -> tokio::sync::watch::Receiver<()> {
        self.0.history.changes()
    }

    /// Gets a new component, a new configuration or both ready, off the data path.
    pub async fn prepare(
        &self,
        component: Option<Component>,
        config: Option<Config>,
    ) -> Result<Candidate, Error> {
        let (base, has_new_component, has_new_config) =
            (self.version(), component.is_some(), config.is_some());
        let component = component.unwrap_or_else(|| base.component.clone());
        let config = config.unwrap_or_else(|| base.config.clone());
        let version = Version::new(&self.0.sandbox, component, config, Unset::Later, Some(&base)).await?;
        if version.settings.runtime != base.settings.runtime {
            return Err(Error::invalid("the runtime table changed, which takes a restart"));
        }
        self.refuse_moved_streams(&base, &version)?;
        version.warm_like(&base).await?;
        Ok(Candidate { version: Arc::new(version), base, has_new_component, has_new_config })
    }

    /// Makes `candidate` the running version. A new component must first do no worse on recent events.
    ///
    /// If another change came first, the candidate is prepared again on top of it, so that both hold.
    pub async fn activate(&self, candidate: Candidate) -> Result<(), Error> {
        self.activate_as(candidate, ChangeKind::Swap).await
    }

    /// Like [`activate`](Self::activate). Should the new component trap or reject soon afterwards, the old one
    /// takes over again and gets those events. A new configuration is never rolled back by itself.
    pub async fn activate_with_auto_rollback(&self, candidate: Candidate) -> Result<(), Error> {
        if candidate.has_new_config {
            return Err(Error::invalid("only a swap can roll back by itself, and not a reload"));
        }
        self.activate_as(candidate, ChangeKind::SwapOnProbation).await
    }

    /// Makes `candidate` the running version with no trial, for one that is meant to reject more.
    /// It is refused if another change came after it was prepared.
    pub fn force(&self, candidate: Candidate) -> Result<(), Error> {
        match self.replace(&candidate, ChangeKind::Swap) {
            true => Ok(()),
            false => {
                Err(Error::retry("another swap, reload or rollback came first; prepare the candidate again"))
            }
        }
    }

    /// Runs `candidate` on recent events. A new component that does worse is an error, and a new configuration a warning.
    pub async fn try_out(&self, candidate: &Candidate) -> Result<(), Error> {
        let Some(reason) = self.compare(candidate).await.regression else { return Ok(()) };
        if candidate.has_new_config && candidate.component() == self.version().component.info() {
            tracing::warn!(
                "the new configuration fails on recent events that the old one handled ({reason})"
            );
            return Ok(());
        }
        Err(Error::component(format!("the new version failed on recent events: {reason}")))
    }

    async fn activate_as(&self, mut candidate: Candidate, swap: ChangeKind) -> Result<(), Error> {
        loop {
            if Arc::ptr_eq(&candidate.base, &self.version()) {
                self.try_out(&candidate).await?;
                if self.replace(&candidate, swap) {
                    return Ok(());
                }
            }
            let component = candidate.has_new_component.then(|| candidate.version.component.clone());
            let config = candidate.has_new_config.then(|| candidate.version.config.clone());
            candidate = self.prepare(component, config).await?;
        }
    }

    /// False if `candidate` was prepared for a version that no longer runs.
    fn replace(&self, candidate: &Candidate, swap: ChangeKind) -> bool {
        if candidate.changes_nothing() {
            return Arc::ptr_eq(&candidate.base, &self.version());
        }
        let is_reload = candidate.has_new_config && !candidate.has_new_component;
        self.0.history.replace(
            &candidate.base,
            candidate.version.clone(),
            if is_reload { ChangeKind::Reload } else { swap },
        )
    }

    /// A caller's stream holds links and positions, which cannot change under it.
    fn refuse_moved_streams(&self, old: &Version, new: &Version) -> Result<(), Error> {
        let streams: Vec<_> = self.0.streams.lock().iter().filter_map(std::sync::Weak::upgrade).collect();
        for function in streams {
            let source = Source::Function(function.to_string(), Format::default());
            let reads = |version: &Version| {
                let readings = source
                    .clone()
                    .by_hub(&version.settings)
                    .into_iter()
                    .map(|source| self.reading_in(version, &source).ok());
                readings
                    .map(|reading| reading.map(|reading| (Arc::as_ptr(&reading.hub), reading.scope)))
                    .collect::<Vec<_>>()
            };
            if reads(old) != reads(new) {
                return Err(Error::invalid(format!(
                    "what '{function}' reads changed, which takes a restart of its stream"
                )));
            }
        }
        Ok(())
    }
}
