//! Opens the byte stream to a namespace.

use hubcap_settings::Transport;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::{ClientOptions, Error, ErrorKind};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub(crate) async fn open(options: &ClientOptions) -> Result<Box<dyn Stream>, Error> {
    let (host, port) = options.address();
    let unreachable = |step: &str, cause: &(dyn std::error::Error + 'static)| {
        let message = format!("{step} {host}:{port}: {}", hubcap_net::describe(cause));
        let error = Error::from(hubcap_net::classify(message, cause));
        if error.is_retryable() { Error { kind: ErrorKind::Unreachable, ..error } } else { error }
    };
    let network = &options.network;
    let dial = || async {
        network.connect(host, port).await.map_err(|error| unreachable("cannot connect to", &error))
    };
    let stream: Box<dyn Stream> = if options.tls {
        let mut secured = network.secure(dial().await?, host).await;
        // A gateway shows its own certificate, and a plain forwarder shows the namespace's.
        if secured.is_err() && host != options.namespace.host {
            secured = network.secure(dial().await?, &options.namespace.host).await.or(secured);
        }
        Box::new(secured.map_err(|error| unreachable("TLS failed with", &error))?)
    } else {
        Box::new(dial().await?)
    };
    if options.transport == Transport::Tcp {
        return Ok(stream);
    }
    let scheme = if options.tls { "wss" } else { "ws" };
    let authority = if options.tls && port == 443 { host.to_owned() } else { format!("{host}:{port}") };
    let address = format!("{scheme}://{authority}/$servicebus/websocket/");
    let upgraded = fe2o3_amqp_ws::WebSocketStream::connect_with_stream(address, stream).await;
    Ok(Box::new(upgraded.map_err(|error| unreachable("no WebSocket could be opened to", &error))?))
}
