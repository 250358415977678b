//! Hands each lane of a batch to its destination. The batch is confirmed when all of them have.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{self, try_join_all};
use futures_util::{FutureExt, TryFutureExt};
use hubcap_destinations::{Destination, Forwarder, Records, Stream, Writer};
use hubcap_host::settings::{self, Settings};
use hubcap_host::{Abandoned, Confirmation, Connector, Delivery, Error, Health, PartitionSink, Place, Sink};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

type Opened = (settings::Destination, Arc<dyn Destination>);

/// The open destinations. None is closed on a reload, since a rollback may need it again.
pub(crate) struct Destinations {
    connector: Connector,
    opened: Mutex<HashMap<String, Opened>>,
    pub stdout_closed: CancellationToken,
}

impl Destinations {
    pub fn new(connector: &Connector) -> Arc<Self> {
        Arc::new(Self {
            connector: connector.clone(),
            opened: Mutex::default(),
            stdout_closed: CancellationToken::new(),
        })
    }

    /// Opens whatever `pipeline` names, so that a mistake shows before any event is read.
    pub async fn open_for(&self, pipeline: &str, settings: &Settings) -> Result<(), Error> {
        for name in settings.all_targets(pipeline) {
            if let Some(function) = settings.functions.get(name) {
                let connection = settings.connection(function.common().connection.as_deref());
                connection.map(|(label, _)| self.connector.hub(label)).transpose()?;
            }
            let Some(wanted) = settings.destinations.get(name) else { continue };
            let is_same = self.opened.lock().get(name).map(|(open, _)| open == wanted);
            match is_same {
                Some(true) => continue,
                Some(false) => {
                    return Err(Error::Invalid(format!(
                        "destination '{name}' changed, which takes a restart"
                    )));
                }
                None => {}
            }
            let destination = hubcap_destinations::open(wanted, &self.connector, &self.stdout_closed).await;
            let destination =
                destination.map_err(|error| Error::Invalid(format!("destination '{name}': {error}")))?;
            self.opened.lock().insert(name.to_owned(), (wanted.clone(), destination));
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<Arc<dyn Destination>> {
        self.opened.lock().get(name).map(|(_, destination)| destination.clone())
    }
}

pub(crate) struct FanOut {
    pub destinations: Arc<Destinations>,
    pub pipeline: String,
}

impl FanOut {
    fn greatest<T: Ord>(&self, measure: impl Fn(&dyn Destination) -> T, least: T) -> T {
        let settings = self.destinations.connector.settings();
        let names = settings.all_targets(&self.pipeline);
        names
            .into_iter()
            .filter_map(|name| self.destinations.get(name))
            .map(|found| measure(&*found))
            .fold(least, T::max)
    }
}

impl Sink for FanOut {
    fn open(&self, place: Place, health: Health) -> Box<dyn PartitionSink> {
        let (writers, forwarders) = Default::default();
        Box::new(Writers { destinations: self.destinations.clone(), place, health, writers, forwarders })
    }

    fn window_bytes(&self) -> usize {
        self.greatest(|destination| destination.window_bytes(), 2 << 20)
    }

    fn keeps_positions(&self) -> bool {
        let settings = self.destinations.connector.settings();
        let targets = settings.all_targets(&self.pipeline);
        let is_table = |name: &&str| {
            matches!(settings.destinations.get(*name), Some(hubcap_host::settings::Destination::Iceberg(_)))
        };
        targets.iter().any(is_table)
    }

    fn usual_delay(&self) -> Duration {
        self.greatest(|destination| destination.usual_delay(), Duration::ZERO)
    }
}

struct Writers {
    destinations: Arc<Destinations>,
    place: Place,
    health: Health,
    writers: HashMap<String, Box<dyn Writer>>,
    /// For send functions, by connection.
    forwarders: HashMap<String, Forwarder>,
}

impl Writers {
    fn stream(&self, target: &str) -> Stream {
        Stream { target: target.to_owned(), place: self.place.clone(), health: self.health.clone() }
    }

    fn writer(&mut self, target: &str) -> Option<&mut Box<dyn Writer>> {
        if !self.writers.contains_key(target) {
            let writer = self.destinations.get(target)?.writer(self.stream(target));
            self.writers.insert(target.to_owned(), writer);
        }
        self.writers.get_mut(target)
    }

    fn forwarder(&mut self, label: &str) -> Option<&Forwarder> {
        if !self.forwarders.contains_key(label) {
            let hub = self.destinations.connector.hub(label).ok()?;
            self.forwarders
                .insert(label.to_owned(), Forwarder::new(&hub.client, self.stream(&send_target(label))));
        }
        self.forwarders.get(label)
    }
}

/// What dead letters call the send functions of a connection.
pub(crate) fn send_target(label: &str) -> String {
    format!("connections.{label}")
}

impl PartitionSink for Writers {
    fn deliver(&mut self, Delivery { events, shaped }: Delivery) -> Confirmation {
        let span = crate::spans::begin(&self.place, &events, &shaped);
        let abandoned = || future::err(Abandoned).boxed();
        let (tally, mut confirmations) = (crate::tally::Tally::of(&shaped), Vec::new());
        for lane in shaped.lanes {
            let writer = self.writer(&lane.target);
            confirmations.push(
                writer
                    .map_or_else(abandoned, |writer| writer.write(Records { events: events.clone(), lane })),
            );
        }
        for (label, sends) in shaped.sends {
            confirmations
                .push(self.forwarder(&label).map_or_else(abandoned, |forwarder| forwarder.send(sends)));
        }
        let confirmed = try_join_all(confirmations).map_ok(move |refusals| tally.add_to(refusals.concat()));
        confirmed.inspect(|outcome| crate::spans::end(span, outcome)).boxed()
    }

    fn flush(&mut self) {
        self.writers.values_mut().for_each(|writer| writer.flush());
    }
}
