//! Signs and sends each storage request.
//!
//! It is the SDK's transport, and signs a copy, so the SDK's own logs and errors never see a secret.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use aws_lc_rs::hmac;
use azure_core::http::headers::{AUTHORIZATION, HeaderName};
use azure_core::http::policies::{Policy, PolicyResult};
use azure_core::http::{Context, Method, RawResponse, Request};
use azure_core::time::{OffsetDateTime, to_rfc7231};
use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_azure::{Credential, http};
use hubcap_net::Network;
use hubcap_settings::Connection;
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use url::Url;

use crate::Error;
use hubcap_azure::storage_account::{Key, KeySource, SignIn, entra_endpoint};

const SCOPE: &str = "https://storage.azure.com/.default";
const SHORTEST_DEADLINE_SECS: f64 = 10.0;

pub(crate) struct Signer {
    pub(super) endpoint: Url,
    proof: Proof,
    network: Network,
    transfer_deadline: Duration,
    /// For requests that carry no contents: a dead socket must not use up the time that ownership lasts.
    metadata_deadline: Duration,
    requests: AtomicU64,
}

enum Proof {
    Key(KeySource, Mutex<Key>),
    Entra(Credential),
}

impl Signer {
    pub fn new(connection: &Connection, network: &Network) -> Result<Arc<Self>, Error> {
        let (endpoint, proof) = match SignIn::of(connection) {
            SignIn::Key(source) => {
                let (endpoint, key) = source.read()?;
                (endpoint, Proof::Key(source, Mutex::new(key)))
            }
            SignIn::Entra(identity) => {
                (entra_endpoint(connection)?, Proof::Entra(Credential::new(&identity, network)?))
            }
        };
        let transfer_deadline = Duration::from_millis(connection.retry.request_timeout_ms);
        let share_of_expiry = (connection.checkpoint.ownership_expiry_secs / 4.0).max(SHORTEST_DEADLINE_SECS);
        let metadata_deadline =
            transfer_deadline.min(Duration::try_from_secs_f64(share_of_expiry).unwrap_or(Duration::MAX));
        let (network, requests) = (network.clone(), AtomicU64::new(0));
        Ok(Arc::new(Self { endpoint, proof, network, transfer_deadline, metadata_deadline, requests }))
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Ordering::Relaxed)
    }

    /// What to do about a refusal.
    pub(super) fn advice(&self) -> &'static str {
        match &self.proof {
            Proof::Entra(_) => {
                "give the identity the Storage Blob Data Contributor role on the container, \
                 and check the account's firewall"
            }
            Proof::Key(_, key) => match *key.lock() {
                Key::Shared { .. } => {
                    "check the AccountKey in checkpoint.connection_string, this machine's clock \
                     and the account's firewall"
                }
                Key::Sas(_) => {
                    "check that the SAS in checkpoint.connection_string has not expired, \
                     and may read, write, delete and list"
                }
            },
        }
    }

    async fn exchange(&self, request: &Request) -> Result<RawResponse, Error> {
        let reply = self.attempt(request).await?;
        match (u16::from(reply.status()), &self.proof) {
            (401, Proof::Entra(credential)) => credential.invalidate(),
            (401 | 403, Proof::Key(source, key)) if source.can_change() => {
                let (endpoint, new_key) = source.read()?;
                if endpoint.as_str().trim_end_matches('/') != self.endpoint.as_str().trim_end_matches('/') {
                    return Err(Error::refused(
                        "storage refused the key, and checkpoint.connection_string now names another account; \
                         restart to use it",
                    ));
                }
                *key.lock() = new_key;
            }
            _ => return Ok(reply),
        }
        self.attempt(request).await
    }

    async fn attempt(&self, request: &Request) -> Result<RawResponse, Error> {
        let is_download = request.method() == Method::Get && request.url().query().is_none();
        let is_transfer = is_download || request.body().is_empty() != Some(true);
        let mut request = request.clone();
        request.insert_header("x-ms-date", to_rfc7231(&OffsetDateTime::now_utc()));
        match &self.proof {
            Proof::Key(_, key) => sign(&mut request, &key.lock()),
            Proof::Entra(credential) => {
                let token = credential.token(SCOPE).await?;
                request.insert_header(AUTHORIZATION, format!("Bearer {}", token.secret.expose_secret()));
            }
        }
        self.requests.fetch_add(1, Ordering::Relaxed);
        let deadline = if is_transfer { self.transfer_deadline } else { self.metadata_deadline };
        http::send(&self.network, &request, deadline).await
    }
}

#[async_trait::async_trait]
impl Policy for Signer {
    async fn send(&self, _: &Context, request: &mut Request, _: &[Arc<dyn Policy>]) -> PolicyResult {
        http::hand_over(self.exchange(request).await)
    }
}

impl std::fmt::Debug for Signer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Signer").field("endpoint", &self.endpoint.as_str()).finish_non_exhaustive()
    }
}

fn sign(request: &mut Request, key: &Key) {
    match key {
        Key::Sas(sas) => {
            let query: Vec<_> = request.url().query().into_iter().chain([sas.expose_secret()]).collect();
            let query = query.join("&");
            request.url_mut().set_query(Some(&query));
        }
        Key::Shared { account, key } => {
            let key = hmac::Key::new(hmac::HMAC_SHA256, key.expose_secret());
            let signature =
                BASE64_STANDARD.encode(hmac::sign(&key, text_to_sign(request, account).as_bytes()));
            request.insert_header(AUTHORIZATION, format!("SharedKey {account}:{signature}"));
        }
    }
}

fn text_to_sign(request: &Request, account: &str) -> String {
    let header =
        |name| request.headers().get_optional_string(&HeaderName::from_static(name)).unwrap_or_default();
    let length = request.body().len().filter(|length| *length > 0).map(|length| length.to_string());
    let mut lines =
        vec![request.method().to_string(), header("content-encoding"), header("content-language")];
    lines.push(length.unwrap_or_default());
    lines.extend(["content-md5", "content-type", "date", "if-modified-since"].map(header));
    lines.extend(["if-match", "if-none-match", "if-unmodified-since", "range"].map(header));

    let headers = request.headers().iter().map(|(name, value)| (name.as_str(), value.as_str().trim()));
    let headers: BTreeMap<_, _> = headers.filter(|(name, _)| name.starts_with("x-ms-")).collect();
    lines.extend(headers.iter().map(|(name, value)| format!("{name}:{value}")));
    lines.push(format!("/{account}{}", request.url().path()));
    let query: BTreeMap<_, _> =
        request.url().query_pairs().map(|(name, value)| (name.to_lowercase(), value)).collect();
    lines.extend(query.iter().map(|(name, value)| format!("{name}:{value}")));
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use hubcap_testkit::Azurite;

    use super::*;

    #[test]
    fn a_shared_key_signature_matches_the_python_sdk() {
        let url = "http://127.0.0.1/devstoreaccount1/cps/ns%2Fhub%2F$default%2Fownership%2F0?comp=metadata";
        let mut request = Request::new(url.parse().unwrap(), Method::Put);
        request.insert_header("x-ms-version", "2023-11-03");
        request.insert_header("x-ms-meta-ownerid", "");
        request.insert_header("if-match", "\"0x1\"");
        request.insert_header("x-ms-date", "Fri, 01 Jan 2027 00:00:00 GMT");
        let key = BASE64_STANDARD.decode(Azurite::KEY).unwrap().into();
        sign(&mut request, &Key::Shared { account: Azurite::ACCOUNT.into(), key });
        assert_eq!(
            request.headers().get_str(&AUTHORIZATION).unwrap(),
            "SharedKey devstoreaccount1:Dfbv2CaLj+/hcwTQH6J6VnxQRoRgCd9qxJMOSRwj30Y="
        );
    }
}
