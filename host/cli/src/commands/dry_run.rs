//! `hubcap run --dry-run`: shapes sample bodies offline, and shows where each would go.

use std::io;

use hubcap_host::settings::{Destination, Settings};
use hubcap_host::{EventBatch, Shaped, Source};
use hubcap_wire::{code, message, write};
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
    fate: Fate<'a>,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Fate<'a> {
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
                for (index, fate) in fates(&shaped, &events, &connector.settings())? {
                    output::json(&Line {
                        pipeline,
                        line: piece.numbers.get(index).copied().unwrap_or_default(),
                        fate,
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

fn fates<'a>(
    shaped: &'a Shaped,
    events: &EventBatch,
    settings: &Settings,
) -> io::Result<Vec<(usize, Fate<'a>)>> {
    let mut fates = Vec::new();
    for lane in &shaped.lanes {
        let is_hub = matches!(settings.destinations.get(&lane.target), Some(Destination::EventHub(_)));
        for (place, (index, record)) in lane.records().enumerate() {
            // A hub's record is empty, since it gets an event.
            let record = lane.event(place, events).filter(|_| is_hub).map_or(record, |event| event.body());
            fates.push((index, Fate::Record { to: &lane.target, record: as_json(record)? }));
        }
    }
    for (to_connection, events) in &shaped.sends {
        for event in events.iter() {
            let mut line = Vec::new();
            preview::write_event(&mut line, &event);
            fates.push((event.origin as usize, Fate::Event { to_connection, event: as_json(&line)? }));
        }
    }
    fates.extend(
        shaped
            .rejections
            .iter()
            .map(|rejected| (rejected.index, Fate::DeadLetter { dead_letter: &rejected.reason })),
    );
    let is_raw = |to: &str| shaped.lanes.iter().any(|lane| lane.is_raw() && lane.target == to);
    let is_verdict =
        |fate: &Fate<'_>| shaped.dropped == 0 || !matches!(fate, Fate::Record { to, .. } if is_raw(to));
    let seen: std::collections::HashSet<usize> =
        fates.iter().filter(|(_, fate)| is_verdict(fate)).map(|(index, _)| *index).collect();
    fates.extend(
        shaped
            .range
            .clone()
            .filter(|index| !seen.contains(index))
            .map(|index| (index, Fate::Dropped { dropped: true })),
    );
    fates.sort_by_key(|(index, _)| *index);
    Ok(fates)
}

/// A one-line JSON record as it is, so that its digits are kept; anything else as a string.
fn as_json(record: &[u8]) -> serde_json::Result<Box<RawValue>> {
    let text = String::from_utf8_lossy(record);
    match serde_json::from_str::<Box<RawValue>>(&text) {
        Ok(json) if !json.get().contains('\n') => Ok(json),
        _ => serde_json::value::to_raw_value(&text),
    }
}
