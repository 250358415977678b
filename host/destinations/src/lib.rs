//! Where Hubcap pipelines deliver records.
//!
//! Every destination keeps the same promises. It confirms records only when they are durable. It
//! retries what can pass for as long as it takes, which holds the checkpoint. It refuses only what
//! can never be delivered, and treats a bad credential as a pause and not as bad data.

mod hub;
mod lines;
mod metadata;
#[cfg(feature = "iceberg")]
mod table;
mod trouble;
mod web;

use std::sync::Arc;
use std::time::Duration;

pub use hub::Forwarder;
use hubcap_host::settings::Destination as Settings;
use hubcap_host::store::Scope;
use hubcap_host::{Confirmation, Connector, Error, EventBatch, Health, Lane, Place, Refusal};
use tokio_util::sync::CancellationToken;

/// One destination of a configuration, shared by every pipeline and partition that names it.
pub trait Destination: Send + Sync {
    /// Begins one partition's stream. Dropping the writer abandons what it has not confirmed.
    fn writer(&self, stream: Stream) -> Box<dyn Writer>;

    /// How many bytes of one partition may be unconfirmed.
    fn window_bytes(&self) -> usize {
        2 << 20
    }

    /// How long a confirmation may take before anything is wrong.
    fn usual_delay(&self) -> Duration {
        Duration::ZERO
    }
}

/// Takes one partition's records, in order.
pub trait Writer: Send {
    /// Queues records without waiting. The work goes on whether or not the result is polled.
    fn write(&mut self, records: Records) -> Confirmation;

    /// Nothing more is coming, so stop waiting for fuller batches.
    fn flush(&mut self) {}
}

/// One partition on its way to one destination.
#[derive(Clone)]
pub struct Stream {
    /// The destination's name.
    pub target: String,
    /// Where the events come from.
    pub place: Place,
    /// The partition's health.
    pub health: Health,
}

/// Records, and the events that they came from.
pub struct Records {
    /// The batch that the lane's indexes point into.
    pub events: Arc<EventBatch>,
    /// The records. There is at least one.
    pub lane: Lane,
}

impl Stream {
    /// An attempt failed, and will be made again.
    pub fn failing(&self, cause: impl ToString) {
        self.health.failing(&self.who(), cause);
    }

    /// Attempts go on, but will fail until a person acts.
    pub fn paused(&self, cause: impl ToString) {
        self.health.paused(&self.who(), cause);
    }

    /// An attempt succeeded.
    pub fn recovered(&self) {
        self.health.recovered(&self.who());
    }

    /// Makes a dead letter of `event`, for this destination alone.
    pub fn refusal(&self, event: usize, reason: impl ToString) -> Refusal {
        Refusal { target: Some(self.target.clone()), ..Refusal::of(event, reason.to_string()) }
    }

    fn who(&self) -> String {
        format!("destination '{}'", self.target)
    }
}

/// Opens a destination without touching the network. The error is a mistake in its settings.
///
/// `stdout_closed` is cancelled if standard output is the destination and its reader goes away.
pub async fn open(
    settings: &Settings,
    connector: &Connector,
    stdout_closed: &CancellationToken,
) -> Result<Arc<dyn Destination>, Error> {
    Ok(match settings {
        Settings::File(file) => Arc::new(lines::to_file(&file.path, connector.policy().clone())?),
        Settings::Stdout(_) => Arc::new(lines::to_stdout(stdout_closed.clone())?),
        Settings::EventHub(copy) => Arc::new(hub::Copy(connector.hub(&copy.connection)?.client.clone())),
        Settings::SplunkHec(splunk) => Arc::new(web::splunk::Splunk::open(splunk, connector)?),
        Settings::Http(http) => Arc::new(web::http::Http::open(http, connector)?),
        #[cfg(feature = "iceberg")]
        Settings::Iceberg(table) => Arc::new(table::Iceberg::open(table, connector)?),
        #[cfg(not(feature = "iceberg"))]
        Settings::Iceberg(_) => return Err(lacks_iceberg()),
    })
}

/// Gives the pipeline of `scope` the positions that a destination keeps for `former`. Says whether there were any.
#[cfg_attr(not(feature = "iceberg"), allow(unused_variables))]
pub async fn move_positions(
    settings: &Settings,
    connector: &Connector,
    former: &str,
    scope: &Scope,
) -> Result<bool, Error> {
    match settings {
        #[cfg(feature = "iceberg")]
        Settings::Iceberg(table) => table::move_positions(table, connector, former, scope).await,
        #[cfg(not(feature = "iceberg"))]
        Settings::Iceberg(_) => Err(lacks_iceberg()),
        _ => Ok(false),
    }
}

#[cfg(not(feature = "iceberg"))]
fn lacks_iceberg() -> Error {
    let install = "cargo install --locked --path host/cli --features iceberg";
    Error::Invalid(format!("this build has no Iceberg support; in Hubcap's source folder, run: {install}"))
}

/// A setting in seconds. Validation may have been another component's, so the range is kept here too.
fn seconds(setting: f64) -> Duration {
    Duration::try_from_secs_f64(setting.min(3600.0)).unwrap_or_default()
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
