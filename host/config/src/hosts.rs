//! The host patterns of a policy, and the resolver that backs its wildcards.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;

use hubcap_azure::Endpoint;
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
        let mut endpoint =
            endpoint.ok_or_else(|| format!("{text:?} is not host, host:port or *.domain:port"))?;
        // `Endpoint` drops port 21, and no port would grant them all.
        let written_port =
            text.trim().trim_end_matches('/').rsplit_once(':').and_then(|(_, port)| port.parse().ok());
        endpoint.port = endpoint.port.or(written_port);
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
    /// The key of `granted` in the policy.
    pub key: &'static str,
}

impl Resolver for GuardedResolver {
    fn resolve(&self, host: &str) -> Lookup {
        let mut wildcards =
            self.granted.iter().filter(|pattern| pattern.is_wildcard && pattern.matches_host(host));
        let guarded =
            wildcards.any(|wildcard| !self.granted.iter().any(|exact| exact.covers(host, wildcard)));
        let (lookup, host, key) = (self.inner.resolve(host), host.to_owned(), self.key);
        Box::pin(async move {
            let addresses = lookup.await?;
            match addresses.iter().find(|address| guarded && !is_public(**address)) {
                None => Ok(addresses),
                Some(address) => Err(io::Error::new(
                    io::ErrorKind::PermissionDenied,
                    hubcap_error::Error::denied(format!(
                        "{REFUSED}: {host} resolves to the private address {address}, which a wildcard \
                         does not grant; to allow it, name it exactly: {key} = [\"{host}\"]"
                    )),
                )),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use std::task::{Context, Poll, Waker};

    use super::*;

    struct Fixed(Vec<IpAddr>);

    impl Resolver for Fixed {
        fn resolve(&self, _: &str) -> Lookup {
            Box::pin(std::future::ready(Ok(self.0.clone())))
        }
    }

    /// Only looks the name up. Nothing here can open a socket.
    fn resolve(granted: &[&str], addresses: &[&str]) -> io::Result<Vec<IpAddr>> {
        let inner = Arc::new(Fixed(addresses.iter().map(|address| address.parse().unwrap()).collect()));
        let granted = granted.iter().map(|pattern| pattern.parse().unwrap()).collect();
        let mut lookup = GuardedResolver { inner, granted, key: "hosts" }.resolve("a.hubs.test");
        let Poll::Ready(found) = lookup.as_mut().poll(&mut Context::from_waker(Waker::noop())) else {
            panic!("a fixed look-up does not wait")
        };
        found
    }

    #[test]
    fn a_wildcard_grants_no_loopback_private_or_link_local_address() {
        let v4 =
            ["127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.0.1", "169.254.1.1", "100.64.0.1"];
        let v6 = ["::1", "::", "fe80::1", "fd00::1", "::ffff:10.1.2.3", "64:ff9b::a01:203", "2002:a01:203::"];
        for address in v4.into_iter().chain(v6) {
            for addresses in [&[address][..], &["203.0.113.7", address]] {
                let refusal = resolve(&["*.hubs.test:5671"], addresses).unwrap_err().to_string();
                assert!(refusal.starts_with(REFUSED) && refusal.ends_with(r#"hosts = ["a.hubs.test"]"#));
            }
        }
    }

    #[test]
    fn a_wildcard_grants_a_public_address() {
        assert_eq!(resolve(&["*.hubs.test"], &["203.0.113.7", "2001:db8::7"]).unwrap().len(), 2);
    }

    #[test]
    fn an_exact_name_grants_a_private_address_unless_a_wildcard_would_add_ports() {
        assert!(resolve(&["*.hubs.test:5671", "a.hubs.test:5671"], &["10.1.2.3"]).is_ok());
        assert!(resolve(&["*.hubs.test:5671", "a.hubs.test"], &["10.1.2.3"]).is_ok());
        assert!(resolve(&["*.hubs.test", "a.hubs.test:5671"], &["10.1.2.3"]).is_err());
    }

    #[test]
    fn a_pattern_with_a_port_grants_that_port_alone() {
        for (host, port) in [("hubs.test", 21), ("hubs.test", 80), ("hubs.test", 5671), ("[::1]", 21)] {
            let pattern: HostPattern = format!("{host}:{port}").parse().unwrap();
            assert!(pattern.matches(host, port) && !pattern.matches(host, port + 1), "{host}:{port}");
        }
    }
}
