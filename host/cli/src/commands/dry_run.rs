//! `hubcap run --dry-run`: shapes sample bodies offline, and shows where each would go.

use hubcap_host::{EventBatch, OFFLINE_TIME_MILLIS};
use serde::Serialize;

use crate::args::{Global, Run};
use crate::failure::{Failure, Outcome};
use crate::lines::Piece;
use crate::offline::{MadeUp, Outlet, outlets};
use crate::swapped::Swapped;
use crate::{input, output};

#[derive(Serialize)]
struct Line<'a> {
    pipeline: &'a str,
    line: u64,
    #[serde(flatten)]
    outlet: Outlet<'a>,
}

pub async fn run(global: &Global, args: &Run) -> Outcome {
    let config = global.read_config_to_select()?.0.offline(Default::default());
    let (connector, _) = Swapped::load(global, config, false).await?;
    let mut sources = hubcap_pipeline::sources(&connector, &args.pipelines)?;
    // The bodies come from one hub of each pipeline: the one that is named, or else its first.
    sources.dedup_by(|next, kept| {
        let is_same_pipeline = next.name() == kept.name();
        if is_same_pipeline && next.hub() == global.event_hub.as_deref() {
            std::mem::swap(next, kept);
        }
        is_same_pipeline
    });
    let mut pieces = input::read(args.input.as_deref().unwrap_or("-".as_ref()))?;
    while let Some(piece) = pieces.next().await.map_err(|error| input::unreadable(&error))? {
        if let Some((line, problem)) = piece.unusable {
            return Err(Failure::Usage(format!("line {line}: {problem}")));
        }
        let events = as_events(&piece);
        for source in &sources {
            for shaped in connector.shape(source, "0", &events).await? {
                for (index, outlet) in outlets(&shaped, &events, &connector.settings())? {
                    let line = piece.numbers.get(index).copied().unwrap_or_default();
                    output::json(&Line { pipeline: source.name(), line, outlet })?;
                }
            }
        }
    }
    Ok(())
}

fn as_events(piece: &Piece) -> EventBatch {
    let encode = |(range, number): (&std::ops::Range<usize>, &u64)| {
        let body = piece.data.get(range.clone()).unwrap_or_default();
        MadeUp {
            sequence_number: *number as i64 - 1,
            enqueued_time: OFFLINE_TIME_MILLIS,
            key: None,
            header: &[],
            body,
        }
        .encode()
    };
    let messages: Vec<_> = piece.lines.iter().zip(&piece.numbers).map(encode).collect();
    EventBatch::from_messages(messages.iter().map(Vec::as_slice))
}
