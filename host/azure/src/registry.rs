//! Reads schemas by their id from Azure's Schema Registry, or from one with Confluent's API.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_net::Network;
use hubcap_settings::{Connection, Consume, RegistryType, Secret};
use reqwest::StatusCode;
use secrecy::ExposeSecret;
use url::Url;

use crate::{Credential, Error, http, token_recipient};

const API_VERSION: &str = "2022-10";
const SCOPE: &str = "https://eventhubs.azure.net/.default";
/// Azure's limit for a schema is 1 MB.
const MAX_REPLY_BYTES: usize = 2 << 20;
/// A call of the connector waits for the answer, and holds an instance meanwhile.
const TIMEOUT: Duration = Duration::from_secs(10);

/// One registry, and how to sign in to it.
pub struct Registry {
    url: Url,
    sign_in: SignIn,
    network: Network,
}

enum SignIn {
    Entra { credential: Credential, scope: String },
    Basic(Option<Secret>),
}

/// The address of a function's registry. A credential goes only to HTTPS or to this machine.
pub fn address(function: &Consume) -> Result<Url, Error> {
    let address = function.schema_registry.as_deref().unwrap_or_default();
    if function.registry_type() == Some(RegistryType::Azure) || function.schema_registry_auth.is_some() {
        return token_recipient("schema_registry", address);
    }
    Url::parse(address).map_err(|_| Error::invalid("schema_registry is not a URL"))
}

impl Registry {
    /// The registry of `function`. Azure's takes the identity of its `connection`. It touches no network.
    pub fn new(function: &Consume, connection: &Connection, network: Network) -> Result<Self, Error> {
        let sign_in = match function.registry_type() {
            Some(RegistryType::Azure) => SignIn::Entra {
                credential: Credential::new(&connection.identity, &network)?,
                scope: connection.token_scope.clone().unwrap_or_else(|| SCOPE.into()),
            },
            _ => SignIn::Basic(function.schema_registry_auth.clone()),
        };
        Ok(Self { url: address(function)?, sign_in, network })
    }

    /// The text of the schema, or `None` if the registry has none with this id. It makes one attempt.
    pub async fn schema(&self, id: &str) -> Result<Option<String>, Error> {
        // The id comes from an event, and must stay one segment of the path.
        if id.is_empty()
            || id.len() > 100
            || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
        {
            return Ok(None);
        }
        let reply = tokio::time::timeout(TIMEOUT, self.get(id)).await;
        let (status, body) =
            reply.unwrap_or_else(|_| Err(Error::retry(format!("no answer in {TIMEOUT:?}"))))?;
        let json = serde_json::from_slice::<serde_json::Value>(&body).ok();
        let text = String::from_utf8_lossy(&body);
        match (status, &self.sign_in, &json) {
            (StatusCode::OK, SignIn::Entra { .. }, Some(_)) => Ok(Some(text.into_owned())),
            (StatusCode::OK, SignIn::Basic(_), Some(json))
                if let Some(schema) = json.get("schema").and_then(|schema| schema.as_str()) =>
            {
                Ok(Some(schema.to_owned()))
            }
            // A gateway or a wrong address says 404 too, but with a page.
            (StatusCode::NOT_FOUND, _, json) if json.is_some() || body.is_empty() => Ok(None),
            (StatusCode::BAD_REQUEST, SignIn::Entra { .. }, _) if uuid::Uuid::try_parse(id).is_err() => {
                Ok(None)
            }
            (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, SignIn::Entra { credential, .. }, _) => {
                credential.invalidate();
                Err(Error::retry(format!(
                    "it answered {status}; give the identity the role Schema Registry Reader"
                )))
            }
            _ => Err(Error::retry(format!(
                "it answered {status}, and not with a schema: {:.200}",
                http::one_line(&text)
            ))),
        }
    }

    async fn get(&self, id: &str) -> Result<(StatusCode, Vec<u8>), Error> {
        let base = self.url.as_str().trim_end_matches('/');
        let (url, authorization) = match &self.sign_in {
            SignIn::Entra { credential, scope } => (
                format!("{base}/$schemaGroups/$schemas/{id}?api-version={API_VERSION}"),
                Some(format!("Bearer {}", credential.token(scope).await?.secret.expose_secret())),
            ),
            SignIn::Basic(secret) => {
                let pair = secret.as_ref().map(Secret::read).transpose().map_err(Error::invalid)?;
                (
                    format!("{base}/schemas/ids/{id}"),
                    pair.map(|pair| format!("Basic {}", BASE64_STANDARD.encode(pair.expose_secret()))),
                )
            }
        };
        let failed = |error: reqwest::Error| Error::retry(hubcap_net::describe(&error.without_url()));
        let mut request = self.network.http().map_err(Error::invalid)?.get(url);
        if let Some(authorization) = authorization {
            request = request.header(reqwest::header::AUTHORIZATION, authorization);
        }
        let (mut reply, mut body) = (request.send().await.map_err(failed)?, Vec::new());
        while let Some(chunk) = reply.chunk().await.map_err(failed)? {
            body.extend_from_slice(&chunk);
            if body.len() > MAX_REPLY_BYTES {
                return Err(Error::retry("its reply is larger than the limit of 2 MiB"));
            }
        }
        Ok((reply.status(), body))
    }
}
