//! Whose checkpoints are whose, and how they are stored.

use hubcap_host::Source;
use hubcap_host::store::{Access, Checkpoint};
use serde_json::json;

use crate::gate::Gate;
use crate::rig::{HUB, RUNTIME, Rig, assert_says, numbers, wait_until};

#[test]
fn the_file_store_is_locked_until_its_process_ends_in_any_way() {
    let rig = Rig::new(1);
    let first = rig.start();
    let refusal = rig.project.run(&["run"]).exited_with(1).stderr;
    assert_says(&refusal, &format!("process {} is using the checkpoints", first.id()));

    drop(first);
    assert_eq!(rig.shown("owner"), json!([null]));
    rig.send(0, 5);
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), numbers(0..5));
}

#[test]
fn two_configuration_files_do_not_share_file_checkpoints() {
    let rig = Rig::new(1);
    rig.send(0, 5);
    rig.project.write("trial.toml", rig.project.read("hubcap.toml").replace("out.jsonl", "trial.jsonl"));
    rig.project.run(&["run", "--until-end", "--config", "trial.toml"]).success();
    assert_eq!((rig.written_to("trial.jsonl", 0), rig.checkpoint(0)), (numbers(0..5), None));

    // One file is one file, however its path is spelled.
    rig.run_to_end().success();
    let spelled_otherwise = rig.project.path(".hubcap/../hubcap.toml");
    rig.project.run(&["run", "--until-end", "--config", spelled_otherwise.to_str().unwrap()]).success();
    assert_eq!(rig.archived(0), numbers(0..5));
}

#[test]
fn the_memory_store_starts_afresh_each_run() {
    let rig = Rig::new(1);
    rig.connection("checkpoint.store", "memory").send(0, 2);
    rig.run_to_end().success();
    rig.run_to_end().success();
    assert_eq!(rig.archived(0), [0, 1, 0, 1]);
}

#[test]
fn two_pipelines_on_one_set_of_blob_checkpoints_are_refused() {
    let (rig, _storage) = Rig::with_blobs(1);
    rig.set("functions.other.type", "consume")
        .set("functions.other.consumer_group", "$DEFAULT")
        .set("pipelines.other.source", "other")
        .set("pipelines.other.to", ["archive"]);
    for command in ["validate", "run"] {
        assert_says(&rig.project.run(&[command]).exited_with(2).stderr, "share one set of checkpoints");
    }
    rig.set("functions.other.consumer_group", "analytics").project.run(&["validate"]).success();
}

#[test]
fn blobs_have_microsofts_layout_whatever_the_case_of_the_group() {
    let (rig, storage) = Rig::with_blobs(1);
    for group in ["$Default", "$default"] {
        rig.send(0, 5);
        rig.connection("consumer_group", group).run_to_end().success();
    }
    assert_eq!(rig.archived(0), numbers(0..10));

    let (blobs, path) = (storage.blobs(), "127.0.0.1/readings/$default");
    let names = [format!("{path}/checkpoint/0"), format!("{path}/ownership/0")];
    assert!(blobs.as_object().unwrap().keys().eq(&names), "{blobs}");
    assert_eq!(blobs[&names[0]]["sequencenumber"], "9");
    assert_eq!(blobs[&names[0]]["offset"], rig.hub.events(HUB, 0).unwrap()[9].offset);
}

#[test]
fn checkpoints_under_a_mixed_case_path_are_adopted_or_kept_in_place() {
    let (rig, storage) = Rig::with_blobs(1);
    rig.send(0, 10);
    let theirs = "127.0.0.1/readings/$Default/checkpoint/0";
    let metadata = json!({ "sequencenumber": "3", "offset": rig.hub.events(HUB, 0).unwrap()[3].offset });
    storage.blobs_after_uploading(&json!([{ "name": theirs, "metadata": metadata }]));
    rig.connection("checkpoint.keep_case", true).run_to_end().success();
    assert_eq!(storage.count(|request| request.writes("$default")), 0);

    rig.send(0, 5);
    rig.connection("checkpoint.keep_case", false).run_to_end().success();
    assert_eq!(rig.archived(0), numbers(4..15));
    let blobs = storage.blobs();
    assert_eq!(blobs[theirs]["sequencenumber"], "9");
    assert_eq!(blobs[theirs.to_lowercase()]["sequencenumber"], "14");
}

#[test]
fn partial_checkpoints_of_other_processors_give_the_right_lag_and_start() {
    let (rig, storage) = Rig::with_blobs(4);
    (1..4).for_each(|partition| rig.send(partition, 21));
    let name = |partition: usize| format!("127.0.0.1/readings/$default/checkpoint/{partition}");
    storage.blobs_after_uploading(&json!([
        { "name": name(1), "metadata": { "sequencenumber": "25", "offset": "999999" } },
        { "name": name(2), "metadata": { "sequencenumber": "15" } },
        { "name": name(3), "metadata": { "offset": rig.hub.events(HUB, 3).unwrap()[17].offset } },
    ]));
    assert_eq!(rig.shown("lag"), json!([0, 0, 5, null]));

    rig.send(1, 10);
    rig.project.run(&["checkpoints", "reset", "--to", "latest", "--partition-id", "1"]).success();
    rig.run_to_end().success();
    assert_eq!(
        [rig.archived(1), rig.archived(2), rig.archived(3)],
        [vec![], numbers(16..21), numbers(18..21)]
    );
    assert_eq!(rig.shown("lag"), json!([0, 0, 0, 0]));
}

#[test]
fn a_checkpoint_that_someone_else_moved_on_is_never_rewound() {
    let (rig, _storage) = Rig::with_blobs(1);
    rig.connection("receive.max_batch_size", 1).send(0, 20);
    let instance = rig.instance(Gate::Shut);
    instance.wait_for_event(0, 19);
    instance.confirm(0);
    instance.wait_for_checkpoint(0, 0);

    let (connector, source) = (rig.connector(), Source::Pipeline("archive".into()));
    let store = RUNTIME.block_on(connector.store(&source, Access::Exclusive)).unwrap();
    let further = Checkpoint { sequence_number: Some(15), ..Checkpoint::default() };
    RUNTIME.block_on(store.advance("0", &further)).unwrap();
    instance.confirm(1);
    wait_until("a new start", || instance.seen(0).len() == 24);
    assert_eq!((&instance.seen(0)[20..], rig.checkpoint(0)), (&numbers(16..20)[..], Some(15)));
}
