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
use serde_json::value::RawValue;

use crate::Hub;

const PREFETCH: u32 = 3000;
const OUTPUT_BUFFER: usize = 256 << 10;

/// Prints the backlog as envelope lines.
pub async fn consume(hub: &Hub) -> Result<()> {
    let output = RefCell::new(Envelopes::new());
    receive(hub, true, |partition, event| output.borrow_mut().write(partition, event)).await?;
    output.into_inner().flush()
}

/// Prints each event as it arrives, and exits after `count`.
pub async fn follow(hub: &Hub, count: u64) -> Result<()> {
    let (output, seen) = (RefCell::new(Envelopes::new()), Cell::new(0));
    receive(hub, false, |partition, event| {
        let mut output = output.borrow_mut();
        output.write(partition, event)?;
        output.flush()?;
        seen.set(seen.get() + 1);
        if seen.get() == count {
            std::process::exit(0);
        }
        Ok(())
    })
    .await
}

/// Prints how many events and body bytes the backlog holds.
pub async fn read(hub: &Hub) -> Result<()> {
    let (events, bytes) = (Cell::new(0), Cell::new(0));
    receive(hub, true, |_, event| {
        std::hint::black_box((event.sequence_number(), event.offset(), event.enqueued_time()));
        events.set(events.get() + 1);
        bytes.set(bytes.get() + body(event)?.len());
        Ok(())
    })
    .await?;
    println!("{} {}", events.get(), bytes.get());
    Ok(())
}

async fn receive(
    hub: &Hub,
    until_end: bool,
    handle: impl Fn(&str, &ReceivedEventData) -> Result<()>,
) -> Result<()> {
    let client = ConsumerClient::builder()
        .with_custom_endpoint(hub.endpoint.clone())
        .open_with_connection_string(&hub.connection_string, None)
        .await?;
    let ids = client.get_eventhub_properties().await?.partition_ids;
    try_join_all(ids.iter().map(async |id| {
        let end = match until_end {
            true => client.get_partition_properties(id).await?.last_enqueued_sequence_number,
            false => i64::MAX,
        };
        if end < 0 {
            return Ok(());
        }
        let options = OpenReceiverOptions {
            prefetch: Some(PREFETCH),
            start_position: Some(StartPosition { location: StartLocation::Earliest, inclusive: false }),
            ..Default::default()
        };
        let receiver = client.open_receiver_on_partition(id.clone(), Some(options)).await?;
        {
            let mut events = std::pin::pin!(receiver.stream_events());
            loop {
                let event = events.next().await.context("the stream ended")??;
                handle(id, &event)?;
                if event.sequence_number() == Some(end) {
                    break;
                }
            }
        }
        anyhow::Ok(receiver.close().await?)
    }))
    .await?;
    Ok(())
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
