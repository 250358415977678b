//! One AMQP connection, with its tokens and links.

use std::sync::Arc;
use std::time::Duration;

use hubcap_amqp::code;
use parking_lot::Mutex;
use tokio::sync::RwLock;

use crate::performative::finish;
use crate::pump::{self, Liveness};
use crate::request::RequestLink;
use crate::send::SenderLinks;
use crate::sessions::Sessions;
use crate::tokens::Tokens;
use crate::{ClientOptions, Error, ErrorKind, handshake, socket};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const MANAGEMENT: &str = "$management";

pub(crate) struct Connection {
    pub tokens: Arc<Tokens>,
    pub sessions: Arc<Sessions>,
    pub senders: SenderLinks,
    /// Held for writing by a request that must be the only one in flight.
    pub sending: RwLock<()>,
    pub liveness: Arc<Liveness>,
    pub round_trip: Duration,
    management: Mutex<Arc<RequestLink>>,
    timeout: Duration,
    _close_on_drop: CloseOnDrop,
}

struct CloseOnDrop(Arc<Liveness>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(Error::interrupted("the connection was closed"));
    }
}

impl Connection {
    pub async fn open(options: &ClientOptions) -> Result<Self, Error> {
        let (limit, (host, port)) = (Duration::from_millis(options.reconnect.timeout_ms), options.address());
        let open = async {
            let socket = socket::open(options).await?;
            Self::open_on(socket, options)
                .await
                .map_err(|error| error.context(format!("opening AMQP to {host}:{port}")))
        };
        tokio::time::timeout(limit, open).await.unwrap_or_else(|_| {
            Err(Error::new(ErrorKind::Unreachable, format!("{host}:{port} did not answer within {limit:?}")))
        })
    }

    /// After SASL, the connection and both nodes open in one round trip.
    async fn open_on(socket: Box<dyn socket::Stream>, options: &ClientOptions) -> Result<Self, Error> {
        let stream = handshake::sasl(socket).await?;
        let (round_trip, idle_timeout) =
            (stream.round_trip, Duration::from_millis(options.reconnect.idle_timeout_ms));
        let (sessions, liveness) = (Arc::new(Sessions::new()), Arc::<Liveness>::default());
        let close_on_drop = CloseOnDrop(liveness.clone());
        sessions.outbox.push(&handshake::open(&options.namespace.host, idle_timeout));
        let cbs = RequestLink::attach(&sessions, "$cbs")?;
        let management = Arc::new(RequestLink::attach(&sessions, MANAGEMENT)?).into();
        tokio::spawn(pump::run(stream, sessions.clone(), idle_timeout, liveness.clone()));
        cbs.attached().await?;

        let timeout = Duration::from_millis(options.retry.request_timeout_ms);
        let tokens = Arc::new(Tokens::new(cbs, options.credential.clone(), timeout));
        let (renewing, alive) = (tokens.clone(), liveness.clone());
        // A connection has one `$cbs` link, and its tokens would run out without it.
        tokio::spawn(async move { alive.close(renewing.renew().await) });
        Ok(Self {
            tokens,
            sessions,
            senders: SenderLinks::default(),
            sending: RwLock::default(),
            liveness,
            round_trip,
            management,
            timeout,
            _close_on_drop: close_on_drop,
        })
    }

    /// Runs one exchange under the request timeout. One partition can be offline, so a timeout ends the
    /// connection only if the hub has not answered a ping either.
    pub async fn bounded<T>(&self, exchange: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let expiry = async {
            tokio::time::sleep(self.timeout / 2).await;
            let reads = self.liveness.reads();
            self.sessions.ping();
            tokio::time::sleep(self.timeout / 2).await;
            let error = Error::interrupted(format!("the hub did not answer within {:?}", self.timeout));
            if self.liveness.reads() == reads { self.liveness.close(error) } else { error }
        };
        tokio::select! {
            biased;
            result = exchange => result,
            cause = self.liveness.ended() => Err(cause),
            error = expiry => Err(error),
        }
    }

    /// Like `bounded`, for an exchange that relies on the token for `audience`.
    pub async fn authorized<T>(
        &self,
        audience: &str,
        exchange: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.bounded(exchange).await.inspect_err(|error| self.invalidate_token(audience, error))
    }

    /// Makes the next use of `audience` put a fresh token, if `error` says that the one in force is no good.
    pub fn invalidate_token(&self, audience: &str, error: &Error) {
        if error.kind == ErrorKind::Unauthorized {
            self.tokens.forget(audience);
        }
    }

    pub fn management(&self) -> Result<Arc<RequestLink>, Error> {
        let mut link = self.management.lock();
        if link.is_detached() {
            *link = Arc::new(RequestLink::attach(&self.sessions, MANAGEMENT)?);
        }
        Ok(link.clone())
    }

    /// Sends `close`, and waits for the hub's, so that whatever is still in the outbox reaches it.
    pub async fn close(&self) {
        let mut frame = Vec::new();
        finish(&mut frame, 0, code::CLOSE);
        self.sessions.outbox.push_last(&frame);
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, self.liveness.ended()).await;
    }
}
