//! `hubcap swap` and `hubcap rollback`, against a running `hubcap run`.

use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{PATIENCE, Signal, eventually};
use parking_lot::Mutex;
use serde_json::Value;

use crate::assert_says;
use crate::command::{PARTITIONS, Plant, archiving, sorted_numbers};
use crate::guests::{CHAOS, second_build, unusable};
use crate::library::is_by_chaos;

fn sha256(bytes: &[u8]) -> String {
    let digest = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes);
    digest.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

fn running_name(plant: &Plant) -> Value {
    plant.status()["versions"]["current"]["name"].clone()
}

/// Does `work` at up to 1,000 events a second, and returns how many were sent.
fn under_load(plant: &Plant, work: impl FnOnce() + Send) -> usize {
    std::thread::scope(|scope| {
        let (working, mut sent) = (scope.spawn(work), 0);
        while !working.is_finished() {
            plant.append_numbers(sent..sent + 10);
            sent += 10;
            std::thread::sleep(Duration::from_millis(10));
        }
        working.join().unwrap();
        sent
    })
}

#[test]
fn good_and_bad_swaps_under_load_lose_and_repeat_nothing() {
    let (chaos, plant) = (&*CHAOS, Plant::start(&archiving("options.chaos = 'trap'")));
    plant.write("v2.wasm", second_build());
    // Compiled now, so that the load does not pile up meanwhile.
    plant.run(&["inspect", "v2.wasm"]).success();
    let run = plant.start_run(&[]);
    let (owner, v2) = (plant.status()["pipelines"][0]["ownerId"].clone(), sha256(&second_build()));

    let sent = under_load(&plant, || {
        plant.archived(1);
        assert_says(plant.run(&["swap", "v2.wasm"]).success().stderr, &["now runs", &v2]);
        let trapping = (std::fs::read(chaos).unwrap(), "told to trap");
        for (bytes, reason) in unusable().into_iter().chain([trapping]) {
            plant.write("bad.wasm", bytes);
            assert_says(
                plant.run(&["swap", "bad.wasm"]).exited_with(2).stderr,
                &[reason, "Still running", &v2],
            );
        }
        assert_says(
            plant.run(&["swap", "missing.wasm"]).exited_with(2).stderr,
            &["missing.wasm", "cannot be read"],
        );
    });

    plant.archived(sent);
    let status = plant.status();
    assert_eq!((&status["componentDigest"], &status["pipelines"][0]["ownerId"]), (&v2.into(), &owner));
    run.terminate().success();
    assert_eq!(sorted_numbers(&plant.archived(sent)), Vec::from_iter(0..sent));
    assert_eq!(plant.emulator.counters().attaches, PARTITIONS as u64);
    assert!(plant.dead_letters().is_empty());
}

#[test]
fn a_version_that_traps_on_its_first_event_is_rolled_back_for_good() {
    let plant = Plant::start(&archiving("options.chaos = 'trap'"));
    let run = plant.start_run(&[]);
    let first = plant.status()["componentDigest"].clone();
    // With no recent events, nothing can show the fault beforehand.
    plant.run(&["swap", &CHAOS, "--auto-rollback"]).success();
    assert_eq!(running_name(&plant), "chaos");

    plant.append_numbers(0..200);
    assert_eq!(sorted_numbers(&plant.archived(200)), Vec::from_iter(0..200));
    assert_says(run.wait_for_stderr("the one before it runs again"), &["told to trap"]);
    assert_says(plant.run(&["status"]).success().stdout, &["rolled back by itself", "told to trap"]);
    run.terminate().success();
    assert!(plant.dead_letters().is_empty());

    let _run = plant.start_run(&[]);
    assert_eq!(plant.status()["componentDigest"], first);
}

#[test]
fn a_swap_rolls_back_only_if_asked_to() {
    let plant = Plant::start(&archiving(""));
    let _run = plant.start_run(&[]);
    plant.run(&["swap", &CHAOS]).success();
    plant.append("!reject");
    plant.append(r#"{"n":1}"#);
    assert!(is_by_chaos(&plant.archived(1)[0]));
    eventually("the dead letter", || plant.dead_letters().pop());
    assert_eq!(running_name(&plant), "chaos");
}

#[test]
fn a_request_to_try_again_is_no_reason_to_roll_back() {
    let plant = Plant::start(&archiving(""));
    let run = plant.start_run(&[]);
    plant.run(&["swap", &CHAOS, "--auto-rollback"]).success();
    plant.append("!retry");
    run.wait_for_stderr("told to retry; trying again");
    assert_eq!((running_name(&plant), plant.archived(0)), ("chaos".into(), Vec::new()));
}

#[test]
fn a_restart_keeps_the_swapped_version_and_the_way_back() {
    let plant = Plant::start(&archiving(""));
    let mut run = plant.start_run(&[]);
    let first = plant.status()["componentDigest"].clone();
    assert_says(plant.run(&["rollback"]).exited_with(2).stderr, &["no earlier version"]);
    let copy = plant.write("next.wasm", std::fs::read(&*CHAOS).unwrap());
    plant.run(&["swap", "next.wasm"]).success();
    std::fs::remove_file(copy).unwrap();
    run.signal(Signal::KILL);
    run.wait();

    let run = plant.start_run(&[]);
    plant.append_numbers(0..1);
    assert!(is_by_chaos(&plant.archived(1)[0]));
    plant.run(&["rollback"]).success();
    plant.append_numbers(1..2);
    assert!(!is_by_chaos(&plant.archived(2)[1]));
    run.terminate().success();

    let _run = plant.start_run(&[]);
    assert_eq!(plant.status()["componentDigest"], first);
}

#[test]
fn a_kept_component_that_was_changed_is_not_run() {
    let plant = Plant::start(&archiving(""));
    let run = plant.start_run(&[]);
    plant.run(&["swap", &CHAOS]).success();
    let digest = plant.status()["componentDigest"].as_str().unwrap().to_owned();
    run.terminate().success();
    plant.write(&format!(".hubcap/components/{digest}.wasm"), hubcap_host::Host::EMBEDDED_CONNECTOR);
    assert_says(
        plant.run(&["run", "--until-end"]).exited_with(1).stderr,
        &["its content has changed", "remove"],
    );
}

#[test]
fn a_dry_run_shows_the_difference_and_changes_nothing() {
    let plant = Plant::start(&archiving(""));
    plant.append_numbers(0..1);
    let run = plant.start_run(&[]);
    plant.archived(1);
    let output = plant.run(&["swap", &CHAOS, "--dry-run"]).success();
    let lines: Vec<_> = output.stdout.lines().collect();
    assert_eq!(lines[0], "@ readings partition 0 event 0");
    assert_eq!(lines[1], format!("- archive: {}", plant.read("out/readings.jsonl").trim_end()));
    let marked =
        lines[1].replacen('-', "+", 1).replace(r#""properties":{}"#, r#""properties":{"by":"chaos"}"#);
    assert_eq!(lines[2..], [marked]);
    assert_says(output.stderr, &["1 recent events: 1 differ"]);

    plant.append("!reject");
    plant.archived(2);
    let output = plant.run(&["swap", &CHAOS, "--dry-run"]).exited_with(2);
    assert_says(output.stdout, &["+ dead letter: told to reject"]);
    assert_ne!(running_name(&plant), "chaos");
    run.terminate().success();
    assert_eq!((plant.archived(2).len(), plant.dead_letters().len()), (2, 0));
}

#[test]
fn a_dry_run_sends_nothing() {
    let forward = "[functions.forward]\ntype = 'send_event'\nconnection = 'plant'\npayload = 'forwarded'";
    let config = archiving(&format!("options.chaos = 'send plant'\n{forward}")).replace(
        "to = ['archive']",
        "to = ['archive']\nallow_loop = true\nroutes = [{ when = 'false', to = 'forward' }]",
    );
    let plant = Plant::start(&config);
    plant.append_numbers(0..1);
    let run = plant.start_run(&[]);
    plant.archived(1);
    assert_says(plant.run(&["swap", &CHAOS, "--dry-run"]).success().stdout, &["+ plant: smuggled"]);
    run.terminate().success();
    assert_eq!(plant.emulator.counters().send_transfers, 0);
}

#[test]
fn the_control_socket_is_the_owners_alone_and_goes_with_the_process() {
    let plant = Plant::start(&archiving(""));
    let sockets = || {
        let entries = std::fs::read_dir(plant.path(".hubcap")).unwrap();
        let found = entries.map(|entry| entry.unwrap().metadata().unwrap());
        Vec::from_iter(
            found.filter(|it| it.file_type().is_socket()).map(|it| it.permissions().mode() & 0o777),
        )
    };
    let run = plant.start_run(&[]);
    assert_eq!(sockets(), [0o600]);
    run.terminate().success();
    assert!(sockets().is_empty());
    assert_says(plant.run(&["swap", &CHAOS]).exited_with(1).stderr, &["no `hubcap run` is using"]);
}

#[test]
fn a_swap_does_not_checkpoint_what_a_destination_still_holds() {
    let (release, released) = mpsc::channel::<()>();
    let (released, is_first) = (Mutex::new(released), AtomicBool::new(true));
    let server = Mock::http(move |_| {
        if is_first.swap(false, Ordering::SeqCst) {
            let _ = released.lock().recv_timeout(PATIENCE);
        }
        Reply::new(200, "")
    });
    let hook = format!("type = 'http'\nformat = 'envelope'\nbatch = 'lines'\nurl = '{}'", server.url());
    let config = archiving("[runtime]\ndrain_timeout_secs = 1").replace("path = 'out/readings.jsonl'", "");
    let plant = Plant::start(&config.replace("type = 'file'", &hook));
    (0..5).for_each(|n| plant.append(format!(r#"{{"n":{n}}}"#)));
    let run = plant.start_run(&[]);
    eventually("the request that is held", || server.requests().pop());

    plant.run(&["swap", &CHAOS]).success();
    plant.append(r#"{"n":5}"#);
    let events_in = || plant.status()["pipelines"][0]["totals"]["eventsIn"].clone();
    eventually("the new version to read", || (events_in() == 6).then_some(()));
    assert_says(run.terminate().stderr, &["the drain timed out"]);
    drop(release);

    plant.run(&["run", "--until-end"]).success();
    let bodies: String = server.requests().into_iter().map(|request| request.body).collect();
    let records: Vec<Value> = bodies.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        sorted_numbers(&Vec::from_iter(records.into_iter().filter(is_by_chaos))),
        Vec::from_iter(0..6)
    );
}
