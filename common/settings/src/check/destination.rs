//! The rules of a destination.

use crate::{Archive, Catalog, DROP, Destination, Http, HttpBatch, Iceberg, Syntax, parse_fingerprint};

use super::address::{WEB, check_url};
use super::{Context, Place, choose_from, identity, refuse_keys, require};
use hubcap_json::metadata::Member;

pub fn check(place: &Place<'_>, context: &Context<'_>, destination: &Destination) {
    let name = place.key();
    if context.has("functions", name) {
        place.report(
            format!("`{name}` names both a destination and a function"),
            "Rename one, since a pipeline can name either.",
        );
    }
    if name == DROP {
        place.report(
            "a destination cannot be named `drop`",
            "Rename it: otherwise = \"drop\" discards records.",
        );
    }
    match destination {
        Destination::File(file) if file.path.as_os_str().is_empty() => {
            place.at("path").report("`path` is empty", "Name a file, such as out/readings.jsonl.");
        }
        Destination::File(file) => check_file_path(&place.at("path"), &file.path.to_string_lossy()),
        Destination::Stdout(_) => {}
        Destination::SplunkHec(splunk) => {
            check_url(place, "url", Some(&splunk.url), WEB, "https://splunk.example.com:8088");
            check_pin(place, splunk.certificate_sha256.as_deref(), splunk.ca_file.is_some());
            let timeout = [(
                "acknowledge_timeout_secs",
                splunk.acknowledge_timeout_secs.is_some() && !splunk.acknowledge,
            )];
            refuse_keys(place, &timeout, "without acknowledgements", "set acknowledge = true");
            for (index, name) in
                splunk.metadata().into_iter().enumerate().filter(|(_, name)| Member::at_path(name).is_none())
            {
                let known: Vec<_> = Member::all().map(|(name, _)| name).collect();
                place
                    .at("metadata")
                    .at(index)
                    .report("this is not a member of the envelope", choose_from(name, &known));
            }
        }
        Destination::Http(http) => check_http(place, http),
        Destination::EventHub(copy) => context.check_connection_key(place, Some(&copy.connection)),
        Destination::Iceberg(iceberg) => check_iceberg(place, iceberg),
        Destination::Archive(archive) => check_archive(place, archive),
    }
}

/// These would be taken letter for letter, which is never what they were written for.
fn check_file_path(place: &Place<'_>, path: &str) {
    if has_slots_or_dates(path) {
        place.report(
            "a file's `path` takes no slots or dates",
            "Write a fixed path. To divide records by date or by a field, use type = \"archive\".",
        );
    }
    if [".gz", ".zst", ".zip"].iter().any(|ending| path.to_lowercase().ends_with(ending)) {
        place.report(
            "a `file` destination does not compress",
            "End the path in .jsonl, or use type = \"archive\".",
        );
    }
}

fn check_pin(place: &Place<'_>, fingerprint: Option<&str>, has_ca_file: bool) {
    let Some(fingerprint) = fingerprint else { return };
    if parse_fingerprint(fingerprint).is_none() {
        place.at("certificate_sha256").report(
            "`certificate_sha256` is not 64 hex digits",
            "Copy what follows `=` in the output of: openssl x509 -noout -fingerprint -sha256 -in server.pem",
        );
    }
    refuse_keys(
        place,
        &[("ca_file", has_ca_file)],
        "with a pinned certificate",
        "remove `certificate_sha256`",
    );
}

fn check_http(place: &Place<'_>, http: &Http) {
    check_pin(place, http.certificate_sha256.as_deref(), http.ca_file.is_some());
    if http.body.is_some() {
        let shared = http.batch.is_some_and(|batch| batch != HttpBatch::Single);
        let keys = [("format", http.format.is_some()), ("batch", shared)];
        refuse_keys(place, &keys, "with `body`, which makes one request of each record", "remove `body`");
    } else {
        refuse_keys(
            place,
            &[("syntax", http.syntax != Syntax::default())],
            "without a template",
            "add `body`",
        );
    }
    if http.body.is_some() || http.batch == Some(HttpBatch::Single) {
        let limit = [("max_request_bytes", http.max_request_bytes.is_some())];
        refuse_keys(place, &limit, "when each record has a request of its own", "let records share requests");
    }
    let in_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    for name in http.headers.keys().filter(|name| name.is_empty() || !name.bytes().all(in_token)) {
        place
            .at("headers")
            .at(name)
            .report("this is not a header's name", "Use letters, digits and hyphens.");
    }
}

fn check_archive(place: &Place<'_>, archive: &Archive) {
    identity::check(place, &archive.identity);
    let (location, auth) = (&archive.location, ("auth", identity::is_entra(&archive.identity)));
    let has_string = archive.storage_connection_string.is_some();
    if !archive.is_remote() {
        let keys = [auth, ("storage_connection_string", has_string), ("ca_file", archive.ca_file.is_some())];
        refuse_keys(place, &keys, "with a local folder", "give `location` an abfss:// address");
    } else if has_string {
        refuse_keys(place, &[auth], "with a storage connection string", "remove `storage_connection_string`");
    }
    let is_azure = ["abfss://", "https://", "http://"].iter().any(|scheme| location.starts_with(scheme));
    if location.is_empty() || archive.is_remote() && !is_azure {
        place.at("location").report(
            "`location` is neither a folder nor a blob container",
            "Write a folder's path, or abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH.",
        );
    } else if archive.is_remote() && location.contains(['?', '#']) {
        place.at("location").report("`location` takes no query", "Put a SAS in `storage_connection_string`.");
    } else if has_slots_or_dates(location) {
        place.at("location").report("`location` takes no slots or dates", "Move them to `prefix`.");
    }
    if let Err(problem) = archive.prefix() {
        place
            .at("prefix")
            .report(format!("`prefix` cannot be used: {problem}"), "Write it like ((site))/%Y/%m/%d.");
    }
}

fn has_slots_or_dates(path: &str) -> bool {
    path.contains("((") || ["%Y", "%m", "%d", "%H"].iter().any(|field| path.contains(field))
}

fn check_iceberg(place: &Place<'_>, iceberg: &Iceberg) {
    identity::check(place, &iceberg.identity);
    let is_in_azure = iceberg.warehouse.as_deref().is_some_and(|warehouse| warehouse.starts_with("abfs"));
    let auth = [("auth", identity::is_entra(&iceberg.identity))];
    if iceberg.storage_connection_string.is_some() {
        refuse_keys(place, &auth, "with a storage connection string", "remove `storage_connection_string`");
    } else if !is_in_azure {
        refuse_keys(place, &auth, "without a warehouse in Azure", "give `warehouse` an abfss:// address");
    }
    match iceberg.catalog {
        Catalog::Rest if iceberg.uri.is_none() => {
            require(place, "uri", "catalog = \"rest\"", "the catalog's address")
        }
        Catalog::Rest => check_url(place, "uri", iceberg.uri.as_deref(), WEB, "https://catalog.example.com"),
        Catalog::Sql => {
            refuse_keys(
                place,
                &[("token", iceberg.token.is_some())],
                "by the SQL catalog",
                "set catalog = \"rest\"",
            );
            if iceberg.warehouse.as_deref().is_none_or(str::is_empty) {
                require(
                    place,
                    "warehouse",
                    "catalog = \"sql\", the default,",
                    "a folder, or an abfss:// address",
                );
            }
        }
    }
    if iceberg.table.contains("((") {
        place.at("table").report("`table` takes no slots", "Give each table a destination and a route.");
    }
    // The parts become folders of the warehouse.
    if iceberg.table.split('.').any(|part| part.is_empty() || part.contains(['/', '\\'])) {
        place
            .at("table")
            .report("`table` is not a table's name", "Write it as namespace.table, with no slashes.");
    }
}
