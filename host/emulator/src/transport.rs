//! Accepts sockets, tells TCP, TLS and WebSockets apart by their first byte, and moves a connection's bytes.

use std::future::ready;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{SinkExt, StreamExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::handshake::server::{Callback, ErrorResponse, Request, Response};
use tokio_tungstenite::tungstenite::http::{HeaderValue, StatusCode, header::SEC_WEBSOCKET_PROTOCOL};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

use crate::connection::{Connection, Ending};
use crate::distance;
use crate::namespace::Namespace;

const TLS_HANDSHAKE: u8 = 0x16;
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(60);
/// How long a closing connection waits for the peer, so that its last frames are not lost to a reset.
const LINGER: Duration = Duration::from_secs(2);
const READ_SIZE: usize = 256 * 1024;
/// A peer that lets this much pile up unread is not read from either.
const MAX_UNSENT: usize = 64 << 20;

pub(crate) async fn listen(listener: TcpListener, tls: TlsAcceptor, namespace: Arc<Namespace>) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok((socket, _)) => {
                while connections.try_join_next().is_some() {}
                let (connection, tls) = (Connection::new(namespace.clone()), tls.clone());
                connections.spawn(async move {
                    if let Err(error) = serve_socket(socket, tls, connection).await {
                        tracing::debug!(%error, "a connection to the emulator failed");
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%error, "the emulator cannot accept a connection");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
}

async fn serve_socket(socket: TcpStream, tls: TlsAcceptor, connection: Connection) -> io::Result<()> {
    if connection.namespace().switches.lock().silent {
        return discard(socket).await;
    }
    socket.set_nodelay(true)?;
    let mut first = [0];
    timeout(HANDSHAKE_LIMIT, socket.peek(&mut first)).await??;
    let (tls, round_trip) = ((first == [TLS_HANDSHAKE]).then_some(tls), connection.namespace().round_trip);
    if round_trip.is_zero() {
        return serve_secured(socket, tls, connection).await;
    }
    // TCP's own handshake takes a round trip.
    sleep(round_trip).await;
    let (reader, writer) = socket.into_split();
    let (writer, relay) = distance::delay(writer, round_trip);
    let (served, relayed) =
        tokio::join!(serve_secured(tokio::io::join(reader, writer), tls, connection), relay);
    served.and(relayed)
}

async fn serve_secured(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    tls: Option<TlsAcceptor>,
    connection: Connection,
) -> io::Result<()> {
    let Some(tls) = tls else { return serve_stream(socket, connection).await };
    let stream = timeout(HANDSHAKE_LIMIT, tls.accept(socket)).await??;
    connection.namespace().counters.lock().tls_connections += 1;
    serve_stream(stream, connection).await
}

async fn serve_stream(stream: impl AsyncRead + AsyncWrite + Unpin, connection: Connection) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    if !timeout(HANDSHAKE_LIMIT, stream.fill_buf()).await??.starts_with(b"G") {
        let (reader, writer) = tokio::io::split(stream);
        return drive(reader, writer, connection).await;
    }
    let handshake = tokio_tungstenite::accept_hdr_async(stream, Upgrade);
    let (sink, messages) = timeout(HANDSHAKE_LIMIT, handshake).await?.map_err(io::Error::other)?.split();
    connection.namespace().counters.lock().websocket_connections += 1;
    let payloads = messages.try_filter(|message| ready(message.is_binary())).map_ok(Message::into_data);
    let sink = sink
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| ready(io::Result::Ok(Message::Binary(bytes))));
    drive(
        StreamReader::new(payloads.map_err(io::Error::other)),
        SinkWriter::new(CopyToBytes::new(sink)),
        connection,
    )
    .await
}

/// Takes a WebSocket on Azure's path, with either name for AMQP.
struct Upgrade;

impl Callback for Upgrade {
    fn on_request(self, request: &Request, mut response: Response) -> Result<Response, ErrorResponse> {
        let headers = request.headers().get_all(SEC_WEBSOCKET_PROTOCOL);
        let offered = headers.iter().flat_map(HeaderValue::to_str).flat_map(|list| list.split(','));
        let protocol = offered.map(str::trim).find(|name| matches!(*name, "AMQPWSB10" | "amqp"));
        let on_path =
            request.uri().path().trim_end_matches('/').eq_ignore_ascii_case("/$servicebus/websocket");
        if on_path && let Some(Ok(protocol)) = protocol.map(HeaderValue::from_str) {
            response.headers_mut().insert(SEC_WEBSOCKET_PROTOCOL, protocol);
            return Ok(response);
        }
        let mut refusal =
            ErrorResponse::new(Some("Ask for AMQPWSB10 or amqp at /$servicebus/websocket".into()));
        *refusal.status_mut() = StatusCode::BAD_REQUEST;
        Err(refusal)
    }
}

async fn drive(
    mut reader: impl AsyncRead + Unpin,
    mut writer: impl AsyncWrite + Unpin,
    mut connection: Connection,
) -> io::Result<()> {
    let peer = connection.peer();
    let mut input = Vec::new();
    let (mut written, mut flushed) = (0, true);
    let mut timer = std::pin::pin!(sleep(Duration::ZERO));
    let ending = loop {
        let due = connection.advance(Instant::now());
        if let Some(ending) = connection.ending() {
            break ending;
        }
        if timer.deadline() != due {
            timer.as_mut().reset(due);
        }
        input.reserve(READ_SIZE);
        let unsent = connection.output().get(written..).unwrap_or_default();
        tokio::select! {
            read = reader.read_buf(&mut input), if unsent.len() < MAX_UNSENT => {
                if read? == 0 {
                    return Ok(());
                }
                let used = connection.receive(&input, Instant::now());
                input.drain(..used);
            }
            wrote = write_or_flush(&mut writer, unsent), if !(unsent.is_empty() && flushed) => {
                flushed = unsent.is_empty();
                written += wrote?;
                if written == connection.output().len() {
                    connection.output().clear();
                    written = 0;
                }
            }
            () = peer.wake.notified() => {}
            () = &mut timer => {}
        }
    };
    if ending == Ending::Silence {
        // The links stay attached, as they do in Azure behind a broken network.
        return discard(reader).await;
    }
    let unsent = connection.output().split_off(written);
    drop(connection);
    let farewell = async {
        writer.write_all(&unsent).await?;
        writer.flush().await?;
        if ending == Ending::Close { discard(reader).await } else { Ok(()) }
    };
    timeout(LINGER, farewell).await?
}

async fn write_or_flush(writer: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<usize> {
    if bytes.is_empty() { writer.flush().await.map(|()| 0) } else { writer.write(bytes).await }
}

async fn discard(mut reader: impl AsyncRead + Unpin) -> io::Result<()> {
    tokio::io::copy(&mut reader, &mut tokio::io::sink()).await.map(drop)
}
