//! Standard error, written by a thread of its own, so that a reader who has stopped holds nothing else up.

use std::io::{self, Write};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// Log lines beyond this many waiting bytes are dropped.
const MAX_QUEUED_BYTES: usize = 1 << 20;

static QUEUE: Mutex<Queue> = Mutex::new(Queue { bytes: Vec::new(), is_writing: false, unreported: 0 });
static CHANGED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Queue {
    bytes: Vec<u8>,
    is_writing: bool,
    /// Lines dropped since the log last said so.
    unreported: u64,
}

/// Takes one whole log line per write.
pub struct LogWriter;

impl Write for LogWriter {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = QUEUE.lock();
        if queue.bytes.len() < MAX_QUEUED_BYTES {
            drop(queue);
            write(line);
        } else {
            queue.unreported += 1;
            DROPPED.fetch_add(1, Ordering::Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Queues `bytes`, however many are waiting.
pub fn write(bytes: &[u8]) {
    static THREAD: Once = Once::new();
    THREAD.call_once(|| drop(std::thread::Builder::new().name("hubcap-stderr".into()).spawn(serve)));
    QUEUE.lock().bytes.extend_from_slice(bytes);
    CHANGED.notify_all();
}

/// Waits until everything is written, or for `timeout`.
pub fn flush(timeout: Duration) {
    CHANGED.wait_while_for(&mut QUEUE.lock(), |queue| queue.is_writing || !queue.bytes.is_empty(), timeout);
}

/// How many log lines were dropped.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

fn serve() {
    loop {
        let mut queue = QUEUE.lock();
        queue.is_writing = false;
        CHANGED.notify_all();
        CHANGED.wait_while(&mut queue, |queue| queue.bytes.is_empty());
        queue.is_writing = true;
        let (bytes, dropped) = (std::mem::take(&mut queue.bytes), std::mem::take(&mut queue.unreported));
        drop(queue);
        let _ = io::stderr().write_all(&bytes);
        if dropped > 0 {
            tracing::warn!(dropped, "log lines were dropped, because standard error was not being read");
        }
    }
}
