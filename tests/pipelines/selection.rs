//! Choosing the dead letters to list, replay or purge.

use hubcap_testkit::eventually;
use hubcap_testkit::mock::{Mock, Reply};

use crate::support::{Rig, numbers};

/// In each of two partitions: an event of yesterday and one of today that `hook` refused, then one that is not JSON.
fn with_letters(hook: &Mock) -> Rig {
    let rig = Rig::new(2);
    configure(&rig, hook);
    rig.hub.set_clock_skew(-86_400);
    rig.append_ids(0..2);
    rig.hub.set_clock_skew(0);
    rig.append_ids(2..4);
    (0..2).for_each(|partition| drop(rig.hub.append("readings", partition, "oops")));
    rig.run_to_end();
    rig
}

fn configure(rig: &Rig, hook: &Mock) {
    rig.deliver("decode = 'json'", &format!("type = 'http'\nbatch = 'single'\nurl = '{}'", hook.url()));
}

fn refusing() -> Mock {
    Mock::http(|_| Reply::new(422, "Unknown Sensor"))
}

/// Each as its partition and sequence number, such as `1:2`.
fn listed(rig: &Rig, flags: &[&str]) -> String {
    let letters = rig.project.run(&[&["dead-letters", "list"], flags].concat()).success().json_lines();
    let place = |letter: &serde_json::Value| {
        format!("{}:{}", letter["partitionId"].as_str().unwrap(), letter["sequenceNumber"])
    };
    Vec::from_iter(letters.iter().map(place)).join(" ")
}

#[test]
fn a_letter_must_meet_every_condition() {
    let rig = with_letters(&refusing());
    assert_eq!(listed(&rig, &[]), "0:0 0:1 0:2 1:0 1:1 1:2");
    assert_eq!(listed(&rig, &["--partition-id", "1"]), "1:0 1:1 1:2");
    assert_eq!(listed(&rig, &["--destination", "out"]), "0:0 0:1 1:0 1:1");
    assert_eq!(listed(&rig, &["--since", "2h"]), "0:1 0:2 1:1 1:2");
    assert_eq!(listed(&rig, &["--reason", "unknown sensor", "--since", "2h", "--partition-id", "0"]), "0:1");
}

#[test]
fn purging_deletes_only_what_is_selected() {
    let rig = with_letters(&refusing());
    // An unset shell variable must not select everything.
    rig.project.run(&["dead-letters", "purge", "--reason", ""]).exited_with(2);
    rig.project
        .run(&["dead-letters", "purge", "--destination", "out", "--since", "2h"])
        .success()
        .says(&["2 purged"]);
    assert_eq!(listed(&rig, &[]), "0:0 0:2 1:0 1:2");
    rig.project.run(&["dead-letters", "purge"]).success().says(&["4 purged"]);
    assert_eq!(listed(&rig, &[]), "");
}

#[test]
fn purging_never_guesses_the_pipeline() {
    let rig = with_letters(&refusing());
    let second = "\n[pipelines.other]\nsource = 'readings'\nto = 'out'";
    rig.project.write("hubcap.toml", rig.project.read("hubcap.toml") + second);
    rig.project.run(&["dead-letters", "purge"]).exited_with(2).says(&["name one pipeline"]);
    assert_eq!(rig.dead_letters().len(), 6);
}

#[test]
fn a_replay_leaves_the_other_letters_alone() {
    let (rig, hook) = (with_letters(&refusing()), Mock::http(|_| Reply::new(200, "")));
    configure(&rig, &hook);
    let replay = ["dead-letters", "replay", "--destination", "out", "--since", "2h"];
    rig.project.run(&replay).success().says(&["2 replayed, 0 failed again"]);
    assert_eq!((listed(&rig, &[]).as_str(), hook.requests().len()), ("0:0 0:2 1:0 1:2", 2));
}

#[test]
fn a_destination_that_is_down_does_not_make_another_repeat() {
    let (rig, refusing) = (Rig::new(1), refusing());
    let configure = |a: &Mock, b: &Mock| {
        let to =
            |name, hook: &Mock| format!("[destinations.{name}]\ntype = 'http'\nurl = '{}'\n", hook.url());
        rig.configure("", &format!("to = ['a', 'b']\n{}{}", to("a", a), to("b", b)));
    };
    configure(&refusing, &refusing);
    rig.append_ids(0..3);
    rig.run_to_end();
    let (down, up) = (Mock::http(|_| Reply::new(503, "")), Mock::http(|_| Reply::new(200, "")));
    configure(&down, &up);
    let replay = rig.project.spawn(&["dead-letters", "replay"]);
    eventually("the removal", || listed(&rig, &["--destination", "b"]).is_empty().then_some(()));
    drop(replay);
    let locked = Mock::http(|_| Reply::new(401, ""));
    configure(&locked, &up);
    rig.project.run(&["dead-letters", "replay"]).exited_with(1).says(&["HTTP 401"]);
    assert_eq!((numbers(&rig.dead_letters(), "/sequenceNumber"), up.requests().len()), (vec![0, 1, 2], 1));
}
