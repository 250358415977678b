//! Where Hubcap pipelines deliver records.
//!
//! Each implements the processor's `Destination`. It confirms records only when they are durable. It retries a
//! transient failure for as long as it takes, which holds the checkpoint. It refuses only what can never be
//! delivered, and treats a bad credential as a pause and not as bad data.

mod archive;
mod hub;
mod lines;
mod metadata;
mod retry;
mod storage_account;
#[cfg(feature = "iceberg")]
mod table;
mod web;

use std::sync::Arc;

pub use hub::to_hub;
use hubcap_client::Client;
use hubcap_config::Policy;
use hubcap_error::Error;
use hubcap_net::Network;
use hubcap_processor::Destination;
use hubcap_settings::Destination as Settings;
use hubcap_store::Scope;
pub use lines::{Lines, Stdout};

/// What the destinations of one tenant share.
#[derive(Clone)]
pub struct Environment {
    /// What they may write.
    pub policy: Arc<Policy>,
    /// The way out that the policy guards.
    pub network: Network,
    /// The most bytes of records that a destination can be given to hold.
    pub memory_bytes: usize,
    /// Standard output.
    pub stdout: Stdout,
}

/// Opens a destination without touching the network. The error is a mistake in its settings.
///
/// `hub` is the connection that an `event_hub` destination names.
pub async fn open(
    settings: &Settings,
    hub: Option<&Client>,
    environment: &Environment,
) -> Result<Arc<dyn Destination>, Error> {
    Ok(match settings {
        Settings::File(file) => Arc::new(lines::to_file(&file.path, environment.policy.clone()).await?),
        Settings::Stdout(_) => Arc::new(environment.stdout.lines()?),
        Settings::EventHub(_) => to_hub(hub.ok_or_else(|| Error::invalid("it names no connection"))?),
        Settings::SplunkHec(splunk) => {
            Arc::new(off_the_runtime(splunk, environment, web::splunk::Splunk::open).await?)
        }
        Settings::Archive(archive) => {
            Arc::new(off_the_runtime(&**archive, environment, archive::Archive::open).await?)
        }
        Settings::Http(http) => Arc::new(off_the_runtime(http, environment, web::http::Http::open).await?),
        #[cfg(feature = "iceberg")]
        Settings::Iceberg(table) => {
            Arc::new(off_the_runtime(&**table, environment, table::Iceberg::open).await?)
        }
        #[cfg(not(feature = "iceberg"))]
        Settings::Iceberg(_) => return Err(lacks_iceberg()),
    })
}

/// Opening reads secrets and certificates from files.
async fn off_the_runtime<S: Clone + Send + 'static, D: Send + 'static>(
    settings: &S,
    environment: &Environment,
    open: fn(&S, &Environment) -> Result<D, Error>,
) -> Result<D, Error> {
    let (settings, environment) = (settings.clone(), environment.clone());
    tokio::task::spawn_blocking(move || open(&settings, &environment)).await.map_err(Error::retry)?
}

/// Gives the pipeline of `scope` the positions that a destination keeps for `former`. Says whether there were any.
#[cfg_attr(not(feature = "iceberg"), allow(unused_variables))]
pub async fn move_positions(
    settings: &Settings,
    environment: &Environment,
    former: &str,
    scope: &Scope,
) -> Result<bool, Error> {
    match settings {
        #[cfg(feature = "iceberg")]
        Settings::Iceberg(table) => table::move_positions(table, environment, former, scope).await,
        #[cfg(not(feature = "iceberg"))]
        Settings::Iceberg(_) => Err(lacks_iceberg()),
        _ => Ok(false),
    }
}

#[cfg(not(feature = "iceberg"))]
fn lacks_iceberg() -> Error {
    let install = "cargo install --locked --path host/cli --features iceberg";
    Error::invalid(format!("this build has no Iceberg support; in Hubcap's source folder, run: {install}"))
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
