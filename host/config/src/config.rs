//! A configuration that has been parsed and not yet judged.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use hubcap_settings::{Catalog, Destination, Function, Identity, Secret, Settings};
use serde_json::{Value, json};

use crate::redact::{self, Redacted, Unset};
use crate::source::SourceFile;
use crate::{Policy, Problem, Problems, reach, rules, usable, variables};

/// The largest configuration or policy.
pub const MAX_CONFIG_BYTES: usize = 1 << 20;

/// A configuration in TOML, or the same shape in JSON.
#[derive(Clone)]
pub struct Config {
    source: SourceFile,
    value: Value,
    path: Option<PathBuf>,
    base: PathBuf,
    /// Set if nothing is to be reached, with values for variables.
    offline: Option<HashMap<String, String>>,
    delivers: bool,
}

impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Config").field("path", &self.path).finish_non_exhaustive()
    }
}

impl Config {
    /// Reads a file. Paths in it are relative to its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Problems> {
        let (source, path) = (SourceFile::read(path.as_ref())?, path.as_ref());
        let base = path.parent().map(Path::to_path_buf).unwrap_or_default();
        Ok(Self {
            value: source.parse()?,
            source,
            path: Some(path.to_owned()),
            base,
            offline: None,
            delivers: true,
        })
    }

    /// Reads text. Paths in it are relative to the working folder.
    pub fn parse(text: &str) -> Result<Self, Problems> {
        let source = SourceFile::new("configuration", text)?;
        Ok(Self {
            value: source.parse()?,
            source,
            path: None,
            base: PathBuf::new(),
            offline: None,
            delivers: true,
        })
    }

    /// A configuration of one connection, named `default`, whose connection string is in `variable`.
    pub fn from_env(variable: &str) -> Self {
        let value = json!({ "connections": { "default": { "connection_string": { "env": variable } } } });
        Self {
            source: SourceFile::empty(variable),
            value,
            path: None,
            base: PathBuf::new(),
            offline: None,
            delivers: true,
        }
    }

    /// The file that it was read from.
    pub fn path(&self) -> Option<&Path> {
        self.path.as_deref()
    }

    /// The folder that its paths are relative to.
    pub fn base_dir(&self) -> &Path {
        &self.base
    }

    /// The keys of its `connections` table.
    pub fn connection_labels(&self) -> Vec<&str> {
        let connections = self.value.get("connections").and_then(Value::as_object);
        connections.into_iter().flat_map(|table| table.keys()).map(String::as_str).collect()
    }

    /// Whether any function has `hub` among its `event_hubs`.
    pub fn lists_hub(&self, hub: &str) -> bool {
        let functions = self
            .value
            .get("functions")
            .and_then(Value::as_object)
            .into_iter()
            .flat_map(|table| table.values());
        let mut listed = functions.filter_map(|function| function.get("event_hubs")?.as_array()).flatten();
        listed.any(|name| name.as_str().is_none_or(|name| name.eq_ignore_ascii_case(hub)))
    }

    /// Makes it a configuration for tests and dry runs. The clock stands still, no registry is asked, and a
    /// variable that is not set gets a placeholder. `variables` win over the environment, also for secrets.
    #[must_use]
    pub fn offline(self, variables: HashMap<String, String>) -> Self {
        Self { offline: Some(variables), ..self }
    }

    /// For a caller who opens none of its destinations, so that their variables need not be set.
    #[must_use]
    pub fn without_delivery(self) -> Self {
        Self { delivers: false, ..self }
    }

    /// Whether it is [`offline`](Self::offline).
    pub fn is_offline(&self) -> bool {
        self.offline.is_some()
    }

    /// It with its variables filled in, what is wrong with those, and the paths of the settings that got a placeholder.
    pub fn resolved(&self, policy: &Policy) -> (Self, Vec<Problem>, Vec<Vec<String>>) {
        let resolved = variables::resolve(&self.value, policy, self.offline.as_ref(), self.delivers);
        (
            Self { value: resolved.value, ..self.clone() },
            self.locate(resolved.findings),
            resolved.placeholders,
        )
    }

    /// Adds a function, or replaces the one of that name.
    pub fn set_function(&mut self, name: &str, function: &Function) {
        let mut function = json!(function);
        if let Some(keys) = function.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        self.set(&["functions", name], function);
    }

    /// Sets the value at `path`, making tables on the way.
    pub fn set(&mut self, path: &[&str], value: Value) {
        let slot = path.iter().try_fold(&mut self.value, |table, key| {
            Some(table.as_object_mut()?.entry(*key).or_insert_with(|| json!({})))
        });
        if let Some(slot) = slot {
            *slot = value;
        }
    }

    /// What the connector may see. It reads only the secrets that `policy` grants.
    pub fn redacted(&self, policy: &Policy, unset: Unset) -> Redacted {
        redact::redact(&self.value, &self.base, policy, unset)
    }

    /// Whether `other` has the same keys and values, and reads its paths from the same folder.
    pub fn means_the_same(&self, other: &Self) -> bool {
        // As text, since the order of `fields` matters.
        let text = |config: &Self| config.value.to_string();
        self.base == other.base && text(self) == text(other)
    }

    /// Places each `(path, message, fix)` in the file.
    pub fn locate(&self, found: impl IntoIterator<Item = (Vec<String>, String, String)>) -> Vec<Problem> {
        self.source.locate(found)
    }

    /// The settings with their secrets, and with paths that no longer depend on the file's folder.
    pub fn settings(&self) -> Result<Settings, Problem> {
        // The library's message would quote the value, which may be a secret.
        let mut settings: Settings = serde::Deserialize::deserialize(&self.value).map_err(|_| {
            let message = "a value has the wrong type or is missing".into();
            self.source.problem(None, &[], message, "run `hubcap validate`")
        })?;
        anchor(&mut settings, &self.base);
        Ok(settings)
    }

    /// Everything in `settings` that `policy` does not grant. It touches no network.
    pub fn refusals(&self, settings: &Settings, policy: &Policy) -> Vec<Problem> {
        self.locate(reach::refusals(settings, policy))
    }

    /// Where `settings` would lose, repeat or expose events, whichever connector runs them.
    pub fn hazards(&self, settings: &Settings, redacted: &Redacted) -> Vec<Problem> {
        self.locate(rules::hazards(settings, &redacted.secrets))
    }

    /// What only the host can find wrong with `settings`, and would otherwise find at first use.
    ///
    /// With `reads_files` it reads each `ca_file`, so any policy must have been checked before.
    pub fn check_usable(&self, settings: &Settings, reads_files: bool) -> Result<(), Problems> {
        Problems::check(self.locate(usable::problems(settings, reads_files)))
    }
}

fn anchor(settings: &mut Settings, base: &Path) {
    let path = |path: Option<&mut PathBuf>| path.into_iter().for_each(|path| *path = base.join(&*path));
    let secret = |secret: Option<&mut Secret>| {
        secret.into_iter().for_each(|secret| anchor_secret(secret, base, false))
    };
    let identity = |identity: &mut Identity| {
        secret(identity.client_secret.as_mut());
        secret(identity.client_certificate_password.as_mut());
        identity.client_certificate.iter_mut().for_each(|certificate| anchor_secret(certificate, base, true));
    };
    let local = |place: Option<&mut String>| {
        for place in place.into_iter().filter(|place| !place.contains("://")) {
            *place = base.join(&*place).to_string_lossy().into_owned();
        }
    };
    for connection in settings.connections.values_mut() {
        secret(connection.connection_string.as_mut());
        secret(connection.proxy.as_mut());
        secret(connection.checkpoint.connection_string.as_mut());
        identity(&mut connection.identity);
        identity(&mut connection.checkpoint.identity);
        path(connection.ca_file.as_mut());
    }
    settings.hash_keys.values_mut().for_each(|key| secret(Some(key)));
    settings.lookups.values_mut().for_each(|lookup| path(Some(&mut lookup.path)));
    for function in settings.functions.values_mut() {
        if let Function::Consume(consume) = function {
            path(consume.avro_schema.as_mut());
            secret(consume.schema_registry_auth.as_mut());
        }
    }
    for destination in settings.destinations.values_mut() {
        match destination {
            Destination::File(file) => path(Some(&mut file.path)),
            Destination::SplunkHec(splunk) => {
                secret(Some(&mut splunk.token));
                secret(splunk.proxy.as_mut());
                path(splunk.ca_file.as_mut());
            }
            Destination::Http(http) => {
                http.headers
                    .values_mut()
                    .chain([&mut http.url])
                    .chain(&mut http.proxy)
                    .for_each(|s| secret(Some(s)));
                path(http.ca_file.as_mut());
            }
            Destination::Iceberg(table) => {
                secret(table.token.as_mut());
                secret(table.storage_connection_string.as_mut());
                identity(&mut table.identity);
                path(table.ca_file.as_mut());
                if table.catalog == Catalog::Sql {
                    local(table.warehouse.as_mut());
                    local(table.uri.as_mut());
                }
            }
            Destination::Archive(archive) => {
                secret(archive.storage_connection_string.as_mut());
                identity(&mut archive.identity);
                path(archive.ca_file.as_mut());
                local(Some(&mut archive.location).filter(|location| !location.is_empty()));
            }
            Destination::Stdout(_) | Destination::EventHub(_) => {}
        }
    }
}

pub(crate) fn anchor_secret(secret: &mut Secret, base: &Path, is_certificate: bool) {
    match secret {
        Secret::File { file } => *file = base.join(&*file),
        Secret::Text(path) if is_certificate && !path.contains("-----BEGIN") => {
            *secret = Secret::File { file: base.join(path) };
        }
        _ => {}
    }
}
