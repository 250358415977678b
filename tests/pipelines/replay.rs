//! A replay removes a dead letter only when its event has gone where it was owed.

use hubcap_testkit::mock::{Mock, Reply};

use crate::support::Rig;

#[test]
fn a_letter_is_kept_while_no_route_leads_to_the_destination_that_refused_it() {
    let (rig, server) = (Rig::new(1), Mock::http(|_| Reply::new(200, "")));
    let route = |when: &str| {
        let hook = format!("[destinations.hook]\ntype = 'http'\nurl = '{}'", server.url());
        rig.configure(
            "",
            &format!("routes = [{{ when = '{when}', to = 'hook' }}]\notherwise = 'drop'\n{hook}"),
        );
    };
    route("id >= 0");
    rig.append_ids(0..1);
    server.reply_next(Reply::new(400, "not today"));
    rig.run_to_end();

    route("id > 0");
    for _ in 0..2 {
        assert!(rig.project.run(&["dead-letters", "replay"]).exited_with(1).stderr.contains("0 replayed"));
        let reason = "the pipeline no longer sends this event to 'hook', which refused it: HTTP 400 Bad Request: not today";
        assert_eq!((&rig.dead_letters()[0]["reason"], server.requests().len()), (&reason.into(), 1));
    }
    route("id >= 0");
    rig.project.run(&["dead-letters", "replay"]).success();
    assert_eq!((rig.dead_letters().len(), server.requests().len()), (0, 2));
}

#[test]
fn a_letter_that_a_filter_now_drops_is_counted_as_dropped() {
    let file = "type = 'file'\npath = 'out.jsonl'";
    let rig = Rig::simple("filter = 'a.b'", file);
    rig.append(["{}"]);
    rig.run_to_end();
    rig.configure("", &format!("raw_to = 'out'\n[destinations.out]\n{file}"));
    rig.project.run(&["dead-letters", "replay"]).exited_with(1);
    rig.deliver("filter = 'a?.b'", file);
    assert!(
        rig.project
            .run(&["dead-letters", "replay"])
            .success()
            .stderr
            .contains("0 replayed, 0 failed again, 1 dropped")
    );
}

#[test]
fn a_letter_is_kept_while_only_some_of_its_records_go_to_that_destination() {
    let (rig, server) = (Rig::new(1), Mock::http(|_| Reply::new(200, "")));
    let route = |when: &str| {
        let hook = format!("[destinations.hook]\ntype = 'http'\nbatch = 'single'\nurl = '{}'", server.url());
        rig.configure(
            "split = '.'",
            &format!("routes = [{{ when = '{when}', to = 'hook' }}]\notherwise = 'drop'\n{hook}"),
        );
    };
    route("id >= 0");
    rig.append([r#"[{"id":0},{"id":1}]"#]);
    server.reply_next(Reply::new(400, "not today"));
    rig.run_to_end();

    route("id > 0");
    for _ in 0..2 {
        rig.project.run(&["dead-letters", "replay"]).exited_with(1);
        assert!(rig.dead_letters()[0]["reason"].as_str().unwrap().contains("no longer sends every record"));
    }
    route("id >= 0");
    rig.project.run(&["dead-letters", "replay"]).success();
    assert!(rig.dead_letters().is_empty());
}
