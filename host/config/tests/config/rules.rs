use hubcap_config::{Config, Policy, Unset};
use serde_json::{Value, json};

use crate::HUB;

/// Asserts that the one problem is at `path` and says `words`, or with no `path` that there is none.
#[track_caller]
fn check(changes: &[(&str, Value)], path: &str, words: &str) {
    let base = json!({
        "connections": {
            "c": { "connection_string": HUB },
            "twin": { "connection_string": HUB.replace(";EntityPath=readings", ""), "event_hub": "READINGS" },
        },
        "functions": {
            "read": { "type": "consume", "connection": "c", "environment": "prod" },
            "other": { "type": "consume", "connection": "c" },
            "again": { "type": "send_event", "connection": "c", "payload": "" },
        },
        "destinations": {
            "out": { "type": "stdout" },
            "vault": { "type": "file", "path": "raw.jsonl" },
            "copy": { "type": "event_hub", "connection": "twin" },
        },
        "pipelines": { "p": { "source": "read", "to": "out" } },
    });
    let mut config = Config::parse(&base.to_string()).unwrap();
    for (key, value) in changes {
        config.set(&Vec::from_iter(key.split('.')), value.clone());
    }
    let (settings, redacted) =
        (config.settings().unwrap(), config.redacted(&Policy::trusted(), Unset::Later));
    let report = hubcap_settings::check::Report::default();
    hubcap_settings::check::settings(&report.top(), &redacted.json, &redacted.secrets);
    let checked =
        config.locate(report.finish().into_iter().map(|found| (found.path, found.message, found.fix)));
    let unknowns = checked.into_iter().filter(|problem| {
        ["unknown key", "there is no"].iter().any(|words| problem.message.starts_with(words))
    });
    match &config.hazards(&settings, &redacted).into_iter().chain(unknowns).collect::<Vec<_>>()[..] {
        [] if path.is_empty() => {}
        [only] if only.path == path && only.to_string().contains(words) => {}
        found => panic!("expected {words:?} at {path:?}, and found {found:#?}"),
    }
}

#[test]
fn a_pipeline_sends_to_its_own_hub_only_if_it_says_so() {
    check(&[("pipelines.p.to", json!(["again"]))], "pipelines.p.to.0", "allow_loop");
    check(&[("pipelines.p.otherwise", json!("copy"))], "pipelines.p.otherwise", "allow_loop");
    check(&[("pipelines.p.raw_to", json!("copy"))], "pipelines.p.raw_to", "allow_loop");
    check(&[("pipelines.p.to", json!(["again", "copy"])), ("pipelines.p.allow_loop", json!(true))], "", "");
}

#[test]
fn two_pipelines_never_share_checkpoints_or_evict_each_other() {
    let second = ("pipelines.q", json!({ "source": "other", "otherwise": "drop" }));
    let store = json!({ "store": "blob", "container": "abc", "account_name": "plant" });
    let in_blobs = |key: &'static str, value: &str| {
        [second.clone(), ("connections.c.checkpoint", store.clone()), (key, json!(value))]
    };
    check(
        &in_blobs("functions.other.consumer_group", "$default"),
        "pipelines.q.source",
        "share one set of checkpoints",
    );
    check(&[second.clone(), ("connections.c.receive.owner_level", json!(1))], "pipelines.q.source", "evict");
    check(&in_blobs("functions.other.consumer_group", "second"), "", "");
    check(&in_blobs("functions.other.environment", "test"), "", "");
    check(std::slice::from_ref(&second), "", "");
}

#[test]
fn ownership_outlasts_a_late_renewal() {
    let key = "connections.c.checkpoint.ownership_expiry_secs";
    check(&[(key, json!(29))], key, "three times");
}

#[test]
fn raw_to_takes_only_destinations_that_get_nothing_else() {
    let raw = |name: &str| ("pipelines.p.raw_to", json!(name));
    let splunk =
        json!({ "type": "splunk_hec", "url": "https://splunk", "token": "t", "index": "((category))" });
    check(&[raw("vault")], "", "");
    for (changes, words) in [
        (vec![raw("out")], "also gets shaped records"),
        (
            vec![raw("vault"), ("pipelines.p.routes", json!([{ "when": "a", "to": "vault" }]))],
            "also gets shaped records",
        ),
        (vec![raw("again"), ("pipelines.p.allow_loop", json!(true))], "only destinations"),
        (vec![raw("nowhere")], "no destination"),
        (vec![raw("vault"), ("destinations.vault.format", json!("body"))], "`format` cannot apply"),
        (vec![raw("vault"), ("destinations.vault", splunk)], "`index` cannot apply"),
        (
            vec![raw("vault"), ("pipelines.p.to", json!([])), ("functions.read.filter", json!("a"))],
            "nothing gets them after",
        ),
    ] {
        check(&changes, "pipelines.p.raw_to", words);
    }
}

#[test]
fn a_pipeline_writes_a_table_through_one_destination() {
    let table = json!({ "type": "iceberg", "warehouse": "lake", "table": "plant.readings" });
    let changes = [
        ("destinations.out", table.clone()),
        ("destinations.vault", table),
        ("pipelines.p.raw_to", json!("vault")),
    ];
    check(&changes, "pipelines.p", "one table");
}

#[test]
fn unknown_keys_and_names_are_found_but_a_connector_has_its_options() {
    check(&[("functions.read.filtre", json!("a"))], "functions.read.filtre", "unknown key");
    check(
        &[("pipelines.p.routes", json!([{ "when": "a", "to": "out", "els": 1 }]))],
        "pipelines.p.routes.0.els",
        "unknown key",
    );
    check(&[("pipelines.p.to", json!("nowhere"))], "pipelines.p.to", "no destination");
    check(&[("functions.read.options", json!({ "any": [{ "key": 1 }] }))], "", "");
}
