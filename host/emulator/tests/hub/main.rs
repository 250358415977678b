//! The emulator as clients see it: through fe2o3-amqp, and frame by frame where flow control matters.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod access;
mod client;
mod faults;
mod flow;
mod raw;
mod receiving;
mod sending;
mod transports;

use std::time::Duration;

use hubcap_emulator::{Builder, Emulator};

const HUB: &str = "hub";
const HOUR: Duration = Duration::from_secs(3600);
const DEADLINE: Duration = Duration::from_secs(60);

fn builder() -> Builder {
    Emulator::builder().hub(HUB, 4).group("g")
}

async fn start() -> Emulator {
    builder().start().await.unwrap()
}

fn fill(emulator: &Emulator, partition: usize, events: usize) {
    for number in 0..events {
        emulator.append(HUB, partition, number.to_string()).unwrap();
    }
}

async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(DEADLINE, work).await.expect("timed out")
}

async fn until(condition: impl Fn() -> bool) {
    soon(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[track_caller]
fn assert_mentions(found: impl std::fmt::Debug, expected: &str) {
    let found = format!("{found:?}");
    assert!(found.contains(expected), "{expected:?} is not in {found}");
}
