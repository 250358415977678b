//! The socket plumbing under the proxy and the relay. It uses threads, so it needs no runtime.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use parking_lot::Mutex;
use tokio::net::TcpSocket;

/// A loopback port that refuses connections. It is bound without listening, so no other test can take it.
pub fn closed_port() -> u16 {
    static SOCKET: LazyLock<TcpSocket> = LazyLock::new(|| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
        socket
    });
    SOCKET.local_addr().unwrap().port()
}

/// Serves each connection on its own thread until dropped.
pub(crate) struct Listener {
    pub(crate) port: u16,
    clients: Arc<Mutex<Vec<Weak<TcpStream>>>>,
    stopped: Arc<AtomicBool>,
}

impl Listener {
    pub(crate) fn start(serve: impl Fn(&TcpStream) + Clone + Send + 'static) -> Self {
        let socket = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let port = socket.local_addr().unwrap().port();
        let listener = Self { port, clients: Arc::default(), stopped: Arc::default() };
        let (clients, stopped) = (Arc::clone(&listener.clients), Arc::clone(&listener.stopped));
        std::thread::spawn(move || {
            for client in socket.incoming().flatten().take_while(|_| !stopped.load(Ordering::SeqCst)) {
                let (client, serve) = (Arc::new(client), serve.clone());
                clients.lock().push(Arc::downgrade(&client));
                std::thread::spawn(move || serve(&client));
            }
        });
        listener
    }

    pub(crate) fn cut(&self) {
        for client in self.clients.lock().drain(..).filter_map(|client| client.upgrade()) {
            let _ = client.shutdown(Shutdown::Both);
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the accepting thread so that it sees the flag.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
        self.cut();
    }
}

/// Copies both ways until one side closes. Bytes read while a direction's test is false are discarded.
pub(crate) fn splice(
    client: &TcpStream,
    server: &TcpStream,
    pass_requests: impl Fn() -> bool + Send,
    pass_replies: impl Fn() -> bool,
) {
    std::thread::scope(|scope| {
        scope.spawn(move || pump(client, server, pass_requests));
        pump(server, client, pass_replies);
    });
}

fn pump(mut from: &TcpStream, mut to: &TcpStream, pass: impl Fn() -> bool) {
    let _ = to.set_nodelay(true);
    let mut chunk = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut chunk) {
        if pass() && to.write_all(&chunk[..length]).is_err() {
            break;
        }
    }
    // A dead path hides the peer's close as well.
    if pass() {
        let _ = to.shutdown(Shutdown::Both);
    }
}
