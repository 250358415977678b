//! `hubcap checkpoints show`, `reset` and `import`.

use hubcap_testkit::Output;
use serde_json::json;

use crate::rig::{HUB, OUT, Rig, assert_says, numbers};
use crate::storage::Storage;

fn reset(rig: &Rig, to: &str) -> Output {
    rig.project.run(&["checkpoints", "reset", "--to", to])
}

fn import(rig: &Rig) -> Output {
    rig.project.run(&["checkpoints", "import"])
}

/// What a run delivers of partition 0 after a reset.
fn read_after_reset(rig: &Rig, to: &str) -> Vec<i64> {
    reset(rig, to).success();
    rig.project.write(OUT, "");
    rig.run_to_end().success();
    rig.archived(0)
}

fn show_and_reset(rig: &Rig) {
    rig.send(0, 10);
    rig.hub.set_clock_skew(60);
    rig.send(0, 5);
    let process = rig.start();
    rig.wait_for_checkpoint(0, 14);
    let status = rig.wait_for_status("readiness", |status| status["ready"] == true);
    assert_eq!(rig.shown("owner")[0], status["ownerId"]);
    assert_says(&reset(rig, "earliest").exited_with(1).stderr, "stop ");
    process.terminate().success();

    rig.send(0, 5);
    assert_eq!([rig.shown("sequenceNumber"), rig.shown("lag")], [json!([14, null]), json!([5, 0])]);
    let time = jiff::Timestamp::from_millisecond(rig.hub.events(HUB, 0).unwrap()[10].enqueued_time).unwrap();
    assert_eq!(read_after_reset(rig, "latest"), numbers(0..0));
    assert_eq!(read_after_reset(rig, &time.to_string()), numbers(10..20));
    assert_eq!(read_after_reset(rig, "earliest"), numbers(0..20));
    assert_eq!(rig.checkpoint(0), Some(19));
}

#[test]
fn file_checkpoints_are_shown_and_reset_once_nobody_owns_them() {
    show_and_reset(&Rig::new(2));
}

#[test]
fn blob_checkpoints_are_shown_and_reset_once_nobody_owns_them() {
    let (rig, _storage) = Rig::with_blobs(2);
    show_and_reset(&rig);
}

/// Ten events in each of two partitions. An old consumer has read up to event 3 of the first.
fn with_legacy_checkpoints() -> (Rig, Storage) {
    let (rig, storage) = Rig::with_blobs(2);
    (0..2).for_each(|partition| rig.send(partition, 10));
    let read = json!({ "partitionId": "0", "offset": rig.hub.events(HUB, 0).unwrap()[3].offset, "sequenceNumber": 3 });
    let unread = json!({ "PartitionId": "1", "Offset": null, "SequenceNumber": 0 });
    storage.blobs_after_uploading(&json!([
        { "name": "$Default/0", "body": read.to_string() },
        { "name": "$Default/1", "body": unread.to_string() },
    ]));
    (rig, storage)
}

#[test]
fn legacy_checkpoints_are_imported_but_never_backwards_or_while_owned() {
    let (rig, _storage) = with_legacy_checkpoints();
    assert_says(&import(&rig).success().stderr, "of 1 partition");
    let process = rig.start();
    (0..2).for_each(|partition| rig.wait_for_archived(partition, 9));
    assert_says(&import(&rig).exited_with(1).stderr, "is owned by");
    process.terminate().success();
    assert_eq!([rig.archived(0), rig.archived(1)], [numbers(4..10), numbers(0..10)]);

    import(&rig).success();
    assert_eq!(rig.checkpoint(0), Some(9));
}

#[test]
fn legacy_checkpoints_of_an_earlier_hub_are_not_imported() {
    let (rig, _storage) = with_legacy_checkpoints();
    rig.hub.set_clock_skew(600);
    rig.hub.recreate_hub(HUB).unwrap();
    rig.send(0, 10);
    assert_says(&import(&rig).exited_with(1).stderr, "before hub 'readings' was created");
    assert_eq!(rig.checkpoint(0), None);
}
