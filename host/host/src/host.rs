//! The engine that all tenants of a process share.

use std::path::Path;

use hubcap_sandbox::Runtime;
use wasmtime::Engine;

use crate::{Component, Config, Connector, ConnectorBuilder, Error, Policy};

/// Compiles components and runs connectors. Make one per process; clones share it.
#[derive(Clone)]
pub struct Host(pub(crate) Runtime);

/// Chooses how a [`Host`] compiles.
#[must_use]
pub struct HostBuilder {
    engine: Option<Engine>,
    has_disk_cache: bool,
}

impl HostBuilder {
    /// Uses your engine, which needs `epoch_interruption`. The host advances its epoch every 10 ms while a
    /// connector runs. [`Host::engine_config`] is a good start.
    pub fn engine(self, engine: Engine) -> Self {
        Self { engine: Some(engine), ..self }
    }

    /// Whether compiled code is kept in the user's cache folder. The default is true.
    pub fn disk_cache(self, has_disk_cache: bool) -> Self {
        Self { has_disk_cache, ..self }
    }

    /// Starts the host.
    pub fn build(self) -> Result<Host, Error> {
        Runtime::new(self.engine, self.has_disk_cache).map(Host)
    }
}

impl Host {
    /// The bytes of the connector that is built in.
    pub const EMBEDDED_CONNECTOR: &'static [u8] = hubcap_sandbox::EMBEDDED_CONNECTOR;

    /// Starts an engine. Compiled code is kept under `hubcap` in the user's cache folder, if there is one.
    pub fn new() -> Result<Self, Error> {
        Self::builder().build()
    }

    /// Like [`new`](Self::new), with a choice of engine and cache.
    pub fn builder() -> HostBuilder {
        HostBuilder { engine: None, has_disk_cache: true }
    }

    /// The settings of the engine that a host makes for itself.
    pub fn engine_config() -> wasmtime::Config {
        Runtime::engine_config()
    }

    /// Runs `config` on the built-in connector, under `policy`.
    pub async fn load(&self, config: Config, policy: Policy) -> Result<Connector, Error> {
        self.connector(config, policy).load().await
    }

    /// Like [`load`](Self::load), with a choice of component, state folder and more.
    pub fn connector(&self, config: Config, policy: Policy) -> ConnectorBuilder {
        ConnectorBuilder::new(self.clone(), config, policy)
    }

    /// The connector that is built in.
    pub async fn embedded(&self) -> Result<Component, Error> {
        self.0.embedded().await
    }

    /// Compiles a component and checks its interface. The same bytes are compiled once.
    pub async fn compile(&self, bytes: Vec<u8>) -> Result<Component, Error> {
        self.0.compile(bytes).await
    }

    /// Like [`compile`](Self::compile), from a file.
    pub async fn compile_file(&self, path: impl AsRef<Path>) -> Result<Component, Error> {
        self.0.compile_file(path).await
    }
}
