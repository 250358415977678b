//! The open destinations of a connector. One stays open for as long as its settings and its connection are unchanged.

use std::sync::Arc;

use hubcap_destinations::Environment;
use hubcap_host::processor::{Destination, DestinationMap, Destinations, Output};
use hubcap_host::{Candidate, Connector, Error, Hub, settings};
use parking_lot::Mutex;

pub(crate) struct OpenDestinations {
    connector: Connector,
    pub environment: Environment,
    opened: Mutex<Vec<(Key, Arc<dyn Destination>)>>,
}

/// What a destination was opened from.
struct Key {
    name: String,
    /// `None` for the send functions of a connection.
    settings: Option<settings::Destination>,
    hub: Option<Arc<Hub>>,
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        let hub = |key: &Self| key.hub.as_ref().map(Arc::as_ptr);
        self.name == other.name && self.settings == other.settings && hub(self) == hub(other)
    }
}

pub(crate) fn environment(connector: &Connector) -> Environment {
    Environment {
        policy: connector.policy().clone(),
        network: connector.network().clone(),
        memory_bytes: connector.memory().output_bytes(),
        stdout: Default::default(),
    }
}

/// The destinations that `pipeline` has under `version`.
fn keys(version: &Candidate, pipeline: &str) -> Result<Vec<Key>, Error> {
    let all = version.settings();
    let key = |name: &str| {
        let settings = all.destinations.get(name);
        let (name, label) = match (settings, all.functions.get(name)) {
            (Some(settings::Destination::EventHub(copy)), _) => {
                (name.to_owned(), Some(copy.connection.as_str()))
            }
            (None, Some(function)) => {
                let (label, _) = all.connection(function.common().connection.as_deref()).unzip();
                (Output::send_target(label.unwrap_or_default()), label)
            }
            _ => (name.to_owned(), None),
        };
        Ok(Key { name, settings: settings.cloned(), hub: label.map(|label| version.hub(label)).transpose()? })
    };
    all.all_targets(pipeline).into_iter().map(key).collect()
}

impl OpenDestinations {
    pub fn new(connector: &Connector) -> Arc<Self> {
        Arc::new(Self {
            connector: connector.clone(),
            environment: environment(connector),
            opened: Mutex::default(),
        })
    }

    /// Opens whatever `pipeline` has under `version`, so that a mistake shows before that version runs.
    pub async fn open_for(&self, version: &Candidate, pipeline: &str) -> Result<(), Error> {
        for key in keys(version, pipeline)? {
            if self.opened.lock().iter().any(|(open, _)| *open == key) {
                continue;
            }
            let opened = match (&key.settings, key.hub.as_ref().map(|hub| &hub.client)) {
                (Some(settings), hub) => hubcap_destinations::open(settings, hub, &self.environment).await,
                (None, hub) => {
                    hub.map(hubcap_destinations::to_hub).ok_or_else(|| Error::invalid("there is none"))
                }
            };
            let destination = opened.map_err(|error| error.context(format!("destination '{}'", key.name)))?;
            self.opened.lock().push((key, destination));
        }
        Ok(())
    }

    /// Forgets all but those of `pipelines` in the running version. The others close once they have drained.
    pub fn keep_only(&self, pipelines: &[String]) {
        let (mut opened, running) = (self.opened.lock(), self.connector.running());
        let wanted: Vec<_> =
            pipelines.iter().flat_map(|pipeline| keys(&running, pipeline)).flatten().collect();
        opened.retain(|(key, _)| wanted.contains(key));
    }

    /// Those of one pipeline, as the running version has them at any time.
    pub fn of(self: &Arc<Self>, pipeline: &str) -> Arc<dyn Destinations> {
        Arc::new(OfPipeline(self.clone(), pipeline.to_owned()))
    }
}

struct OfPipeline(Arc<OpenDestinations>, String);

impl Destinations for OfPipeline {
    fn current(&self) -> DestinationMap {
        // The lock comes first, so that none of this version's can be forgotten in between.
        let opened = self.0.opened.lock();
        let wanted = keys(&self.0.connector.running(), &self.1).unwrap_or_default();
        let own = opened.iter().filter(|(key, _)| wanted.contains(key));
        own.map(|(key, destination)| (key.name.clone(), destination.clone())).collect()
    }
}
