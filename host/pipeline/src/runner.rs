//! Several pipelines of one configuration, running side by side.

use std::sync::Arc;

use futures_util::future::join_all;
use hubcap_host::{Config, Connector, ConsumeOptions, Consumer, ConsumerStatus, Error, Source};

use crate::fan_out::{Destinations, FanOut};

/// Running pipelines. One that fails does not stop the others.
#[derive(Clone)]
pub struct Runner {
    connector: Connector,
    destinations: Arc<Destinations>,
    consumers: Vec<(String, Consumer)>,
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
    match (selected.is_empty(), settings.pipelines.is_empty()) {
        (false, _) => Ok(selected),
        (true, true) => Err(Error::Invalid("the configuration has no pipelines".into())),
        (true, false) => {
            Err(Error::Invalid("no pipeline is enabled; name an environment with --environment".into()))
        }
    }
}

impl Runner {
    /// Opens the destinations of the [selected](select) pipelines, and starts them.
    pub async fn start(
        connector: &Connector,
        named: &[String],
        options: ConsumeOptions,
    ) -> Result<Self, Error> {
        let (names, destinations) = (select(connector, named)?, Destinations::new(connector));
        for name in &names {
            connector.scope(&Source::Pipeline(name.clone()))?;
            destinations.open_for(name, &connector.settings()).await?;
        }
        let start = |name: String| {
            let sink = Arc::new(FanOut { destinations: destinations.clone(), pipeline: name.clone() });
            connector
                .consumer(Source::Pipeline(name.clone()), sink, options.clone())
                .map(|consumer| (name, consumer))
        };
        let consumers = names.into_iter().map(start).collect::<Result<_, _>>()?;
        Ok(Self { connector: connector.clone(), destinations, consumers })
    }

    /// The connector that they share.
    pub fn connector(&self) -> &Connector {
        &self.connector
    }

    /// What each is doing now.
    pub fn status(&self) -> Vec<ConsumerStatus> {
        self.consumers.iter().map(|(_, consumer)| consumer.status()).collect()
    }

    /// Replaces the functions and routes. On an error, nothing has changed.
    pub async fn reload(&self, config: Config) -> Result<(), Error> {
        let candidate = self.connector.prepare(None, Some(config)).await?;
        for (name, _) in &self.consumers {
            self.destinations.open_for(name, candidate.settings()).await?;
        }
        let running = self.connector.settings();
        for name in
            candidate.settings().pipelines.keys().filter(|name| !running.pipelines.contains_key(*name))
        {
            tracing::warn!(pipeline = name, "a new pipeline starts only with a restart");
        }
        self.connector.activate(candidate).await
    }

    /// Asks each to drain and stop.
    pub fn stop(&self) {
        self.consumers.iter().for_each(|(_, consumer)| consumer.stop());
    }

    /// Waits until all have ended, and gives the first failure.
    pub async fn finished(&self) -> Result<(), Error> {
        let finish = |(name, consumer): &(String, Consumer)| {
            let (name, consumer, has_company) = (name.clone(), consumer.clone(), self.consumers.len() > 1);
            async move {
                consumer.finished().await.inspect_err(|error| {
                    if has_company {
                        tracing::error!(pipeline = name, "the pipeline has stopped: {error}");
                    }
                })
            }
        };
        let mut all = std::pin::pin!(join_all(self.consumers.iter().map(finish)));
        if let Some(outcomes) = self.destinations.stdout_closed.run_until_cancelled(&mut all).await {
            return outcomes.into_iter().collect();
        }
        self.stop();
        all.await;
        Err(Error::Refused("standard output was closed; what it did not take will be read again".into()))
    }
}
