//! A TCP relay that breaks the way networks do.

use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use parking_lot::Mutex;

use crate::listener::{Listener, splice};

/// What a [`Relay`] does with the bytes of every connection, old and new.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Passes everything.
    Open,
    /// Passes what the client sends and discards what the server answers.
    DropReplies,
    /// Discards both directions and closes nothing.
    BlackHole,
}

/// Forwards one loopback port to another.
pub struct Relay {
    listener: Listener,
    state: Arc<Mutex<State>>,
}

struct State {
    target: u16,
    flow: Flow,
    connections: usize,
}

impl Relay {
    /// Starts forwarding to `target` on 127.0.0.1.
    pub fn start(target: u16) -> Self {
        let state = Arc::new(Mutex::new(State { target, flow: Flow::Open, connections: 0 }));
        let shared = Arc::clone(&state);
        let listener = Listener::start(move |client| {
            shared.lock().connections += 1;
            let target = shared.lock().target;
            if let Ok(server) = TcpStream::connect((Ipv4Addr::LOCALHOST, target)) {
                let flow = || shared.lock().flow;
                splice(client, &server, || flow() != Flow::BlackHole, || flow() == Flow::Open);
            }
        });
        Self { listener, state }
    }

    /// The port that clients connect to.
    pub fn port(&self) -> u16 {
        self.listener.port
    }

    /// Changes what happens to bytes from now on.
    pub fn set_flow(&self, flow: Flow) {
        self.state.lock().flow = flow;
    }

    /// Closes every open connection. New ones are still accepted.
    pub fn cut(&self) {
        self.listener.cut();
    }

    /// How many connections have been accepted.
    pub fn connections(&self) -> usize {
        self.state.lock().connections
    }
}
