//! `hubcap run --from`. It takes no commands and no reloads, since a restart would begin its range again.

use hubcap_host::{Backfill, Connector, ConsumeOptions, StartPosition};
use hubcap_pipeline::{Runner, select};
use tokio::signal::unix::{SignalKind, signal};

use super::run::{log_totals, show_progress};
use crate::args::{self, Global, Run};
use crate::failure::{Failure, Outcome};
use crate::swapped::Swapped;
use crate::traces::Traces;
use crate::{signals, times};

pub async fn run(global: &Global, args: &Run, from: StartPosition) -> Outcome {
    let args::Backfill { to, group, destination, rewrite, .. } = &args.backfill;
    times::check_range(from, *to)?;
    let (connector, _) = Swapped::load(global, global.read_config()?, false).await?;
    let pipelines = pipelines_for(&connector, &args.pipelines, destination)?;
    // A SIGHUP that is sent by name, for the live pipeline, must not end this process.
    let _hangups = signal(SignalKind::hangup())?;
    let (stop, traces) = (signals::stop_request()?, Traces::from_environment()?);
    let mut options = ConsumeOptions::default();
    (options.until_end, options.until_time) = (true, *to);
    options.backfill =
        Some(Backfill { from, group: group.clone(), destinations: destination.clone(), rewrite: *rewrite });
    let runner = Runner::start(&connector, &pipelines, options).await?;
    let drain_on_stop = async {
        stop.cancelled().await;
        runner.stop();
    };
    let chores = async {
        tokio::join!(drain_on_stop, show_progress(&runner));
        std::future::pending().await
    };
    let outcome = tokio::select! {
        outcome = runner.finished() => outcome,
        never = chores => never,
    };
    connector.close().await;
    log_totals(&runner);
    traces.flush().await;
    if stop.is_cancelled() {
        return Err(Failure::running(
            "the backfill was stopped before its end; running it again starts from --from",
        ));
    }
    Ok(outcome?)
}

/// The selected pipelines that deliver to any of `destinations`, if some are named.
fn pipelines_for(connector: &Connector, named: &[String], destinations: &[String]) -> Outcome<Vec<String>> {
    let (settings, mut pipelines) = (connector.settings(), select(connector, named)?);
    let mut known: Vec<_> = pipelines.iter().flat_map(|pipeline| settings.all_targets(pipeline)).collect();
    known.retain(|name| settings.destinations.contains_key(*name));
    if let Some(unknown) = destinations.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(Failure::Usage(format!(
            "the destination '{unknown}' is not among: {}",
            known.join(", ")
        )));
    }
    let is_wanted = |target: &&str| destinations.iter().any(|name| name == target);
    pipelines
        .retain(|pipeline| destinations.is_empty() || settings.all_targets(pipeline).iter().any(is_wanted));
    Ok(pipelines)
}
