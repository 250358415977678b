//! `hubcap run --dry-run`: shapes sample bodies offline, and shows where each would go.

use std::io;

use hubcap_amqp::{code, message, write};
use hubcap_host::settings::{Destination, Settings};
use hubcap_host::{EventBatch, Shaped, Source};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::args::{Global, Run};
use crate::failure::{Failure, Outcome};
use crate::input;
use crate::lines::Piece;
use crate::swapped::Swapped;
use crate::{output, preview};

#[derive(Serialize)]
struct Line<'a> {
    pipeline: &'a str,
    line: u64,
    #[serde(flatten)]
    outlet: Outlet<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Outlet<'a> {
    Record { to: &'a str, record: Box<RawValue> },
    Event { to_connection: &'a str, event: Box<RawValue> },
    DeadLetter { dead_letter: &'a str },
    Dropped { dropped: bool },
}

pub async fn run(global: &Global, args: &Run) -> Outcome {
    let (connector, _) = Swapped::load(global, global.read_config()?, false).await?;
    let pipelines = hubcap_pipeline::select(&connector, &args.pipelines)?;
    let mut pieces = input::read(args.input.as_deref().unwrap_or("-".as_ref()))?;
    while let Some(piece) = pieces.next().await.map_err(|error| input::unreadable(&error))? {
        if let Some(line) = piece.too_long {
            return Err(Failure::Usage(format!("line {line}: {}", input::TOO_LONG)));
        }
        let events = as_events(&piece);
        for pipeline in &pipelines {
            for shaped in connector.shape(&Source::Pipeline(pipeline.clone()), "0", &events).await? {
                for (index, outlet) in outlets(&shaped, &events, &connector.settings())? {
                    output::json(&Line {
                        pipeline,
                        line: piece.numbers.get(index).copied().unwrap_or_default(),
                        outlet,
                    })?;
                }
            }
        }
    }
    Ok(())
}

/// As if the hub had just stored them.
fn as_events(piece: &Piece) -> EventBatch {
    let now = jiff::Timestamp::now().as_millisecond();
    let encode = |(range, number): (&std::ops::Range<usize>, &u64)| {
        let mut out = Vec::new();
        write::descriptor(&mut out, code::MESSAGE_ANNOTATIONS);
        write::map(&mut out, |out| {
            write::symbol(out, message::SEQUENCE_NUMBER);
            write::long(out, *number as i64 - 1);
            write::symbol(out, message::OFFSET);
            write::string(out, (number - 1).to_string());
            write::symbol(out, message::ENQUEUED_TIME);
            write::timestamp(out, now);
            3
        });
        write::descriptor(&mut out, code::DATA);
        write::binary(&mut out, piece.data.get(range.clone()).unwrap_or_default());
        out
    };
    let messages: Vec<_> = piece.lines.iter().zip(&piece.numbers).map(encode).collect();
    EventBatch::from_messages(messages.iter().map(Vec::as_slice))
}

fn outlets<'a>(
    shaped: &'a Shaped,
    events: &EventBatch,
    settings: &Settings,
) -> io::Result<Vec<(usize, Outlet<'a>)>> {
    let mut outlets = Vec::new();
    for output in &shaped.outputs {
        if let Some((to_connection, sends)) = output.connection().zip(output.sends.as_ref()) {
            for event in sends.iter() {
                let mut line = Vec::new();
                preview::write_event(&mut line, &event);
                outlets
                    .push((event.origin as usize, Outlet::Event { to_connection, event: as_json(&line)? }));
            }
            continue;
        }
        let is_hub = matches!(settings.destinations.get(&output.target), Some(Destination::EventHub(_)));
        for (position, (index, record)) in output.records.iter().enumerate() {
            // A hub's record is empty, since it gets an event.
            let event = output.records.event(position, events.view()).filter(|_| is_hub);
            outlets.push((
                index,
                Outlet::Record {
                    to: &output.target,
                    record: as_json(event.map_or(record, |event| event.body()))?,
                },
            ));
        }
    }
    outlets.extend(
        shaped
            .rejections
            .iter()
            .map(|rejected| (rejected.index, Outlet::DeadLetter { dead_letter: &rejected.reason })),
    );
    let is_raw = |to: &str| shaped.outputs.iter().any(|output| output.is_raw && output.target == to);
    let is_verdict = |outlet: &Outlet<'_>| {
        shaped.dropped == 0 || !matches!(outlet, Outlet::Record { to, .. } if is_raw(to))
    };
    let seen: std::collections::HashSet<usize> =
        outlets.iter().filter(|(_, outlet)| is_verdict(outlet)).map(|(index, _)| *index).collect();
    outlets.extend(
        shaped
            .range
            .clone()
            .filter(|index| !seen.contains(index))
            .map(|index| (index, Outlet::Dropped { dropped: true })),
    );
    outlets.sort_by_key(|(index, _)| *index);
    Ok(outlets)
}

/// A one-line JSON record as it is, so that its digits are kept; anything else as a string.
fn as_json(record: &[u8]) -> serde_json::Result<Box<RawValue>> {
    let text = String::from_utf8_lossy(record);
    match serde_json::from_str::<Box<RawValue>>(&text) {
        Ok(json) if !json.get().contains('\n') => Ok(json),
        _ => serde_json::value::to_raw_value(&text),
    }
}
