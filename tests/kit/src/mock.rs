//! A scripted HTTP server, under the stand-ins for Azure's services. It has its own thread and runtime.

use std::collections::{BTreeMap, VecDeque};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use axum::extract::Query;
use axum::http::{HeaderMap, Method, Uri};
use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::{TlsAcceptor, rustls};

/// A request that a [`Mock`] received.
#[derive(Clone, Debug)]
pub struct Request {
    /// Such as `GET`.
    pub method: String,
    /// As sent, with its escapes.
    pub path: String,
    /// Decoded.
    pub query: BTreeMap<String, String>,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
    /// The body, as text.
    pub body: String,
}

impl Request {
    /// A header, or nothing if it is absent.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// A query parameter, or else a field of the form in the body, or nothing.
    pub fn parameter(&self, name: &str) -> String {
        let form = || decode(&format!("/?{}", self.body).parse().ok()?).remove(name);
        self.query.get(name).cloned().or_else(form).unwrap_or_default()
    }
}

fn decode(uri: &Uri) -> BTreeMap<String, String> {
    Query::try_from_uri(uri).map(|Query(pairs)| pairs).unwrap_or_default()
}

/// What a [`Mock`] answers.
#[derive(Clone, Debug)]
pub struct Reply {
    status: u16,
    headers: Vec<(String, String)>,
    body: String,
}

impl Reply {
    /// A reply with no headers.
    pub fn new(status: u16, body: impl Into<String>) -> Self {
        Self { status, headers: Vec::new(), body: body.into() }
    }

    /// A reply of JSON.
    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, body.to_string()).header("content-type", "application/json")
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }
}

/// A version of TLS.
#[derive(Clone, Copy, Debug)]
pub enum TlsVersion {
    /// 1.2
    V1_2,
    /// 1.3
    V1_3,
}

/// A server on 127.0.0.1 that records each request.
pub struct Mock {
    url: String,
    port: u16,
    log: Arc<Mutex<Log>>,
    folder: TempDir,
    _stop: oneshot::Sender<()>,
}

#[derive(Default)]
struct Log {
    requests: Vec<Request>,
    queued: VecDeque<Reply>,
}

impl Mock {
    /// Serves plain HTTP.
    pub fn http(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(Arc::new(answer), |_| None)
    }

    /// Serves HTTPS as `127.0.0.1` and `localhost`, under a new certificate authority.
    pub fn https(answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        Self::start(Arc::new(answer), |mock| Some(mock.certify()))
    }

    /// Serves HTTPS of one version with this PEM certificate, and signs with this PEM key even if it is another's.
    pub fn https_as(
        certificate: &str,
        key: &str,
        version: TlsVersion,
        answer: impl Fn(&Request) -> Reply + Send + Sync + 'static,
    ) -> Self {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let key =
            provider.key_provider.load_private_key(PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap());
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let version = match version {
            TlsVersion::V1_2 => &rustls::version::TLS12,
            TlsVersion::V1_3 => &rustls::version::TLS13,
        };
        let config = rustls::ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[version])
            .unwrap()
            .with_no_client_auth()
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key.unwrap()))));
        Self::start(Arc::new(answer), |_| Some(Arc::new(config).into()))
    }

    fn start(
        answer: Arc<dyn Fn(&Request) -> Reply + Send + Sync>,
        tls: impl FnOnce(&Self) -> Option<TlsAcceptor>,
    ) -> Self {
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        let port = socket.local_addr().unwrap().port();
        let (stop, stopped) = oneshot::channel();
        let folder = TempDir::new().unwrap();
        let mut mock = Self { url: String::new(), port, log: Arc::default(), folder, _stop: stop };
        let acceptor = tls(&mock);
        mock.url = format!("{}://127.0.0.1:{port}", if acceptor.is_some() { "https" } else { "http" });

        let log = mock.log.clone();
        let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: String| async move {
            let headers =
                headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let (method, path) = (method.to_string(), uri.path().to_owned());
            let request = Request { method, path, query: decode(&uri), headers: headers.collect(), body };
            log.lock().requests.push(request.clone());
            let queued = log.lock().queued.pop_front();
            let reply = queued.unwrap_or_else(|| answer(&request));
            let mut response = axum::http::Response::builder().status(reply.status);
            for (name, value) in reply.headers {
                response = response.header(name, value);
            }
            response.body(axum::body::Body::from(reply.body)).unwrap()
        };
        let serve = async move {
            let (socket, router) =
                (TcpListener::from_std(socket).unwrap(), axum::Router::new().fallback(handler));
            match acceptor {
                Some(acceptor) => tokio::spawn(axum::serve(Tls(socket, acceptor), router).into_future()),
                None => tokio::spawn(axum::serve(socket, router).into_future()),
            };
            let _ = stopped.await;
        };
        std::thread::spawn(|| {
            tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(serve)
        });
        mock
    }

    fn certify(&self) -> TlsAcceptor {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, format!("Test authority {}", self.port));
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap();
        std::fs::write(self.ca_file(), authority.pem()).unwrap();

        let key = KeyPair::generate().unwrap();
        let names = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from)).unwrap();
        let chain = vec![names.signed_by(&key, &authority).unwrap().der().clone()];
        let config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth()
                .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()));
        Arc::new(config.unwrap()).into()
    }

    /// Its address, with no final slash.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A file with the certificate to trust, if it serves HTTPS.
    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// The certificate to trust.
    pub fn ca_pem(&self) -> String {
        std::fs::read_to_string(self.ca_file()).unwrap()
    }

    /// Every request so far.
    pub fn requests(&self) -> Vec<Request> {
        self.log.lock().requests.clone()
    }

    /// Gives `reply` to one request in place of the usual answer, after those queued earlier.
    pub fn reply_next(&self, reply: Reply) {
        self.log.lock().queued.push_back(reply);
    }
}

struct Tls(TcpListener, TlsAcceptor);

impl axum::serve::Listener for Tls {
    type Io = tokio_rustls::server::TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, address) = axum::serve::Listener::accept(&mut self.0).await;
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.local_addr()
    }
}
