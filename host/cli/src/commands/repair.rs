//! `hubcap checkpoints` and `hubcap dead-letters`

use hubcap_host::Connector;
use hubcap_pipeline::rename::{self, Moved};
use hubcap_pipeline::{checkpoints, dead_letters, select};
use serde_json::json;

use crate::args::{Checkpoints, DeadLetters, Global, Listing};
use crate::failure::{Failure, Outcome};
use crate::swapped::Swapped;
use crate::{logging, output};

pub async fn checkpoints(global: &Global, command: Checkpoints) -> Outcome {
    let connector = global.load().await?;
    let outcome = on_checkpoints(&connector, command).await;
    connector.close().await;
    outcome
}

async fn on_checkpoints(connector: &Connector, command: Checkpoints) -> Outcome {
    let pipeline = match command {
        Checkpoints::Show { pipelines, listing } => {
            return show(connector, &select(connector, &pipelines)?, &listing).await;
        }
        Checkpoints::Reset { pipeline, to, partition_id } => {
            let pipeline = only(connector, pipeline)?;
            checkpoints::reset(connector, &pipeline, to, &partition_id).await?;
            pipeline
        }
        Checkpoints::Move { old, new } => {
            let Moved { checkpoints, dead_letters, tables } =
                rename::move_state(connector, &old, &new).await?;
            logging::say(format_args!(
                "Moved {checkpoints} checkpoints, {dead_letters} dead letters and the positions in {tables} tables."
            ));
            new
        }
        Checkpoints::Import { pipeline, container, prefix } => {
            let pipeline = only(connector, pipeline)?;
            let count =
                checkpoints::import(connector, &pipeline, container.as_deref(), prefix.as_deref()).await?;
            logging::say(format_args!("Imported the checkpoints of {count} partitions."));
            pipeline
        }
    };
    show(connector, &[pipeline], &Listing { json: false }).await
}

async fn show(connector: &Connector, pipelines: &[String], listing: &Listing) -> Outcome {
    let mut rows = Vec::new();
    for pipeline in pipelines {
        rows.extend(checkpoints::show(connector, pipeline).await?.into_iter().map(|row| json!(row)));
    }
    let columns = [
        ("PIPELINE", "pipeline"),
        ("PARTITION", "partitionId"),
        ("SEQUENCE", "sequenceNumber"),
        ("OFFSET", "offset"),
        ("LAG", "lag"),
        ("OWNER", "owner"),
    ];
    Ok(if listing.json { output::json(&rows) } else { output::table(&columns, &rows) }?)
}

/// What changes checkpoints never guesses which pipeline is meant.
fn only(connector: &Connector, named: Option<String>) -> Outcome<String> {
    match select(connector, named.as_slice())?.as_slice() {
        [only] => Ok(only.clone()),
        several => Err(Failure::Usage(format!("name one pipeline: {}", several.join(", ")))),
    }
}

pub async fn dead_letters(global: &Global, command: DeadLetters) -> Outcome {
    match command {
        DeadLetters::List { pipelines, .. } => list(&global.load().await?, &pipelines).await,
        DeadLetters::Replay { pipelines } => {
            replay(&Swapped::load(global, global.read_config()?, false).await?.0, &pipelines).await
        }
    }
}

async fn list(connector: &Connector, named: &[String]) -> Outcome {
    for pipeline in select(connector, named)? {
        let mut printed = Ok(());
        let print = |letter| {
            printed = output::json(&letter);
            printed.is_ok()
        };
        dead_letters::list(connector, &pipeline, print).await?;
        printed?;
    }
    Ok(())
}

async fn replay(connector: &Connector, named: &[String]) -> Outcome {
    let mut remaining = 0;
    for pipeline in select(connector, named)? {
        let outcome = dead_letters::replay(connector, &pipeline).await?;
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
