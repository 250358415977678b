//! The commands that talk to a running `hubcap run`: `status`, `tap`, `swap` and `rollback`.

use std::io::{IsTerminal, Write};
use std::time::Duration;

use futures_util::StreamExt;
use hubcap_host::{Comparison, ComponentInfo};
use serde_json::json;

use crate::args::{Global, Status, Swap, Tap};
use crate::control::{Process, RunStatus, SwapRequest, TapRequest};
use crate::failure::{Failure, Outcome};
use crate::output::printable;
use crate::{logging, output};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub async fn status(global: &Global, args: &Status) -> Outcome {
    loop {
        let processes = Process::find(&global.state_dir()).await?;
        if args.watch && !args.json && std::io::stdout().is_terminal() {
            write!(std::io::stdout(), "{CLEAR_SCREEN}")?;
        }
        for (_, status) in &processes {
            if args.json { output::json(status) } else { print_status(status) }?;
        }
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn print_status(status: &RunStatus) -> std::io::Result<()> {
    let health = if status.healthy { "healthy" } else { "NOT HEALTHY" };
    let connector = describe(&status.versions.current);
    output::line(format_args!(
        "Process {} is {health}, up {} s, running {connector}",
        status.pid, status.uptime_seconds
    ))?;
    if let Some(link) = &status.console {
        output::line(format_args!("Console: {link}"))?;
    }
    if let Some(change) = status.versions.changes.last() {
        output::line(format_args!("Last change at {:.0}: {}", change.time, printable(&change.note)))?;
    }
    for pipeline in &status.pipelines {
        let totals = pipeline.totals;
        output::line(format_args!(
            "\n{} ({}, {}): {} events, {} records out, {} dropped, {} dead letters",
            pipeline.name,
            pipeline.event_hub,
            pipeline.consumer_group,
            totals.events_done,
            totals.records_out,
            totals.dropped,
            totals.dead_letters
        ))?;
        if !pipeline.tags.is_empty() {
            output::line(format_args!("Tags: {}", printable(&pipeline.tags.join(", "))))?;
        }
        if let Some(error) = &pipeline.error {
            output::line(format_args!("Error: {}", printable(error)))?;
        }
        let columns = [
            ("PARTITION", "id"),
            ("STATE", "state"),
            ("OWNER", "owner"),
            ("EVENTS/S", "eventsPerSecond"),
            ("LAG", "lagEvents"),
            ("LAG (S)", "lagSeconds"),
            ("LAST ERROR", "lastError"),
        ];
        output::table(
            &columns,
            &pipeline.partitions.iter().map(|partition| json!(partition)).collect::<Vec<_>>(),
        )?;
        let columns = [
            ("DESTINATION", "name"),
            ("STATE", "state"),
            ("RECORDS", "records"),
            ("LAG", "lagEvents"),
            ("LAG (S)", "lagSeconds"),
            ("ERRORS", "errors"),
            ("LAST ERROR", "lastError"),
        ];
        output::table(
            &columns,
            &pipeline.destinations.iter().map(|destination| json!(destination)).collect::<Vec<_>>(),
        )?;
    }
    Ok(())
}

pub async fn tap(global: &Global, args: &Tap) -> Outcome {
    let request =
        TapRequest { pipeline: args.pipeline.clone(), before: args.before, max_events: args.max_events };
    let mut streams = Vec::new();
    for (process, status) in Process::find(&global.state_dir()).await? {
        if status.pipelines.iter().any(|running| {
            args.pipeline.as_ref().is_none_or(|name| *name == running.name || *name == running.id)
        }) {
            streams.push(process.tap(&request).await?);
        }
    }
    if streams.is_empty() {
        return Err(Failure::Usage(format!(
            "no pipeline '{}' is running",
            args.pipeline.as_deref().unwrap_or_default()
        )));
    }
    let mut lines = futures_util::stream::select_all(streams).take(args.max_events);
    while let Some(line) = lines.next().await {
        output::line(line)?;
    }
    Ok(())
}

pub async fn swap(global: &Global, args: &Swap) -> Outcome {
    let request = SwapRequest {
        component: if args.component == *crate::session::BUILTIN {
            args.component.clone()
        } else {
            std::path::absolute(&args.component)?
        },
        dry_run: args.dry_run,
        force: args.force,
        auto_rollback: args.auto_rollback,
    };
    for (process, status) in Process::find(&global.state_dir()).await? {
        let keeps_running = |failure: Failure| {
            let note = format!("\nStill running {}.", describe(&status.versions.current));
            failure.map(|cause| cause + &note)
        };
        let reply = process.swap(&request).await.map_err(keeps_running)?;
        match reply.comparison {
            Some(comparison) => print_comparison(&reply.component, &comparison)?,
            None => {
                logging::say(format_args!("Process {} now runs {}.", status.pid, describe(&reply.component)))
            }
        }
    }
    Ok(())
}

fn print_comparison(candidate: &ComponentInfo, comparison: &Comparison) -> Outcome {
    for difference in &comparison.differences {
        output::line(format_args!(
            "@ {} partition {} event {}",
            difference.source, difference.partition_id, difference.sequence_number
        ))?;
        for (sign, lines) in [('-', &difference.before), ('+', &difference.after)] {
            lines.iter().try_for_each(|line| output::line(format_args!("{sign} {}", printable(line))))?;
        }
    }
    let Comparison { changed, events, .. } = comparison;
    logging::say(format_args!(
        "Tried {} on {events} recent events: {changed} differ. Nothing was changed.",
        describe(candidate)
    ));
    comparison
        .regression
        .as_ref()
        .map_or(Ok(()), |reason| Err(Failure::Usage(format!("a swap would be refused: {reason}"))))
}

pub async fn rollback(global: &Global) -> Outcome {
    for (process, status) in Process::find(&global.state_dir()).await? {
        let versions = process.rollback().await?;
        let undone = versions.changes.last().map(|change| printable(&change.note)).unwrap_or_default();
        logging::say(format_args!(
            "Process {} {undone}, and now runs {}.",
            status.pid,
            describe(&versions.current)
        ));
    }
    Ok(())
}

fn describe(component: &ComponentInfo) -> String {
    printable(&format!("{} {} (sha256 {})", component.name, component.version, component.digest))
}
