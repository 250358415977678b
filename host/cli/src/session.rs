//! Turns the global options into a loaded connector.

use std::path::{Path, PathBuf};

use hubcap_host::settings::{Common, Function};
use hubcap_host::{Component, Config, Connector, ConnectorBuilder, Error, Host, Policy, Problem};

use crate::args::Global;
use crate::failure::{Failure, Outcome};

const CONNECTION_VARIABLE: &str = "EVENTHUB_CONNECTION_STRING";
/// The function that a command adds for itself. No TOML bare key can collide with it.
pub const OWN_FUNCTION: &str = "(command line)";

/// Stands for the built-in connector wherever a component is named.
pub const BUILTIN: &str = "builtin";

pub async fn named_component(host: &Host, name: &Path) -> Outcome<Component> {
    Ok(if name == BUILTIN { host.embedded().await? } else { host.compile_file(name).await? })
}

impl Global {
    pub fn config_file(&self) -> Option<PathBuf> {
        let usual = ["hubcap.toml", "hubcap.json"].into_iter().map(PathBuf::from);
        self.config.clone().or_else(|| usual.into_iter().find(|path| path.exists()))
    }

    pub fn state_dir(&self) -> PathBuf {
        let beside_config =
            || self.config_file().as_deref().and_then(Path::parent).unwrap_or(Path::new("")).join(".hubcap");
        self.state_dir.clone().unwrap_or_else(beside_config)
    }

    pub fn read_config(&self) -> Outcome<Config> {
        self.with_flags(self.config_as_written()?)
    }

    /// Like [`read_config`](Self::read_config), for a command that can work on one hub of a pipeline.
    /// It also says whether `--event-hub` is among some `event_hubs`. The flag then only selects, and changes no connection.
    pub fn read_config_to_select(&self) -> Outcome<(Config, bool)> {
        let config = self.config_as_written()?;
        let is_listed = self.event_hub.as_deref().is_some_and(|hub| config.lists_hub(hub));
        Ok((if is_listed { config } else { self.with_flags(config)? }, is_listed))
    }

    fn config_as_written(&self) -> Outcome<Config> {
        self.refuse_pasted_secret()?;
        Ok(match self.config_file() {
            Some(path) => Config::from_file(path)?,
            None if std::env::var_os(CONNECTION_VARIABLE).is_some() => Config::from_env(CONNECTION_VARIABLE),
            None => {
                return Err(Failure::Usage(format!(
                    "there is no hubcap.toml here; name a configuration with --config, or set {CONNECTION_VARIABLE}"
                )));
            }
        })
    }

    fn with_flags(&self, mut config: Config) -> Outcome<Config> {
        if self.event_hub.is_some() || self.connection.is_some() {
            let label = self.label(&config)?;
            self.event_hub
                .iter()
                .for_each(|hub| config.set(&["connections", &label, "event_hub"], hub.as_str().into()));
        }
        Ok(config)
    }

    /// Other tools take a connection string in such flags, and every later message would repeat it.
    fn refuse_pasted_secret(&self) -> Outcome {
        let values = [
            ("--config", self.config.as_deref().and_then(Path::to_str)),
            ("--connection", self.connection.as_deref()),
            ("--event-hub", self.event_hub.as_deref()),
        ];
        let is_secret = |value: &str| value.to_lowercase().contains(";sharedaccess");
        match values.into_iter().find(|(_, value)| value.is_some_and(is_secret)) {
            Some((flag, _)) => Err(Failure::Usage(format!(
                "{flag} takes a name, not a connection string; put that in {CONNECTION_VARIABLE}"
            ))),
            None => Ok(()),
        }
    }

    fn label(&self, config: &Config) -> Outcome<String> {
        let labels = config.connection_labels();
        match (self.connection.as_deref(), labels.as_slice()) {
            (Some(label), _) if labels.contains(&label) => Ok(label.to_owned()),
            (None, [only]) => Ok((*only).to_owned()),
            (_, []) => Err(Failure::usage("the configuration has no connections")),
            (Some(label), _) => Err(Failure::Usage(format!(
                "there is no connection '{label}'; choose from: {}",
                labels.join(", ")
            ))),
            (None, _) => {
                Err(Failure::Usage(format!("choose a connection with --connection: {}", labels.join(", "))))
            }
        }
    }

    /// The component that was named, or else the built-in one.
    pub async fn base_component(&self, host: &Host) -> Outcome<Component> {
        named_component(host, self.component.as_deref().unwrap_or(BUILTIN.as_ref())).await
    }

    pub fn builder(&self, host: &Host, config: Config, component: Component) -> Outcome<ConnectorBuilder> {
        let policy = self.policy.as_ref().map(Policy::from_file).transpose()?.unwrap_or_else(Policy::trusted);
        let builder = host.connector(config, policy).component(component).state_dir(self.state_dir());
        Ok(match &self.environment {
            Some(environment) => builder.environment(environment),
            None => builder,
        })
    }

    pub async fn load_config(&self, config: Config) -> Outcome<Connector> {
        let host = Host::new()?;
        let loaded = self.builder(&host, config, self.base_component(&host).await?)?.load().await;
        loaded.map_err(|mut error| {
            if let Error::Config(problems) = &mut error {
                problems.0.iter_mut().for_each(|problem| self.point_at_flag(problem));
            }
            error.into()
        })
    }

    /// What a flag put into the configuration is not in the user's file.
    fn point_at_flag(&self, problem: &mut Problem) {
        let flag = match problem.path.split('.').collect::<Vec<_>>().as_slice() {
            ["functions", OWN_FUNCTION] => {
                problem.message = "the connection names no hub".into();
                "--event-hub".to_owned()
            }
            ["functions", OWN_FUNCTION, "consumer_group"] => "--group".to_owned(),
            ["functions", OWN_FUNCTION, "properties", ..] => "--property".to_owned(),
            ["functions", OWN_FUNCTION, key] => format!("--{}", key.replace('_', "-")),
            ["connections", label, "event_hub"]
                if self.event_hub.is_some()
                    && self.connection.as_deref().is_none_or(|chosen| chosen == *label) =>
            {
                "--event-hub".to_owned()
            }
            // The only thing that the variable's connection can lack is its hub.
            ["connections", _] if problem.file == CONNECTION_VARIABLE => {
                problem.fix = "Name the hub with --event-hub.".into();
                CONNECTION_VARIABLE.to_owned()
            }
            _ => return,
        };
        (problem.file, problem.line, problem.path) = (flag, None, String::new());
    }

    /// Loads the configuration with one more function, on the chosen connection.
    pub async fn load_with(&self, function: impl FnOnce(Common) -> Function) -> Outcome<Connector> {
        let mut config = self.read_config()?.without_delivery();
        let common = Common { connection: Some(self.label(&config)?), ..Common::default() };
        config.set_function(OWN_FUNCTION, &function(common));
        self.load_config(config).await
    }
}
