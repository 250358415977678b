//! The `splunk_hec` destination.

use hubcap_testkit::eventually;
use hubcap_testkit::hec::Hec;
use hubcap_testkit::mock::{Mock, Reply};
use serde_json::json;

use crate::support::{Rig, numbers, sorted};

fn destination(url: &str, keys: &str) -> String {
    format!("type = \"splunk_hec\"\nurl = \"{url}\"\ntoken = {{ file = \"token.txt\" }}\n{keys}")
}

fn rig_for(url: &str, keys: &str) -> Rig {
    let rig = Rig::simple("", &destination(url, keys));
    rig.project.write("token.txt", Hec::TOKEN);
    rig
}

fn indexed(hec: &Hec) -> Vec<usize> {
    sorted(numbers(&hec.state().events, "/event/id"))
}

#[test]
fn events_are_batched_compressed_and_labelled() {
    let hec = Hec::start();
    let keys = "index = \"main\"\nsource = \"hub\"\nsourcetype = \"reading\"\nhost = \"pump-((id))\"\nmax_request_bytes = 40000";
    let rig = rig_for(hec.url(), keys);
    rig.append([r#"{"id":0,"_time":1700000000.5}"#]);
    rig.append_ids(1..1000);
    rig.run_to_end();
    assert_eq!(indexed(&hec), Vec::from_iter(0..1000));
    let state = hec.state();
    assert!(state.posts.len() < 100 && state.posts.iter().all(|post| post.is_gzip && post.bytes <= 40_000));
    let first = state.events.iter().find(|event| event["event"]["id"] == 0).unwrap();
    assert_eq!(
        ["index", "source", "sourcetype", "host"].map(|key| &first[key]),
        ["main", "hub", "reading", "pump-0"]
    );
    assert_eq!((&first["time"], &first["fields"]["sequenceNumber"]), (&json!(1_700_000_000.5), &json!("0")));
}

#[test]
fn one_refused_event_is_a_dead_letter_and_the_others_are_resent_once() {
    let hec = Hec::start();
    hec.state().blank_marker = Some("unacceptable".into());
    let rig = rig_for(hec.url(), "");
    rig.append_ids(0..4);
    rig.append(["unacceptable"]);
    rig.append_ids(5..10);
    rig.run_to_end();
    let ids = indexed(&hec);
    let times = |id| ids.iter().filter(|found| **found == id).count();
    assert!((0..4).all(|id| (1..=2).contains(&times(id))) && (5..10).all(|id| times(id) == 1), "{ids:?}");
    assert_eq!((numbers(&rig.dead_letters(), "/sequenceNumber"), rig.checkpoints()), (vec![4], vec![9]));
}

#[test]
fn a_blank_body_is_never_sent_as_a_blank_event() {
    let hec = Hec::start();
    let rig = rig_for(hec.url(), "format = \"body\"");
    rig.append(["first", "", "third"]);
    rig.run_to_end();
    assert_eq!((hec.state().events.len(), rig.dead_letters().len()), (3, 0));
}

#[test]
fn a_request_that_is_too_large_is_halved() {
    let hec = Hec::start();
    hec.state().max_bytes = Some(2000);
    let rig = rig_for(hec.url(), "");
    rig.append_ids(0..40);
    rig.append(["x".repeat(3000)]);
    rig.run_to_end();
    assert_eq!(indexed(&hec), Vec::from_iter(0..40));
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [40]);
}

#[test]
fn a_busy_collector_is_retried_and_a_nearly_full_one_is_not() {
    let hec = Hec::start();
    hec.state().script.extend([(503, 9), (429, 26), (200, 24)]);
    let rig = rig_for(hec.url(), "");
    rig.append_ids(0..1);
    rig.run_to_end();
    assert_eq!(indexed(&hec), [0]);
    assert_eq!(hec.state().posts.len(), 3);
}

#[test]
fn a_reply_that_confirms_nothing_or_blames_the_token_is_a_pause() {
    for reply in [(200, 17), (400, 22)] {
        let hec = Hec::start();
        hec.state().script.extend([reply; 50]);
        let rig = rig_for(hec.url(), "");
        rig.append_ids(0..1);
        rig.run_to_pause();
    }
}

#[test]
fn a_new_token_ends_a_pause() {
    let hec = Hec::start();
    hec.state().token = "rotated".into();
    let rig = rig_for(hec.url(), "");
    rig.append_ids(0..5);
    assert!(!rig.run_to_pause().contains(Hec::TOKEN));
    let run = rig.project.spawn(&["run"]);
    run.wait_for_stderr("HTTP 403");
    rig.project.write("token.txt", "rotated\n");
    eventually("the checkpoint", || (rig.checkpoints() == [4]).then_some(()));
    assert_eq!(indexed(&hec), [0, 1, 2, 3, 4]);
}

#[test]
fn a_wrong_index_pauses_when_it_is_fixed_and_costs_one_event_when_it_is_its_own() {
    let hec = Hec::start();
    hec.state().indexes = vec!["line-0".into(), "line-2".into()];
    let rig = rig_for(hec.url(), "index = \"main\"");
    rig.append_ids(0..3);
    assert!(rig.run_to_pause().contains("`index`"));
    rig.deliver("", &destination(hec.url(), "index = \"line-((id))\""));
    rig.run_to_end();
    assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [1]);
    assert!(indexed(&hec).contains(&0) && indexed(&hec).contains(&2));
}

#[test]
fn one_bad_event_repeats_no_other_more_than_once_however_splunk_counts() {
    for bad in [0, 1500, 1999] {
        for (index, text) in [("unknown", "fine"), ("main", "BLANK")] {
            let hec = Hec::start();
            hec.state().indexes = vec!["main".into()];
            hec.state().blank_marker = Some("BLANK".into());
            let rig = rig_for(hec.url(), "index = \"((index))\"");
            rig.append((0..2000).map(|id| {
                let (index, text) = if id == bad { (index, text) } else { ("main", "fine") };
                json!({"id": id, "index": index, "text": text}).to_string()
            }));
            rig.run_to_end();
            assert_eq!(numbers(&rig.dead_letters(), "/sequenceNumber"), [bad]);
            let ids = indexed(&hec);
            let copies: Vec<_> = ids.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
            assert_eq!(copies.len(), 1999);
            assert!(copies.iter().all(|count| *count <= 2), "{index}, {bad}: {:?}", copies.iter().max());
        }
    }
}

#[test]
fn acknowledgements_are_polled_at_the_indexer_that_gave_them() {
    let hec = Hec::start();
    hec.state().acknowledges = true;
    let rig = rig_for(hec.url(), "acknowledge = true\nmax_request_bytes = 2000");
    rig.append_ids(0..300);
    rig.run_to_end();
    assert_eq!(indexed(&hec), Vec::from_iter(0..300));
    let state = hec.state();
    assert_eq!(state.polls, state.posts.len());
}

#[test]
fn an_id_from_another_indexer_confirms_nothing() {
    let hec = Hec::start();
    {
        let mut state = hec.state();
        (state.acknowledges, state.indexers[0].is_losing, state.indexers[1].is_down) = (true, true, true);
    }
    let rig = rig_for(hec.url(), "acknowledge = true\nacknowledge_timeout_secs = 3");
    rig.append_ids(0..5);
    let _run = rig.project.spawn(&["run"]);
    eventually("a poll", || (hec.state().polls > 0).then_some(()));
    assert_eq!(rig.checkpoints(), [-1]);
    {
        // The cookie changes, and the second indexer starts to hand out the same ids for other events.
        let mut state = hec.state();
        (state.indexers[0].is_down, state.indexers[1].is_down) = (true, false);
    }
    rig.append_ids(5..10);
    eventually("the checkpoint", || (rig.checkpoints() == [9]).then_some(()));
    let mut ids = indexed(&hec);
    ids.dedup();
    assert_eq!(ids, Vec::from_iter(0..10));
}

#[test]
fn a_token_that_disagrees_about_acknowledgement_is_a_pause() {
    let hec = Hec::start();
    let rig = rig_for(hec.url(), "acknowledge = true");
    rig.append_ids(0..1);
    let run = rig.project.spawn(&["run"]);
    run.wait_for_stderr("turn on indexer acknowledgement");
    eventually("further checks", || (hec.state().polls >= 2).then_some(()));
    assert_eq!(indexed(&hec), [0], "repeats would each be indexed");
    drop(run);

    hec.state().acknowledges = true;
    rig.deliver("", &destination(hec.url(), ""));
    assert!(rig.run_to_pause().contains("acknowledge = true"));
}

#[test]
fn a_private_authority_is_trusted_only_with_its_file() {
    let server = Mock::https(|_| Reply::json(200, &json!({"text": "Success", "code": 0})));
    let rig = rig_for(server.url(), "gzip = false");
    rig.append_ids(0..1);
    rig.project.spawn(&["run"]).wait_for_stderr("certificate");
    assert!(server.requests().is_empty());
    rig.deliver("", &destination(server.url(), &format!("gzip = false\nca_file = {:?}", server.ca_file())));
    rig.run_to_end();
    assert_eq!(server.requests().len(), 1);
}
