//! Lists every way in which a configuration reaches out, and checks each against a policy.

use std::path::Path;

use hubcap_settings::{
    Auth, Catalog, Connection, Consume, Destination, Function, Iceberg, Identity, RegistryType, Runtime,
    Secret, Settings, StoreKind,
};
use secrecy::ExposeSecret;
use url::Url;

use crate::{Finding, HubAddress, Policy, REFUSED, paths};

pub(crate) fn refusals(settings: &Settings, policy: &Policy) -> Vec<Finding> {
    let mut check =
        Check { policy, entry: Vec::new(), proxy: None, has_own_roots: false, refusals: Vec::new() };
    if policy.is_trusted() {
        return check.refusals;
    }
    for (label, connection) in &settings.connections {
        check.enter("connections", label, connection.proxy.as_ref(), connection.ca_file.as_deref());
        check.connection(connection);
    }
    for (name, destination) in &settings.destinations {
        check.destination(name, destination);
    }
    for (name, function) in &settings.functions {
        if let (Function::Consume(consume), Some((label, connection))) =
            (function, settings.connection(function.common().connection.as_deref()))
        {
            check.schemas(name, consume, label, connection);
        }
    }
    for (name, lookup) in &settings.lookups {
        check.enter("lookups", name, None, None);
        check.reads("path", &lookup.path);
    }
    for (name, key) in &settings.hash_keys {
        check.enter("hash_keys", name, None, None);
        if !policy.may_read(key) {
            check.refuse("", format!("reading {key:?} is not granted"), secret_line(key, None));
        }
    }
    // A budget that was left at its default is cut to the limit instead.
    let budget_mb = settings.runtime.memory_budget_mb;
    if budget_mb > policy.limits.buffer_mb.into() && budget_mb != Runtime::default().memory_budget_mb {
        check.entry = vec!["runtime".into()];
        let line = format!("[limits]\nbuffer_mb = {budget_mb}");
        check.refuse("memory_budget_mb", "the memory budget is above the limit".into(), line);
    }
    check.refusals
}

#[derive(Clone)]
struct Peer {
    host: String,
    port: u16,
    is_tls: bool,
}

impl Peer {
    fn of(url: &Url) -> Result<Self, String> {
        let (host, port) =
            url.host_str().zip(url.port_or_known_default()).ok_or("the address has no host")?;
        Ok(Self { host: host.to_owned(), port, is_tls: url.scheme() == "https" })
    }

    fn parse(address: &str) -> Result<Self, String> {
        Self::of(&Url::parse(address).map_err(|_| "the address is not a URL")?)
    }

    fn found(url: Result<Url, impl ToString>) -> Result<Self, String> {
        Self::of(&url.map_err(|error| error.to_string())?)
    }

    fn in_secret(secret: &Secret) -> Result<Self, String> {
        Self::parse(secret.read().map_err(|error| error.to_string())?.expose_secret())
    }
}

impl std::fmt::Display for Peer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

struct Check<'a> {
    policy: &'a Policy,
    entry: Vec<String>,
    proxy: Option<Peer>,
    has_own_roots: bool,
    refusals: Vec<Finding>,
}

impl Check<'_> {
    fn enter(&mut self, table: &str, name: &str, proxy: Option<&Secret>, ca_file: Option<&Path>) {
        self.entry = vec![table.to_owned(), name.to_owned()];
        (self.proxy, self.has_own_roots) = (None, false);
        self.proxy = proxy.and_then(|proxy| self.host_in_secret("proxy", proxy, || Peer::in_secret(proxy)));
        self.has_own_roots = ca_file.is_some();
        ca_file.into_iter().for_each(|file| self.reads("ca_file", file));
    }

    fn reads(&mut self, key: &str, file: &Path) {
        if !self.policy.may_read_file(file) {
            self.refuse(
                key,
                format!("reading {} is not granted", file.display()),
                folder_line("read_dirs", file),
            );
        }
    }

    /// A registry is reached as the function's connection is, through its proxy and with its identity.
    fn schemas(&mut self, name: &str, function: &Consume, label: &str, connection: &Connection) {
        // What is wrong with the connection itself is said once, in its own place.
        let known = self.refusals.len();
        self.enter("connections", label, connection.proxy.as_ref(), connection.ca_file.as_deref());
        self.refusals.truncate(known);
        self.entry = vec!["functions".into(), name.into()];
        function.avro_schema.iter().for_each(|file| self.reads("avro_schema", file));
        let Some(registry) = function.schema_registry.as_deref().map(Peer::parse) else { return };
        if function.registry_type() == Some(RegistryType::Azure) {
            return self.signed_in("schema_registry", "schema_registry.", &connection.identity, registry);
        }
        let registry = self.host("schema_registry", registry);
        function
            .schema_registry_auth
            .iter()
            .for_each(|secret| self.secret("schema_registry_auth", secret, registry.as_ref()));
    }

    fn connection(&mut self, connection: &Connection) {
        let hub = || {
            let address = HubAddress::of(connection)?;
            let (host, port) = address.socket();
            Ok(Peer { host: host.to_owned(), port, is_tls: address.tls })
        };
        let key = |usual| if connection.custom_endpoint.is_some() { "custom_endpoint" } else { usual };
        match (connection.identity.auth.unwrap_or_default(), &connection.connection_string) {
            (Auth::ConnectionString, Some(secret)) => {
                if self.may_read("connection_string", secret) {
                    self.host_in_secret(key("connection_string"), secret, hub);
                }
            }
            _ => self.signed_in(key("namespace_host"), "", &connection.identity, hub()),
        }

        let checkpoint = &connection.checkpoint;
        let account = || Peer::found(hubcap_azure::storage_account::blob_endpoint(connection));
        match (hubcap_azure::storage_account::blob_identity(connection), &checkpoint.connection_string) {
            _ if checkpoint.store != StoreKind::Blob => {}
            (None, Some(secret)) => {
                drop(self.host_in_secret("checkpoint.connection_string", secret, account))
            }
            (identity, _) => {
                let identity = identity.unwrap_or_default();
                let prefix = if checkpoint.identity.auth.is_some() { "checkpoint." } else { "" };
                self.signed_in("checkpoint.account_name", prefix, &identity, account());
            }
        }

        if connection.management.subscription_id.is_some() && connection.management.resource_group.is_some() {
            let arm = Peer::found(hubcap_azure::arm::endpoint(connection));
            self.signed_in("management.endpoint", "", &connection.identity, arm);
        }
    }

    fn destination(&mut self, name: &str, destination: &Destination) {
        let mut enter = |proxy: &Option<Secret>, ca_file: Option<&Path>| {
            self.enter("destinations", name, proxy.as_ref(), ca_file)
        };
        match destination {
            Destination::File(file) => {
                enter(&None, None);
                self.writes("path", &file.path);
            }
            Destination::SplunkHec(splunk) => {
                enter(&splunk.proxy, splunk.ca_file.as_deref());
                self.has_own_roots |= splunk.certificate_sha256.is_some();
                let collector = self.host("url", Peer::parse(&splunk.url));
                self.secret("token", &splunk.token, collector.as_ref());
            }
            Destination::Http(http) => {
                enter(&http.proxy, http.ca_file.as_deref());
                self.has_own_roots |= http.certificate_sha256.is_some();
                let server = self.host_in_secret("url", &http.url, || Peer::in_secret(&http.url));
                for (header, value) in &http.headers {
                    self.secret(&format!("headers.{header}"), value, server.as_ref());
                }
            }
            Destination::Iceberg(table) => {
                enter(&None, table.ca_file.as_deref());
                self.iceberg(table);
            }
            Destination::Archive(archive) => {
                enter(&None, archive.ca_file.as_deref());
                let account =
                    || Peer::found(crate::BlobLocation::of(archive).map(|location| location.endpoint));
                match &archive.storage_connection_string {
                    _ if !archive.is_remote() => {
                        self.writes("location", &Path::new(&archive.location).join("object"))
                    }
                    Some(secret) => drop(self.host_in_secret("storage_connection_string", secret, account)),
                    None => self.signed_in("location", "", &archive.identity, account()),
                }
            }
            Destination::Stdout(_) | Destination::EventHub(_) => {}
        }
    }

    fn iceberg(&mut self, table: &Iceberg) {
        let local = |place: &str| {
            Path::new(place.trim_start_matches("file://").trim_start_matches("sqlite://")).to_owned()
        };
        match (table.catalog, &table.uri) {
            (Catalog::Rest, uri) => {
                let catalog = self.host("uri", Peer::parse(uri.as_deref().unwrap_or_default()));
                table.token.iter().for_each(|token| self.secret("token", token, catalog.as_ref()));
            }
            (Catalog::Sql, uri) => uri.iter().for_each(|uri| self.writes("uri", &local(uri))),
        }
        let in_azure = table.warehouse.as_deref().filter(|warehouse| warehouse.starts_with("abfs"));
        if let (None, Catalog::Sql, Some(warehouse)) = (in_azure, table.catalog, &table.warehouse) {
            self.writes("warehouse", &local(warehouse));
        }
        let account = || Peer::found(crate::warehouse_endpoint(table));
        match &table.storage_connection_string {
            Some(secret) => drop(self.host_in_secret("storage_connection_string", secret, account)),
            None if in_azure.is_some() => self.signed_in("warehouse", "", &table.identity, account()),
            None => {}
        }
    }

    /// A token is as good as the secret that it came from, so it may go only where that may.
    fn signed_in(&mut self, key: &str, prefix: &str, identity: &Identity, resource: Result<Peer, String>) {
        let resource = self.host(key, resource);
        let is_own = identity.auth == Some(Auth::ServicePrincipal);
        let authority = Peer::found(hubcap_azure::authority(identity));
        // The default credential sends the environment's secret to the authority of the cloud that is named.
        let picks_cloud = identity.cloud.is_some() && identity.auth != Some(Auth::ManagedIdentity);
        let is_dialled = is_own || picks_cloud || identity.authority_host.is_some();
        let authority = if is_dialled {
            self.host(&format!("{prefix}authority_host"), authority)
        } else {
            authority.ok()
        };
        if is_own {
            for (name, secret) in [
                ("client_secret", &identity.client_secret),
                ("client_certificate", &identity.client_certificate),
                ("client_certificate_password", &identity.client_certificate_password),
            ] {
                let key = format!("{prefix}{name}");
                secret.iter().for_each(|secret| self.secret(&key, secret, authority.iter().chain(&resource)));
            }
            return;
        }
        let exposed = self.readers(authority.iter().filter(|_| is_dialled).chain(&resource));
        for peer in exposed {
            let granted = |pattern: &crate::HostPattern| {
                !pattern.is_wildcard() && pattern.matches(&peer.host, peer.port)
            };
            if !self.policy.identity_hosts.iter().any(granted) {
                let message = format!("this machine's own identity may not be sent to {peer}");
                self.refuse(&format!("{prefix}auth"), message, format!("identity_hosts = [\"{peer}\"]"));
            }
        }
    }

    /// A host that is written inside a secret, which is read only if it is granted.
    fn host_in_secret(
        &mut self,
        key: &str,
        secret: &Secret,
        peer: impl Fn() -> Result<Peer, String>,
    ) -> Option<Peer> {
        let peer = self.may_read(key, secret).then(peer).and_then(|peer| self.host(key, peer))?;
        self.secret(key, secret, [&peer]);
        Some(peer)
    }

    fn host(&mut self, key: &str, peer: Result<Peer, String>) -> Option<Peer> {
        match &peer {
            Ok(peer) if self.policy.may_connect(&peer.host, peer.port) => {}
            Ok(peer) => self.refuse(
                key,
                format!("connecting to {peer} is not granted"),
                format!("hosts = [\"{peer}\"]"),
            ),
            Err(problem) => {
                let message = format!("where this leads cannot be checked against the policy: {problem}");
                self.refusals.push((self.path(key), message, "correct the setting".into()));
            }
        }
        peer.ok()
    }

    fn may_read(&mut self, key: &str, secret: &Secret) -> bool {
        let granted = self.policy.may_read(secret);
        if !granted {
            self.refuse(
                key,
                format!("reading {secret:?} is not granted"),
                secret_line(secret, Some("HOST:PORT")),
            );
        }
        granted
    }

    fn secret<'p>(&mut self, key: &str, secret: &Secret, to: impl IntoIterator<Item = &'p Peer>) {
        let Some(hosts) = self.may_read(key, secret).then(|| self.policy.hosts_for(secret)).flatten() else {
            return;
        };
        for peer in self.readers(to) {
            if !hosts.iter().any(|pattern| pattern.matches(&peer.host, peer.port)) {
                self.refuse(
                    key,
                    format!("{secret:?} may not be sent to {peer}"),
                    secret_line(secret, Some(&peer.to_string())),
                );
            }
        }
    }

    /// Who can read what is sent to `peers`. A proxy can, unless TLS with the system's roots shuts it out.
    fn readers<'p>(&self, peers: impl IntoIterator<Item = &'p Peer>) -> Vec<Peer> {
        let mut readers: Vec<Peer> = peers.into_iter().cloned().collect();
        if self.has_own_roots || readers.iter().any(|peer| !peer.is_tls) {
            readers.extend(self.proxy.clone());
        }
        readers
    }

    fn writes(&mut self, key: &str, path: &Path) {
        if !self.policy.may_write(path) {
            self.refuse(
                key,
                format!("writing {} is not granted", path.display()),
                folder_line("write_dirs", path),
            );
        }
    }

    fn refuse(&mut self, key: &str, message: String, line: String) {
        let (message, fix) = refusal(&message, &line);
        self.refusals.push((self.path(key), message, fix));
    }

    fn path(&self, key: &str) -> Vec<String> {
        self.entry.iter().cloned().chain(key.split_terminator('.').map(str::to_owned)).collect()
    }
}

/// The message and fix for something that this `line` of policy would allow.
pub(crate) fn refusal(message: &str, line: &str) -> (String, String) {
    (
        format!("{REFUSED}: {message}"),
        format!("to allow it, add this to the policy:\n{line}").replace('\n', "\n    "),
    )
}

fn real(path: &Path) -> std::path::PathBuf {
    paths::resolve(path).unwrap_or_else(|| path.to_owned())
}

fn folder_line(key: &str, file: &Path) -> String {
    format!("{key} = [{:?}]", real(file).parent().unwrap_or(file))
}

fn secret_line(secret: &Secret, host: Option<&str>) -> String {
    let name = match secret {
        Secret::Env { env } => env.clone(),
        Secret::File { file } => format!("{:?}", real(file)),
        Secret::Text(_) => String::new(),
    };
    format!("[secrets.{name}]\nhosts = {:?}", host.as_slice())
}
