//! Loads the connector, calls a function, and consumes one batch.
//!
//! Run it in a folder with the `hubcap.toml` and `policy.toml` that docs/embedding.md shows.

use hubcap_host::{Config, Error, Format, Host, Policy};
use serde_json::json;

#[tokio::main]
async fn main() -> Result<(), Error> {
    let (config, policy) = (Config::from_file("hubcap.toml")?, Policy::from_file("policy.toml")?);
    let connector = Host::new()?.load(config, policy).await?;
    connector.call("telemetry", json!({ "machineId": "pump-1", "temperature": 62.5 })).await?;

    let mut batches = connector.consume("readings", Format::Envelope).await?;
    if let Some(batch) = batches.next().await? {
        print!("{}", String::from_utf8_lossy(batch.bytes()));
        batch.ack(); // Only now may the checkpoint pass these events.
    }
    batches.close().await
}
