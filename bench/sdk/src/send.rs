//! Sending to a hub.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Result, ensure};
use azure_core_amqp::message::AmqpMessageBody;
use azure_messaging_eventhubs::models::AmqpMessage;
use azure_messaging_eventhubs::{EventDataBatch, EventDataBatchOptions, ProducerClient};
use serde::{Deserialize, Serialize};

use crate::Hub;

const BATCH_BYTES: u64 = 250_000;
/// Half of the link's 1 MiB, less room for the properties. See `add`.
const MOST_BATCHED_BYTES: usize = 520_000;
const INPUT_BUFFER: usize = 256 << 10;

/// The four parameters of the benchmark's template, and the body made from them.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reading<'a> {
    id: u64,
    #[serde(borrow)]
    machine_id: Cow<'a, str>,
    temperature: f64,
    #[serde(borrow)]
    note: Cow<'a, str>,
}

/// Sends each line of stdin as an event.
pub async fn lines(hub: &Hub) -> Result<()> {
    let producer = connect(hub).await?;
    let mut batch = None;
    for_each_line(async |line| add(&producer, &mut batch, None, line).await).await?;
    finish(&producer, batch).await
}

/// Sends a body built from each line of parameters, keyed by its machine if `keyed`.
pub async fn template(hub: &Hub, keyed: bool) -> Result<()> {
    let producer = connect(hub).await?;
    let (mut unkeyed, mut by_key, mut body) = (None, HashMap::<String, _>::new(), Vec::new());
    for_each_line(async |line| {
        let reading: Reading = serde_json::from_slice(line)?;
        body.clear();
        serde_json::to_writer(&mut body, &reading)?;
        let key = keyed.then_some(&*reading.machine_id);
        let batch = key.map_or(&mut unkeyed, |key| by_key.entry(key.to_owned()).or_default());
        add(&producer, batch, key, &body).await
    })
    .await?;
    finish(&producer, by_key.into_values().chain([unkeyed]).flatten()).await
}

/// Sends 1,000 single events a second, each holding the time at which it left.
pub async fn trickle(hub: &Hub, count: u64) -> Result<()> {
    let producer = connect(hub).await?;
    let mut ticks = tokio::time::interval(Duration::from_millis(1));
    for id in 0..count {
        ticks.tick().await;
        let (padding, now) = ("x".repeat(150), UNIX_EPOCH.elapsed()?.as_nanos());
        let body = format!(r#"{{"id":{id},"sentNs":{now},"padding":"{padding}"}}"#);
        producer.send_message(message(body.as_bytes()), None).await?;
    }
    Ok(())
}

async fn connect(hub: &Hub) -> Result<ProducerClient> {
    let builder = ProducerClient::builder().with_custom_endpoint(hub.endpoint.clone());
    Ok(builder.open_with_connection_string(&hub.connection_string, None).await?)
}

async fn for_each_line(mut handle: impl AsyncFnMut(&[u8]) -> Result<()>) -> Result<()> {
    let (mut input, mut line) = (BufReader::with_capacity(INPUT_BUFFER, std::io::stdin().lock()), Vec::new());
    while input.read_until(b'\n', &mut line)? > 0 {
        handle(line.trim_ascii_end()).await?;
        line.clear();
    }
    Ok(())
}

/// Builds the AMQP message directly, since `EventData` would copy the body once more.
fn message(body: &[u8]) -> AmqpMessage {
    AmqpMessage::builder()
        .add_application_property("plant".to_owned(), "chicago")
        .add_application_property("line".to_owned(), "assembly-4")
        .with_body(AmqpMessageBody::Binary(vec![body.to_vec()]))
        .build()
}

/// Adds an event to the open batch, first sending that batch if it is full.
async fn add<'a>(
    producer: &'a ProducerClient,
    open: &mut Option<EventDataBatch<'a>>,
    key: Option<&str>,
    body: &[u8],
) -> Result<()> {
    // The SDK counts a batch's first event twice. So a large event needs the link's whole limit, and a larger
    // one fits no batch.
    if body.len() > MOST_BATCHED_BYTES && key.is_none() {
        finish(producer, open.take()).await?;
        return Ok(producer.send_message(message(body), None).await?);
    }
    if let Some(batch) = open
        && batch.try_add_amqp_message(message(body), None)?
    {
        return Ok(());
    }
    finish(producer, open.take()).await?;
    let is_large = body.len() as u64 > BATCH_BYTES / 3;
    let options = EventDataBatchOptions {
        max_size_in_bytes: (!is_large).then_some(BATCH_BYTES),
        partition_key: key.map(str::to_owned),
        partition_id: None,
    };
    let batch = open.insert(producer.create_batch(Some(options)).await?);
    ensure!(batch.try_add_amqp_message(message(body), None)?, "an event fits no batch");
    Ok(())
}

async fn finish(
    producer: &ProducerClient,
    batches: impl IntoIterator<Item = EventDataBatch<'_>>,
) -> Result<()> {
    for batch in batches {
        producer.send_batch(batch, None).await?;
    }
    Ok(())
}
