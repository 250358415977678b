//! What the first release stored opens whole. `tests/fixtures/version-1` says how that state was made.

use std::fs;
use std::path::{Path, PathBuf};

use hubcap_emulator::Emulator;
use hubcap_testkit::{Azurite, Output, peers};
use serde_json::json;

use super::{Lake, forget_checkpoints};
use crate::support::{Rig, numbers, sorted};

fn fixture(name: &str) -> PathBuf {
    peers::repository().join("tests/fixtures/version-1").join(name)
}

fn copy_all(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match entry.path().is_dir() {
            true => copy_all(&entry.path(), &to.join(entry.file_name())),
            false => drop(fs::copy(entry.path(), to.join(entry.file_name())).unwrap()),
        }
    }
}

/// The project as it was left, with a hub that has the same four events and two more.
fn restored(azurite: &Azurite) -> Rig {
    let created_at = fs::read_to_string(fixture("hub-created-at.txt")).unwrap().trim().parse().unwrap();
    let rig =
        Rig::on(Emulator::builder().created_at(created_at), 1).env("STORAGE", &azurite.connection_string());
    copy_all(&fixture("project"), &rig.project.path(""));
    fs::rename(rig.project.path("state"), rig.project.path(".hubcap")).unwrap();
    rig.append(fs::read_to_string(fixture("events.txt")).unwrap().lines());
    rig.append_ids(4..6);
    rig
}

fn ids_in(rig: &Rig, file: &str) -> Vec<usize> {
    sorted(numbers(&rig.project.json_lines(file), "/body/id"))
}

fn edit(rig: &Rig, from: &str, to: &str) {
    rig.project.write("hubcap.toml", rig.project.read("hubcap.toml").replace(from, to));
}

fn run_files(rig: &Rig, config: &str) -> Output {
    rig.project.run(&["run", "files", "--until-end", "--config", config, "--state-dir", ".hubcap"])
}

#[test]
fn checkpoints_dead_letters_and_a_table_open_whole() {
    let azurite = Azurite::start();
    let rig = restored(&azurite);
    let (mut lake, connection_string) = (Lake::of(&rig), azurite.connection_string());
    lake.ask("upload", json!({ "connection_string": connection_string, "path": fixture("blobs.json") }));
    let mut table_ids = || {
        lake.ask("download", json!({ "connection_string": connection_string }));
        lake.ids()
    };
    assert_eq!((rig.checkpoints(), table_ids()), (vec![3, 3], vec![0, 2, 3]));
    let letters = rig.dead_letters();
    assert!(letters.len() == 2 && letters.iter().all(|letter| letter["body"] == "{'id':1}"), "{letters:?}");

    rig.run_to_end();
    edit(&rig, "decode = \"json\"", "decode = \"json\"\nrepair_json = true");
    rig.project.run(&["dead-letters", "replay"]).success();
    assert_eq!([ids_in(&rig, "files.jsonl"), ids_in(&rig, "blobs.jsonl")], [[1, 4, 5], [1, 4, 5]]);

    // The table's own positions still keep the old events out.
    forget_checkpoints(&rig);
    edit(&rig, "latest", "earliest");
    rig.run_to_end();
    assert_eq!(table_ids(), Vec::from_iter(0..6));
}

#[test]
fn file_checkpoints_follow_their_configuration_but_go_to_no_other() {
    let rig = restored(&Azurite::start());
    edit(&rig, "[\"files_copy\", \"table\"]", "\"files_copy\"");
    edit(&rig, "files.jsonl", rig.project.path("files.jsonl").to_str().unwrap());
    let config = rig.project.read("hubcap.toml");
    rig.project.write("trial.toml", &config);
    run_files(&rig, "trial.toml").success();
    assert!(ids_in(&rig, "files.jsonl").is_empty());

    fs::remove_file(rig.project.path("hubcap.toml")).unwrap();
    rig.project.write("v2/hubcap.toml", &config);
    std::os::unix::fs::symlink("v2", rig.project.path("current")).unwrap();
    let list = ["dead-letters", "list", "files", "--config", "current/hubcap.toml", "--state-dir", ".hubcap"];
    assert_eq!(rig.project.run(&list).success().json_lines().len(), 1);
    run_files(&rig, "current/hubcap.toml").success();
    assert_eq!(ids_in(&rig, "files.jsonl"), [4, 5]);
}

#[test]
fn file_checkpoints_are_not_skipped_by_a_rename() {
    let rig = restored(&Azurite::start());
    edit(&rig, "[\"files_copy\", \"table\"]", "\"files_copy\"");
    edit(&rig, "pipelines.files", "pipelines.archive");
    let run = || rig.project.run(&["run", "archive", "--until-end"]);
    assert!(run().exited_with(1).stderr.contains("checkpoints move files archive"));
    rig.project.run(&["checkpoints", "move", "files", "archive"]).success();
    run().success();
    assert_eq!(ids_in(&rig, "files.jsonl"), [4, 5]);
}
