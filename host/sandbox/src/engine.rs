//! The engine, and the components compiled with it.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::sync::{Arc, Weak};

use aws_lc_rs::digest;
use hubcap_bindings::{consuming, lifecycle, queries, sending};
use hubcap_error::Error;
use hubcap_net::SystemResolver;
use tokio::sync::{Mutex, OnceCell};
use wasmtime::component::{InstancePre, Linker};
use wasmtime::{Engine, Store};

use crate::cache::Cache;
use crate::ctx::Grants;
use crate::guest_text::printable;
use crate::instance::{Allowance, Exports, Instance, STACK_BYTES, Sandbox, State};
use crate::ticker::Ticker;

/// The bytes of the connector that is built in.
pub const EMBEDDED_CONNECTOR: &[u8] = include_bytes!("../assets/connector.wasm");
const MAX_COMPONENT_BYTES: usize = 64 << 20;
const MAX_NAME_CHARS: usize = 100;

/// Compiles components. Clones share the engine and the compiled code.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub engine: Engine,
    pub ticker: Ticker,
    linker: Linker<State>,
    has_disk_cache: bool,
    by_digest: Mutex<HashMap<String, Weak<Compiled>>>,
    embedded: OnceCell<Component>,
}

/// A compiled connector that has the right interface. Clones share the code.
#[derive(Clone)]
pub struct Component(Arc<Compiled>);

struct Compiled {
    linked: Linked,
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

    pub(crate) fn linked(&self) -> &Linked {
        &self.0.linked
    }
}

impl Runtime {
    /// Runs components on `engine`, or else on one of its own.
    pub fn new(engine: Option<Engine>, has_disk_cache: bool) -> Result<Self, Error> {
        if engine.as_ref().is_some_and(|engine| !engine.get_epoch_interruption()) {
            return Err(Error::invalid("the engine needs `epoch_interruption`, or no time limit would hold"));
        }
        let start = || {
            let engine = engine.map_or_else(|| Engine::new(&Self::engine_config()), Ok)?;
            let (ticker, linker) = (Ticker::start(engine.clone())?, State::linker(&engine)?);
            wasmtime::error::Ok(Shared {
                engine,
                ticker,
                linker,
                has_disk_cache,
                by_digest: Mutex::default(),
                embedded: OnceCell::new(),
            })
        };
        Ok(Self(Arc::new(
            start().map_err(|error| Error::refused(format!("the sandbox cannot start: {error:#}")))?,
        )))
    }

    /// The settings of the engine that it makes for itself.
    pub fn engine_config() -> wasmtime::Config {
        let mut config = wasmtime::Config::new();
        config.epoch_interruption(true).max_wasm_stack(STACK_BYTES).async_stack_size(2 * STACK_BYTES);
        // A trap is reported by its cause and the guest's own last words, so no frames are kept.
        config.wasm_backtrace_max_frames(None).generate_address_map(false);
        config
    }

    /// The connector that is built in.
    pub async fn embedded(&self) -> Result<Component, Error> {
        let compile = || self.compile_hashed(EMBEDDED_CONNECTOR.into(), env!("EMBEDDED_DIGEST").into());
        self.0.embedded.get_or_try_init(compile).await.cloned()
    }

    /// Compiles a component and checks its interface. The same bytes are compiled once.
    pub async fn compile(&self, bytes: Vec<u8>) -> Result<Component, Error> {
        check_preamble(&bytes)?;
        let hash = move || (hex::encode(digest::digest(&digest::SHA256, &bytes)), bytes);
        let (digest, bytes) = off_the_runtime(hash).await?;
        self.compile_hashed(bytes.into(), digest).await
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
            Err(error) => Err(Error::component(format!("it cannot be read: {error}"))),
        };
        compiled.map_err(|error| Error::component(format!("{name}: {error}")))
    }

    async fn compile_hashed(&self, bytes: Cow<'static, [u8]>, digest: String) -> Result<Component, Error> {
        if let Some(compiled) = self.0.by_digest.lock().await.get(&digest).and_then(Weak::upgrade) {
            return Ok(Component(compiled));
        }
        let (host, key) = (self.clone(), digest.clone());
        let (linked, imports, bytes) =
            off_the_runtime(move || host.link(&bytes, &key).map(|(a, b)| (a, b, bytes))).await??;

        let sandbox = Sandbox::new(self.clone(), Arc::default(), Arc::new(SystemResolver));
        let (mut instance, allowance) = (
            Instance::new(&sandbox, Arc::default(), Arc::default(), &linked).await?,
            Allowance::full(sandbox.policy.limits),
        );
        let (about, _) = instance
            .call(Grants::default(), allowance, async |guest, store| {
                guest.lifecycle.call_describe(store).await
            })
            .await?;
        let (name, version) =
            (printable(&about.name, MAX_NAME_CHARS), printable(&about.version, MAX_NAME_CHARS));
        let functions = about.function_types.iter().map(|kind| printable(kind, MAX_NAME_CHARS)).collect();
        let info =
            ComponentInfo { name, version, digest: digest.clone(), size: bytes.len(), functions, imports };
        let compiled = Arc::new(Compiled { linked, bytes, info });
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
        let (engine, cache) = (&self.0.engine, self.0.has_disk_cache.then(Cache::open).flatten());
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

    fn link(&self, bytes: &[u8], digest: &str) -> Result<(Linked, Vec<String>), Error> {
        let component = self
            .load_or_compile(bytes, digest)
            .map_err(|error| Error::component(format!("it is damaged or cut short: {error:#}")))?;
        let (engine, interfaces) = (&self.0.engine, component.component_type());
        if interfaces.exports(engine).any(|(name, _)| name == "hubcap:connector/functions@0.1.0") {
            return Err(wrong_interface(wasmtime::format_err!(
                "it was built for version 0.1; port it to the new wit/ as the changelog says, and build it again"
            )));
        }
        let pre = self.0.linker.instantiate_pre(&component).map_err(wrong_interface)?;
        let linked = Linked {
            lifecycle: lifecycle::GuestIndices::new(&pre).map_err(wrong_interface)?,
            sending: sending::GuestIndices::new(&pre).ok(),
            consuming: consuming::GuestIndices::new(&pre).ok(),
            queries: queries::GuestIndices::new(&pre).ok(),
            pre,
        };
        Ok((linked, interfaces.imports(engine).map(|(name, _)| name.to_owned()).collect()))
    }
}

/// A component with its imports resolved, and the places of the interfaces that it exports.
pub(crate) struct Linked {
    pre: InstancePre<State>,
    lifecycle: lifecycle::GuestIndices,
    sending: Option<sending::GuestIndices>,
    consuming: Option<consuming::GuestIndices>,
    queries: Option<queries::GuestIndices>,
}

impl Linked {
    pub async fn instantiate(&self, store: &mut Store<State>) -> wasmtime::Result<Exports> {
        let instance = &self.pre.instantiate_async(&mut *store).await?;
        Ok(Exports {
            lifecycle: self.lifecycle.load(&mut *store, instance)?,
            sending: self.sending.as_ref().map(|job| job.load(&mut *store, instance)).transpose()?,
            consuming: self.consuming.as_ref().map(|job| job.load(&mut *store, instance)).transpose()?,
            queries: self.queries.as_ref().map(|job| job.load(&mut *store, instance)).transpose()?,
        })
    }
}

pub(crate) fn wrong_interface(error: wasmtime::Error) -> Error {
    Error::component(format!("it does not have the interface hubcap:connector@0.2.0: {error:#}"))
}

fn check_preamble(bytes: &[u8]) -> Result<(), Error> {
    Err(Error::component(match bytes {
        _ if bytes.len() > MAX_COMPONENT_BYTES => "it is larger than the limit of 64 MiB",
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => return Ok(()),
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            "it is a core module and not a component; wrap it with `wasm-tools component new`"
        }
        _ => "it is not a WebAssembly component",
    }))
}

pub(crate) async fn off_the_runtime<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Error::component(error.to_string()))
}
