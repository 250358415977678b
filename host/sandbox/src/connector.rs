//! One tenant: a configuration, its policy, its connections and the version that runs it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use hubcap_client::Budget;
use hubcap_config::Unset;
use hubcap_net::{Network, Resolver, SystemResolver};
use hubcap_settings::{Function, Settings};
use hubcap_store::ConfigId;
use serde_json::Value;

use crate::guest::{Grants, Sandbox, Version};
use crate::hubs::Hubs;
use crate::swapping::Lineage;
use crate::{Calls, Component, Config, Error, Fault, Host, Hub, Policy};

/// A configuration, loaded and checked. Clones share it.
#[derive(Clone)]
pub struct Connector(pub(crate) Arc<Tenant>);

pub(crate) struct Tenant {
    pub sandbox: Arc<Sandbox>,
    pub lineage: Lineage,
    pub budget: Budget,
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
        // Settings that cannot be read are reported by the connector, with their lines.
        let settings = Arc::new(self.config.settings().unwrap_or_default());
        let hubs = Hubs::new(settings.clone(), self.policy.network(self.resolver.clone()));
        let mut budget_mb = settings.runtime.memory_budget_mb;
        if !self.policy.is_trusted() {
            budget_mb = budget_mb.min(self.policy.limits.buffer_mb.into());
        }
        let sandbox = Sandbox::new(self.host, Arc::new(self.policy), hubs, self.resolver);
        let version = Version::new(&sandbox, component, self.config, self.unset).await?;
        Ok(Connector(Arc::new(Tenant {
            sandbox,
            lineage: Lineage::new(version),
            budget: Budget::new((budget_mb as usize) << 20),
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
        let (definition, label) = self.enabled(&version, function)?;
        if definition.sends() {
            let mut calls = Calls::parameters();
            calls.push(if parameters.is_null() { "{}".into() } else { parameters.to_string() });
            let mut sender = self.sender(function)?;
            return Ok(serde_json::json!(sender.submit(calls).await?.await.complete()?));
        }
        if let Some(name) = parameters.as_object().and_then(|given| given.keys().next()) {
            return Err(Error::Invalid(format!(
                "function '{function}' takes no parameters, and got '{name}'"
            )));
        }
        let grants = Grants { connections: vec![label.to_owned()], may_query: true, ..Grants::default() };
        let (reply, _) = match definition {
            Function::GetPartitions(_) => {
                version
                    .call(grants, async |guest, store| guest.call_get_partitions(store, function).await)
                    .await?
            }
            Function::ListConsumerGroups(_) => {
                version
                    .call(grants, async |guest, store| guest.call_list_consumer_groups(store, function).await)
                    .await?
            }
            _ => {
                return Err(Error::Invalid(format!(
                    "function '{function}' is a stream to consume, not a call"
                )));
            }
        };
        Ok(serde_json::from_str(&reply?).map_err(|_| Fault::contract("its result is not JSON"))?)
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
        &self.0.sandbox.host
    }

    /// The policy that it runs under.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.0.sandbox.policy
    }

    /// The way out that the policy guards.
    pub fn network(&self) -> &Network {
        &self.0.sandbox.hubs.network
    }

    /// Its state folder.
    pub fn state_dir(&self) -> &Path {
        &self.0.state_dir
    }

    /// The connection with this label.
    pub fn hub(&self, label: &str) -> Result<Arc<Hub>, Error> {
        self.0.sandbox.hubs.get(label)
    }

    /// The connections that have been used, by label.
    pub fn open_hubs(&self) -> Vec<(String, Arc<Hub>)> {
        self.0.sandbox.hubs.opened()
    }

    /// The time spent in calls of the component so far.
    pub fn guest_time(&self) -> Duration {
        Duration::from_nanos(self.0.sandbox.guest_nanos.load(Ordering::Relaxed))
    }

    /// Closes its connections in good order.
    pub async fn close(&self) {
        futures_util::future::join_all(self.open_hubs().iter().map(|(_, hub)| hub.client.close())).await;
    }

    pub(crate) fn version(&self) -> Arc<Version> {
        self.0.lineage.current()
    }

    /// The function and the label of its connection, if the environment enables it.
    pub(crate) fn enabled<'a>(
        &self,
        version: &'a Version,
        name: &str,
    ) -> Result<(&'a Function, &'a str), Error> {
        let settings = &version.settings;
        let Some(function) = settings.functions.get(name) else {
            return Err(unknown("function", name, settings.functions.keys()));
        };
        let common = function.common();
        if let Some(needed) =
            common.environment.as_ref().filter(|needed| Some(*needed) != self.0.environment.as_ref())
        {
            return Err(Error::Invalid(format!(
                "function '{name}' is enabled only in the environment '{needed}'"
            )));
        }
        let connection = settings.connection(common.connection.as_deref());
        Ok((
            function,
            connection.ok_or_else(|| Error::Invalid(format!("function '{name}' names no connection")))?.0,
        ))
    }
}

pub(crate) fn unknown<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a String>) -> Error {
    let known: Vec<&str> = known.map(String::as_str).collect();
    let choices = if known.is_empty() { "none".into() } else { known.join(", ") };
    Error::Invalid(format!("there is no {kind} '{name}'; the configuration has: {choices}"))
}
