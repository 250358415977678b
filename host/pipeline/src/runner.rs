//! Several pipelines of one configuration, running side by side.

use std::sync::Arc;
use std::time::Duration;

use hubcap_host::processor::Pipelines;
use hubcap_host::{Candidate, Config, Connector, ConsumeOptions, ConsumerStatus, Error, Reading, Source};
use indexmap::IndexMap;

use crate::destinations::OpenDestinations;

/// Running pipelines. One that fails does not stop the others. The caller makes one change at a time.
pub struct Runner {
    connector: Connector,
    named: Vec<String>,
    options: ConsumeOptions,
    destinations: Arc<OpenDestinations>,
    pipelines: Pipelines<(Source, Reading)>,
}

/// The pipelines that are named, or else all that the environment enables.
pub fn select(connector: &Connector, named: &[String]) -> Result<Vec<String>, Error> {
    let settings = connector.settings();
    for name in named {
        Source::Pipeline(name.clone()).function(&settings)?;
    }
    let is_wanted = |name: &&String| match named {
        [] => connector.is_enabled(&Source::Pipeline((*name).clone())),
        _ => named.contains(name),
    };
    let selected: Vec<String> = settings.pipelines.keys().filter(is_wanted).cloned().collect();
    if selected.is_empty() { Err(none_selected(&connector.running())) } else { Ok(selected) }
}

/// What the [selected](select) pipelines read: one source for each, or for each of its `event_hubs`.
pub fn sources(connector: &Connector, named: &[String]) -> Result<Vec<Source>, Error> {
    let settings = connector.settings();
    Ok(select(connector, named)?
        .into_iter()
        .flat_map(|name| Source::Pipeline(name).by_hub(&settings))
        .collect())
}

fn none_selected(version: &Candidate) -> Error {
    Error::invalid(match version.settings().pipelines.is_empty() {
        true => "the configuration has no pipelines",
        false => "no pipeline is enabled; name an environment with --environment",
    })
}

impl Runner {
    /// Opens the destinations of the [selected](select) pipelines, and starts them.
    pub async fn start(
        connector: &Connector,
        named: &[String],
        mut options: ConsumeOptions,
    ) -> Result<Self, Error> {
        for source in sources(connector, named)? {
            connector.reading(&source)?;
        }
        options.is_traced = true;
        let (destinations, pipelines) = (OpenDestinations::new(connector), Pipelines::default());
        let mut runner =
            Self { connector: connector.clone(), named: named.to_vec(), options, destinations, pipelines };
        runner.change_to(connector.running(), |_| Ok(())).await?;
        // A mistake in a reload must not end the process that could roll it back.
        runner.options.keeps_trying = !runner.options.until_end;
        Ok(runner)
    }

    /// The connector that they share.
    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// What each is doing now.
    pub fn status(&self) -> Vec<ConsumerStatus> {
        self.pipelines.status()
    }

    /// Moves to another configuration, and says whether it differs. If it is refused, nothing has changed.
    pub async fn reload(&self, config: Config) -> Result<bool, Error> {
        let candidate = self.connector.prepare(None, Some(config)).await?;
        if candidate.changes_nothing() {
            return Ok(false);
        }
        self.connector.try_out(&candidate).await?;
        self.change_to(candidate, |candidate| self.connector.force(candidate)).await.map(|()| true)
    }

    /// Undoes the last swap or reload.
    pub async fn rollback(&self) -> Result<(), Error> {
        match self.connector.previous() {
            Some(previous) => self.change_to(previous, |_| self.connector.rollback()).await,
            None => self.connector.rollback(),
        }
    }

    /// Asks each to drain and stop.
    pub fn stop(&self) {
        self.pipelines.stop();
    }

    /// Waits until all have ended, and gives the first failure.
    pub async fn finished(&self) -> Result<(), Error> {
        let mut all = std::pin::pin!(self.pipelines.finished());
        if let Some(outcome) = self.destinations.environment.stdout.closed.run_until_cancelled(&mut all).await
        {
            return outcome;
        }
        self.stop();
        let _ = all.await;
        Err(Error::refused("standard output was closed; what it did not take will be read again"))
    }

    async fn change_to(
        &self,
        version: Candidate,
        activate: impl FnOnce(Candidate) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let hubs_before = self.connector.open_hubs();
        let outcome = async {
            let wanted = self.prepare(&version).await?;
            let start = |(source, _): &(Source, Reading)| {
                self.connector.consumer(
                    source.clone(),
                    self.destinations.of(source.name()),
                    self.options.clone(),
                )
            };
            self.pipelines.change_to(wanted, || activate(version), start).await
        };
        let outcome = outcome.await;
        self.destinations.keep_only(&self.status().into_iter().map(|status| status.name).collect::<Vec<_>>());
        let connector = self.connector.clone();
        tokio::spawn(async move {
            // A destination that was replaced may still be draining through its connection.
            tokio::time::sleep(Duration::from_secs(connector.settings().runtime.drain_timeout_secs + 1))
                .await;
            for (_, hub) in hubs_before {
                if !connector.open_hubs().iter().any(|(_, open)| Arc::ptr_eq(open, &hub)) {
                    hub.client.close().await;
                }
            }
        });
        outcome
    }

    /// What each pipeline of `version` reads, once its connections and destinations are open.
    async fn prepare(&self, version: &Candidate) -> Result<IndexMap<String, (Source, Reading)>, Error> {
        version.check_hash_keys()?;
        let mut wanted = IndexMap::new();
        let is_named = |name: &&String| self.named.is_empty() || self.named.contains(name);
        for name in version.settings().pipelines.keys().filter(is_named) {
            for source in Source::Pipeline(name.clone()).by_hub(version.settings()) {
                let Some(reading) = self.connector.reading_under(version, &source)? else { continue };
                self.destinations.open_for(version, name).await?;
                if let Some((other, _)) = wanted.insert(source.id(), (source, reading)) {
                    return Err(Error::invalid(format!(
                        "'{}' is a pipeline, and also a hub of another; rename one",
                        other.id()
                    )));
                }
            }
        }
        if wanted.is_empty() { Err(none_selected(version)) } else { Ok(wanted) }
    }
}
