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

mod connector;
mod consume;
mod error;
mod guest;
mod hubs;
mod lane;
mod raw;
mod sending;
mod shaping;
mod splitter;
mod swapping;

pub use connector::{Connector, ConnectorBuilder, FunctionInfo, ParameterInfo};
pub use consume::{
    Abandoned, Batch, Batches, Confirmation, ConsumeOptions, Consumer, ConsumerStatus, Delivery, Health,
    PartitionSink, PartitionState, PartitionStatus, Place, Refusal, Sink, StartPosition, Totals,
};
pub use error::{Error, Fault, loggable};
pub use guest::{Component, ComponentInfo, Host, Hubcap, HubcapCtx, HubcapCtxBuilder, add_to_linker};
pub use hubcap_bindings as bindings;
pub use hubcap_client as client;
pub use hubcap_client::{Event, EventBatch, Fate};
pub use hubcap_config::{Config, HostPattern, Limits, Policy, Problem, Problems, REFUSED};
pub use hubcap_net as net;
pub use hubcap_settings as settings;
pub use hubcap_store as store;
pub use hubs::Hub;
pub use lane::Lane;
pub use sending::{Calls, Rendered, SendOutcome, Sender, Unsent};
pub use shaping::{Format, Rejection, Shaped, Source};
pub use swapping::{Candidate, Change, Comparison, Difference, Sample, Versions};
