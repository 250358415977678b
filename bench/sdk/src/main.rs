//! The benchmark's work, done with Microsoft's Rust SDK at its best: one thread, mimalloc, a prefetch of 3,000,
//! 250 KB batches, and no copy or JSON tree that the work does not need. `bench/README.md` lists the commands.

mod receive;
mod send;

use anyhow::{Context, Result, bail};

use crate::receive::Tuning;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// The hub that `EVENTHUB_CONNECTION_STRING` names.
struct Hub {
    connection_string: String,
    /// The SDK knows nothing of `UseDevelopmentEmulator`, and reaches a local hub only as a custom endpoint.
    endpoint: String,
}

impl Hub {
    fn from_environment() -> Result<Self> {
        let connection_string = std::env::var("EVENTHUB_CONNECTION_STRING")?;
        let address = connection_string.split(';').find_map(|pair| pair.strip_prefix("Endpoint=sb://"));
        let scheme = if connection_string.contains("UseDevelopmentEmulator=true") { "amqp" } else { "amqps" };
        let endpoint = format!("{scheme}://{}", address.context("no Endpoint")?);
        Ok(Self { connection_string, endpoint })
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let hub = Hub::from_environment()?;
    let (flags, arguments): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|it| it.starts_with("--"));
    let tuning = Tuning::from_flags(&flags)?;
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["consume"] => receive::consume(&hub, tuning, None).await,
        ["consume", count] => receive::consume(&hub, tuning, Some(count.parse()?)).await,
        ["follow", count] => receive::follow(&hub, tuning, count.parse()?).await,
        ["read"] => receive::read(&hub, tuning).await,
        ["send"] => send::lines(&hub).await,
        ["template"] => send::template(&hub, false).await,
        ["template-keyed"] => send::template(&hub, true).await,
        ["trickle", count] => send::trickle(&hub, count.parse()?).await,
        _ => bail!("unknown command"),
    }
}
