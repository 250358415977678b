//! A container in Azurite, behind a front that records requests and can answer them with errors.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::IntoResponse;
use hubcap_host::net::Network;
use hubcap_testkit::{Azurite, Process, peers};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::{RUNTIME, wait_until};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    /// The path and query.
    pub target: String,
}

impl Request {
    pub fn writes(&self, part_of_name: &str) -> bool {
        self.method == Method::PUT && self.target.contains(part_of_name)
    }

    /// Each instance begins each round of balancing with this.
    pub fn lists_owners(&self) -> bool {
        self.target.contains("comp=list") && self.target.contains("/ownership/")
    }
}

type Fault = Box<dyn FnMut(&Request) -> Option<u16> + Send>;

#[derive(Default)]
struct Front {
    requests: Vec<Request>,
    fault: Option<Fault>,
}

pub struct Storage {
    pub container: String,
    azurite: Arc<Azurite>,
    front: Arc<Mutex<Front>>,
    port: u16,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

/// One for the tests that run at the same time.
fn shared_azurite() -> Arc<Azurite> {
    static RUNNING: Mutex<Weak<Azurite>> = Mutex::new(Weak::new());
    let mut running = RUNNING.lock();
    let azurite = running.upgrade().unwrap_or_else(|| Arc::new(Azurite::start()));
    *running = Arc::downgrade(&azurite);
    azurite
}

impl Storage {
    pub fn start() -> Self {
        static CONTAINERS: AtomicUsize = AtomicUsize::new(0);
        let container = format!("checkpoints-{}", CONTAINERS.fetch_add(1, Ordering::Relaxed));
        let (azurite, front) = (shared_azurite(), Arc::<Mutex<Front>>::default());
        azurite.create_container(&container);

        let (state, behind, client) = (front.clone(), azurite.port(), Network::default().http().unwrap());
        let answer = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            let target = uri.to_string().replace("%2F", "/").replace("%24", "$");
            if let Some(status) = state.lock().admit(Request { method: method.clone(), target }) {
                return StatusCode::from_u16(status).unwrap().into_response();
            }
            let forward = client.request(method, format!("http://127.0.0.1:{behind}{uri}"));
            let relay = async {
                let reply = forward.headers(headers).body(body).send().await?;
                let (status, mut headers) = (reply.status(), reply.headers().clone());
                headers.remove("transfer-encoding");
                reqwest::Result::Ok((status, headers, reply.bytes().await?))
            };
            relay.await.map_err(|_| StatusCode::BAD_GATEWAY).into_response()
        };
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let server = RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        Self { container, azurite, front, port, _server: AbortOnDropHandle::new(server) }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn connection_string(&self) -> String {
        self.connection_string_through(self.port)
    }

    pub fn connection_string_through(&self, port: u16) -> String {
        self.azurite.connection_string().replace(&format!(":{}/", self.azurite.port()), &format!(":{port}/"))
    }

    /// Answers each request for which `fault` gives a status with that status.
    pub fn fail(&self, fault: impl FnMut(&Request) -> Option<u16> + Send + 'static) {
        self.front.lock().fault = Some(Box::new(fault));
    }

    pub fn heal(&self) {
        self.front.lock().fault = None;
    }

    pub fn count(&self, is_counted: impl Fn(&Request) -> bool) -> usize {
        self.front.lock().requests.iter().filter(|request| is_counted(request)).count()
    }

    /// Waits for `rounds` more rounds of balancing, of all instances together.
    #[track_caller]
    pub fn wait_for_rounds(&self, rounds: usize) {
        let wanted = self.count(Request::lists_owners) + rounds;
        wait_until("rounds of balancing", || self.count(Request::lists_owners) >= wanted);
    }

    /// Uploads blobs, each `{name, metadata, body}`, with Microsoft's library. Gives every blob's metadata by name.
    pub fn blobs_after_uploading(&self, blobs: &serde_json::Value) -> serde_json::Value {
        let mut node = peers::node("../delivery/blobs.cjs");
        node.env("NODE_PATH", peers::node_modules());
        node.args([&self.azurite.connection_string(), &self.container, &blobs.to_string()]);
        Process::spawn(&mut node).wait().success().json()
    }

    pub fn blobs(&self) -> serde_json::Value {
        self.blobs_after_uploading(&serde_json::json!([]))
    }
}

impl Front {
    fn admit(&mut self, request: Request) -> Option<u16> {
        let status = self.fault.as_mut().and_then(|fault| fault(&request));
        self.requests.push(request);
        status
    }
}
