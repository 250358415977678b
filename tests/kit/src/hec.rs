//! A stand-in for Splunk's HTTP Event Collector: two indexers behind a balancer that pins by cookie.

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::body::Bytes;
use axum::http::{HeaderMap, Response, Uri};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use tokio::sync::oneshot;

/// The collector, on 127.0.0.1.
pub struct Hec {
    url: String,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

/// How the collector behaves, and what it has seen. A test may change any of it at any time.
#[derive(Default)]
pub struct State {
    /// The one valid token.
    pub token: String,
    /// Whether the token has indexer acknowledgement on.
    pub acknowledges: bool,
    /// The indexes that the token may write to. Empty means any.
    pub indexes: Vec<String>,
    /// An event whose JSON holds this text is refused as blank. Those before it are kept.
    pub blank_marker: Option<String>,
    /// A larger body, once unpacked, gets 413.
    pub max_bytes: Option<usize>,
    /// The HTTP status and collector code of the next replies to events. Only codes 24 and 25 keep them.
    pub script: VecDeque<(u16, u32)>,
    /// What is behind the balancer. A request without a usable cookie goes to the next in turn.
    pub indexers: [Indexer; 2],
    /// The events that were indexed, in order of arrival.
    pub events: Vec<Value>,
    /// Each request to the event endpoint.
    pub posts: Vec<Post>,
    /// How many polls for acknowledgements came.
    pub polls: usize,
    turn: usize,
}

/// One indexer. Its ids count from 0 on each channel.
#[derive(Default)]
pub struct Indexer {
    /// The balancer sends its requests to the other.
    pub is_down: bool,
    /// It takes events, and never indexes or acknowledges them.
    pub is_losing: bool,
    /// For each id, whether the next poll is told `true`.
    channels: HashMap<String, Vec<bool>>,
}

/// A request that carried events.
#[derive(Clone, Debug)]
pub struct Post {
    /// The size of its body, once unpacked.
    pub bytes: usize,
    /// Whether it was compressed.
    pub is_gzip: bool,
}

impl Hec {
    /// The token that a new collector takes.
    pub const TOKEN: &str = "3f2b8c1e-hec-token-7d41a9";

    /// Starts a collector that takes every valid event.
    pub fn start() -> Self {
        let socket = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_nonblocking(true).unwrap();
        let state = Arc::new(Mutex::new(State { token: Self::TOKEN.into(), ..State::default() }));
        let (url, shared) = (format!("http://{}", socket.local_addr().unwrap()), state.clone());
        let handler = move |uri: Uri, headers: HeaderMap, body: Bytes| async move {
            shared.lock().balance(uri.path(), &headers, &body)
        };
        let router = axum::Router::new().fallback(axum::routing::post(handler));
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(|| {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.spawn(async { axum::serve(tokio::net::TcpListener::from_std(socket)?, router).await });
            runtime.block_on(stopped)
        });
        Self { url, state, _stop: stop }
    }

    /// Its address, with no path.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Locks its state. Requests wait meanwhile.
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> &'a str {
    headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn status(http: u16, code: u32) -> (u16, Value) {
    (http, json!({"text": format!("Collector status {code}"), "code": code}))
}

impl State {
    fn balance(&mut self, path: &str, headers: &HeaderMap, body: &[u8]) -> Response<String> {
        let cookie = header(headers, "cookie").strip_prefix("indexer=").map(|number| number.parse().unwrap());
        let pinned = cookie.filter(|number: &usize| !self.indexers[*number].is_down);
        let indexer = pinned.unwrap_or_else(|| {
            self.turn += 1;
            (self.turn + usize::from(self.indexers[self.turn % 2].is_down)) % 2
        });
        let (status, answer) = self.answer(indexer, path, headers, body);
        let mut response = Response::builder().status(status);
        if pinned.is_none() {
            response = response.header("set-cookie", format!("indexer={indexer}; Path=/; HttpOnly"));
        }
        response.body(answer.to_string()).unwrap()
    }

    fn answer(&mut self, indexer: usize, path: &str, headers: &HeaderMap, body: &[u8]) -> (u16, Value) {
        let channel = header(headers, "x-splunk-request-channel");
        match (header(headers, "authorization").strip_prefix("Splunk "), path) {
            (None, _) => status(401, 2),
            (Some(token), _) if token != self.token => status(403, 4),
            _ if self.acknowledges && channel.is_empty() => status(400, 10),
            _ if self.acknowledges && !channel.split('-').map(str::len).eq([8, 4, 4, 4, 12]) => {
                status(400, 11)
            }
            (_, "/services/collector/ack") => self.poll(indexer, channel, body),
            (_, "/services/collector/event") => {
                let (is_gzip, mut plain) = (header(headers, "content-encoding") == "gzip", Vec::new());
                if is_gzip {
                    flate2::read::GzDecoder::new(body).read_to_end(&mut plain).unwrap();
                }
                let body = if is_gzip { &plain } else { body };
                self.posts.push(Post { bytes: body.len(), is_gzip });
                self.take(indexer, channel, body)
            }
            _ => status(404, 404),
        }
    }

    fn poll(&mut self, indexer: usize, channel: &str, body: &[u8]) -> (u16, Value) {
        self.polls += 1;
        if !self.acknowledges {
            return status(400, 14);
        }
        let ids = self.indexers[indexer].channels.entry(channel.to_owned()).or_default();
        let asked: Value = serde_json::from_slice(body).unwrap();
        let acks = asked["acks"].as_array().unwrap().iter().map(|id| {
            (id.to_string(), json!(ids.get_mut(id.as_u64().unwrap() as usize).is_some_and(std::mem::take)))
        });
        (200, json!({"acks": Value::Object(acks.collect())}))
    }

    fn take(&mut self, indexer: usize, channel: &str, body: &[u8]) -> (u16, Value) {
        let (http, code) = self.script.pop_front().unwrap_or((200, 0));
        match code {
            _ if body.is_empty() => return status(400, 5),
            _ if self.max_bytes.is_some_and(|limit| body.len() > limit) => return (413, json!("too large")),
            0 | 24 | 25 => {}
            _ => return status(http, code),
        }
        let is_kept = !self.indexers[indexer].is_losing;
        for (number, event) in serde_json::Deserializer::from_slice(body).into_iter::<Value>().enumerate() {
            if let Some(code) = event.as_ref().map_or(Some(6), |event| self.fault(event)) {
                let (http, mut answer) = status(400, code);
                answer["invalid-event-number"] = json!(number + usize::from(code == 7));
                return (http, answer);
            }
            self.events.extend(event.ok().filter(|_| is_kept));
        }
        let (http, mut answer) = status(http, code);
        if self.acknowledges {
            let ids = self.indexers[indexer].channels.entry(channel.to_owned()).or_default();
            answer["ackId"] = json!(ids.len());
            ids.push(is_kept);
        }
        (http, answer)
    }

    fn fault(&self, event: &Value) -> Option<u32> {
        let is_known = |key: &String| {
            ["time", "host", "source", "sourcetype", "index", "event", "fields"].contains(&&**key)
        };
        let is_marked =
            self.blank_marker.as_ref().is_some_and(|marker| event["event"].to_string().contains(marker));
        let is_flat =
            |fields: &Value| fields.as_object().is_some_and(|fields| fields.values().all(Value::is_string));
        let is_allowed =
            |index: &Value| self.indexes.is_empty() || self.indexes.iter().any(|allowed| index == allowed);
        [
            (6, !event.as_object().is_some_and(|event| event.keys().all(is_known))),
            (12, event["event"].is_null()),
            (13, event["event"] == "" || is_marked),
            (15, !event.get("fields").is_none_or(is_flat)),
            (7, !event.get("index").is_none_or(is_allowed)),
        ]
        .into_iter()
        .find_map(|(code, is_found)| is_found.then_some(code))
    }
}
