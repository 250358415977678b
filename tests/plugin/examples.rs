//! The programs in `host/host/examples`, which `cargo test --workspace` builds.

use std::path::Path;

use hubcap_testkit::peers::repository;
use hubcap_testkit::{Output, Project};
use serde_json::json;

use crate::assert_says;
use crate::command::Plant;

fn example(name: &str) -> Project {
    let binary = Path::new(env!("CARGO_BIN_EXE_hubcap")).with_file_name("examples").join(name);
    assert!(binary.exists(), "{name} is not built: run `cargo build -p hubcap-host --examples`");
    Project::new(binary)
}

/// Gives `folder` the configuration and the policy that the guide to embedding shows.
fn follow_guide(project: &Project, folder: &str, plant: &Plant) {
    let guide = std::fs::read_to_string(repository().join("docs/embedding.md")).unwrap();
    for name in ["hubcap.toml", "policy.toml"] {
        let block = guide.split_once(&format!("```toml\n# {name}\n")).unwrap().1.split_once("```").unwrap().0;
        project.write(&format!("{folder}/{name}"), block.replace("127.0.0.1:5672", &plant.address()));
    }
}

fn against(plant: &Plant, name: &str) -> Project {
    let project = example(name).env("EVENTHUB_CONNECTION_STRING", plant.emulator.connection_string());
    follow_guide(&project, ".", plant);
    project
}

#[test]
fn embed_reads_back_what_it_sent_and_goes_on_from_its_checkpoint() {
    let plant = Plant::start("");
    let project = against(&plant, "embed");
    for sequence_number in 0..2 {
        let record = project.run(&[]).success().json();
        assert_eq!(record["body"], json!({ "machineId": "pump-1", "temperature": 62.5 }));
        assert_eq!(record["sequenceNumber"], sequence_number);
    }
}

#[test]
fn own_linker_sends_an_event() {
    let plant = Plant::start("");
    assert_eq!(against(&plant, "own_linker").run(&[]).success().stdout, "sent 1\n");
    assert_eq!(plant.emulator.all_events("readings").unwrap()[0].key.as_deref(), Some("pump-1"));
}

#[test]
fn tenants_run_side_by_side_and_a_refused_one_stops_no_other() {
    let plant = Plant::start("");
    plant.append_numbers(0..30);
    let (project, tenants) = (against(&plant, "tenants"), ["a", "refused", "b"]);
    tenants.iter().for_each(|folder| follow_guide(&project, folder, &plant));
    project.write("refused/policy.toml", "");
    let Output { stdout, stderr, .. } = project.run(&tenants).success();
    assert_says(stdout, &["a: 30 records", "b: 30 records"]);
    assert_says(stderr, &["refused: ", "refused by policy"]);
}

#[test]
fn two_hundred_tenants_fit_in_one_process() {
    let figures = example("bench_tenants").run(&[]).success().json();
    assert_eq!((&figures["readers"], &figures["records"]), (&json!(200), &json!(20_000)), "{figures}");
    assert!(figures["loadedMbEach"].as_f64().unwrap() < 3.0, "{figures}");
}

#[test]
fn five_hundred_swaps_under_load_lose_and_repeat_nothing_open_no_link_and_leave_memory_level() {
    // With no deadline, because it is many steps and each is as slow as the machine.
    let project = example("bench_swap");
    let output = project.command(&[]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let figures: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();

    assert!(figures["swaps"] == 500 && figures["sent"].as_u64().unwrap() > 1000, "{figures}");
    for count in ["lost", "repeated", "linksOpened"] {
        assert_eq!(figures[count], 0, "{figures}");
    }
    // One instance left behind by each swap would be hundreds of each.
    for (measure, slack) in [("residentMb", 32.0), ("mappings", 150.0), ("descriptors", 4.0)] {
        let [before, after] = ["before", "after"].map(|when| figures[when][measure].as_f64().unwrap());
        assert!(after <= before + slack, "{figures}");
    }
}
