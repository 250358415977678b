//! `hubcap send`, and the streaming of lines that `hubcap call` shares.

use std::collections::HashSet;
use std::path::Path;

use futures_util::stream::FuturesOrdered;
use futures_util::{FutureExt, StreamExt};
use hubcap_host::settings::{self, Function, PartitionId, Properties, SendEvent, Syntax};
use hubcap_host::{Calls, Connector};

use super::send_report::Report;
use crate::args::{Global, Send};
use crate::failure::{Failure, Outcome};
use crate::input::{self, Pieces};
use crate::lines::Piece;
use crate::session::OWN_FUNCTION;
use crate::{output, signals};

/// What a line costs besides its bytes.
const LINE_OVERHEAD_BYTES: usize = 64;

pub async fn run(global: &Global, args: Send) -> Outcome {
    let is_one_partition = args.partition_id.is_some();
    // To a template an empty id means any partition. Here it is more likely an unset shell variable.
    if args.partition_id.as_deref().is_some_and(|id| id.trim().is_empty()) {
        return Err(Failure::usage("--partition-id is empty"));
    }
    refuse_repeats("--property", &args.property)?;
    let properties = args.property.into_iter().map(|(key, value)| (key, value.into())).collect();
    let send = settings::Send {
        partition_key: args.partition_key,
        partition_id: args.partition_id.map(PartitionId::Template),
        properties: Some(Properties::Table(properties)),
        content_type: args.content_type,
        syntax: Syntax::Literal,
        ..Default::default()
    };
    let connector = global
        .load_with(|common| Function::SendEvent(SendEvent { common, send, ..Default::default() }))
        .await?;
    let report = Report::new(args.body.is_none() && args.file.is_none(), false, is_one_partition);
    let pieces = match (args.body, &args.file) {
        (Some(body), _) => input::just(Piece::of_one(body)),
        (None, Some(path)) => input::read_whole(path)?,
        (None, None) => input::read_text(Path::new("-"))?,
    };
    stream(&connector, OWN_FUNCTION, &Calls::bodies(), pieces, report).await
}

/// Keeping only one of a key's values would be a guess.
pub fn refuse_repeats(flag: &str, pairs: &[(String, String)]) -> Outcome {
    let mut seen = HashSet::new();
    match pairs.iter().find(|(key, _)| !seen.insert(key)) {
        Some((key, _)) => Err(Failure::Usage(format!("{flag} '{key}' is given twice"))),
        None => Ok(()),
    }
}

/// Makes one call per line. A bad line affects no other; a fault of the hub's ends the reading.
pub async fn stream(
    connector: &Connector,
    function: &str,
    form: &Calls,
    mut pieces: Pieces,
    mut report: Report,
) -> Outcome {
    let (mut sender, stop) = (connector.sender(function)?, signals::stop_request()?);
    let progress = output::progress("events sent", false);
    let (mut pending, mut queued_bytes) = (FuturesOrdered::new(), 0);
    let mut is_reading = true;
    while is_reading || !pending.is_empty() {
        tokio::select! {
            biased;
            Some((outcome, numbers, bytes)) = pending.next() => {
                let numbers: Vec<u64> = numbers;
                queued_bytes -= bytes;
                report.add(outcome, &numbers);
                progress.set_position(report.sent as u64);
            }
            () = stop.cancelled(), if is_reading => report.cut_short(Failure::running("interrupted")),
            piece = pieces.next(), if is_reading && queued_bytes < sender.appetite() => match piece {
                Ok(None) => (is_reading, report.is_whole_input) = (false, true),
                Err(error) => report.cut_short(input::unreadable(&error)),
                Ok(Some(piece)) => {
                    report.look_at(&piece);
                    let Piece { data, lines, numbers, unusable } = piece;
                    let bytes = data.len() + lines.len() * LINE_OVERHEAD_BYTES;
                    match sender.submit(form.clone().with_ranges(data, lines)).await {
                        Ok(outcome) => {
                            report.note_read(unusable, &numbers);
                            queued_bytes += bytes;
                            pending.push_back(outcome.map(move |outcome| (outcome, numbers, bytes)));
                        }
                        Err(error) => report.cut_short(error.into()),
                    }
                }
            }
        }
        is_reading &= !report.has_failed();
    }
    drop(progress);
    connector.close().await;
    report.finish()
}
