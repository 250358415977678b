//! What a pipeline costs in memory, processor time and storage requests, with the default settings.
//!
//! Memory and processor time are read from Linux's `/proc`.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use hubcap_emulator::Emulator;
use hubcap_testkit::PATIENCE;
use serde::Deserialize;
use serde_json::json;

use crate::rig::{HUB, Rig, scale, wait_until};
use crate::storage::Request;

const PARTITIONS: usize = 32;
const EVENT_BYTES: usize = 200_000;
const MEMORY_LIMIT_MB: usize = 200;

/// In user and kernel mode together.
fn processor_time(process: u32) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let times = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(2);
    times.map(|ticks| Duration::from_millis(10) * ticks.parse::<u32>().unwrap()).sum()
}

struct KilledOnDrop(Child);

impl Drop for KilledOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Position {
    partition_id: String,
    sequence_number: usize,
}

/// `HUBCAP_BACKLOG_MB` and `HUBCAP_DESTINATION_EVENTS_PER_SEC` change the run.
#[test]
fn memory_stays_flat_and_no_partition_starves_behind_a_slow_destination() {
    let (backlog_mb, rate) =
        (scale("HUBCAP_BACKLOG_MB", 256), scale("HUBCAP_DESTINATION_EVENTS_PER_SEC", 100));
    let each = (backlog_mb * 1_000_000).div_ceil(EVENT_BYTES * PARTITIONS);
    let rig = Rig::on(Emulator::builder().hub(HUB, PARTITIONS).retain_bytes(usize::MAX));
    rig.set("destinations.archive.type", "stdout").set("destinations.archive.path", ());
    rig.connection("checkpoint.interval_secs", ());
    let body = json!({ "padding": "x".repeat(EVENT_BYTES) }).to_string();
    for event in 0..each * PARTITIONS {
        rig.hub.append(HUB, event % PARTITIONS, &body).unwrap();
    }
    // Compiles the connector, so that the peak is the pipeline's.
    rig.project.run(&["validate"]).success();

    let mut command = rig.project.command(&["run", "--log-level", "error"]);
    let mut process = KilledOnDrop(command.stdout(Stdio::piped()).spawn().unwrap());
    let (handed_over, lines) = std::sync::mpsc::sync_channel(0);
    let mut printed = BufReader::new(process.0.stdout.take().unwrap()).lines();
    std::thread::spawn(move || printed.try_for_each(|line| handed_over.send(line.unwrap())));

    let (mut delivered, mut halfway) = ([0; PARTITIONS], None);
    for count in 1..=each * PARTITIONS {
        let line = lines.recv_timeout(PATIENCE).unwrap();
        let position: Position =
            serde_json::from_str(&format!("{}}}", line.split(",\"offset\"").next().unwrap())).unwrap();
        let next = &mut delivered[position.partition_id.parse::<usize>().unwrap()];
        assert!(position.sequence_number == *next && line.len() > EVENT_BYTES);
        *next += 1;
        if count == each * PARTITIONS / 2 {
            halfway =
                Some((hubcap_testkit::peak_memory_mb(process.0.id()), delivered.into_iter().min().unwrap()));
        }
        std::thread::sleep(Duration::from_secs(1) / rate as u32);
    }

    let (peak, (peak_halfway, least_halfway)) =
        (hubcap_testkit::peak_memory_mb(process.0.id()), halfway.unwrap());
    println!("{backlog_mb} MB of backlog: peak RSS {peak_halfway} MB halfway and {peak} MB at the end");
    println!("halfway, the slowest partition had delivered {least_halfway} of its {each} events");
    assert!(peak < MEMORY_LIMIT_MB && peak <= peak_halfway * 5 / 4);
    assert!(least_halfway >= each / 8, "a partition starved");
}

/// `HUBCAP_COST_SECS` is how long it is busy, and then how long it is idle.
#[test]
fn checkpoints_are_written_on_an_interval_and_never_when_idle() {
    const INTERVAL_SECS: usize = 5;
    let period = Duration::from_secs(scale("HUBCAP_COST_SECS", 10) as u64);
    let (rig, storage) = Rig::with_blobs(PARTITIONS);
    for key in ["interval_secs", "balance_interval_secs", "ownership_expiry_secs"] {
        rig.connection(&format!("checkpoint.{key}"), ());
    }
    let process = rig.start();
    wait_until("every reader", || rig.shares() == [PARTITIONS]);

    let kinds: [fn(&Request) -> bool; 4] = [
        |request| request.writes("/checkpoint/"),
        |request| request.writes("/ownership/"),
        Request::lists_owners,
        |_| true,
    ];
    let measure = |label: &str, step: &mut dyn FnMut()| {
        let (began, time, before) =
            (Instant::now(), processor_time(process.id()), kinds.map(|kind| storage.count(kind)));
        while began.elapsed() < period {
            step();
            std::thread::sleep(Duration::from_millis(5));
        }
        let [checkpoints, claims, lists, all] =
            std::array::from_fn(|kind| storage.count(kinds[kind]) - before[kind]);
        let (seconds, used) = (began.elapsed().as_secs_f64(), processor_time(process.id()) - time);
        println!(
            "{label} for {seconds:.0} s: {checkpoints} checkpoints, {claims} renewals, {lists} listings, \
             {:.0} requests an hour, {:.2}% of a core",
            all as f64 * 3600.0 / seconds,
            100.0 * used.as_secs_f64() / seconds
        );
        (checkpoints, seconds as usize)
    };

    let mut partitions = (0..PARTITIONS).cycle();
    let (checkpoints, seconds) = measure("busy", &mut || rig.send(partitions.next().unwrap(), 1));
    assert!(checkpoints <= PARTITIONS * (seconds / INTERVAL_SECS + 1));
    wait_until("every checkpoint", || rig.shown("lag") == json!(vec![0; PARTITIONS]));
    assert_eq!(measure("idle", &mut || {}).0, 0);

    let writes = storage.count(|request| request.writes("/")) as u64;
    rig.wait_for_status("the count of requests", |status| {
        status["totals"]["storageRequests"].as_u64() >= Some(writes)
    });
}
