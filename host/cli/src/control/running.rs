//! A process that runs pipelines, and what can be asked of it.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use hubcap_host::{ConsumeOptions, ConsumerStatus, Versions};
use hubcap_pipeline::Runner;
use serde::{Deserialize, Serialize};

use super::tap;
use crate::args::{Global, Run};
use crate::failure::Outcome;
use crate::swapped::Swapped;

pub struct Running {
    pub runner: Runner,
    pub is_until_end: bool,
    /// The console's link, which may hold its token.
    pub console: OnceLock<String>,
    /// Swaps, reloads and rollbacks take turns, since each builds on the version that it finds.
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
        let (connector, swapped) =
            Swapped::load(global, tap::with_raw_reader(global.read_config()?), true).await?;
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
        let _turn = self.changing.lock().await;
        Ok(self.runner.reload(tap::with_raw_reader(self.global.read_config()?)).await?)
    }

    /// Records each change of version, so that a restart also keeps an automatic rollback.
    pub async fn save_changes(&self) {
        let mut changes = self.runner.connector().changes();
        while changes.changed().await.is_ok() {
            self.save();
        }
    }

    pub fn save(&self) {
        let has_changed = !self.runner.connector().versions().changes.is_empty();
        if has_changed && let Err(error) = self.swapped.save(self.runner.connector()) {
            tracing::error!(%error, "the running version could not be recorded, so a restart will not keep it");
        }
    }
}
