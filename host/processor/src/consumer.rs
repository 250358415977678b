//! A running consumer, and what it is made of.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use hubcap_client::HubInfo;
use hubcap_error::Error;
use hubcap_store::{Scope, Store};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::health::StatusRegistry;
use crate::{ConsumerStatus, Destinations, EventSource, MemoryBudget, StartPosition, Transform, supervisor};

/// How to consume.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumeOptions {
    /// Ends once each partition has reached what was its end at the start, whoever owned it.
    /// A partition that pauses then ends it with an error.
    pub until_end: bool,
    /// With `until_end`: a partition ends sooner, before its first event that was enqueued at or after this time.
    pub until_time: Option<jiff::Timestamp>,
    /// With `until_end`: reads a range again, apart from the pipeline's checkpoints.
    pub backfill: Option<Backfill>,
    /// Takes no ownership, uses no epoch and stores nothing, so it disturbs no pipeline.
    /// It gives up at the retry limit.
    pub peek: bool,
    /// Reads only these partitions, if any are named. For a peek.
    pub partitions: Vec<String>,
    /// For `Batches`: how much of one partition, events and records together, the caller may hold before
    /// it gets no more. One batch always comes. The default is 2 MiB.
    pub unacknowledged_bytes: usize,
    /// A permanent error at the start pauses the consumer, and does not end it.
    pub keeps_trying: bool,
    /// Makes an OpenTelemetry span of each batch.
    pub is_traced: bool,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self {
            until_end: false,
            until_time: None,
            backfill: None,
            peek: false,
            partitions: Vec::new(),
            unacknowledged_bytes: 2 << 20,
            keeps_trying: false,
            is_traced: false,
        }
    }
}

impl ConsumeOptions {
    /// Whether it reads beside the pipeline, with no epoch, ownership or stored checkpoint.
    pub fn is_detached(&self) -> bool {
        self.peek || self.backfill.is_some()
    }

    /// The consumer group to read with, for a source whose own is `usual`.
    pub fn group<'a>(&'a self, usual: &'a str) -> &'a str {
        self.backfill.as_ref().and_then(|backfill| backfill.group.as_deref()).unwrap_or(usual)
    }
}

/// A second reading of past events. Its dead letters and its positions in tables are the pipeline's own.
/// It delivers what the hub still has, and then ends with an error if any of its range may have expired.
#[derive(Clone, Debug)]
pub struct Backfill {
    /// Where every partition begins.
    pub from: StartPosition,
    /// The consumer group to read with, if not the pipeline's.
    pub group: Option<String>,
    /// Delivers only to these, if any are named.
    pub destinations: Vec<String>,
    /// Whether a table also takes the events that it already has.
    pub rewrite: bool,
}

/// Opens a consumer's checkpoints.
#[async_trait::async_trait]
pub trait StoreOpener: Send + Sync + 'static {
    /// Makes one attempt. It may refuse a start that would skip events.
    async fn open(&self, hub: &HubInfo) -> Result<Arc<dyn Store>, Error>;

    /// Where dead letters go, if not beside the checkpoints.
    async fn open_dead_letters(&self) -> Result<Option<Arc<dyn Store>>, Error> {
        Ok(None)
    }
}

/// Everything that a consumer works with.
pub struct ConsumerParts {
    /// Where events come from.
    pub source: Arc<dyn EventSource>,
    /// What makes records of them.
    pub transform: Arc<dyn Transform>,
    /// Where the records go.
    pub destinations: Arc<dyn Destinations>,
    /// Where checkpoints, owners and dead letters go.
    pub store: Arc<dyn StoreOpener>,
    /// The memory that it shares with other consumers.
    pub memory: MemoryBudget,
    /// Whose checkpoints it uses.
    pub scope: Scope,
    /// Whether its pipeline reads other hubs too.
    pub has_siblings: bool,
    /// Its name in ownership records.
    pub owner_id: String,
    /// For its status.
    pub tags: Vec<String>,
    /// Where a partition with no checkpoint begins.
    pub start: StartPosition,
    /// The intervals and rules of checkpoints and ownership.
    pub checkpoint: hubcap_settings::Checkpoint,
    /// How often the hub is asked where its partitions end. Stalls are counted in these periods.
    pub watchdog: Duration,
    /// How long destinations get to confirm what they hold.
    pub drain_timeout: Duration,
    /// How many of its partitions may be in the transform at once.
    pub transform_permits: usize,
    /// How to consume.
    pub options: ConsumeOptions,
}

/// A running consumer. Clones share it, and dropping the last one stops it.
#[derive(Clone)]
pub struct Consumer {
    shared: Arc<Shared>,
    outcome: watch::Receiver<Option<Result<(), Error>>>,
    _stop_on_drop: Arc<DropGuard>,
}

pub(crate) struct Shared {
    pub parts: ConsumerParts,
    pub registry: StatusRegistry,
    pub stop: CancellationToken,
    pub transform_permits: Semaphore,
    /// The partitions that lack some of a backfill's range.
    pub incomplete: parking_lot::Mutex<BTreeSet<String>>,
    hub_info: Mutex<Option<(Instant, HubInfo)>>,
}

impl Shared {
    /// The hub as it was at `since` or later. Partitions that ask together share one request.
    pub async fn hub_info(&self, since: Instant) -> Result<HubInfo, hubcap_client::Error> {
        let mut known = self.hub_info.lock().await;
        if let Some((_, info)) = known.as_ref().filter(|(asked_at, _)| *asked_at >= since) {
            return Ok(info.clone());
        }
        let asked_at = Instant::now();
        let info = self.parts.source.hub_info().await?;
        Ok(known.insert((asked_at, info)).1.clone())
    }

    /// Whether nobody is expected to come and fix a permanent error.
    pub fn is_one_off(&self) -> bool {
        self.parts.options.until_end || self.parts.options.peek
    }
}

impl Consumer {
    /// Starts it on the present Tokio runtime.
    pub fn start(parts: ConsumerParts) -> Self {
        let shared = Arc::new(Shared {
            registry: StatusRegistry::new(&parts.scope, &parts.owner_id, parts.tags.clone(), parts.watchdog),
            stop: CancellationToken::new(),
            transform_permits: Semaphore::new(parts.transform_permits.max(1)),
            incomplete: Default::default(),
            hub_info: Mutex::default(),
            parts,
        });
        let ((report, outcome), supervised) = (watch::channel(None), shared.clone());
        tokio::spawn(async move {
            let result = supervisor::run(&supervised).await;
            supervised.registry.end(result.as_ref().err());
            report.send_replace(Some(result));
        });
        Self { _stop_on_drop: Arc::new(shared.stop.clone().drop_guard()), shared, outcome }
    }

    /// Whether it has ended with an error.
    pub fn has_failed(&self) -> bool {
        matches!(*self.outcome.borrow(), Some(Err(_)))
    }

    /// What it is doing now.
    pub fn status(&self) -> ConsumerStatus {
        self.shared.registry.status()
    }

    /// Asks it to stop: reading ends, destinations get the drain timeout to confirm what they hold,
    /// checkpoints are written and ownership is released.
    pub fn stop(&self) {
        self.shared.stop.cancel();
    }

    /// Waits until it has ended.
    pub async fn finished(&self) -> Result<(), Error> {
        let mut outcome = self.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::retry("the consumer's task was cancelled")))
    }
}
