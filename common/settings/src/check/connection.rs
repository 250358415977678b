//! The rules of a connection and its checkpoint store.

use crate::{Connection, DEFAULT_GROUP, StoreKind};

use super::address::{WEB, check_url, host_of, is_bare_host};
use super::identity::{self, is_entra, spelled};
use super::{Context, Place, refuse_keys, require};

pub const NAME_FIX: &str =
    "Use letters, digits, periods, hyphens and underscores, and begin with a letter or digit.";

pub fn check(place: &Place<'_>, context: &Context<'_>, connection: &Connection) {
    identity::check(place, &connection.identity);
    if is_entra(&connection.identity) {
        check_entra(place, context, connection);
    } else {
        check_connection_string(place, context, connection);
    }
    if connection.event_hub.as_deref().is_some_and(|hub| !hub.is_empty() && !is_name(hub)) {
        place.at("event_hub").report("`event_hub` is not a hub's name", NAME_FIX);
    }
    check_group(place, connection.consumer_group.as_deref());
    let schemes = ["sb", "amqps", "amqp", "wss", "ws", "https"];
    check_url(place, "custom_endpoint", connection.custom_endpoint.as_deref(), &schemes, "sb://host:port");
    let endpoint = connection.management.endpoint.as_deref();
    check_url(&place.at("management"), "endpoint", endpoint, WEB, "https://management.azure.com");
    check_store(&place.at("checkpoint"), connection);
}

/// Whether a hub or group of this name stays one segment of a path.
pub fn is_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

pub fn check_group(place: &Place<'_>, group: Option<&str>) {
    if group.is_some_and(|group| {
        !group.is_empty() && !group.eq_ignore_ascii_case(DEFAULT_GROUP) && !is_name(group)
    }) {
        place.at("consumer_group").report("`consumer_group` is not `$Default` or a group's name", NAME_FIX);
    }
}

fn check_connection_string(place: &Place<'_>, context: &Context<'_>, connection: &Connection) {
    let entra_keys = [
        ("namespace_host", connection.namespace_host.is_some()),
        ("token_scope", connection.token_scope.is_some()),
    ];
    refuse_keys(
        place,
        &entra_keys,
        "with a connection string",
        "set `auth` to a way of signing in through Entra ID",
    );
    if connection.connection_string.is_none() {
        let example = "a secret such as { env = \"EVENTHUB_CONNECTION_STRING\" }; or choose another `auth`";
        return require(place, "connection_string", "auth = \"connection_string\", the default,", example);
    }
    let Some(facts) = context.facts(&place.at("connection_string").path) else { return };
    match (connection.event_hub.as_deref(), facts.entity_path.as_deref()) {
        (None, None) if !context.namespaces.contains(place.key()) => {
            require(place, "event_hub", "a connection string with no EntityPath", "the hub's name")
        }
        (_, Some(path)) if !is_name(path) => {
            place
                .at("connection_string")
                .report("the connection string's EntityPath is not a hub's name", NAME_FIX);
        }
        (Some(hub), Some(path)) if is_name(hub) && !hub.eq_ignore_ascii_case(path) => {
            place.at("event_hub").report(
                format!("`event_hub` is `{hub}`, but the connection string's EntityPath is `{path}`"),
                "Remove `event_hub`, or use a connection string for that hub or for its namespace.",
            )
        }
        _ => {}
    }
}

fn check_entra(place: &Place<'_>, context: &Context<'_>, connection: &Connection) {
    let auth = spelled(connection.identity.auth.unwrap_or_default());
    let string = [("connection_string", connection.connection_string.is_some())];
    refuse_keys(place, &string, &format!("with {auth}"), "remove `auth`");
    match connection.namespace_host.as_deref() {
        None => require(place, "namespace_host", &auth, "a bare host such as plant.servicebus.windows.net"),
        Some(host) if is_bare_host(host) => {}
        Some(host) => place.at("namespace_host").report(
            "`namespace_host` must be a bare host, with no scheme, port or path",
            match host_of(host) {
                Some(_) => {
                    "Remove the port. To connect to another port, add custom_endpoint = \"sb://host:port\"."
                }
                None => "Write it as plant.servicebus.windows.net.",
            },
        ),
    }
    if connection.event_hub.is_none() && !context.namespaces.contains(place.key()) {
        require(place, "event_hub", &auth, "the hub's name");
    }
}

fn check_store(place: &Place<'_>, connection: &Connection) {
    let store = &connection.checkpoint;
    if store.store == StoreKind::Blob {
        check_container(place, store.container.as_deref());
        check_blob_sign_in(place, connection);
    } else {
        let blob_keys = [
            ("container", store.container.is_some()),
            ("connection_string", store.connection_string.is_some()),
            ("account_name", store.account_name.is_some()),
            ("endpoint", store.endpoint.is_some()),
            ("endpoint_suffix", store.endpoint_suffix.is_some()),
            ("keep_case", store.keep_case),
            ("auth", store.identity.auth.is_some()),
        ];
        refuse_keys(place, &blob_keys, "by this store", "set store = \"blob\"");
    }
}

fn is_lower_alphanumeric(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit())
}

fn check_container(place: &Place<'_>, container: Option<&str>) {
    match container {
        None => require(place, "container", "the blob store", "the name of a blob container"),
        Some(name) if (3..=63).contains(&name.len()) && name.split('-').all(is_lower_alphanumeric) => {}
        Some(_) => place.at("container").report(
            "`container` is not a blob container's name",
            "Use 3 to 63 lower-case letters, digits and single hyphens, with no hyphen at either end.",
        ),
    }
}

fn check_blob_sign_in(place: &Place<'_>, connection: &Connection) {
    let store = &connection.checkpoint;
    identity::check(place, &store.identity);
    check_url(place, "endpoint", store.endpoint.as_deref(), WEB, "https://account.blob.core.windows.net");
    if store.endpoint_suffix.as_deref().is_some_and(|suffix| !is_bare_host(suffix)) {
        place
            .at("endpoint_suffix")
            .report("`endpoint_suffix` is not a domain", "Write it as core.windows.net.");
    }
    if store.connection_string.is_some() {
        let others = [("account_name", store.account_name.is_some()), ("auth", is_entra(&store.identity))];
        return refuse_keys(place, &others, "with a storage connection string", "remove `connection_string`");
    }
    match store.account_name.as_deref() {
        None if store.endpoint.is_none() => {
            return place.report(
                "the blob store has no way to sign in",
                "Add the storage account's `connection_string`, or `account_name` to use Entra ID.",
            );
        }
        Some(name) if !(3..=24).contains(&name.len()) || !is_lower_alphanumeric(name) => {
            place.at("account_name").report(
                "`account_name` is not a storage account's name",
                "Use 3 to 24 lower-case letters and digits.",
            )
        }
        _ => {}
    }
    if !is_entra(if store.identity.auth.is_some() { &store.identity } else { &connection.identity }) {
        place.at("account_name").report(
            "`account_name` needs an Entra ID identity, and a hub's connection string is not one",
            "Give the store its own `auth`, such as \"managed_identity\", or use the storage `connection_string`.",
        );
    }
}
