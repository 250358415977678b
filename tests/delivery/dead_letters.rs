//! Events that cannot be delivered are kept, and can be had back.

use serde_json::{Value, json};

use crate::gate::Gate;
use crate::rig::{HUB, Rig, assert_says, wait_until};

/// Events 1 and 3 of five are not JSON.
fn send_with_broken_bodies(rig: &Rig) {
    rig.set("functions.all.decode", "json");
    for body in [&b"{}"[..], b"{'app':'shop'}", b"{}", b"\xff\x00", b"{}"] {
        rig.hub.append(HUB, 0, body).unwrap();
    }
}

fn run(rig: &Rig, command: &str) -> hubcap_testkit::Output {
    rig.project.run(&["dead-letters", command])
}

fn listed(rig: &Rig) -> Vec<Value> {
    run(rig, "list").success().json_lines()
}

fn list_and_replay(rig: &Rig) {
    let letters = listed(rig);
    let column = |name: &str| Value::from_iter(letters.iter().map(|letter| letter[name].clone()));
    assert_eq!(column("sequenceNumber"), json!([1, 3]));
    assert_eq!(column("body"), json!(["{'app':'shop'}", null]));
    assert_eq!(column("bodyBase64"), json!([null, "/wA="]));
    assert_eq!(letters[0]["offset"], rig.hub.events(HUB, 0).unwrap()[1].offset);
    assert_says(letters[0]["reason"].as_str().unwrap(), "JSON");

    assert_says(&run(rig, "replay").exited_with(1).stderr, "0 replayed, 2 failed again");
    assert_eq!(listed(rig), letters);

    // The letters are all that is left of those events.
    rig.hub.trim(HUB, 0, 5).unwrap();
    rig.set("functions.all.decode", "auto");
    assert_says(&run(rig, "replay").success().stderr, "2 replayed");
    assert_eq!((rig.archived(0), listed(rig), rig.checkpoint(0)), (vec![0, 2, 4, 1, 3], vec![], Some(4)));
}

#[test]
fn letters_keep_bytes_position_and_reason_and_replay_beside_a_running_pipeline() {
    let rig = Rig::new(1);
    send_with_broken_bodies(&rig);
    let _process = rig.start();
    rig.wait_for_checkpoint(0, 4);
    list_and_replay(&rig);
}

#[test]
fn letters_in_the_blob_container_outlive_the_machine() {
    let (rig, storage) = Rig::with_blobs(1);
    send_with_broken_bodies(&rig);
    rig.project.run(&["run", "--until-end", "--state-dir", "another-machine"]).success();
    assert!(storage.count(|request| request.writes("/hubcap_dead_letters/")) > 0);
    list_and_replay(&rig);
}

#[test]
fn the_checkpoint_does_not_pass_a_letter_until_it_is_stored() {
    let (rig, storage) = Rig::with_blobs(1);
    send_with_broken_bodies(&rig);
    storage.fail(|request| request.writes("/hubcap_dead_letters/").then_some(503));
    let instance = rig.connection("receive.max_batch_size", 1).instance(Gate::Open);
    wait_until("three attempts", || storage.count(|request| request.writes("/hubcap_dead_letters/")) >= 3);
    instance.wait_for_checkpoint(0, 0);
    assert_eq!((rig.checkpoint(0), listed(&rig)), (Some(0), vec![]));

    storage.heal();
    instance.wait_for_checkpoint(0, 4);
    assert_eq!(listed(&rig).len(), 2);
}

#[test]
fn an_event_that_is_read_twice_makes_one_letter() {
    let rig = Rig::new(1);
    send_with_broken_bodies(&rig);
    rig.connection("checkpoint.interval_secs", 3600);
    let process = rig.start();
    wait_until("the letters", || listed(&rig).len() == 2);
    drop(process);
    rig.connection("receive.max_batch_size", 1).run_to_end().success();
    assert_eq!((rig.archived(0), listed(&rig).len()), (vec![0, 2, 4, 0, 2, 4], 2));
}
