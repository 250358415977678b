//! What the host guarantees on a connector that checks nothing.

use crate::assert_says;
use crate::command::{Plant, archiving};
use crate::guests::CHAOS;

#[test]
fn the_host_refuses_shared_checkpoints_loops_and_unknown_keys() {
    let blobs = "[connections.plant.checkpoint]\nstore = 'blob'\ncontainer = 'abc'\nconnection_string = 'UseDevelopmentStorage=true'";
    let second = "[pipelines.second]\nsource = 'readings'\nto = ['archive']";
    let back = "[destinations.back]\ntype = 'event_hub'\nconnection = 'plant'";
    let plant = Plant::start("");
    for (config, reason) in [
        (archiving(&format!("{blobs}\n{second}")), "share one set of checkpoints"),
        (archiving(back).replace("['archive']", "['back']"), "allow_loop"),
        (archiving("filtre = 'n > 1'"), "hubcap.toml:11: functions.readings.filtre: unknown key"),
    ] {
        plant.write("hubcap.toml", config);
        for command in ["validate", "run"] {
            assert_says(plant.run(&[command, "--component", &CHAOS]).exited_with(2).stderr, &[reason]);
        }
    }
}

#[test]
fn no_fault_of_a_connector_keeps_an_event_from_raw_to() {
    let config = archiving("[destinations.vault]\ntype = 'file'\npath = 'raw.jsonl'");
    let plant = Plant::start(&config.replace("to = ['archive']", "to = ['archive']\nraw_to = 'vault'"));
    let bodies = ["1", "!trap", "!reject", "!recurse", "2"];
    bodies.iter().for_each(|body| plant.append(body));
    plant.run(&["run", "--until-end", "--component", &CHAOS]).success();
    assert_eq!(
        Vec::from_iter(plant.json_lines("raw.jsonl").iter().map(|record| record["body"].clone())),
        bodies
    );
    assert_eq!((plant.archived(2).len(), plant.dead_letters().len()), (2, 3));

    plant.append("!write vault");
    assert_says(
        plant.run(&["run", "--until-end", "--component", &CHAOS]).exited_with(1).stderr,
        &["not granted"],
    );
    assert_eq!(plant.json_lines("raw.jsonl").len(), bodies.len());
}
