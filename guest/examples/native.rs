//! Times the connector's core without the sandbox, so that the sandbox's price is a subtraction.
//!
//! `cargo run --release -p hubcap-guest --example native` prints nanoseconds per event.

use std::error::Error;
use std::hint::black_box;
use std::time::{Duration, Instant};

use hubcap_guest::contract::{self, CallForm, Calls, ConsumerGroup, Format, Hub, Outgoing, Settings, Source};
use hubcap_guest::{Connector, Host};
use hubcap_wire::table::{Received, Span};
use hubcap_wire::{code, message, write};
use serde_json::json;

const EVENTS: usize = 1000;
const SIZES: [usize; 2] = [200, 1024];

/// A host that takes whatever it is given.
struct Discard;

impl Host for Discard {
    fn send(&mut self, _: &str, events: &Outgoing) -> Result<(), contract::Error> {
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

/// The bodies as the hub would deliver them, with two properties each.
fn delivered(bodies: &[String]) -> (Vec<u8>, Vec<u32>) {
    let (mut data, mut rows) = (Vec::new(), Vec::new());
    for (number, body) in (1_000_000..).zip(bodies) {
        let start = data.len();
        write::descriptor(&mut data, code::MESSAGE_ANNOTATIONS);
        write::map(&mut data, |out| {
            write::symbol(out, message::SEQUENCE_NUMBER);
            write::long(out, number);
            write::symbol(out, message::OFFSET);
            write::string(out, (number * 256).to_string());
            write::symbol(out, message::ENQUEUED_TIME);
            write::timestamp(out, 1_798_884_300_000 + number / 10);
            3
        });
        write::descriptor(&mut data, code::APPLICATION_PROPERTIES);
        write::map(&mut data, |out| {
            ["plant", "chicago", "line", "seven"].iter().for_each(|text| write::string(out, text));
            2
        });
        write::descriptor(&mut data, code::DATA);
        write::binary(&mut data, body.as_bytes());
        rows.push(Received::index(&data, start));
    }
    (data, bytemuck::cast_slice(&rows).to_vec())
}

fn settings() -> Settings {
    let payload = r#"{"id": "((machineId))", "t": ((temperature)), "on": ((running)), "site": "((site))"}"#;
    let fields =
        json!({ "fahrenheit": "temperature * 1.8 + 32", "origin": "`${__inputId}/${__partitionId}`" });
    let json = json!({
        "connections": { "plant": { "connection_string": "" } },
        "functions": {
            "plain": { "type": "consume" },
            "shaped": { "type": "consume", "filter": "temperature >= 20", "fields": fields },
            "telemetry": { "type": "send_event", "payload": payload, "properties": { "plant": "chicago" } },
        },
    });
    Settings { json: json.to_string(), secrets: Vec::new() }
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
    let connector = Connector::configure(&settings()).map_err(|problems| format!("{problems:?}"))?;
    let mut random = fastrand::Rng::with_seed(1);
    println!("work\tbytes\tns/event");
    for size in SIZES {
        let bodies: Vec<_> = (0..EVENTS).map(|_| body(&mut random, size)).collect();
        let (data, table) = delivered(&bodies);
        for (work, function, format) in [
            ("original", "plain", Format::Original),
            ("envelope", "plain", Format::Envelope),
            ("event", "plain", Format::Event),
            ("filter and two fields", "shaped", Format::Envelope),
        ] {
            let source = Source::Function((function.into(), format));
            let consume =
                || Ok(connector.consume(&mut Discard, &source, "0", &data, &table)?.rejections.len());
            println!("{work}\t{size}\t{}", nanoseconds_per_event(consume)?);
        }
        let mut data = Vec::new();
        let spans: Vec<_> = bodies.iter().map(|body| Span::append(&mut data, body.as_bytes())).collect();
        let spans = bytemuck::cast_slice(&spans).to_vec();
        let calls = Calls { form: CallForm::Records, data, spans, text_parameters: Vec::new() };
        let send = || Ok(connector.send_event(&mut Discard, "telemetry", calls.clone())?.len());
        println!("four-slot template\t{size}\t{}", nanoseconds_per_event(send)?);
    }
    Ok(())
}
