//! What an untrusted configuration, and any component, may do.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hubcap_net::{Network, Resolver};
use hubcap_settings::Secret;
use serde::Deserialize;

use crate::hosts::GuardedResolver;
use crate::source::SourceFile;
use crate::{HostPattern, Problems, paths};

/// What a configuration and its connector may do. The default grants nothing.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Where the configuration may connect, for any purpose.
    pub hosts: Vec<HostPattern>,
    /// Folders that destinations may write below.
    pub write_dirs: Vec<PathBuf>,
    /// Folders that a `ca_file`, a look-up table or an Avro schema may be read from.
    pub read_dirs: Vec<PathBuf>,
    /// Environment variables that settings may come from. The configuration's author can learn their values.
    pub variables: Vec<String>,
    /// Hosts that may be sent a token of this machine's own identity. A wildcard grants nothing here.
    pub identity_hosts: Vec<HostPattern>,
    /// Where a component may call through wasi:http.
    pub component_http: Vec<HostPattern>,
    /// What the connector may use.
    pub limits: Limits,
    /// By variable name, or by a path, which has a slash in it.
    secrets: BTreeMap<String, SecretGrant>,
    #[serde(skip)]
    base: PathBuf,
    #[serde(skip)]
    trusts_configuration: bool,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SecretGrant {
    /// A hash key goes nowhere, and needs none.
    #[serde(default)]
    hosts: Vec<HostPattern>,
}

/// What a connector may use. An error names the limit that was reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// Memory per instance, in MiB.
    pub memory_mb: u32,
    /// The connector's own running time in one call.
    pub call_timeout_ms: u32,
    /// How long one call may wait in all, for HTTP or a WASI timer.
    pub wait_timeout_ms: u32,
    /// What one call may hand to the host, in MiB.
    pub output_mb: u32,
    /// Resources that an instance may hold at once.
    pub handles: u32,
    /// What one call may log, in KiB.
    pub log_kb: u32,
    /// Instances at once.
    pub instances: u32,
    /// The most that an untrusted configuration's `memory_budget_mb` may be.
    pub buffer_mb: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            memory_mb: 128,
            call_timeout_ms: 2000,
            wait_timeout_ms: 10_000,
            output_mb: 128,
            handles: 256,
            log_kb: 64,
            instances: 8,
            buffer_mb: 64,
        }
    }
}

impl Policy {
    /// For a configuration that you wrote yourself: it may name any host, secret and file.
    /// The limits hold, and the component still has no network of its own.
    pub fn trusted() -> Self {
        Self { trusts_configuration: true, ..Self::default() }
    }

    /// Reads a file. Paths in it are relative to its folder.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Problems> {
        Self::read(&SourceFile::read(path.as_ref())?, path.as_ref().parent().unwrap_or(Path::new("")))
    }

    /// Reads TOML or JSON. Paths in it are relative to the working folder.
    pub fn parse(text: &str) -> Result<Self, Problems> {
        Self::read(&SourceFile::new("policy", text)?, Path::new(""))
    }

    fn read(source: &SourceFile, base: &Path) -> Result<Self, Problems> {
        let mut policy: Self = source.deserialize()?;
        if policy.identity_hosts.iter().any(HostPattern::is_wildcard) {
            let found =
                (vec!["identity_hosts".into()], "it takes no wildcard".into(), "name each host".into());
            return Err(Problems(source.locate([found])));
        }
        policy
            .write_dirs
            .iter_mut()
            .chain(&mut policy.read_dirs)
            .for_each(|folder| *folder = base.join(&*folder));
        Ok(Self { base: base.to_owned(), ..policy })
    }

    /// Whether it came from [`trusted`](Self::trusted).
    pub fn is_trusted(&self) -> bool {
        self.trusts_configuration
    }

    /// Whether the configuration may connect to `host`.
    pub fn may_connect(&self, host: &str, port: u16) -> bool {
        self.trusts_configuration || self.hosts.iter().any(|pattern| pattern.matches(host, port))
    }

    /// Whether a destination may write at `path`, as the file system stands now.
    pub fn may_write(&self, path: &Path) -> bool {
        self.trusts_configuration || paths::is_inside(path, &self.write_dirs)
    }

    /// The way out for the configuration's connections and destinations.
    pub fn network(&self, resolver: Arc<dyn Resolver>) -> Network {
        Network::new(Arc::new(GuardedResolver { inner: resolver, granted: self.hosts.clone(), key: "hosts" }))
    }

    /// The way out for a component's own HTTP calls.
    pub fn component_network(&self, resolver: Arc<dyn Resolver>) -> Network {
        let granted = self.component_http.clone();
        Network::new(Arc::new(GuardedResolver { inner: resolver, granted, key: "component_http" }))
    }

    pub(crate) fn may_read_file(&self, path: &Path) -> bool {
        self.trusts_configuration || paths::is_inside(path, &self.read_dirs)
    }

    pub(crate) fn may_read_variable(&self, name: &str) -> bool {
        self.trusts_configuration || self.variables.iter().any(|granted| granted == name)
    }

    /// Whether the configuration may use `secret` at all.
    pub fn may_read(&self, secret: &Secret) -> bool {
        self.trusts_configuration || matches!(secret, Secret::Text(_)) || self.hosts_for(secret).is_some()
    }

    /// Where a secret of this machine may go.
    pub(crate) fn hosts_for(&self, secret: &Secret) -> Option<&[HostPattern]> {
        let names_it = |name: &str| match secret {
            Secret::Env { env } => name == env && !name.contains('/'),
            Secret::File { file } if name.contains('/') => {
                paths::resolve(file).is_some_and(|file| Some(file) == paths::resolve(&self.base.join(name)))
            }
            _ => false,
        };
        self.secrets.iter().find(|(name, _)| names_it(name)).map(|(_, grant)| grant.hosts.as_slice())
    }
}
