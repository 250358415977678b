//! Where reading starts, and what happens when a stored position no longer fits the hub.

use std::time::Duration;

use serde_json::json;

use crate::gate::Gate;
use crate::rig::{HUB, OUT, Rig, assert_says, numbers, wait_until};

#[test]
fn a_new_pipeline_starts_from_earliest_and_says_why() {
    let (rig, _storage) = Rig::with_blobs(2);
    (0..2).for_each(|partition| rig.send(partition, 25));
    let log = rig.run_to_end().success().stderr;
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(0..25), numbers(0..25)]);
    assert_eq!(log.matches("starting from earliest, because there is no checkpoint").count(), 2, "{log}");
}

#[test]
fn latest_is_fixed_once_and_survives_a_crash() {
    let rig = Rig::new(2);
    rig.set("functions.all.start_position", "latest");
    rig.send(0, 10);
    drop(rig.start());
    (0..2).for_each(|partition| rig.send(partition, 5));
    rig.run_to_end().success();
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(10..15), numbers(0..5)]);
}

#[test]
fn a_start_time_matters_only_until_there_is_a_checkpoint() {
    let rig = Rig::new(2);
    (0..2).for_each(|partition| rig.send(partition, 10));
    rig.hub.set_clock_skew(60);
    rig.send(0, 5);
    let time = jiff::Timestamp::from_millisecond(rig.hub.events(HUB, 0).unwrap()[10].enqueued_time).unwrap();
    rig.set("functions.all.start_position", time).run_to_end().success();
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(10..15), vec![]]);

    rig.send(0, 5);
    rig.set("functions.all.start_position", time + Duration::from_secs(86_400)).run_to_end().success();
    assert_eq!(rig.archived(0), numbers(10..20));
}

#[test]
fn an_added_partition_is_read_from_its_beginning_even_with_latest() {
    let rig = Rig::new(2);
    rig.set("functions.all.start_position", "latest").connection("receive.watchdog_secs", 0.2);
    let instance = rig.instance(Gate::Open);
    wait_until("both readers", || rig.shares() == [2]);
    rig.hub.add_partitions(HUB, 2).unwrap();
    rig.send(3, 5);
    instance.wait_for_event(3, 4);
    assert_eq!(instance.seen(3), numbers(0..5));
    instance.stop();

    rig.hub.add_partitions(HUB, 1).unwrap();
    rig.send(4, 5);
    rig.run_to_end().success();
    assert_eq!(rig.archived(4), numbers(0..5));
}

/// The checkpoint is at event 900 of a hub that has since been made again, and holds `events`.
fn recreated(events: usize) -> Rig {
    let rig = Rig::new(1);
    rig.send(0, 901);
    rig.run_to_end().success();
    rig.hub.recreate_hub(HUB).unwrap();
    rig.send(0, events);
    rig.project.write(OUT, "");
    rig
}

#[test]
fn a_recreated_hub_stops_the_pipeline_until_a_reset() {
    // With 2,000 events, the old position looks valid.
    for events in [5, 2000] {
        let rig = recreated(events);
        let log = rig.project.run(&["run"]).exited_with(1).stderr;
        assert_says(&log, "recreated");
        assert_says(&log, "hubcap checkpoints reset archive --to earliest");
        assert_eq!((rig.archived(0), rig.shown("lag")), (vec![], json!([null])));

        rig.project.run(&["checkpoints", "reset", "archive", "--to", "earliest"]).success();
        rig.run_to_end().success();
        assert_eq!(rig.archived(0), numbers(0..events as i64));
    }
}

#[test]
fn a_recreated_hub_is_read_whole_where_the_settings_say_so() {
    let rig = recreated(2000);
    rig.connection("checkpoint.on_recreated_hub", "earliest");
    let instance = rig.instance(Gate::Open);
    instance.wait_for_checkpoint(0, 1999);

    rig.hub.recreate_hub(HUB).unwrap();
    rig.send(0, 2500);
    instance.wait_for_checkpoint(0, 2499);
    assert_eq!(instance.seen(0), [numbers(0..2000), numbers(0..2500)].concat());
}

/// The checkpoint is at event 100, and the partition begins at 400.
fn trimmed() -> Rig {
    let rig = Rig::new(1);
    rig.send(0, 101);
    rig.run_to_end().success();
    rig.send(0, 399);
    rig.hub.trim(HUB, 0, 400).unwrap();
    rig
}

#[test]
fn expired_events_are_reported_and_counted() {
    let rig = trimmed();
    let process = rig.start();
    process.wait_for_stderr("299 events were lost");
    let status = rig.wait_for_status("the rest", |status| status["totals"]["eventsDone"] == 100);
    assert_eq!(status["totals"]["expired"], 299);
    assert_eq!(rig.archived(0), [numbers(0..101), numbers(400..500)].concat());
}

#[test]
fn expired_events_stop_the_pipeline_where_the_settings_say_so() {
    let rig = trimmed();
    rig.connection("checkpoint.on_expired_events", "stop");
    assert_says(&rig.project.run(&["run"]).exited_with(1).stderr, "299 events were lost");
    assert_eq!(rig.checkpoint(0), Some(100));

    rig.project.run(&["checkpoints", "reset", "--to", "earliest"]).success();
    rig.run_to_end().success();
    assert_eq!(rig.archived(0)[101..], numbers(400..500));
}

#[test]
fn offsets_are_text_and_the_start_is_exclusive() {
    let rig = Rig::new(1);
    rig.send(0, 5);
    rig.run_to_end().success();
    rig.run_to_end().success();

    // The stored offset is a number, which the hub now refuses.
    rig.hub.set_opaque_offsets(true);
    rig.send(0, 5);
    rig.run_to_end().success();
    let offset = rig.hub.events(HUB, 0).unwrap()[9].offset.clone();
    assert_eq!(rig.shown("offset"), json!([offset]));

    let _process = rig.start();
    rig.send(0, 5);
    rig.wait_for_archived(0, 14);
    assert_eq!(rig.hub.readers()[0].selector, Some(format!("amqp.annotation.x-opt-offset > '{offset}'")));
    assert_eq!(rig.archived(0), numbers(0..15));
}
