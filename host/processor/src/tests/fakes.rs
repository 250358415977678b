use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use hubcap_amqp::{code, write};
use hubcap_client::{ErrorKind, EventBatch, HubInfo, PartitionInfo, Position};
use hubcap_error::{Error, Reason};
use hubcap_net::Backoff;
use hubcap_records::Records;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Commit, Delivery, Destination, DestinationMap, Destinations, EventReceiver, EventSource, Output,
    Rejection, Shaped, Shaper, Stream, Transform, Writer,
};

const BATCH_EVENTS: i64 = 10;

#[derive(Clone)]
pub struct FakeHub(pub watch::Sender<HubState>);

#[derive(Default)]
pub struct HubState {
    /// How many events each partition holds.
    lengths: Vec<i64>,
    /// The link that holds each partition.
    readers: Vec<usize>,
    pub attaches: usize,
    /// It answers nothing.
    pub is_frozen: bool,
    pub error: Option<hubcap_client::Error>,
}

impl FakeHub {
    pub fn new(partitions: usize) -> Self {
        Self(watch::Sender::new(HubState {
            lengths: vec![0; partitions],
            readers: vec![0; partitions],
            ..HubState::default()
        }))
    }

    /// Adds `count` events to every partition.
    pub fn append(&self, count: i64) {
        self.0.send_modify(|hub| hub.lengths.iter_mut().for_each(|length| *length += count));
    }

    pub fn attaches(&self) -> usize {
        self.0.borrow().attaches
    }

    async fn answer<T>(
        &self,
        is_ready: impl Fn(&HubState) -> bool,
        read: impl FnOnce(&HubState) -> T,
    ) -> Result<T, hubcap_client::Error> {
        let mut changes = self.0.subscribe();
        let hub = changes.wait_for(|hub| !hub.is_frozen && is_ready(hub)).await.unwrap();
        hub.error.clone().map_or_else(|| Ok(read(&hub)), Err)
    }
}

#[async_trait]
impl EventSource for FakeHub {
    async fn hub_info(&self) -> Result<HubInfo, hubcap_client::Error> {
        let ids = |hub: &HubState| (0..hub.lengths.len()).map(|id| id.to_string()).collect();
        Ok(HubInfo {
            name: "readings".into(),
            created_at: Some(1),
            partition_ids: self.answer(|_| true, ids).await?,
        })
    }

    async fn partition_info(&self, id: &str) -> Result<PartitionInfo, hubcap_client::Error> {
        let last = self.answer(|_| true, |hub| hub.lengths[id.parse::<usize>().unwrap()] - 1).await?;
        Ok(PartitionInfo {
            id: id.into(),
            is_empty: last < 0,
            beginning_sequence_number: 0,
            last_sequence_number: last,
            last_epoch: None,
            last_offset: last.to_string(),
            last_enqueued_time: None,
        })
    }

    async fn receiver(
        &self,
        id: &str,
        from: &Position,
        _: bool,
    ) -> Result<Box<dyn EventReceiver>, hubcap_client::Error> {
        let (partition, link) =
            (id.parse::<usize>().unwrap(), self.answer(|_| true, |hub| hub.attaches + 1).await?);
        self.0.send_modify(|hub| (hub.attaches, hub.readers[partition]) = (link, link));
        let next = if let Position::AfterSequence(last) = from { last + 1 } else { 0 };
        Ok(Box::new(FakeReceiver { hub: self.clone(), partition, link, next }))
    }

    fn backoff(&self) -> Backoff {
        Backoff::new(Duration::from_millis(100), Duration::from_secs(1))
    }

    fn may_retry(&self, error: &hubcap_client::Error, _: &Backoff) -> bool {
        error.is_retryable()
    }

    async fn wait_to_retry(&self, _: &hubcap_client::Error, backoff: &mut Backoff) {
        tokio::time::sleep(backoff.next_delay()).await;
    }
}

struct FakeReceiver {
    hub: FakeHub,
    partition: usize,
    link: usize,
    next: i64,
}

#[async_trait]
impl EventReceiver for FakeReceiver {
    async fn next_batch(&mut self) -> Result<EventBatch, hubcap_client::Error> {
        let length =
            |hub: &HubState| (hub.readers[self.partition] == self.link).then(|| hub.lengths[self.partition]);
        let length =
            self.hub.answer(|hub| length(hub).is_none_or(|length| length > self.next), length).await?;
        let length =
            length.ok_or_else(|| hubcap_client::Error::new(ErrorKind::Stolen, "another reader has it"))?;
        let numbers = self.next..length.min(self.next + BATCH_EVENTS);
        self.next = numbers.end;
        let mut message = Vec::new();
        write::descriptor(&mut message, code::DATA);
        write::binary(&mut message, b"{}");
        let mut batch = EventBatch::from_messages(numbers.clone().map(|_| message.as_slice()));
        batch.rows_mut().iter_mut().zip(numbers).for_each(|(row, number)| row.set_sequence_number(number));
        Ok(batch)
    }

    fn frames_received(&self) -> u32 {
        self.next as u32
    }

    fn is_backed_up(&self) -> bool {
        false
    }

    fn drain(&self) {}

    fn is_drained(&self) -> bool {
        false
    }

    async fn close(self: Box<Self>) {}
}

/// A transform, and the destinations that change with it.
#[derive(Clone, Default)]
pub struct FakeVersions {
    version: Arc<Mutex<Version>>,
    changes: watch::Sender<()>,
}

#[derive(Clone, Default)]
pub struct Version {
    pub destinations: DestinationMap,
    /// Sequence numbers.
    pub drops: Vec<i64>,
    pub rejects: Vec<i64>,
    pub never_commits: bool,
    /// A destination that no route leads to.
    pub bypassed: Option<&'static str>,
    /// For the partition with this id.
    pub error: Option<(&'static str, Error)>,
    /// Each takes 8 bytes. An event makes one more than this.
    pub extra_records: usize,
}

impl Version {
    pub fn set(&mut self, name: &str, destination: &FakeDestination) {
        self.destinations.insert(name.into(), Arc::new(destination.clone()));
    }
}

impl FakeVersions {
    /// As a swap or reload does.
    pub fn change(&self, change: impl FnOnce(&mut Version)) {
        self.edit(change);
        self.changes.send_replace(());
    }

    /// With no new version.
    pub fn edit(&self, change: impl FnOnce(&mut Version)) {
        change(&mut self.version.lock());
    }
}

impl Destinations for FakeVersions {
    fn current(&self) -> DestinationMap {
        self.version.lock().destinations.clone()
    }
}

impl Transform for FakeVersions {
    fn shaper(&self, partition: &str) -> Box<dyn Shaper> {
        Box::new((self.clone(), partition.to_owned()))
    }

    fn changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }
}

#[async_trait]
impl Shaper for (FakeVersions, String) {
    async fn shape(&mut self, events: &EventBatch, range: Range<usize>) -> Result<Shaped, Error> {
        let version = self.0.version.lock().clone();
        if let Some((_, error)) = version.error.filter(|(partition, _)| *partition == self.1) {
            return Err(error);
        }
        let is_in =
            |numbers: &[i64], index: usize| numbers.contains(&events.get(index).unwrap().sequence_number());
        let kept =
            range.clone().filter(|index| !is_in(&version.drops, *index) && !is_in(&version.rejects, *index));
        let records =
            Records::empty_for(kept.flat_map(|index| vec![index as u32; 1 + version.extra_records]));
        let rejection = |index| Rejection {
            index,
            destination: None,
            failed: None,
            reason: Reason::new("rejected", None),
        };
        Ok(Shaped {
            outputs: version
                .destinations
                .keys()
                .filter(|name| !records.is_empty() && version.bypassed != Some(name.as_str()))
                .map(|name| Output::new(name, records.clone()))
                .collect(),
            rejections: range
                .clone()
                .filter(|index| is_in(&version.rejects, *index))
                .map(rejection)
                .collect(),
            commit: range.clone().last().filter(|_| !version.never_commits),
            range,
            ..Shaped::default()
        })
    }
}

#[derive(Clone, Default)]
pub struct FakeDestination(pub Arc<Mutex<DestinationState>>);

#[derive(Default)]
pub struct DestinationState {
    is_holding: bool,
    pub is_flushed: bool,
    pub held: Vec<(Stream, Delivery)>,
    /// While this is set, deliveries are deferred to it. With their sequence numbers.
    commit: Option<(Commit, Vec<i64>)>,
    /// Partitions and sequence numbers.
    accepted: Vec<(String, i64)>,
}

impl FakeDestination {
    /// From now on it confirms nothing by itself.
    pub fn hold(&self) {
        self.0.lock().is_holding = true;
    }

    /// Confirms what it holds, and all that follows.
    pub fn release(&self) {
        self.0.lock().is_holding = false;
        while !self.0.lock().held.is_empty() {
            self.confirm(0);
        }
    }

    /// Confirms one of the deliveries that it holds, unless that was withdrawn.
    pub fn confirm(&self, held: usize) {
        let mut state = self.0.lock();
        let (stream, Delivery { events, ack, .. }) = state.held.remove(held);
        let mut numbers: Vec<_> = ack
            .output()
            .iter()
            .flat_map(|output| output.records.iter())
            .map(|(index, _)| events.get(index).unwrap().sequence_number())
            .collect();
        numbers.dedup();
        state.accepted.extend(numbers.into_iter().map(|number| (stream.context.partition.clone(), number)));
        ack.confirm();
    }

    /// From now on it streams one partition's records out, and commits only when it is told to.
    pub fn defer(&self) {
        self.0.lock().commit = Some(Default::default());
    }

    /// Confirms what was streamed out, or gives it up.
    pub fn commit(&self, succeeds: bool) {
        let mut state = self.0.lock();
        let (commit, numbers) = state.commit.replace(Default::default()).unwrap();
        if succeeds {
            state.accepted.extend(numbers.into_iter().map(|number| ("0".to_owned(), number)));
            commit.confirm();
        }
    }

    pub fn fail(&self, error: &Error) {
        self.0.lock().held.iter().for_each(|(stream, _)| stream.failed(error));
    }

    pub fn accepted(&self, partition: usize) -> Vec<i64> {
        let state = self.0.lock();
        state
            .accepted
            .iter()
            .filter(|(id, _)| *id == partition.to_string())
            .map(|(_, number)| *number)
            .collect()
    }

    pub fn held_bytes(&self) -> usize {
        self.0
            .lock()
            .held
            .iter()
            .filter_map(|(_, delivery)| delivery.ack.output())
            .map(|output| output.records.weight())
            .sum()
    }
}

impl Destination for FakeDestination {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new((self.clone(), stream))
    }
}

impl Writer for (FakeDestination, Stream) {
    fn flush(&mut self) {
        self.0.0.lock().is_flushed = true;
    }

    fn write(&mut self, delivery: Delivery) {
        if let Some((commit, numbers)) = &mut self.0.0.lock().commit {
            let number = |(index, _)| delivery.events.get(index).unwrap().sequence_number();
            numbers.extend(delivery.output.records.iter().map(number));
            numbers.dedup();
            return delivery.ack.defer(commit);
        }
        self.0.0.lock().held.push((self.1.clone(), delivery));
        if !self.0.0.lock().is_holding {
            self.0.release();
        }
    }
}
