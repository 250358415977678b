//! Runs other people's configurations in one process, each under its own policy.
//!
//! Each argument is a tenant's folder, with a `hubcap.toml` that has a `consume` function named
//! `readings`, and the `policy.toml` that you wrote for it. One tenant's failure stops no other.

use std::path::PathBuf;

use hubcap_host::{Config, ConsumeOptions, Error, Format, Host, Policy};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let (host, mut tenants) = (Host::new()?, tokio::task::JoinSet::new());
    for name in std::env::args().skip(1) {
        let host = host.clone();
        tenants.spawn(async move {
            match count_records(&host, name.clone().into()).await {
                Ok(records) => println!("{name}: {records} records"),
                Err(error) => eprintln!("{name}: {error}"),
            }
        });
    }
    tenants.join_all().await;
    Ok(())
}

async fn count_records(host: &Host, folder: PathBuf) -> Result<usize, Error> {
    let config = Config::from_file(folder.join("hubcap.toml"))?;
    let policy = Policy::from_file(folder.join("policy.toml"))?;
    let connector = host.connector(config, policy).state_dir(folder.join("state")).load().await?;

    let mut options = ConsumeOptions::default();
    options.until_end = true;
    let mut batches = connector.consume_with("readings", Format::Event, options).await?;
    let mut records = 0;
    while let Some(batch) = batches.next().await? {
        records += batch.records().count();
        batch.ack();
    }
    connector.close().await;
    Ok(records)
}
