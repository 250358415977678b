//! Several instances on one hub.

use std::time::Duration;

use hubcap_emulator::Emulator;
use hubcap_host::{ConsumeOptions, Format, PartitionState};
use hubcap_testkit::Signal;
use serde_json::json;

use crate::gate::Gate;
use crate::rig::{HUB, RUNTIME, Rig, assert_says, numbers, wait_until};

#[test]
fn instances_that_start_together_settle_and_then_nothing_moves() {
    for (partitions, shares) in [(8, vec![3, 3, 2]), (2, vec![1, 1])] {
        let (rig, storage) = Rig::with_blobs(partitions);
        rig.connection("checkpoint.balance_interval_secs", 0.1);
        let _instances = [(); 3].map(|()| rig.instance(Gate::Open));
        wait_until("even shares", || rig.shares() == shares);
        // A claim made from an older listing may still be on its way.
        storage.wait_for_rounds(3 * 5);
        wait_until("even shares", || rig.shares() == shares);

        let attaches = rig.hub.counters().attaches;
        storage.wait_for_rounds(3 * 30);
        assert_eq!((rig.hub.counters().attaches, rig.shares()), (attaches, shares));
        assert!(rig.hub.readers().iter().all(|reader| reader.epoch == Some(0)));
    }
}

#[test]
fn an_expiry_below_the_renewal_interval_is_refused() {
    let rig = Rig::new(1);
    rig.connection("checkpoint.balance_interval_secs", 10).connection("checkpoint.ownership_expiry_secs", 5);
    assert_says(&rig.project.run(&["run"]).exited_with(2).stderr, "ownership_expiry_secs");
}

#[test]
fn a_suspended_owner_discards_its_buffer_and_rewinds_nothing() {
    let (rig, storage) = Rig::with_blobs(1);
    rig.connection("checkpoint.ownership_expiry_secs", 3).connection("checkpoint.interval_secs", 3600);
    let mut suspended = rig.start();
    rig.send(0, 10);
    rig.wait_for_archived(0, 9);
    suspended.signal(Signal::STOP);
    rig.send(0, 491);

    let successor = rig.connection("checkpoint.interval_secs", 0.1).instance(Gate::Open);
    successor.wait_for_checkpoint(0, 500);
    successor.stop();
    suspended.signal(Signal::CONT);
    storage.wait_for_rounds(2);
    assert_eq!(rig.checkpoint(0), Some(500));

    rig.send(0, 1);
    rig.wait_for_archived(0, 501);
    suspended.terminate().success();
    assert!(!rig.archived(0).iter().any(|number| (10..=500).contains(number)), "{:?}", rig.archived(0));
}

#[test]
fn the_hub_itself_removes_a_reader_with_a_lower_owner_level() {
    let rig = Rig::new(1);
    rig.connection("checkpoint.store", "memory").connection("checkpoint.balance_interval_secs", 0.2);
    let epochs = || Vec::from_iter(rig.hub.readers().iter().map(|reader| reader.epoch));
    let lower = rig.connection("receive.owner_level", 1).instance(Gate::Open);
    wait_until("the first reader", || epochs() == [Some(1)]);
    let higher = rig.connection("receive.owner_level", 2).instance(Gate::Open);
    wait_until("the second reader", || epochs() == [Some(2)]);

    rig.send(0, 5);
    higher.wait_for_event(0, 4);
    let status = lower.wait_for_partition(0, "the eviction", |status| status.last_error.is_some());
    assert_says(&status.last_error.unwrap(), "epoch");
    assert_eq!((lower.seen(0), epochs()), (vec![], vec![Some(2)]));
}

#[test]
fn an_owner_that_a_reader_from_outside_keeps_out_fails_its_health() {
    let rig = Rig::new(1);
    rig.connection("checkpoint.store", "memory").connection("receive.owner_level", 5).send(0, 5);
    let outsider = rig.instance(Gate::Open);
    outsider.wait_for_event(0, 4);

    let _storage = rig.use_blobs();
    let owner = rig
        .connection("receive.owner_level", ())
        .connection("receive.watchdog_secs", 0.2)
        .instance(Gate::Open);
    let status = owner.wait_for_partition(0, "a stall", |status| status.state == PartitionState::Stalled);
    assert_says(&status.last_error.unwrap(), "higher epoch");
    assert!(!owner.status().healthy);
    owner.stop();
    assert_says(&rig.run_to_end().exited_with(1).stderr, "higher epoch");

    let owner = rig.instance(Gate::Open);
    owner.wait_for_partition(0, "a stall", |status| status.state == PartitionState::Stalled);
    outsider.stop();
    owner.wait_for_checkpoint(0, 4);
    wait_until("health", || owner.status().healthy);
}

#[test]
fn a_lost_race_and_a_storage_outage_pass_unaided() {
    let (rig, storage) = Rig::with_blobs(1);
    rig.connection("checkpoint.ownership_expiry_secs", 3).connection("receive.watchdog_secs", 0.2);
    let mut conflict = Some(412);
    storage.fail(move |request| conflict.take_if(|_| request.writes("/ownership/")));
    let instance = rig.instance(Gate::Open);
    rig.send(0, 10);
    instance.wait_for_checkpoint(0, 9);

    storage.fail(|_| Some(503));
    wait_until("reading to stop", || rig.hub.readers().is_empty() && !instance.status().healthy);
    assert_says(&instance.status().error.unwrap(), "the checkpoint store");
    rig.send(0, 10);
    storage.wait_for_rounds(3);
    assert_eq!(instance.seen(0), numbers(0..10));

    storage.heal();
    instance.wait_for_checkpoint(0, 19);
    wait_until("health", || instance.status().healthy);
}

#[test]
fn ownership_and_heartbeats_do_not_wait_on_a_blocked_destination() {
    const EXPIRY: Duration = Duration::from_secs(4);
    let rig = Rig::on(Emulator::builder().hub(HUB, 1).idle_timeout(2 * EXPIRY));
    let _storage = rig.use_blobs();
    rig.connection("checkpoint.ownership_expiry_secs", EXPIRY.as_secs())
        .connection("receive.watchdog_secs", 600);
    // More than the destination may hold, so that reading is blocked as well.
    for _ in 0..100 {
        rig.hub.append(HUB, 0, [b'x'; 100_000]).unwrap();
    }
    let blocked = rig.instance(Gate::Shut);
    blocked.wait_for_event(0, 0);
    let rival = rig.instance(Gate::Open);
    std::thread::sleep(3 * EXPIRY);

    assert!(blocked.seen(0).len() < 100);
    blocked.open_gate();
    blocked.wait_for_checkpoint(0, 99);
    assert_eq!((blocked.seen(0), rival.seen(0), rig.hub.counters().attaches), (numbers(0..100), vec![], 1));
}

#[test]
fn a_clean_stop_hands_partitions_over_at_once_and_repeats_nothing() {
    let (rig, _storage) = Rig::with_blobs(2);
    rig.connection("checkpoint.interval_secs", 3600);
    let process = rig.start();
    (0..2).for_each(|partition| rig.send(partition, 10));
    (0..2).for_each(|partition| rig.wait_for_archived(partition, 9));
    process.terminate().success();
    assert_eq!(rig.shown("owner"), json!([null, null]));

    (0..2).for_each(|partition| rig.send(partition, 10));
    rig.run_to_end().success();
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(0..20), numbers(0..20)]);
}

#[test]
fn a_hundred_quick_peeks_stay_within_the_reader_limit() {
    let rig = Rig::new(1);
    rig.send(0, 1);
    let (connector, mut options) = (rig.connector(), ConsumeOptions::default());
    options.peek = true;
    RUNTIME.block_on(async {
        for _ in 0..100 {
            let mut batches = connector.consume_with("all", Format::Envelope, options.clone()).await.unwrap();
            batches.next().await.unwrap().unwrap().ack();
            batches.close().await.unwrap();
        }
    });
    let counters = rig.hub.counters();
    assert_eq!((counters.attaches, counters.refused_attaches, counters.connections), (100, 0, 1));
}

#[test]
fn a_peek_never_evicts_a_pipeline() {
    let (rig, _storage) = Rig::with_blobs(1);
    let instance = rig.instance(Gate::Open);
    rig.send(0, 1);
    instance.wait_for_event(0, 0);
    let refusal = rig.project.run(&["consume", "--until-end"]).exited_with(1).stderr;
    assert_says(&refusal, "another group");
    assert_says(&refusal, "hubcap tap");

    rig.send(0, 1);
    instance.wait_for_event(0, 1);
    let counters = rig.hub.counters();
    assert_eq!(counters.attaches - counters.refused_attaches, 1);
}
