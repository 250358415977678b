//! TLS, WebSockets, proxies and custom endpoints.

use hubcap_testkit::entra::Entra;
use hubcap_testkit::mock::{Mock, Reply};
use hubcap_testkit::{Project, Proxy};
use serde_json::{Value, json};

use crate::support::{Hub, NAMESPACE, TOKEN, column, consume, merged, project_for};

const NO_BLOBS: &str =
    r#"<EnumerationResults ContainerName="checkpoints"><Blobs></Blobs></EnumerationResults>"#;
const PROXY_PASSWORD: &str = "p@ss:of/the-proxy";

/// A project for the hub under `host`, over TLS.
fn over_tls(hub: &Hub, host: &str, more: &str) -> Project {
    let connection_string = hub.tls_connection_string().replace(&format!("127.0.0.1:{}", hub.port()), host);
    let project = project_for(&connection_string, &format!("ca_file = 'ca.pem'\n{more}"));
    project.write("ca.pem", hub.ca_pem());
    project
}

fn loopback(port: u16) -> String {
    format!("127.0.0.1:{port}")
}

/// Sends an event of many frames to an empty hub, and reads it back.
#[track_caller]
fn assert_round_trip(project: &Project) {
    let body = "reading ".repeat(100_000) + "end";
    project.run_with_input(&["send", "--log-level", "trace"], &body).success().hides(&["the-proxy"]);
    assert!(column(&consume(project, &[]), "body") == json!([body]));
}

/// How many connections there were: `[all, TLS, WebSocket]`.
fn connections(hub: &Hub) -> [u64; 3] {
    let counters = hub.counters();
    [counters.connections, counters.tls_connections, counters.websocket_connections]
}

#[test]
fn tls_trusts_the_ca_file() {
    let hub = Hub::start(1);
    assert_round_trip(&over_tls(&hub, &loopback(hub.port()), ""));
    assert_eq!(connections(&hub), [2, 2, 0]);
}

#[test]
fn only_the_emulator_flag_drops_tls_and_a_stranger_gets_no_token() {
    let hub = Hub::start(1);
    let untrusting = project_for(&hub.tls_connection_string(), "");
    untrusting.run(&["send", "x"]).exited_with(1).says(&["certificate", "ca_file"]);

    let proxy = Proxy::start();
    proxy.map("other.invalid:5671", hub.port());
    let misnamed = over_tls(&hub, "other.invalid", &format!("proxy = '{}'", proxy.url()));
    misnamed.run(&["send", "x"]).exited_with(1).says(&["certificate", "other.invalid"]);
    assert_eq!(hub.counters().put_tokens, 0);
}

#[test]
fn an_unusable_ca_file_is_named() {
    let hub = Hub::start(1);
    for name in ["absent.pem", "hubcap.toml"] {
        let project = project_for(&hub.tls_connection_string(), &format!("ca_file = '{name}'"));
        project.run(&["send", "x"]).exited_with(2).says(&["ca_file", name]);
        project.run(&["validate"]).exited_with(2).says(&["hubcap.toml:3", "ca_file", name]);
        project.run(&["validate", "--no-secrets"]).success();
    }
}

#[test]
fn websockets_work_with_and_without_tls() {
    let (plain, secure) = (Hub::start(1), Hub::start(1));
    assert_round_trip(&plain.project("transport = 'websocket'"));
    assert_round_trip(&over_tls(&secure, &loopback(secure.port()), "transport = 'websocket'"));
    assert_eq!([connections(&plain), connections(&secure)], [[2, 0, 2], [2, 2, 2]]);
}

#[test]
fn a_custom_endpoint_takes_the_socket_in_place_of_the_namespace() {
    for transport in ["tcp", "websocket"] {
        let hub = Hub::start(1);
        let keys = format!("transport = '{transport}'\ncustom_endpoint = 'sb://{}'", loopback(hub.port()));
        assert_round_trip(&over_tls(&hub, NAMESPACE, &keys));
    }
}

#[test]
fn a_proxy_carries_amqp_to_the_usual_port_of_each_transport() {
    for (transport, port) in [("tcp", 5671), ("websocket", 443)] {
        let (hub, proxy) = (Hub::start(1), Proxy::with_basic_auth("ops", PROXY_PASSWORD));
        let target = format!("{NAMESPACE}:{port}");
        proxy.map(&target, hub.port());
        let address = proxy.url().replace("//", "//ops:p%40ss%3Aof%2Fthe-proxy@");
        assert_round_trip(&over_tls(
            &hub,
            NAMESPACE,
            &format!("transport = '{transport}'\nproxy = '{address}'"),
        ));
        assert_eq!(Vec::from_iter(proxy.requests().iter().map(|request| &request.target)), [&target; 2]);
    }
}

#[test]
fn a_proxy_that_refuses_is_named_and_its_password_is_not() {
    let (hub, proxy) = (Hub::start(1), Proxy::with_basic_auth("ops", PROXY_PASSWORD));
    let project = hub.project(&format!("proxy = '{}'", proxy.url().replace("//", "//ops:hunter2@")));
    let output = project.run(&["partitions", "--log-level", "trace"]);
    output.exited_with(1).says(&["proxy", "407"]).hides(&["hunter2"]);
    assert_eq!(hub.counters().connections, 0);
}

#[test]
fn sign_in_arm_and_blob_requests_use_the_proxy_too() {
    let (hub, entra, proxy) = (Hub::start(1), Entra::start(), Proxy::start());
    entra.tokens().set_text(TOKEN);
    let arm = Mock::https(|_| Reply::json(200, &json!({ "value": [{ "name": "audit" }] })));
    let blobs = Mock::https(|_| Reply::new(200, NO_BLOBS));
    let keys = json!({
        "proxy": proxy.url(),
        "management": { "subscription_id": "s", "resource_group": "r", "endpoint": arm.url() },
        "checkpoint": { "store": "blob", "container": "checkpoints", "endpoint": format!("{}/account", blobs.url()) },
    });
    let project = hub.entra_project(&entra, &merged(&entra.settings(), &keys));
    project.write("ca.pem", project.read("ca.pem") + &arm.ca_pem() + &blobs.ca_pem());
    let pipeline = json!({
        "functions": { "read": { "type": "consume" } },
        "pipelines": { "all": { "source": "read", "to": "out" } },
        "destinations": { "out": { "type": "stdout" } },
    });
    let config: Value = serde_json::from_str(&project.read("hubcap.json")).unwrap();
    project.write("hubcap.json", merged(&config, &pipeline).to_string());

    for command in [&["consumer-groups"][..], &["checkpoints", "show"]] {
        project
            .run(&[command, &["--log-level", "trace"]].concat())
            .success()
            .hides(&[TOKEN, "client~secret"]);
    }
    let tunnels: Vec<_> = proxy.requests().into_iter().map(|request| request.target).collect();
    for port in [hub.port(), entra.port(), arm.port(), blobs.port()] {
        assert!(tunnels.contains(&loopback(port)), "{port} is not among {tunnels:?}");
    }
    assert_eq!(blobs.requests()[0].header("authorization"), format!("Bearer {TOKEN}"));
}

#[test]
fn a_connection_strings_transport_type_is_honoured() {
    let hub = Hub::start(1);
    let string = format!("{};TransportType=AmqpWebSockets", hub.connection_string());
    assert_round_trip(&project_for(&string, ""));
    assert_eq!(connections(&hub), [2, 0, 2]);
    for command in ["validate", "partitions"] {
        let conflict = project_for(&string, "transport = 'tcp'").run(&[command]).exited_with(2).stderr;
        assert!(conflict.contains("TransportType"), "{conflict}");
    }
}

#[test]
fn a_connection_string_that_asks_for_what_it_cannot_give_is_refused() {
    let hub = Hub::start(1);
    for (part, advice) in
        [("Authentication=Managed Identity", "`auth`"), ("TransportType=NetMessaging", "AmqpWebSockets")]
    {
        let refusal = project_for(&format!("{};{part}", hub.connection_string()), "")
            .run(&["partitions"])
            .exited_with(2)
            .stderr;
        assert!(refusal.contains(advice), "{refusal}");
    }
}
