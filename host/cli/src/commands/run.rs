//! `hubcap run`

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use hubcap_pipeline::Runner;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::args::{Global, Run};
use crate::control::{Running, Socket};
use crate::failure::Outcome;
use crate::listen::Listener;
use crate::traces::Traces;
use crate::{logging, output, signals};

pub async fn run(global: &Global, args: &Run) -> Outcome {
    let stop = signals::stop_request()?;
    // Listening from the start, because the default action of SIGHUP would end the process.
    let hangups = signal(SignalKind::hangup())?;
    let (listener, traces) = (args.listen.map(Listener::bind).transpose()?, Traces::from_environment()?);
    let Some(running) = stop.run_until_cancelled(Running::start(global, args)).await.transpose()? else {
        return Ok(());
    };
    let _server = listener.map(|listener| {
        let link = if std::io::stderr().is_terminal() { listener.link() } else { listener.link_for_log() };
        logging::say(format_args!("Console: {link}"));
        listener.serve(&running)
    });
    let outcome = serve(&running, hangups, &stop).await;
    traces.flush().await;
    outcome
}

/// Answers signals and the control socket until the pipelines have ended.
pub async fn serve(
    running: &Arc<Running>,
    mut hangups: tokio::signal::unix::Signal,
    stop: &CancellationToken,
) -> Outcome {
    let socket = Socket::serve(running);
    let _socket = socket
        .inspect_err(|error| tracing::warn!(%error, "status, tap and swap will not reach this process"));
    let reload_on_hangup = async {
        while hangups.recv().await.is_some() {
            if let Err(error) = running.reload().await {
                tracing::error!("the configuration was not reloaded, and the old one keeps running: {error}");
            }
        }
    };
    let drain_on_stop = async {
        stop.cancelled().await;
        tracing::info!("stopping: delivering what was read, then writing checkpoints");
        running.runner.stop();
    };
    let progress = async {
        if running.is_until_end {
            show_progress(&running.runner).await;
        }
    };
    let chores = async {
        tokio::join!(reload_on_hangup, drain_on_stop, running.save_changes(), progress);
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = running.runner.finished() => outcome,
        never = chores => never,
    };
    running.save_or_log().await;
    running.runner.connector().close().await;
    log_totals(&running.runner);
    Ok(outcome?)
}

pub(super) fn log_totals(runner: &Runner) {
    for status in runner.status() {
        let hubcap_host::Totals { events_done: events, records_out: records, dropped, dead_letters, .. } =
            status.totals;
        tracing::info!(pipeline = status.id, events, records, dropped, dead_letters, "stopped");
    }
}

pub(super) async fn show_progress(runner: &Runner) {
    let settings = runner.connector().settings();
    let prints_data =
        settings.destinations.values().any(|to| matches!(to, hubcap_host::settings::Destination::Stdout(_)));
    let progress = output::progress("events", prints_data);
    while !progress.is_hidden() {
        progress.set_position(runner.status().iter().map(|status| status.totals.events_done).sum());
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
