//! Backfills and replays into a table.

use super::{LOCAL, Lake};
use crate::backfill::{backfill, with_history};
use crate::support::{Rig, sorted};

#[test]
fn a_backfill_skips_what_the_table_has_unless_it_rewrites() {
    let rig = with_history();
    let mut lake = Lake::of(&rig);
    rig.deliver("", LOCAL);
    backfill(&rig, "--from 4h --to 1h --group backfill").success();
    assert_eq!(lake.ids(), Vec::from_iter(10..20));
    backfill(&rig, "--from earliest --to 1h").success();
    assert_eq!(lake.ids(), Vec::from_iter(0..20));
    rig.run_to_end();
    backfill(&rig, "--from earliest").success();
    assert_eq!(lake.ids(), Vec::from_iter(0..30));
    backfill(&rig, "--from 1h --rewrite").success();
    assert_eq!(lake.ids(), sorted((0..30).chain(20..30).collect()));
}

#[test]
fn replaying_many_letters_makes_few_snapshots() {
    let rig = Rig::new(4);
    let mut lake = Lake::of(&rig);
    rig.deliver("fields = { x = 'a.b' }", LOCAL);
    // A batch of one event makes a group of one letter.
    let config =
        rig.project.read("hubcap.toml").replace("checkpoint =", "receive.max_batch_size = 1\ncheckpoint =");
    rig.project.write("hubcap.toml", config);
    rig.append_ids(0..299);
    rig.run_to_end();
    rig.deliver("", LOCAL);
    rig.project.run(&["dead-letters", "replay"]).success().says(&["299 replayed"]);
    assert_eq!((lake.ids(), rig.dead_letters()), (Vec::from_iter(0..299), Vec::new()));
    let snapshots = lake.read()["summaries"].as_array().unwrap().len();
    assert!(snapshots <= 5, "{snapshots}");
}
