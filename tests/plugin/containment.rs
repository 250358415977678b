//! A connector that misbehaves is stopped and named, and hurts only its own call.

use std::time::Duration;

use hubcap_host::{Calls, Error, Fault, SendStatus};
use serde_json::json;

use crate::assert_says;
use crate::library::{HOST, Reader, Site, Stored, ask, chaos, numbers};

const TIGHT: &str = "[limits]
memory_mb = 16
call_timeout_ms = 300
wait_timeout_ms = 300
output_mb = 1
handles = 50
log_kb = 4";

/// Orders that end a call, and the words for each.
const FAULTS: [(&str, &str); 9] = [
    ("repeat", "output limit (output_mb = 1)"),
    ("trap", "told to trap"),
    ("spin", "running time limit (call_timeout_ms = 300)"),
    ("sleep", "waiting time limit (wait_timeout_ms = 300)"),
    ("recurse", "stack limit"),
    ("grow", "memory limit (memory_mb = 16)"),
    ("flood", "log limit (log_kb = 4)"),
    ("hoard readings", "handle limit (handles = 50)"),
    ("huge", "output limit (output_mb = 1)"),
];

/// Orders that show the connector itself to be wrong, and the words for each.
const BREACHES: [(&str, &str); 11] = [
    ("select", "selections do not match"),
    ("no-verdict", "it gave 0 verdicts for"),
    ("false-verdict", "do not bear out"),
    ("bad-range", "ranges of its records"),
    ("bad-event", "outside the batch"),
    ("bad-rejection", "rejections are out of order or outside the batch"),
    ("commit-ahead", "it asked to commit event 1000"),
    ("write elsewhere", "\"elsewhere\", which it was not granted"),
    ("send other", "not granted the right to send to connection \"other\""),
    ("query readings", "not granted the right to query connection \"readings\""),
    ("groups readings", "not granted the right to query connection \"readings\""),
];

/// Runs `trouble` on the one thread that also serves a well-behaved tenant, which must lose nothing.
async fn beside_a_good_tenant(trouble: impl Future<Output = ()>) {
    let site = Site::start().await;
    let connector = site.built_in("").await;
    let (mut reader, mut sent, mut records) = (Reader::open(&connector).await, 0, Vec::new());
    let steady_load = async {
        loop {
            site.append(sent);
            sent += 1;
            records.extend(reader.take(1).await);
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::select! {
        () = trouble => {}
        () = steady_load => {}
    }
    assert!(!records.is_empty(), "the good tenant never got a turn");
    records.extend(reader.take(sent as usize - records.len()).await);
    reader.close().await;
    assert_eq!(numbers(&records), Vec::from_iter(0..sent));
    assert_eq!(Stored::of(&connector).await, Stored::clean_up_to(sent as i64 - 1));
    assert_eq!(site.emulator.counters().attaches, 1, "the good tenant lost its link");
}

#[tokio::test]
async fn an_event_that_ends_the_call_is_a_dead_letter_alone_with_the_cause() {
    beside_a_good_tenant(async {
        for (order, cause) in FAULTS {
            let site = Site::start().await;
            site.append_numbers(0..7);
            site.append(format!("!{order}"));
            site.append_numbers(8..20);
            let connector = site.chaotic("", TIGHT).await;
            let mut reader = Reader::open(&connector).await;
            assert_eq!(numbers(&reader.take(20).await), Vec::from_iter((0..7).chain(8..20)), "{order}");
            reader.close().await;

            let Stored { checkpoint: Some(19), dead_letters } = Stored::of(&connector).await else {
                panic!("{order} held the checkpoint back")
            };
            let [(7, reason)] = &dead_letters[..] else { panic!("{order} gave {dead_letters:?}") };
            assert_says(reason, &[cause]);
        }
    })
    .await;
}

#[tokio::test]
async fn a_breach_of_contract_pauses_the_partition_with_nothing_delivered_sent_or_committed() {
    beside_a_good_tenant(async {
        for (order, cause) in BREACHES {
            let site = Site::start().await;
            site.append_numbers(0..3);
            let connector = site.chaotic(order, "").await;
            let reader = Reader::open(&connector).await;
            assert_says(reader.until_paused().await, &[cause]);
            assert_eq!(reader.0.consumer().status().totals.records_out, 0, "{order}");
            reader.close().await;
            assert_eq!(Stored::of(&connector).await, Stored::default(), "{order}");
            assert!(site.bodies("other").is_empty());
        }
    })
    .await;
}

#[tokio::test]
async fn a_spinning_guest_leaves_the_thread_to_others_while_it_spins() {
    let site = Site::start().await;
    let spinning = site.chaotic("spin", "limits.call_timeout_ms = 3600000").await;
    let good = site.built_in("").await;
    site.append_numbers(0..50);
    tokio::select! {
        biased;
        ended = ask(&spinning) => panic!("the spinning call ended: {ended:?}"),
        records = async { Reader::open(&good).await.take(50).await } => assert_eq!(records.len(), 50),
    }
}

#[tokio::test]
async fn each_call_gets_its_limits_afresh() {
    let site = Site::start().await;
    for (order, cause) in FAULTS.into_iter().filter(|(order, _)| !matches!(*order, "huge" | "repeat")) {
        let connector = site.chaotic(order, TIGHT).await;
        for _ in 0..2 {
            let Err(Error::Fault(fault)) = ask(&connector).await else { panic!("{order} was not stopped") };
            assert_says(fault, &[cause]);
        }
    }
}

#[tokio::test]
async fn the_limits_hold_while_a_connector_is_configured() {
    let site = Site::start().await;
    for (order, key) in [("spin", "call_timeout_ms"), ("grow", "memory_mb"), ("sleep", "wait_timeout_ms")] {
        let mut config = site.config("");
        config.set(&["functions", "read", "options", "chaos_at_start"], order.into());
        let loaded = site.builder(config, TIGHT).component(chaos().await).load().await;
        assert!(
            matches!(loaded, Err(Error::Fault(Fault::Limit { key: named, .. })) if named == key),
            "{order}"
        );
    }
}

#[tokio::test]
async fn an_expression_that_never_ends_costs_the_built_in_connector_one_event() {
    let site = Site::start().await;
    let mut config = site.config("");
    config.set(&["functions", "read", "filter"], "(() => { while (n == 1) {} return true })()".into());
    let connector = site.builder(config, "limits.call_timeout_ms = 500").load().await.unwrap();
    (0..3).for_each(|n| site.append(json!({ "n": n })));
    let mut reader = Reader::open(&connector).await;
    assert_eq!(reader.take(3).await.len(), 2);
    reader.close().await;
    let stored = Stored::of(&connector).await;
    let [(1, reason)] = &stored.dead_letters[..] else { panic!("{stored:?}") };
    assert_says(reason, &["call_timeout_ms = 500"]);
}

#[tokio::test]
async fn a_leak_is_named_at_a_low_cap_and_outlived_under_a_high_one() {
    let site = Site::start().await;
    for (cap, is_reached) in [(16, true), (64, false)] {
        let connector = site.chaotic("leak", &format!("limits.memory_mb = {cap}")).await;
        let mut faults = Vec::new();
        for _ in 0..200 {
            faults.extend(ask(&connector).await.err());
        }
        assert_eq!(!faults.is_empty(), is_reached, "{faults:?}");
        assert!(faults.len() < 20, "a new instance starts with no leak");
        faults.iter().for_each(|fault| assert_says(fault, &["memory limit (memory_mb = 16)"]));
    }
}

#[tokio::test]
async fn a_leak_while_consuming_costs_no_event() {
    let site = Site::start().await;
    site.append_numbers(0..100);
    let connector = site.chaotic("leak", TIGHT).await;
    assert_eq!(numbers(&Reader::open(&connector).await.take(100).await), Vec::from_iter(0..100));
}

#[tokio::test]
async fn a_hundred_traps_in_a_row_pause_the_partition_until_a_swap() {
    let site = Site::start().await;
    site.append_numbers(0..300);
    let connector = site.chaotic("trap", "").await;
    let mut reader = Reader::open(&connector).await;
    assert!(reader.take(99).await.is_empty());
    assert_says(reader.until_paused().await, &["100 events in a row", "told to trap"]);

    connector.swap(HOST.embedded().await.unwrap()).await.unwrap();
    assert_eq!(numbers(&reader.take(201).await), Vec::from_iter(99..300));
    assert!(reader.0.consumer().status().healthy);
    reader.close().await;
    let stored = Stored::of(&connector).await;
    assert_eq!((stored.checkpoint, stored.dead_letters.len()), (Some(299), 99));
}

#[tokio::test]
async fn every_rejected_event_is_kept_as_a_dead_letter() {
    let site = Site::start().await;
    site.append_numbers(0..150);
    let connector = site.chaotic("reject", "").await;
    let mut reader = Reader::open(&connector).await;
    assert!(reader.take(150).await.is_empty());
    reader.close().await;
    let letters = (0..150).map(|number| (number, "told to reject".to_owned())).collect();
    assert_eq!(Stored::of(&connector).await, Stored { checkpoint: Some(149), dead_letters: letters });
}

#[tokio::test]
async fn a_trap_after_a_send_sends_nothing_of_that_call_and_the_rest_once() {
    let site = Site::start().await;
    let connector = site.chaotic("", TIGHT).await;
    let mut calls = Calls::bodies();
    ["a", "b", "!trap", "c", "!send-forever readings", "d"].iter().for_each(|body| calls.push(body));
    let mut sender = connector.sender("send").unwrap();
    let outcome = sender.submit(calls).await.unwrap().await;

    assert_eq!(site.bodies("readings"), ["a", "b", "c", "d"]);
    let unsent: Vec<_> = outcome.unsent.iter().map(|unsent| (unsent.call, unsent.status)).collect();
    assert_eq!((outcome.sent, unsent), (4, vec![(2, SendStatus::Rejected), (4, SendStatus::Rejected)]));
    assert_says(&outcome.unsent[0].reason, &["told to trap"]);
    assert_says(&outcome.unsent[1].reason, &["output_mb = 1"]);
}

#[tokio::test]
async fn a_send_function_reaches_its_own_connection_alone() {
    let site = Site::start().await;
    for (order, cause) in [
        ("send other", "not granted the right to send to connection \"other\""),
        ("send unknown", "grants no connection with that label"),
        ("query readings", "not granted the right to query"),
        ("commit", "nothing to commit outside consume"),
        ("send-bad-range readings", "broke its contract"),
        ("forget", "neither sent nor rejected a call"),
    ] {
        assert_says(site.chaotic(order, "").await.call("send", json!({})).await.unwrap_err(), &[cause]);
    }
    assert_eq!(site.emulator.counters().send_transfers, 0);
    assert_eq!(site.chaotic("", "").await.call("send", json!({})).await.unwrap()["sent"], 1);
}

#[tokio::test]
async fn a_query_reaches_its_own_connection_alone_and_cannot_send() {
    let site = Site::start().await;
    for order in ["query other", "groups other", "send readings"] {
        assert!(matches!(ask(&site.chaotic(order, "").await).await, Err(Error::Denied(_))), "{order}");
    }
    assert_eq!(site.emulator.counters().connections, 0);
    assert_eq!(ask(&site.chaotic("query readings", "").await).await.unwrap(), "readings");
}

#[tokio::test]
async fn the_time_that_the_hub_takes_is_not_charged_to_the_guest() {
    let site = Site::start().await;
    let connector = site.chaotic("query readings", "limits.wait_timeout_ms = 50").await;
    // Each retry waits for longer than the guest may.
    site.emulator.fail_management(2, hubcap_emulator::Refusal::internal_error());
    assert_eq!(ask(&connector).await.unwrap(), "readings");
}

#[tokio::test]
async fn a_guests_error_is_cut_short_and_cannot_drive_a_terminal() {
    let site = Site::start().await;
    let message = ask(&site.chaotic("shout", "").await).await.unwrap_err().to_string();
    assert!(message.len() <= 2000 && message.contains("[2J") && !message.contains(char::is_control));
}
