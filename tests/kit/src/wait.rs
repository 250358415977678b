//! Polling for a condition, in place of sleeping for a guessed time.

use std::time::{Duration, Instant};

/// How long a test waits for anything. It is long so that a loaded machine is slow and not red.
pub const PATIENCE: Duration = Duration::from_secs(180);

const PAUSE: Duration = Duration::from_millis(20);

/// Calls `probe` until it gives a value, and panics naming `what` after [`PATIENCE`].
///
/// This blocks the thread. Where the thing awaited runs on the test's own runtime, use [`eventually_async`].
#[track_caller]
pub fn eventually<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = poll(probe) else { panic!("gave up waiting for {what}") };
    value
}

/// [`eventually`] for async tests.
pub async fn eventually_async<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let polling = async {
        loop {
            match probe().await {
                Some(value) => return value,
                None => tokio::time::sleep(PAUSE).await,
            }
        }
    };
    tokio::time::timeout(PATIENCE, polling).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        match probe() {
            Some(value) => return Some(value),
            None => std::thread::sleep(PAUSE),
        }
    }
    None
}
