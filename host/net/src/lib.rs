//! Every outbound socket of Hubcap: name resolution, proxies, TLS and HTTP.
//!
//! Nothing else in Hubcap opens a socket, so a [`Resolver`] sees every name that is dialled.
//! HTTP clients follow no redirect and take no proxy from the environment: a request goes to the
//! host that it names, or to the proxy that was configured.

mod backoff;
mod classify;
mod pinning;
mod proxy;
mod resolve;

pub use backoff::Backoff;
pub use classify::{BadEndpoint, classify};
pub use resolve::{Lookup, Resolver, SystemResolver, is_public};

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hubcap_error::Cause;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use secrecy::{ExposeSecret, SecretString};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use url::Url;

use crate::pinning::{PinningVerifier, Trust};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// A way out of this process. Clones share their TLS settings and HTTP connections.
#[derive(Clone)]
pub struct Network {
    resolver: Arc<dyn Resolver>,
    proxy: Option<Url>,
    extra_roots: Vec<CertificateDer<'static>>,
    pin: Pin,
    // Reading the system's certificates takes milliseconds, so it waits until something needs TLS.
    tls: Arc<OnceLock<Arc<rustls::ClientConfig>>>,
    http: Arc<OnceLock<reqwest::Client>>,
}

/// Whether a server is known by its certificate's SHA-256 fingerprint.
#[derive(Clone, Copy, Debug, Default)]
pub enum Pin {
    /// The settings have no `certificate_sha256`.
    #[default]
    Unavailable,
    /// They could have one, so the error for an untrusted certificate gives its fingerprint.
    Unset,
    /// Only this certificate is trusted, whatever its names, dates and issuer.
    Set([u8; 32]),
}

impl Default for Network {
    fn default() -> Self {
        Self::new(Arc::new(SystemResolver))
    }
}

impl std::fmt::Debug for Network {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Network").finish_non_exhaustive()
    }
}

impl Network {
    /// Direct connections that trust the system's certificates.
    pub fn new(resolver: Arc<dyn Resolver>) -> Self {
        Self::direct(Arc::new(resolve::Remembering::new(resolver)))
    }

    fn direct(resolver: Arc<dyn Resolver>) -> Self {
        let (extra_roots, pin) = (Vec::new(), Pin::default());
        Self { resolver, proxy: None, extra_roots, pin, tls: Arc::default(), http: Arc::default() }
    }

    /// The same resolver, through `proxy` and trusting the PEM certificates in `ca_file` too.
    pub fn configured(&self, proxy: Option<&SecretString>, ca_file: Option<&Path>) -> io::Result<Self> {
        let mut network = Self::direct(self.resolver.clone());
        network.proxy = proxy.map(|address| parse_proxy(address.expose_secret())).transpose()?;
        if let Some(path) = ca_file {
            let unusable = |cause: &dyn std::fmt::Display| {
                io::Error::new(io::ErrorKind::InvalidInput, format!("ca_file {}: {cause}", path.display()))
            };
            let pem = std::fs::read_to_string(path).map_err(|error| unusable(&error))?;
            network.extra_roots =
                CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes())
                    .collect::<Result<_, _>>()
                    .map_err(|_| unusable(&"it is not valid PEM"))?;
            if network.extra_roots.is_empty() {
                return Err(unusable(&"it holds no PEM certificate"));
            }
        }
        Ok(network)
    }

    /// The same way out, with `pin` for its servers.
    pub fn pinned(self, pin: Pin) -> Self {
        Self { pin, tls: Arc::default(), http: Arc::default(), ..self }
    }

    /// Opens a TCP stream to `host`, through the proxy if there is one.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let Some(proxy) = &self.proxy else { return self.dial(host, port).await };
        let (proxy_host, proxy_port) = (proxy.host_str().unwrap_or_default(), proxy.port().unwrap_or(80));
        let stream = self.dial(proxy_host, proxy_port).await.map_err(|error| {
            io::Error::other(
                Cause::new(format!("the proxy {proxy_host}:{proxy_port}: {error}")).with_source(error),
            )
        })?;
        proxy::tunnel(stream, proxy, host, port).await
    }

    /// Starts TLS on `stream` and checks that the peer is `host`.
    pub async fn secure(&self, stream: TcpStream, host: &str) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(unbracketed(host).to_owned()).map_err(io::Error::other)?;
        tokio_rustls::TlsConnector::from(self.tls()?).connect(name, stream).await
    }

    /// An HTTP client with a deadline on every request.
    pub fn http(&self) -> io::Result<reqwest::Client> {
        if let Some(client) = self.http.get() {
            return Ok(client.clone());
        }
        let builder = reqwest::Client::builder()
            .tls_backend_preconfigured(rustls::ClientConfig::clone(&*self.tls()?))
            .dns_resolver(resolve::ForHttp(self.resolver.clone()))
            .redirect(reqwest::redirect::Policy::none())
            .user_agent(concat!("hubcap/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT);
        let builder = match &self.proxy {
            Some(proxy) => builder.proxy(reqwest::Proxy::all(proxy.clone()).map_err(io::Error::other)?),
            None => builder.no_proxy(),
        };
        let client = builder.build().map_err(io::Error::other)?;
        Ok(self.http.get_or_init(|| client).clone())
    }

    async fn dial(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let addresses = self.resolver.resolve(unbracketed(host)).await?;
        let addresses: Vec<_> = addresses.into_iter().map(|ip| std::net::SocketAddr::new(ip, port)).collect();
        let stream = TcpStream::connect(addresses.as_slice()).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn tls(&self) -> io::Result<Arc<rustls::ClientConfig>> {
        if let Some(config) = self.tls.get() {
            return Ok(config.clone());
        }
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let system = || {
            rustls_platform_verifier::Verifier::new_with_extra_roots(
                self.extra_roots.clone(),
                provider.clone(),
            )
            .map(Arc::new)
            .map_err(io::Error::other)
        };
        let algorithms = provider.signature_verification_algorithms;
        let verifier: Arc<dyn ServerCertVerifier> = match self.pin {
            Pin::Unavailable => system()?,
            Pin::Unset => Arc::new(PinningVerifier { trust: Trust::Authorities(system()?), algorithms }),
            Pin::Set(fingerprint) => {
                Arc::new(PinningVerifier { trust: Trust::Fingerprint(fingerprint), algorithms })
            }
        };
        let config = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .dangerous() // rustls's name for any verifier but its own.
            .with_custom_certificate_verifier(verifier)
            .with_no_client_auth();
        Ok(self.tls.get_or_init(|| Arc::new(config)).clone())
    }
}

/// Reads a proxy's address. The error never repeats it, since it may hold a password.
pub fn parse_proxy(address: &str) -> io::Result<Url> {
    Url::parse(address).ok().filter(|url| url.scheme() == "http" && url.has_host()).ok_or_else(|| {
        io::Error::new(io::ErrorKind::InvalidInput, "a proxy must look like http://[user:password@]host:port")
    })
}

/// An error and its causes on one line. Strip a `reqwest` error of a secret URL first.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()).map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

fn unbracketed(host: &str) -> &str {
    host.trim_start_matches('[').trim_end_matches(']')
}
