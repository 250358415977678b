//! One AMQP connection, with its tokens and links.

use std::sync::Arc;
use std::time::Duration;

use fe2o3_amqp::connection::{ConnectionHandle, OpenError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::{Session, SessionHandle};
use fe2o3_amqp_types::definitions::Fields;
use tokio::sync::{Mutex, OnceCell, RwLock};

use crate::pump::{self, CloseSignal};
use crate::request::RequestLink;
use crate::send::SenderLinks;
use crate::sessions::Sessions;
use crate::tokens::Tokens;
use crate::{ClientOptions, Error, ErrorKind, FRAME_BYTES, socket};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub(crate) struct Connection {
    pub tokens: Arc<Tokens>,
    pub sessions: Arc<Sessions>,
    pub senders: Mutex<SenderLinks>,
    /// Held for writing by a request that must be the only one in flight.
    pub sending: RwLock<()>,
    pub close_signal: Arc<CloseSignal>,
    handle: Mutex<ConnectionHandle<()>>,
    control: Mutex<SessionHandle<()>>,
    management: OnceCell<RequestLink>,
    timeout: Duration,
    _close_on_drop: CloseOnDrop,
}

struct CloseOnDrop(Arc<CloseSignal>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close(Error::interrupted("the connection was closed"));
    }
}

impl Connection {
    pub async fn open(options: &ClientOptions) -> Result<Self, Error> {
        let limit = Duration::from_millis(options.reconnect.timeout_ms);
        tokio::time::timeout(limit, Self::open_now(options)).await.unwrap_or_else(|_| {
            let (host, port) = options.address();
            Err(Error::new(ErrorKind::Unreachable, format!("{host}:{port} did not answer within {limit:?}")))
        })
    }

    async fn open_now(options: &ClientOptions) -> Result<Self, Error> {
        let close_signal = Arc::<CloseSignal>::default();
        let close_on_drop = CloseOnDrop(close_signal.clone());
        let idle = options.reconnect.idle_timeout_ms;
        let socket = socket::open(options).await?;
        let (stream, sessions) = pump::start(socket, Duration::from_millis(idle), close_signal.clone());
        let handshake = async {
            let about = [("product", "hubcap"), ("version", env!("CARGO_PKG_VERSION"))];
            let mut handle = fe2o3_amqp::Connection::builder()
                .container_id(format!("hubcap-{}", uuid::Uuid::new_v4()))
                .hostname(options.namespace.host.as_str())
                .sasl_profile(SaslProfile::Anonymous)
                .max_frame_size(FRAME_BYTES as u32)
                .channel_max(Sessions::LAST_CHANNEL)
                .idle_time_out(u32::try_from(idle).unwrap_or(u32::MAX))
                .properties(
                    about.into_iter().map(|(key, value)| (key.into(), value.into())).collect::<Fields>(),
                )
                .open_with_stream(stream)
                .await
                .map_err(|error| match error {
                    OpenError::RemoteClosedWithError(error) => error.into(),
                    other => Error::interrupted(other),
                })?;
            let mut control = Session::begin(&mut handle).await.map_err(Error::interrupted)?;
            let cbs = RequestLink::attach(&mut control, "$cbs", close_signal.clone()).await?;
            Ok::<_, Error>((handle, control, cbs))
        };
        let (host, port) = options.address();
        let (handle, control, cbs) = handshake
            .await
            .map_err(|error| close_signal.close(error).context(format!("opening AMQP to {host}:{port}")))?;

        let timeout = Duration::from_millis(options.retry.request_timeout_ms);
        let tokens = Arc::new(Tokens::new(cbs, options.credential.clone(), timeout));
        let (renewing, alive) = (tokens.clone(), close_signal.clone());
        tokio::spawn(async move {
            tokio::select! { () = renewing.renew() => {}, _ = alive.ended() => {} }
        });
        Ok(Self {
            tokens,
            sessions,
            senders: Mutex::default(),
            sending: RwLock::default(),
            close_signal,
            handle: handle.into(),
            control: control.into(),
            management: OnceCell::new(),
            timeout,
            _close_on_drop: close_on_drop,
        })
    }

    /// Runs one exchange under the request timeout. After a timeout nothing about the connection
    /// can be trusted, so it ends.
    pub async fn bounded<T>(&self, exchange: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        tokio::select! {
            biased;
            result = exchange => result,
            cause = self.close_signal.ended() => Err(cause),
            () = tokio::time::sleep(self.timeout) => {
                Err(self.close_signal.close(Error::interrupted(format!("the hub did not answer within {:?}", self.timeout))))
            }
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

    pub async fn management(self: &Arc<Self>) -> Result<&RequestLink, Error> {
        if self.management.get().is_none() {
            // In a task of its own, because an attach that is abandoned halfway breaks the session.
            let this = self.clone();
            let attach = tokio::spawn(async move {
                let attach = || async {
                    RequestLink::attach(
                        &mut *this.control.lock().await,
                        "$management",
                        this.close_signal.clone(),
                    )
                    .await
                };
                this.bounded(this.management.get_or_try_init(attach)).await.map(|_| ())
            });
            attach.await.map_err(Error::interrupted)??;
        }
        self.management.get().ok_or_else(|| Error::interrupted("the management link was lost"))
    }

    /// Sends `close`, so that whatever is still in the outbox reaches the hub.
    pub async fn close(&self) {
        if !self.close_signal.is_closed() {
            let _ =
                tokio::time::timeout(CLOSE_TIMEOUT, async { self.handle.lock().await.close().await }).await;
        }
    }
}
