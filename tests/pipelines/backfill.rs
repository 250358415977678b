//! `run --from --to`, and `consume --to`.

use hubcap_emulator::Emulator;
use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Output, eventually};

use crate::support::{Rig, numbers, sorted};

const FILES: &str = "to = ['a', 'b']
    [destinations.a]
    type = 'file'
    path = 'a.jsonl'
    [destinations.b]
    type = 'file'
    path = 'b.jsonl'";

/// Two partitions, with the ids 0 to 9 five hours ago, 10 to 19 three hours ago, and 20 to 29 now.
pub fn with_history() -> Rig {
    let rig = Rig::on(Emulator::builder().group("backfill"), 2);
    rig.configure("decode = 'json'", FILES);
    for (first, hours) in [(0, 5), (10, 3), (20, 0)] {
        rig.hub.set_clock_skew(-3600 * hours);
        rig.append_ids(first..first + 10);
    }
    rig
}

pub fn backfill(rig: &Rig, flags: &str) -> Output {
    rig.project.run(&Vec::from_iter(["run"].into_iter().chain(flags.split(' '))))
}

fn ids(rig: &Rig, file: &str) -> Vec<usize> {
    if rig.project.path(file).exists() {
        sorted(numbers(&rig.project.json_lines(file), "/body/id"))
    } else {
        Vec::new()
    }
}

#[test]
fn a_range_is_delivered_and_no_checkpoint_is_used_or_moved() {
    let rig = with_history();
    backfill(&rig, "--from 4h --to 1h").success();
    assert_eq!((ids(&rig, "a.jsonl"), rig.checkpoints()), (Vec::from_iter(10..20), vec![-1, -1]));
    rig.run_to_end();
    std::fs::remove_file(rig.project.path("a.jsonl")).unwrap();
    backfill(&rig, "--from earliest --to 4h").success();
    assert_eq!((ids(&rig, "a.jsonl"), rig.checkpoints()), (Vec::from_iter(0..10), vec![14, 14]));
}

#[test]
fn the_start_is_included_and_the_end_is_not() {
    let rig = Rig::new(1);
    rig.configure("", FILES);
    for id in 0..3 {
        rig.hub.set_clock_skew(id as i64 - 10);
        rig.append_ids(id..id + 1);
    }
    let time = |id: usize| {
        jiff::Timestamp::from_millisecond(rig.stored("readings")[id].enqueued_time).unwrap().to_string()
    };
    backfill(&rig, &format!("--from {} --to {}", time(1), time(2))).success();
    assert_eq!(ids(&rig, "a.jsonl"), [1]);
    let read = rig.project.run(&["consume", "--to", &time(2)]).success().json_lines();
    assert_eq!(numbers(&read, "/body/id"), [0, 1]);
}

#[test]
fn it_ends_when_the_range_has_no_event_or_has_not_ended() {
    let rig = with_history();
    backfill(&rig, "--from 2h --to 1h").success();
    backfill(&rig, "--from 2020-01-01 --to 2020-01-02").success();
    assert_eq!(ids(&rig, "a.jsonl"), [0; 0]);
    backfill(&rig, "--from 1h --to 2999-01-01").success().says(&["has not come yet"]);
    assert_eq!(ids(&rig, "a.jsonl"), Vec::from_iter(20..30));
}

#[test]
fn it_runs_beside_the_live_pipeline_and_shares_its_dead_letters() {
    let rig = with_history();
    rig.append(["oops"]);
    rig.configure("decode = 'json'\nstart_position = 'latest'", FILES);
    let live = rig.project.spawn(&["run"]);
    eventually("the live readers", || (rig.hub.readers().len() == 2).then_some(()));
    backfill(&rig, "--from 4h --destination b").success();
    assert_eq!((ids(&rig, "a.jsonl"), ids(&rig, "b.jsonl")), (Vec::new(), Vec::from_iter(10..30)));
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [15]);
    rig.append_ids(30..32);
    eventually("the live pipeline", || (rig.checkpoints() == [16, 15]).then_some(()));
    live.terminate().success();
    assert_eq!(ids(&rig, "a.jsonl"), [30, 31]);
}

#[test]
fn an_exclusive_pipeline_is_not_evicted_and_another_group_gets_past_it() {
    let rig = with_history();
    rig.append(["oops"]);
    rig.configure("decode = 'json'\nstart_position = 'latest'", FILES);
    let config =
        rig.project.read("hubcap.toml").replace("checkpoint =", "receive.owner_level = 1\ncheckpoint =");
    rig.project.write("hubcap.toml", config);
    let live = rig.project.spawn(&["run"]);
    eventually("the live readers", || (rig.hub.readers().len() == 2).then_some(()));
    backfill(&rig, "--from 4h").exited_with(1).says(&["exclusively", "--group"]);
    backfill(&rig, "--from 4h --group backfill").success();
    assert_eq!((ids(&rig, "a.jsonl"), rig.dead_letters().len()), (Vec::from_iter(10..30), 1));
    let said = live.terminate().success().stderr;
    assert!(!said.contains("trying again"), "{said}");
}

#[test]
fn a_range_that_has_partly_expired_is_delivered_and_exits_1() {
    for (oldest, kept) in [(7, 8), (15, 0)] {
        let rig = with_history();
        rig.hub.trim("readings", 0, 2).unwrap();
        rig.hub.trim("readings", 1, oldest).unwrap();
        backfill(&rig, "--from 4h").exited_with(1).says(&["expired", "'readings': 1."]);
        assert_eq!(ids(&rig, "a.jsonl").len(), 10 + kept);
        backfill(&rig, "--from earliest").success();
    }
}

#[test]
fn one_that_is_stopped_does_not_claim_success() {
    let (rig, down) = (with_history(), Mock::http(|_| Reply::new(503, "")));
    let destination = format!("type = 'http'\nurl = '{}'\n[runtime]\ndrain_timeout_secs = 1", down.url());
    rig.deliver("", &destination);
    let run = rig.project.spawn(&["run", "--from", "4h"]);
    run.wait_for_stderr("HTTP 503");
    run.terminate().exited_with(1).says(&["stopped before its end"]);
}

#[test]
fn a_request_that_makes_no_sense_is_refused() {
    let rig = with_history();
    for (flags, cause) in [
        ("--from 1h --to 2h", "the range is empty"),
        ("--from latest", "cannot begin at `latest`"),
        ("--from yesterday", "such as 2h"),
        ("--to 1h", "--from"),
        ("--from 1h --destination c", "not among: a, b"),
    ] {
        backfill(&rig, flags).exited_with(2).says(&[cause]);
    }
}
