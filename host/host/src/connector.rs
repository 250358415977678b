//! One tenant: a configuration, its policy, its connections and the version that runs it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hubcap_config::Unset;
use hubcap_net::{Network, Resolver, SystemResolver};
use hubcap_processor::MemoryBudget;
use hubcap_sandbox::{Sandbox, Version, VersionHistory};
use hubcap_settings::{Function, Settings};
use hubcap_store::ConfigId;
use serde_json::Value;

use crate::samples::Samples;
use crate::{Calls, Component, Config, Error, Host, Hub, Policy};

/// A configuration, loaded and checked. Clones share it.
#[derive(Clone)]
pub struct Connector(pub(crate) Arc<Tenant>);

pub(crate) struct Tenant {
    pub sandbox: Arc<Sandbox>,
    pub host: Host,
    pub history: VersionHistory,
    pub samples: Samples,
    pub memory: MemoryBudget,
    /// The functions that [`Batches`](crate::Batches) are reading.
    pub streams: parking_lot::Mutex<Vec<std::sync::Weak<String>>>,
    pub state_dir: PathBuf,
    pub id: ConfigId,
    environment: Option<String>,
}

/// Chooses how a configuration is loaded.
#[must_use]
pub struct ConnectorBuilder {
    host: Host,
    config: Config,
    policy: Policy,
    component: Option<Component>,
    swapped_out: Option<Component>,
    state_dir: PathBuf,
    name: Option<String>,
    environment: Option<String>,
    resolver: Arc<dyn Resolver>,
    unset: Unset,
}

/// A configured function.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct FunctionInfo {
    /// Its key under `functions`.
    pub name: String,
    /// Its `type`.
    #[serde(rename = "type")]
    pub kind: &'static str,
    /// What it is for.
    pub description: Option<String>,
    /// The parameters that its templates use.
    pub parameters: Vec<ParameterInfo>,
}

/// A parameter of a function.
#[derive(Clone, Debug, serde::Serialize)]
#[non_exhaustive]
pub struct ParameterInfo {
    /// Its name.
    pub name: String,
    /// Its declared type.
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// Whether a call must give it.
    pub required: bool,
    /// Its default, as JSON.
    pub default: Option<String>,
    /// What it is for.
    pub description: Option<String>,
}

impl ConnectorBuilder {
    pub(crate) fn new(host: Host, config: Config, policy: Policy) -> Self {
        Self {
            host,
            state_dir: config.base_dir().join(".hubcap"),
            config,
            policy,
            component: None,
            swapped_out: None,
            name: None,
            environment: None,
            resolver: Arc::new(SystemResolver),
            unset: Unset::Later,
        }
    }

    /// Runs this component in place of the built-in one.
    pub fn component(self, component: Component) -> Self {
        Self { component: Some(component), ..self }
    }

    /// Says that the component replaced this one in an earlier process, so that a rollback can restore it.
    /// If it cannot run the configuration, there is nothing to roll back to.
    pub fn swapped_out(self, component: Component) -> Self {
        Self { swapped_out: Some(component), ..self }
    }

    /// Where file checkpoints go. The default is `.hubcap` beside the configuration.
    pub fn state_dir(self, folder: impl Into<PathBuf>) -> Self {
        Self { state_dir: folder.into(), ..self }
    }

    /// Keeps this tenant's file checkpoints apart from others'. The default is the configuration's path.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Enables the functions that name this `environment`.
    pub fn environment(self, environment: impl Into<String>) -> Self {
        Self { environment: Some(environment.into()), ..self }
    }

    /// Replaces the system's name resolution. The policy still checks what it returns.
    pub fn resolver(self, resolver: Arc<dyn Resolver>) -> Self {
        Self { resolver, ..self }
    }

    /// Makes a secret that is not set a problem now, and not only for a call that needs it.
    pub fn require_secrets(self) -> Self {
        Self { unset: Unset::Problem, ..self }
    }

    /// Checks the configuration with the connector and against the policy. It touches no network.
    pub async fn load(self) -> Result<Connector, Error> {
        let component = match self.component {
            Some(component) => component,
            None => self.host.embedded().await?,
        };
        let id = match (self.name, self.config.path()) {
            (None, Some(path)) => ConfigId::File(path.to_owned()),
            (name, _) => ConfigId::Named(name.unwrap_or_else(|| "default".into())),
        };
        let sandbox = Sandbox::new(self.host.0.clone(), Arc::new(self.policy), self.resolver);
        let version = Version::new(&sandbox, component, self.config, self.unset, None).await?;
        let swapped_out = match self.swapped_out {
            Some(old) => {
                Version::new(&sandbox, old, version.config.clone(), self.unset, Some(&version)).await.ok()
            }
            None => None,
        };
        let mut budget_mb = version.settings.runtime.memory_budget_mb;
        if !sandbox.policy.is_trusted() {
            budget_mb = budget_mb.min(sandbox.policy.limits.buffer_mb.into());
        }
        Ok(Connector(Arc::new(Tenant {
            sandbox,
            host: self.host,
            history: VersionHistory::new(version, swapped_out),
            samples: Samples::default(),
            memory: MemoryBudget::new((budget_mb.max(1) as usize) << 20),
            streams: Default::default(),
            state_dir: self.state_dir,
            id,
            environment: self.environment,
        })))
    }
}

impl Connector {
    /// Runs any function but `consume`, with a JSON object of parameters, and returns its result.
    ///
    /// A send returns once the hub has accepted every event, and is otherwise [`Error::Unsent`].
    pub async fn call(&self, function: &str, parameters: Value) -> Result<Value, Error> {
        let version = self.version();
        let (definition, _) = self.enabled(&version, function)?;
        if definition.sends() {
            let mut calls = Calls::parameters();
            calls.push(if parameters.is_null() { "{}".into() } else { parameters.to_string() });
            let mut sender = self.sender(function)?;
            return Ok(serde_json::json!(sender.submit(calls).await?.await.complete()?));
        }
        if let Some(name) = parameters.as_object().and_then(|given| given.keys().next()) {
            return Err(Error::invalid(format!(
                "function '{function}' takes no parameters, and got '{name}'"
            )));
        }
        if matches!(definition, Function::Consume(_)) {
            return Err(Error::invalid(format!("function '{function}' is a stream to consume, not a call")));
        }
        version.query(function).await
    }

    /// The functions that are enabled, with their parameters.
    pub fn functions(&self) -> Vec<FunctionInfo> {
        let version = self.version();
        let describe = |name: &String| {
            let (function, _) = self.enabled(&version, name).ok()?;
            let detected = version.functions.iter().filter(|info| info.name == *name);
            let parameters =
                detected.flat_map(|info| info.parameters.clone()).map(|parameter| ParameterInfo {
                    name: parameter.name,
                    kind: parameter.kind,
                    required: parameter.required,
                    default: parameter.default,
                    description: parameter.description,
                });
            let description = function.common().description.clone();
            Some(FunctionInfo {
                name: name.clone(),
                kind: function.kind(),
                description,
                parameters: parameters.collect(),
            })
        };
        version.settings.functions.keys().filter_map(describe).collect()
    }

    /// The settings in force, with their secrets.
    pub fn settings(&self) -> Arc<Settings> {
        self.version().settings.clone()
    }

    /// The host that it runs on.
    pub fn host(&self) -> &Host {
        &self.0.host
    }

    /// The policy that it runs under.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.0.sandbox.policy
    }

    /// The way out that the policy guards.
    pub fn network(&self) -> &Network {
        &self.0.sandbox.network
    }

    /// Its state folder.
    pub fn state_dir(&self) -> &Path {
        &self.0.state_dir
    }

    /// The connection with this label.
    pub fn hub(&self, label: &str) -> Result<Arc<Hub>, Error> {
        self.version().hub(label)
    }

    /// The connections that have been used, by label.
    pub fn open_hubs(&self) -> Vec<(String, Arc<Hub>)> {
        self.version().open_hubs()
    }

    /// The memory that its consumers share.
    pub fn memory(&self) -> &MemoryBudget {
        &self.0.memory
    }

    /// The time spent in calls of the component so far.
    pub fn guest_time(&self) -> Duration {
        self.0.sandbox.guest_time()
    }

    /// Closes its connections in good order.
    pub async fn close(&self) {
        futures_util::future::join_all(self.open_hubs().iter().map(|(_, hub)| hub.client.close())).await;
    }

    pub(crate) fn version(&self) -> Arc<Version> {
        self.0.history.current()
    }

    /// The function and the label of its connection, if the environment enables it.
    pub(crate) fn enabled<'a>(
        &self,
        version: &'a Version,
        name: &str,
    ) -> Result<(&'a Function, &'a str), Error> {
        let (function, label) = version.function(name)?;
        match function
            .common()
            .environment
            .as_ref()
            .filter(|needed| Some(*needed) != self.0.environment.as_ref())
        {
            Some(needed) => Err(Error::invalid(format!(
                "function '{name}' is enabled only in the environment '{needed}'"
            ))),
            None => Ok((function, label)),
        }
    }

    /// The connection of a function that is enabled.
    pub(crate) fn hub_of(&self, function: &str) -> Result<Arc<Hub>, Error> {
        let version = self.version();
        version.hub(self.enabled(&version, function)?.1)
    }
}
