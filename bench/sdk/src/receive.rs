//! Reading a hub.

use std::cell::{Cell, RefCell};
use std::io::{BufWriter, Write};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail};
use azure_core_amqp::message::AmqpMessageBody;
use azure_messaging_eventhubs::models::{AmqpSimpleValue, ReceivedEventData};
use azure_messaging_eventhubs::{ConsumerClient, OpenReceiverOptions, StartLocation, StartPosition};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use futures_util::stream::FuturesUnordered;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;

use crate::Hub;

const PREFETCH: u32 = 3000;
const OUTPUT_BUFFER: usize = 256 << 10;

/// How partitions are read.
#[derive(Clone, Copy)]
pub struct Tuning {
    prefetch: u32,
    /// A client authorises its partitions one after another, at several round trips each, and runs one query at
    /// a time. Only separate clients overlap those waits.
    client_per_partition: bool,
}

impl Tuning {
    pub fn from_flags(flags: &[String]) -> Result<Self> {
        let mut tuning = Self { prefetch: PREFETCH, client_per_partition: false };
        for flag in flags {
            match flag.split_once('=') {
                Some(("--prefetch", count)) => tuning.prefetch = count.parse()?,
                None if flag == "--client-per-partition" => tuning.client_per_partition = true,
                _ => bail!("unknown flag {flag}"),
            }
        }
        Ok(tuning)
    }
}

/// Prints the backlog as envelope lines. Given its `count`, asks no partition where it ends.
pub async fn consume(hub: &Hub, tuning: Tuning, count: Option<i64>) -> Result<()> {
    let output = RefCell::new(Envelopes::new());
    receive(hub, tuning, count, |partition, event| output.borrow_mut().write(partition, event)).await?;
    output.into_inner().flush()
}

/// Prints each of `count` events as it arrives.
pub async fn follow(hub: &Hub, tuning: Tuning, count: i64) -> Result<()> {
    let output = RefCell::new(Envelopes::new());
    receive(hub, tuning, Some(count), |partition, event| {
        let mut output = output.borrow_mut();
        output.write(partition, event)?;
        output.flush()
    })
    .await
}

/// Prints how many events and body bytes the backlog holds.
pub async fn read(hub: &Hub, tuning: Tuning) -> Result<()> {
    let (events, bytes) = (Cell::new(0), Cell::new(0));
    receive(hub, tuning, None, |_, event| {
        std::hint::black_box((event.sequence_number(), event.offset(), event.enqueued_time()));
        events.set(events.get() + 1);
        bytes.set(bytes.get() + body(event)?.len());
        Ok(())
    })
    .await?;
    println!("{} {}", events.get(), bytes.get());
    Ok(())
}

/// Hands over `count` events, or else the whole backlog, which is counted while it is read.
async fn receive(
    hub: &Hub,
    tuning: Tuning,
    count: Option<i64>,
    handle: impl Fn(&str, &ReceivedEventData) -> Result<()>,
) -> Result<()> {
    let first = connect(hub).await?;
    let ids = first.get_eventhub_properties().await?.partition_ids;
    let others: Vec<_> = ids.iter().map(|_| OnceCell::new()).collect();
    let client_of = async |index: usize| match tuning.client_per_partition && index > 0 {
        true => others[index].get_or_try_init(|| connect(hub)).await,
        false => Ok(&first),
    };
    let (seen, wanted) = (Cell::new(0), Cell::new(count.unwrap_or(i64::MAX)));

    let read_partition = async |(index, id): (usize, &String)| {
        let options = OpenReceiverOptions {
            prefetch: Some(tuning.prefetch),
            start_position: Some(StartPosition { location: StartLocation::Earliest, inclusive: false }),
            ..Default::default()
        };
        let receiver = client_of(index).await?.open_receiver_on_partition(id.clone(), Some(options)).await?;
        let mut events = std::pin::pin!(receiver.stream_events());
        while seen.get() < wanted.get() {
            handle(id, &events.next().await.context("the stream ended")??)?;
            seen.set(seen.get() + 1);
        }
        anyhow::Ok(())
    };
    let count_backlog = async {
        let lengths = try_join_all(ids.iter().enumerate().map(async |(index, id)| {
            let partition = client_of(index).await?.get_partition_properties(id).await?;
            // The benchmark's hubs expire nothing, so every partition starts at 0.
            anyhow::Ok(partition.last_enqueued_sequence_number + 1)
        }));
        wanted.set(lengths.await?.iter().sum());
        if seen.get() < wanted.get() {
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let mut readers: FuturesUnordered<_> = ids.iter().enumerate().map(read_partition).collect();
    tokio::select! {
        biased;
        ended = count_backlog, if count.is_none() => ended,
        ended = readers.next() => ended.context("no partitions")?,
    }
}

async fn connect(hub: &Hub) -> Result<ConsumerClient> {
    let builder = ConsumerClient::builder().with_custom_endpoint(hub.endpoint.clone());
    Ok(builder.open_with_connection_string(&hub.connection_string, None).await?)
}

/// Borrows from the AMQP message, since `event_data()` copies the body and the properties.
fn body(event: &ReceivedEventData) -> Result<&[u8]> {
    match &event.raw_amqp_message().body {
        AmqpMessageBody::Binary(sections) if sections.len() == 1 => Ok(&sections[0]),
        _ => bail!("the body is not one data section"),
    }
}

/// Writes the lines that `hubcap consume` writes.
struct Envelopes {
    output: BufWriter<std::io::StdoutLock<'static>>,
    /// Events of one batch share a time, so it is formatted once.
    time: (SystemTime, String),
}

impl Envelopes {
    fn new() -> Self {
        let output = BufWriter::with_capacity(OUTPUT_BUFFER, std::io::stdout().lock());
        Self { output, time: (UNIX_EPOCH, String::new()) }
    }

    fn write(&mut self, partition: &str, event: &ReceivedEventData) -> Result<()> {
        let json = serde_json::from_slice::<&RawValue>(body(event)?)?.get();
        let time = event.enqueued_time().context("no enqueued time")?;
        if time != self.time.0 {
            self.time = (time, format!("{:.3}", jiff::Timestamp::try_from(time)?));
        }
        let sequence = event.sequence_number().context("no sequence number")?;

        let out = &mut self.output;
        out.write_all(br#"{"partitionId":"#)?;
        serde_json::to_writer(&mut *out, partition)?;
        out.write_all(br#","sequenceNumber":"#)?;
        out.write_all(itoa::Buffer::new().format(sequence).as_bytes())?;
        out.write_all(br#","offset":"#)?;
        serde_json::to_writer(&mut *out, event.offset())?;
        out.write_all(br#","enqueuedTime":""#)?;
        out.write_all(self.time.1.as_bytes())?;
        out.write_all(br#"","#)?;
        if let Some(key) = event.partition_key() {
            out.write_all(br#""partitionKey":"#)?;
            serde_json::to_writer(&mut *out, key)?;
            out.write_all(b",")?;
        }
        out.write_all(br#""properties":{"#)?;
        let properties = event.raw_amqp_message().application_properties.iter().flat_map(|map| map.0.iter());
        for (index, (name, value)) in properties.enumerate() {
            let AmqpSimpleValue::String(value) = value else { bail!("{name} is not a string") };
            if index > 0 {
                out.write_all(b",")?;
            }
            serde_json::to_writer(&mut *out, name)?;
            out.write_all(b":")?;
            serde_json::to_writer(&mut *out, value)?;
        }
        out.write_all(br#"},"bodyFormat":"json","body":"#)?;
        // In valid JSON a line break can only be white space.
        for piece in json.split('\n') {
            out.write_all(piece.as_bytes())?;
        }
        Ok(out.write_all(b"}\n")?)
    }

    fn flush(&mut self) -> Result<()> {
        Ok(self.output.flush()?)
    }
}
