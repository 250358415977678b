//! Sending while the hub or the network misbehaves, and errors that no retry can mend.

use std::time::Duration;

use hubcap_emulator::{Emulator, Refusal, Rights, SendFate};
use hubcap_testkit::Flow;
use hubcap_testkit::{Relay, closed_port, eventually};
use serde_json::json;

use crate::support::{HOUR, HUB, Hub, column, consume, counts, failures, lines, project_for};

const NUMBERED: &str = r#"
[functions.numbered]
type = "send_event"
payload = "((n)) ((padding))"
partition_key = "((key))"
message_id = "id-((n))"
parameters.padding.default = ""
parameters.key.default = "pump-1"
"#;
const CALL: [&str; 4] = ["call", "numbered", "--input", "-"];
const EVERY_WAY: [&[&str]; 3] = [&["send", "x"], &["consume", "--until-end"], &["partitions"]];

fn ten_calls() -> String {
    lines((0..10).map(|n| json!({ "n": n })))
}

fn busy() -> SendFate {
    SendFate::Reject(Refusal::new("com.microsoft:server-busy", "Please wait 0 seconds and try again."))
}

#[test]
fn a_lost_answer_is_an_unknown_outcome_and_not_a_rejection() {
    let hub = Hub::start(1);
    hub.script_sends([SendFate::StoreThenCut]);
    let project = hub.project(&format!("retry.limit = 0\n{NUMBERED}"));
    let output = project.run_with_input(&CALL, ten_calls()).exited_with(1).says(&["outcome unknown"]);
    assert_eq!(counts(&output), [0, 0, 10, 0]);
    assert_eq!(failures(&output), json!([{ "line": 1, "lastLine": 10, "outcome": "unknown" }]));
    assert_eq!(hub.stored().len(), 10);
}

#[test]
fn a_retry_after_a_lost_answer_keeps_message_ids_and_warns_of_repeats() {
    let hub = Hub::start(1);
    let relay = Relay::start(hub.port());
    let project = hub.project(&format!("custom_endpoint = 'sb://127.0.0.1:{}'\n{NUMBERED}", relay.port()));
    let mut sender = project.spawn(&CALL);
    hub.script_sends([SendFate::StoreSilently]);
    sender.write(ten_calls());
    eventually("the batch to be stored", || (hub.stored().len() == 10).then_some(()));
    relay.cut();

    assert_eq!(counts(&sender.wait().success().says(&["twice"])), [10, 0, 0, 10]);
    let ids: Vec<_> = (0..20).map(|n| format!("id-{}", n % 10)).collect();
    assert_eq!(column(&consume(&project, &[]), "messageId"), json!(ids));
}

#[test]
fn only_an_accepted_outcome_counts_as_sent() {
    let hub = Hub::start(1);
    let project = hub.project("retry.limit = 1");
    for fate in [SendFate::Release, busy()] {
        hub.script_sends([fate.clone(), fate]);
        assert_eq!(counts(&project.run(&["send", "x"]).exited_with(1)), [0, 1, 0, 0]);
    }
    assert_eq!((hub.counters().send_transfers, hub.stored().len()), (4, 0));
}

#[test]
fn after_a_lasting_failure_the_report_matches_the_hub_line_for_line() {
    let hub = Hub::start_with(Emulator::builder().max_message_size(4096), 1);
    let disabled = Refusal::new("com.microsoft:entity-disabled", "The hub is disabled.");
    hub.script_sends([SendFate::Accept, SendFate::Accept, SendFate::Reject(disabled)]);
    let project = hub.project("");
    let output = project.run_with_input(&["send", "--partition-key", "k"], lines(1..=2000));
    let output = output.exited_with(1).says(&["disabled"]);

    let sent = hub.stored().len() as u64;
    let read = output.json()["linesRead"].as_u64().unwrap_or(2000);
    assert!(sent > 0);
    assert_eq!(lines(hub.bodies()), lines(1..=sent));
    assert_eq!(counts(&output), [sent, read - sent, 0, 0]);
    assert_eq!(failures(&output), json!([{ "line": sent + 1, "lastLine": read, "outcome": "not_sent" }]));
}

#[test]
fn each_key_keeps_its_order_through_every_kind_of_retry() {
    let builder = Emulator::builder().max_message_size(4096).ack_delay(Duration::from_millis(2));
    let hub = Hub::start_with(builder, 4);
    let troubles = [
        busy(),
        SendFate::Release,
        SendFate::Cut,
        SendFate::Detach(Refusal::transfer_limit_exceeded()),
        SendFate::StoreThenCut,
        SendFate::Reject(Refusal::internal_error()),
    ];
    hub.script_sends(
        troubles.into_iter().flat_map(|trouble| [vec![SendFate::Accept; 4], vec![trouble]].concat()),
    );
    let call = |n: usize| json!({ "n": n, "key": format!("pump-{}", n % 3), "padding": "x".repeat(100) });
    let project = hub.project(&format!("retry.limit = 20\n{NUMBERED}"));
    let output = project.run_with_input(&CALL, lines((0..1500).map(call))).success();

    let [sent, not_sent, unknown, resent] = counts(&output);
    assert_eq!([sent, not_sent, unknown], [1500, 0, 0]);
    assert!((1501..=1500 + resent).contains(&(hub.stored().len() as u64)));
    let mut next = [0, 1, 2];
    for body in hub.bodies() {
        let n: usize = body.split(' ').next().unwrap().parse().unwrap();
        assert!(n <= next[n % 3], "{n} overtook {}", next[n % 3]);
        next[n % 3] = next[n % 3].max(n + 3);
    }
    assert_eq!(next, [1500, 1501, 1502]);
}

#[test]
fn a_sender_waits_out_throttling_and_withheld_credit() {
    let hub = Hub::start(1);
    let project = hub.project("");
    hub.script_sends([busy(), busy()]);
    let mut sender = project.spawn(&["send", "--partition-key", "k"]);
    sender.write("1\n");
    eventually("the throttled line", || (hub.stored().len() == 1).then_some(()));

    hub.set_withhold_credit(true);
    sender.write("2\n3\n");
    std::thread::sleep(Duration::from_millis(500));
    hub.set_withhold_credit(false);
    assert_eq!(counts(&sender.wait().success()), [3, 0, 0, 0]);
    assert_eq!((hub.bodies().concat(), hub.counters().rejected_sends), ("123".into(), 2));
}

#[test]
fn each_line_goes_once_after_the_hub_drops_an_idle_link_and_then_the_connection() {
    let hub = Hub::start(1);
    let project = hub.project("");
    let mut sender = project.spawn(&["send"]);
    let mut send = |count: usize| {
        sender.write(format!("{count}\n"));
        eventually("the line to arrive", || (hub.stored().len() == count).then_some(()));
    };
    send(1);
    hub.set_idle_limits(Duration::from_millis(100), HOUR);
    std::thread::sleep(Duration::from_millis(1500));
    hub.set_idle_limits(HOUR, HOUR);
    send(2);
    assert_eq!((hub.counters().connections, hub.counters().attaches), (1, 2));

    hub.set_idle_limits(Duration::from_millis(100), Duration::from_millis(100));
    eventually("the idle connection to close", || (hub.counters().open_connections == 0).then_some(()));
    hub.set_idle_limits(HOUR, HOUR);
    send(3);
    assert_eq!(counts(&sender.wait().success()), [3, 0, 0, 0]);
    assert_eq!(hub.bodies(), ["1", "2", "3"]);
}

#[test]
fn the_hubs_counters_may_wrap() {
    let hub = Hub::start_with(Emulator::builder().first_counter(u32::MAX - 20).max_message_size(1024), 1);
    let project = hub.project("receive.prefetch = 50");
    project.run_with_input(&["send", "--partition-id", "0"], lines(0..5000)).success();
    assert!(hub.counters().send_transfers > 20);
    assert_eq!(column(&consume(&project, &[]), "body"), json!(Vec::from_iter(0..5000)));
    assert_eq!(hub.counters().connections, 2);
}

#[test]
fn a_wrong_key_hub_or_address_is_named_at_once_and_the_key_is_not() {
    let hub = Hub::start(1);
    let (good, key) = (hub.connection_string(), hub.key());
    let nowhere = format!("127.0.0.1:{}", closed_port());
    let cases = [
        (good.replace(&key, "wrong-key-of-the-tests"), "check the key"),
        (good.replace(HUB, "absent"), "hub 'absent' was not found"),
        (good.replace(&format!("127.0.0.1:{}", hub.port()), &nowhere), &nowhere),
    ];
    for (connection_string, cause) in cases {
        // Were it retried, a wait this long would outlast the test.
        let project =
            project_for(&connection_string, "retry.initial_interval_ms = 600000\nretry.limit = 100");
        for arguments in EVERY_WAY {
            let output = project.run(&[arguments, &["--log-level", "trace"]].concat());
            output.exited_with(1).says(&[cause]).hides(&[&key, "wrong-key", "sig="]);
        }
    }
}

#[test]
fn a_host_that_never_answers_is_given_up_on() {
    let hub = Hub::start(1);
    let relay = Relay::start(hub.port());
    relay.set_flow(Flow::BlackHole);
    let project = hub.project(&format!(
        "custom_endpoint = 'sb://127.0.0.1:{}'\nreconnect.timeout_ms = 1000",
        relay.port()
    ));
    assert_eq!(counts(&project.run(&["send", "x"]).exited_with(1).says(&["did not answer"])), [0, 1, 0, 0]);
    assert_eq!(relay.connections(), 1);
}

#[test]
fn an_unknown_partition_or_group_is_named() {
    let hub = Hub::start(2);
    let project = hub.project("");
    let output = project.run_with_input(&["send", "--partition-id", "9"], "a\nb\n");
    assert_eq!(counts(&output.exited_with(1).says(&["no partition '9'"])), [0, 2, 0, 0]);
    project.run(&["consume", "--partition-id", "9"]).exited_with(1).says(&["no partition '9'"]);
    project.run(&["consume", "--group", "absent"]).exited_with(1).says(&["consumer group 'absent'"]);
}

#[test]
fn a_key_without_the_right_is_told_which_it_lacks() {
    let builder = Emulator::builder().key("listen", "one", Rights::Listen).key("send", "two", Rights::Send);
    let hub = Hub::start_with(builder, 1);
    let with = |name, key| {
        project_for(&hub.connection_string().replace(Emulator::KEY_NAME, name).replace(&hub.key(), key), "")
    };
    with("listen", "one").run(&["send", "x"]).exited_with(1).says(&["Send"]);
    with("send", "two").run(&["send", "x"]).success();
    with("send", "two").run(&["consume", "--until-end"]).exited_with(1).says(&["Listen"]);
    assert_eq!(consume(&with("listen", "one"), &[]).len(), 1);
}
