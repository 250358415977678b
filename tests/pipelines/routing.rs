//! Records that go to several destinations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hubcap_testkit::eventually;
use hubcap_testkit::mock::{Mock, Reply};
use parking_lot::Mutex;

use crate::support::{Rig, numbers, parse_lines, sorted};

fn file(name: &str) -> String {
    format!("[destinations.{name}]\ntype = \"file\"\npath = \"{name}.jsonl\"\n")
}

#[test]
fn a_record_goes_once_to_each_destination_that_wants_it() {
    let rig = Rig::new(1);
    let routes = r#"
        routes = [{ when = "id >= 2", to = "high" }, { when = "id % 2 === 1", to = ["odd", "high"] }]
        otherwise = "rest""#;
    rig.configure("", &format!("{routes}\n{}", ["high", "odd", "rest"].map(file).concat()));
    rig.append_ids(0..4);
    rig.run_to_end();
    let ids = |name| numbers(&rig.project.json_lines(name), "/body/id");
    assert_eq!(
        [ids("high.jsonl"), ids("odd.jsonl"), ids("rest.jsonl")],
        [vec![1, 2, 3], vec![1, 3], vec![0]]
    );
}

#[test]
fn the_checkpoint_waits_for_a_destination_that_is_down() {
    let (is_down, taken) = (Arc::new(AtomicBool::new(false)), Arc::new(Mutex::new(Vec::new())));
    let (switch, store) = (is_down.clone(), taken.clone());
    let server = Mock::http(move |request| {
        if switch.load(Ordering::SeqCst) {
            return Reply::new(503, "");
        }
        store.lock().extend(numbers(&parse_lines(&request.body), "/body/id"));
        Reply::new(204, "")
    });
    let rig = Rig::new(2);
    let web = format!("[destinations.web]\ntype = \"http\"\nurl = \"{}\"", server.url());
    rig.configure("", &format!("to = [\"archive\", \"web\"]\n{}{web}", file("archive")));
    rig.append_ids(0..100);
    let run = rig.project.spawn(&["run"]);
    eventually("the first checkpoints", || (rig.checkpoints() == [49, 49]).then_some(()));

    is_down.store(true, Ordering::SeqCst);
    rig.append_ids(100..200);
    let archived = || sorted(numbers(&rig.project.json_lines("archive.jsonl"), "/body/id"));
    eventually("the file to get ahead", || (archived().len() == 200).then_some(()));
    let so_far = server.requests().len();
    eventually("more attempts", || (server.requests().len() >= so_far + 4).then_some(()));
    assert_eq!((rig.checkpoints(), taken.lock().len()), (vec![49, 49], 100));

    is_down.store(false, Ordering::SeqCst);
    eventually("the last checkpoints", || (rig.checkpoints() == [99, 99]).then_some(()));
    run.terminate().success();
    assert_eq!(archived(), Vec::from_iter(0..200));
    assert_eq!(sorted(taken.lock().clone()), archived());
}

#[cfg(not(feature = "iceberg"))]
#[test]
fn a_build_without_iceberg_says_how_to_get_it() {
    let rig = Rig::simple("", "type = \"iceberg\"\nwarehouse = \"lake\"\ntable = \"plant.readings\"");
    assert!(rig.project.run(&["run", "--until-end"]).exited_with(2).stderr.contains("--features iceberg"));
}
