//! The `archive` destination. DuckDB and Python read every object.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use hubcap_testkit::{Azurite, eventually, peers};
use serde_json::{Value, json};

use crate::backfill::{backfill, with_history};
use crate::support::{Rig, numbers, sorted};

const LOCAL: &str = "type = 'archive'\nlocation = 'vault'\n";

type Objects = BTreeMap<String, Vec<Value>>;

/// Each object's records, by its path. With `azurite`, those of its container `logs`.
pub fn read(rig: &Rig, azurite: Option<&Azurite>) -> Objects {
    let mut reader = peers::python();
    reader.arg(peers::repository().join("tests/peers/archive_reader.py")).arg(rig.project.path("vault"));
    reader.args(azurite.iter().flat_map(|azurite| [azurite.connection_string(), "logs".into()]));
    let output = reader.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

fn in_azure(azurite: &Azurite) -> String {
    let location = "abfss://logs@plant.dfs.core.windows.net/raw";
    format!(
        "type = 'archive'\nlocation = '{location}'\nstorage_connection_string = '{}'\n",
        azurite.connection_string()
    )
}

fn ids(objects: &Objects) -> Vec<usize> {
    sorted(objects.values().flat_map(|records| numbers(records, "/body/id")).collect())
}

fn folders(objects: &Objects) -> Vec<&str> {
    objects.keys().map(|path| path.rsplit_once('/').unwrap().0).collect()
}

/// Events of 2 KB that compress to about half.
fn append_noise(rig: &Rig, ids: std::ops::Range<usize>) {
    let (mut random, partitions) =
        (fastrand::Rng::with_seed(1), rig.hub.partitions("readings").unwrap().len());
    for id in ids {
        let noise = String::from_iter(std::iter::repeat_with(|| random.digit(16)).take(2000));
        rig.hub.append("readings", id % partitions, format!(r#"{{"id":{id},"noise":"{noise}"}}"#)).unwrap();
    }
}

/// The unfinished objects of every writer.
fn staged(rig: &Rig) -> Vec<PathBuf> {
    let entries =
        |folder: PathBuf| std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries(rig.project.path("vault/.hubcap-staging"))
        .flat_map(entries)
        .filter(|path| !path.ends_with("lock"))
        .collect()
}

#[test]
fn objects_go_by_the_records_own_time_in_each_compression() {
    for (compression, ending) in [("gzip", ".jsonl.gz"), ("zstd", ".jsonl.zst"), ("none", ".jsonl")] {
        let rig = Rig::simple("time = ['at']", &format!("{LOCAL}compression = '{compression}'"));
        let times = ["2026-03-04T23:59:59Z", "2026-03-05T01:00:00+01:00", "2026-03-04T23:00:00Z"];
        rig.append(times.iter().enumerate().map(|(id, at)| json!({"id": id, "at": at}).to_string()));
        append_noise(&rig, 3..500);
        rig.run_to_end();
        let objects = read(&rig, None);
        assert_eq!(folders(&objects)[..2], ["2026/03/04/23", "2026/03/05/00"]);
        let (path, records) = objects.first_key_value().unwrap();
        assert!(path.contains("/readings-0000-0000000000000000000-") && path.ends_with(ending), "{path}");
        assert_eq!((numbers(records, "/body/id"), ids(&objects)), (vec![0, 2], Vec::from_iter(0..500)));
        assert_eq!((rig.checkpoints(), staged(&rig)), (vec![499], vec![]));
    }
}

#[test]
fn a_slot_is_one_folder_whatever_it_holds_and_shows_nothing_that_was_masked() {
    let azurite = Azurite::start();
    let keys = "prefix = '((site))/u=((user))'\ntransforms = ['mask']\n[transforms.mask]\nfields = { user = '\"x\"' }";
    let long = "é".repeat(500);
    for (destination, azurite, start) in
        [(LOCAL.to_owned(), None, ""), (in_azure(&azurite), Some(&azurite), "raw/")]
    {
        let rig = Rig::simple("", &format!("{destination}{keys}"));
        let sites = [json!(".."), json!("../../a\\b"), json!(null), json!("%Y ?"), json!(long), json!(7)];
        rig.append(
            sites
                .iter()
                .enumerate()
                .map(|(id, site)| json!({"id": id, "site": site, "user": "ann"}).to_string()),
        );
        rig.run_to_end();
        let expected = ["%25Y%20%3F", "%2E%2E", "%2E.%2F..%2Fa%5Cb", "7", "none", &long[..98]];
        assert_eq!(folders(&read(&rig, azurite)), expected.map(|name| format!("{start}{name}/u=x")));
    }
}

#[test]
fn records_that_scatter_over_thousands_of_prefixes_all_arrive() {
    let rig = Rig::new(4);
    rig.deliver("", &format!("{LOCAL}prefix = '((site))'\n[runtime]\nmemory_budget_mb = 4"));
    for id in 0..12_000 {
        rig.hub.append("readings", id % 4, json!({"id": id, "site": id % 2000}).to_string()).unwrap();
    }
    rig.run_to_end();
    let objects = read(&rig, None);
    assert_eq!(ids(&objects), Vec::from_iter(0..12_000));
    for (folder, records) in folders(&objects).into_iter().zip(objects.values()) {
        assert!(records.iter().all(|record| record["body"]["site"] == folder.parse::<u64>().unwrap()));
    }
}

#[test]
fn a_backlog_makes_objects_near_their_size_limit() {
    let rig = Rig::simple("", &format!("{LOCAL}prefix = ''\nmax_object_mb = 4"));
    append_noise(&rig, 0..12_000);
    rig.run_to_end();
    let objects = read(&rig, None);
    let megabytes =
        |path: &String| rig.project.path("vault").join(path).metadata().unwrap().len() as f64 / 1_048_576.0;
    let sizes = Vec::from_iter(objects.keys().map(megabytes));
    assert!(
        sizes.len() > 2 && sizes[..sizes.len() - 1].iter().all(|size| (2.5..5.0).contains(size)),
        "{sizes:?}"
    );
    assert_eq!(ids(&objects), Vec::from_iter(0..12_000));
}

#[test]
fn waiting_for_a_commit_is_healthy_and_a_stop_commits() {
    let rig = Rig::simple("", LOCAL);
    let config =
        rig.project.read("hubcap.toml").replace("checkpoint =", "receive.watchdog_secs = 0.1\ncheckpoint =");
    rig.project.write("hubcap.toml", config);
    append_noise(&rig, 0..3000);
    let run = rig.project.spawn(&["run"]);
    let status = || rig.project.run(&["status", "--json"]).success().json();
    eventually("a part", || (!staged(&rig).is_empty()).then_some(()));
    eventually("every event", || (status()["pipelines"][0]["totals"]["eventsIn"] == 3000).then_some(()));
    std::thread::sleep(Duration::from_secs(1));
    assert_eq!(
        (&status()["healthy"], rig.checkpoints(), read(&rig, None).len()),
        (&json!(true), vec![-1], 0)
    );
    run.terminate().success();
    assert_eq!((ids(&read(&rig, None)), rig.checkpoints()), (Vec::from_iter(0..3000), vec![2999]));
}

#[test]
fn a_start_removes_what_a_crash_left_and_not_what_a_live_writer_holds() {
    let rig = Rig::simple("", LOCAL);
    append_noise(&rig, 0..3000);
    let live = rig.project.spawn(&["run"]);
    let held = eventually("a part", || staged(&rig).pop());
    backfill(&rig, "--from earliest").success();
    assert!(held.exists());
    drop(live);
    assert_eq!(ids(&read(&rig, None)).len(), 3000, "only the backfill's objects show");
    rig.run_to_end();
    assert_eq!((staged(&rig), ids(&read(&rig, None)).len()), (vec![], 6000));
}

#[test]
fn an_object_that_is_lost_unfinished_is_read_again_for_the_archive_alone() {
    let rig = Rig::new(1);
    let file = "[destinations.file]\ntype = 'file'\npath = 'out.jsonl'";
    rig.configure(
        "",
        &format!("to = ['vault', 'file']\n{file}\n[destinations.vault]\n{LOCAL}max_wait_secs = 6"),
    );
    append_noise(&rig, 0..3000);
    let run = rig.project.spawn(&["run"]);
    eventually("a part", || staged(&rig).pop());
    std::fs::remove_dir_all(rig.project.path("vault")).unwrap();
    run.wait_for_stderr("an unfinished object was lost");
    rig.append_ids(3000..3010);
    eventually("the checkpoint", || (rig.checkpoints() == [3009]).then_some(()));
    let mut archived = ids(&read(&rig, None));
    archived.dedup();
    assert_eq!(archived, Vec::from_iter(0..3010));
    assert_eq!(numbers(&rig.project.json_lines("out.jsonl"), "/body/id"), archived);
}

#[test]
fn kills_lose_nothing_in_blob_storage() {
    let (azurite, rig) = (Azurite::start(), Rig::new(2));
    rig.deliver("", &format!("{}max_object_mb = 3\nmax_wait_secs = 2", in_azure(&azurite)));
    for round in 0..4 {
        let before = rig.checkpoints();
        append_noise(&rig, round * 7000..(round + 1) * 7000);
        let run = rig.project.spawn(&["run"]);
        eventually("a commit", || (rig.checkpoints() != before).then_some(()));
        drop(run);
    }
    rig.run_to_end();
    let mut archived = ids(&read(&rig, Some(&azurite)));
    archived.dedup();
    assert_eq!(archived, Vec::from_iter(0..28_000));
}

#[test]
fn a_replay_and_a_backfill_wait_for_their_objects() {
    let rig = with_history();
    rig.deliver("fields = { x = 'a.b' }", LOCAL);
    backfill(&rig, "--from 4h --to 1h").success();
    rig.deliver("", LOCAL);
    rig.project.run(&["dead-letters", "replay"]).success();
    backfill(&rig, "--from 1h").success();
    assert_eq!((ids(&read(&rig, None)), rig.dead_letters()), (Vec::from_iter(10..30), vec![]));
}

#[test]
fn a_wrong_key_or_a_file_in_the_way_is_a_pause() {
    let azurite = Azurite::start();
    let wrong_key = in_azure(&azurite).replace(&Azurite::KEY[..8], "AAAAAAAA");
    for (destination, cause) in
        [(wrong_key.as_str(), "storage_connection_string"), (LOCAL, "Not a directory")]
    {
        let rig = Rig::simple("", destination);
        rig.project.write("vault", "");
        rig.append_ids(0..1);
        let said = rig.run_to_pause();
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn a_dry_run_shows_the_prefix_and_mistakes_are_named() {
    let rig = Rig::simple("", &format!("{LOCAL}prefix = '((__eventHub))/((site))/%Y'"));
    rig.project.write("sample.jsonl", r#"{"site":"austin"}"#);
    let shown = rig.project.run(&["run", "--dry-run", "--input", "sample.jsonl"]).success().json();
    assert_eq!(shown["prefix"], "readings/austin/2000");
    for (keys, cause) in [
        ("location = 'vault'\nprefix = '../%Y'", "begins or ends with a dot"),
        ("location = 'vault'\nprefix = '%y'", "not followed by"),
        ("location = 'vault/%Y'", "Move them to `prefix`"),
        ("location = 's3://bucket'", "neither a folder nor a blob container"),
        ("location = 'https://a.blob.core.windows.net/c?sig=hunter2'", "takes no query"),
    ] {
        rig.deliver("", &format!("type = 'archive'\n{keys}"));
        rig.project.run(&["validate"]).exited_with(2).says(&[cause]).hides(&["hunter2"]);
    }
    rig.configure("", &format!("raw_to = 'out'\n[destinations.out]\n{LOCAL}prefix = '((site))'"));
    rig.project.run(&["validate"]).exited_with(2).says(&["`prefix` cannot apply"]);
}
