//! Three processes share a hub while they are killed and their sockets are cut.
//!
//! `HUBCAP_CHAOS_EVENTS`, `HUBCAP_CHAOS_KILLS` and `HUBCAP_CHAOS_SEED` change the run.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::Duration;

use hubcap_testkit::{Process, Relay, eventually};
use serde::Deserialize;
use serde_json::json;

use crate::rig::{OUT, Rig, scale, wait_until};

const PARTITIONS: usize = 8;
/// Each kill comes at one of this many steps, and events are sent at every step.
const STEPS: usize = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    partition_id: String,
    sequence_number: usize,
    body: Body,
}

#[derive(Deserialize)]
struct Body {
    n: usize,
}

#[test]
fn no_event_is_lost_or_out_of_order_through_kills_and_cut_sockets() {
    let (events, kills) = (scale("HUBCAP_CHAOS_EVENTS", 20_000), scale("HUBCAP_CHAOS_KILLS", 6));
    let seed = scale("HUBCAP_CHAOS_SEED", 1);
    let mut random = fastrand::Rng::with_seed(seed as u64);
    let (rig, storage) = Rig::with_blobs(PARTITIONS);
    let to_storage = Relay::start(storage.port());
    rig.connection("checkpoint.connection_string", storage.connection_string_through(to_storage.port()))
        .connection("checkpoint.interval_secs", 0.3)
        .connection("checkpoint.balance_interval_secs", 0.4)
        .connection("checkpoint.ownership_expiry_secs", 3);
    let mut processes = [(); 3].map(|()| rig.project.spawn(&["run"]));
    wait_until("shares of 3, 3 and 2", || rig.shares() == [3, 3, 2]);

    let (mut sent, mut cuts) = ([0; PARTITIONS], 0);
    for kill in 0..kills {
        let victim = one_that_reads(&processes, &mut random);
        let [kill_at, hub_cut_at, storage_cut_at] = [(); 3].map(|()| random.usize(..2 * STEPS));
        for step in 0..STEPS {
            let due = events * (kill * STEPS + step + 1) / (kills * STEPS) - sent.iter().sum::<usize>();
            for (partition, sent) in sent.iter_mut().enumerate() {
                let count = (due + partition) / PARTITIONS;
                rig.send(partition, count);
                *sent += count;
            }
            // Half of the cuts fall after the last step, and so do not happen.
            if step == hub_cut_at {
                rig.hub.cut_connections();
            }
            if step == storage_cut_at {
                to_storage.cut();
            }
            cuts += usize::from(step == hub_cut_at) + usize::from(step == storage_cut_at);
            if step == kill_at % STEPS {
                assert!(
                    processes[victim].is_running(),
                    "it ended by itself:\n{}",
                    processes[victim].stderr()
                );
                // Dropping a process sends it SIGKILL.
                processes[victim] = rig.project.spawn(&["run"]);
            }
            std::thread::sleep(Duration::from_millis(random.u64(20..100)));
        }
    }

    let ends = json!(sent.map(|count| count - 1));
    wait_until("shares of 3, 3 and 2 again", || rig.shares() == [3, 3, 2]);
    wait_until("every checkpoint to reach the end", || rig.shown("sequenceNumber") == ends);
    processes.into_iter().for_each(|process| drop(process.terminate().success()));

    let (delivered, repeats) = audit(&rig);
    assert_eq!((delivered, delivered.iter().sum()), (sent, events));
    println!("seed {seed}: {events} events, {kills} kills, {cuts} cuts: 0 lost, {repeats} repeated");
}

/// Killing one that has not yet taken a partition would test nothing.
fn one_that_reads(processes: &[Process], random: &mut fastrand::Rng) -> usize {
    let first = random.usize(..processes.len());
    let in_turn = (first..processes.len()).chain(0..first);
    let reads = |index: &usize| processes[*index].stderr().contains("starting ");
    eventually("a process that reads", || in_turn.clone().find(reads))
}

/// How many events of each partition were delivered, and how many deliveries were repeats.
fn audit(rig: &Rig) -> ([usize; PARTITIONS], usize) {
    let (mut delivered, mut repeats) = ([0; PARTITIONS], 0);
    for line in BufReader::new(File::open(rig.project.path(OUT)).unwrap()).lines().map(Result::unwrap) {
        let record: Record = serde_json::from_str(&line).unwrap_or_else(|error| panic!("{error}: {line}"));
        let next = &mut delivered[record.partition_id.parse::<usize>().unwrap()];
        assert_eq!(record.body.n, record.sequence_number);
        assert!(record.sequence_number <= *next, "event {next} should have come before {line}");
        if record.sequence_number == *next { *next += 1 } else { repeats += 1 }
    }
    (delivered, repeats)
}
