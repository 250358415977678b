//! A configuration that is moved or relinked, and a pipeline that is renamed.

use std::fs;

use hubcap_testkit::Output;

use crate::rig::{HUB, OUT, Rig, assert_says, numbers};

/// A pipeline from `latest`, with the same output wherever its configuration is.
fn from_latest(rig: &Rig) {
    rig.set("functions.all.start_position", "latest")
        .set("functions.all.decode", "json")
        .set("destinations.archive.path", rig.project.path(OUT));
}

fn copy_config(rig: &Rig, to: &str) {
    rig.project.write(to, rig.project.read("hubcap.toml"));
}

fn link_current(rig: &Rig, to: &str) {
    let _ = fs::remove_file(rig.project.path("current"));
    std::os::unix::fs::symlink(to, rig.project.path("current")).unwrap();
}

fn run_with(rig: &Rig, config: &str) -> Output {
    rig.project.run(&["run", "--until-end", "--config", config, "--state-dir", "state"])
}

fn rename(rig: &Rig) {
    rig.set("pipelines.archive.source", ()).set("pipelines.archive.to", ());
    rig.set("pipelines.vault.source", "all").set("pipelines.vault.to", ["archive"]);
}

/// Reads from event 0, makes a dead letter of event 1, and leaves event 2 unread.
fn run_and_fall_behind(rig: &Rig) {
    from_latest(rig);
    rig.run_to_end().success();
    rig.send(0, 1);
    rig.hub.append(HUB, 0, "{oops").unwrap();
    rig.run_to_end().success();
    rig.send(0, 1);
}

fn dead_letters(rig: &Rig) -> Output {
    rig.project.run(&["dead-letters", "list"]).success()
}

#[test]
fn a_relinked_or_moved_configuration_resumes() {
    let rig = Rig::new(1);
    from_latest(&rig);
    ["v1/hubcap.toml", "v2/hubcap.toml"].iter().for_each(|path| copy_config(&rig, path));
    link_current(&rig, "v1");
    let first = run_with(&rig, "current/hubcap.toml").success().stderr;

    rig.send(0, 1);
    link_current(&rig, "v2");
    assert_says(&run_with(&rig, "current/hubcap.toml").success().stderr, "starting after the checkpoint");
    assert_eq!(rig.archived(0), [0]);
    assert_says(&first, "starting from latest, because there is no checkpoint");

    // The earlier file still exists, and does not get the set back.
    rig.send(0, 1);
    run_with(&rig, "v1/hubcap.toml").success();
    assert_eq!(rig.archived(0), [0]);
    fs::remove_dir_all(rig.project.path("v1")).unwrap();
    run_with(&rig, "current/hubcap.toml").success();
    assert_eq!(rig.archived(0), [0, 1]);
}

#[test]
fn a_moved_configuration_resumes() {
    let rig = Rig::new(1);
    from_latest(&rig);
    run_with(&rig, "hubcap.toml").success();
    rig.send(0, 2);
    copy_config(&rig, "etc/plant.toml");
    fs::remove_file(rig.project.path("hubcap.toml")).unwrap();
    run_with(&rig, "etc/plant.toml").success();
    assert_eq!(rig.archived(0), numbers(0..2));
}

#[test]
fn a_link_that_led_to_the_working_folder_counts_too() {
    for is_from_a_shell in [true, false] {
        let rig = Rig::new(1);
        from_latest(&rig);
        for release in ["v1", "v2"] {
            copy_config(&rig, &format!("{release}/hubcap.toml"));
            link_current(&rig, release);
            let (current, state) = (rig.project.path("current"), rig.project.path("state"));
            let mut command =
                rig.project.command(&["run", "--until-end", "--state-dir", state.to_str().unwrap()]);
            command.current_dir(&current).envs(is_from_a_shell.then_some(("PWD", &current)));
            hubcap_testkit::Process::spawn(&mut command).wait().success();
            rig.send(0, 1);
        }
        assert_eq!(rig.archived(0), [0]);
    }
}

/// Two releases, and checkpoints that were made through a link to the first, with one event unread.
fn deployed() -> Rig {
    let rig = Rig::new(1);
    from_latest(&rig);
    ["v1/hubcap.toml", "v2/hubcap.toml"].iter().for_each(|path| copy_config(&rig, path));
    link_current(&rig, "v1");
    run_with(&rig, "current/hubcap.toml").success();
    rig.send(0, 1);
    rig
}

/// Makes the state what the first release would have written.
fn remove_owner_records(rig: &Rig) {
    for set in fs::read_dir(rig.project.path("state/checkpoints")).unwrap() {
        fs::remove_file(set.unwrap().path().join("owner.json")).unwrap();
    }
}

#[test]
fn a_run_by_the_real_path_leaves_the_set_with_its_link() {
    let rig = deployed();
    run_with(&rig, "v1/hubcap.toml").success();
    rig.send(0, 1);
    link_current(&rig, "v2");
    run_with(&rig, "current/hubcap.toml").success();
    assert_eq!(rig.archived(0), [0, 1]);
}

#[test]
fn a_link_does_not_resume_from_a_trial_of_its_new_file() {
    let rig = deployed();
    remove_owner_records(&rig);
    run_with(&rig, "v2/hubcap.toml").success();
    link_current(&rig, "v2");
    assert_says(&run_with(&rig, "current/hubcap.toml").exited_with(1).stderr, "would skip 1 events");
}

#[test]
fn a_configuration_whose_set_was_taken_for_a_moved_one_skips_nothing() {
    let rig = deployed();
    remove_owner_records(&rig);
    copy_config(&rig, "home/me/trial.toml");
    run_with(&rig, "home/me/trial.toml").success();
    rig.send(0, 1);
    assert_says(&run_with(&rig, "current/hubcap.toml").exited_with(1).stderr, "checkpoints move");
}

#[test]
fn the_checkpoints_of_a_deleted_trial_are_not_inherited() {
    let rig = Rig::new(1);
    rig.set("destinations.archive.path", "trial.jsonl").send(0, 2);
    copy_config(&rig, "trial.toml");
    run_with(&rig, "trial.toml").success();
    fs::remove_file(rig.project.path("trial.toml")).unwrap();
    rig.set("destinations.archive.path", OUT);
    run_with(&rig, "hubcap.toml").success();
    assert_eq!(rig.archived(0), [0, 1]);
}

#[test]
fn an_unclaimed_set_that_is_damaged_stops_a_first_start() {
    let rig = Rig::new(1);
    run_and_fall_behind(&rig);
    let set = fs::read_dir(rig.project.path(".hubcap/checkpoints")).unwrap().next().unwrap().unwrap();
    fs::write(set.path().join("partition-0.json"), "{").unwrap();
    rename(&rig);
    assert_says(&rig.run_to_end().exited_with(1).stderr, "partition-0.json");
}

#[test]
fn of_two_sets_that_could_be_its_own_a_pipeline_takes_neither() {
    let rig = Rig::new(1);
    from_latest(&rig);
    ["a.toml", "b.toml"].iter().for_each(|name| copy_config(&rig, name));
    for name in ["a.toml", "b.toml"] {
        run_with(&rig, name).success();
        rig.send(0, 1);
    }
    ["a.toml", "b.toml"].iter().for_each(|name| fs::remove_file(rig.project.path(name)).unwrap());
    let refusal = run_with(&rig, "hubcap.toml").exited_with(1).stderr;
    let folder = refusal.split("checkpoints move ").nth(1).unwrap().split(' ').next().unwrap();
    let move_from = |old| rig.project.run(&["checkpoints", "move", old, "archive", "--state-dir", "state"]);
    assert_says(&move_from("archive").exited_with(2).stderr, folder);
    move_from(folder).success();
    run_with(&rig, "hubcap.toml").success();
    assert_eq!(rig.archived(0).last(), Some(&1));
}

#[test]
fn a_renamed_pipeline_skips_nothing_until_it_is_told_what_to_do() {
    let rig = Rig::new(2);
    run_and_fall_behind(&rig);
    rename(&rig);
    for _ in 0..2 {
        let refusal = rig.run_to_end().exited_with(1).stderr;
        assert_says(&refusal, "`hubcap checkpoints move archive vault`");
        assert_says(&refusal, "`hubcap checkpoints reset vault --to latest`");
    }
    assert_says(&dead_letters(&rig).stderr, "checkpoints move archive vault");
    assert_says(
        &rig.project.run(&["checkpoints", "move", "archiv", "vault"]).exited_with(1).stderr,
        "it has archive-",
    );

    rig.project.run(&["checkpoints", "move", "archive", "vault"]).success();
    assert!(!rig.run_to_end().success().stderr.contains("checkpoints move"));
    assert_eq!((rig.archived(0), dead_letters(&rig).json_lines().len()), (vec![0, 2], 1));
}

#[test]
fn a_reset_lets_a_renamed_pipeline_skip_and_a_move_then_overwrites_nothing() {
    let rig = Rig::new(1);
    run_and_fall_behind(&rig);
    rename(&rig);
    rig.set("functions.all.start_position", "2200-01-01T00:00:00Z").run_to_end().exited_with(1);
    rig.project.run(&["checkpoints", "reset", "vault", "--to", "latest"]).success();
    rig.run_to_end().success();
    assert_says(
        &rig.project.run(&["checkpoints", "move", "archive", "vault"]).exited_with(1).stderr,
        "of its own",
    );
    assert_eq!((rig.archived(0), rig.checkpoint(0)), (vec![0], Some(2)));
}

#[test]
fn a_rename_does_not_hide_the_dead_letters_in_blobs() {
    let (rig, _storage) = Rig::with_blobs(1);
    run_and_fall_behind(&rig);
    rename(&rig);
    assert_says(&rig.run_to_end().success().stderr, "checkpoints move archive vault");
    assert_says(&dead_letters(&rig).stderr, "checkpoints move archive vault");
    rig.project.run(&["checkpoints", "move", "archive", "vault"]).success();
    let letters = dead_letters(&rig);
    assert_eq!((rig.archived(0), letters.json_lines().len(), letters.stderr.as_str()), (vec![0, 2], 1, ""));
}

#[test]
fn going_over_to_the_blob_store_skips_nothing() {
    let rig = Rig::new(1);
    run_and_fall_behind(&rig);
    let _storage = rig.use_blobs();
    assert_says(&rig.run_to_end().exited_with(1).stderr, "checkpoints move archive archive");
    rig.project.run(&["checkpoints", "move", "archive", "archive"]).success();
    rig.run_to_end().success();
    assert_eq!((rig.archived(0), dead_letters(&rig).json_lines().len()), (vec![0, 2], 1));
}
