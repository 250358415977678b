//! Tokens, and when to fetch new ones.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use azure_core::credentials::{AccessToken, TokenCredential, TokenRequestOptions};
use azure_core::error::ErrorKind;
use hubcap_net::Network;
use hubcap_settings::{Auth, Identity};
use parking_lot::Mutex;
use secrecy::{ExposeSecret, SecretString};

use crate::source::{Application, Proof, TokenProvider};
use crate::{Error, authority, default_chain};

/// How long a token that is still valid is handed out after a failed renewal, at most.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

/// An access token.
#[derive(Clone, Debug)]
pub struct Token {
    /// The bearer text.
    pub secret: SecretString,
    /// When it stops working.
    pub expires_at: SystemTime,
}

impl Token {
    fn remaining(&self) -> Duration {
        self.expires_at.duration_since(SystemTime::now()).unwrap_or_default()
    }
}

/// One identity. Clones share their tokens.
#[derive(Clone)]
pub struct Credential(Arc<Shared>);

struct Shared {
    identity: Identity,
    network: Network,
    /// Empty until the default chain has found what works. It then stays, so the identity never changes.
    source: OnceLock<TokenProvider>,
    tokens: Mutex<HashMap<String, Cached>>,
    signing_in: tokio::sync::Mutex<()>,
}

struct Cached {
    token: Token,
    renew_at: SystemTime,
}

impl Credential {
    /// Checks the settings, and reads and sends nothing. With no Entra ID `auth`, it is the default chain.
    pub fn new(identity: &Identity, network: &Network) -> Result<Self, Error> {
        let authority = authority(identity)?;
        let source = match identity.auth.unwrap_or_default() {
            Auth::ServicePrincipal => OnceLock::from(TokenProvider::Application(Application::new(
                authority,
                identity.tenant_id.as_deref().ok_or_else(|| missing("tenant_id"))?,
                identity.client_id.as_deref().ok_or_else(|| missing("client_id"))?,
                proof(identity)?,
            )?)),
            Auth::ManagedIdentity => {
                OnceLock::from(default_chain::managed_identity(identity.client_id.clone())?)
            }
            Auth::DefaultCredential | Auth::ConnectionString => OnceLock::new(),
        };
        Ok(Self(Arc::new(Shared {
            identity: identity.clone(),
            network: network.clone(),
            source,
            tokens: Mutex::default(),
            signing_in: tokio::sync::Mutex::default(),
        })))
    }

    /// A token for `scope`, reused for the first half of its life, and longer while Entra ID is down.
    ///
    /// It makes one attempt, or a few with a managed identity. Secrets and certificates are read anew for each sign-in.
    pub async fn token(&self, scope: &str) -> Result<Token, Error> {
        if let Some(token) = self.fresh(scope) {
            return Ok(token);
        }
        let _one_at_a_time = self.0.signing_in.lock().await;
        if let Some(token) = self.fresh(scope) {
            return Ok(token);
        }
        let outcome = self.sign_in(scope).await;
        let mut tokens = self.0.tokens.lock();
        let (token, reuse_for) = match (outcome, tokens.remove(scope)) {
            (Ok(token), _) => (token.clone(), token.remaining() / 2),
            (Err(Error::Retry(problem)), Some(Cached { token, .. })) if !token.remaining().is_zero() => {
                tracing::warn!("using the current token a little longer: {problem}");
                (token.clone(), PAUSE_AFTER_FAILURE.min(token.remaining() / 4))
            }
            (Err(error), _) => return Err(error),
        };
        tokens.insert(
            scope.to_owned(),
            Cached { token: token.clone(), renew_at: SystemTime::now() + reuse_for },
        );
        Ok(token)
    }

    /// Forgets every token, so that the next call reads the secret again and signs in.
    pub fn invalidate(&self) {
        self.0.tokens.lock().clear();
    }

    fn fresh(&self, scope: &str) -> Option<Token> {
        let tokens = self.0.tokens.lock();
        tokens
            .get(scope)
            .filter(|cached| SystemTime::now() < cached.renew_at)
            .map(|cached| cached.token.clone())
    }

    async fn sign_in(&self, scope: &str) -> Result<Token, Error> {
        let Shared { identity, network, source, .. } = &*self.0;
        if let Some(source) = source.get() {
            return source.sign_in(scope, network).await;
        }
        let (found, token) = default_chain::sign_in(identity, scope, network).await?;
        tracing::info!("the default credential signed in with {found}");
        source.get_or_init(|| found);
        Ok(token)
    }
}

fn proof(identity: &Identity) -> Result<Proof, Error> {
    match (identity.client_secret.clone(), identity.client_certificate.clone()) {
        (Some(secret), None) => Ok(Proof::Secret(secret)),
        (None, Some(bundle)) => {
            Ok(Proof::Certificate { bundle, password: identity.client_certificate_password.clone() })
        }
        (None, None) => Err(missing("client_secret or client_certificate")),
        (Some(_), Some(_)) => Err(Error::invalid("set client_secret or client_certificate, not both")),
    }
}

fn missing(setting: &str) -> Error {
    Error::invalid(format!("auth = \"service_principal\" needs {setting}"))
}

impl std::fmt::Debug for Credential {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Credential").field("auth", &self.0.identity.auth).finish_non_exhaustive()
    }
}

#[async_trait::async_trait]
impl TokenCredential for Credential {
    async fn get_token(
        &self,
        scopes: &[&str],
        _options: Option<TokenRequestOptions<'_>>,
    ) -> azure_core::Result<AccessToken> {
        let token = self.token(&scopes.join(" ")).await;
        let token = token.map_err(|error| azure_core::Error::new(ErrorKind::Credential, error))?;
        Ok(AccessToken::new(token.secret.expose_secret().to_owned(), token.expires_at.into()))
    }
}
