//! Reads a hub to its end with no decoding, and prints how many events and body bytes it holds.
//!
//! Set `EVENTHUB_CONNECTION_STRING`, with an `EntityPath`.

use hubcap_host::{Config, ConsumeOptions, Error, Format, Host, Policy};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let config = Config::parse(
        r#"
        connections.hub.connection_string = { env = "EVENTHUB_CONNECTION_STRING" }
        functions.read = { type = "consume", decode = "bytes" }
        "#,
    )?;
    let connector = Host::new()?.load(config, Policy::trusted()).await?;

    let mut options = ConsumeOptions::default();
    (options.peek, options.until_end) = (true, true);
    let mut batches = connector.consume_with("read", Format::Original, options).await?;
    let (mut events, mut bytes) = (0, 0);
    while let Some(batch) = batches.next().await? {
        for event in batch.events() {
            std::hint::black_box((
                event.sequence_number(),
                event.offset(),
                event.enqueued_time(),
                event.partition_key(),
            ));
            (events, bytes) = (events + 1, bytes + event.body().len());
        }
        batch.ack();
    }
    println!("{events} {bytes}");
    Ok(())
}
