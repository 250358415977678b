//! Where a table's files go, and how many there are.

use hubcap_testkit::{Azurite, eventually};
use serde_json::json;

use super::{LOCAL, Lake, count_files, in_azure};
use crate::support::Rig;

#[test]
fn a_table_can_live_in_azure_storage() {
    let (azurite, rig) = (Azurite::start(), Rig::new(2));
    let mut lake = Lake::of(&rig);
    rig.deliver("", &in_azure(&azurite));
    for ids in [0..10, 10..20] {
        rig.append_ids(ids);
        rig.run_to_end();
    }
    assert!(!rig.project.path("lake/plant").exists());
    lake.ask("download", json!({"connection_string": azurite.connection_string()}));
    assert_eq!(lake.ids(), Vec::from_iter(0..20));
}

#[test]
fn a_location_from_the_catalog_is_checked_against_the_policy() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    let destination = lake.serve();
    rig.deliver("", &destination);
    rig.append_ids(0..3);
    let catalog = destination.split("http://").nth(1).unwrap().split('"').next().unwrap();
    let hub = format!("127.0.0.1:{}", rig.hub.port());
    let run = |folder: &str| {
        let secret = format!("[secrets.EVENTHUB_CONNECTION_STRING]\nhosts = [{hub:?}]");
        rig.project.write(
            "policy.toml",
            format!("hosts = [{hub:?}, {catalog:?}]\nwrite_dirs = [{folder:?}]\n{secret}"),
        );
        rig.project.run(&["run", "--until-end", "--policy", "policy.toml"])
    };
    let refused = run("out");
    assert!(refused.code != Some(0) && refused.stderr.contains("write_dirs"), "{}", refused.stderr);
    assert_eq!(count_files(&rig, "data", ".parquet"), 0);
    run("lake").success();
    assert_eq!(lake.ids(), [0, 1, 2]);
}

#[test]
fn a_bad_catalog_token_is_a_pause() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    rig.deliver("", &lake.serve().replace("catalog-token", "expired-token"));
    rig.append_ids(0..3);
    assert!(rig.run_to_pause().contains("HTTP 401"));
}

#[test]
fn a_backlog_larger_than_memory_goes_in_few_commits_without_waiting_for_the_interval() {
    let rig = Rig::new(4);
    let mut lake = Lake::of(&rig);
    rig.deliver("", &format!("{}[runtime]\nmemory_budget_mb = 8", LOCAL.replace("0.02", "3600")));
    for id in 0..2000 {
        rig.hub
            .append("readings", id % 4, json!({"id": id, "text": "x".repeat(10_000)}).to_string())
            .unwrap();
    }
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..2000));
    assert!((2..40).contains(&count_files(&rig, "data", ".parquet")));
}

#[test]
fn history_stays_short_where_the_table_allows_it() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    let properties = json!({
        "hubcap.expire-snapshots": "true",
        "history.expire.min-snapshots-to-keep": "2",
        "history.expire.max-snapshot-age-ms": "1",
        "write.metadata.previous-versions-max": "3",
    });
    lake.ask("create", json!({"fields": [{"name": "id", "type": "long"}], "properties": properties}));
    let run = rig.project.spawn(&["run"]);
    for id in 0..22 {
        rig.append_ids(id..id + 1);
        eventually("a commit", || (count_files(&rig, "data", ".parquet") > id).then_some(()));
    }
    run.terminate().success();
    assert_eq!(lake.ids(), Vec::from_iter(0..22));
    assert_eq!(lake.read()["summaries"].as_array().unwrap().len(), 4);
    let manifest_lists = count_files(&rig, "metadata", ".avro") - count_files(&rig, "metadata", "-m0.avro");
    assert!(manifest_lists == 4 && count_files(&rig, "metadata", ".json") <= 5);
}
