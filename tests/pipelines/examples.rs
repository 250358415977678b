//! The example pipelines, on their own samples. The Iceberg one is with the other tests of tables.

use hubcap_emulator::Emulator;
use hubcap_testkit::hec::Hec;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::{Value, json};

use crate::support::{Rig, numbers, parse_lines};

fn dry_run(rig: &Rig) -> Vec<Value> {
    rig.project.run(&["run", "--dry-run", "--input", "sample.jsonl"]).success().json_lines()
}

#[test]
fn azure_logs_reach_splunk_one_record_each_at_their_own_time() {
    let (hec, rig) = (Hec::start(), Rig::new(1).with_entity_path());
    let config = rig.example("azure-logs-to-splunk");
    assert_eq!(numbers(&dry_run(&rig), "/line"), [1, 1, 1, 1, 2, 3]);
    let rig = rig.env("HEC_TOKEN", Hec::TOKEN);
    assert!(config.contains("https://splunk.example.com:8088"));
    rig.project.write("hubcap.toml", config.replace("https://splunk.example.com:8088", hec.url()));
    rig.run_to_end();

    let (mut events, stored) = (hec.state().events.clone(), rig.stored("readings"));
    events.sort_by_key(|event| event["fields"]["sequenceNumber"].to_string());
    let times = Vec::from_iter(events.iter().map(|event| event["time"].as_f64().unwrap()));
    let enqueued = stored[0].enqueued_time as f64 / 1000.0;
    assert_eq!(times, [1_773_479_040.5, 1_773_479_100.0, 1_773_479_160.0, enqueued, 1_773_479_220.0]);
    let packed: Value = serde_json::from_slice(&stored[0].body).unwrap();
    for (record, event) in packed["records"].as_array().unwrap().iter().zip(&mut events) {
        event["event"].as_object_mut().unwrap().remove("_time");
        assert_eq!(event["event"], *record);
    }
    assert_eq!(
        [&events[0]["source"], &events[1]["source"]],
        ["/SUBSCRIPTIONS/0000/VAULTS/KEYS", "/SUBSCRIPTIONS/0000/SITES/SHOP"]
    );
    assert_eq!(events[4]["event"]["properties"], json!({"appName": "shop"}));
    assert_eq!(rig.checkpoints(), [2], "the empty array is passed too");
}

#[test]
fn readings_are_enriched_from_hub_to_hub() {
    let rig = Rig::new(1);
    rig.example("enrich-hub-to-hub");
    assert_eq!(dry_run(&rig)[0]["event"]["properties"], json!({"site": "chicago"}));
    rig.run_to_end();
    let sent = rig.stored("enriched").into_iter();
    let mut sent = Vec::from_iter(
        sent.map(|event| format!("{} {}", event.key.unwrap(), str::from_utf8(&event.body).unwrap())),
    );
    sent.sort();
    let expected = [
        r#"austin/fan-7 {"machineId":"austin/fan-7","temperature":35,"fahrenheit":95,"site":"austin"}"#,
        r#"chicago/pump-1 {"machineId":"chicago/pump-1","temperature":20.0,"fahrenheit":68,"site":"chicago"}"#,
    ];
    assert_eq!(sent, expected);
}

#[test]
fn alerts_are_routed_by_severity() {
    let (chat, rig) = (Mock::http(|_| Reply::new(200, "ok")), Rig::new(1).with_entity_path());
    rig.example("alerts-by-severity");
    assert_eq!(numbers(&dry_run(&rig), "/line"), [1, 2, 3, 3]);
    let rig = rig.env("WEBHOOK_URL", chat.url());
    rig.run_to_end();
    let [request] = chat.requests().try_into().unwrap();
    assert_eq!(parse_lines(&request.body), [json!({"text": "pump-2: Valve \"B\" is stuck"})]);
    assert_eq!(request.header("content-type"), "application/json");
    assert_eq!(numbers(&rig.project.json_lines("out/alerts.jsonl"), "/sequenceNumber"), [1, 2]);
}

#[test]
fn security_logs_of_twelve_hubs_reach_splunk_masked_over_one_connection() {
    let folder = hubcap_testkit::peers::repository().join("examples/security-logs");
    let config = std::fs::read_to_string(folder.join("hubcap.toml")).unwrap();
    let listed = config.parse::<toml::Table>().unwrap()["functions"]["azure"]["event_hubs"].clone();
    let hubs: Vec<String> = listed.try_into().unwrap();
    assert!(config.lines().count() < 50 && hubs.len() == 12);
    let (hec, rig) =
        (Hec::start(), Rig::on(hubs.iter().fold(Emulator::builder(), |all, hub| all.hub(hub, 2)), 1));
    for file in ["hubcap.toml", "teams.csv", "security.test.toml"] {
        rig.project.write(file, std::fs::read(folder.join(file)).unwrap());
    }
    assert!(rig.project.run(&["test"]).success().stdout.ends_with("4 passed, 0 failed\n"));

    let record = |category| {
        json!({
            "time": "3/4/2026 3:06:07 PM", "category": category, "subscriptionId": "0a1b-payments",
            "properties": { "userPrincipalName": "user@example.com", "targetResources": [{ "displayName": "Payroll", "id": 7 }] },
        })
    };
    let body = json!({ "records": [record("SignInLogs"), record("ServicePrincipalSignInLogs")] }).to_string();
    for (hub, partition) in hubs.iter().flat_map(|hub| [(hub, 0), (hub, 1)]) {
        rig.hub.append(hub, partition, &body).unwrap();
    }
    let rig = rig.env("HEC_URL", hec.url()).env("HEC_TOKEN", Hec::TOKEN).env("PII_KEY", "a key for tests");
    rig.run_to_end();
    assert_eq!(rig.hub.counters().connections, 1);
    let (events, raw) = (hec.state().events.clone(), crate::archive::read(&rig, None));
    let masked = json!({ "userPrincipalName": "4785c55369dc8556dcfe65a4450beb020ec9a3c926402be8f79fdcf18f8f9df0", "targetResources": [{ "id": 7 }] });
    for event in &events {
        assert_eq!((&event["event"]["properties"], &event["event"]["team"]), (&masked, &json!("Payments")));
        assert_eq!(
            (&event["time"], &event["sourcetype"]),
            (&json!(1_772_636_767), &json!("azure:SignInLogs"))
        );
    }
    for hub in &hubs {
        assert_eq!(events.iter().filter(|event| event["fields"]["eventHub"] == **hub).count(), 2, "{hub}");
        let raw = raw
            .iter()
            .filter(|(path, _)| path.starts_with(&format!("{hub}/20")))
            .flat_map(|(_, lines)| lines);
        assert_eq!(raw.filter(|line| line["eventHub"] == **hub && line["body"] == *body).count(), 2, "{hub}");
    }
    assert_eq!(rig.checkpoints(), [0; 24]);
}
