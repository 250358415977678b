//! The running emulator: how to reach it, and direct access to what it holds.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;

use crate::address::Address;
use crate::auth::{Grant, Rights, shared_access_signature};
use crate::event::{self, Incoming};
use crate::hub::Hub;
use crate::namespace::{Namespace, millis, unix_millis};
use crate::{Builder, Counters, Error, PartitionInfo, ReaderInfo, StoredEvent};

/// A running namespace. Dropping it closes the port and every connection.
pub struct Emulator {
    pub(crate) namespace: Arc<Namespace>,
    pub(crate) port: u16,
    pub(crate) ca_pem: String,
    pub(crate) server: AbortOnDropHandle<()>,
}

impl std::fmt::Debug for Emulator {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Emulator").field("port", &self.port).finish_non_exhaustive()
    }
}

impl Emulator {
    /// The name of the key in the emulator's connection strings, which has every right.
    pub const KEY_NAME: &str = "RootManageSharedAccessKey";

    /// Begins describing a namespace.
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// Stops like a drop, and returns once the port can be used again.
    pub async fn stop(self) {
        self.server.abort();
        let _cancelled = self.server.await;
    }

    /// The port on 127.0.0.1 that serves TCP, TLS and WebSockets.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The certificate of the authority that a TLS client must trust.
    pub fn ca_pem(&self) -> &str {
        &self.ca_pem
    }

    /// The current key for [`Self::KEY_NAME`].
    pub fn key(&self) -> String {
        self.namespace
            .credentials
            .lock()
            .keys
            .get(Self::KEY_NAME)
            .map(|(key, _)| key.clone())
            .unwrap_or_default()
    }

    /// A connection string for plain TCP, with `EntityPath` if there is exactly one hub.
    pub fn connection_string(&self) -> String {
        self.namespace_connection_string() + &self.entity_path()
    }

    /// A connection string for plain TCP that names no hub.
    pub fn namespace_connection_string(&self) -> String {
        self.endpoint_and_key() + ";UseDevelopmentEmulator=true"
    }

    /// A connection string for TLS, with `EntityPath` if there is exactly one hub. See [`Self::ca_pem`].
    pub fn tls_connection_string(&self) -> String {
        self.endpoint_and_key() + &self.entity_path()
    }

    fn endpoint_and_key(&self) -> String {
        let (port, name, key) = (self.port, Self::KEY_NAME, self.key());
        format!("Endpoint=sb://127.0.0.1:{port};SharedAccessKeyName={name};SharedAccessKey={key}")
    }

    fn entity_path(&self) -> String {
        match self.namespace.hubs.as_slice() {
            [only] => format!(";EntityPath={}", only.name),
            _ => String::new(),
        }
    }

    /// A ready-made SAS token for `path`: a hub, something under one, or `""` for the namespace.
    pub fn signature(&self, path: &str, lifetime: Duration) -> String {
        let expiry = unix_millis().saturating_add(millis(lifetime)) / 1000;
        shared_access_signature(
            &format!("sb://127.0.0.1:{}/{path}", self.port),
            Self::KEY_NAME,
            &self.key(),
            expiry,
        )
    }

    /// Takes exactly this text as an Entra ID token with every right, for `lifetime` from now.
    pub fn accept_jwt(&self, token: impl Into<String>, lifetime: Duration) {
        self.accept_jwt_with(token, lifetime, Rights::Manage);
    }

    /// Like [`Self::accept_jwt`], for an identity that holds only some rights.
    pub fn accept_jwt_with(&self, token: impl Into<String>, lifetime: Duration, rights: Rights) {
        let expires = unix_millis().saturating_add(millis(lifetime));
        let grant = Grant { scope: Address::default(), rights, expires };
        self.namespace.credentials.lock().jwts.insert(token.into(), grant);
    }

    /// Stores an event with this body and returns its sequence number.
    pub fn append(&self, hub: &str, partition: usize, body: impl AsRef<[u8]>) -> Result<i64, Error> {
        let mut message = Vec::new();
        event::encode(&mut message, None, body.as_ref());
        self.append_encoded(hub, partition, &message)
    }

    /// Stores an event with a partition key where that key routes to, and returns the partition.
    pub fn append_keyed(&self, hub: &str, key: &str, body: impl AsRef<[u8]>) -> Result<usize, Error> {
        let partition = self.hub(hub)?.route(Some(key));
        let mut message = Vec::new();
        event::encode(&mut message, Some(key), body.as_ref());
        self.append_encoded(hub, partition, &message).map(|_| partition)
    }

    /// Stores an encoded AMQP message and returns its sequence number. What follows its annotations is not checked.
    pub fn append_encoded(&self, hub: &str, partition: usize, message: &[u8]) -> Result<i64, Error> {
        self.hub(hub)?.append(partition, &[Incoming::read(message)?], self.namespace.now())
    }

    /// The events that a partition keeps, oldest first.
    pub fn events(&self, hub: &str, partition: usize) -> Result<Vec<StoredEvent>, Error> {
        self.hub(hub)?.with_partition(partition, |partition| {
            let log = &partition.log;
            log.read(0).map(|(stamp, _, encoded)| StoredEvent::new(stamp, log.offsets, encoded)).collect()
        })
    }

    /// The events of every partition, partition 0 first.
    pub fn all_events(&self, hub: &str) -> Result<Vec<StoredEvent>, Error> {
        let mut events = Vec::new();
        for partition in 0..self.partitions(hub)?.len() {
            events.append(&mut self.events(hub, partition)?);
        }
        Ok(events)
    }

    /// The state of each partition, without copying its events.
    pub fn partitions(&self, hub: &str) -> Result<Vec<PartitionInfo>, Error> {
        Ok(self.hub(hub)?.state.lock().partitions.iter().map(|partition| partition.log.info()).collect())
    }

    /// When the hub was created, in Unix milliseconds.
    pub fn created_at(&self, hub: &str) -> Result<i64, Error> {
        Ok(self.hub(hub)?.state.lock().created_at)
    }

    /// The receivers that are attached now, by hub and partition.
    pub fn readers(&self) -> Vec<ReaderInfo> {
        let mut readers = Vec::new();
        for hub in &self.namespace.hubs {
            let state = hub.state.lock();
            let attached = state.partitions.iter().flat_map(|partition| &partition.readers);
            readers.extend(attached.map(|reader| reader.info.clone()));
        }
        readers
    }

    /// What clients have done so far.
    pub fn counters(&self) -> Counters {
        *self.namespace.counters.lock()
    }

    pub(crate) fn hub(&self, name: &str) -> Result<&Arc<Hub>, Error> {
        self.namespace.hub(name).ok_or_else(|| Error::UnknownHub(name.to_owned()))
    }
}
