//! An HTTP proxy that allows only well-formed `CONNECT` requests, and only to loopback.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;

use crate::listener::{Listener, splice};

/// A request that reached the [`Proxy`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProxyRequest {
    /// The request's target: `host:port` for `CONNECT`.
    pub target: String,
    /// The status it was answered with.
    pub status: u16,
}

/// A tunnelling proxy. It resolves no names: a target is `127.0.0.1`, `localhost` or one given to [`Self::map`].
pub struct Proxy {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    authorization: Option<String>,
    routes: HashMap<String, u16>,
    requests: Vec<ProxyRequest>,
}

impl Proxy {
    /// Starts a proxy that asks for no credentials.
    pub fn start() -> Self {
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        Self { listener: Listener::start(move |client| serve(client, &shared)), state }
    }

    /// Starts a proxy that answers 407 without these basic credentials.
    pub fn with_basic_auth(user: &str, password: &str) -> Self {
        let proxy = Self::start();
        let credentials = BASE64_STANDARD.encode(format!("{user}:{password}"));
        proxy.state.lock().authorization = Some(format!("Basic {credentials}"));
        proxy
    }

    /// Tunnels requests for `target` (`host:port`) to a loopback port.
    pub fn map(&self, target: &str, port: u16) {
        self.state.lock().routes.insert(target.to_owned(), port);
    }

    /// The port on 127.0.0.1.
    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Its address, without credentials.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port())
    }

    /// Every request so far, oldest first.
    pub fn requests(&self) -> Vec<ProxyRequest> {
        self.state.lock().requests.clone()
    }
}

impl State {
    /// The port to tunnel to, or the status to refuse with.
    fn route(&self, request: &httparse::Request) -> Result<u16, u16> {
        let header = |name: &str| {
            request
                .headers
                .iter()
                .find(|header| header.name.eq_ignore_ascii_case(name))
                .map(|header| header.value)
        };
        let target = request.path.unwrap_or_default();
        if request.method != Some("CONNECT") {
            return Err(405);
        }
        let (host, port) = target.rsplit_once(':').ok_or(400_u16)?;
        let port = port.parse().map_err(|_| 400_u16)?;
        if header("host") != Some(target.as_bytes()) {
            return Err(400);
        }
        let wanted = self.authorization.as_ref().map(String::as_bytes);
        if wanted.is_some() && header("proxy-authorization") != wanted {
            return Err(407);
        }
        let loopback = matches!(host, "127.0.0.1" | "localhost").then_some(port);
        self.routes.get(target).copied().or(loopback).ok_or(403)
    }
}

fn serve(mut client: &TcpStream, state: &Mutex<State>) {
    // A byte at a time, so that nothing meant for the tunnel is consumed.
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        if client.read_exact(&mut byte).is_err() {
            return;
        }
        head.extend(byte);
    }
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut request = httparse::Request::new(&mut headers);
    let server = request
        .parse(&head)
        .map_err(|_| 400)
        .and_then(|_| state.lock().route(&request))
        .and_then(|port| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map_err(|_| 502));

    let status = server.as_ref().err().copied().unwrap_or(200);
    state.lock().requests.push(ProxyRequest { target: request.path.unwrap_or_default().to_owned(), status });
    let rest = match status {
        200 => "Connection established\r\n",
        407 => "Refused\r\nProxy-Authenticate: Basic realm=\"test\"\r\nContent-Length: 0\r\n",
        _ => "Refused\r\nContent-Length: 0\r\n",
    };
    if let (Ok(()), Ok(server)) =
        (client.write_all(format!("HTTP/1.1 {status} {rest}\r\n").as_bytes()), server)
    {
        splice(client, &server, || true, || true);
    }
}
