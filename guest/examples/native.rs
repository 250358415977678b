//! Times the connector's core without the sandbox, so that the sandbox's price is a subtraction.
//!
//! `cargo run --release -p hubcap-guest --example native` prints nanoseconds per event.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use hubcap_guest::contract::{
    self, Batch, BodyKind, CallForm, Calls, ConsumerGroup, Event, Hub, OutgoingEvent, Settings, Source, Span,
};
use hubcap_guest::{Connector, Host, Services};
use serde_json::json;

const EVENTS: usize = 1000;
const SIZES: [usize; 2] = [200, 1024];

/// A host that takes whatever it is given.
struct Discard;

impl Host for Discard {
    fn send(&mut self, _: &str, _: &[u8], events: &[OutgoingEvent]) -> Result<(), contract::Error> {
        black_box(events);
        Ok(())
    }

    fn partitions(&mut self, _: &str) -> Result<Hub, contract::Error> {
        Err(contract::Error::Denied("there is no hub".into()))
    }

    fn consumer_groups(&mut self, _: &str) -> Result<Vec<ConsumerGroup>, contract::Error> {
        Err(contract::Error::Denied("there is no hub".into()))
    }

    fn commit(&mut self, _: i64) -> Result<(), contract::Error> {
        Ok(())
    }
}

impl Services for Discard {
    fn hmac(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, contract::Error> {
        Err(contract::Error::Denied("there are no keys".into()))
    }

    fn lookup(&self, _: &str, _: &[u8]) -> Result<Option<Vec<u8>>, contract::Error> {
        Ok(None)
    }

    fn schema(&self, _: &str, _: &str) -> Result<Option<String>, contract::Error> {
        Ok(None)
    }
}

/// Telemetry, padded to about `size` bytes with many short tokens.
fn body(random: &mut fastrand::Rng, size: usize) -> String {
    let (machine, temperature) = (random.u32(..100), f64::from(random.u32(200..900)) / 10.0);
    let mut body = format!(
        r#"{{"machineId":"pump-{machine}","temperature":{temperature:?},"running":{}"#,
        random.bool()
    );
    for number in 0.. {
        body += &match number % 3 {
            _ if body.len() > size - 30 => break,
            0 => format!(r#","m{number}":{}"#, random.u32(..20_000)),
            1 => format!(r#","m{number}":{:.2}"#, random.f64() * 200.0),
            _ => format!(r#","m{number}":"{}""#, "ok".repeat(random.usize(1..5))),
        };
    }
    body + r#","site":"chicago"}"#
}

fn batch(bodies: &[String]) -> Batch {
    let mut data = Vec::new();
    let events = (1_000_000..).zip(bodies).map(|(number, body)| Event {
        sequence_number: number,
        enqueued_time: 1_798_884_300_000 + number / 10,
        body: Span::append(&mut data, body.as_bytes()),
        offset: Span::append(&mut data, (number * 256).to_string().as_bytes()),
        partition_key: Span::EMPTY,
        metadata: Span::EMPTY,
        content_type: Span::EMPTY,
        content_encoding: Span::EMPTY,
        body_kind: BodyKind::Bytes,
    });
    Batch {
        event_hub: "readings".into(),
        partition_id: "0".into(),
        events: events.collect(),
        data,
        needs_bodies: true,
        only_records: Vec::new(),
    }
}

fn settings() -> Settings {
    let payload = r#"{"id": "((machineId))", "t": ((temperature)), "on": ((running)), "site": "((site))"}"#;
    let fields =
        json!({ "fahrenheit": "temperature * 1.8 + 32", "origin": "`${__inputId}/${__partitionId}`" });
    let functions = [
        ("plain", json!({ "type": "consume" })),
        ("shaped", json!({ "type": "consume", "filter": "temperature >= 20", "fields": fields })),
        (
            "telemetry",
            json!({ "type": "send_event", "payload": payload, "properties": { "plant": "chicago" } }),
        ),
    ];
    let functions = functions.map(|(name, json)| contract::Function {
        name: name.into(),
        connection: "plant".into(),
        json: json.to_string(),
        avro_schema: None,
    });
    Settings {
        version: 1,
        functions: functions.into(),
        pipelines: Vec::new(),
        templates: Vec::new(),
        transforms: Vec::new(),
        hash_keys: Vec::new(),
        lookups: Vec::new(),
    }
}

/// The best of many runs of `work`, which returns how many events it refused.
fn nanoseconds_per_event(work: impl Fn() -> Result<usize, contract::Error>) -> Result<u128, Box<dyn Error>> {
    let mut best = Duration::MAX;
    for _ in 0..200 {
        let start = Instant::now();
        if work()? > 0 {
            return Err("an event was rejected".into());
        }
        best = best.min(start.elapsed());
    }
    Ok(best.as_nanos() / EVENTS as u128)
}

fn main() -> Result<(), Box<dyn Error>> {
    let connector = Connector::configure(&settings(), Discard).map_err(|problems| format!("{problems:?}"))?;
    let mut random = fastrand::Rng::with_seed(1);
    println!("work\tbytes\tns/event");
    for size in SIZES {
        let bodies: Vec<_> = (0..EVENTS).map(|_| body(&mut random, size)).collect();
        let batch = batch(&bodies);
        for (work, function) in [("decode", "plain"), ("filter and two fields", "shaped")] {
            let source = Source::Function(function.into());
            let consume = || Ok(connector.consume(&mut Discard, &source, &batch)?.rejections.len());
            println!("{work}\t{size}\t{}", nanoseconds_per_event(consume)?);
        }
        let mut data = Vec::new();
        let spans: Vec<_> = bodies.iter().map(|body| Span::append(&mut data, body.as_bytes())).collect();
        let calls = Calls { form: CallForm::Records, data, spans, text_parameters: Vec::new() };
        let send = || Ok(connector.send(&mut Discard, "telemetry", calls.clone())?.len());
        println!("four-slot template\t{size}\t{}", nanoseconds_per_event(send)?);
    }
    Ok(())
}
