//! `hubcap consume`

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use hubcap_host::settings::{self, Function};
use hubcap_host::{Batch, Batches, ConsumeOptions, Format};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use tokio::sync::mpsc;

use crate::args::{self, Consume, Global};
use crate::failure::{Failure, Outcome};
use crate::session::OWN_FUNCTION;
use crate::{output, signals};

/// Two batches a partition: one being written, and the next ready.
const UNPRINTED_BYTES: usize = 900 << 10;
/// A pipe that has any room takes this much without blocking.
const ATOMIC_WRITE_BYTES: usize = 4096;

pub async fn run(global: &Global, args: Consume) -> Outcome {
    let decode = match args.decode {
        args::Decode::Auto => settings::Decode::Auto,
        args::Decode::Json => settings::Decode::Json,
        args::Decode::Text => settings::Decode::Text,
        args::Decode::Bytes => settings::Decode::Bytes,
    };
    let format = match args.format {
        args::Format::Envelope => Format::Envelope,
        args::Format::Event => Format::Event,
        args::Format::Body => Format::Body,
    };
    let (consumer_group, start_position, decode) = (args.group, Some(args.from), Some(decode));
    let function = |common| {
        Function::Consume(settings::Consume {
            common,
            consumer_group,
            start_position,
            decode,
            ..Default::default()
        })
    };
    let connector = global.load_with(function).await?;

    let mut options = ConsumeOptions::default();
    (options.peek, options.until_end, options.partitions) = (true, args.until_end, args.partition_id);
    options.unacknowledged_bytes = UNPRINTED_BYTES;
    let stop = signals::stop_request()?;
    let mut batches = connector.consume_with(OWN_FUNCTION, format, options).await?;
    let (printer, mut handed_over) = Printer::new()?;
    let printing = printer.clone();
    let reading = tokio::spawn(async move {
        let outcome = tokio::select! {
            biased;
            read = read(&mut batches, &printing, args.max_events.unwrap_or(usize::MAX)) => read,
            () = stop.cancelled() => Ok(()),
            () = stdout_closed() => Err(Failure::StdoutClosed),
        };
        printing.finish();
        (batches, outcome)
    });
    // This blocks the main thread, on which nothing else runs.
    while let Some(Some((batch, length))) = handed_over.recv().await {
        printer.print_handed_over(batch, length)?;
    }
    let (batches, outcome) = reading.await.map_err(Failure::running)?;
    let _ = batches.close().await;
    connector.close().await;
    outcome
}

async fn read(batches: &mut Batches, printer: &Printer, mut wanted: usize) -> Outcome {
    let progress = output::progress("records", true);
    while wanted > 0 {
        let Some(batch) = batches.next().await? else { break };
        for (event, reason) in batch.rejected() {
            let (partition, sequence_number, offset) =
                (batch.partition_id(), event.sequence_number(), event.offset());
            tracing::warn!(
                partition,
                sequence_number,
                offset,
                "skipped an event: {}",
                output::printable(reason)
            );
        }
        let (count, length) = batch
            .records()
            .take(wanted)
            .fold((0, 0), |(count, length), record| (count + 1, length + record.len()));
        printer.print(batch, length)?;
        progress.inc(count as u64);
        wanted -= count;
    }
    Ok(())
}

type Handover = Option<(Batch, usize)>;

/// A write that may block must stay off the runtime, or the connection's heartbeats would wait on it.
/// Waking the main thread costs more than a lone event does, though, so what cannot block is written at once.
struct Printer {
    /// Records come as whole lines, so the standard library's line buffer would only be in the way.
    stdout: File,
    main_thread: mpsc::UnboundedSender<Handover>,
    handed_over: AtomicUsize,
}

impl Printer {
    fn new() -> io::Result<(Arc<Self>, mpsc::UnboundedReceiver<Handover>)> {
        let (main_thread, batches) = mpsc::unbounded_channel();
        let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        Ok((Arc::new(Self { stdout, main_thread, handed_over: AtomicUsize::new(0) }), batches))
    }

    fn print(&self, batch: Batch, length: usize) -> io::Result<()> {
        let has_room =
            || poll(&mut [PollFd::new(&self.stdout, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1);
        if length <= ATOMIC_WRITE_BYTES && self.handed_over.load(Ordering::Acquire) == 0 && has_room() {
            return self.write(batch, length);
        }
        self.handed_over.fetch_add(1, Ordering::Relaxed);
        let _ = self.main_thread.send(Some((batch, length)));
        Ok(())
    }

    fn print_handed_over(&self, batch: Batch, length: usize) -> io::Result<()> {
        self.write(batch, length)?;
        self.handed_over.fetch_sub(1, Ordering::Release);
        Ok(())
    }

    fn finish(&self) {
        let _ = self.main_thread.send(None);
    }

    fn write(&self, batch: Batch, length: usize) -> io::Result<()> {
        (&self.stdout).write_all(batch.bytes().get(..length).unwrap_or_default())?;
        batch.ack();
        Ok(())
    }
}

/// On a quiet hub no write would ever notice that `head` has gone.
async fn stdout_closed() {
    // With no events asked for, `poll` returns only for an error or a hang-up.
    let wait = || retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None));
    if !matches!(tokio::task::spawn_blocking(wait).await, Ok(Ok(1))) {
        std::future::pending().await
    }
}
