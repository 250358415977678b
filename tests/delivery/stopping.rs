//! What a stop or a crash leaves behind when a destination has not confirmed everything.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use hubcap_emulator::Emulator;
use hubcap_testkit::{Signal, eventually};
use serde_json::{Value, json};

use crate::gate::Gate;
use crate::rig::{HUB, OUT, Rig, assert_says, numbers, wait_until};

fn copying_rig() -> (Rig, Emulator) {
    let rig = Rig::new(1);
    let second = rig.add_second_hub();
    rig.set("pipelines.archive.to", ["copy"]);
    (rig, second)
}

fn copied(second: &Emulator) -> Vec<i64> {
    let number = |body: &[u8]| serde_json::from_slice::<Value>(body).unwrap()["n"].as_i64().unwrap();
    second.all_events("copies").unwrap().iter().map(|event| number(&event.body)).collect()
}

#[test]
fn a_clean_stop_and_restart_repeats_nothing() {
    let rig = Rig::new(2);
    rig.connection("checkpoint.interval_secs", 3600);
    for round in 1..=3 {
        let process = rig.start();
        (0..2).for_each(|partition| rig.send(partition, 500));
        // Stopped as soon as anything is out, so that more may be on its way.
        rig.wait_for_archived(0, 500 * (round - 1));
        process.terminate().success();
    }
    rig.run_to_end().success();
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(0..1500), numbers(0..1500)]);
}

#[test]
fn a_failing_destination_holds_the_checkpoint_past_the_retry_limit() {
    let (rig, second) = copying_rig();
    let process = rig.start();
    rig.send(0, 40);
    rig.wait_for_checkpoint(0, 39);
    second.set_busy(true);
    rig.send(0, 60);
    wait_until("a second refusal", || second.counters().rejected_sends >= 2);
    let status = rig.wait_for_status("the lag", |status| status["partitions"][0]["lagEvents"] == 60);
    assert_says(status["partitions"][0]["lastError"].as_str().unwrap(), "destination 'copy'");
    assert_eq!(status["totals"]["deadLetters"], 0);
    drop(process);
    assert_eq!(rig.checkpoint(0), Some(39));

    second.set_busy(false);
    rig.run_to_end().success();
    assert_eq!(copied(&second), numbers(0..100));
}

#[test]
fn sigterm_waits_for_a_slow_destination() {
    let (rig, second) = copying_rig();
    rig.set("runtime.drain_timeout_secs", 600);
    second.set_ack_delay(Duration::from_secs(2));
    rig.send(0, 1);
    let process = rig.start();
    wait_until("the copy to be sent", || !copied(&second).is_empty());
    process.terminate().success();
    assert_eq!(rig.checkpoint(0), Some(0));
}

#[test]
fn what_a_hanging_destination_never_confirmed_is_delivered_again() {
    for signal in [Signal::TERM, Signal::KILL] {
        let (rig, second) = copying_rig();
        rig.set("runtime.drain_timeout_secs", 1);
        let mut process = rig.start();
        rig.send(0, 10);
        rig.wait_for_checkpoint(0, 9);
        second.set_ack_delay(Duration::from_secs(3600));
        rig.send(0, 10);
        wait_until("a copy that gets no answer", || copied(&second).len() > 10);
        process.signal(signal);
        let output = process.wait();
        if signal == Signal::TERM {
            assert_says(&output.success().stderr, "the drain timed out");
        }
        assert_eq!(rig.checkpoint(0), Some(9));

        second.set_ack_delay(Duration::ZERO);
        let before = copied(&second).len();
        rig.run_to_end().success();
        assert_eq!(copied(&second)[before..], numbers(10..20));
    }
}

#[test]
fn what_an_unread_stdout_never_took_is_delivered_again() {
    let rig = Rig::new(1);
    rig.set("destinations.archive.type", "stdout").set("destinations.archive.path", ());
    rig.set("runtime.drain_timeout_secs", 1).connection("receive.max_batch_size", 10);
    rig.send(0, 5000);
    let mut child =
        rig.project.command(&["run"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    rig.wait_for_status("a full pipe", |status| status["totals"]["eventsIn"].as_u64() > Some(2000));
    rustix::process::kill_process(rustix::process::Pid::from_child(&child), Signal::TERM).unwrap();
    assert!(eventually("the exit", || child.try_wait().unwrap()).success());

    let mut printed = String::new();
    child.stdout.take().unwrap().read_to_string(&mut printed).unwrap();
    let whole_lines = printed.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    let records =
        whole_lines.map(|line| line.parse().unwrap()).chain(rig.run_to_end().success().json_lines());
    let delivered: BTreeSet<i64> =
        records.map(|record: Value| record["sequenceNumber"].as_i64().unwrap()).collect();
    assert_eq!(Vec::from_iter(delivered), numbers(0..5000));
}

#[test]
fn the_checkpoint_follows_only_the_unbroken_run_of_confirmations() {
    let rig = Rig::new(1);
    rig.connection("receive.max_batch_size", 1).set("runtime.drain_timeout_secs", 1);
    rig.send(0, 5);
    let instance = rig.instance(Gate::Shut);
    instance.wait_for_event(0, 4);
    [4, 3, 2, 0].into_iter().for_each(|delivery| instance.confirm(delivery));
    instance.stop();
    assert_eq!(rig.checkpoint(0), Some(0));
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(1..5));
}

#[test]
fn an_abandoned_delivery_is_read_again_with_all_that_followed_it() {
    let rig = Rig::new(1);
    rig.connection("receive.max_batch_size", 1);
    rig.send(0, 3);
    let instance = rig.instance(Gate::Shut);
    instance.wait_for_event(0, 2);
    instance.confirm(0);
    instance.abandon(1);
    instance.open_gate();
    instance.wait_for_checkpoint(0, 2);
    assert_eq!(instance.seen(0), [0, 1, 2, 1, 2]);
}

#[test]
fn an_event_is_done_only_when_its_last_record_is() {
    let rig = Rig::new(1);
    let second = rig.add_second_hub();
    rig.set("functions.all.split", "records")
        .set("functions.alert.type", "send_event")
        .set("functions.alert.connection", "second")
        .set("functions.alert.payload", r#"{"n": ((n))}"#);
    let with_route = rig.project.read("hubcap.toml")
        + r#"pipelines.archive.routes = [{ when = "n == 49", to = "alert" }]"#;
    rig.project.write("hubcap.toml", with_route);
    let records = Vec::from_iter((0..50).map(|number| json!({ "n": number })));
    rig.hub.append(HUB, 0, json!({ "records": records }).to_string()).unwrap();

    second.set_busy(true);
    let process = rig.start();
    wait_until("every record in the file", || rig.archived(0).len() == 50);
    wait_until("a second refusal", || second.counters().rejected_sends >= 2);
    drop(process);
    assert_eq!(rig.checkpoint(0), None);

    second.set_busy(false);
    rig.run_to_end().success();
    assert_eq!((copied(&second), rig.checkpoint(0)), (vec![49], Some(0)));
}

#[test]
fn a_torn_last_line_is_replaced_by_the_whole_record() {
    let rig = Rig::new(1);
    rig.send(0, 3);
    rig.run_to_end().success();
    rig.send(0, 2);
    rig.project.write(OUT, rig.project.read(OUT) + r#"{"partitionId":"0","sequenceNumber":3,"off"#);
    assert_says(&rig.run_to_end().success().stderr, "torn last line");
    assert_eq!(rig.archived(0), numbers(0..5));
}
