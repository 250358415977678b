//! Azure Resource Manager, which alone can list a hub's consumer groups.

use std::collections::HashSet;
use std::time::Duration;

use azure_core::http::headers::{AUTHORIZATION, RETRY_AFTER};
use azure_core::http::policies::get_retry_after;
use azure_core::http::{Method, RawResponse, Request, StatusCode};
use azure_core::time::OffsetDateTime;
use hubcap_net::{Backoff, Network};
use hubcap_settings::Connection;
use secrecy::ExposeSecret;
use serde::Deserialize;
use url::Url;

use crate::cloud::addresses;
use crate::{Credential, Error, http, token_recipient};

const API_VERSION: &str = "2024-01-01";
/// No tier allows more than 1,000 groups in a hub.
const MAX_PAGES: usize = 1000;

/// One consumer group. Times are as ARM wrote them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConsumerGroup {
    /// Its name.
    pub name: String,
    /// When it was made.
    pub created_at: Option<String>,
    /// When it was last changed.
    pub updated_at: Option<String>,
    /// The note that its owner left on it.
    pub user_metadata: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Page {
    value: Option<Vec<Resource>>,
    next_link: Option<String>,
}

#[derive(Deserialize)]
struct Resource {
    name: Option<String>,
    properties: Option<Properties>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Properties {
    created_at: Option<String>,
    updated_at: Option<String>,
    user_metadata: Option<String>,
}

/// Where the connection's ARM requests, and their tokens, go.
pub fn endpoint(connection: &Connection) -> Result<Url, Error> {
    let address = connection.management.endpoint.as_deref();
    token_recipient("management.endpoint", address.unwrap_or(addresses(connection.identity.cloud).arm))
}

/// Every consumer group of `hub`, retrying each page as the connection's `retry` settings allow.
pub async fn list_consumer_groups(
    connection: &Connection,
    namespace_host: &str,
    hub: &str,
    credential: &Credential,
    network: &Network,
) -> Result<Vec<ConsumerGroup>, Error> {
    let mut url = first_page(connection, namespace_host, hub)?;
    let (mut groups, mut visited) = (Vec::new(), HashSet::new());
    while visited.len() < MAX_PAGES && visited.insert(url.clone()) {
        let page = fetch(&url, connection, credential, network).await?;
        groups.extend(page.value.into_iter().flatten().filter_map(|resource| {
            let Properties { created_at, updated_at, user_metadata } =
                resource.properties.unwrap_or_default();
            Some(ConsumerGroup { name: resource.name?, created_at, updated_at, user_metadata })
        }));
        let Some(link) = page.next_link.filter(|link| !link.is_empty()) else { return Ok(groups) };
        url = url.join(&link).ok().filter(|next| next.origin() == url.origin()).ok_or_else(|| {
            Error::refused("ARM's nextLink leads to another host, which must not be sent the token")
        })?;
    }
    Err(Error::refused("ARM's pages of consumer groups never end"))
}

fn first_page(connection: &Connection, namespace_host: &str, hub: &str) -> Result<Url, Error> {
    let management = &connection.management;
    let namespace = management.namespace_name.as_deref().or(namespace_host.split(['.', ':']).next());
    let parts = [
        ("management.subscription_id", "subscriptions", management.subscription_id.as_deref()),
        ("management.resource_group", "resourceGroups", management.resource_group.as_deref()),
        ("management.namespace_name", "providers/Microsoft.EventHub/namespaces", namespace),
        ("event_hub", "eventhubs", Some(hub)),
    ];
    let (mut segments, mut missing) = (Vec::new(), Vec::new());
    for (setting, collection, name) in parts {
        match name.unwrap_or_default().trim() {
            "" => missing.push(setting),
            name if name.chars().all(|c| c == '.' || c.is_control()) => {
                return Err(Error::invalid(format!("{setting} cannot be {name:?}")));
            }
            name => segments.extend(collection.split('/').chain([name])),
        }
    }
    if !missing.is_empty() {
        return Err(Error::invalid(format!(
            "listing consumer groups needs {} and an Entra ID sign-in: a SAS key cannot do this, \
             because only Azure Resource Manager has the list",
            missing.join(", ")
        )));
    }
    let mut url = endpoint(connection)?;
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments).push("consumergroups");
    }
    url.query_pairs_mut().append_pair("api-version", API_VERSION);
    Ok(url)
}

async fn fetch(
    url: &Url,
    connection: &Connection,
    credential: &Credential,
    network: &Network,
) -> Result<Page, Error> {
    let retry = connection.retry;
    let longest = Duration::from_millis(retry.backoff_limit_ms);
    let mut backoff = Backoff::new(Duration::from_millis(retry.initial_interval_ms), longest);
    let mut token_replaced = false;
    loop {
        let (error, asked) = match get(url, connection, credential, network).await {
            Ok(reply) if reply.status().is_success() => {
                return serde_json::from_slice(reply.body())
                    .map_err(|_| Error::retry("ARM's reply is not a list of consumer groups"));
            }
            Ok(reply) if reply.status() == StatusCode::Unauthorized && !token_replaced => {
                token_replaced = true;
                credential.invalidate();
                continue;
            }
            Ok(reply) => {
                (explain(&reply), get_retry_after(reply.headers(), OffsetDateTime::now_utc, &[RETRY_AFTER]))
            }
            Err(error) => (error, None),
        };
        if !matches!(error, Error::Retry(_)) || backoff.attempts() >= retry.limit {
            return Err(error);
        }
        let asked = asked.and_then(|wait| Duration::try_from(wait).ok()).unwrap_or_default();
        if asked > longest {
            return Err(Error::retry(format!("{error}; it asks for a wait of {} s", asked.as_secs())));
        }
        tokio::time::sleep(backoff.next_delay().max(asked)).await;
    }
}

async fn get(
    url: &Url,
    connection: &Connection,
    credential: &Credential,
    network: &Network,
) -> Result<RawResponse, Error> {
    let token = credential.token(addresses(connection.identity.cloud).arm_scope).await?;
    let mut request = Request::new(url.clone(), Method::Get);
    request.insert_header(AUTHORIZATION, format!("Bearer {}", token.secret.expose_secret()));
    http::send(network, &request, Duration::from_millis(connection.retry.request_timeout_ms)).await
}

fn explain(reply: &RawResponse) -> Error {
    let body: serde_json::Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let words = ["/error/code", "/error/message"].iter().filter_map(|path| body.pointer(path)?.as_str());
    let text =
        http::one_line(&format!("ARM answered {} {}", reply.status(), words.collect::<Vec<_>>().join(": ")));
    let advice = match u16::from(reply.status()) {
        _ if http::is_transient(reply.status()) => return Error::retry(text),
        401 => "check tenant_id and cloud",
        403 => {
            "give the identity the Reader role on the namespace, or another role with \
             Microsoft.EventHub/namespaces/eventhubs/consumergroups/read"
        }
        _ => "check event_hub and the management settings subscription_id, resource_group and namespace_name",
    };
    Error::refused(format!("{text}; {advice}"))
}
