//! `hubcap checkpoints` and `hubcap dead-letters`

use futures_util::future::try_join_all;
use hubcap_host::{Connector, Source};
use hubcap_pipeline::dead_letters::Selection;
use hubcap_pipeline::rename::{self, Moved};
use hubcap_pipeline::{checkpoints, dead_letters, select, sources};
use serde_json::json;

use crate::args::{Checkpoints, DeadLetters, Global, LetterSelection, Listing};
use crate::failure::{Failure, Outcome};
use crate::swapped::Swapped;
use crate::{logging, output};

/// A configuration, and the hubs that a command is about.
struct Scope<'a> {
    connector: Connector,
    /// `--event-hub`
    hub: Option<&'a str>,
    /// Whether that also selects among pipelines with one hub, and did not set their hub.
    is_listed: bool,
}

impl Scope<'_> {
    fn sources(&self, pipelines: &[String]) -> Outcome<Vec<Source>> {
        let (all, mut chosen) = (sources(&self.connector, pipelines)?, Vec::new());
        let Some(wanted) = self.hub else { return Ok(all) };
        for source in &all {
            let is_set_by_flag = source.hub().is_none() && !self.is_listed;
            if is_set_by_flag || self.connector.reading(source)?.scope.hub.eq_ignore_ascii_case(wanted) {
                chosen.push(source.clone());
            }
        }
        if chosen.is_empty() {
            let known: Vec<_> = all.iter().map(Source::id).collect();
            return Err(Failure::Usage(format!("the hub '{wanted}' is not among: {}", known.join(", "))));
        }
        Ok(chosen)
    }

    /// What changes or deletes state never guesses which pipeline is meant, nor whose `partitions`.
    fn sources_of_one(&self, named: Option<String>, partitions: &[String]) -> Outcome<Vec<Source>> {
        let sources = match select(&self.connector, named.as_slice())?.as_slice() {
            only @ [_] => self.sources(only)?,
            several => return Err(Failure::Usage(format!("name one pipeline: {}", several.join(", ")))),
        };
        if sources.len() > 1 && !partitions.is_empty() {
            return Err(Failure::usage(
                "the pipeline has several hubs; say whose partition with --event-hub",
            ));
        }
        Ok(sources)
    }
}

pub async fn checkpoints(global: &Global, command: Checkpoints) -> Outcome {
    let (config, is_listed) = global.read_config_to_select()?;
    let config = if matches!(command, Checkpoints::Show { .. }) { config.without_delivery() } else { config };
    let scope =
        Scope { connector: global.load_config(config).await?, hub: global.event_hub.as_deref(), is_listed };
    let outcome = on_checkpoints(&scope, command).await;
    scope.connector.close().await;
    outcome
}

async fn on_checkpoints(scope: &Scope<'_>, command: Checkpoints) -> Outcome {
    let connector = &scope.connector;
    let changed = match command {
        Checkpoints::Show { pipelines, listing } => {
            return show(connector, &scope.sources(&pipelines)?, &listing).await;
        }
        Checkpoints::Reset { pipeline, to, partition_id } => {
            let sources = scope.sources_of_one(pipeline, &partition_id)?;
            for source in &sources {
                checkpoints::reset(connector, source, to, &partition_id).await?;
            }
            sources
        }
        Checkpoints::Move { old, new } => {
            let sources = scope.sources(&[new])?;
            let Moved { checkpoints, dead_letters, tables } =
                rename::move_state(connector, &old, &sources).await?;
            logging::say(format_args!(
                "Moved {checkpoints} checkpoints, {dead_letters} dead letters and the positions in {tables} tables."
            ));
            sources
        }
        Checkpoints::Import { pipeline, container, prefix } => {
            let (sources, mut count) = (scope.sources_of_one(pipeline, &[])?, 0);
            for source in &sources {
                count +=
                    checkpoints::import(connector, source, container.as_deref(), prefix.as_deref()).await?;
            }
            logging::say(format_args!("Imported the checkpoints of {count} partitions."));
            sources
        }
    };
    show(connector, &changed, &Listing { json: false }).await
}

async fn show(connector: &Connector, sources: &[Source], listing: &Listing) -> Outcome {
    let found = try_join_all(sources.iter().map(|source| checkpoints::show(connector, source))).await?;
    let rows: Vec<_> = found.iter().flatten().map(|row| json!(row)).collect();
    let columns = [
        ("PIPELINE", "pipeline"),
        ("HUB", "eventHub"),
        ("PARTITION", "partitionId"),
        ("SEQUENCE", "sequenceNumber"),
        ("OFFSET", "offset"),
        ("LAG", "lag"),
        ("OWNER", "owner"),
    ];
    let has_hubs = sources.iter().any(|source| source.hub().is_some());
    let columns: Vec<_> = columns.into_iter().filter(|(title, _)| has_hubs || *title != "HUB").collect();
    Ok(if listing.json { output::json(&rows) } else { output::table(&columns, &rows) }?)
}

pub async fn dead_letters(global: &Global, command: DeadLetters) -> Outcome {
    let (config, is_listed) = global.read_config_to_select()?;
    let scope = |connector| Scope { connector, hub: global.event_hub.as_deref(), is_listed };
    match command {
        DeadLetters::List { pipelines, selection, .. } => {
            list(&scope(global.load_config(config.without_delivery()).await?), &pipelines, &selection.into())
                .await
        }
        DeadLetters::Replay { pipelines, whole, selection } => {
            replay(
                &scope(Swapped::load(global, config, false).await?.0),
                &pipelines,
                &selection.into(),
                whole,
            )
            .await
        }
        DeadLetters::Purge { pipeline, selection } => {
            purge(&scope(global.load_config(config.without_delivery()).await?), pipeline, &selection.into())
                .await
        }
    }
}

impl From<LetterSelection> for Selection {
    fn from(LetterSelection { partition_id, destination, since, reason }: LetterSelection) -> Self {
        Self { partitions: partition_id, destination, since, reason }
    }
}

async fn purge(scope: &Scope<'_>, named: Option<String>, selection: &Selection) -> Outcome {
    for source in scope.sources_of_one(named, &selection.partitions)? {
        let count = dead_letters::purge(&scope.connector, &source, selection).await?;
        logging::say(format_args!("{}: {count} purged", source.id()));
    }
    Ok(())
}

async fn list(scope: &Scope<'_>, named: &[String], selection: &Selection) -> Outcome {
    for source in scope.sources(named)? {
        let mut printed = Ok(());
        let print = |letter| {
            printed = output::json(&letter);
            printed.is_ok()
        };
        dead_letters::list(&scope.connector, &source, selection, print).await?;
        printed?;
    }
    Ok(())
}

async fn replay(scope: &Scope<'_>, named: &[String], selection: &Selection, is_whole: bool) -> Outcome {
    let (connector, mut remaining) = (&scope.connector, 0);
    for source in scope.sources(named)? {
        let (pipeline, outcome) =
            (source.id(), dead_letters::replay(connector, &source, selection, is_whole).await?);
        logging::say(format_args!(
            "{pipeline}: {} replayed, {} failed again, {} dropped",
            outcome.replayed, outcome.remaining, outcome.dropped
        ));
        remaining += outcome.remaining;
    }
    connector.close().await;
    match remaining {
        0 => Ok(()),
        _ => Err(Failure::Running(format!(
            "{remaining} dead letters are kept; `hubcap dead-letters list` says why"
        ))),
    }
}
