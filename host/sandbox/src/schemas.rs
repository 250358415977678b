//! A function's schema registry, behind a cache.

use std::collections::HashMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use hubcap_azure::registry::Registry;
use hubcap_error::Error;
use hubcap_net::Network;
use hubcap_settings::{Connection, Consume};
use parking_lot::Mutex;

use crate::hubs::network_of;

const MAX_CACHED_BYTES: usize = 8 << 20;
/// What an entry costs beside its text.
const ENTRY_BYTES: usize = 256;
/// A schema never changes, but one that is unknown may yet be registered.
const UNKNOWN_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Schemas {
    settings: (Consume, Connection, Network),
    registry: OnceLock<Registry>,
    cache: Mutex<Cache>,
    /// Held by the one request that is under way.
    asking: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Cache {
    answers: HashMap<String, (Option<String>, Instant)>,
    bytes: usize,
    /// How the last request failed.
    failure: Option<Error>,
}

impl Schemas {
    pub fn new(function: &Consume, connection: &Connection, network: &Network) -> Self {
        let settings = (function.clone(), connection.clone(), network.clone());
        Self { settings, registry: OnceLock::new(), cache: Mutex::default(), asking: Default::default() }
    }

    /// Every error is retryable, since none is the event's fault.
    pub async fn get(&self, id: &str) -> Result<Option<String>, Error> {
        if let Some(answer) = self.cached(id) {
            return Ok(answer);
        }
        // While the registry is down one caller waits for it, so that the other instances stay free.
        let (_asking, has_waited) = match (self.asking.try_lock(), self.failure()) {
            (Ok(asking), _) => (asking, false),
            (Err(_), Some(failure)) => return Err(failure),
            (Err(_), None) => (self.asking.lock().await, true),
        };
        match (self.cached(id), self.failure()) {
            (Some(answer), _) => return Ok(answer),
            (None, Some(failure)) if has_waited => return Err(failure),
            _ => {}
        }
        let answer =
            self.ask(id).await.map_err(|error| Error::retry(format!("the schema registry: {error}")));
        let mut cache = self.cache.lock();
        if cache.bytes > MAX_CACHED_BYTES {
            *cache = Cache::default();
        }
        cache.failure = answer.clone().err();
        let schema = answer?;
        cache.bytes += ENTRY_BYTES + id.len() + schema.as_ref().map_or(0, String::len);
        cache.answers.insert(id.to_owned(), (schema.clone(), Instant::now()));
        Ok(schema)
    }

    fn cached(&self, id: &str) -> Option<Option<String>> {
        let cache = self.cache.lock();
        let (schema, asked_at) = cache.answers.get(id)?;
        (schema.is_some() || asked_at.elapsed() < UNKNOWN_FOR).then(|| schema.clone())
    }

    fn failure(&self) -> Option<Error> {
        self.cache.lock().failure.clone()
    }

    async fn ask(&self, id: &str) -> Result<Option<String>, Error> {
        let (function, connection, network) = &self.settings;
        let registry = match self.registry.get() {
            Some(registry) => registry,
            None => {
                let made = Registry::new(function, connection, network_of(connection, network)?)?;
                self.registry.get_or_init(|| made)
            }
        };
        registry.schema(id).await
    }
}
