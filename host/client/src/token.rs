//! Where the tokens for `$cbs` come from.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use hubcap_settings::Secret;
use parking_lot::Mutex;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};

use crate::{ConnectionString, Error, ErrorKind};
use hubcap_azure::Access;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const DEFAULT_LIFETIME: Duration = Duration::from_secs(3600);

/// A token for one audience.
#[derive(Clone, Debug)]
pub struct Token {
    /// Its form.
    pub kind: TokenKind,
    /// Its text.
    pub secret: SecretString,
    /// When it stops being valid.
    pub expires_at: SystemTime,
}

/// The forms of [`Token`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    /// A shared access signature.
    Signature,
    /// An Entra ID access token.
    Jwt,
}

/// Makes or fetches tokens.
#[async_trait::async_trait]
pub trait TokenSource: Send + Sync {
    /// A token that is good for `audience`.
    async fn token(&self, audience: &str) -> Result<Token, Error>;

    /// The hub refused a token: forget what is cached and read secrets again.
    fn invalidate(&self);
}

/// Signs with the key in a connection string, or passes on its ready-made signature.
#[derive(Debug)]
pub struct SharedAccess {
    source: Secret,
    access: Mutex<Access>,
    lifetime: Duration,
}

impl SharedAccess {
    /// Begins with `parsed`, which was read from `source`.
    pub fn new(source: Secret, parsed: &ConnectionString, lifetime: Option<Duration>) -> Self {
        Self {
            source,
            access: Mutex::new(parsed.access.clone()),
            lifetime: lifetime.unwrap_or(DEFAULT_LIFETIME),
        }
    }
}

#[async_trait::async_trait]
impl TokenSource for SharedAccess {
    async fn token(&self, audience: &str) -> Result<Token, Error> {
        let now = SystemTime::now();
        let (secret, expiry) = match &*self.access.lock() {
            Access::Key { name, key } => {
                let expiry =
                    (now + self.lifetime).duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() + 1;
                (sign(audience, name, key, expiry), expiry)
            }
            Access::Signature(signature) => (signature.clone(), expiry_of(signature)?),
        };
        let expires_at = UNIX_EPOCH + Duration::from_secs(expiry);
        Ok(Token { kind: TokenKind::Signature, secret, expires_at })
    }

    /// Takes only the key from the new text, so a rewritten file cannot move the connection.
    fn invalidate(&self) {
        if let Some(parsed) =
            self.source.read().ok().and_then(|text| ConnectionString::parse(text.expose_secret()).ok())
        {
            *self.access.lock() = parsed.access;
        }
    }
}

fn sign(audience: &str, name: &str, key: &SecretString, expiry: u64) -> SecretString {
    let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let resource = encode(audience);
    // Unlike a storage key, this one is used as text and not decoded.
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose_secret().as_bytes());
    let tag = hmac::sign(&key, format!("{resource}\n{expiry}").as_bytes());
    let signature = encode(&base64::prelude::BASE64_STANDARD.encode(tag));
    format!("SharedAccessSignature sr={resource}&sig={signature}&se={expiry}&skn={}", encode(name)).into()
}

fn expiry_of(signature: &SecretString) -> Result<u64, Error> {
    const YEAR_9999: u64 = 253_402_300_799;
    let expiry = signature.expose_secret().split(['&', ' ']).find_map(|pair| pair.strip_prefix("se="));
    let expiry = expiry.and_then(|seconds| seconds.parse::<u64>().ok()).map(|seconds| seconds.min(YEAR_9999));
    expiry.ok_or_else(|| Error::new(ErrorKind::Invalid, "the SharedAccessSignature has no expiry (se=)"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signs_as_microsofts_python_sdk_does() {
        let token = sign(
            "sb://contoso.servicebus.windows.net/hub1",
            "send",
            &"c2VjcmV0LWtleQ==".into(),
            1_900_000_000,
        );
        assert_eq!(
            token.expose_secret(),
            "SharedAccessSignature sr=sb%3A%2F%2Fcontoso.servicebus.windows.net%2Fhub1\
             &sig=acxGQs6M2O5OgkXxYKJfySk5NiffwQlAJUUBLJii5dU%3D&se=1900000000&skn=send"
        );
        assert_eq!(expiry_of(&token), Ok(1_900_000_000));
    }
}
