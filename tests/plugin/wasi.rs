//! What a component finds through WASI: an empty world, and HTTP to the granted hosts.

use std::net::{Ipv4Addr, TcpListener};

use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::assert_says;
use crate::library::{Site, ask, chaos};
use crate::policy::Loopback;

#[tokio::test]
async fn there_are_no_variables_files_sockets_or_names() {
    let site = Site::start().await;
    let nothing =
        json!({ "variables": 0, "arguments": 0, "folders": 0, "tcp": false, "udp": false, "names": false });
    assert_eq!(ask(&site.chaotic("look-around", "").await).await.unwrap(), nothing);
}

#[tokio::test]
async fn http_goes_only_to_component_http() {
    let (site, server) = (Site::start().await, Mock::http(|_| Reply::new(204, "")));
    let (address, hub) =
        (format!("127.0.0.1:{}", server.port()), format!("127.0.0.1:{}", site.emulator.port()));
    let policy = format!("component_http = ['{address}']");
    for (target, policy) in [(&address, ""), (&hub, &policy)] {
        let connector = site.chaotic(&format!("fetch {target}"), policy).await;
        assert_says(ask(&connector).await.unwrap(), &["HttpRequestDenied"]);
    }
    assert_eq!((server.requests().len(), site.emulator.counters().connections), (0, 0));
    assert_eq!(ask(&site.chaotic(&format!("fetch {address}"), &policy).await).await.unwrap(), "204");
}

#[tokio::test]
async fn a_redirect_is_handed_to_the_component_and_not_followed() {
    let (site, elsewhere) = (Site::start().await, Mock::http(|_| Reply::new(204, "")));
    let location = elsewhere.url().to_owned();
    let server = Mock::http(move |_| Reply::new(307, "").header("location", &location));
    let address = format!("127.0.0.1:{}", server.port());
    let connector =
        site.chaotic(&format!("fetch {address}"), &format!("component_http = ['{address}']")).await;
    assert_eq!(ask(&connector).await.unwrap(), "307");
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_wildcard_in_component_http_does_not_reach_this_machine() {
    let (site, server) = (Site::start().await, Mock::http(|_| Reply::new(204, "")));
    let order = format!("fetch a.lookup.test:{}", server.port());
    for (granted, answer, requests) in
        [("*.lookup.test", "DestinationIpProhibited", 0), ("a.lookup.test", "204", 1)]
    {
        let builder = site.builder(site.config(&order), &format!("component_http = ['{granted}']"));
        let connector = builder.resolver(Loopback::resolver()).component(chaos().await).load().await.unwrap();
        assert_says(ask(&connector).await.unwrap(), &[answer]);
        assert_eq!(server.requests().len(), requests);
    }
}

#[tokio::test]
async fn a_guest_that_reads_a_silent_socket_is_stopped_each_time() {
    let (site, silent) = (Site::start().await, TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap());
    let address = silent.local_addr().unwrap();
    let policy = format!("component_http = ['{address}']\nlimits.wait_timeout_ms = 300");
    let connector = site.chaotic(&format!("fetch {address}"), &policy).await;
    for _ in 0..2 {
        assert_says(ask(&connector).await.unwrap_err(), &["waiting time limit (wait_timeout_ms = 300)"]);
    }
}

#[tokio::test]
async fn many_short_waits_are_not_running_time() {
    let site = Site::start().await;
    let connector =
        site.chaotic("naps 100", "[limits]\ncall_timeout_ms = 500\nwait_timeout_ms = 120000").await;
    assert!(ask(&connector).await.unwrap().is_null());
}
