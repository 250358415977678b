//! An event of which only some records fail.

use serde_json::{Value, json};

use crate::support::{Rig, numbers};

const FILE: &str = "type = 'file'\npath = 'out.jsonl'";

/// Settings under which the records with these ids throw.
fn failing(ids: &str) -> String {
    format!("split = 'records'\nfields.checked = '[{ids}].includes(id) ? null.x : true'")
}

fn rig_with_200_records(consume: &str) -> Rig {
    let rig = Rig::simple(consume, FILE);
    rig.append([json!({ "records": Value::from_iter((0..200).map(|id| json!({ "id": id }))) }).to_string()]);
    rig
}

fn failed(rig: &Rig) -> Value {
    rig.dead_letters().iter().map(|letter| letter["failedRecords"].clone()).collect()
}

fn ids(rig: &Rig, file: &str) -> Vec<usize> {
    numbers(&rig.project.json_lines(file), "/body/id")
}

#[test]
fn the_others_are_delivered_and_a_replay_sends_only_those_that_failed() {
    let rig = rig_with_200_records(&failing("17"));
    rig.run_to_end();
    assert_eq!((ids(&rig, "out.jsonl").len(), failed(&rig)), (199, json!([[17]])));
    assert_eq!(numbers(&rig.project.json_lines("out.jsonl"), "/recordIndex"), ids(&rig, "out.jsonl"));

    rig.deliver(&failing("3, 40"), FILE);
    rig.project.run(&["checkpoints", "reset", "--to", "earliest"]).success();
    rig.run_to_end();
    assert_eq!(failed(&rig), json!([[3, 17, 40]]), "later failures merge into the letter");

    rig.project.write("out.jsonl", "");
    rig.deliver(&failing("40, 41"), FILE);
    rig.project.run(&["dead-letters", "replay"]).exited_with(1);
    assert_eq!((ids(&rig, "out.jsonl"), failed(&rig)), (vec![3, 17], json!([[40]])));
}

#[test]
fn after_the_split_has_changed_a_letter_is_replayed_only_whole() {
    let rig = rig_with_200_records(&failing("17"));
    rig.run_to_end();
    rig.deliver("split = 'auto'", FILE);
    rig.project.run(&["dead-letters", "replay"]).exited_with(1);
    assert!(rig.dead_letters()[0]["reason"].as_str().unwrap().contains("--whole"));
    assert_eq!(ids(&rig, "out.jsonl").len(), 199);
    rig.project.run(&["dead-letters", "replay", "--whole"]).success();
    assert_eq!((ids(&rig, "out.jsonl").len(), failed(&rig)), (399, json!([])));
}

#[test]
fn a_destinations_transform_fails_a_record_for_that_destination_alone() {
    let rig = rig_with_200_records("");
    let configure = |step: &str| {
        let rest = format!(
            "to = ['plain', 'masked']\n[destinations.plain]\n{FILE}\n\
             [destinations.masked]\ntype = 'file'\npath = 'masked.jsonl'\ntransforms = ['step']\n[transforms.step]\n{step}"
        );
        rig.configure("split = 'records'", &rest);
    };
    configure("fields.checked = 'id == 5 || id == 6 ? null.x : true'");
    rig.run_to_end();
    assert_eq!([ids(&rig, "out.jsonl").len(), ids(&rig, "masked.jsonl").len()], [200, 198]);
    assert!(!rig.project.read("out.jsonl").contains("checked"));
    assert_eq!((&rig.dead_letters()[0]["destination"], failed(&rig)), (&json!("masked"), json!([[5, 6]])));

    configure("filter = 'id != 5'");
    rig.project.run(&["dead-letters", "replay"]).success();
    assert_eq!((ids(&rig, "out.jsonl").len(), &ids(&rig, "masked.jsonl")[198..]), (200, &[6][..]));
}
