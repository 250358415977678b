//! A sink that writes records to stdout.
//!
//! A write that may block must stay off the runtime, or the connection's heartbeats would wait on it.
//! Waking another thread costs more than a lone event does, though, so what cannot block is written at once.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use futures_util::FutureExt;
use hubcap_host::{Abandoned, Confirmation, Delivery, Health, Lane, PartitionSink, Place, Sink};
use indicatif::ProgressBar;
use parking_lot::Mutex;
use rustix::event::PollFlags;
use tokio::sync::{mpsc, oneshot};

use crate::output;
use crate::readiness::is_ready;

/// Two batches a partition: one being written, and the next ready.
const UNPRINTED_BYTES: usize = 900 << 10;
/// A pipe that has any room takes this much without blocking.
const ATOMIC_WRITE_BYTES: usize = 4096;

#[derive(Clone)]
pub struct Printer(Arc<Shared>);

struct Shared {
    /// Records come as whole lines, so the standard library's line buffer would only be in the way.
    stdout: File,
    progress: ProgressBar,
    counts: Mutex<Counts>,
    jobs: mpsc::UnboundedSender<Job>,
}

struct Counts {
    wanted: usize,
    handed_over: usize,
}

enum Job {
    Write { partition: Arc<str>, delivery: Delivery, length: usize, written: oneshot::Sender<()> },
    End(io::Result<()>),
}

/// The writes that may block.
pub struct SlowWrites {
    shared: Arc<Shared>,
    jobs: mpsc::UnboundedReceiver<Job>,
}

impl Printer {
    /// A printer of at most `wanted` records.
    pub fn new(wanted: usize) -> io::Result<(Self, SlowWrites)> {
        let (sender, jobs) = mpsc::unbounded_channel();
        let printer = Self(Arc::new(Shared {
            stdout: File::from(io::stdout().as_fd().try_clone_to_owned()?),
            progress: output::progress("records", true),
            counts: Mutex::new(Counts { wanted, handed_over: 0 }),
            jobs: sender,
        }));
        if wanted == 0 {
            printer.finish();
        }
        Ok((printer.clone(), SlowWrites { shared: printer.0, jobs }))
    }

    /// Ends printing, after what has been handed over.
    pub fn finish(&self) {
        self.0.end(&mut self.0.counts.lock(), Ok(()));
    }
}

impl SlowWrites {
    /// Writes until printing ends. It blocks its thread, so nothing else may run there.
    pub async fn run(mut self) -> io::Result<()> {
        let outcome = loop {
            match self.jobs.recv().await {
                Some(Job::Write { partition, delivery, length, written }) => {
                    log_rejections(&partition, &delivery);
                    if let Err(error) = self.shared.write(&delivery, length) {
                        break Err(error);
                    }
                    self.shared.counts.lock().handed_over -= 1;
                    let _ = written.send(());
                }
                Some(Job::End(outcome)) => break outcome,
                None => break Ok(()),
            }
        };
        self.shared.progress.finish_and_clear();
        outcome
    }
}

impl Shared {
    fn print(&self, partition: &Arc<str>, delivery: Delivery) -> Confirmation {
        let mut counts = self.counts.lock();
        let records = delivery.shaped.lanes.iter().flat_map(Lane::records).take(counts.wanted);
        let (count, length) =
            records.fold((0, 0), |(count, length), (_, record)| (count + 1, length + record.len()));
        counts.wanted -= count;
        if !self.progress.is_hidden() {
            self.progress.inc(count as u64);
        }
        // Rejections go to stderr, which may block too.
        let is_small = length <= ATOMIC_WRITE_BYTES && delivery.shaped.rejections.is_empty();
        let confirmation = if is_small && counts.handed_over == 0 && is_ready(&self.stdout, PollFlags::OUT) {
            let written = self.write(&delivery, length).map_err(|error| self.end(&mut counts, Err(error)));
            std::future::ready(written.map(|()| Vec::new()).map_err(|()| Abandoned)).boxed()
        } else {
            let (written, confirmed) = oneshot::channel();
            counts.handed_over += 1;
            let _ = self.jobs.send(Job::Write { partition: partition.clone(), delivery, length, written });
            confirmed.map(|written| written.map(|()| Vec::new()).map_err(|_| Abandoned)).boxed()
        };
        if counts.wanted == 0 {
            self.end(&mut counts, Ok(()));
        }
        confirmation
    }

    fn write(&self, delivery: &Delivery, length: usize) -> io::Result<()> {
        let records = delivery.shaped.lanes.first().and_then(|lane| lane.data().get(..length));
        (&self.stdout).write_all(records.unwrap_or_default())
    }

    fn end(&self, counts: &mut Counts, outcome: io::Result<()>) {
        counts.wanted = 0;
        let _ = self.jobs.send(Job::End(outcome));
    }
}

fn log_rejections(partition: &str, delivery: &Delivery) {
    for rejection in &delivery.shaped.rejections {
        let Some(event) = delivery.events.get(rejection.index) else { continue };
        let (sequence_number, offset) = (event.sequence_number(), event.offset());
        tracing::warn!(
            partition,
            sequence_number,
            offset,
            "skipped an event: {}",
            output::printable(&rejection.reason)
        );
    }
}

impl Sink for Printer {
    fn open(&self, place: Place, _: Health) -> Box<dyn PartitionSink> {
        Box::new(PartitionPrinter { shared: self.0.clone(), partition: place.partition.into() })
    }

    fn window_bytes(&self) -> usize {
        UNPRINTED_BYTES
    }
}

struct PartitionPrinter {
    shared: Arc<Shared>,
    partition: Arc<str>,
}

impl PartitionSink for PartitionPrinter {
    fn deliver(&mut self, delivery: Delivery) -> Confirmation {
        self.shared.print(&self.partition, delivery)
    }
}
