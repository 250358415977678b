//! One pipeline that reads several hubs.

use hubcap_testkit::{Signal, eventually};
use serde_json::{Value, json};

use crate::support::{COPY, Rig};

const FILE: &str = "type = 'file'\npath = 'out.jsonl'";
const BOTH: &str = "event_hubs = ['readings', 'enriched']\nfields.hub = '__eventHub + n.toFixed()'";

fn delivered(rig: &Rig) -> Vec<String> {
    let lines = rig.project.json_lines("out.jsonl");
    let mut found =
        Vec::from_iter(lines.iter().map(|line| format!("{} {}", line["eventHub"], line["body"]["hub"])));
    found.sort();
    found
}

fn hubs(rows: &[Value]) -> Value {
    rows.iter().map(|row| row["eventHub"].clone()).collect()
}

#[test]
fn a_hub_keeps_its_checkpoints_when_it_becomes_one_of_several() {
    let rig = Rig::simple("fields.hub = '__eventHub'", FILE);
    rig.append([r#"{"n":1}"#]);
    rig.run_to_end();
    rig.append([r#"{"n":2}"#]);
    rig.hub.append("enriched", 1, r#"{"n":3}"#).unwrap();
    rig.deliver(BOTH, FILE);
    rig.run_to_end();
    assert_eq!(
        delivered(&rig),
        [r#""enriched" "enriched3""#, r#""readings" "readings2""#, r#"null "readings""#]
    );
}

#[test]
fn commands_select_a_hub() {
    let rig = Rig::simple(BOTH, FILE);
    rig.append([r#"{"n":"a"}"#]);
    rig.hub.append("enriched", 0, r#"{"n":"b"}"#).unwrap();
    rig.run_to_end();
    let run = |arguments: &str| rig.project.run(&Vec::from_iter(arguments.split(' ')));
    assert_eq!(hubs(&rig.dead_letters()), json!(["readings", "enriched"]));
    let shown = run("checkpoints show --json --event-hub enriched").success().json();
    assert_eq!(hubs(shown.as_array().unwrap()), json!(["enriched", "enriched"]));
    assert!(run("checkpoints show --event-hub other").exited_with(2).stderr.contains("main/readings"));
    run("checkpoints reset --to earliest --partition-id 0").exited_with(2);
    run("checkpoints reset --to earliest --event-hub readings").success();
    assert_eq!(rig.checkpoints()[..2], [-1, 0]);

    rig.deliver(&BOTH.replace(".toFixed()", ""), FILE);
    run("dead-letters replay --event-hub enriched").success();
    assert_eq!(
        (delivered(&rig), hubs(&rig.dead_letters())),
        (vec![r#""enriched" "enrichedb""#.into()], json!(["readings"]))
    );
    rig.project
        .write("hubcap.toml", rig.project.read("hubcap.toml").replace("pipelines.main", "pipelines.renamed"));
    run("checkpoints move main renamed").success();
    assert_eq!((&rig.checkpoints()[..2], rig.dead_letters().len()), (&[-1, 0][..], 1));
}

#[test]
fn a_reload_adds_a_hub_and_one_that_is_missing_stops_no_other() {
    let rig = Rig::simple("event_hubs = ['readings']", FILE);
    let mut process = rig.project.spawn(&["run"]);
    rig.append(["1"]);
    eventually("the first event", || (rig.project.json_lines("out.jsonl").len() == 1).then_some(()));
    rig.deliver("event_hubs = ['readings', 'enriched', 'missing']", FILE);
    process.signal(Signal::HUP);
    rig.hub.append("enriched", 0, "2").unwrap();
    eventually("the second hub's event", || (rig.project.json_lines("out.jsonl").len() == 2).then_some(()));
    let pipelines = || rig.project.run(&["status", "--json"]).success().json()["pipelines"].clone();
    eventually("the missing hub's error", || {
        pipelines()[2]["error"].to_string().contains("missing").then_some(())
    });
    let found = pipelines();
    assert_eq!([&found[0]["id"], &found[1]["id"]], ["main/readings", "main/enriched"]);
    assert_eq!([&found[0]["healthy"], &found[1]["healthy"]], [true, true]);
}

#[test]
fn a_loop_through_any_of_the_hubs_is_refused() {
    let rig = Rig::new(1);
    rig.configure(BOTH, &format!("to = 'copy'\n{COPY}"));
    assert!(rig.project.run(&["validate"]).exited_with(2).stderr.contains("would come round again"));
}
