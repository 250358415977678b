//! The console, in Chromium.

use std::time::Duration;

use hubcap_testkit::{Process, peers};
use serde_json::{Value, json};

use crate::support::{HUB, Site};

const HTML: &str = "<img src=x onerror=alert(1)><script>alert(2)</script><i>hot</i>";

#[test]
fn an_operator_watches_captures_previews_and_rolls_back() {
    let site = Site::to_file("receive.watchdog_secs = 0.5");
    site.append(0, HTML);
    site.hub.set_stalled(HUB, 2, true).unwrap();
    site.append(2, "{}");
    let (_run, server) = site.listen();
    let digest = || site.project.run(&["status", "--json"]).success().json()["componentDigest"].clone();
    let first = digest();
    // The same bytes as the demo's second build, so that the two share one compilation.
    let original = match std::env::var_os("HUBCAP_COMPONENT") {
        Some(path) => std::fs::read(path).unwrap(),
        None => hubcap_host::Host::EMBEDDED_CONNECTOR.to_vec(),
    };
    site.project.write("next.wasm", [original.as_slice(), b"\x00\x05\x04demo"].concat());
    site.project.run(&["swap", "next.wasm"]).success();
    assert_ne!(digest(), first);

    let screenshots = concat!(env!("CARGO_TARGET_TMPDIR"), "/console");
    let mut browser = Process::spawn(peers::node("console.js").args([&server.link, screenshots]));
    for tick in 0.. {
        if !browser.is_running() {
            break;
        }
        (0..=tick / 20 % 5)
            .for_each(|_| site.append(tick % 2, &json!({ "temperature": 30, "note": HTML }).to_string()));
        std::thread::sleep(Duration::from_millis(40));
    }
    let seen = browser.wait().success().json();

    let text = |key: &str| seen[key].as_str().unwrap();
    assert_eq!(seen["chart"].as_array().unwrap().len(), 3);
    assert_eq!(serde_json::from_str::<Value>(text("captured")).unwrap()["body"]["note"], HTML);
    assert_eq!(text("deadLetter"), HTML);
    assert_eq!((&seen["injected"], &seen["errors"]), (&json!(0), &json!([])));
    assert_eq!(seen["dialogs"], json!(["Go back to the previous version?"]));
    assert_eq!(text("preview"), r#"{"machineId": "pump \"7\"", "temperature": 62.5}"#);
    assert!(text("refusal").contains("temperature"));
    assert_eq!((text("stalled"), text("health")), ("2", "Not healthy"));
    assert_ne!(seen["logged"], 0);
    assert_eq!(seen["origins"], json!([format!("http://{}", server.address)]));
    assert!(!text("address").contains(server.token()));
    assert_eq!(seen["overflow"], 0);
    assert!(first.as_str().unwrap().starts_with(text("running")));
    assert_eq!(digest(), first);
}
