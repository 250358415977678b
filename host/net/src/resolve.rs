//! Turns names into addresses.

use std::collections::HashSet;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::Arc;

use hubcap_error::{Cause, Error, find};
use parking_lot::Mutex;

use crate::BadEndpoint;

/// A component may ask for any number of names under a wildcard.
const REMEMBERED_NAMES: usize = 1024;

/// A look-up in progress.
pub type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;

/// Turns a name into the addresses that will be dialled. It can refuse by returning an error.
pub trait Resolver: Send + Sync + 'static {
    /// Looks `host` up. An IP address stands for itself.
    fn resolve(&self, host: &str) -> Lookup;
}

/// The operating system's resolver.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemResolver;

impl Resolver for SystemResolver {
    fn resolve(&self, host: &str) -> Lookup {
        let host = host.to_owned();
        Box::pin(
            async move { Ok(tokio::net::lookup_host((host, 0)).await?.map(|found| found.ip()).collect()) },
        )
    }
}

/// A name that has never resolved is taken for a mistake, and one that has for an outage.
pub(crate) struct Remembering {
    inner: Arc<dyn Resolver>,
    resolved: Arc<Mutex<HashSet<String>>>,
}

impl Remembering {
    pub fn new(inner: Arc<dyn Resolver>) -> Self {
        Self { inner, resolved: Arc::default() }
    }
}

impl Resolver for Remembering {
    fn resolve(&self, host: &str) -> Lookup {
        let (lookup, resolved, host) = (self.inner.resolve(host), self.resolved.clone(), host.to_owned());
        Box::pin(async move {
            let outcome = lookup.await;
            let mut resolved = resolved.lock();
            match outcome {
                Err(error) if !resolved.contains(&host) && find::<Error>(&error).is_none() => {
                    Err(io::Error::other(Cause::new(error).with_source(BadEndpoint::UnknownHost)))
                }
                Ok(addresses) if resolved.len() < REMEMBERED_NAMES => {
                    resolved.insert(host);
                    Ok(addresses)
                }
                outcome => outcome,
            }
        })
    }
}

pub(crate) struct ForHttp(pub Arc<dyn Resolver>);

impl reqwest::dns::Resolve for ForHttp {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let lookup = self.0.resolve(name.as_str());
        Box::pin(async move {
            let addresses = lookup.await?.into_iter().map(|ip| SocketAddr::new(ip, 0));
            Ok(Box::new(addresses) as reqwest::dns::Addrs)
        })
    }
}

/// Whether `address` is on the internet, and not on this machine, its link or a private network.
pub fn is_public(address: IpAddr) -> bool {
    // Azure's platform endpoint has a public number but is reachable only from inside a machine.
    const AZURE_WIRE_SERVER: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            let special = matches!(v4.octets(), [0 | 224.., ..] | [100, 64..=127, ..] | [198, 18..=19, ..]);
            !(special || v4.is_loopback() || v4.is_private() || v4.is_link_local() || v4 == AZURE_WIRE_SERVER)
        }
        IpAddr::V6(v6) => match v6.octets() {
            // NAT64 and 6to4 carry an IPv4 address inside.
            [0, 0x64, 0xff, 0x9b, .., a, b, c, d] | [0x20, 0x02, a, b, c, d, ..] => {
                is_public(Ipv4Addr::new(a, b, c, d).into())
            }
            [first, ..] => first & 0xe0 == 0x20,
        },
    }
}
