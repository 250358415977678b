//! One port serves TCP, TLS and WebSockets.

use std::sync::Arc;

use fe2o3_amqp::Connection;
use futures_util::{SinkExt, StreamExt};
use hubcap_emulator::Emulator;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::client::TlsStream;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder, Message};

use crate::client::{Client, event, next_sequence_number};
use crate::*;

async fn tcp(emulator: &Emulator) -> TcpStream {
    TcpStream::connect(("127.0.0.1", emulator.port())).await.unwrap()
}

async fn tls(emulator: &Emulator, name: &'static str) -> std::io::Result<TlsStream<TcpStream>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(emulator.ca_pem().as_bytes()).unwrap()).unwrap();
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots);
    let connector = tokio_rustls::TlsConnector::from(Arc::new(config.with_no_client_auth()));
    connector.connect(name.try_into().unwrap(), tcp(emulator).await).await
}

#[tokio::test]
async fn tls_is_good_for_the_declared_names_and_takes_a_bare_amqp_header() {
    let emulator = builder().tls_name("plant.example").start().await.unwrap();
    assert_mentions(tls(&emulator, "other.example").await.unwrap_err(), "NotValidForName");
    for (partition, name) in ["localhost", "127.0.0.1", "plant.example"].into_iter().enumerate() {
        let stream = tls(&emulator, name).await.unwrap();
        let connection = Connection::builder().container_id("test").open_with_stream(stream).await.unwrap();
        let mut client = Client::over(connection);
        client.put_token(&emulator.signature(HUB, HOUR), HUB).await;
        client.sender(HUB).await.unwrap().send(event(None, vec![0; 500_000])).await.unwrap();
        assert_eq!(next_sequence_number(&mut client.reader(partition, "").await.unwrap()).await, 0);
    }
    assert_eq!(emulator.counters().tls_connections, 3);
}

/// Asks for a WebSocket, and exchanges protocol headers over it.
async fn greet(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    path: &str,
    protocol: &str,
) -> tungstenite::Result<()> {
    let request = ClientRequestBuilder::new(format!("ws://localhost{path}").parse().unwrap());
    let (mut socket, response) =
        tokio_tungstenite::client_async(request.with_sub_protocol(protocol), stream).await?;
    assert_eq!(response.headers()["sec-websocket-protocol"], protocol);
    let header = Message::binary(hubcap_amqp::frame::AMQP_HEADER.to_vec());
    socket.send(header.clone()).await?;
    assert_eq!(soon(socket.next()).await.unwrap()?, header);
    Ok(())
}

#[tokio::test]
async fn websockets_take_both_subprotocols_with_and_without_tls() {
    let emulator = start().await;
    for (path, protocol) in [("/$servicebus/websocket", "AMQPWSB10"), ("/$servicebus/websocket/", "amqp")] {
        greet(tcp(&emulator).await, path, protocol).await.unwrap();
        greet(tls(&emulator, "localhost").await.unwrap(), path, protocol).await.unwrap();
    }
    for (path, protocol) in [("/", "amqp"), ("/$servicebus/websocket", "chat")] {
        assert_mentions(greet(tcp(&emulator).await, path, protocol).await.unwrap_err(), "400");
    }
}

#[tokio::test]
async fn connection_strings_name_the_hub_only_when_there_is_one() {
    let one = start().await;
    let start = format!(
        "Endpoint=sb://127.0.0.1:{};SharedAccessKeyName=RootManageSharedAccessKey;SharedAccessKey={}",
        one.port(),
        one.key()
    );
    assert_eq!(one.connection_string(), format!("{start};UseDevelopmentEmulator=true;EntityPath=hub"));
    assert_eq!(one.tls_connection_string(), format!("{start};EntityPath=hub"));
    assert!(builder().hub("second", 1).start().await.unwrap().connection_string().ends_with("Emulator=true"));
    assert_mentions(builder().port(one.port()).start().await.unwrap_err(), "AddrInUse");
}
