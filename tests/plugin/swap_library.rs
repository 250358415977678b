//! Swaps through the library.

use hubcap_host::{Component, Connector, Error};
use serde_json::json;

use crate::assert_says;
use crate::guests::unusable;
use crate::library::{HOST, Reader, Site, Stored, chaos, is_by_chaos, numbers};

/// The built-in connector, once it has consumed the numbers 0 to 9.
async fn running(order: &str) -> (Site, Connector, Reader) {
    let site = Site::start().await;
    site.append_numbers(0..10);
    let connector = site.built_in(order).await;
    let mut reader = Reader::open(&connector).await;
    assert!(!reader.take(10).await.iter().any(is_by_chaos));
    (site, connector, reader)
}

async fn swap_with_auto_rollback(connector: &Connector, component: Component) {
    connector
        .activate_with_auto_rollback(connector.prepare(Some(component), None).await.unwrap())
        .await
        .unwrap();
}

#[tokio::test]
async fn a_swap_and_a_rollback_change_the_next_batch_and_keep_the_link() {
    let (site, connector, mut reader) = running("").await;
    assert_says(connector.rollback().unwrap_err(), &["no earlier version"]);
    let first = connector.versions().current;

    connector.swap(chaos().await).await.unwrap();
    site.append(10);
    let record = reader.take(1).await.remove(0);
    assert!(record["body"] == 10 && is_by_chaos(&record));
    assert_eq!(connector.versions().previous.as_ref(), Some(&first));

    connector.rollback().unwrap();
    site.append(11);
    assert_eq!(reader.take(1).await[0]["sequenceNumber"], 11);
    assert_eq!((connector.versions().current, site.emulator.counters().attaches), (first, 1));
}

#[tokio::test]
async fn what_is_no_connector_is_refused_with_the_reason() {
    let too_large = (vec![0; (64 << 20) + 1], "limit of 64 MiB");
    for (bytes, reason) in unusable().into_iter().chain([too_large]) {
        let Err(Error::Component(message)) = HOST.compile(bytes).await else { panic!("expected {reason}") };
        assert_says(message, &[reason]);
    }
}

#[tokio::test]
async fn a_version_that_fails_on_recent_events_never_runs() {
    for (order, reason) in
        [("trap", "told to trap"), ("reject", "told to reject"), ("no-verdict", "verdicts")]
    {
        let (site, connector, mut reader) = running(order).await;
        assert_says(connector.swap(chaos().await).await.unwrap_err(), &["failed on recent events", reason]);
        site.append(10);
        assert_eq!(reader.take(1).await[0]["sequenceNumber"], 10);
        assert!(connector.versions().changes.is_empty());
    }
}

#[tokio::test]
async fn a_version_that_fails_later_is_rolled_back_and_its_events_go_to_the_old_one() {
    for (order, reason) in
        [("!trap", "told to trap"), ("!reject", "told to reject"), ("!commit-ahead", "commit")]
    {
        let (site, connector, mut reader) = running("").await;
        swap_with_auto_rollback(&connector, chaos().await).await;
        site.append(order);
        site.append(11);
        let records = reader.take(2).await;
        assert_eq!((&records[0]["body"], &records[1]["sequenceNumber"]), (&json!(order), &json!(11)));
        assert_says(&connector.versions().changes[1].note, &["rolled back by itself", reason]);
        reader.close().await;
        assert_eq!(Stored::of(&connector).await, Stored::clean_up_to(11));
    }
}

#[tokio::test]
async fn a_version_that_traps_on_its_first_send_is_rolled_back_and_the_event_is_sent_once() {
    let site = Site::start().await;
    let connector = site.built_in("trap").await;
    swap_with_auto_rollback(&connector, chaos().await).await;
    connector.call("send", json!({ "body": "once" })).await.unwrap();
    assert_eq!(site.bodies("readings"), ["once"]);
    assert_ne!(connector.versions().current.name, "chaos");
}

#[tokio::test]
async fn an_event_that_both_versions_fail_on_is_no_reason_to_roll_back() {
    let site = Site::start().await;
    let connector = site.chaotic("", "").await;
    let mut reader = Reader::open(&connector).await;
    swap_with_auto_rollback(&connector, chaos().await).await;
    ["!trap", "!reject", "2"].iter().for_each(|body| site.append(body));
    assert_eq!(numbers(&reader.take(3).await), [2]);
    assert_eq!((connector.versions().changes.len(), connector.versions().on_probation), (1, true));
}

#[tokio::test]
async fn a_forced_version_may_reject_more() {
    let (site, connector, mut reader) = running("reject").await;
    connector.force(connector.prepare(Some(chaos().await), None).await.unwrap()).unwrap();
    site.append(10);
    assert!(reader.take(1).await.is_empty());
    assert_eq!(connector.versions().current.name, "chaos");
}

#[tokio::test]
async fn a_batch_that_is_unacknowledged_across_a_swap_is_not_checkpointed() {
    let (site, connector, mut reader) = running("").await;
    site.append(10);
    let held = reader.batch().await;
    connector.swap(chaos().await).await.unwrap();
    site.append(11);
    assert!(is_by_chaos(&reader.take(1).await[0]));
    drop(held);
    reader.close().await;

    assert_eq!(Stored::of(&connector).await, Stored::clean_up_to(9));
    assert_eq!(numbers(&Reader::open(&connector).await.take(2).await), [10, 11]);
}

#[tokio::test]
async fn a_reload_is_held_to_the_policy_and_cannot_move_a_connection() {
    let (site, connector, _reader) = running("").await;
    for (path, value, reason) in [
        (&["destinations", "leak"][..], json!({ "type": "file", "path": "leak" }), "write_dirs"),
        (&["connections", "readings", "event_hub"], json!("other"), "takes a restart"),
        (&["functions", "read", "connection"], json!("other"), "what 'read' reads changed"),
    ] {
        let mut config = site.config("");
        config.set(path, value);
        assert_says(connector.reload(config).await.unwrap_err(), &[reason]);
    }
    assert!(connector.versions().changes.is_empty());
}
