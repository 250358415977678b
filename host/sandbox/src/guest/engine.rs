//! The engine, and the components compiled with it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest;
use hubcap_bindings::ConnectorPre;
use hubcap_net::SystemResolver;
use tokio::sync::{Mutex, OnceCell};
use wasmtime::Engine;
use wasmtime::component::Linker;

use super::cache::Cache;
use super::instance::{Instance, STACK_BYTES, Sandbox, State};
use super::ticker::Ticker;
use crate::error::printable;
use crate::hubs::Hubs;
use crate::{Config, Connector, ConnectorBuilder, Error, Policy};

const EMBEDDED: &[u8] = include_bytes!("../../assets/connector.wasm");
const MAX_COMPONENT_BYTES: usize = 64 << 20;
const MAX_NAME_CHARS: usize = 100;

/// Compiles components and runs connectors. Make one per process; clones share it.
#[derive(Clone)]
pub struct Host(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub engine: Engine,
    pub ticker: Ticker,
    linker: Linker<State>,
    by_digest: Mutex<HashMap<String, Weak<Compiled>>>,
    embedded: OnceCell<Component>,
}

/// A compiled connector that has the right interface. Clones share the code.
#[derive(Clone)]
pub struct Component(Arc<Compiled>);

struct Compiled {
    pre: ConnectorPre<State>,
    bytes: Cow<'static, [u8]>,
    info: ComponentInfo,
}

/// What a component is.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ComponentInfo {
    /// The name that it gives itself.
    pub name: String,
    /// The version that it gives itself.
    pub version: String,
    /// The SHA-256 of its bytes, in hex.
    pub digest: String,
    /// Its size in bytes.
    pub size: usize,
    /// The function types that it implements.
    pub functions: Vec<String>,
    /// The interfaces that it imports.
    pub imports: Vec<String>,
}

impl Component {
    /// What it is.
    pub fn info(&self) -> &ComponentInfo {
        &self.0.info
    }

    /// The bytes that it was compiled from.
    pub fn bytes(&self) -> &[u8] {
        &self.0.bytes
    }

    pub(super) fn pre(&self) -> &ConnectorPre<State> {
        &self.0.pre
    }
}

impl Host {
    /// The bytes of the connector that is built in.
    pub const EMBEDDED_CONNECTOR: &'static [u8] = EMBEDDED;

    /// Starts an engine. Compiled code is kept under `hubcap` in the user's cache folder, if there is one.
    pub fn new() -> Result<Self, Error> {
        let start = || {
            let mut config = wasmtime::Config::new();
            config.epoch_interruption(true).max_wasm_stack(STACK_BYTES).async_stack_size(2 * STACK_BYTES);
            // A trap is reported by its cause and the guest's own last words, so no frames are kept.
            config.wasm_backtrace_max_frames(None).generate_address_map(false);
            let engine = Engine::new(&config)?;
            let ticker = Ticker::start(engine.clone())?;
            let linker = State::linker(&engine)?;
            wasmtime::error::Ok(Shared {
                engine,
                ticker,
                linker,
                by_digest: Mutex::default(),
                embedded: OnceCell::new(),
            })
        };
        Ok(Self(Arc::new(
            start().map_err(|error| Error::Refused(format!("the sandbox cannot start: {error:#}")))?,
        )))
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
        self.0.embedded.get_or_try_init(|| self.compile_bytes(EMBEDDED.into())).await.cloned()
    }

    /// Compiles a component and checks its interface. The same bytes are compiled once.
    pub async fn compile(&self, bytes: Vec<u8>) -> Result<Component, Error> {
        self.compile_bytes(bytes.into()).await
    }

    /// Like [`compile`](Self::compile), from a file.
    pub async fn compile_file(&self, path: impl AsRef<Path>) -> Result<Component, Error> {
        let path = path.as_ref().to_owned();
        let name = path.display().to_string();
        let read = off_the_runtime(move || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(MAX_COMPONENT_BYTES as u64 + 1).read_to_end(&mut bytes)?;
            Ok::<_, std::io::Error>(bytes)
        });
        let compiled = match read.await? {
            Ok(bytes) => self.compile(bytes).await,
            Err(error) => Err(Error::Component(format!("it cannot be read: {error}"))),
        };
        compiled.map_err(|error| Error::Component(format!("{name}: {error}")))
    }

    async fn compile_bytes(&self, bytes: Cow<'static, [u8]>) -> Result<Component, Error> {
        check_preamble(&bytes)?;
        let hash = move || (hex::encode(digest::digest(&digest::SHA256, &bytes)), bytes);
        let (digest, bytes) = off_the_runtime(hash).await?;
        if let Some(compiled) = self.0.by_digest.lock().await.get(&digest).and_then(Weak::upgrade) {
            return Ok(Component(compiled));
        }
        let (host, key) = (self.clone(), digest.clone());
        let (pre, imports, bytes) =
            off_the_runtime(move || host.link(&bytes, &key).map(|(a, b)| (a, b, bytes))).await??;

        let hubs = Hubs::new(Arc::default(), Default::default());
        let sandbox = Sandbox::new(self.clone(), Arc::default(), hubs, Arc::new(SystemResolver));
        let about = Instance::new(&sandbox, &pre).await?.describe().await?;
        let (name, version) =
            (printable(&about.name, MAX_NAME_CHARS), printable(&about.version, MAX_NAME_CHARS));
        let functions = about.function_types.iter().map(|kind| printable(kind, MAX_NAME_CHARS)).collect();
        let info =
            ComponentInfo { name, version, digest: digest.clone(), size: bytes.len(), functions, imports };
        let compiled = Arc::new(Compiled { pre, bytes, info });
        let mut by_digest = self.0.by_digest.lock().await;
        by_digest.retain(|_, compiled| compiled.strong_count() > 0);
        by_digest.insert(digest, Arc::downgrade(&compiled));
        Ok(Component(compiled))
    }

    fn load_or_compile(
        &self,
        bytes: &[u8],
        digest: &str,
    ) -> wasmtime::Result<wasmtime::component::Component> {
        let (engine, cache) = (&self.0.engine, Cache::open());
        if let Some(component) = cache.as_ref().and_then(|cache| cache.load(engine, digest)) {
            return Ok(component);
        }
        let component = wasmtime::component::Component::new(engine, bytes)?;
        if let Some(Err(error)) =
            cache.zip(component.serialize().ok()).map(|(cache, code)| cache.store(engine, digest, &code))
        {
            tracing::debug!(%error, "the compiled component could not be cached");
        }
        Ok(component)
    }

    fn link(&self, bytes: &[u8], digest: &str) -> Result<(ConnectorPre<State>, Vec<String>), Error> {
        let component = self
            .load_or_compile(bytes, digest)
            .map_err(|error| Error::Component(format!("it is damaged or cut short: {error:#}")))?;
        let pre =
            self.0.linker.instantiate_pre(&component).and_then(ConnectorPre::new).map_err(wrong_interface)?;
        let imports =
            component.component_type().imports(&self.0.engine).map(|(name, _)| name.to_owned()).collect();
        Ok((pre, imports))
    }
}

pub(super) fn wrong_interface(error: wasmtime::Error) -> Error {
    Error::Component(format!("it does not have the interface hubcap:connector@0.1.0: {error:#}"))
}

fn check_preamble(bytes: &[u8]) -> Result<(), Error> {
    Err(Error::Component(match bytes {
        _ if bytes.len() > MAX_COMPONENT_BYTES => "it is larger than the limit of 64 MiB".into(),
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => return Ok(()),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            "it is a core module and not a component; wrap it with `wasm-tools component new`".into()
        }
        _ => "it is not a WebAssembly component".into(),
    }))
}

async fn off_the_runtime<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::Component(error.to_string()))
}
