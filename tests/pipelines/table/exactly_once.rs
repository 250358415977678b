//! Crashes, lost replies and rivals add no duplicate, while resets and replays get their rows in.

use std::time::Duration;

use hubcap_testkit::eventually;
use serde_json::json;

use super::{LOCAL, Lake, count_files, forget_checkpoints, select};
use crate::support::{Rig, numbers, project_for};

#[test]
fn twenty_kills_leave_each_event_once() {
    let rig = Rig::new(4);
    rig.deliver("", LOCAL);
    let (mut lake, mut sent) = (Lake::of(&rig), 0);
    let mut send = || {
        let body =
            json!({"id": sent, "device": format!("pump-{sent}"), "celsius": 20.5, "on": true, "tags": [1]});
        rig.hub.append("readings", sent % 4, body.to_string()).unwrap();
        sent += 1;
    };
    for round in 0..20 {
        // Each kill follows one step of a commit: the data file, the manifests, or the table's metadata.
        let (folder, ending) =
            [("data", ".parquet"), ("metadata", ".avro"), ("metadata", ".json")][round % 3];
        let enough = count_files(&rig, folder, ending) + 3;
        let mut run = rig.project.spawn(&["run"]);
        eventually("commits", || {
            (0..5).for_each(|_| send());
            assert!(run.is_running());
            (count_files(&rig, folder, ending) >= enough).then_some(())
        });
        std::thread::sleep(Duration::from_millis(round as u64));
        drop(run);
        if round % 5 == 4 {
            forget_checkpoints(&rig);
        }
    }
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..sent));
    let table = lake.read();
    let types = ["id", "device", "celsius", "on", "tags", "_time", "_sequence_number"]
        .map(|name| &table["types"][name]);
    assert_eq!(types, ["double", "string", "double", "boolean", "string", "timestamptz", "long"]);
    assert_eq!(
        select(&table, &["celsius", "on", "tags", "_extra"]),
        json!(vec![json!([20.5, true, "[1]", null]); sent])
    );
}

#[test]
fn a_crash_a_lost_reply_and_a_new_hub_each_leave_every_event_once() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    rig.deliver("", &lake.serve());
    lake.ask("script", json!({"commits": ["hang", "fail", "drop"]}));
    rig.append_ids(0..10);
    let run = rig.project.spawn(&["run"]);
    lake.wait_for("commits");
    drop(run);
    assert_eq!(rig.checkpoints(), [-1]);

    rig.append_ids(10..20);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..20));

    rig.hub.recreate_hub("readings").unwrap();
    rig.append_ids(20..25);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..25));
    let table = lake.read();
    let positions =
        table["summaries"].as_array().unwrap().last().unwrap()["hubcap.positions"].as_str().unwrap();
    assert!(positions.contains(&rig.hub.created_at("readings").unwrap().to_string()));
    assert!(lake.decoy.requests().is_empty());
}

#[test]
fn events_that_reuse_numbers_after_a_failover_get_their_rows() {
    for has_checkpoint in [true, false] {
        let rig = Rig::on(hubcap_emulator::Emulator::builder().geo_replicated(), 1);
        rig.deliver("", LOCAL);
        let mut lake = Lake::of(&rig);
        rig.append_ids(0..10);
        rig.run_to_end();
        if !has_checkpoint {
            forget_checkpoints(&rig);
        }
        rig.hub.fail_over("readings", 4).unwrap();
        rig.append_ids(10..16);
        rig.run_to_end();
        assert_eq!(lake.ids(), Vec::from_iter(0..16));
    }
}

#[test]
fn a_former_owner_whose_commit_comes_late_adds_nothing() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    rig.deliver("", &lake.serve());
    lake.ask("script", json!({"commits": ["hold"]}));
    rig.append_ids(0..10);
    let former = rig.project.spawn(&["run", "--until-end"]);
    lake.wait_for("held");

    rig.append_ids(10..20);
    project_for(&rig.hub).config(&rig.project.read("hubcap.toml")).run(&["run", "--until-end"]).success();
    lake.ask("release", json!({}));
    former.wait().success();
    assert_eq!(lake.ask("counts", json!({}))["conflicts"], 1);
    assert_eq!(lake.ids(), Vec::from_iter(0..20));
}

#[test]
fn a_reset_gets_its_rows_in_again_once() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    rig.append_ids(0..3);
    rig.run_to_end();
    rig.project.run(&["checkpoints", "reset", "--to", "earliest"]).success();
    rig.run_to_end();
    forget_checkpoints(&rig);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 0, 1, 1, 2, 2]);
}

#[test]
fn a_replay_gets_its_rows_in_once_even_if_the_reply_is_lost() {
    let rig = Rig::new(1);
    let mut lake = Lake::of(&rig);
    let destination = lake.serve();
    rig.deliver("decode = \"json\"", &destination);
    rig.append([r#"{"id":0}"#, "{'id':1}", r#"{"id":2}"#]);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 2]);
    rig.deliver("decode = \"json\"\nrepair_json = true", &destination);
    lake.ask("script", json!({"commits": ["drop"]}));
    rig.project.run(&["dead-letters", "replay"]).success();
    forget_checkpoints(&rig);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 2]);
}

#[test]
fn positions_outlive_the_snapshots_that_held_them() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    rig.append_ids(0..3);
    rig.run_to_end();
    lake.ask("append", json!({"row": {"id": 100}}));
    lake.ask("expire", json!({}));
    assert!(!lake.read()["summaries"].to_string().contains("hubcap"));
    forget_checkpoints(&rig);
    rig.append_ids(3..5);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 2, 3, 4, 100]);
}

#[test]
fn a_table_begun_at_latest_takes_the_earlier_events_later() {
    let rig = Rig::simple("start_position = \"latest\"", LOCAL);
    let mut lake = Lake::of(&rig);
    rig.append_ids(0..3);
    rig.run_to_end();
    rig.append_ids(3..5);
    rig.run_to_end();
    assert_eq!(lake.ids(), [3, 4]);
    forget_checkpoints(&rig);
    rig.deliver("", LOCAL);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_refused_event_whose_dead_letter_was_lost_is_refused_again() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    let fields = json!([
        {"name": "id", "type": "long", "required": true},
        {"name": "site", "type": "string"},
    ]);
    lake.ask("create", json!({"fields": fields, "partition_by": "site"}));
    rig.append([r#"{"id":0,"site":"a"}"#, "{}", r#"{"id":2,"site":"a","cut":"\ud83d"}"#]);
    rig.run_to_end();
    forget_checkpoints(&rig);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 2]);
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [1]);
}
