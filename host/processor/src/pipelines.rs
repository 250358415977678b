//! The consumers of one configuration. A reload is a diff against those that run.

use futures_util::future::join_all;
use hubcap_error::Error;
use indexmap::IndexMap;
use tokio::sync::watch;

use crate::{Consumer, ConsumerStatus};

/// Consumers by name. One that fails does not stop the others.
///
/// A key `K` stands for whatever a consumer cannot change while it runs, such as its hub and group.
pub struct Pipelines<K>(watch::Sender<State<K>>);

struct State<K> {
    running: IndexMap<String, (K, Consumer)>,
    is_changing: bool,
    is_stopped: bool,
}

impl<K> Default for Pipelines<K> {
    fn default() -> Self {
        Self(watch::Sender::new(State { running: IndexMap::new(), is_changing: false, is_stopped: false }))
    }
}

impl<K: Clone + PartialEq> Pipelines<K> {
    /// Makes `wanted` the pipelines that run. The caller makes one change at a time.
    ///
    /// One whose key is unchanged keeps its links. The others stop reading before `activate` brings in the new version,
    /// and have drained before `start` begins any new one. If `activate` fails, those that ran before are started again.
    pub async fn change_to(
        &self,
        wanted: IndexMap<String, K>,
        activate: impl FnOnce() -> Result<(), Error>,
        start: impl Fn(&K) -> Result<Consumer, Error>,
    ) -> Result<(), Error> {
        self.0.send_modify(|state| state.is_changing = true);
        let mut kept = self.0.borrow().running.clone();
        let before = kept.iter().map(|(name, (key, _))| (name.clone(), key.clone())).collect();
        let is_outgoing = |name: &String, (key, consumer): &mut (K, Consumer)| {
            wanted.get(name) != Some(key) || consumer.has_failed()
        };
        let outgoing: Vec<_> = kept.extract_if(.., is_outgoing).map(|(_, (_, consumer))| consumer).collect();
        outgoing.iter().for_each(Consumer::stop);
        let mut outcome = activate();
        let wanted = if outcome.is_ok() { wanted } else { before };
        join_all(outgoing.iter().map(Consumer::finished)).await;
        self.0.send_modify(|state| {
            state.is_changing = false;
            if state.is_stopped {
                return;
            }
            state.running.clear();
            for (name, key) in wanted {
                match kept.swap_remove(&name).map_or_else(|| start(&key), |(_, consumer)| Ok(consumer)) {
                    Ok(consumer) => drop(state.running.insert(name, (key, consumer))),
                    Err(error) => outcome = Err(error),
                }
            }
        });
        outcome
    }

    /// What each is doing now.
    pub fn status(&self) -> Vec<ConsumerStatus> {
        self.consumers()
            .iter()
            .map(|(id, consumer)| ConsumerStatus { id: id.clone(), ..consumer.status() })
            .collect()
    }

    /// Asks each to drain and stop. None starts afterwards.
    pub fn stop(&self) {
        self.0.send_modify(|state| state.is_stopped = true);
        self.consumers().iter().for_each(|(_, consumer)| consumer.stop());
    }

    /// Waits until all have ended with no change under way, and gives the first failure.
    pub async fn finished(&self) -> Result<(), Error> {
        let mut changes = self.0.subscribe();
        loop {
            let is_steady = {
                let state = changes.borrow_and_update();
                !state.is_changing || state.is_stopped
            };
            let consumers = self.consumers();
            let finish = async |(name, consumer): &(String, Consumer)| {
                let outcome = consumer.finished().await;
                if let (Err(error), 2..) = (&outcome, consumers.len()) {
                    tracing::error!(pipeline = name, "the pipeline has stopped: {error}");
                }
                outcome
            };
            tokio::select! {
                biased;
                _ = changes.changed() => {}
                outcomes = join_all(consumers.iter().map(finish)), if is_steady => return outcomes.into_iter().collect(),
            }
        }
    }

    fn consumers(&self) -> Vec<(String, Consumer)> {
        self.0.borrow().running.iter().map(|(name, (_, consumer))| (name.clone(), consumer.clone())).collect()
    }
}
