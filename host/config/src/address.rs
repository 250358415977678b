//! Where settings lead, when the address is inside a secret or spread over several keys.

use hubcap_azure::{ConnectionString, Endpoint};
use hubcap_settings::{Auth, Connection, Iceberg, Secret, Transport};
use secrecy::ExposeSecret;
use url::Url;

/// Where a connection leads.
#[derive(Clone, Debug)]
pub struct HubAddress {
    /// The namespace.
    pub namespace: Endpoint,
    /// Where the socket goes in place of the namespace.
    pub custom_endpoint: Option<Endpoint>,
    /// The hub's name, or no text if only functions name hubs for this connection.
    pub hub: String,
    /// Off only for an emulator.
    pub tls: bool,
    /// What carries AMQP.
    pub transport: Transport,
    /// The connection string, when that is how it signs in.
    pub connection_string: Option<ConnectionString>,
}

impl HubAddress {
    /// Reads the connection string, if there is one. The error names the setting at fault.
    pub fn of(connection: &Connection) -> Result<Self, String> {
        let endpoint =
            |key: &str, text: &str| Endpoint::parse(text).ok_or(format!("{key} is not a host name"));
        let (namespace, connection_string) = match connection.identity.auth.unwrap_or_default() {
            Auth::ConnectionString => {
                let secret = connection.connection_string.as_ref().ok_or("connection_string is missing")?;
                let text = secret.read().map_err(|error| error.to_string())?;
                let parsed =
                    ConnectionString::parse(text.expose_secret()).map_err(|error| error.to_string())?;
                (parsed.endpoint.clone(), Some(parsed))
            }
            _ => {
                (endpoint("namespace_host", connection.namespace_host.as_deref().unwrap_or_default())?, None)
            }
        };
        let entity_path = connection_string.as_ref().and_then(|parsed| parsed.entity_path.clone());
        let hub = entity_path.or_else(|| connection.event_hub.clone());
        Ok(Self {
            namespace,
            custom_endpoint: connection
                .custom_endpoint
                .as_deref()
                .map(|text| endpoint("custom_endpoint", text))
                .transpose()?,
            hub: hub.unwrap_or_default(),
            tls: !connection_string.as_ref().is_some_and(|parsed| parsed.emulator),
            transport: transport(connection, connection_string.as_ref())?,
            connection_string,
        })
    }

    /// The host and port that the socket goes to.
    pub fn socket(&self) -> (&str, u16) {
        let endpoint = self.custom_endpoint.as_ref().unwrap_or(&self.namespace);
        (&endpoint.host, endpoint.port_for(self.tls, self.transport))
    }
}

/// The transport that the connection or its string names.
pub(crate) fn transport(
    connection: &Connection,
    string: Option<&ConnectionString>,
) -> Result<Transport, String> {
    match (connection.transport, string.and_then(|string| string.transport)) {
        (Some(key), Some(in_string)) if key != in_string => {
            Err("`transport` differs from the connection string's TransportType".into())
        }
        (key, in_string) => Ok(key.or(in_string).unwrap_or_default()),
    }
}

/// The blob endpoint of the Azure storage account that holds an Iceberg table's files.
pub fn warehouse_endpoint(table: &Iceberg) -> Result<Url, String> {
    if let Some(secret) = &table.storage_connection_string {
        return storage_endpoint(secret.clone());
    }
    let warehouse = Url::parse(table.warehouse.as_deref().unwrap_or_default()).ok();
    let host = warehouse.as_ref().and_then(Url::host_str).ok_or("the warehouse names no storage account")?;
    Url::parse(&format!("https://{}", host.replacen(".dfs.", ".blob.", 1))).map_err(|error| error.to_string())
}

pub(crate) fn storage_endpoint(connection_string: Secret) -> Result<Url, String> {
    let mut connection = Connection::default();
    connection.checkpoint.connection_string = Some(connection_string);
    hubcap_azure::storage_account::blob_endpoint(&connection).map_err(|error| error.to_string())
}
