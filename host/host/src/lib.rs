//! Loads the Hubcap connector into a sandbox. This is what a pipeline runtime embeds.
//!
//! One [`Host`] compiles components and runs any number of [`Connector`]s, each with its own
//! configuration, [`Policy`] and limits. A policy denies whatever it does not grant.
//!
//! ```no_run
//! use hubcap_host::{Config, Format, Host, Policy};
//!
//! # async fn run() -> Result<(), hubcap_host::Error> {
//! let host = Host::new()?;
//! let config = Config::from_file("hubcap.toml")?;
//! let connector = host.load(config, Policy::from_file("policy.toml")?).await?;
//!
//! connector.call("telemetry", serde_json::json!({ "machineId": "pump-1", "temperature": 62.0 })).await?;
//!
//! let mut batches = connector.consume("readings", Format::Envelope).await?;
//! while let Some(batch) = batches.next().await? {
//!     batch.records().for_each(|line| print!("{}", String::from_utf8_lossy(line)));
//!     batch.ack(); // Only now may the checkpoint pass these events.
//! }
//! # Ok(())
//! # }
//! ```
//!
//! A runtime that has its own wasmtime `Linker` uses [`add_to_linker`] and [`HubcapCtx`] instead.

#![deny(missing_docs)]

mod batches;
mod connector;
mod consuming;
mod host;
mod samples;
mod sending;
mod start;
mod state;
mod swapping;
mod trial;

pub use batches::{Batch, Batches};
pub use connector::{Connector, ConnectorBuilder, FunctionInfo, ParameterInfo};
pub use consuming::Reading;
pub use host::{Host, HostBuilder};
pub use hubcap_client::{Event, EventBatch};
pub use hubcap_config::{Config, HostPattern, Limits, Policy};
pub use hubcap_error::{Cause, Error, Fault, Problem, Problems, Reason, SendOutcome, SendStatus, Unsent};
pub use hubcap_processor::{
    Backfill, ConsumeOptions, Consumer, ConsumerStatus, DestinationStatus, PartitionState, PartitionStatus,
    ProblemStatus, Rejection, Shaped, StartPosition, Totals,
};
pub use hubcap_sandbox::{
    Calls, Change, Component, ComponentInfo, Format, Hub, Hubcap, HubcapCtx, HubcapCtxBuilder,
    OFFLINE_TIME_MILLIS, Rendered, Source, Versions, add_to_linker,
};
pub use samples::Sample;
pub use sending::Sender;
pub use start::checkpoint_at;
pub use swapping::Candidate;
pub use trial::{Comparison, Difference};
pub use {
    hubcap_bindings as bindings, hubcap_client as client, hubcap_net as net, hubcap_processor as processor,
    hubcap_settings as settings, hubcap_store as store,
};
