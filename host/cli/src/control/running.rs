//! A process that runs pipelines, and what can be asked of it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use hubcap_host::{Config, ConsumeOptions, ConsumerStatus, Versions};
use hubcap_pipeline::Runner;
use serde::{Deserialize, Serialize};

use super::tap;
use crate::args::{Global, Run};
use crate::failure::{Failure, Outcome};
use crate::swapped::Swapped;
use tokio::task::spawn_blocking;

pub struct Running {
    pub runner: Runner,
    pub is_until_end: bool,
    /// The console's link, which may hold its token.
    pub console: OnceLock<String>,
    /// Swaps, reloads and rollbacks run one at a time, since each builds on the version that it finds.
    pub(super) changing: tokio::sync::Mutex<()>,
    pub(super) swapped: Swapped,
    global: Global,
    started: Instant,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunStatus {
    pub pid: u32,
    pub uptime_seconds: u64,
    pub healthy: bool,
    pub ready: bool,
    pub component_digest: String,
    pub versions: Versions,
    pub pipelines: Vec<ConsumerStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub console: Option<String>,
}

impl Running {
    pub async fn start(global: &Global, args: &Run) -> Outcome<Arc<Self>> {
        let (connector, swapped) = Swapped::load(global, read_config(global).await?, true).await?;
        let mut options = ConsumeOptions::default();
        options.until_end = args.until_end;
        Ok(Arc::new(Self {
            runner: Runner::start(&connector, &args.pipelines, options).await?,
            is_until_end: args.until_end,
            console: OnceLock::new(),
            changing: Default::default(),
            swapped,
            global: global.clone(),
            started: Instant::now(),
        }))
    }

    pub fn status(&self) -> RunStatus {
        let (pipelines, versions) = (self.runner.status(), self.runner.connector().versions());
        RunStatus {
            pid: std::process::id(),
            uptime_seconds: self.started.elapsed().as_secs(),
            healthy: pipelines.iter().all(|pipeline| pipeline.healthy),
            ready: pipelines.iter().all(|pipeline| pipeline.ready),
            component_digest: versions.current.digest.clone(),
            versions,
            pipelines,
            console: None,
        }
    }

    pub async fn reload(&self) -> Outcome {
        let _guard = self.changing.lock().await;
        if !self.runner.reload(read_config(&self.global).await?).await? {
            tracing::info!("the configuration is unchanged, so there is nothing to do");
        }
        Ok(())
    }

    /// Records each change of version, so that a restart also keeps an automatic rollback.
    pub async fn save_changes(self: &Arc<Self>) {
        let mut changes = self.runner.connector().changes();
        while changes.changed().await.is_ok() {
            self.save_or_log().await;
        }
    }

    pub async fn save_or_log(self: &Arc<Self>) {
        let has_changed = !self.runner.connector().versions().changes.is_empty();
        if has_changed && let Err(error) = self.save().await {
            tracing::error!("{error}");
        }
    }

    /// A change is saved before it is reported, so that it survives a crash.
    pub(super) async fn save(self: &Arc<Self>) -> Outcome {
        let this = self.clone();
        let saved = spawn_blocking(move || this.swapped.save(this.runner.connector()))
            .await
            .map_err(Failure::running)?;
        saved.map_err(|error| {
            Failure::Running(format!("the version changed, but a restart will not keep it: {error}"))
        })
    }
}

/// The file may be a pipe, or on a disk that has stopped.
async fn read_config(global: &Global) -> Outcome<Config> {
    let global = global.clone();
    spawn_blocking(move || global.read_config().map(tap::with_raw_reader)).await.map_err(Failure::running)?
}
