//! A policy at work. The crate `hubcap-config` tests each grant offline.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use hubcap_host::net::{Lookup, Resolver};
use hubcap_host::{Error, HubcapCtx, Policy};
use hubcap_testkit::Proxy;
use hubcap_testkit::entra::AppService;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::assert_says;
use crate::command::{CONNECTION, Plant, archiving};
use crate::library::{HOST, Site, ask};

const UNDER_POLICY: [&str; 4] = ["run", "--until-end", "--policy", "policy.toml"];

/// Every name leads to this machine, where only the test's own servers are asked for.
pub struct Loopback;

impl Loopback {
    pub fn resolver() -> Arc<dyn Resolver> {
        Arc::new(Self)
    }
}

impl Resolver for Loopback {
    fn resolve(&self, _: &str) -> Lookup {
        Box::pin(async { Ok(vec![Ipv4Addr::LOCALHOST.into()]) })
    }
}

#[tokio::test]
async fn both_ways_into_the_library_deny_by_default() {
    let site = Site::start().await;
    let loaded = HOST.load(site.config(""), Policy::default()).await.err();
    let linked = HubcapCtx::builder(site.config(""), Policy::default()).build().err();
    for refused in [loaded, linked] {
        let Some(Error::Config(problems)) = refused else { panic!("{refused:?}") };
        assert_says(problems, &[&format!("hosts = [\"127.0.0.1:{}\"]", site.emulator.port())]);
    }
}

#[tokio::test]
async fn a_wildcard_that_resolves_to_this_machine_is_refused_before_any_socket() {
    let site = Site::start().await;
    let mut config = site.config("");
    let secret = site.emulator.namespace_connection_string().replace("127.0.0.1", "a.hubs.test");
    for label in ["readings", "other"] {
        config.set(&["connections", label, "connection_string"], json!(secret));
    }
    let ask_under = async |granted: &str| {
        let policy = Policy::parse(&format!("hosts = ['{granted}']")).unwrap();
        ask(&HOST.connector(config.clone(), policy).resolver(Loopback::resolver()).load().await.unwrap())
            .await
    };
    let Err(Error::Denied(refusal)) = ask_under("*.hubs.test").await else { panic!("it was not denied") };
    assert_says(refusal, &["private address 127.0.0.1", r#"hosts = ["a.hubs.test"]"#]);
    assert_eq!(site.emulator.counters().connections, 0);
    assert_eq!(ask_under("a.hubs.test").await.unwrap()["partitionCount"], 1);
}

#[test]
fn validate_lists_refusals_offline_and_their_lines_make_the_pipeline_run() {
    let plant = Plant::start(&archiving(""));
    plant.append_numbers(0..3);
    plant.write("policy.toml", "");
    for command in [&["validate", "--policy", "policy.toml"][..], &UNDER_POLICY] {
        let stderr = plant.run(command).exited_with(2).stderr;
        assert_says(
            stderr,
            &["hubcap.toml:2", "[secrets.EVENTHUB_CONNECTION_STRING]", "hubcap.toml:5", "write_dirs = ["],
        );
    }
    plant.write_policy("");
    plant.run(&["validate", "--policy", "policy.toml"]).success();
    assert_eq!((plant.emulator.counters().connections, plant.path("out").exists()), (0, false));

    plant.run(&UNDER_POLICY).success();
    assert_eq!(plant.archived(3).len(), 3);
}

#[test]
fn a_granted_variable_cannot_be_sent_to_another_granted_host() {
    let server = Mock::http(|_| Reply::new(200, ""));
    let hook = "type = 'http'\nheaders.x-key = { env = 'EVENTHUB_CONNECTION_STRING' }";
    let plant = Plant::start(&archiving(&format!("[destinations.hook]\n{hook}\nurl = '{}'", server.url())));
    let secret = format!("secrets.EVENTHUB_CONNECTION_STRING.hosts = ['{}']", plant.address());
    plant.write("policy.toml", format!("hosts = ['127.0.0.1']\nwrite_dirs = ['out']\n{secret}"));
    let stderr = plant.run(&UNDER_POLICY).exited_with(2).stderr;
    assert_says(&stderr, &["headers.x-key", &format!("may not be sent to 127.0.0.1:{}", server.port())]);
    assert!(!stderr.contains(&plant.emulator.key()) && server.requests().is_empty());
}

#[test]
fn a_destination_that_redirects_does_not_take_its_secret_elsewhere() {
    let elsewhere = Mock::http(|_| Reply::new(200, ""));
    let location = elsewhere.url().to_owned();
    let server = Mock::http(move |_| Reply::new(307, "").header("location", &location));
    for destination in [
        "type = 'http'\nheaders.authorization = 'Splunk t'",
        "type = 'splunk_hec'\ngzip = false\ntoken = 't'",
    ] {
        let config = archiving(&format!("[destinations.web]\n{destination}\nurl = '{}'", server.url()));
        let plant = Plant::start(&config.replace("['archive']", "['web']"));
        plant.append_numbers(0..1);
        assert_says(
            plant.run(&["run", "--until-end"]).exited_with(1).stderr,
            &["redirects are not followed"],
        );
    }
    assert!(server.requests().iter().all(|request| request.header("authorization") == "Splunk t"));
    assert!(elsewhere.requests().is_empty());
}

#[test]
fn a_proxy_is_used_only_once_it_is_granted() {
    let proxy = Proxy::start();
    let plant = Plant::start(&format!("{CONNECTION}\ntransport = 'websocket'\nproxy = '{}'", proxy.url()));
    let partitions = || plant.run(&["partitions", "--policy", "policy.toml"]);
    plant.write_policy("");
    assert_says(partitions().exited_with(2).stderr, &[&format!("hosts = [\"127.0.0.1:{}\"]", proxy.port())]);
    assert!(proxy.requests().is_empty());

    plant.write(
        "policy.toml",
        "hosts = ['127.0.0.1']\nsecrets.EVENTHUB_CONNECTION_STRING.hosts = ['127.0.0.1']",
    );
    partitions().success();
    assert_eq!(proxy.requests()[0].target, plant.address());
}

#[test]
fn the_machines_identity_is_not_even_asked_for_until_its_host_is_granted() {
    let identity = AppService::start();
    identity.tokens().set_text("machine-token");
    let plant = identity
        .environment()
        .iter()
        .fold(Plant::start(""), |plant, (name, value)| plant.with_env(name, value));
    plant.emulator.accept_jwt("machine-token", Duration::from_secs(3600));
    plant.write("ca/ca.pem", plant.emulator.ca_pem());
    let address = plant.address();
    plant.write(
        "hubcap.toml",
        format!(
            "[connections.plant]
            auth = 'managed_identity'
            namespace_host = 'plant.test'
            custom_endpoint = 'sb://{address}'
            event_hub = 'readings'
            ca_file = 'ca/ca.pem'"
        ),
    );
    let partitions = || plant.run(&["partitions", "--policy", "policy.toml"]);
    let line = format!("identity_hosts = [\"{address}\"]");
    plant.write_policy("");
    assert_says(partitions().exited_with(2).stderr, &[&line, "read_dirs = ["]);
    assert!(identity.requests().is_empty());

    plant.write_policy(&format!("{line}\nread_dirs = ['ca']"));
    partitions().success();
}

#[test]
fn a_link_out_of_a_granted_folder_is_not_written_through() {
    let plant = Plant::start(&archiving(""));
    plant.append_numbers(0..1);
    plant.write_policy("");
    plant.write("out/other", "");
    std::os::unix::fs::symlink(plant.write("private", "untouched"), plant.path("out/readings.jsonl"))
        .unwrap();
    assert_says(plant.run(&UNDER_POLICY).exited_with(2).stderr, &["refused by policy"]);
    assert_eq!(plant.read("private"), "untouched");
}
