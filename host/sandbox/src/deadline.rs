//! The two clocks of a call: how long the guest runs, and how long it waits.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::ticker::TICK;
use hubcap_config::Limits;
use hubcap_error::Fault;
use rustix::time::{ClockId, clock_gettime};

/// A query is bounded by its service's retries; this only ends a call that never stops asking.
const LONGEST_HOST_TIME: Duration = Duration::from_secs(900);

/// The time that the host has kept the guest waiting, for a service's answer or for other tenants' time slices.
#[derive(Clone, Default)]
pub(crate) struct HostTime(Arc<Mutex<(Duration, Option<Instant>)>>);

impl HostTime {
    pub async fn count<T>(&self, work: impl Future<Output = T>) -> T {
        self.0.lock().1 = Some(Instant::now());
        let answer = work.await;
        let total = self.total();
        *self.0.lock() = (total, None);
        answer
    }

    fn total(&self) -> Duration {
        let (finished, since) = *self.0.lock();
        finished + since.map_or(Duration::ZERO, |since| since.elapsed())
    }
}

/// Runs `call`, which must yield at each tick, and drops it once it has run or waited too long.
pub(crate) async fn within<T>(
    limits: Limits,
    may_run: Duration,
    started: Instant,
    host_time: HostTime,
    call: impl Future<Output = T>,
) -> Result<T, Fault> {
    let may_wait = Duration::from_millis(limits.wait_timeout_ms.into());
    let before = host_time.total();
    // Most calls never wait, and need no alarm.
    let (mut call, mut alarm) = (pin!(call), None);
    let (mut ran, mut polled) = (Duration::ZERO, Duration::ZERO);
    poll_fn(|context| {
        // Reading the thread's clock is a system call, so the first time slice is taken at its usual length.
        let (resumed, cpu_before) =
            if alarm.is_none() { (started, None) } else { (Instant::now(), Some(cpu_time())) };
        if let Poll::Ready(value) = call.as_mut().poll(context) {
            return Poll::Ready(Ok(value));
        }
        ran += cpu_before.map_or(resumed.elapsed().min(TICK), |before| cpu_time().saturating_sub(before));
        polled += resumed.elapsed();
        if ran > may_run {
            return Poll::Ready(Err(Fault::limit("running time", "call_timeout_ms", limits.call_timeout_ms)));
        }
        let alarm =
            alarm.get_or_insert_with(|| Box::pin(tokio::time::sleep_until((started + may_wait).into())));
        while alarm.as_mut().poll(context).is_ready() {
            let excused = polled + (host_time.total() - before).min(LONGEST_HOST_TIME);
            let Some(left) = (may_wait + excused).checked_sub(started.elapsed()) else {
                let fault = Fault::limit("waiting time", "wait_timeout_ms", limits.wait_timeout_ms);
                return Poll::Ready(Err(fault));
            };
            alarm.as_mut().reset(tokio::time::Instant::now() + left.max(TICK));
        }
        Poll::Pending
    })
    .await
}

/// Unlike the time of day, this stands still while a busy machine runs other threads.
fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
