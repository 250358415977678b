//! The benchmark's `send`, done with the crate `azeventhubs` and tuned as `bench/sdk` is: one thread, mimalloc,
//! 250 KB batches, and no copy that the work does not need.

use std::io::{BufRead, BufReader};

use anyhow::{Context, Result, ensure};
use azeventhubs::producer::{
    CreateBatchOptions, EventDataBatch, EventHubProducerClient, EventHubProducerClientOptions, TryAddError,
};
use azeventhubs::{BasicRetryPolicy, EventData};
use fe2o3_amqp_types::messaging::{ApplicationProperties, Data, Message};
use fe2o3_amqp_types::primitives::Binary;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const BATCH_BYTES: u64 = 250_000;
const INPUT_BUFFER: usize = 256 << 10;

type Producer = EventHubProducerClient<BasicRetryPolicy>;

/// Sends each line of stdin as an event.
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    ensure!(std::env::args().skip(1).eq(["send"]), "unknown command");
    let mut producer = connect().await?;
    let (mut input, mut line) = (BufReader::with_capacity(INPUT_BUFFER, std::io::stdin().lock()), Vec::new());
    let mut batch = None;
    while input.read_until(b'\n', &mut line)? > 0 {
        add(&mut producer, &mut batch, event(line.trim_ascii_end())).await?;
        line.clear();
    }
    finish(&mut producer, batch).await
}

/// The crate always uses TLS, and keeps a port only if it is in a custom endpoint.
async fn connect() -> Result<Producer> {
    let connection_string = std::env::var("EVENTHUB_CONNECTION_STRING")?;
    let address = connection_string.split(';').find_map(|pair| pair.strip_prefix("Endpoint=sb://"));
    let endpoint = format!("amqps://{}", address.context("no Endpoint")?);
    let mut options = EventHubProducerClientOptions::default();
    options.connection_options.custom_endpoint_address = Some(endpoint.parse()?);
    Ok(Producer::new_from_connection_string(connection_string, None, options).await?)
}

/// The crate sends an event's properties but has no way to set them, so this builds the message it wraps.
fn event(body: &[u8]) -> EventData {
    let properties =
        ApplicationProperties::builder().insert("plant", "chicago").insert("line", "assembly-4").build();
    let message = Message::builder().application_properties(properties).data(Binary::from(body)).build();
    // SAFETY: in the pinned version, this message is the only field of `EventData`. `transmute` checks that the
    // sizes are equal, which leaves the field no place but the start.
    unsafe { std::mem::transmute::<Message<Data>, EventData>(message) }
}

/// Adds an event to the open batch, first sending that batch if it is full.
async fn add(producer: &mut Producer, open: &mut Option<EventDataBatch>, mut event: EventData) -> Result<()> {
    if let Some(batch) = open {
        match batch.try_add(event) {
            Err(TryAddError::BatchFull(refused)) => event = refused,
            added => return Ok(added?),
        }
    }
    finish(producer, open.take()).await?;
    // Large events get the link's whole limit, from the same size as in `bench/sdk`.
    let is_large = event.body().len() as u64 > BATCH_BYTES / 3;
    let options =
        CreateBatchOptions { max_size_in_bytes: (!is_large).then_some(BATCH_BYTES), partition_key: None };
    Ok(open.insert(producer.create_batch(options).await?).try_add(event)?)
}

async fn finish(producer: &mut Producer, batch: Option<EventDataBatch>) -> Result<()> {
    if let Some(batch) = batch {
        producer.send_batch(batch, Default::default()).await?;
    }
    Ok(())
}
