//! A table's positions cover no event that is stored nowhere.

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Process, eventually};
use serde_json::json;

use super::{LOCAL, Lake, count_files, forget_checkpoints, select};
use crate::support::{Rig, numbers, sorted};

/// A pipeline with the destinations `table` and `hook`.
fn configure(rig: &Rig, steps: &str, routing: &str, hook: &Mock) {
    let hook = format!("[destinations.hook]\ntype = 'http'\nurl = '{}'", hook.url());
    rig.configure(steps, &format!("{routing}\n{hook}\n[destinations.table]\n{LOCAL}"));
}

fn answering(status: u16) -> Mock {
    Mock::http(move |_| Reply::new(status, ""))
}

/// Kills `run` once the table has this many rows.
fn kill_at(run: Process, rig: &Rig, lake: &mut Lake, rows: usize) {
    eventually("a commit", || {
        (count_files(rig, "metadata", ".json") > 1 && lake.ids().len() >= rows).then_some(())
    });
    drop(run);
    assert_eq!(rig.checkpoints(), [-1]);
}

/// Ten events, of which the one with id 5 lacks `a`.
fn append_with_an_odd_one(rig: &Rig) {
    rig.append((0..10).map(|id| {
        if id == 5 { json!({ "id": id }) } else { json!({ "id": id, "a": { "b": 1 } }) }.to_string()
    }));
}

#[test]
fn an_event_whose_dead_letter_was_never_stored_is_written_once_it_can_be() {
    let (rig, both) = (Rig::new(1), "to = ['table', 'hook']");
    let (mut lake, down, up) = (Lake::of(&rig), answering(503), answering(200));
    configure(&rig, "fields = { x = 'a.b' }", both, &down);
    append_with_an_odd_one(&rig);
    kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, 9);
    configure(&rig, "fields = { x = 'a?.b' }", both, &up);
    rig.run_to_end();
    assert_eq!((lake.ids(), rig.dead_letters()), (Vec::from_iter(0..10), Vec::new()));
}

#[test]
fn so_is_the_one_record_that_failed_of_a_split_event() {
    let (rig, both) = (Rig::new(1), "to = ['table', 'hook']");
    let (mut lake, down, up) = (Lake::of(&rig), answering(503), answering(200));
    configure(&rig, "split = '.'\nfields = { x = 'a.b' }", both, &down);
    rig.append([r#"[{"id":0,"a":{}}]"#, r#"[{"id":1,"a":{}},{"id":2}]"#]);
    kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, 2);
    configure(&rig, "split = '.'\nfields = { x = 'a?.b' }", both, &up);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 1, 2], "the event is written again, since a table knows only whole events");
}

#[test]
fn so_is_one_that_the_table_itself_refused() {
    let (rig, both) = (Rig::new(1), "to = ['table', 'hook']");
    let (mut lake, down, up) = (Lake::of(&rig), answering(503), answering(200));
    let fields = json!([{ "name": "id", "type": "long" }, { "name": "x", "type": "long", "required": true }]);
    lake.ask("create", json!({ "fields": fields }));
    configure(&rig, "fields = { x = 'a?.b' }", both, &down);
    append_with_an_odd_one(&rig);
    kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, 9);
    configure(&rig, "fields = { x = 'a?.b ?? 0' }", both, &up);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..10));
}

#[test]
fn so_are_those_that_were_routed_to_a_destination_that_never_took_them() {
    let rig = Rig::new(1);
    let (mut lake, down) = (Lake::of(&rig), answering(503));
    configure(&rig, "", "routes = [{ when = 'id % 2', to = 'table' }]\notherwise = 'hook'", &down);
    rig.append_ids(0..1000);
    kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, 500);
    configure(&rig, "", "to = 'table'", &down);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..1000));
}

#[test]
fn the_records_of_a_split_event_are_written_again_only_if_their_routes_change() {
    let (rig, routes) = (Rig::new(1), "routes = [{ when = 'id % 2', to = 'table' }]\notherwise = 'hook'");
    let (mut lake, down) = (Lake::of(&rig), answering(503));
    configure(&rig, "split = '.'", routes, &down);
    for (body, rows) in [(r#"[{"id":0},{"id":1}]"#, 1), (r#"[{"id":2},{"id":3}]"#, 2)] {
        rig.append([body]);
        kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, rows);
    }
    assert_eq!(lake.ids(), [1, 3]);
    configure(&rig, "split = '.'", "to = 'table'", &down);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 1, 2, 3, 3]);
}

#[test]
fn a_renamed_pipeline_takes_its_positions_along() {
    let rig = Rig::simple("", LOCAL);
    let mut lake = Lake::of(&rig);
    rig.append_ids(0..3);
    rig.run_to_end();
    rig.project
        .write("hubcap.toml", rig.project.read("hubcap.toml").replace("pipelines.main", "pipelines.lake"));
    assert!(
        rig.project.run(&["checkpoints", "move", "main", "lake"]).success().stderr.contains("in 1 tables")
    );
    forget_checkpoints(&rig);
    rig.append_ids(3..4);
    rig.run_to_end();
    assert_eq!(lake.ids(), [0, 1, 2, 3]);
}

#[test]
fn metadata_columns_are_masked_and_a_raw_table_has_every_event() {
    let (masked, raw) = (
        Rig::simple("fields = { __partitionKey = \"'k'\", __properties = 'undefined' }", LOCAL),
        Rig::new(1),
    );
    masked.append_correlated("m-1", "{}");
    masked.run_to_end();
    assert_eq!(
        select(&Lake::of(&masked).read(), &["_partition_key", "_properties", "_message_id"]),
        json!([["k", null, "m-1"]])
    );

    raw.configure(
        "filter = 'false'",
        &format!("otherwise = 'drop'\nraw_to = 'out'\n[destinations.out]\n{LOCAL}"),
    );
    raw.append([&b"{ \"a\": 1 }"[..], b"\xff"]);
    raw.run_to_end();
    let table = Lake::of(&raw).read();
    assert_eq!(
        select(&table, &["bodyFormat", "body"]),
        json!([["text", "{ \"a\": 1 }"], ["base64", "/w=="]])
    );
    assert_eq!(sorted(numbers(table["rows"].as_array().unwrap(), "/_sequence_number")), [0, 1]);
    assert_eq!(select(&table, &["_time"]), select(&table, &["_enqueued_time"]));
}

#[test]
fn a_start_position_that_passes_over_a_gap_does_not_close_it() {
    let (rig, both) = (Rig::new(1), "to = ['table', 'hook']");
    let (mut lake, down, up) = (Lake::of(&rig), answering(503), answering(200));
    configure(&rig, "fields = { x = 'a.b' }", both, &down);
    append_with_an_odd_one(&rig);
    kill_at(rig.project.spawn(&["run"]), &rig, &mut lake, 9);
    forget_checkpoints(&rig);
    configure(&rig, "start_position = 'latest'", both, &up);
    rig.run_to_end();
    rig.append_ids(10..11);
    rig.run_to_end();
    forget_checkpoints(&rig);
    configure(&rig, "", both, &up);
    rig.run_to_end();
    assert_eq!(lake.ids(), Vec::from_iter(0..11));
}

#[test]
fn the_gaps_that_a_filter_leaves_close_after_a_restart() {
    let rig = Rig::simple("filter = 'id % 2'", LOCAL);
    for first in [0, 200, 400] {
        rig.append_ids(first..first + 200);
        rig.run_to_end();
    }
    forget_checkpoints(&rig);
    rig.run_to_end();
    assert_eq!(Lake::of(&rig).ids(), Vec::from_iter((1..600).step_by(2)));
}
