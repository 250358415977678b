//! What a consumer is doing, for people and for monitoring.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hubcap_client::PartitionInfo;
use hubcap_store::Scope;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

/// How often the same trouble is logged again while it lasts.
const REMINDER: Duration = Duration::from_secs(30);

/// A consumer at one moment.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConsumerStatus {
    /// The pipeline or function.
    pub name: String,
    /// The hub.
    pub event_hub: String,
    /// The consumer group.
    pub consumer_group: String,
    /// The function's tags.
    pub tags: Vec<String>,
    /// This instance's name in ownership records.
    pub owner_id: String,
    /// Whether it has reached the hub and the store, and has not ended.
    pub ready: bool,
    /// False if it has failed, if a fault has lasted, or if a partition is stalled or paused.
    pub healthy: bool,
    /// A present fault that is no one partition's.
    pub error: Option<String>,
    /// Every partition of the hub.
    pub partitions: Vec<PartitionStatus>,
    /// Counts since it started.
    pub totals: Totals,
}

/// A partition at one moment. Position and lag are known only where this instance owns it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PartitionStatus {
    /// Its id.
    pub id: String,
    /// The instance that holds it.
    pub owner: Option<String>,
    /// How it is doing.
    pub state: PartitionState,
    /// The last event that every destination has confirmed.
    pub sequence_number: Option<i64>,
    /// The last event that the stored checkpoint has passed.
    pub checkpoint: Option<i64>,
    /// Events in the hub beyond the confirmed one.
    pub lag_events: Option<u64>,
    /// How long the oldest of those has waited.
    pub lag_seconds: Option<f64>,
    /// Events confirmed per second, lately.
    pub events_per_second: f64,
    /// The present fault, or else the last one.
    pub last_error: Option<String>,
}

/// How a partition is doing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PartitionState {
    /// This instance does not read it.
    #[default]
    Unowned,
    /// It is being read, or is quiet.
    Running,
    /// Something failed a moment ago and is being tried again.
    Retrying,
    /// It has made no progress for a while, and is still trying.
    Stalled,
    /// It needs a person: a credential, or a connector that works.
    Paused,
}

/// Counts since a consumer started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Totals {
    /// Events read from the hub.
    pub events_in: u64,
    /// Their encoded size.
    pub bytes_in: u64,
    /// Events whose records every destination has confirmed.
    pub events_done: u64,
    /// Records confirmed, counted once for each destination.
    pub records_out: u64,
    /// Their size.
    pub bytes_out: u64,
    /// Events that a filter dropped.
    pub dropped: u64,
    /// Dead letters.
    pub dead_letters: u64,
    /// Bodies that `repair_json` mended.
    pub repaired: u64,
    /// Events that retention removed before they were read.
    pub expired: u64,
    /// Failed attempts to read, deliver or store.
    pub retries: u64,
    /// Checkpoints written.
    pub checkpoints: u64,
    /// Requests to Azure Storage.
    pub storage_requests: u64,
}

/// Where the parts of one partition's stream say how they are doing. Clones share it.
#[derive(Clone, Default)]
pub struct Health(Arc<Cell>);

#[derive(Default)]
struct Cell {
    pipeline: String,
    partition: String,
    live: Mutex<Live>,
    observed: watch::Sender<Option<PartitionInfo>>,
    totals: Arc<Mutex<Totals>>,
    paused: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Live {
    pub owner: Option<String>,
    pub is_read_here: bool,
    pub done: Option<i64>,
    pub checkpoint: Option<i64>,
    /// When the oldest unconfirmed event was enqueued, and since when its confirmation is awaited.
    pub awaited: Option<(i64, Instant)>,
    /// When, by the hub's clock, the first event beyond `done` is known to have existed.
    pub behind_since: Option<i64>,
    pub events_done: u64,
    pub events_per_second: f64,
    troubles: BTreeMap<String, Trouble>,
    last_error: Option<String>,
}

struct Trouble {
    message: String,
    state: PartitionState,
    since: Instant,
    logged_at: Instant,
}

impl Health {
    /// An attempt by `who` failed, and will be made again.
    pub fn failing(&self, who: &str, message: impl ToString) {
        self.totals().retries += 1;
        self.report(who, message.to_string(), PartitionState::Retrying);
    }

    /// `who` cannot go on until a person acts, as with a bad credential.
    pub fn paused(&self, who: &str, message: impl ToString) {
        self.report(who, message.to_string(), PartitionState::Paused);
        self.0.paused.notify_one();
    }

    /// `who` is working again. It is cheap to call when nothing was wrong.
    pub fn recovered(&self, who: &str) {
        if self.live().troubles.remove(who).is_some() {
            tracing::info!(pipeline = self.0.pipeline, partition = self.0.partition, "{who}: recovered");
        }
    }

    /// The last event that is done with, as is every event before it: confirmed, dropped or stored as a dead letter.
    pub fn confirmed(&self) -> Option<i64> {
        self.live().done
    }

    /// Waits until some part has paused, and says why.
    pub async fn until_paused(&self) -> String {
        loop {
            match self.pause_reason() {
                Some(reason) => return reason,
                None => self.0.paused.notified().await,
            }
        }
    }

    pub(super) fn stalled(&self, who: &str, message: String) {
        self.report(who, message, PartitionState::Stalled);
    }

    pub(super) fn live(&self) -> MutexGuard<'_, Live> {
        self.0.live.lock()
    }

    pub(super) fn totals(&self) -> MutexGuard<'_, Totals> {
        self.0.totals.lock()
    }

    pub(super) fn observed(&self) -> &watch::Sender<Option<PartitionInfo>> {
        &self.0.observed
    }

    pub(super) fn forget_troubles(&self) {
        self.forget_troubles_but(None);
    }

    pub(super) fn forget_troubles_but(&self, kept: Option<&str>) {
        let mut live = self.live();
        live.troubles.retain(|who, _| Some(who.as_str()) == kept);
        live.awaited = None;
    }

    fn pause_reason(&self) -> Option<String> {
        let live = self.live();
        live.troubles
            .values()
            .find(|trouble| trouble.state == PartitionState::Paused)
            .map(|t| t.message.clone())
    }

    fn report(&self, who: &str, message: String, state: PartitionState) {
        let (message, now) = (format!("{who}: {message}"), Instant::now());
        let mut live = self.live();
        let known = live.troubles.get(who);
        let since = known.map_or(now, |known| known.since);
        let quiet = known.filter(|known| known.state == state && now - known.logged_at < REMINDER);
        let logged_at = quiet.map_or(now, |known| known.logged_at);
        if quiet.is_none() {
            let (pipeline, partition) = (&self.0.pipeline, &self.0.partition);
            match state {
                PartitionState::Retrying => tracing::warn!(pipeline, partition, "{message}; trying again"),
                PartitionState::Paused => tracing::error!(pipeline, partition, "paused: {message}"),
                _ => tracing::error!(pipeline, partition, "stalled: {message}"),
            }
        }
        live.last_error = Some(message.clone());
        live.troubles.insert(who.to_owned(), Trouble { message, state, since, logged_at });
    }

    /// The worst present trouble.
    fn state(&self, stall_after: Duration) -> (PartitionState, Option<String>) {
        let live = self.live();
        let judge = |trouble: &Trouble| match trouble.state {
            PartitionState::Retrying if trouble.since.elapsed() >= stall_after => PartitionState::Stalled,
            state => state,
        };
        let worst = live.troubles.values().max_by_key(|trouble| judge(trouble) as u8);
        let waited = live.awaited.map(|(_, since)| since.elapsed()).filter(|waited| *waited >= stall_after);
        match (worst, waited) {
            (Some(trouble), _) => (judge(trouble), Some(trouble.message.clone())),
            (None, Some(waited)) => {
                (PartitionState::Stalled, Some(format!("no confirmation for {} seconds", waited.as_secs())))
            }
            (None, None) if live.is_read_here => (PartitionState::Running, live.last_error.clone()),
            (None, None) => (PartitionState::Unowned, live.last_error.clone()),
        }
    }

    fn status(&self, stall_after: Duration) -> PartitionStatus {
        let (state, last_error) = self.state(stall_after);
        let observed = self.0.observed.borrow().clone();
        let live = self.live();
        let lag_events = observed.as_ref().filter(|_| live.is_read_here).map(|hub| {
            let before_first = super::start::first_available(hub) - 1;
            hub.last_sequence_number.saturating_sub(live.done.unwrap_or(-1).max(before_first)).max(0) as u64
        });
        let oldest = live.awaited.map(|(enqueued, _)| enqueued).or(live.behind_since);
        let age =
            oldest.map_or(0, |oldest| jiff::Timestamp::now().as_millisecond().saturating_sub(oldest).max(0));
        PartitionStatus {
            id: self.0.partition.clone(),
            owner: live.owner.clone(),
            state,
            sequence_number: live.done,
            checkpoint: live.checkpoint,
            lag_events,
            lag_seconds: lag_events.map(|lag| if lag == 0 { 0.0 } else { age as f64 / 1000.0 }),
            events_per_second: live.events_per_second,
            last_error,
        }
    }
}

/// The health of a whole consumer.
pub(super) struct Board {
    /// For faults that are no one partition's.
    pub general: Health,
    about: Mutex<ConsumerStatus>,
    partitions: Mutex<Vec<Health>>,
    stall_after: Duration,
}

impl Board {
    pub fn new(scope: &Scope, owner_id: &str, tags: Vec<String>, stall_after: Duration) -> Self {
        let about = ConsumerStatus {
            name: scope.pipeline.clone(),
            event_hub: scope.hub.clone(),
            consumer_group: scope.group.clone(),
            tags,
            owner_id: owner_id.to_owned(),
            ..ConsumerStatus::default()
        };
        let general = Health(Arc::new(Cell {
            pipeline: scope.pipeline.clone(),
            partition: "*".into(),
            ..Cell::default()
        }));
        Self { general, about: about.into(), partitions: Mutex::default(), stall_after }
    }

    /// Adds the partitions that are new, and says whether there were any.
    pub fn learn(&self, ids: &[String]) -> bool {
        let mut partitions = self.partitions.lock();
        let known: std::collections::HashSet<String> =
            partitions.iter().map(|cell| cell.0.partition.clone()).collect();
        let Cell { pipeline, totals, .. } = &*self.general.0;
        let cell = |id: &String| Cell {
            pipeline: pipeline.clone(),
            partition: id.clone(),
            totals: totals.clone(),
            ..Cell::default()
        };
        partitions.extend(ids.iter().filter(|id| !known.contains(*id)).map(|id| Health(Arc::new(cell(id)))));
        partitions.len() > known.len()
    }

    pub fn partitions(&self) -> Vec<(String, Health)> {
        self.partitions.lock().iter().map(|cell| (cell.0.partition.clone(), cell.clone())).collect()
    }

    pub fn set_ready(&self) {
        self.about.lock().ready = true;
    }

    pub fn end(&self, error: Option<&crate::Error>) {
        let mut about = self.about.lock();
        (about.ready, about.error) = (false, error.map(ToString::to_string));
    }

    pub fn status(&self) -> ConsumerStatus {
        let mut status = self.about.lock().clone();
        let cells = self.partitions.lock().clone();
        status.partitions = cells.iter().map(|cell| cell.status(self.stall_after)).collect();
        status.totals = *self.general.totals();
        let (general, error) = self.general.state(self.stall_after);
        let mut states = status.partitions.iter().map(|partition| partition.state).chain([general]);
        let is_stuck = states.any(|state| matches!(state, PartitionState::Stalled | PartitionState::Paused));
        status.healthy = status.error.is_none() && !is_stuck;
        status.error = status.error.or(error.filter(|_| general != PartitionState::Unowned));
        status
    }
}
