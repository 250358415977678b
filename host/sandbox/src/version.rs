//! A component with a configuration, and its pool of ready instances.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hubcap_bindings::{lifecycle, types};
use hubcap_config::{Config, Unset};
use hubcap_error::{Error, Fault};
use hubcap_settings::check::Diagnostic;
use hubcap_settings::{Function, Settings};
use parking_lot::Mutex;
use serde_json::json;
use wasmtime::Store;

use crate::ctx::{Effects, Grants};
use crate::engine::off_the_runtime;
use crate::guest_text::quoted;
use crate::hubs::Hubs;
use crate::instance::{Allowance, Exports, Instance, State};
use crate::resources::Resources;
use crate::routing::{Routing, fingerprint};
use crate::{Component, Hub, Sandbox, Source, settings};

/// WebAssembly memory never shrinks, so an instance that has grown by more is not kept.
pub(crate) const KEPT_GROWTH_BYTES: usize = 16 << 20;
/// Configuring gets the time of one call for each of these in the settings.
const SETTINGS_BYTES_PER_CALL: usize = 64 << 10;

/// A configuration that a component has accepted.
pub struct Version {
    /// The component.
    pub component: Component,
    /// The configuration as it was read.
    pub config: Config,
    /// Its settings, with their secrets.
    pub settings: Arc<Settings>,
    /// The parameters that the component found in each function.
    pub functions: Vec<lifecycle::FunctionInfo>,
    pub(crate) sandbox: Arc<Sandbox>,
    pub(crate) routings: HashMap<String, Routing>,
    /// Whether each is a pipeline, and its name.
    reads_metadata: HashSet<(bool, String)>,
    hubs: Arc<Hubs>,
    hub_names: HashMap<String, String>,
    resources: Arc<Resources>,
    for_guest: lifecycle::Settings,
    idle: Mutex<Vec<Instance>>,
}

impl Version {
    /// Checks `config` on the host, against the policy and with the component, and lists what any of them finds.
    /// It shares the connections that it has in common with an `earlier` version.
    pub async fn new(
        sandbox: &Arc<Sandbox>,
        component: Component,
        config: Config,
        unset: Unset,
        earlier: Option<&Self>,
    ) -> Result<Self, Error> {
        let (policy, network) = (sandbox.policy.clone(), sandbox.network.clone());
        let (checked, config) =
            off_the_runtime(move || (settings::check(&config, &policy, &network, unset), config)).await?;
        let (mut findings, settings) = (checked.findings, checked.settings.map(Arc::new));
        let readable = settings.clone().unwrap_or_default();
        let hubs =
            Arc::new(Hubs::new(&readable, sandbox.network.clone(), earlier.map(|version| &*version.hubs)));
        let (instance, configured) =
            configure(sandbox, &hubs, &checked.resources, &component, &checked.for_guest).await?;
        findings.diagnostics.extend(configured.as_ref().err().into_iter().flatten().map(|found| {
            Diagnostic {
                path: found.path.iter().map(|key| quoted(key)).collect(),
                message: quoted(&found.message),
                fix: quoted(&found.fix),
            }
        }));
        let config = off_the_runtime(move || findings.report(&config).map(|()| config)).await??;
        let configured =
            configured.map_err(|_| Fault::contract("it refused the settings and gave no reason"))?;
        let settings = settings?;
        let routing = |(name, pipeline): (&String, _)| {
            (name.clone(), Routing::of(&settings, pipeline, &component.info().digest))
        };
        let named = |source| match source {
            types::Source::Pipeline(name) => (true, name),
            types::Source::Function(name) => (false, name),
        };
        Ok(Self {
            functions: configured.functions,
            reads_metadata: configured.reads_metadata.into_iter().map(named).collect(),
            routings: settings.pipelines.iter().map(routing).collect(),
            settings,
            component,
            config,
            sandbox: sandbox.clone(),
            hubs,
            hub_names: checked.hub_names,
            resources: checked.resources,
            for_guest: checked.for_guest,
            idle: Mutex::new(vec![instance]),
        })
    }

    /// The connection with this label.
    pub fn hub(&self, label: &str) -> Result<Arc<Hub>, Error> {
        self.hubs.get(label)
    }

    /// The hub that `source` reads.
    pub fn hub_of(&self, source: &Source) -> Result<Arc<Hub>, Error> {
        let (_, label) = self.function(source.function(&self.settings)?)?;
        source.hub().map_or_else(|| self.hubs.get(label), |hub| self.hubs.get_named(label, hub))
    }

    /// Whether `other` has the same configuration, and found the same in the files and hash keys that it names.
    pub fn means_the_same(&self, other: &Self) -> bool {
        self.config.means_the_same(&other.config) && self.resources.holds_the_same(&other.resources)
    }

    /// Fails if any hash key could not be read.
    pub fn check_hash_keys(&self) -> Result<(), Error> {
        self.resources.check_keys()
    }

    /// Stands for the settings that decide which record of an event has which index.
    pub fn record_numbering(&self, source: &Source) -> String {
        let name = source.function(&self.settings).unwrap_or_default();
        let parts = self.settings.consume(name).map(|function| {
            json!([
                function.decode,
                function.decompress,
                function.repairs_json(),
                function.split(),
                self.resources.files.avro_schemas.get(name)
            ])
        });
        fingerprint(&parts.unwrap_or_default())
    }

    pub(crate) fn hub_name<'a>(&'a self, source: &'a Source) -> &'a str {
        let own = || self.hub_names.get(self.function(source.function(&self.settings).ok()?).ok()?.1);
        source.hub().or_else(|| own().map(String::as_str)).unwrap_or_default()
    }

    /// The connections that have been used, by label.
    pub fn open_hubs(&self) -> Vec<(String, Arc<Hub>)> {
        self.hubs.opened()
    }

    /// The function with this name, and the label of its connection.
    pub fn function(&self, name: &str) -> Result<(&Function, &str), Error> {
        let functions = &self.settings.functions;
        let function = functions.get(name).ok_or_else(|| unknown("function", name, functions.keys()))?;
        let connection = self.settings.connection(function.common().connection.as_deref());
        Ok((
            function,
            connection.ok_or_else(|| Error::invalid(format!("function '{name}' names no connection")))?.0,
        ))
    }

    /// Makes as many instances ready as `other` has, so that taking over costs the data path nothing.
    pub async fn warm_like(&self, other: &Self) -> Result<(), Error> {
        let limit = self.sandbox.policy.limits.instances as usize;
        let busy = limit.saturating_sub(self.sandbox.instance_permits.available_permits());
        let wanted = other.idle.lock().len() + busy;
        for _ in 1..wanted.min(limit) {
            let instance = self.fresh().await?;
            self.idle.lock().push(instance);
        }
        Ok(())
    }

    pub(crate) fn reads_metadata(&self, source: &Source) -> bool {
        !self.reads_metadata.is_empty()
            && self.reads_metadata.contains(&(source.is_pipeline(), source.name().to_owned()))
    }

    pub(crate) fn full_allowance(&self) -> Allowance {
        Allowance::full(self.sandbox.policy.limits)
    }

    pub(crate) async fn call<T>(
        &self,
        grants: Grants,
        allowance: Allowance,
        export: impl AsyncFnOnce(&Exports, &mut Store<State>) -> wasmtime::Result<T>,
    ) -> Result<(T, Effects), Error> {
        let _permit = self.sandbox.instance_permits.acquire().await;
        let idle = self.idle.lock().pop();
        let mut instance = match idle {
            Some(instance) => instance,
            None => Box::pin(self.fresh()).await?,
        };
        let returned = instance.call(grants, allowance, export).await?;
        if instance.memory_bytes() <= instance.base_bytes + KEPT_GROWTH_BYTES {
            self.idle.lock().push(instance);
        }
        Ok(returned)
    }

    /// One instance has started with these settings, so another that does not is worth a new try.
    async fn fresh(&self) -> Result<Instance, Error> {
        match configure(&self.sandbox, &self.hubs, &self.resources, &self.component, &self.for_guest).await {
            Ok((instance, Ok(_))) => Ok(instance),
            Ok((_, Err(_))) => {
                Err(Error::retry("a new instance refused settings that an earlier one accepted"))
            }
            Err(error) => {
                Err(Error::Retry(hubcap_error::Cause::of(error)).context("a new instance did not start"))
            }
        }
    }
}

type Configured = Result<lifecycle::Configured, Vec<lifecycle::Diagnostic>>;

async fn configure(
    sandbox: &Arc<Sandbox>,
    hubs: &Arc<Hubs>,
    resources: &Arc<Resources>,
    component: &Component,
    settings: &lifecycle::Settings,
) -> Result<(Instance, Configured), Error> {
    let mut instance = Instance::new(sandbox, hubs.clone(), resources.clone(), component.linked()).await?;
    let functions =
        settings.functions.iter().flat_map(|function| function.avro_schema.iter().chain([&function.json]));
    let functions = functions.chain(settings.transforms.iter().map(|(_, json)| json));
    let conditions = settings.pipelines.iter().flat_map(|pipeline| &pipeline.conditions);
    let templates = settings.templates.iter().flat_map(|templates| &templates.sources).map(|(_, text)| text);
    // Even an expression of one letter is compiled.
    let bytes: usize = functions.chain(conditions).chain(templates).map(|text| text.len().max(16)).sum();
    let mut allowance = Allowance::full(sandbox.policy.limits);
    allowance.time *= 1 + (bytes / SETTINGS_BYTES_PER_CALL) as u32;
    let call = instance.call(Grants::default(), allowance, async |guest, store| {
        guest.lifecycle.call_configure(store, settings).await
    });
    let (configured, _) = call.await?;
    instance.base_bytes = instance.memory_bytes();
    Ok((instance, configured))
}

pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known: Vec<&str> = known.map(String::as_str).collect();
    let choices = if known.is_empty() { "none".into() } else { known.join(", ") };
    Error::invalid(format!("there is no {kind} '{name}'; the configuration has: {choices}"))
}
