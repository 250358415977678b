//! Decides which partitions this instance reads, by Microsoft's ownership protocol.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use hubcap_client::PartitionInfo;

use hubcap_store::{Ownership, Store, balance};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::consumer::Shared;
use crate::health::{Part, PartitionHealth, PartitionState};
use crate::lease::Lease;
use crate::partition::{End, Task};
use crate::progress::Progress;
use crate::start::pin_latest;
use crate::{ConsumerParts, StartPosition, monitor, period};
use hubcap_error::Error;
use hubcap_net::BadEndpoint;

const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);
/// One eviction is a handover. More, with the store still naming this instance, are a reader from outside.
const EVICTIONS_BEFORE_GIVING_UP: u32 = 3;

pub(crate) async fn run(shared: &Arc<Shared>) -> Result<(), Error> {
    let Some(supervisor) = shared.stop.run_until_cancelled(Supervisor::new(shared)).await else {
        return Ok(());
    };
    let (mut supervisor, grew) = (supervisor?, Notify::new());
    tokio::select! {
        () = supervisor.supervise(&grew) => {}
        never = monitor::run(shared, &grew) => match never {},
    }
    if !matches!(tokio::time::timeout(RELEASE_TIMEOUT, supervisor.release()).await, Ok(Ok(()))) {
        tracing::warn!("ownership could not be released, and will expire by itself");
    }
    supervisor.failure.or_else(|| expired_range(shared)).map_or(Ok(()), Err)
}

fn expired_range(shared: &Shared) -> Option<Error> {
    let (partitions, hub) =
        (Vec::from_iter(shared.incomplete.lock().clone()).join(", "), &shared.parts.scope.hub);
    (!partitions.is_empty()).then(|| {
        Error::refused(format!(
            "part of the range may have expired from these partitions of hub '{hub}': {partitions}. What they still \
             hold was delivered"
        ))
    })
}

/// Repeats one step of the start. A permanent error is a mistake in the settings, and ends the consumer.
async fn starting<T, F>(shared: &Shared, part: Part, attempt: impl Fn() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Error>>,
{
    let (tracker, mut backoff) = (shared.registry.general.tracker(&part), shared.parts.source.backoff());
    let options = &shared.parts.options;
    loop {
        tracker.start_waiting();
        let error = match attempt().await {
            Ok(value) => {
                tracker.succeeded();
                return Ok(value);
            }
            Err(error) => error,
        };
        let may_be_fixed =
            !options.until_end && (options.keeps_trying || error.find::<BadEndpoint>().is_some());
        if options.peek || !(error.is_retryable() || may_be_fixed) {
            return Err(error);
        }
        tracker.failed(&error);
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

type Ends = HashMap<String, Option<i64>>;

async fn look_at(shared: &Shared, ids: &[&String]) -> Result<Vec<PartitionInfo>, Error> {
    let look =
        || async { Ok(try_join_all(ids.iter().map(|id| shared.parts.source.partition_info(id))).await?) };
    starting(shared, Part::Hub, look).await
}

/// A partition finds its own end as it starts to read, unless another instance may be the one that reads it.
async fn find_ends(shared: &Shared, store: &dyn Store, ids: &[String]) -> Result<Ends, Error> {
    if !store.is_shared() {
        return Ok(ids.iter().map(|id| (id.clone(), None)).collect());
    }
    let partitions = look_at(shared, &Vec::from_iter(ids)).await?;
    let stored = starting(shared, Part::Store, || store.checkpoints()).await?;
    // A checkpoint still has to be held against the hub.
    let has_work = |partition: &PartitionInfo| {
        stored.contains_key(&partition.id) || shared.parts.start.finds_events_in(partition)
    };
    let end = |partition: PartitionInfo| (partition.id, Some(partition.last_sequence_number));
    Ok(partitions.into_iter().filter(has_work).map(end).collect())
}

struct Supervisor {
    shared: Arc<Shared>,
    store: Arc<dyn Store>,
    dead_letters: Arc<dyn Store>,
    tasks: JoinSet<(String, End)>,
    leases: HashMap<String, Arc<Lease>>,
    /// How often each partition's link was taken since this instance came to own it.
    evictions: HashMap<String, u32>,
    /// With `until_end`: each partition that has not reached its end, and that end if it is known.
    ends: Option<Ends>,
    /// The partitions whose checkpoint this start made of `latest`, until they are first read.
    pinned: Vec<String>,
    hub_created_at: Option<i64>,
    hub_known_since: Instant,
    any_attached: Arc<AtomicBool>,
    failure: Option<Error>,
    random: fastrand::Rng,
}

impl Supervisor {
    async fn new(shared: &Arc<Shared>) -> Result<Self, Error> {
        let ConsumerParts { source, scope, options, start, .. } = &shared.parts;
        let hub_known_since = Instant::now();
        let ask =
            || async { Ok(tokio::try_join!(shared.hub_info(hub_known_since), source.prepare().map(Ok))?.0) };
        let mut info = starting(shared, Part::Hub, ask).await?;
        if let Some(id) = options.partitions.iter().find(|id| !info.partition_ids.contains(id)) {
            let known = info.partition_ids.join(", ");
            return Err(Error::refused(format!(
                "hub '{}' has no partition '{id}'; it has {known}",
                scope.hub
            )));
        }
        info.partition_ids.retain(|id| options.partitions.is_empty() || options.partitions.contains(id));
        let store = starting(shared, Part::Store, || shared.parts.store.open(&info)).await?;
        let dead_letters = starting(shared, Part::Store, || shared.parts.store.open_dead_letters()).await?;
        let mut pinned = Vec::new();
        if *start == StartPosition::Latest {
            let stored = starting(shared, Part::Store, || store.checkpoints()).await?;
            let partitions =
                look_at(shared, &start.partitions_to_position(&info.partition_ids, &stored)).await?;
            pinned = starting(shared, Part::Store, || pin_latest(&*store, &info, &partitions)).await?;
        }
        let ends = match options.until_end {
            true => Some(find_ends(shared, &*store, &info.partition_ids).await?),
            false => None,
        };
        shared.registry.learn(&info.partition_ids);
        Ok(Self {
            shared: shared.clone(),
            dead_letters: dead_letters.unwrap_or_else(|| store.clone()),
            store,
            tasks: JoinSet::new(),
            leases: HashMap::new(),
            evictions: HashMap::new(),
            ends,
            pinned,
            hub_created_at: info.created_at,
            hub_known_since,
            any_attached: Arc::default(),
            failure: None,
            random: fastrand::Rng::new(),
        })
    }

    async fn supervise(&mut self, grew: &Notify) {
        let shared = self.shared.clone();
        let settings = &shared.parts.checkpoint;
        let mut rounds = tokio::time::interval(period(settings.balance_interval_secs));
        rounds.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let is_finished = self.ends.as_ref().is_some_and(HashMap::is_empty);
            if self.tasks.is_empty() && (is_finished || shared.stop.is_cancelled()) {
                return;
            }
            tokio::select! {
                biased;
                Some(ended) = self.tasks.join_next() => match ended {
                    Ok((id, end)) => self.on_end(&id, end),
                    Err(error) => self.fail(Error::refused(format!("a partition's task failed: {error}"))),
                },
                () = shared.stop.cancelled(), if self.tasks.is_empty() => {}
                () = grew.notified() => rounds.reset_immediately(),
                _ = rounds.tick() => {
                    let round = tokio::time::timeout(period(settings.ownership_expiry_secs / 2.0), self.round());
                    let tracker = shared.registry.general.tracker(&Part::Store);
                    tracker.start_waiting();
                    match round.await.unwrap_or_else(|_| Err(Error::retry("it did not answer in time"))) {
                        Ok(()) => tracker.succeeded(),
                        Err(error @ Error::Refused(_)) if shared.is_one_off() => self.fail(error),
                        Err(error) => {
                            // A store that is not shared gives leases no deadline, so they cannot lapse by themselves.
                            if !error.is_retryable() && !self.store.is_shared() {
                                self.leases.values().for_each(|lease| lease.revoke());
                            }
                            tracker.failed(&error);
                        }
                    }
                    shared.registry.general.totals().storage_requests = self.store.requests();
                    shared.registry.set_ready();
                    self.hub_known_since = Instant::now();
                }
            }
        }
    }

    fn on_end(&mut self, id: &str, end: End) {
        self.leases.remove(id);
        let shared = self.shared.clone();
        let ConsumerParts { options, scope, .. } = &shared.parts;
        match end {
            End::Finished => drop(self.ends.as_mut().map(|ends| ends.remove(id))),
            End::Failed(error) => self.fail(error),
            End::Stolen(error) if options.is_detached() => self.fail(Error::refused(format!(
                "a pipeline holds consumer group '{}' exclusively; {}read with another group (--group): {error}",
                options.group(&scope.group),
                if options.peek { "use `hubcap tap` to watch it, or " } else { "" }
            ))),
            End::Stolen(error) => self.on_eviction(id, error),
            End::Lost => self.log_departure(id),
            End::Stopped | End::Again | End::Paused(_) => {}
        }
    }

    fn on_eviction(&mut self, id: &str, error: hubcap_client::Error) {
        let times = *self.evictions.entry(id.to_owned()).and_modify(|times| *times += 1).or_insert(1);
        let is_shared = self.store.is_shared();
        if is_shared && times == 1 {
            self.log_departure(id);
        } else if self.shared.parts.options.until_end && (!is_shared || times >= EVICTIONS_BEFORE_GIVING_UP) {
            self.fail(error.into());
        } else if let Some(health) = self.shared.registry.partitions().iter().find(|health| health.id() == id)
        {
            health.tracker(&Part::Link).report(&error, PartitionState::Retrying);
        }
    }

    fn log_departure(&self, id: &str) {
        let scope = &self.shared.parts.scope;
        tracing::info!(
            pipeline = scope.pipeline,
            partition = id,
            event_hub = scope.hub,
            "the partition has left this instance"
        );
    }

    fn fail(&mut self, error: Error) {
        self.failure.get_or_insert(error);
        self.shared.stop.cancel();
    }

    /// Renews what is ours, takes our share, and reads what we hold.
    async fn round(&mut self) -> Result<(), Error> {
        let (shared, store) = (self.shared.clone(), self.store.clone());
        let (me, partitions) = (shared.parts.owner_id.as_str(), shared.registry.partitions());
        let expiry = period(shared.parts.checkpoint.ownership_expiry_secs);
        let ids: Vec<String> = partitions.iter().map(|health| health.id().to_owned()).collect();
        let (began, records) = (Instant::now(), store.ownership().await?);
        let records: HashMap<&str, &Ownership> =
            records.iter().map(|record| (record.partition.as_str(), record)).collect();
        let is_mine = |id: &str| records.get(id).is_some_and(|record| record.owner == me);
        let mut wanted = match store.is_shared() {
            true => {
                let records: Vec<Ownership> = records.values().copied().cloned().collect();
                balance::plan(me, &ids, &records, SystemTime::now(), expiry, &mut self.random)
            }
            false => ids,
        };
        wanted.retain(|id| !shared.stop.is_cancelled() || self.leases.contains_key(id));
        // Each instance has its own ends, so two that kept their finished partitions could wait for each other.
        let awaited = self.ends.clone().filter(|_| store.is_shared() && self.tasks.is_empty());
        let is_given_up = |id: &String| awaited.as_ref().is_some_and(|ends| !ends.contains_key(id));
        wanted.retain(|id| !is_given_up(id));

        let claims = wanted.iter().map(|id| async {
            if !store.is_shared() && is_mine(id) {
                return Ok(true);
            }
            let etag = records.get(id.as_str()).and_then(|record| record.etag.as_deref());
            store.claim(id, me, etag).await.map(|claimed| claimed.is_some())
        });
        let mut claims: HashMap<&str, _> =
            wanted.iter().map(String::as_str).zip(join_all(claims).await).collect();
        let mut outcome = Ok(());
        for health in &partitions {
            let id = health.id();
            let active = records.get(id).filter(|record| record.is_active(SystemTime::now(), expiry));
            health.position().owner = active.map(|record| record.owner.clone());
            match claims.remove(id) {
                Some(Ok(true)) => self.hold(id, health, store.is_shared().then(|| began + expiry)),
                // The lease stands until its own deadline.
                Some(Err(error)) => outcome = Err(error),
                Some(Ok(false)) | None => self.let_go(id, health),
            }
        }
        let finished = |record: &&Ownership| record.owner == me && is_given_up(&record.partition);
        outcome = self.release_all(records.values().copied().filter(finished).collect()).await.and(outcome);
        self.notice_ends_reached_elsewhere().await.and(outcome)
    }

    fn let_go(&mut self, id: &str, health: &PartitionHealth) {
        self.evictions.remove(id);
        self.leases.get(id).map_or_else(|| health.clear(None), |lease| lease.revoke());
    }

    fn hold(&mut self, id: &str, health: &PartitionHealth, deadline: Option<Instant>) {
        health.position().owner = Some(self.shared.parts.owner_id.clone());
        if let Some(lease) = self.leases.get(id) {
            return lease.extend(deadline);
        }
        let end = match &self.ends {
            Some(ends) if !ends.contains_key(id) => return,
            ends => ends.as_ref().and_then(|ends| *ends.get(id)?),
        };
        let lease = Arc::<Lease>::default();
        lease.extend(deadline);
        self.leases.insert(id.to_owned(), lease.clone());
        let (store, partition, health) = (self.store.clone(), id.to_owned(), health.clone());
        let task = Task {
            shared: self.shared.clone(),
            progress: Progress { store, partition, health, lease, marks: Default::default() },
            dead_letters: self.dead_letters.clone(),
            end: watch::Sender::new(end),
            is_newly_pinned: self.pinned.extract_if(.., |pinned| pinned == id).count() > 0,
            hub_known_since: self.hub_known_since,
            any_attached: self.any_attached.clone(),
        };
        self.tasks.spawn(async move {
            let end = task.run().await;
            (task.progress.partition, end)
        });
    }

    async fn notice_ends_reached_elsewhere(&mut self) -> Result<(), Error> {
        let Some(ends) = self.ends.as_mut().filter(|_| self.store.is_shared()) else { return Ok(()) };
        let stored = self.store.checkpoints().await?;
        let reached = |id: &String, end: Option<i64>| {
            stored.get(id).is_some_and(|checkpoint| {
                !checkpoint.predates(self.hub_created_at) && checkpoint.sequence_number >= end
            })
        };
        ends.retain(|id, end| self.leases.contains_key(id) || !reached(id, *end));
        Ok(())
    }

    async fn release(&self) -> Result<(), Error> {
        let records = self.store.ownership().await?;
        self.release_all(records.iter().filter(|record| record.owner == self.shared.parts.owner_id).collect())
            .await
    }

    async fn release_all(&self, records: Vec<&Ownership>) -> Result<(), Error> {
        let releases =
            records.iter().map(|record| self.store.claim(&record.partition, "", record.etag.as_deref()));
        join_all(releases).await.into_iter().try_for_each(|released| released.map(drop))
    }
}
