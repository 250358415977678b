//! The pipeline run in this process, into a destination that confirms only what the test lets it.

use std::sync::{Arc, LazyLock};

use hubcap_host::processor::{Ack, Delivery, Destination, DestinationMap, Stream, Writer};
use hubcap_host::{
    Config, Connector, ConsumeOptions, Consumer, ConsumerStatus, Error, Host, PartitionStatus, Policy, Source,
};
use hubcap_testkit::{PATIENCE, eventually};
use parking_lot::Mutex;

use crate::rig::{RUNTIME, Rig, wait_until};

static HOST: LazyLock<Host> = LazyLock::new(|| Host::new().unwrap());

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    /// Confirms at once.
    Open,
    /// Holds every delivery.
    Shut,
}

struct State {
    gate: Gate,
    /// Partitions and sequence numbers.
    seen: Vec<(String, i64)>,
    held: Vec<Option<Ack>>,
}

struct Gated(Arc<Mutex<State>>, String);

impl Destination for Gated {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(Self(self.0.clone(), stream.context.partition))
    }
}

impl Writer for Gated {
    fn write(&mut self, Delivery { events, output, ack, .. }: Delivery) {
        let mut state = self.0.lock();
        state.seen.extend(
            output
                .records
                .iter()
                .map(|(index, _)| (self.1.clone(), events.get(index).unwrap().sequence_number())),
        );
        match state.gate {
            Gate::Open => ack.confirm(),
            Gate::Shut => state.held.push(Some(ack)),
        }
    }
}

pub struct Instance {
    consumer: Consumer,
    state: Arc<Mutex<State>>,
}

impl Rig {
    /// The configuration as it is now, with connections of its own.
    pub fn connector(&self) -> Connector {
        let config = Config::from_file(self.project.path("hubcap.toml")).unwrap();
        RUNTIME.block_on(HOST.load(config, Policy::trusted())).unwrap()
    }

    pub fn instance(&self, gate: Gate) -> Instance {
        self.instance_with(gate, ConsumeOptions::default())
    }

    pub fn instance_with(&self, gate: Gate, options: ConsumeOptions) -> Instance {
        let state = Arc::new(Mutex::new(State { gate, seen: Vec::new(), held: Vec::new() }));
        let (connector, gated) = (self.connector(), Arc::new(Gated(state.clone(), String::new())));
        let name = connector.settings().all_targets("archive")[0].to_owned();
        let destinations = Arc::new(DestinationMap::from([(name, gated as _)]));
        let start = async { connector.consumer(Source::Pipeline("archive".into()), destinations, options) };
        Instance { consumer: RUNTIME.block_on(start).unwrap(), state }
    }
}

impl Instance {
    /// The sequence numbers of one partition that reached the destination, confirmed or not.
    pub fn seen(&self, partition: usize) -> Vec<i64> {
        let (state, id) = (self.state.lock(), partition.to_string());
        state.seen.iter().filter(|(from, _)| *from == id).map(|(_, number)| *number).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, partition: usize, number: i64) {
        wait_until("an event to reach the destination", || self.seen(partition).contains(&number));
    }

    /// Confirms one held delivery, counted from the first that was held.
    pub fn confirm(&self, delivery: usize) {
        self.state.lock().held[delivery].take().unwrap().confirm();
    }

    pub fn abandon(&self, delivery: usize) {
        self.state.lock().held[delivery].take().unwrap();
    }

    pub fn shut_gate(&self) {
        self.state.lock().gate = Gate::Shut;
    }

    /// Confirms what is held, and all that follows.
    pub fn open_gate(&self) {
        let mut state = self.state.lock();
        state.gate = Gate::Open;
        state.held.drain(..).flatten().for_each(Ack::confirm);
    }

    pub fn status(&self) -> ConsumerStatus {
        self.consumer.status()
    }

    #[track_caller]
    pub fn wait_for_partition(
        &self,
        partition: usize,
        what: &str,
        is_wanted: impl Fn(&PartitionStatus) -> bool,
    ) -> PartitionStatus {
        eventually(what, || self.status().partitions.into_iter().nth(partition).filter(&is_wanted))
    }

    #[track_caller]
    pub fn wait_for_checkpoint(&self, partition: usize, number: i64) {
        self.wait_for_partition(partition, "the checkpoint", |status| status.checkpoint == Some(number));
    }

    pub fn finished(&self) -> Result<(), Error> {
        let finished = async { tokio::time::timeout(PATIENCE, self.consumer.finished()).await };
        RUNTIME.block_on(finished).expect("the consumer ends")
    }

    pub fn stop(&self) {
        self.consumer.stop();
        self.finished().unwrap();
    }
}
