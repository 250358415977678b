//! A geo-replicated namespace whose failover discards events, and gives their numbers to others.

use hubcap_emulator::Emulator;

use crate::rig::{HUB, OUT, Rig, numbers, wait_until};

fn replicated() -> Rig {
    Rig::on(Emulator::builder().hub(HUB, 1).geo_replicated())
}

#[test]
fn every_event_of_the_new_epoch_is_read_once_however_far_ahead_the_checkpoint_is() {
    for (discarded, added, has_blobs) in
        [(0, 5, false), (40, 0, false), (40, 10, true), (40, 40, false), (40, 70, true)]
    {
        let rig = replicated();
        let _storage = has_blobs.then(|| rig.use_blobs());
        rig.send(0, 100);
        rig.run_to_end().success();
        rig.hub.fail_over(HUB, discarded).unwrap();
        rig.send(0, added);
        rig.run_to_end().success();
        rig.send(0, 3);
        rig.run_to_end().success();
        let first = 100 - discarded as i64;
        let expected = [numbers(0..100), numbers(first..first + added as i64 + 3)].concat();
        assert_eq!(rig.archived(0), expected, "{discarded} discarded, {added} added");
    }
}

#[test]
fn a_running_pipeline_follows_a_failover() {
    let rig = replicated();
    rig.send(0, 100);
    let running = rig.start();
    rig.wait_for_archived(0, 99);
    rig.hub.fail_over(HUB, 40).unwrap();
    rig.send(0, 50);
    wait_until("the new events", || rig.project.json_lines(OUT).len() >= 150);
    running.terminate().success();
    assert_eq!(rig.archived(0), [numbers(0..100), numbers(60..110)].concat());
    assert_eq!(rig.checkpoint(0), Some(109));
}

#[test]
fn a_checkpoint_without_an_epoch_whose_offset_leads_to_lower_numbers_is_reset_once() {
    let rig = Rig::new(1);
    rig.send(0, 100);
    rig.run_to_end().success();
    rig.hub.fail_over(HUB, 40).unwrap();
    (0..20).for_each(|_| _ = rig.hub.append(HUB, 0, "x".repeat(1000)).unwrap());
    let running = rig.start();
    rig.wait_for_checkpoint(0, 79);
    running.terminate().success();
    assert_eq!(rig.archived(0), [numbers(0..100), numbers(60..80)].concat());
}

#[test]
fn a_dead_letter_of_the_new_epoch_is_kept_beside_that_of_the_same_number() {
    let rig = replicated();
    rig.set("functions.all.decode", "json");
    rig.send(0, 1);
    for body in ["old", "new"] {
        rig.hub.append(HUB, 0, body).unwrap();
        rig.run_to_end();
        rig.hub.fail_over(HUB, 1).unwrap();
    }
    let letters = rig.project.run(&["dead-letters", "list", "--json"]).success().stdout;
    assert_eq!(letters.matches("\"reason\"").count(), 2, "{letters}");
}
