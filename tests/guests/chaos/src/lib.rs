//! A connector that misbehaves on request.
//!
//! An order is a word and perhaps an argument, such as `spin` or `send other`. A function's
//! `options.chaos` gives one for every input, and a body that begins with `!` gives one for itself.
//! Any other event must be JSON, and becomes a record with the one property `by`.

mod mischief;

use std::sync::OnceLock;

use exports::hubcap::connector::consuming::{BodyFormat, Event, Selection, Shaped, ShapedRecord, Verdict};
use exports::hubcap::connector::lifecycle::{Configured, Description, Diagnostic, Pipeline, Settings};
use exports::hubcap::connector::{consuming, lifecycle, queries, sending};
use hubcap::connector::types::{ConsumerGroup, Error, Hub, Rejection, Source, Span};
use hubcap::connector::{checkpoints, log};
use serde_json::{Value, json};

wit_bindgen::generate!({ path: "../../../wit", world: "connector" });

const ABSENT: Span = Span { start: 0, length: 0 };

static SETTINGS: OnceLock<Settings> = OnceLock::new();

fn function(name: &str) -> &'static lifecycle::Function {
    SETTINGS.get().unwrap().functions.iter().find(|function| function.name == name).unwrap()
}

fn option(name: &str, key: &str) -> String {
    function(name).json.parse::<Value>().unwrap()["options"][key].as_str().unwrap_or_default().into()
}

fn order<'a>(standing: &'a str, body: &'a str) -> (&'a str, &'a str) {
    let order = body.strip_prefix('!').unwrap_or(standing);
    order.split_once(' ').unwrap_or((order, ""))
}

fn text(data: &[u8], span: Span) -> &str {
    str::from_utf8(&data[span.start as usize..][..span.length as usize]).unwrap()
}

fn append(data: &mut Vec<u8>, text: &str) -> Span {
    let start = data.len() as u32;
    data.extend(text.bytes());
    Span { start, length: text.len() as u32 }
}

fn rejection(index: u32) -> Rejection {
    Rejection { index, record_index: None, destination: None, summary: "told to reject".into(), detail: None }
}

struct Chaos;

export!(Chaos);

impl lifecycle::Guest for Chaos {
    fn describe() -> Description {
        Description { name: "chaos".into(), version: "1".into(), function_types: vec!["consume".into()] }
    }

    fn configure(settings: Settings) -> Result<Configured, Vec<Diagnostic>> {
        std::panic::set_hook(Box::new(|panic| log::write(log::Level::Error, &panic.to_string())));
        for function in &SETTINGS.get_or_init(|| settings).functions {
            let at_start = option(&function.name, "chaos_at_start");
            let (word, argument) = order(&at_start, "");
            mischief::make(word, argument).unwrap();
        }
        Ok(Configured { functions: Vec::new(), reads_metadata: Vec::new() })
    }
}

impl sending::Guest for Chaos {
    /// Sends each body to the function's connection, and only then obeys it.
    fn send(name: String, calls: sending::Calls) -> Result<Vec<Rejection>, Error> {
        let standing = option(&name, "chaos");
        for (index, span) in (0..).zip(calls.spans) {
            let body = text(&calls.data, span);
            match order(&standing, body) {
                ("forget", _) => {}
                (word, argument) => {
                    mischief::send(&function(&name).connection, index, body)?;
                    mischief::make(word, argument)?;
                }
            }
        }
        Ok(Vec::new())
    }
}

impl queries::Guest for Chaos {
    /// The hub's name is what the order found out.
    fn get_partitions(function: String) -> Result<Hub, Error> {
        let standing = option(&function, "chaos");
        let name = match order(&standing, "") {
            ("settings", _) => json!(format!("{:?}", SETTINGS.get())).to_string(),
            (word, argument) => mischief::make(word, argument)?,
        };
        Ok(Hub { name, partitions: Vec::new() })
    }

    fn list_consumer_groups(function: String) -> Result<Vec<ConsumerGroup>, Error> {
        Self::get_partitions(function).map(|_| Vec::new())
    }
}

impl consuming::Guest for Chaos {
    fn consume(
        source: Source,
        _: String,
        _: String,
        data: Vec<u8>,
        events: Vec<Event>,
        _: bool,
        _: Vec<u32>,
    ) -> Result<Shaped, Error> {
        let is_it =
            |pipeline: &&Pipeline| matches!(&source, Source::Pipeline(name) if *name == pipeline.name);
        let (Source::Pipeline(name) | Source::Function(name)) = &source;
        let pipeline = SETTINGS.get().unwrap().pipelines.iter().find(is_it);
        let standing = option(pipeline.map_or(name, |pipeline| &pipeline.function), "chaos");
        let (mut verdicts, mut rejections, mut out) = (Vec::new(), Vec::new(), Vec::new());
        let targets = pipeline.iter().flat_map(|pipeline| &pipeline.targets);
        let mut selections =
            Vec::from_iter(targets.map(|_| Selection { records: Vec::new(), rendered: Vec::new() }));
        let mut records = Vec::new();
        for (index, event) in (0..).zip(events) {
            let body = text(&data, event.body);
            let (word, argument) = order(&standing, body);
            if word != "no-commit" {
                checkpoints::commit(event.sequence_number)?;
            }
            let json = if body.starts_with('!') { format!("{body:?}") } else { body.into() };
            let metadata = append(&mut out, r#"{"properties":{"by":"chaos"}}"#);
            let mut record = ShapedRecord {
                event: index,
                body: append(&mut out, &json),
                metadata,
                format: BodyFormat::Json,
                is_changed: false,
                index: 0,
                is_part: false,
            };
            match word {
                "no-commit" => {}
                "no-verdict" => continue,
                "false-verdict" => {
                    verdicts.push(Verdict::Emitted);
                    continue;
                }
                "reject" => {
                    verdicts.push(Verdict::Rejected);
                    rejections.push(rejection(index));
                    continue;
                }
                "reject-second" => {
                    records.push(record);
                    (record.body, record.index) = (append(&mut out, "\"second\""), 1);
                    rejections.push(Rejection {
                        record_index: Some(1),
                        destination: Some(argument.into()),
                        ..rejection(index)
                    });
                }
                "bad-range" => record.body = Span { start: u32::MAX, length: 1 },
                "bad-event" => record.event = u32::MAX,
                "bad-rejection" => rejections.push(rejection(u32::MAX)),
                "bad-metadata" => record.metadata = record.body,
                "huge" => out.resize(out.len() + (2 << 20), b' '),
                "repeat" => {
                    record = ShapedRecord {
                        body: append(&mut out, &"1".repeat(100_000)),
                        metadata: ABSENT,
                        ..record
                    };
                    records.extend([record; 100]);
                }
                "commit-ahead" => checkpoints::commit(event.sequence_number + 1000)?,
                "select" => selections.push(Selection { records: vec![record], rendered: Vec::new() }),
                "write" => {
                    rejections.push(Rejection { destination: Some(argument.into()), ..rejection(index) })
                }
                _ => drop(mischief::make(word, argument)?),
            }
            records.push(record);
            verdicts.push(Verdict::Emitted);
        }
        Ok(Shaped { verdicts, rejections, data: out, records, selections, repaired: 0, untimed: 0 })
    }
}
