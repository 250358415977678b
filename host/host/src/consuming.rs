//! Joins a source of the configuration to a consumer of the processor.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::ReceiveOptions;
use hubcap_processor::{ConsumerParts, Destinations, EventHub, Shaper, Transform, seconds};
use hubcap_sandbox::{Shaping, Splitter, Version};
use hubcap_settings::Function;
use hubcap_store::Scope;
use tokio::sync::watch;

use crate::state::StateOpener;
use crate::{Connector, ConsumeOptions, Consumer, Error, EventBatch, Hub, Shaped, Source, StartPosition};

/// What a source reads. A running consumer cannot change any of it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Reading {
    /// The connection.
    pub hub: Arc<Hub>,
    /// Whose checkpoints it uses.
    pub scope: Scope,
    /// Where a partition with no checkpoint begins.
    pub start: StartPosition,
    /// The function's tags.
    pub tags: Vec<String>,
}

impl PartialEq for Reading {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.hub, &other.hub)
            && (&self.scope, self.start, &self.tags) == (&other.scope, other.start, &other.tags)
    }
}

impl Connector {
    /// Starts consuming `source` into `destinations`. [`consume`](Self::consume) is the simpler way in.
    pub fn consumer(
        &self,
        source: Source,
        destinations: Arc<dyn Destinations>,
        options: ConsumeOptions,
    ) -> Result<Consumer, Error> {
        let Reading { hub, scope, start, tags } = self.reading(&source)?;
        let (settings, owner_id) = (hub.settings.receive, format!("hubcap-{}", uuid::Uuid::new_v4()));
        let receive = ReceiveOptions {
            group: options.group(&scope.group).to_owned(),
            epoch: hub.settings.epoch().filter(|_| !options.is_detached()),
            name: owner_id.clone(),
            max_batch_size: settings.max_batch_size,
            max_wait: seconds(settings.max_wait_secs),
            prefetch: settings.prefetch,
            reports_end: false,
            budget: self.0.memory.input(),
        };
        let (connector, source, backfill) = (self.clone(), Arc::new(source), options.backfill.as_ref());
        let only_to = backfill.map(|backfill| backfill.destinations.clone()).unwrap_or_default();
        Ok(Consumer::start(ConsumerParts {
            has_siblings: source.hub().is_some(),
            source: Arc::new(EventHub { client: hub.client.clone(), options: receive }),
            transform: Arc::new(Sandboxed { connector: connector.clone(), source: source.clone(), only_to }),
            destinations,
            store: Arc::new(StateOpener { connector, source, options: options.clone() }),
            memory: self.0.memory.clone(),
            scope,
            owner_id,
            tags,
            start: backfill.map_or(start, |backfill| backfill.from),
            checkpoint: hub.settings.checkpoint.clone(),
            watchdog: seconds(settings.watchdog_secs),
            drain_timeout: Duration::from_secs(self.settings().runtime.drain_timeout_secs),
            // One instance is left for the others, however slow this one's events are.
            transform_permits: self.policy().limits.instances.saturating_sub(1) as usize,
            options,
        }))
    }

    /// What `source` reads now.
    pub fn reading(&self, source: &Source) -> Result<Reading, Error> {
        self.reading_in(&self.version(), source)
    }

    /// Whether the environment enables the function behind `source`.
    pub fn is_enabled(&self, source: &Source) -> bool {
        self.is_enabled_in(&self.version(), source)
    }

    /// Shapes `events` in one call, for someone to look at. A fault is returned and has no other effect.
    pub async fn preview(
        &self,
        source: &Source,
        partition: &str,
        events: &EventBatch,
    ) -> Result<Shaped, Error> {
        Shaping { source, partition, events, only_records: &[] }.preview(&self.version()).await
    }

    /// Shapes `events` as `source` would, with nothing sent, delivered or committed.
    pub async fn shape(
        &self,
        source: &Source,
        partition: &str,
        events: &EventBatch,
    ) -> Result<Vec<Shaped>, Error> {
        self.shape_records(source, partition, events, &[]).await
    }

    /// Stands for the settings that decide which record of an event has which index.
    pub fn record_numbering(&self, source: &Source) -> String {
        self.version().record_numbering(source)
    }

    /// Like [`shape`](Self::shape), for those records of one event whose indexes are in `only_records`, in order.
    pub async fn shape_records(
        &self,
        source: &Source,
        partition: &str,
        events: &EventBatch,
        only_records: &[u32],
    ) -> Result<Vec<Shaped>, Error> {
        let version = self.version();
        self.enabled(&version, source.function(&version.settings)?)?;
        let (shaping, mut splitter) =
            (Shaping { source, partition, events, only_records }, Splitter::default());
        let (mut rest, mut parts) = (0..events.len(), Vec::new());
        while !rest.is_empty() {
            parts.push(splitter.next(&self.0.history, &shaping, &mut rest).await?);
        }
        Ok(parts)
    }

    pub(crate) fn is_enabled_in(&self, version: &Version, source: &Source) -> bool {
        source.function(&version.settings).and_then(|name| self.enabled(version, name)).is_ok()
    }

    pub(crate) fn reading_in(&self, version: &Version, source: &Source) -> Result<Reading, Error> {
        let name = source.function(&version.settings)?;
        let (Function::Consume(function), _) = self.enabled(version, name)? else {
            return Err(Error::invalid(format!("function '{name}' is not of type consume")));
        };
        let listed = function.event_hubs();
        if source.hub().map_or(!listed.is_empty(), |hub| listed.iter().all(|known| known != hub)) {
            return Err(Error::invalid(format!(
                "'{}' must be one of the hubs of function '{name}'; see `Source::by_hub`",
                source.id()
            )));
        }
        let hub = version.hub_of(source)?;
        let scope = Scope {
            host: hub.client.options().namespace.host.clone(),
            hub: hub.client.options().hub.clone(),
            group: hub.settings.group(function.consumer_group.as_deref()).to_owned(),
            pipeline: source.name().to_owned(),
        };
        let start = function.start_position.as_deref().unwrap_or("earliest").parse()?;
        Ok(Reading { hub, scope, start, tags: function.tags.clone() })
    }
}

/// The running version of a connector, as the processor's transform.
#[derive(Clone)]
struct Sandboxed {
    connector: Connector,
    source: Arc<Source>,
    /// The destinations to shape for, if not all.
    only_to: Vec<String>,
}

impl Transform for Sandboxed {
    fn shaper(&self, partition: &str) -> Box<dyn Shaper> {
        Box::new(PartitionShaper {
            of: self.clone(),
            partition: partition.to_owned(),
            splitter: Splitter::default(),
        })
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.connector.changes()
    }
}

struct PartitionShaper {
    of: Sandboxed,
    partition: String,
    splitter: Splitter,
}

#[async_trait::async_trait]
impl Shaper for PartitionShaper {
    fn observe(&mut self, events: &EventBatch) {
        self.of.connector.0.samples.offer(&self.of.source, &self.partition, events);
    }

    async fn shape(&mut self, events: &EventBatch, mut range: Range<usize>) -> Result<Shaped, Error> {
        let shaping =
            Shaping { source: &self.of.source, partition: &self.partition, events, only_records: &[] };
        let mut shaped = self.splitter.next(&self.of.connector.0.history, &shaping, &mut range).await?;
        let is_wanted = |name: &String| self.of.only_to.is_empty() || self.of.only_to.contains(name);
        shaped.outputs.retain(|output| is_wanted(&output.target));
        shaped.rejections.retain(|rejection| rejection.destination.as_ref().is_none_or(is_wanted));
        Ok(shaped)
    }
}
