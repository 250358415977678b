//! Puts tokens on a connection through `$cbs`, and renews them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::{BoxFuture, FutureExt, WeakShared};
use hubcap_amqp::write;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::request::{Property, RequestLink};
use crate::{Error, ErrorKind, Token, TokenKind, TokenSource};

const SOONEST_RENEWAL: Duration = Duration::from_millis(250);
const LATEST_RENEWAL: Duration = Duration::from_secs(6 * 3600);
const LATEST_RETRY: Duration = Duration::from_secs(30);

pub(crate) struct Tokens {
    link: RequestLink,
    source: Arc<dyn TokenSource>,
    timeout: Duration,
    held: Mutex<HashMap<String, Held>>,
    /// The puts under way, which all who need the same audience wait for.
    putting: Mutex<HashMap<String, WeakShared<Put>>>,
    changed: Notify,
}

type Put = BoxFuture<'static, Result<(), Error>>;

struct Held {
    token: Token,
    renew_at: Instant,
}

impl Tokens {
    pub fn new(link: RequestLink, source: Arc<dyn TokenSource>, timeout: Duration) -> Self {
        Self {
            link,
            source,
            timeout,
            held: Mutex::default(),
            putting: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// The token that is in force for `audience`.
    pub fn current(&self, audience: &str) -> Option<Token> {
        self.held
            .lock()
            .get(audience)
            .map(|held| held.token.clone())
            .filter(|token| !remaining(token).is_zero())
    }

    /// Puts a token for `audience`, unless one is in force.
    pub async fn ensure(self: &Arc<Self>, audience: &str) -> Result<(), Error> {
        if self.current(audience).is_some() {
            return Ok(());
        }
        let put = {
            let mut putting = self.putting.lock();
            let under_way =
                putting.get(audience).and_then(WeakShared::upgrade).filter(|put| put.peek().is_none());
            under_way.unwrap_or_else(|| {
                let (this, name) = (self.clone(), audience.to_owned());
                let put = async move { this.put(&name).await }.boxed().shared();
                putting.extend(put.downgrade().map(|weak| (audience.to_owned(), weak)));
                put
            })
        };
        put.await
    }

    /// Stops renewing `audience`, so that its next use puts a fresh token.
    pub fn forget(&self, audience: &str) {
        self.held.lock().remove(audience);
    }

    /// Renews each token when half of its time is left. Returns why the link was lost.
    pub async fn renew(&self) -> Error {
        tokio::select! {
            cause = self.link.lost() => cause,
            never = self.renew_when_due() => match never {},
        }
    }

    async fn renew_when_due(&self) -> Infallible {
        loop {
            let next = self.held.lock().values().map(|held| held.renew_at).min();
            let next = next.unwrap_or_else(|| Instant::now() + LATEST_RENEWAL);
            if tokio::time::timeout_at(next, self.changed.notified()).await.is_ok() {
                continue;
            }
            let now = Instant::now();
            let is_due =
                |(audience, held): (&String, &Held)| (held.renew_at <= now).then(|| audience.clone());
            let due: Vec<String> = self.held.lock().iter().filter_map(is_due).collect();
            futures_util::future::join_all(due.iter().map(|audience| self.renew_one(audience))).await;
        }
    }

    async fn renew_one(&self, audience: &str) {
        let left = self.held.lock().get(audience).map(|held| remaining(&held.token)).unwrap_or_default();
        let limit = (left / 2).min(self.timeout).max(Duration::from_secs(1));
        let renewed = tokio::time::timeout(limit, self.put(audience)).await;
        let Err(error) = renewed.unwrap_or_else(|_| Err(Error::interrupted("the hub did not answer"))) else {
            return;
        };
        tracing::warn!(%error, "a token could not be renewed");
        let mut held = self.held.lock();
        match held.get_mut(audience).filter(|_| !left.is_zero()) {
            Some(held) => held.renew_at = Instant::now() + (left / 8).clamp(SOONEST_RENEWAL, LATEST_RETRY),
            None => drop(held.remove(audience)),
        }
    }

    async fn put(&self, audience: &str) -> Result<(), Error> {
        let token = match self.put_once(audience).await {
            Err(error) if error.kind == ErrorKind::Unauthorized => {
                self.source.invalidate();
                self.put_once(audience).await
            }
            first => first,
        }?;
        let renew_at = Instant::now() + (remaining(&token) / 2).clamp(SOONEST_RENEWAL, LATEST_RENEWAL);
        self.held.lock().insert(audience.to_owned(), Held { token, renew_at });
        self.changed.notify_one();
        Ok(())
    }

    async fn put_once(&self, audience: &str) -> Result<Token, Error> {
        let token = self.source.token(audience).await?;
        let kind = match token.kind {
            TokenKind::Signature => "servicebus.windows.net:sastoken",
            TokenKind::Jwt => "jwt",
        };
        let expiry = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as i64;
        let properties = [
            ("operation", Property::Text("put-token")),
            ("type", Property::Text(kind)),
            ("name", Property::Text(audience)),
            ("expiration", Property::Timestamp(expiry)),
        ];
        match self.link.call(&properties, |out| write::string(out, token.secret.expose_secret())).await {
            Ok(_) => Ok(token),
            Err(error) if error.kind == ErrorKind::Unauthorized => Err(explain_refusal(error, &token)),
            Err(error) => Err(error),
        }
    }
}

fn explain_refusal(error: Error, token: &Token) -> Error {
    let advice = if remaining(token).is_zero() {
        "the token has expired"
    } else if error.message.to_lowercase().contains("expire") {
        "the hub calls a new token expired, so check this machine's clock"
    } else if token.kind == TokenKind::Jwt {
        "the hub refused the Entra ID token; it needs the Azure Event Hubs Data Sender or Data Receiver role"
    } else {
        "the hub refused the signature; check the key and its name in the connection string"
    };
    error.context(format!("unauthorized: {advice}"))
}

fn remaining(token: &Token) -> Duration {
    token.expires_at.duration_since(SystemTime::now()).unwrap_or_default()
}
