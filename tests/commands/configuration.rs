//! Finding and checking the configuration, and keeping its secrets out of every message.

use hubcap_testkit::Output;
use serde_json::json;

use crate::support::{HUB, Hub, project, project_for};

/// For checks that connect to nothing.
const OFFLINE: &str =
    "Endpoint=sb://plant.invalid;SharedAccessKeyName=a;SharedAccessKey=hunter2;EntityPath=readings";

fn refusal(name: &str, text: &str) -> Output {
    let project = project();
    project.write(name, text);
    let output = project.run(&["validate", "--config", name, "--log-level", "trace"]).exited_with(2);
    assert_eq!(output.stdout, "");
    output.hides(&["hunter2"])
}

/// The line of each problem, once each is known to have a fix.
#[track_caller]
fn problem_lines(name: &str, output: &Output) -> Vec<usize> {
    let prefix = format!("{name}:");
    let places = output.stderr.split(&prefix).skip(1);
    let line = |problem: &str| {
        assert!(problem.contains("\n  fix: "), "{problem}");
        problem.split(':').next().unwrap().parse().unwrap()
    };
    places.map(line).collect()
}

#[test]
fn global_flags_go_before_or_after_the_command() {
    let (first, second) = (Hub::start(1), Hub::start(1));
    let project = project();
    let connection =
        |hub: &Hub| json!({ "connection_string": hub.namespace_connection_string(), "event_hub": "other" });
    let config = json!({ "connections": { "first": connection(&first), "second": connection(&second) } });
    project.write("etc/two.json", config.to_string());
    project.write("policy.toml", format!("hosts = ['127.0.0.1:{}']", second.port()));
    let flags =
        ["--config", "etc/two.json", "--connection", "second", "--event-hub", HUB, "--state-dir", "state"];

    project.run(&[&flags[..], &["send", "before"]].concat()).success();
    project.run(&[&["send", "after"], &flags[..]].concat()).success();
    project.run(&[&flags[..2], &["send", "around"], &flags[2..]].concat()).success();
    assert_eq!(second.bodies(), ["before", "after", "around"]);

    project
        .run(&[&flags[..2], &["send", "x"]].concat())
        .exited_with(2)
        .says(&["--connection", "first, second"]);
    let guarded = project.run(&[&["--policy", "policy.toml", "validate"], &flags[..]].concat());
    guarded.exited_with(2).says(&[&format!("127.0.0.1:{}", first.port()), "hosts"]);
    assert_eq!(first.counters().connections, 0);
}

#[test]
fn the_variable_and_a_hub_name_are_enough_without_a_file() {
    let hub = Hub::start(1);
    let project = project().env("EVENTHUB_CONNECTION_STRING", hub.namespace_connection_string());
    project.run(&["send", "x"]).exited_with(2).says(&["--event-hub"]);
    project.run(&["send", "x", "--event-hub", HUB]).success();
    project.run(&["send", "x", "--config", "absent.toml"]).exited_with(2).says(&["absent.toml"]);
    assert_eq!(hub.bodies(), ["x"]);
}

#[test]
fn a_hub_that_conflicts_with_entity_path_is_an_error_that_names_both() {
    project_for(OFFLINE, "event_hub = 'READINGS'").run(&["validate"]).success();
    let output = project_for(OFFLINE, "event_hub = 'orders'").run(&["validate"]).exited_with(2);
    output.says(&["hubcap.toml:3", "`orders`", "`readings`"]).hides(&["hunter2"]);
}

#[test]
fn a_secret_comes_from_a_variable_or_a_file_beside_the_configuration() {
    let hub = Hub::start(1);
    let project = project().env("PLANT_HUB", hub.connection_string());
    project.write("etc/key.txt", format!("\u{feff}{}\r\n", hub.connection_string()));
    for secret in ["{ env = 'PLANT_HUB' }", "{ file = 'key.txt' }"] {
        project.write(
            "etc/hubcap.toml",
            format!("\u{feff}[connections.plant]\r\nconnection_string = {secret}\r\n"),
        );
        project.run(&["send", "x", "--config", "etc/hubcap.toml"]).success();
    }
    assert_eq!(hub.stored().len(), 2);
}

#[test]
fn validate_wants_secrets_to_be_set_unless_told_otherwise() {
    let project = project().config("[connections.plant]\nconnection_string = { env = 'PLANT_HUB' }");
    project.run(&["validate"]).exited_with(2).says(&["hubcap.toml:2", "PLANT_HUB is not set"]);
    project.run(&["validate", "--no-secrets"]).success();
}

#[test]
fn validate_lists_every_problem_with_its_line_and_a_fix() {
    let text = format!(
        r#"[connections.plant]
connection_string = "{OFFLINE}"
consumer_grop = "audit"
retry.limit = 101
checkpoint.interval_secs = "often"

[functions.send]
type = "send_event"
payload = '{{"a": ((a)'
partition_key = "k"
partition_id = 1

[functions.read]
type = "consume"
filter = "a >"

[destinations.archive]
type = "fille"

[pipelines.all]
source = "reed"
to = ["archive"]
"#
    );
    let output = refusal("plant.toml", &text).says(&["`consumer_group`", "0 to 100", "`file`", "`read`"]);
    assert_eq!(problem_lines("plant.toml", &output), [3, 4, 5, 9, 11, 15, 18, 21]);
}

#[test]
fn a_json_configuration_gets_lines_too_and_may_name_its_schema() {
    let connection = json!({ "connection_string": OFFLINE, "transport": "udp", "retry": { "limt": 1 } });
    let config = json!({ "$schema": "schema.json", "connections": { "plant": connection } });
    let text = format!("{config:#}");
    let line_of = |key: &str| text.lines().position(|line| line.contains(key)).unwrap() + 1;
    let output = refusal("plant.json", &text).says(&["websocket", "`limit`"]);
    assert_eq!(problem_lines("plant.json", &output), [line_of("udp"), line_of("limt")]);
}

#[test]
fn a_syntax_error_names_what_cannot_be_seen() {
    refusal("a.toml", "[connections.plant]\nname\u{a0}= 'a'").says(&["a.toml:2", "no-break"]);
    refusal("a.toml", "name = “a”").says(&["a.toml:1", "curly"]);
    let commented = refusal("a.json", "// The plant\n{\n\"connections\": {}\n}").says(&["comments"]);
    assert_eq!(problem_lines("a.json", &commented), [1]);
}

#[test]
fn validate_refuses_what_no_command_could_use() {
    refusal("a.toml", "").says(&["no connections"]);
    let addresses = "authority_host = 'http://login.invalid'\nmanagement.endpoint = 'http://arm.invalid'";
    let output = project_for(OFFLINE, addresses).run(&["validate"]).exited_with(2).says(&["https"]);
    assert_eq!(problem_lines("hubcap.toml", &output), [3, 4]);
}

#[test]
fn a_repeated_key_is_refused_in_both_syntaxes() {
    let toml = format!("[connections.plant]\nconnection_string = '{OFFLINE}'\nname = 'a'\nname = 'b'");
    assert_eq!(problem_lines("a.toml", &refusal("a.toml", &toml).says(&["duplicate"])), [4]);
    let json = format!(
        "{{\"connections\": {{\"plant\": {{\n\"connection_string\": \"{OFFLINE}\",\n\"name\": \"a\",\n\"name\": \"b\"}}}}}}"
    );
    assert_eq!(problem_lines("a.json", &refusal("a.json", &json).says(&["duplicate"])), [4]);
}

#[test]
fn a_secret_is_not_shown_however_it_is_miswritten() {
    let slips = [
        format!("conection_string = '{OFFLINE}'"),
        format!("connection_string = {OFFLINE}"),
        format!("connection_string = \"{OFFLINE}"),
        format!("connection_string = \"\\q{OFFLINE}\""),
        format!("connection_string = ['{OFFLINE}']"),
        format!("connection_string = {{ text = '{OFFLINE}' }}"),
        format!("connection_string = {{ env = '{OFFLINE}' }}"),
        format!("connection_string = {{ file = '{OFFLINE}' }}"),
        format!("auth = '{OFFLINE}'"),
        format!("event_hub = '{OFFLINE}'"),
        format!("client_certificate = '{}'", "hunter2A".repeat(300)),
        OFFLINE.to_owned(),
        "connection_string = 'hunter2'".to_owned(),
        "client_secrit = 'hunter2'".to_owned(),
        "proxy = 'user:hunter2@proxy.invalid'".to_owned(),
    ];
    for slip in slips {
        refusal("a.toml", &format!("[connections.plant]\n{slip}\n")).says(&["a.toml:2"]);
    }
    refusal("a.json", &format!("{{\n\"connections\": \"{OFFLINE}\" oops}}")).says(&["a.json:2"]);
}

#[test]
fn a_connection_string_given_to_a_flag_is_refused_and_not_shown() {
    for flag in ["--connection", "--config", "--event-hub"] {
        let output = project_for(OFFLINE, "").run(&["validate", flag, OFFLINE]).exited_with(2);
        output.says(&[flag, "EVENTHUB_CONNECTION_STRING"]).hides(&["hunter2"]);
    }
}

#[test]
fn a_configuration_past_a_stated_limit_is_refused_by_name() {
    refusal("a.toml", &"# padding\n".repeat(110_000)).says(&["1 MiB"]);
    let deep = format!("{}{}", "[".repeat(5000), "]".repeat(5000));
    refusal("a.json", &format!("{{\"connections\": {deep}}}")).says(&["128"]);
    refusal("a.toml", &format!("connections = {deep}")).says(&["a.toml:1"]);
}

#[test]
fn an_emulator_may_have_a_container_style_host_name() {
    let in_compose = "Endpoint=sb://eventhubs_emulator:5673;SharedAccessKeyName=a;SharedAccessKey=b;\
                      UseDevelopmentEmulator=true;EntityPath=readings";
    let project = project_for(in_compose, "");
    project.write("policy.toml", "");
    project.run(&["validate"]).success();
    project.run(&["validate", "--policy", "policy.toml"]).exited_with(2).says(&["eventhubs_emulator:5673"]);
}
