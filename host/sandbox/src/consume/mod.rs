//! Consumes a hub: one ordered stream per partition, and a checkpoint only behind confirmed work.
//!
//! The supervisor decides which partitions this instance reads. Each gets a task, in which a
//! reader feeds the guest and the sink while confirmations move the position in read order.

mod batches;
mod handoff;
mod lease;
mod monitor;
mod partition;
mod progress;
mod reader;
mod sink;
mod start;
mod state;
mod status;
mod supervisor;

use std::sync::Arc;
use std::time::Duration;

pub use batches::{Batch, Batches};
use hubcap_client::{HubInfo, ReceiveOptions};
use hubcap_settings::{Consume, Function};
use hubcap_store::Scope;
pub use sink::{Abandoned, Confirmation, Delivery, PartitionSink, Place, Refusal, Sink};
pub use start::StartPosition;
pub use status::{ConsumerStatus, Health, PartitionState, PartitionStatus, Totals};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::status::Board;
use crate::{Connector, Error, Hub, Source};

/// How to consume.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ConsumeOptions {
    /// Ends once each partition has reached what was its end at the start, whoever owned it.
    /// A partition that pauses then ends it with an error.
    pub until_end: bool,
    /// Takes no ownership, uses no epoch and stores nothing, so it disturbs no pipeline.
    /// It gives up at the retry limit.
    pub peek: bool,
    /// Reads only these partitions, if any are named. For a peek.
    pub partitions: Vec<String>,
    /// For [`Batches`]: how much of one partition, events and records together, the caller may hold before
    /// it gets no more. One batch always comes. The default is 2 MiB.
    pub unacknowledged_bytes: usize,
}

impl Default for ConsumeOptions {
    fn default() -> Self {
        Self { until_end: false, peek: false, partitions: Vec::new(), unacknowledged_bytes: 2 << 20 }
    }
}

/// A running consumer. Clones share it, and dropping the last one stops it.
#[derive(Clone)]
pub struct Consumer {
    shared: Arc<Shared>,
    outcome: watch::Receiver<Option<Result<(), Error>>>,
    _stop_on_drop: Arc<DropGuard>,
}

struct Shared {
    connector: Connector,
    source: Arc<Source>,
    hub: Arc<Hub>,
    scope: Scope,
    start: StartPosition,
    options: ConsumeOptions,
    receive: ReceiveOptions,
    sink: Arc<dyn Sink>,
    board: Board,
    stop: CancellationToken,
    drain_timeout: Duration,
    hub_info: Mutex<Option<(Instant, HubInfo)>>,
    /// Output can be far larger than its input, so it has a budget of its own, in KiB.
    output_room: Arc<Semaphore>,
    output_limit: u32,
    /// Bounds the outputs that exist and still wait for room.
    shaping_turns: Semaphore,
}

impl Shared {
    /// The hub as it was at `since` or later. Partitions that ask together share one request.
    async fn hub_info(&self, since: Instant) -> Result<HubInfo, hubcap_client::Error> {
        let mut known = self.hub_info.lock().await;
        if let Some((_, info)) = known.as_ref().filter(|(asked_at, _)| *asked_at >= since) {
            return Ok(info.clone());
        }
        let asked_at = Instant::now();
        let info = self.hub.client.hub_info().await?;
        Ok(known.insert((asked_at, info)).1.clone())
    }

    /// Whether nobody is expected to come and mend a fault that lasts.
    fn is_one_off(&self) -> bool {
        self.options.until_end || self.options.peek
    }
}

impl Consumer {
    /// What it is doing now.
    pub fn status(&self) -> ConsumerStatus {
        self.shared.board.status()
    }

    /// Asks it to stop: reading ends, sinks get the drain timeout to confirm what they hold,
    /// checkpoints are written and ownership is released.
    pub fn stop(&self) {
        self.shared.stop.cancel();
    }

    /// Waits until it has ended.
    pub async fn finished(&self) -> Result<(), Error> {
        let mut outcome = self.outcome.clone();
        let outcome = outcome.wait_for(Option::is_some).await.ok().and_then(|outcome| outcome.clone());
        outcome.unwrap_or_else(|| Err(Error::Retry("the consumer's task was cancelled".into())))
    }
}

impl Connector {
    /// Starts consuming `source` into `sink`. [`consume`](Self::consume) is the simpler way in.
    pub fn consumer(
        &self,
        source: Source,
        sink: Arc<dyn Sink>,
        options: ConsumeOptions,
    ) -> Result<Consumer, Error> {
        let (function, hub, scope) = self.resolve(&source)?;
        let (settings, runtime) = (hub.settings.receive, self.settings().runtime.clone());
        let receive = ReceiveOptions {
            group: scope.group.clone(),
            epoch: hub.settings.epoch().filter(|_| !options.peek),
            name: format!("hubcap-{}", uuid::Uuid::new_v4()),
            max_batch_size: settings.max_batch_size,
            max_wait: seconds(settings.max_wait_secs),
            prefetch: settings.prefetch,
            budget: self.0.budget.clone(),
        };
        let stall_after = 3 * seconds(settings.watchdog_secs) + sink.usual_delay();
        let budget_kib = (runtime.memory_budget_mb.clamp(1, 1 << 20) << 10) as usize;
        // Records that only wait for a slow sink gain nothing, so they get a third, unless it gathers more.
        let output_limit = (sink.window_bytes() >> 10).clamp(budget_kib / 3, budget_kib) as u32;
        let shared = Arc::new(Shared {
            connector: self.clone(),
            board: Board::new(&scope, &receive.name, function.tags, stall_after),
            start: function.start_position.as_deref().unwrap_or("earliest").parse()?,
            source: Arc::new(source),
            hub,
            scope,
            options,
            receive,
            sink,
            stop: CancellationToken::new(),
            drain_timeout: Duration::from_secs(runtime.drain_timeout_secs),
            hub_info: Mutex::default(),
            output_room: Arc::new(Semaphore::new(output_limit as usize)),
            output_limit,
            shaping_turns: Semaphore::new(self.policy().limits.instances.max(1) as usize),
        });
        self.0.lineage.samples.register(&shared.source);
        let (report, outcome) = watch::channel(None);
        let supervised = shared.clone();
        tokio::spawn(async move {
            let result = supervisor::run(&supervised).await;
            supervised.board.end(result.as_ref().err());
            report.send_replace(Some(result));
        });
        Ok(Consumer { _stop_on_drop: Arc::new(shared.stop.clone().drop_guard()), shared, outcome })
    }

    /// The hub that `source` reads, and whose checkpoints it uses.
    pub fn scope(&self, source: &Source) -> Result<(Arc<Hub>, Scope), Error> {
        self.resolve(source).map(|(_, hub, scope)| (hub, scope))
    }

    /// Whether the environment enables the function behind `source`.
    pub fn is_enabled(&self, source: &Source) -> bool {
        let version = self.version();
        source.function(&version.settings).and_then(|name| self.enabled(&version, name)).is_ok()
    }

    fn resolve(&self, source: &Source) -> Result<(Consume, Arc<Hub>, Scope), Error> {
        let version = self.version();
        let name = source.function(&version.settings)?;
        let (Function::Consume(function), label) = self.enabled(&version, name)? else {
            return Err(Error::Invalid(format!("function '{name}' is not of type consume")));
        };
        let hub = self.hub(label)?;
        let scope = Scope {
            host: hub.client.options().namespace.host.clone(),
            hub: hub.client.options().hub.clone(),
            group: hub.settings.group(function.consumer_group.as_deref()).to_owned(),
            pipeline: source.name().to_owned(),
        };
        Ok((function.clone(), hub, scope))
    }
}

/// The connector checks ranges, and it may be anyone's.
fn seconds(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(seconds.clamp(0.0, 86_400.0)).unwrap_or_default()
}

fn period(secs: f64) -> Duration {
    seconds(secs).max(Duration::from_millis(10))
}
