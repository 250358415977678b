//! `hubcap consume`

use std::io::Write;
use std::os::fd::AsFd;

use hubcap_host::settings::{self, Function};
use hubcap_host::{Batches, ConsumeOptions, Format};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::args::{self, Consume, Global};
use crate::failure::{Failure, Outcome};
use crate::session::OWN_FUNCTION;
use crate::{output, signals};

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
    let stop = signals::stop_request()?;
    let mut batches = connector.consume_with(OWN_FUNCTION, format, options).await?;
    let outcome = tokio::select! {
        biased;
        () = stop.cancelled() => Ok(()),
        printed = print(&mut batches, args.max_events.unwrap_or(usize::MAX)) => printed,
        () = stdout_closed() => Err(Failure::StdoutClosed),
    };
    let _ = batches.close().await;
    connector.close().await;
    outcome
}

/// It blocks the main thread, on which nothing else runs.
async fn print(batches: &mut Batches, mut wanted: usize) -> Outcome {
    let progress = output::progress("records", true);
    // Records come as whole lines, so the standard library's line buffer would only be in the way.
    let mut stdout = std::fs::File::from(std::io::stdout().as_fd().try_clone_to_owned()?);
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
        stdout.write_all(batch.bytes().get(..length).unwrap_or_default())?;
        progress.inc(count as u64);
        wanted -= count;
        batch.ack();
    }
    Ok(())
}

/// On a quiet hub no write would ever notice that `head` has gone.
async fn stdout_closed() {
    // With no events asked for, `poll` returns only for an error or a hang-up.
    let wait = || retry_on_intr(|| poll(&mut [PollFd::new(&std::io::stdout(), PollFlags::empty())], None));
    if !matches!(tokio::task::spawn_blocking(wait).await, Ok(Ok(1))) {
        std::future::pending().await
    }
}
