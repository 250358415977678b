use hubcap_settings::check::SecretFacts;
use serde_json::{Value, json};

use crate::support::*;

/// Each problem as `path: message fix`.
fn problems(settings: Value, secrets: Vec<SecretFacts>) -> Vec<String> {
    let found = try_configure(settings, secrets).err().unwrap_or_default();
    assert!(found.iter().all(|problem| !problem.fix.is_empty()));
    found
        .iter()
        .map(|problem| format!("{}: {} {}", problem.path.join("."), problem.message, problem.fix))
        .collect()
}

/// Asserts that there is exactly one problem, and that it is at `path` and says `words`.
#[track_caller]
fn assert_one(found: &[String], path: &str, words: &str) {
    assert!(
        matches!(found, [only] if only.starts_with(&format!("{path}: ")) && only.contains(words)),
        "{path} {words}: {found:#?}"
    );
}

fn facts(label: &str, entity_path: Option<&str>) -> SecretFacts {
    SecretFacts {
        path: ["connections", label, "connection_string"].map(String::from).into(),
        problem: None,
        is_set: true,
        host: Some("plant.servicebus.windows.net".into()),
        entity_path: entity_path.map(String::from),
    }
}

/// `base` with `keys` laid over it; a null removes a key.
fn with(mut base: Value, keys: Value) -> Value {
    let table = base.as_object_mut().unwrap();
    table.extend(keys.as_object().unwrap().clone());
    table.retain(|_, value| !value.is_null());
    base
}

#[test]
fn an_empty_configuration_is_valid_until_a_function_needs_a_connection() {
    assert!(problems(json!({ "connections": {} }), vec![]).is_empty());
    let settings = json!({ "connections": {}, "functions": { "f": { "type": "consume" } } });
    assert_one(&problems(settings, vec![]), "functions.f", "no connection");
}

#[test]
fn every_problem_is_listed_once() {
    let settings = json!({
        "conections": null,
        "connections": { "c": { "connection_string": "", "retry": { "limit": "5" } } },
        "functions": { "a": { "type": "send_event", "payload": "{", "partiton_key": null }, "b": { "type": "consume", "filter": 1 } },
        "pipelines": { "p": { "source": "b", "to": ["a", "nowhere"] } },
    });
    let mut paths: Vec<_> = problems(settings, vec![])
        .iter()
        .map(|problem| problem.split(':').next().unwrap().to_owned())
        .collect();
    paths.sort();
    let expected = [
        "conections",
        "connections.c.retry.limit",
        "functions.a.partiton_key",
        "functions.a.payload",
        "functions.b.filter",
        "pipelines.p.to.1",
    ];
    assert_eq!(paths, expected);
}

#[test]
fn connections_follow_their_rules() {
    let entra =
        |keys| with(json!({ "auth": "managed_identity", "namespace_host": "a.b", "event_hub": "h" }), keys);
    let plain = |keys| with(json!({ "connection_string": "" }), keys);
    let blob = |keys| {
        plain(
            json!({ "checkpoint": with(json!({ "store": "blob", "container": "abc", "connection_string": "" }), keys) }),
        )
    };
    let labels: serde_json::Map<_, _> = (0..11).map(|number| (number.to_string(), json!("x"))).collect();
    for (connection, path, words) in [
        (plain(json!({ "event_hb": 1 })), ".event_hb", "Did you mean `event_hub`?"),
        (plain(json!({ "name": "n".repeat(101) })), ".name", "from 1 to 100 characters"),
        (plain(json!({ "labels": labels })), ".labels", "at most 10"),
        (plain(json!({ "transport": "websockets" })), ".transport", "Did you mean `websocket`?"),
        (plain(json!({ "retry": { "limit": 101 } })), ".retry.limit", "from 0 to 100"),
        (plain(json!({ "retry": { "limit": 1.5 } })), ".retry.limit", "a whole number"),
        (plain(json!({ "receive": { "owner_level": "off" } })), ".receive.owner_level", "`none`"),
        (plain(json!({ "receive": { "owner_level": -1 } })), ".receive.owner_level", "at least 0"),
        (plain(json!({ "receive": { "owner_level": u64::MAX } })), "", "too large"),
        (plain(json!({ "event_hub": "a/b" })), ".event_hub", "not a hub's name"),
        (plain(json!({ "consumer_group": ".." })), ".consumer_group", "group's name"),
        (plain(json!({ "custom_endpoint": "host:5671" })), ".custom_endpoint", "sb://host:port"),
        (plain(json!({ "client_secret": "" })), ".client_secret", "service_principal"),
        (json!({}), "", "needs `connection_string`"),
        (entra(json!({ "namespace_host": "sb://a.b/" })), ".namespace_host", "bare host"),
        (entra(json!({ "event_hub": null })), "", "needs `event_hub`"),
        (
            entra(json!({ "auth": "service_principal", "tenant_id": "t", "client_id": "c" })),
            "",
            "`client_secret` or",
        ),
        (
            entra(json!({ "auth": "service_principal", "client_secret": "", "client_id": "c" })),
            "",
            "`tenant_id`",
        ),
        (blob(json!({ "container": "a--b" })), ".checkpoint.container", "single hyphens"),
        (blob(json!({ "connection_string": null })), ".checkpoint", "no way to sign in"),
        (
            blob(json!({ "connection_string": null, "account_name": "acct" })),
            ".checkpoint.account_name",
            "Entra ID",
        ),
        (plain(json!({ "checkpoint": { "keep_case": true } })), ".checkpoint.keep_case", "not used"),
    ] {
        assert_one(
            &problems(json!({ "connections": { "c": connection } }), vec![]),
            &format!("connections.c{path}"),
            words,
        );
    }
    let own_identity =
        entra(json!({ "checkpoint": { "store": "blob", "container": "a-b", "account_name": "acct" } }));
    assert!(
        problems(json!({ "connections": { "c": own_identity, "d": blob(json!({})) } }), vec![]).is_empty()
    );
}

#[test]
fn facts_about_a_secret_stand_in_for_it() {
    let settings = |hub: Option<&str>| json!({ "connections": { "c": with(json!({ "connection_string": "" }), json!({ "event_hub": hub })) } });
    let conflict = problems(settings(Some("ours")), vec![facts("c", Some("theirs"))]);
    assert_one(
        &conflict,
        "connections.c.event_hub",
        "`ours`, but the connection string's EntityPath is `theirs`",
    );
    assert_one(&problems(settings(None), vec![facts("c", None)]), "connections.c", "needs `event_hub`");
    let malformed = SecretFacts { problem: Some("it has no Endpoint".into()), ..facts("c", None) };
    assert_one(&problems(settings(None), vec![malformed]), "connections.c.connection_string", "no Endpoint");
    assert!(problems(settings(None), vec![SecretFacts { is_set: false, ..facts("c", None) }]).is_empty());
}

#[test]
fn a_misplaced_secret_is_never_quoted() {
    let secret = "Endpoint=sb://a/;SharedAccessKey=hunter2";
    let settings = json!({
        "connections": {
            "a": { "connection_string": "", "event_hub": secret, "custom_endpoint": secret, "consumer_group": secret },
            "b": { "auth": secret, "retry": secret },
            "c": { "auth": "managed_identity", "namespace_host": secret, "tenant_id": secret },
        },
        "destinations": { "d": { "type": secret }, "e": { "type": "event_hub", "connection": secret } },
    });
    let found = problems(settings, vec![facts("a", Some("hub"))]);
    assert!(found.len() >= 9 && !found.concat().contains("hunter2"), "{found:#?}");
}

#[test]
fn functions_follow_their_rules() {
    let send = |keys| with(json!({ "type": "send_event", "payload": "((a))" }), keys);
    let handlebars = |payload: &str| send(json!({ "syntax": "handlebars", "payload": payload }));
    let read = |keys| with(json!({ "type": "consume" }), keys);
    for (function, path, words) in [
        (json!({}), "", "no `type`"),
        (json!({ "type": "send_evnt" }), ".type", "Did you mean `send_event`?"),
        (send(json!({ "payload": null })), "", "no `payload`"),
        (send(json!({ "connection": "plnt" })), ".connection", "Did you mean `plant`?"),
        (send(json!({ "partition_key": "k", "partition_id": 1 })), ".partition_id", "both set"),
        (send(json!({ "payload": "{\"a\": ((a))" })), ".payload", "ends too soon"),
        (send(json!({ "payload": "{((a)): 1}" })), ".payload", "not valid JSON"),
        (send(json!({ "payload": "[\"\\((a))\"]" })), ".payload", "not valid JSON"),
        (send(json!({ "properties": "[]" })), ".properties", "must be an object"),
        (send(json!({ "properties": { "p": [1] } })), ".properties", "`p` is an array"),
        (send(json!({ "parameters": { "b": {} } })), ".parameters.b", "no template uses"),
        (
            send(json!({ "parameters": { "a": { "type": "number", "default": "1" } } })),
            ".parameters.a.default",
            "must be a number",
        ),
        (handlebars("{{#if a}}"), ".payload", "not valid handlebars"),
        (handlebars("{{upper a}}"), ".payload", "unknown helper `upper`"),
        (handlebars("[{{#if a}}\"{{/if}}]"), ".payload", "opens or closes"),
        (json!({ "type": "send_batch", "events": "{}" }), ".events", "must be an array"),
        (read(json!({ "start_position": "yesterday" })), ".start_position", "a time"),
        (read(json!({ "filter": "a >" })), ".filter", "SyntaxError"),
        (read(json!({ "fields": { "x": "1), (2" } })), ".fields.x", "not open"),
        (read(json!({ "fields": { "a[x]": "1" } })), ".fields.a[x]", "not a path"),
        (read(json!({ "fields": { "__partitionKey.a": "1" } })), ".fields.__partitionKey.a", "no members"),
        (read(json!({ "decode": "text", "split": "records" })), ".split", "needs a JSON body"),
    ] {
        assert_one(
            &problems(json!({ "functions": { "f": function } }), vec![]),
            &format!("functions.f{path}"),
            words,
        );
    }
}

#[test]
fn destinations_follow_their_rules() {
    let splunk = |keys| with(json!({ "type": "splunk_hec", "url": "https://splunk", "token": "" }), keys);
    for (destination, path, words) in [
        (json!({ "type": "file", "path": "x", "fromat": null }), ".fromat", "Did you mean `format`?"),
        (json!({ "type": "splunk_hec", "url": "splunk:8088", "token": "" }), ".url", "https://"),
        (json!({ "type": "http", "url": "", "body": "x", "format": "event" }), ".format", "with `body`"),
        (json!({ "type": "http", "url": "", "body": "x", "batch": "array" }), ".batch", "with `body`"),
        (json!({ "type": "http", "url": "", "syntax": "handlebars" }), ".syntax", "not used"),
        (
            json!({ "type": "http", "url": "", "batch": "single", "max_request_bytes": 2000 }),
            ".max_request_bytes",
            "not used",
        ),
        (splunk(json!({ "acknowledge_timeout_secs": 5 })), ".acknowledge_timeout_secs", "acknowledge = true"),
        (
            splunk(json!({ "metadata": ["offset", "partitionKy"] })),
            ".metadata.1",
            "Did you mean `partitionKey`?",
        ),
        (
            json!({ "type": "iceberg", "table": "a.b", "warehouse": "w", "auth": "managed_identity" }),
            ".auth",
            "not used",
        ),
        (json!({ "type": "iceberg", "table": "a.b" }), "", "needs `warehouse`"),
        (json!({ "type": "iceberg", "table": "a.b", "catalog": "rest" }), "", "needs `uri`"),
        (
            json!({ "type": "iceberg", "table": "a.b", "warehouse": "w", "colums": null }),
            ".colums",
            "`columns`",
        ),
    ] {
        assert_one(
            &problems(json!({ "destinations": { "d": destination } }), vec![]),
            &format!("destinations.d{path}"),
            words,
        );
    }
    let both =
        json!({ "functions": { "x": { "type": "consume" } }, "destinations": { "x": { "type": "stdout" } } });
    assert_one(&problems(both, vec![]), "destinations.x", "both");
}

#[test]
fn pipelines_follow_their_rules() {
    let check = |keys| {
        let settings = json!({
            "connections": { "c": { "connection_string": "" }, "twin": { "connection_string": "", "event_hub": "HUB" } },
            "functions": { "read": { "type": "consume", "connection": "c" }, "again": { "type": "send_event", "connection": "c", "payload": "" } },
            "destinations": { "out": { "type": "stdout" }, "copy": { "type": "event_hub", "connection": "twin" } },
            "pipelines": { "p": with(json!({ "source": "read", "to": "out" }), keys) },
        });
        problems(settings, vec![facts("c", Some("hub")), facts("twin", None)])
    };
    for (keys, path, words) in [
        (json!({ "source": "raed" }), ".source", "Did you mean `read`?"),
        (json!({ "source": "again" }), ".source", "not consume"),
        (json!({ "to": "read" }), ".to", "takes no records"),
        (json!({ "to": null }), "", "`otherwise`"),
        (json!({ "routes": [{ "when": "a b", "to": "out" }] }), ".routes.0.when", "SyntaxError"),
        (
            json!({ "to": null, "raw_to": "out", "routes": [{ "when": "a", "to": "again" }] }),
            "",
            "`otherwise`",
        ),
    ] {
        assert_one(&check(keys), &format!("pipelines.p{path}"), words);
    }
    assert!(check(json!({ "to": null, "raw_to": "copy" })).is_empty());
}
