//! Swaps between two builds 500 times, or as often as the argument says, at 1,000 events a second.
//!
//! A pause shows as latency, from the hub's storing an event to the caller's having its record.
//! `worstPerSwapMs` takes the slowest event of each swap, and `worstPerQuietSpellMs` the slowest of
//! each spell between two swaps. The hub runs in this process.

mod support;

use std::sync::Arc;
use std::time::{Duration, Instant};

use hubcap_emulator::Emulator;
use hubcap_host::{Batches, Format, Host};
use parking_lot::Mutex;
use serde_json::{Value, json};
use support::{Outcome, count_argument, resident_mb, spread, tenant};

const PARTITIONS: usize = 4;
const WARM_UP_SWAPS: usize = 20;
const SPELL: Duration = Duration::from_millis(20);
/// The load waits rather than get further ahead, so the hub can keep few events and its memory is level.
const MOST_UNREAD: usize = 1000;

/// Events are numbered by their place in `sent`.
#[derive(Default)]
struct Ledger {
    sent: Vec<Instant>,
    latencies: Vec<Option<Duration>>,
    received: usize,
    repeated: usize,
}

#[tokio::main]
async fn main() -> Outcome {
    let swaps = count_argument(500)?;
    let emulator = Emulator::builder().hub("readings", PARTITIONS).retain_events(MOST_UNREAD + 1);
    let (emulator, host) = (Arc::new(emulator.start().await?), Host::new()?);
    // An empty custom section gives the same code another digest, so it is compiled and mapped apart.
    let second_build = [Host::EMBEDDED_CONNECTOR, b"\0\x03\x02v2"].concat();
    let builds = [host.compile(second_build).await?, host.embedded().await?];
    let (config, policy) = tenant(&emulator, "readings")?;
    let connector = host.load(config, policy).await?;

    let ledger = Arc::<Mutex<Ledger>>::default();
    let reading = tokio::spawn(read(connector.consume("readings", Format::Body).await?, ledger.clone()));
    let loading = tokio::spawn(load(emulator.clone(), ledger.clone()));
    let mut builds = builds.iter().cycle();
    for build in builds.by_ref().take(WARM_UP_SWAPS) {
        connector.swap(build.clone()).await?;
        tokio::time::sleep(SPELL).await;
    }
    while emulator.readers().len() < PARTITIONS && !reading.is_finished() {
        tokio::time::sleep(SPELL).await;
    }

    let (before, links_before) = (usage()?, emulator.counters().attaches);
    let (mut swapping, mut quiet, mut swap_times) = (Vec::new(), Vec::new(), Vec::new());
    let sent = || ledger.lock().sent.len();
    for build in builds.take(swaps) {
        let (first, started) = (sent(), Instant::now());
        connector.swap(build.clone()).await?;
        swap_times.push(started.elapsed());
        tokio::time::sleep(SPELL).await;
        let middle = sent();
        tokio::time::sleep(SPELL).await;
        swapping.push(first..middle);
        quiet.push(middle..sent());
    }
    loading.abort();
    let _cancelled = loading.await;
    let deadline = Instant::now() + Duration::from_secs(30);
    while ledger.lock().latencies.contains(&None) && Instant::now() < deadline {
        tokio::time::sleep(SPELL).await;
    }

    let ledger = ledger.lock();
    let worst = |spells: Vec<std::ops::Range<usize>>| {
        spread(spells.into_iter().filter_map(|spell| *ledger.latencies.get(spell)?.iter().max()?).collect())
    };
    let figures = json!({
        "swaps": swap_times.len(),
        "sent": ledger.sent.len(),
        "lost": ledger.sent.len() - ledger.received,
        "repeated": ledger.repeated,
        "linksOpened": emulator.counters().attaches - links_before,
        "worstPerSwapMs": worst(swapping),
        "worstPerQuietSpellMs": worst(quiet),
        "swapCallMs": spread(swap_times),
        "before": before,
        "after": usage()?,
    });
    println!("{figures:#}");
    Ok(())
}

async fn load(emulator: Arc<Emulator>, ledger: Arc<Mutex<Ledger>>) -> Outcome {
    let mut clock = tokio::time::interval(Duration::from_millis(1));
    loop {
        clock.tick().await;
        let mut ledger = ledger.lock();
        let number = ledger.sent.len();
        if number - ledger.received < MOST_UNREAD {
            ledger.sent.push(Instant::now());
            ledger.latencies.push(None);
            emulator.append("readings", number % PARTITIONS, json!({ "n": number }).to_string())?;
        }
    }
}

async fn read(mut batches: Batches, ledger: Arc<Mutex<Ledger>>) -> Outcome {
    while let Some(batch) = batches.next().await? {
        let Ledger { sent, latencies, received, repeated } = &mut *ledger.lock();
        for record in batch.records() {
            let number = serde_json::from_slice::<Value>(record)?.get("n").and_then(Value::as_u64);
            let number = number.ok_or("a record has no number")? as usize;
            match sent.get(number).zip(latencies.get_mut(number)).ok_or("a record was never sent")? {
                (_, Some(_)) => *repeated += 1,
                (sent, latency) => (*latency, *received) = (Some(sent.elapsed()), *received + 1),
            }
        }
        batch.ack();
    }
    Ok(())
}

fn usage() -> Outcome<Value> {
    Ok(json!({
        "residentMb": resident_mb()?,
        "mappings": std::fs::read_to_string("/proc/self/maps")?.lines().count(),
        "descriptors": std::fs::read_dir("/proc/self/fd")?.count(),
    }))
}
