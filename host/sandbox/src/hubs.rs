//! The connections of one configuration. They hold the secrets, and outlive every trap and swap.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hubcap_azure::Credential;
use hubcap_azure::arm::{self, ConsumerGroup};
use hubcap_client::{Client, ClientOptions, ErrorKind, SharedAccess, Token, TokenKind, TokenSource};
use hubcap_config::HubAddress;
use hubcap_net::Network;
use hubcap_settings::{Connection, Settings};
use parking_lot::Mutex;

use crate::Error;

const EVENT_HUBS_SCOPE: &str = "https://eventhubs.azure.net/.default";

/// A connection of the configuration, for work that the host does itself.
#[non_exhaustive]
pub struct Hub {
    /// The client. It connects on first use.
    pub client: Client,
    /// The connection's settings.
    pub settings: Connection,
}

impl Hub {
    fn open(settings: &Connection, network: &Network) -> Result<Self, Error> {
        let address = HubAddress::of(settings).map_err(Error::Invalid)?;
        let proxy = settings.proxy.as_ref().map(|proxy| proxy.read()).transpose().map_err(invalid)?;
        let network = network.configured(proxy.as_ref(), settings.ca_file.as_deref()).map_err(invalid)?;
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
        Ok(Self { client, settings: settings.clone() })
    }

    pub(crate) async fn consumer_groups(&self) -> Result<Vec<ConsumerGroup>, Error> {
        let ClientOptions { namespace, hub, network, .. } = self.client.options();
        let credential = Credential::new(&self.settings.identity, network)?;
        Ok(arm::list_consumer_groups(&self.settings, &namespace.host, hub, &credential, network).await?)
    }
}

fn invalid(error: impl ToString) -> Error {
    Error::Invalid(error.to_string())
}

pub(crate) struct Hubs {
    settings: Arc<Settings>,
    pub network: Network,
    opened: Mutex<HashMap<String, Arc<Hub>>>,
}

impl Hubs {
    pub fn new(settings: Arc<Settings>, network: Network) -> Self {
        Self { settings, network, opened: Mutex::default() }
    }

    pub fn has(&self, label: &str) -> bool {
        self.settings.connections.contains_key(label)
    }

    pub fn get(&self, label: &str) -> Result<Arc<Hub>, Error> {
        let mut opened = self.opened.lock();
        if let Some(hub) = opened.get(label) {
            return Ok(hub.clone());
        }
        let settings = self.settings.connections.get(label);
        let settings = settings.ok_or_else(|| Error::Invalid(format!("there is no connection '{label}'")))?;
        let hub = Hub::open(settings, &self.network)
            .map_err(|error| invalid(format!("connection '{label}': {error}")))?;
        Ok(opened.entry(label.to_owned()).or_insert(Arc::new(hub)).clone())
    }

    pub fn opened(&self) -> Vec<(String, Arc<Hub>)> {
        self.opened.lock().iter().map(|(label, hub)| (label.clone(), hub.clone())).collect()
    }
}

struct Entra {
    credential: Credential,
    scope: String,
}

#[async_trait::async_trait]
impl TokenSource for Entra {
    async fn token(&self, _audience: &str) -> Result<Token, hubcap_client::Error> {
        let token = self.credential.token(&self.scope).await.map_err(|error| {
            let kind = match error {
                hubcap_azure::Error::Invalid(_) => ErrorKind::Invalid,
                hubcap_azure::Error::Refused(_) => ErrorKind::Refused,
                hubcap_azure::Error::Transient(_) => ErrorKind::Interrupted,
            };
            hubcap_client::Error::new(kind, error.to_string())
        })?;
        Ok(Token { kind: TokenKind::Jwt, secret: token.secret, expires_at: token.expires_at })
    }

    fn invalidate(&self) {
        self.credential.invalidate();
    }
}
