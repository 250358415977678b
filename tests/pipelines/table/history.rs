//! Tables that others roll back, replace, hide the history of, or lose the catalog of.

use hubcap_testkit::Azurite;
use serde_json::{Value, json};

use super::{LOCAL, Lake, count_files, forget_checkpoints, in_azure};
use crate::support::Rig;

/// Three commits, of the events 0 and 1, 2 and 3, and 4 and 5.
fn commit_thrice(rig: &Rig) {
    for first in [0, 2, 4] {
        rig.append_ids(first..first + 2);
        rig.run_to_end();
    }
}

/// The table's ids after another writer's `actions`, and a run with no checkpoints.
fn ids_after(actions: &[(&str, Value)]) -> Vec<usize> {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    commit_thrice(&rig);
    actions.iter().for_each(|(action, arguments)| drop(lake.ask(action, arguments.clone())));
    forget_checkpoints(&rig);
    rig.run_to_end();
    lake.ids()
}

fn append() -> (&'static str, Value) {
    ("append", json!({ "row": { "id": 100 } }))
}

#[test]
fn a_table_that_was_rolled_back_gets_what_it_lacks() {
    let back = ("roll_back", json!({ "to": 0 }));
    assert_eq!(ids_after(std::slice::from_ref(&back)), [0, 1, 2, 3, 4, 5]);
    assert_eq!(ids_after(&[back.clone(), append()]), [0, 1, 2, 3, 4, 5, 100]);
    // Nothing says any more how far it came, so all is written again.
    assert_eq!(ids_after(&[back, append(), ("expire", json!({}))]), [0, 0, 1, 1, 2, 3, 4, 5, 100]);
}

#[test]
fn a_table_that_was_replaced_gets_everything() {
    let empty = ("roll_back", json!({ "to": null }));
    assert_eq!(ids_after(std::slice::from_ref(&empty)), [0, 1, 2, 3, 4, 5]);
    assert_eq!(ids_after(&[empty, append(), ("expire", json!({}))]), [0, 1, 2, 3, 4, 5, 100]);
}

#[test]
fn files_that_a_catalog_does_not_show_are_not_deleted() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    rig.deliver("", &lake.serve());
    lake.ask("hide_history", json!({}));
    commit_thrice(&rig);
    assert_eq!(count_files(&rig, "metadata", ".avro") - count_files(&rig, "metadata", "-m0.avro"), 3);
    forget_checkpoints(&rig);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..6));
}

#[test]
fn nothing_is_deleted_where_garbage_collection_is_off() {
    let rig = Rig::simple("", LOCAL);
    let properties = json!({ "hubcap.expire-snapshots": "true", "gc.enabled": "false", "write.metadata.previous-versions-max": "1" });
    Lake::of(&rig)
        .ask("create", json!({ "fields": [{ "name": "id", "type": "long" }], "properties": properties }));
    commit_thrice(&rig);
    // The table as it was made, then with `_extra`, and after each commit.
    assert_eq!(count_files(&rig, "metadata", ".json"), 5);
}

#[test]
fn a_table_whose_catalog_is_lost_is_not_replaced_and_can_be_registered_again() {
    let azurite = Azurite::start();
    for destination in [in_azure(&azurite), LOCAL.to_owned()] {
        let rig = Rig::simple("", &destination);
        let (mut lake, storage) =
            (Lake::of(&rig), json!({ "connection_string": azurite.connection_string() }));
        commit_thrice(&rig);
        std::fs::remove_file(rig.project.path("lake/catalog.db")).unwrap();
        rig.append_ids(6..8);
        let refusal = rig.project.run(&["run", "--until-end"]).exited_with(1).stderr;

        let location =
            refusal.split("register_table(\"plant.readings\", \"").nth(1).unwrap().split('"').next();
        lake.ask("download", storage.clone());
        lake.ask("register", json!({ "location": location }));
        rig.run_to_end();
        lake.ask("download", storage);
        assert_eq!(lake.ids(), Vec::from_iter(0..8));
    }
}
