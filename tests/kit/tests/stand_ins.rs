//! Other tests trust these stand-ins to refuse and to break things, so check that they do.
#![allow(clippy::unwrap_used)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};

use hubcap_testkit::{Azurite, Flow, Proxy, Relay, closed_port};

fn listen() -> (TcpListener, u16) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    (listener, port)
}

fn connect(port: u16) -> TcpStream {
    TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap()
}

fn ask(proxy: &Proxy, target: &str, header: &str) -> String {
    let mut client = connect(proxy.port());
    write!(client, "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{header}\r\n").unwrap();
    BufReader::new(client).lines().next().unwrap().unwrap()
}

#[test]
#[should_panic(expected = "ContainerAlreadyExists")]
fn azurite_keeps_a_created_container() {
    let azurite = Azurite::start();
    azurite.create_container("checkpoints");
    azurite.create_container("checkpoints");
}

#[test]
fn the_proxy_tunnels_only_with_credentials_to_a_known_target() {
    let (_server, port) = listen();
    let proxy = Proxy::with_basic_auth("user", "pass");
    proxy.map("hub.test:443", port);
    let credentials = "Proxy-Authorization: Basic dXNlcjpwYXNz\r\n";

    assert!(ask(&proxy, "hub.test:443", "").contains("407"));
    assert!(ask(&proxy, "other.test:443", credentials).contains("403"));
    assert!(ask(&proxy, &format!("127.0.0.1:{}", closed_port()), credentials).contains("502"));
    assert!(ask(&proxy, "hub.test:443", credentials).contains("200"));
    assert_eq!(proxy.requests().len(), 4);
}

#[test]
fn the_relay_can_deliver_a_request_and_lose_its_reply() {
    let (listener, port) = listen();
    let relay = Relay::start(port);
    relay.set_flow(Flow::DropReplies);
    let mut client = connect(relay.port());
    let (mut server, _) = listener.accept().unwrap();

    server.write_all(b"reply").unwrap();
    client.write_all(b"request").unwrap();
    server.read_exact(&mut [0; 7]).unwrap();
    relay.cut();

    assert_eq!(client.read(&mut [0; 5]).unwrap_or(0), 0);
}
