//! Reading through the service's habits: its quotas, its passing faults, and partitions that go offline.

use std::time::Duration;

use hubcap_emulator::{Emulator, Refusal};

use crate::gate::Gate;
use crate::rig::{HUB, Rig, numbers, wait_until};

#[test]
fn a_passing_not_found_is_no_missing_group() {
    let rig = Rig::new(1);
    rig.send(0, 3);
    rig.hub.fail_attaches(2, Refusal::session_not_found());
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(0..3));
}

#[test]
fn an_argument_error_is_no_recreated_hub_while_the_checkpoint_is_in_the_partition() {
    let rig = Rig::new(1);
    rig.send(0, 3);
    rig.run_to_end().success();
    rig.send(0, 2);
    rig.hub.fail_attaches(1, Refusal::new("com.microsoft:argument-error", "The receiver name is too long."));
    assert!(rig.run_to_end().exited_with(1).stderr.contains("too long"));
    rig.hub.fail_attaches(3, Refusal::new("com.microsoft:argument-error", "The supplied offset is invalid."));
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(0..5));
}

#[test]
fn an_offline_partition_costs_the_others_neither_their_connection_nor_their_lag() {
    let rig = Rig::new(2);
    rig.connection("retry.request_timeout_ms", 1000).connection("receive.watchdog_secs", 0.2);
    rig.hub.set_offline(HUB, 0, true).unwrap();
    let _running = rig.start();
    rig.wait_for_status("a request to time out", |status| {
        status["partitions"][0]["lastError"].as_str().is_some_and(|error| error.contains("did not answer"))
    });
    rig.send(1, 2);
    rig.wait_for_archived(1, 1);
    rig.hub.set_stalled(HUB, 1, true).unwrap();
    rig.send(1, 3);
    rig.wait_for_status("the other's lag", |status| status["partitions"][1]["lagEvents"] == 3);

    rig.hub.set_offline(HUB, 0, false).unwrap();
    rig.send(0, 1);
    rig.wait_for_archived(0, 0);
    assert_eq!(rig.hub.counters().connections, 1);
}

#[test]
fn a_wide_hub_is_watched_within_the_management_quota() {
    let rig = Rig::new(100);
    rig.connection("receive.watchdog_secs", 0.1);
    let _running = rig.start();
    wait_until("two looks at each partition", || rig.hub.counters().management_requests > 250);
    assert_eq!(rig.hub.counters().throttled_management_requests, 0);
}

#[test]
fn events_on_a_wide_hub_bring_their_own_lag() {
    let rig = Rig::new(200);
    (0..200).for_each(|partition| rig.send(partition, 3));
    rig.run_to_end().success();
    assert_eq!(rig.project.json_lines(crate::rig::OUT).len(), 600);
    let counters = rig.hub.counters();
    assert!(counters.management_requests < 200 && counters.put_tokens == 2, "{counters:?}");
}

#[test]
fn a_short_idle_timeout_is_not_announced_and_keeps_a_quiet_connection() {
    let rig = Rig::new(1);
    rig.connection("reconnect.idle_timeout_ms", 1000).connection("receive.watchdog_secs", 600);
    let _running = rig.start();
    std::thread::sleep(Duration::from_secs(3));
    rig.send(0, 1);
    rig.wait_for_archived(0, 0);
    assert_eq!(rig.hub.counters().connections, 1);
}

#[test]
fn every_command_closes_its_connection() {
    let rig = Rig::new(1);
    let commands: [&[&str]; 4] =
        [&["partitions"], &["send", "x"], &["run", "--until-end"], &["checkpoints", "show"]];
    for command in commands {
        rig.project.run(command).success();
        let counters = rig.hub.counters();
        assert_eq!(counters.closes, counters.connections, "{command:?}");
    }
}

#[test]
fn a_read_to_the_end_ends_when_the_last_events_were_compacted_away() {
    let rig = Rig::new(1);
    rig.connection("receive.watchdog_secs", 0.2);
    rig.send(0, 5);
    rig.hub.compact(HUB, 0, 3..5).unwrap();
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(0..3));

    let _running = rig.start();
    rig.wait_for_status("no lag", |status| {
        status["partitions"][0]["lagEvents"] == 0 && status["partitions"][0]["state"] == "running"
    });
}

#[test]
fn a_read_to_the_end_fails_when_the_hub_delivers_nothing_and_does_not_say_so() {
    let rig = Rig::new(1);
    rig.connection("receive.watchdog_secs", 0.1);
    rig.send(0, 5);
    rig.hub.set_stalled(HUB, 0, true).unwrap();
    assert!(rig.run_to_end().exited_with(1).stderr.contains("delivers none"));
}

#[test]
fn an_offset_that_is_refused_after_the_attach_gives_way_to_the_sequence_number() {
    let rig = Rig::new(1);
    rig.send(0, 3);
    rig.run_to_end().success();
    rig.hub.set_opaque_offsets(true);
    rig.hub.set_late_position_errors(true);
    rig.send(0, 2);
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(0..5));
}

#[test]
fn large_events_after_small_ones_stay_within_the_budget_behind_a_blocked_output() {
    const SMALL: usize = 20_000;
    const LARGE: usize = 60;
    let hub = Emulator::builder().hub(HUB, 4).round_trip(Duration::from_millis(80)).retain_bytes(usize::MAX);
    let rig = Rig::on(hub);
    (0..4).for_each(|partition| rig.send(partition, SMALL));
    let instance = rig.instance(Gate::Open);
    (0..4).for_each(|partition| instance.wait_for_event(partition, SMALL as i64 - 1));

    instance.shut_gate();
    let body = format!("{:?}", "x".repeat(1_000_000));
    for event in 0..4 * LARGE {
        rig.hub.append(HUB, event % 4, &body).unwrap();
    }
    wait_until("a link to shed its excess", || rig.hub.readers().len() < 4);
    instance.open_gate();
    let last = (SMALL + LARGE) as i64;
    for partition in 0..4 {
        instance.wait_for_event(partition, last - 1);
        assert_eq!(instance.seen(partition), numbers(0..last));
    }
}
