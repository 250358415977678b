//! The host patterns of a policy, and the resolver that backs its wildcards.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use hubcap_client::Endpoint;
use hubcap_net::{Lookup, Resolver, is_public};

use crate::REFUSED;

/// A host that a policy grants.
///
/// | Form | Matches |
/// |---|---|
/// | `host:port` | That host and port, at whatever address the name has |
/// | `host` | That host on any port |
/// | `*.example.com`, with or without a port | Any name below `example.com`, at a public address only |
///
/// ```
/// let pattern: hubcap_config::HostPattern = "*.example.com:443".parse()?;
/// assert!(pattern.matches("a.example.com", 443));
/// assert!(!pattern.matches("example.com", 443));
/// assert!(!pattern.matches("notexample.com", 443));
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(try_from = "String")]
pub struct HostPattern {
    endpoint: Endpoint,
    is_wildcard: bool,
}

impl std::str::FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let below = text.trim().strip_prefix("*.");
        let endpoint = Endpoint::parse(below.unwrap_or(text)).filter(|endpoint| !endpoint.host.contains('*'));
        let endpoint = endpoint.ok_or_else(|| format!("{text:?} is not host, host:port or *.domain:port"))?;
        Ok(Self { endpoint, is_wildcard: below.is_some() })
    }
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl HostPattern {
    /// Whether it grants `host` on `port`.
    pub fn matches(&self, host: &str, port: u16) -> bool {
        self.matches_host(host) && self.endpoint.port.is_none_or(|granted| granted == port)
    }

    pub(crate) fn is_wildcard(&self) -> bool {
        self.is_wildcard
    }

    fn matches_host(&self, host: &str) -> bool {
        let host = host.to_ascii_lowercase();
        if !self.is_wildcard {
            return host == self.endpoint.host;
        }
        let is_below = host.strip_suffix(&self.endpoint.host).is_some_and(|labels| labels.ends_with('.'));
        is_below && host.parse::<IpAddr>().is_err()
    }

    /// A look-up knows no port, so a name is trusted with a private address only on every port
    /// that a wildcard would give it.
    fn covers(&self, host: &str, wildcard: &Self) -> bool {
        !self.is_wildcard
            && self.matches_host(host)
            && (self.endpoint.port.is_none() || self.endpoint.port == wildcard.endpoint.port)
    }
}

/// Refuses a private address for a name that only a wildcard grants. The socket goes to the very
/// addresses that were checked, so a name cannot change in between.
pub(crate) struct GuardedResolver {
    pub inner: Arc<dyn Resolver>,
    pub granted: Vec<HostPattern>,
}

impl Resolver for GuardedResolver {
    fn resolve(&self, host: &str) -> Lookup {
        let mut wildcards =
            self.granted.iter().filter(|pattern| pattern.is_wildcard && pattern.matches_host(host));
        let guarded =
            wildcards.any(|wildcard| !self.granted.iter().any(|exact| exact.covers(host, wildcard)));
        let (lookup, host) = (self.inner.resolve(host), host.to_owned());
        Box::pin(async move {
            let addresses = lookup.await?;
            match addresses.iter().find(|address| guarded && !is_public(**address)) {
                None => Ok(addresses),
                Some(address) => Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    format!(
                        "{REFUSED}: {host} resolves to the private address {address}, which a wildcard \
                         does not grant; to allow it, name it exactly: hosts = [\"{host}\"]"
                    ),
                )),
            }
        })
    }
}
