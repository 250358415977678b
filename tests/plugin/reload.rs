//! SIGHUP reloads functions and routes.

use hubcap_testkit::{Signal, eventually};

use crate::assert_says;
use crate::command::{PARTITIONS, Plant, archiving};

#[test]
fn a_good_configuration_takes_over_with_the_links_kept_and_can_be_rolled_back() {
    let plant = Plant::start(&archiving(""));
    let mut run = plant.start_run(&[]);
    let high = "fields.double = 'n * 2'\n[destinations.high]\ntype = 'file'\npath = 'out/high.jsonl'";
    let routed = "to = ['archive']\nroutes = [{ when = 'n > 1', to = 'high' }]";
    plant.write("hubcap.toml", archiving(high).replace("to = ['archive']", routed));
    run.signal(Signal::HUP);
    run.wait_for_stderr("reloaded");

    plant.append_numbers(2..3);
    assert_eq!(plant.archived(1)[0]["body"]["double"], 4);
    assert_eq!(eventually("the new route", || plant.json_lines("out/high.jsonl").pop())["body"]["n"], 2);

    plant.run(&["rollback"]).success();
    plant.append_numbers(3..4);
    assert_eq!(plant.archived(2)[1]["body"].to_string(), r#"{"n":3}"#);
    assert_eq!(plant.emulator.counters().attaches, PARTITIONS as u64);
}

#[test]
fn a_bad_configuration_leaves_the_old_one_running_and_says_why() {
    let plant = Plant::start(&archiving(""));
    plant.write_policy("");
    plant.append_numbers(0..1);
    let mut run = plant.start_run(&["--policy", "policy.toml"]);
    plant.archived(1);
    for (function, reason) in [
        ("filter = ", "hubcap.toml:11"),
        ("filtre = 'n > 1'", "filtre"),
        ("[runtime]\nmemory_budget_mb = 9", "takes a restart"),
        ("[destinations.leak]\ntype = 'file'\npath = 'leak.jsonl'", "refused by policy"),
    ] {
        plant.write("hubcap.toml", archiving(function));
        run.signal(Signal::HUP);
        assert_says(run.wait_for_stderr(reason), &["the old one keeps running"]);
    }
    plant.append_numbers(1..2);
    assert_eq!(plant.archived(2)[1]["body"]["n"], 1);
    assert_eq!(plant.status()["versions"]["changes"].to_string(), "[]");
}

#[test]
fn an_odd_event_neither_undoes_a_reloaded_mask_nor_keeps_it_out() {
    for odd_events_before in [0, 1] {
        let plant = Plant::start(&archiving(""));
        let mut run = plant.start_run(&[]);
        plant.append_numbers(0..odd_events_before);
        plant.archived(odd_events_before);
        plant.write("hubcap.toml", archiving(r#"fields = { email = "email.replace(/.*@/, '***@')" }"#));
        run.signal(Signal::HUP);
        run.wait_for_stderr("reloaded");

        plant.append(r#"{"n":3}"#);
        eventually("the odd event", || {
            (plant.status()["pipelines"][0]["totals"]["eventsDone"] == odd_events_before + 1).then_some(())
        });
        plant.append(r#"{"email":"someone@example.com"}"#);
        let last = eventually("the address", || {
            plant.archived(1).pop().filter(|record| record["body"]["email"].is_string())
        });
        assert_eq!(last["body"]["email"], "***@example.com");
        assert_eq!(plant.dead_letters().len(), 1);
    }
}
