//! Advances the engine's epoch from a thread of its own, so that no busy runtime can stop the clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::Thread;
use std::time::Duration;

pub(crate) const TICK: Duration = Duration::from_millis(10);
const IDLE_TICKS_BEFORE_SLEEP: u32 = 20;

pub(crate) struct Ticker {
    state: Arc<State>,
    thread: Thread,
}

#[derive(Default)]
struct State {
    running_calls: AtomicUsize,
    was_used: AtomicBool,
    is_dropped: AtomicBool,
}

/// Keeps the clock going.
pub(crate) struct Running<'a>(&'a State);

impl Ticker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let state = Arc::<State>::default();
        let shared = state.clone();
        let tick = move || {
            let mut idle_ticks = 0;
            while !shared.is_dropped.load(SeqCst) {
                std::thread::sleep(TICK);
                engine.increment_epoch();
                let is_busy = shared.was_used.swap(false, SeqCst) || shared.running_calls.load(SeqCst) > 0;
                idle_ticks = if is_busy { 0 } else { idle_ticks + 1 };
                if idle_ticks >= IDLE_TICKS_BEFORE_SLEEP {
                    std::thread::park();
                }
            }
        };
        let thread = std::thread::Builder::new().name("hubcap-epoch".into()).spawn(tick)?.thread().clone();
        Ok(Self { state, thread })
    }

    pub fn run(&self) -> Running<'_> {
        self.state.running_calls.fetch_add(1, SeqCst);
        self.state.was_used.store(true, SeqCst);
        self.thread.unpark();
        Running(&self.state)
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.running_calls.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.is_dropped.store(true, SeqCst);
        self.thread.unpark();
    }
}
