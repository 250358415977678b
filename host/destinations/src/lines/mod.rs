//! The `file` and `stdout` destinations.
//!
//! Each has a thread, since a disk, a pipe or a lock can block. Whatever gathers during one write and sync
//! goes out in the next, so a sync costs little per record when there are many.

mod file;
mod stdout;

use std::fs::File;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use hubcap_config::Policy;
use hubcap_error::Error;
use hubcap_net::Backoff;
use hubcap_processor::{Ack, Delivery, Destination, Stream, Writer};
use parking_lot::Mutex;
pub use stdout::Stdout;
use tokio::sync::oneshot;

/// A path that takes longer to open, such as a pipe with no reader, is left to health to report.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);

trait Target: Send + 'static {
    /// Writes all of `buffers` durably. After an error, the same buffers may be given again.
    fn write(&mut self, buffers: &[&[u8]]) -> Result<(), Error>;
}

enum Request {
    Write(Write),
    /// Is answered once everything before it is written.
    Barrier(oneshot::Sender<()>),
}

/// It holds no records, so a thread that is stuck keeps none alive.
struct Write {
    ack: Ack,
    length: usize,
    stream: Arc<Stream>,
}

/// Appends records to a file or to standard output. Clones share it.
#[derive(Clone)]
pub struct Lines {
    requests: mpsc::Sender<Request>,
    /// How many writes the thread has yet to finish.
    queued: Arc<Mutex<usize>>,
    /// Standard output, for the writes that need not wait for the thread.
    direct: Option<Arc<File>>,
}

pub(crate) async fn to_file(path: &Path, policy: Arc<Policy>) -> Result<Lines, Error> {
    let (opened, outcome) = oneshot::channel();
    let lines = Lines::start(file::LazyFile::new(path, policy), |file| drop(opened.send(file.write(&[]))))?;
    match tokio::time::timeout(OPEN_TIMEOUT, outcome).await {
        Ok(Ok(Err(error))) => Err(Error::Invalid(hubcap_error::Cause::of(error))),
        _ => Ok(lines),
    }
}

impl Lines {
    fn start<T: Target>(mut target: T, first: impl FnOnce(&mut T) + Send + 'static) -> Result<Self, Error> {
        let ((requests, queue), queued) = (mpsc::channel(), Arc::<Mutex<usize>>::default());
        let counted = queued.clone();
        let work = move || {
            first(&mut target);
            serve(target, &queue, &counted);
        };
        std::thread::Builder::new().name("hubcap-lines".into()).spawn(work).map_err(Error::retry)?;
        Ok(Self { requests, queued, direct: None })
    }

    /// Writes the first `length` bytes of a delivery's records, and confirms it.
    pub fn write(&self, stream: &Arc<Stream>, Delivery { output, ack, .. }: Delivery, length: usize) {
        let mut queued = self.queued.lock();
        let bytes = output.records.data().get(..length).unwrap_or_default();
        if *queued == 0 && self.direct.as_ref().is_some_and(|file| stdout::write_at_once(file, bytes)) {
            return ack.confirm();
        }
        *queued += 1;
        let _ = self.requests.send(Request::Write(Write { ack, length, stream: stream.clone() }));
    }

    /// Waits until everything so far is written or withdrawn.
    pub async fn drained(&self) {
        let (reached, barrier) = oneshot::channel();
        let _ = self.requests.send(Request::Barrier(reached));
        let _ = barrier.await;
    }
}

fn serve(mut target: impl Target, queue: &mpsc::Receiver<Request>, queued: &Mutex<usize>) {
    while let Ok(first) = queue.recv() {
        let (mut writes, mut barriers) = (Vec::new(), Vec::new());
        for request in std::iter::once(first).chain(queue.try_iter()) {
            match request {
                Request::Write(write) => writes.push(write),
                Request::Barrier(reached) => barriers.push(reached),
            }
        }
        write_all(&mut target, &writes);
        *queued.lock() -= writes.len();
        writes.into_iter().for_each(|write| write.ack.confirm());
        barriers.into_iter().for_each(|reached| reached.send(()).unwrap_or_default());
    }
}

/// Tries until the records are written, or nobody wants them written any more.
fn write_all(target: &mut impl Target, writes: &[Write]) {
    let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
    loop {
        let wanted: Vec<_> = writes.iter().filter_map(|write| Some((write, write.ack.output()?))).collect();
        let buffers = wanted.iter().filter_map(|(write, output)| output.records.data().get(..write.length));
        if wanted.is_empty() {
            return;
        }
        let Err(error) = target.write(&buffers.collect::<Vec<_>>()) else { return };
        // A delivery that was withdrawn meanwhile is no longer this destination's to report on.
        wanted
            .into_iter()
            .filter(|(write, _)| write.ack.output().is_some())
            .for_each(|(write, _)| write.stream.failed(&error));
        std::thread::sleep(backoff.next_delay());
    }
}

impl Destination for Lines {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(LinesWriter { lines: self.clone(), stream: Arc::new(stream) })
    }
}

struct LinesWriter {
    lines: Lines,
    stream: Arc<Stream>,
}

impl Writer for LinesWriter {
    fn write(&mut self, delivery: Delivery) {
        let length = delivery.output.records.data().len();
        self.lines.write(&self.stream, delivery, length);
    }
}
