//! What the WIT promises a connector, and what the host does when one is slow, old or fails to start.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hubcap_host::{Error, Host, Policy};
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::assert_says;
use crate::command::{Plant, archiving};
use crate::guests::{CHAOS, second_build};
use crate::library::{HOST, Reader, Site, Stored, ask, chaos, numbers};

#[tokio::test]
async fn a_connector_is_given_its_functions_and_nothing_of_connections_or_destinations() {
    let site = Site::start().await;
    let mut config = site.config("settings");
    let splunk = json!({ "type": "splunk_hec", "url": format!("http://127.0.0.1:{}/private", site.emulator.port()), "token": "t", "index": "fixed", "host": "((device))" });
    config.set(&["destinations", "splunk"], splunk);
    let connector = site.builder(config, "").component(chaos().await).load().await.unwrap();
    let given = ask(&connector).await.unwrap().to_string();
    assert_says(&given, &["version: 1", "get_partitions", "((device))"]);
    assert!(
        !["127.0.0.1", "private", "fixed", "splunk_hec", "event_hub"].iter().any(|text| given.contains(text)),
        "{given}"
    );
}

#[test]
fn a_rejection_can_name_one_record_for_one_destination() {
    let config = archiving("[destinations.other]\ntype = 'file'\npath = 'other.jsonl'\nformat = 'event'");
    let plant = Plant::start(&config.replace("['archive']", "['archive', 'other']"));
    plant.append("!reject-second archive");
    plant.run(&["run", "--until-end", "--component", &CHAOS]).success();
    assert_eq!(
        Vec::from_iter(plant.archived(1).iter().map(|record| &record["body"])),
        ["!reject-second archive"]
    );
    assert_eq!(plant.json_lines("other.jsonl")[1]["_raw"], "second");
    let [letter] = &plant.dead_letters()[..] else { panic!() };
    assert_eq!(
        (&letter["destination"], &letter["reason"]),
        (&json!("archive"), &json!("in record 1, told to reject"))
    );
}

#[test]
fn metadata_that_cannot_be_written_is_a_dead_letter_and_a_missing_commit_is_an_error() {
    let plant = Plant::start(&archiving(""));
    ["!bad-metadata", "1"].iter().for_each(|body| plant.append(body));
    plant.run(&["run", "--until-end", "--component", &CHAOS]).success();
    assert_eq!((plant.archived(1).len(), plant.dead_letters().len()), (1, 1));
    plant.append("!no-commit");
    assert_says(
        plant.run(&["run", "--until-end", "--component", &CHAOS]).exited_with(1).stderr,
        &["did not commit"],
    );
}

#[test]
fn a_component_for_the_old_interface_is_refused_even_from_a_stored_swap() {
    let plant = Plant::start(&archiving(""));
    let old = wat::parse_str(
        r#"(component (instance $none) (export "hubcap:connector/functions@0.1.0" (instance $none)))"#,
    )
    .unwrap();
    let digest: String = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, &old)
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    plant.write(&format!(".hubcap/components/{digest}.wasm"), &old);
    plant.write(
        ".hubcap/components/swap.json",
        json!({ "version": 1, "replaced": null, "current": digest, "previous": null }).to_string(),
    );
    plant.append("1");
    let run = |flags: &[&str]| {
        let mut command = plant.command(&[&["run", "--until-end"], flags].concat());
        hubcap_testkit::Process::spawn(command.env_remove("HUBCAP_COMPONENT")).wait()
    };
    assert_says(
        run(&[]).exited_with(1).stderr,
        &["built for version 0.1", "changelog", "--component builtin"],
    );
    assert!(plant.json_lines("out/readings.jsonl").is_empty());
    run(&["--component", "builtin"]).success();
    run(&[]).success();
    assert_eq!(plant.archived(1).len(), 1);
}

#[tokio::test]
async fn a_bad_event_costs_about_one_time_limit() {
    let site = Site::start().await;
    let mut config = site.config("");
    config.set(&["functions", "read", "filter"], "!/^(a+)+$/.test(text)".into());
    (0..1000).for_each(|n| {
        site.append(json!({ "text": if n % 250 == 99 { "a".repeat(60) + "!" } else { "b".into() } }))
    });
    let connector = site.builder(config, "limits.call_timeout_ms = 1000").load().await.unwrap();
    let cpu_time = || {
        std::time::Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime))
            .unwrap()
    };
    let before = cpu_time();
    assert_eq!(Reader::open(&connector).await.take(1000).await.len(), 996);
    // Work is counted, and not the time of day. Halving at the full limit would take nine for each.
    let limits_each = (cpu_time() - before).as_secs_f64() / 4.0;
    assert!((1.0..3.0).contains(&limits_each), "{limits_each}");
}

#[tokio::test]
async fn an_instance_that_fails_to_start_once_is_tried_again() {
    let (site, starts) = (Site::start().await, Arc::new(AtomicUsize::new(0)));
    let counted = starts.clone();
    let gate = Mock::http(move |_| {
        Reply::new(if counted.fetch_add(1, Ordering::Relaxed) == 1 { 500 } else { 204 }, "")
    });
    let (address, mut config) = (format!("127.0.0.1:{}", gate.port()), site.config(""));
    config.set(&["functions", "read", "options", "chaos_at_start"], format!("fail-if-told {address}").into());
    let builder = site.builder(config, &format!("component_http = ['{address}']"));
    let connector = builder.component(chaos().await).load().await.unwrap();
    ["!trap", "1"].iter().for_each(|body| site.append(body));
    let mut reader = Reader::open(&connector).await;
    assert_eq!(numbers(&reader.take(2).await), [1]);
    reader.close().await;
    assert!(starts.load(Ordering::Relaxed) > 2 && Stored::of(&connector).await.checkpoint == Some(1));
}

#[tokio::test]
async fn a_swap_and_a_reload_at_the_same_time_both_hold() {
    let site = Site::start().await;
    let (connector, component) = (site.built_in("").await, HOST.compile(second_build()).await.unwrap());
    let stale = connector.prepare(Some(component.clone()), None).await.unwrap();
    let mut config = site.config("");
    config.set(&["functions", "read", "filter"], "true".into());
    tokio::try_join!(connector.swap(component.clone()), connector.reload(config)).unwrap();
    assert_eq!(connector.versions().current, *component.info());
    assert_eq!(json!(connector.settings().functions["read"])["filter"], "true");
    assert!(matches!(connector.force(stale), Err(Error::Retry(_))));
}

#[tokio::test]
async fn an_embedder_brings_an_engine_and_turns_the_disk_cache_off() {
    let Err(refusal) = Host::builder().engine(wasmtime::Engine::default()).build() else { panic!() };
    assert_says(refusal, &["epoch_interruption"]);
    let (site, engine) = (Site::start().await, wasmtime::Engine::new(&Host::engine_config()).unwrap());
    let host = Host::builder().engine(engine).disk_cache(false).build().unwrap();
    let component = host
        .compile([std::fs::read(&*CHAOS).unwrap(), b"\0\x09\x08uncached".to_vec()].concat())
        .await
        .unwrap();
    let connector =
        host.connector(site.config("query readings"), Policy::trusted()).component(component.clone());
    assert_eq!(ask(&connector.load().await.unwrap()).await.unwrap(), "readings");
    let cache = std::env::var_os("XDG_CACHE_HOME")
        .map_or_else(|| std::env::home_dir().unwrap().join(".cache"), Into::into);
    let mut cached = std::fs::read_dir(cache.join("hubcap/compiled")).into_iter().flatten().flatten();
    assert!(!cached.any(|file| file.file_name().to_string_lossy().starts_with(&component.info().digest)));
}
