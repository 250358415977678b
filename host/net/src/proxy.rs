//! Tunnels through an HTTP proxy.

use std::io;

use base64::Engine;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use url::Url;

const MAX_REPLY_BYTES: usize = 16 << 10;

/// Asks the proxy on `stream` to connect it to `host`.
pub(crate) async fn tunnel(
    mut stream: TcpStream,
    proxy: &Url,
    host: &str,
    port: u16,
) -> io::Result<TcpStream> {
    let mut request = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n");
    if !proxy.username().is_empty() {
        let login = format!("{}:{}", proxy.username(), proxy.password().unwrap_or_default());
        let login = base64::prelude::BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
        request += &format!("Proxy-Authorization: Basic {login}\r\n");
    }
    stream.write_all(format!("{request}\r\n").as_bytes()).await?;

    // One byte at a time, because whatever follows the reply belongs to the tunnel.
    let mut reply = Vec::new();
    while !reply.ends_with(b"\r\n\r\n") && reply.len() < MAX_REPLY_BYTES {
        reply.push(stream.read_u8().await?);
    }
    let mut headers = [httparse::EMPTY_HEADER; 64];
    let mut response = httparse::Response::new(&mut headers);
    response.parse(&reply).map_err(|error| io::Error::other(format!("the proxy's reply: {error}")))?;
    match response.code.unwrap_or_default() {
        200..=299 => Ok(stream),
        407 => Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "the proxy wants another user name or password (407)",
        )),
        status => Err(io::Error::other(format!("the proxy refused the tunnel with status {status}"))),
    }
}
