//! The `file` and `stdout` destinations.
//!
//! Each has a thread, since a disk or a pipe can block. Whatever gathers during one write and sync
//! goes out in the next, so a sync costs little per record when there are many.

mod file;
mod stdout;

use std::io;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use futures_util::FutureExt;
use hubcap_host::net::Backoff;
use hubcap_host::{Abandoned, Confirmation, Error, Lane, Policy};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{Destination, Records, Stream, Writer};

trait Output: Send + 'static {
    /// Writes all of `buffers` durably. After an error, the same buffers may be given again.
    fn write(&mut self, buffers: &[&[u8]]) -> io::Result<()>;
}

struct Job {
    lane: Lane,
    stream: Arc<Stream>,
    done: oneshot::Sender<()>,
}

pub(crate) struct Lines(mpsc::Sender<Job>);

pub(crate) fn to_file(path: &Path, policy: Arc<Policy>) -> Result<Lines, Error> {
    let file = file::AppendedFile::open(path, policy).map_err(|error| Error::Invalid(error.to_string()))?;
    start(file, CancellationToken::new())
}

pub(crate) fn to_stdout(closed: CancellationToken) -> Result<Lines, Error> {
    start(stdout::Stdout, closed)
}

fn start(output: impl Output, closed: CancellationToken) -> Result<Lines, Error> {
    let (jobs, queue) = mpsc::channel();
    let thread = std::thread::Builder::new().name("hubcap-lines".into());
    thread.spawn(move || serve(output, &queue, &closed)).map_err(|error| Error::Retry(error.to_string()))?;
    Ok(Lines(jobs))
}

fn serve(mut output: impl Output, queue: &mpsc::Receiver<Job>, closed: &CancellationToken) {
    while let Ok(first) = queue.recv() {
        let mut jobs: Vec<Job> = std::iter::once(first).chain(queue.try_iter()).collect();
        let mut backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(5));
        loop {
            jobs.retain(|job| !job.done.is_closed());
            match output.write(&jobs.iter().map(|job| job.lane.data()).collect::<Vec<_>>()) {
                Ok(()) => break,
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => return closed.cancel(),
                Err(_) if jobs.is_empty() => break,
                Err(error) => jobs.iter().for_each(|job| job.stream.failing(&error)),
            }
            std::thread::sleep(backoff.next_delay());
        }
        for job in jobs {
            if backoff.attempts() > 0 {
                job.stream.recovered();
            }
            let _ = job.done.send(());
        }
    }
}

impl Destination for Lines {
    fn writer(&self, stream: Stream) -> Box<dyn Writer> {
        Box::new(LinesWriter { jobs: self.0.clone(), stream: Arc::new(stream) })
    }
}

struct LinesWriter {
    jobs: mpsc::Sender<Job>,
    stream: Arc<Stream>,
}

impl Writer for LinesWriter {
    fn write(&mut self, records: Records) -> Confirmation {
        let (done, written) = oneshot::channel();
        let _ = self.jobs.send(Job { lane: records.lane, stream: self.stream.clone(), done });
        written.map(|written| written.map(|()| Vec::new()).map_err(|_| Abandoned)).boxed()
    }
}
