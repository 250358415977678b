//! The places that a token can come from.
//!
//! Each sign-in builds a new `azure_identity` credential, because those keep their secret and their tokens
//! for good.

use std::sync::Arc;
use std::time::Duration;

use azure_core::cloud::CustomConfiguration;
use azure_core::credentials::TokenCredential;
use azure_core::error::ErrorKind;
use azure_core::http::headers::HeaderName;
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{ClientMethodOptions, ClientOptions, Context, RawResponse, Request};
use azure_identity::{
    AzureCliCredential, AzureCliCredentialOptions, ClientAssertion, ClientAssertionCredential,
    ClientAssertionCredentialOptions, ClientSecretCredential, ClientSecretCredentialOptions,
    ManagedIdentityCredential, ManagedIdentityCredentialOptions, UserAssignedId,
};
use hubcap_net::Network;
use hubcap_settings::Secret;
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::certificate::Certificate;
use crate::{Error, Token, http};

const DEADLINE: Duration = Duration::from_secs(30);
/// A machine's endpoint fails in passing, so it is tried again after each of these. Callers retry beyond that.
const MANAGED_RETRY_MILLIS: &[u64] = &[200, 800, 1600, 3200, 6400];

pub(crate) enum TokenProvider {
    Application(Application),
    Managed { client_id: Option<String> },
    Cli { tenant_id: Option<String> },
}

/// An application registered in Entra ID.
pub(crate) struct Application {
    authority: Url,
    tenant_id: String,
    client_id: String,
    proof: Proof,
}

pub(crate) enum Proof {
    Secret(Secret),
    Certificate { bundle: Secret, password: Option<Secret> },
    FederatedToken(Secret),
}

impl TokenProvider {
    pub async fn sign_in(&self, scope: &str, network: &Network) -> Result<Token, Error> {
        let credential: Arc<dyn TokenCredential> = match self {
            Self::Application(application) => application.credential(network)?,
            Self::Managed { client_id } => {
                // The endpoint is local to this machine, and its tokens must not pass through a proxy.
                let direct = network.configured(None, None).map_err(Error::invalid)?;
                let transport =
                    SignIn { network: direct, judge: judge_managed, retry_millis: MANAGED_RETRY_MILLIS };
                ManagedIdentityCredential::new(Some(ManagedIdentityCredentialOptions {
                    user_assigned_id: client_id
                        .as_deref()
                        .map(|id| UserAssignedId::ClientId(id.trim().into())),
                    client_options: http::client_options(Arc::new(transport)),
                }))
                .map_err(invalid)?
            }
            Self::Cli { tenant_id } => AzureCliCredential::new(Some(AzureCliCredentialOptions {
                tenant_id: tenant_id.clone(),
                ..AzureCliCredentialOptions::default()
            }))
            .map_err(invalid)?,
        };
        let scopes = [scope];
        match tokio::time::timeout(2 * DEADLINE, credential.get_token(&scopes, None)).await {
            Ok(Ok(token)) if !token.token.secret().is_empty() => {
                Ok(Token { secret: token.token.secret().into(), expires_at: token.expires_on.into() })
            }
            Ok(Ok(_)) => Err(Error::retry(format!("sign-in with {self} gave no token"))),
            Ok(Err(error)) => Err(self.explain(&error)),
            Err(_) => Err(Error::retry(format!("sign-in with {self} timed out"))),
        }
    }

    fn explain(&self, error: &azure_core::Error) -> Error {
        let cause =
            std::error::Error::source(error).and_then(http::find::<azure_core::Error>).unwrap_or(error);
        match http::find::<Error>(error) {
            Some(Error::Refused(reason)) => {
                Error::refused(format!("sign-in with {self} was refused: {reason}"))
            }
            Some(Error::Retry(reason)) => Error::retry(format!("sign-in with {self} failed: {reason}")),
            Some(invalid) => invalid.clone(),
            // The parser's message can quote the reply, and so the token.
            None if *cause.kind() == ErrorKind::DataConversion => {
                Error::retry(format!("sign-in with {self} gave a reply that is not a token"))
            }
            None => {
                Error::refused(format!("sign-in with {self} failed: {}", http::one_line(&cause.to_string())))
            }
        }
    }
}

impl std::fmt::Display for TokenProvider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Application(Application { client_id, proof, .. }) => {
                let (name, secret) = match proof {
                    Proof::Secret(secret) => ("client_secret", secret),
                    Proof::Certificate { bundle, .. } => ("client_certificate", bundle),
                    Proof::FederatedToken(secret) => ("federated token", secret),
                };
                write!(f, "the {name} of application {client_id} ({secret:?})")
            }
            Self::Managed { client_id: None } => f.write_str("the system-assigned managed identity"),
            Self::Managed { client_id: Some(id) } => {
                write!(f, "the managed identity whose client_id is {id}")
            }
            Self::Cli { .. } => f.write_str("the Azure CLI (2.54 or later)"),
        }
    }
}

impl Application {
    pub fn new(authority: Url, tenant_id: &str, client_id: &str, proof: Proof) -> Result<Self, Error> {
        let (tenant_id, client_id) = (tenant_id.trim().to_owned(), client_id.trim().to_owned());
        let is_label =
            |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if !tenant_id.split('.').all(is_label) {
            return Err(Error::invalid("tenant_id must be a directory's id or domain name"));
        }
        if client_id.is_empty() {
            return Err(Error::invalid("client_id is empty"));
        }
        Ok(Self { authority, tenant_id, client_id, proof })
    }

    fn credential(&self, network: &Network) -> Result<Arc<dyn TokenCredential>, Error> {
        let mut cloud = CustomConfiguration::default();
        cloud.authority_host = self.authority.to_string();
        let client_options = ClientOptions {
            cloud: Some(Arc::new(cloud.into())),
            ..http::client_options(Arc::new(SignIn {
                network: network.clone(),
                judge: judge_entra,
                retry_millis: &[],
            }))
        };
        let (tenant_id, client_id) = (self.tenant_id.clone(), self.client_id.clone());
        let assertion = match &self.proof {
            Proof::Secret(secret) => {
                let secret = secret.read()?.expose_secret().to_owned().into();
                let options = Some(ClientSecretCredentialOptions { client_options });
                return Ok(
                    ClientSecretCredential::new(&tenant_id, client_id, secret, options).map_err(invalid)?
                );
            }
            Proof::Certificate { bundle, password } => {
                let audience = format!("{}{tenant_id}/oauth2/v2.0/token", self.authority);
                Certificate::read(bundle, password.as_ref())?.assertion(&client_id, &audience)?
            }
            Proof::FederatedToken(token) => token.read()?,
        };
        let options = Some(ClientAssertionCredentialOptions { client_options });
        Ok(ClientAssertionCredential::new(tenant_id, client_id, Assertion(assertion), options)
            .map_err(invalid)?)
    }
}

#[derive(Debug)]
struct Assertion(SecretString);

#[async_trait::async_trait]
impl ClientAssertion for Assertion {
    async fn secret(&self, _options: Option<ClientMethodOptions<'_>>) -> azure_core::Result<String> {
        Ok(self.0.expose_secret().to_owned())
    }
}

/// Takes failures out of `azure_identity`'s hands: it cannot read a message that has JSON escapes, and it
/// retries a virtual machine's endpoint for over a minute.
#[derive(Debug)]
struct SignIn {
    network: Network,
    judge: fn(&RawResponse) -> Error,
    retry_millis: &'static [u64],
}

#[async_trait::async_trait]
impl Policy for SignIn {
    async fn send(&self, _: &Context, request: &mut Request, _: &[Arc<dyn Policy>]) -> PolicyResult {
        let mut delays = self.retry_millis.iter();
        loop {
            let outcome = http::send(&self.network, request, DEADLINE).await.and_then(|reply| {
                if reply.status().is_success() { Ok(reply) } else { Err((self.judge)(&reply)) }
            });
            match (&outcome, delays.next()) {
                (Err(Error::Retry(_)), Some(millis)) => {
                    tokio::time::sleep(Duration::from_millis(*millis)).await
                }
                _ => return http::hand_over(outcome),
            }
        }
    }
}

fn judge_entra(reply: &RawResponse) -> Error {
    let body: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let words = ["error_description", "message", "error"].iter().find_map(|key| body.get(key)?.as_str());
    let text = format!("HTTP {}: {}", reply.status(), http::one_line(words.unwrap_or("no reason given")));
    if http::is_transient(reply.status()) { Error::retry(text) } else { Error::refused(text) }
}

fn judge_managed(reply: &RawResponse) -> Error {
    let server = reply.headers().get_optional_str(&HeaderName::from_static("server")).unwrap_or_default();
    match (u16::from(reply.status()), judge_entra(reply)) {
        // Amazon's and Google's machines have a service of their own at the same address.
        (404, error) if server.starts_with("EC2") || server.starts_with("Metadata Server") => error,
        // A virtual machine's endpoint answers so while it is being updated.
        (404 | 410, Error::Refused(text)) => Error::retry(text),
        (400, Error::Refused(text)) => {
            Error::refused(format!("{text} (is the identity assigned to this resource?)"))
        }
        (_, error) => error,
    }
}

fn invalid(error: azure_core::Error) -> Error {
    Error::invalid(error)
}
