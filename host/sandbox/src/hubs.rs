//! The connections of one configuration. They hold the secrets, and outlive every trap and swap.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_azure::Credential;
use hubcap_azure::arm::{self, ConsumerGroup};
use hubcap_client::{Client, ClientOptions, SharedAccess, Token, TokenKind, TokenSource};
use hubcap_config::HubAddress;
use hubcap_net::Network;
use hubcap_settings::{Connection, Settings};
use parking_lot::Mutex;

use hubcap_error::Error;

const EVENT_HUBS_SCOPE: &str = "https://eventhubs.azure.net/.default";

/// A connection of the configuration, for work that the host does itself.
#[non_exhaustive]
pub struct Hub {
    /// The client. It connects on first use.
    pub client: Client,
    /// The connection's settings.
    pub settings: Connection,
    /// The other hubs that are read over this connection.
    siblings: Mutex<HashMap<String, Arc<Hub>>>,
}

/// The way out with the connection's proxy and certificates.
pub(crate) fn network_of(settings: &Connection, network: &Network) -> Result<Network, Error> {
    let proxy = settings.proxy.as_ref().map(|proxy| proxy.read()).transpose().map_err(Error::invalid)?;
    network.configured(proxy.as_ref(), settings.ca_file.as_deref()).map_err(Error::invalid)
}

impl Hub {
    fn open(settings: &Connection, network: &Network) -> Result<Self, Error> {
        let address = HubAddress::of(settings).map_err(Error::invalid)?;
        let network = network_of(settings, network)?;
        let credential: Arc<dyn TokenSource> = match (&address.connection_string, &settings.connection_string)
        {
            (Some(parsed), Some(source)) => {
                let lifetime = settings.token_lifetime_secs.map(Duration::from_secs);
                Arc::new(SharedAccess::new(source.clone(), parsed, lifetime))
            }
            _ => Arc::new(Entra {
                credential: Credential::new(&settings.identity, &network)?,
                scope: settings.token_scope.clone().unwrap_or_else(|| EVENT_HUBS_SCOPE.into()),
            }),
        };
        let client = Client::new(ClientOptions {
            namespace: address.namespace,
            hub: address.hub,
            credential,
            tls: address.tls,
            transport: address.transport,
            custom_endpoint: address.custom_endpoint,
            network,
            retry: settings.retry,
            reconnect: settings.reconnect,
        });
        Ok(Self { client, settings: settings.clone(), siblings: Mutex::default() })
    }

    fn sibling(&self, hub: &str) -> Arc<Self> {
        let make = || {
            Self {
                client: self.client.for_hub(hub),
                settings: self.settings.clone(),
                siblings: Mutex::default(),
            }
            .into()
        };
        self.siblings.lock().entry(hub.to_owned()).or_insert_with(make).clone()
    }

    pub(crate) async fn consumer_groups(&self) -> Result<Vec<ConsumerGroup>, Error> {
        let ClientOptions { namespace, hub, network, .. } = self.client.options();
        let credential = Credential::new(&self.settings.identity, network)?;
        arm::list_consumer_groups(&self.settings, &namespace.host, hub, &credential, network).await
    }
}

/// A connection that is opened on first use.
type Slot = Arc<Mutex<Option<Arc<Hub>>>>;

/// The connections of one version.
#[derive(Default)]
pub(crate) struct Hubs {
    slots: HashMap<String, (Connection, Slot)>,
    network: Network,
}

impl Hubs {
    /// Shares each connection that `earlier` has with the same settings.
    pub fn new(settings: &Settings, network: Network, earlier: Option<&Self>) -> Self {
        let slot = |(label, connection): (&String, &Connection)| {
            let same =
                earlier.and_then(|earlier| earlier.slots.get(label)).filter(|(old, _)| old == connection);
            (label.clone(), same.cloned().unwrap_or_else(|| (connection.clone(), Slot::default())))
        };
        Self { slots: settings.connections.iter().map(slot).collect(), network }
    }

    pub fn has(&self, label: &str) -> bool {
        self.slots.contains_key(label)
    }

    /// The connection's own hub.
    pub fn get(&self, label: &str) -> Result<Arc<Hub>, Error> {
        Some(self.open(label)?).filter(|hub| !hub.client.options().hub.is_empty()).ok_or_else(|| {
Error::invalid(format!("connection '{label}': no hub is named: set event_hub, or add EntityPath to the connection string"))
})
    }

    /// Any hub of the connection's namespace.
    pub fn get_named(&self, label: &str, hub: &str) -> Result<Arc<Hub>, Error> {
        Ok(self.open(label)?.sibling(hub))
    }

    fn open(&self, label: &str) -> Result<Arc<Hub>, Error> {
        let (settings, slot) = self
            .slots
            .get(label)
            .ok_or_else(|| Error::invalid(format!("there is no connection '{label}'")))?;
        if let Some(hub) = &*slot.lock() {
            return Ok(hub.clone());
        }
        let hub = Hub::open(settings, &self.network)
            .map_err(|error| error.context(format!("connection '{label}'")))?;
        Ok(slot.lock().get_or_insert(hub.into()).clone())
    }

    pub fn opened(&self) -> Vec<(String, Arc<Hub>)> {
        self.slots
            .iter()
            .filter_map(|(label, (_, slot))| Some((label.clone(), slot.lock().clone()?)))
            .collect()
    }
}

struct Entra {
    credential: Credential,
    scope: String,
}

#[async_trait::async_trait]
impl TokenSource for Entra {
    async fn token(&self, _audience: &str) -> Result<Token, hubcap_client::Error> {
        let token = self.credential.token(&self.scope).await?;
        Ok(Token { kind: TokenKind::Jwt, secret: token.secret, expires_at: token.expires_at })
    }

    fn invalidate(&self) {
        self.credential.invalidate();
    }
}
