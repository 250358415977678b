//! `hubcap run --until-end`.

use hubcap_host::ConsumeOptions;
use serde_json::json;

use crate::gate::{Gate, Instance};
use crate::rig::{HUB, Rig, assert_says, numbers, wait_until};

fn until_end(rig: &Rig, gate: Gate) -> Instance {
    let mut options = ConsumeOptions::default();
    options.until_end = true;
    rig.instance_with(gate, options)
}

#[test]
fn it_stops_at_what_was_the_end_when_it_started() {
    let rig = Rig::new(3);
    (0..2).for_each(|partition| rig.send(partition, 10));
    rig.hub.trim(HUB, 1, 10).unwrap();
    let instance = until_end(&rig, Gate::Shut);
    instance.wait_for_event(0, 0);
    (0..3).for_each(|partition| rig.send(partition, 10));
    instance.open_gate();
    instance.finished().unwrap();
    assert_eq!([0, 1, 2].map(|partition| instance.seen(partition)), [numbers(0..10), vec![], vec![]]);
    assert_eq!(rig.checkpoint(0), Some(9));
}

#[test]
fn several_processes_all_end_once_every_partition_has() {
    let (rig, _storage) = Rig::with_blobs(8);
    (0..8).for_each(|partition| rig.send(partition, 500));
    for process in [(); 3].map(|()| rig.project.spawn(&["run", "--until-end"])) {
        process.wait().success();
        assert_eq!(rig.shown("sequenceNumber"), json!(vec![499; 8]));
    }
    for partition in 0..8 {
        let delivered = std::collections::BTreeSet::from_iter(rig.archived(partition));
        assert_eq!(Vec::from_iter(delivered), numbers(0..500));
    }
}

/// Otherwise two instances whose ends differ could each hold a partition that the other waits for.
#[test]
fn an_instance_that_only_waits_gives_up_its_finished_partitions() {
    let (rig, _storage) = Rig::with_blobs(2);
    (0..2).for_each(|partition| rig.send(partition, 10));
    let blocked = rig.instance(Gate::Shut);
    wait_until("both readers", || rig.shares() == [2]);
    let waiting = until_end(&rig, Gate::Open);
    wait_until("one partition to be finished", || waiting.status().totals.checkpoints > 0);
    let finished = usize::from(waiting.seen(0).is_empty());

    rig.send(finished, 1);
    blocked.wait_for_event(finished, 10);
    blocked.open_gate();
    waiting.finished().unwrap();
}

#[test]
fn a_paused_partition_ends_it_with_an_error() {
    let rig = Rig::new(1);
    let second = rig.add_second_hub();
    second.rotate_key();
    rig.set("pipelines.archive.to", ["archive", "copy"]).send(0, 5);
    let log = rig.run_to_end().exited_with(1).stderr;
    assert_says(&log, "partition 0 paused");
    assert_says(&log, "unauthorized");
    assert_eq!(rig.checkpoint(0), None);
}

#[test]
fn a_store_that_refuses_every_claim_ends_it_with_an_error() {
    let (rig, storage) = Rig::with_blobs(1);
    rig.send(0, 5);
    storage.fail(|request| request.writes("/").then_some(403));
    assert_says(&rig.run_to_end().exited_with(1).stderr, "403");
}
