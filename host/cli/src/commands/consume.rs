//! `hubcap consume`

use std::io;
use std::sync::Arc;

use hubcap_destinations::Stdout;
use hubcap_host::processor::DestinationMap;
use hubcap_host::settings::{self, Function};
use hubcap_host::{ConsumeOptions, Format, Source};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

use crate::args::{self, Consume, Global};
use crate::failure::{Failure, Outcome};
use crate::printer::Printer;
use crate::session::OWN_FUNCTION;
use crate::{signals, times};

pub async fn run(global: &Global, args: Consume) -> Outcome {
    if args.to.is_some() {
        times::check_range(args.from, args.to)?;
    }
    let decode = match args.decode {
        args::Decode::Auto => settings::Decode::Auto,
        args::Decode::Json => settings::Decode::Json,
        args::Decode::Text => settings::Decode::Text,
        args::Decode::Bytes => settings::Decode::Bytes,
        args::Decode::Avro => settings::Decode::Avro,
    };
    let format = match args.format {
        args::Format::Envelope => Format::Envelope,
        args::Format::Event => Format::Event,
        args::Format::Body => Format::Body,
    };
    let (consumer_group, start_position, decode) = (args.group, Some(args.from.to_string()), Some(decode));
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
    (options.peek, options.partitions) = (true, args.partition_id);
    (options.until_end, options.until_time) = (args.until_end || args.to.is_some(), args.to);
    let (stop, stdout) = (signals::stop_request()?, Stdout::default());
    let printer = Printer::new(stdout.lines()?, args.max_events.unwrap_or(usize::MAX));
    let destinations = DestinationMap::from([(OWN_FUNCTION.to_owned(), Arc::new(printer.clone()) as _)]);
    let consumer = connector.consumer(
        Source::Function(OWN_FUNCTION.to_owned(), format),
        Arc::new(destinations),
        options,
    )?;
    let enough = async {
        tokio::select! {
            () = stop.cancelled() => {}
            () = printer.has_enough.cancelled() => {}
        }
        printer.finish().await;
    };
    let outcome = tokio::select! {
        biased;
        // Nothing that is left can be printed, so there is nothing to drain.
        () = stdout.closed.cancelled() => return Err(Failure::StdoutClosed),
        () = enough => Ok(()),
        finished = consumer.finished() => finished.map_err(Failure::from),
        () = stdout_closed() => return Err(Failure::StdoutClosed),
    };
    printer.finish().await;
    consumer.stop();
    let _ = consumer.finished().await;
    connector.close().await;
    outcome
}

/// On a quiet hub no write would ever notice that `head` has gone.
async fn stdout_closed() {
    // With no events asked for, `poll` returns only for an error or a hang-up.
    let wait = || retry_on_intr(|| poll(&mut [PollFd::new(&io::stdout(), PollFlags::empty())], None));
    if !matches!(tokio::task::spawn_blocking(wait).await, Ok(Ok(1))) {
        std::future::pending().await
    }
}
