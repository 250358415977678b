//! Finds the addresses and certificate files that the connector accepts and the host could not use.

use hubcap_azure::ConnectionString;
use hubcap_net::Network;
use hubcap_settings::{Destination, Settings};
use secrecy::ExposeSecret;

/// Each problem's path, message and fix.
pub(crate) fn problems(settings: &Settings, reads_files: bool) -> Vec<(Vec<String>, String, String)> {
    let mut found = Vec::new();
    let mut report = |path: &[&str], message: String, fix: &str| {
        found.push((path.iter().map(ToString::to_string).collect(), message, fix.to_owned()));
    };
    if settings.connections.is_empty() {
        report(&[], "there are no connections".into(), "add a [connections.NAME] table");
    }
    for name in settings.functions.keys() {
        let with_registry = settings.consume(name).filter(|function| function.schema_registry.is_some());
        if let Some(Err(error)) = with_registry.map(hubcap_azure::registry::address) {
            report(&["functions", name, "schema_registry"], error.to_string(), "use an https address");
        }
    }
    let mut ca_files = Vec::new();
    for (label, connection) in &settings.connections {
        let addresses = [
            (&["authority_host"][..], hubcap_azure::authority(&connection.identity)),
            (&["checkpoint", "authority_host"], hubcap_azure::authority(&connection.checkpoint.identity)),
            (&["management", "endpoint"], hubcap_azure::arm::endpoint(connection)),
        ];
        for (keys, address) in addresses {
            if let Err(error) = address {
                report(&[&["connections", label], keys].concat(), error.to_string(), "use an https address");
            }
        }
        let string = connection.connection_string.as_ref().and_then(|secret| secret.read().ok());
        let string = string.and_then(|text| ConnectionString::parse(text.expose_secret()).ok());
        if let Err(conflict) = crate::address::transport(connection, string.as_ref()) {
            report(&["connections", label, "transport"], conflict, "remove one of the two");
        }
        ca_files.push(("connections", label, &connection.ca_file));
    }
    ca_files.extend(settings.destinations.iter().filter_map(|(label, destination)| match destination {
        Destination::SplunkHec(splunk) => Some(("destinations", label, &splunk.ca_file)),
        Destination::Http(http) => Some(("destinations", label, &http.ca_file)),
        Destination::Iceberg(table) => Some(("destinations", label, &table.ca_file)),
        Destination::Archive(archive) => Some(("destinations", label, &archive.ca_file)),
        Destination::File(_) | Destination::Stdout(_) | Destination::EventHub(_) => None,
    }));
    for (table, label, path) in ca_files.into_iter().filter(|_| reads_files) {
        if let Err(error) = Network::default().configured(None, path.as_deref()) {
            report(&[table, label, "ca_file"], error.to_string(), "name a PEM file, relative to this one");
        }
    }
    found
}
