//! A connector that misbehaves on request.
//!
//! An order is a word and perhaps an argument, such as `spin` or `send other`. A function's
//! `options.chaos` gives one for every input, and a body that begins with `!` gives one for itself.
//! Any other event must be JSON, and becomes the record `{"body":...,"by":"chaos"}`.

mod mischief;

use std::sync::OnceLock;

use exports::hubcap::connector::functions::{
    Calls, Description, Diagnostic, Error, FunctionInfo, Guest, Lane, Rejection, Settings, Shaped, Source,
};
use hubcap::connector::{checkpoints, log};
use serde_json::Value;

wit_bindgen::generate!({ path: "../../../wit", world: "connector" });

const EMITTED: u8 = 1;
const REJECTED: u8 = 3;

static SETTINGS: OnceLock<Value> = OnceLock::new();

fn setting(table: &str, name: &str) -> &'static Value {
    &SETTINGS.get().unwrap()[table][name]
}

fn order<'a>(function: &str, body: &'a str) -> (&'a str, &'a str) {
    let standing = setting("functions", function)["options"]["chaos"].as_str();
    let order = body.strip_prefix('!').or(standing).unwrap_or_default();
    order.split_once(' ').unwrap_or((order, ""))
}

fn text<'a>(data: &'a [u8], span: &[u32]) -> &'a str {
    str::from_utf8(&data[span[0] as usize..][..span[1] as usize]).unwrap()
}

struct Chaos;

export!(Chaos);

impl Guest for Chaos {
    fn describe() -> Description {
        Description { name: "chaos".into(), version: "1".into(), function_types: vec!["consume".into()] }
    }

    fn validate(_: Settings) -> Vec<Diagnostic> {
        Vec::new()
    }

    fn configure(settings: Settings) -> Result<Vec<FunctionInfo>, Vec<Diagnostic>> {
        std::panic::set_hook(Box::new(|panic| log::write(log::Level::Error, &panic.to_string())));
        let settings = SETTINGS.get_or_init(|| serde_json::from_str(&settings.json).unwrap());
        for function in settings["functions"].as_object().unwrap().values() {
            if let Some(order) = function["options"]["chaos_at_start"].as_str() {
                mischief::make(order, "").unwrap();
            }
        }
        Ok(Vec::new())
    }

    /// Sends each body to the function's connection, and only then obeys it.
    fn send_event(function: String, calls: Calls) -> Result<Vec<Rejection>, Error> {
        let connection = setting("functions", &function)["connection"].as_str().unwrap();
        for (index, span) in calls.spans.chunks(2).enumerate() {
            let body = text(&calls.data, span);
            match order(&function, body) {
                ("forget", _) => {}
                (word, argument) => {
                    mischief::send(connection, index as u32, body)?;
                    mischief::make(word, argument)?;
                }
            }
        }
        Ok(Vec::new())
    }

    fn send_batch(function: String, calls: Calls) -> Result<Vec<Rejection>, Error> {
        Self::send_event(function, calls)
    }

    fn get_partitions(function: String) -> Result<String, Error> {
        let (word, argument) = order(&function, "");
        mischief::make(word, argument)
    }

    fn list_consumer_groups(function: String) -> Result<String, Error> {
        Self::get_partitions(function)
    }

    fn consume(source: Source, _: String, data: Vec<u8>, table: Vec<u32>) -> Result<Shaped, Error> {
        let (function, target) = match &source {
            Source::Function((name, _)) => (name.as_str(), name.as_str()),
            Source::Pipeline(name) => {
                let pipeline = setting("pipelines", name);
                (pipeline["source"].as_str().unwrap(), pipeline["to"][0].as_str().unwrap())
            }
        };
        let mut lane = Lane { target: target.into(), data: Vec::new(), table: Vec::new() };
        let (mut verdicts, mut rejections) = (Vec::new(), Vec::new());
        for (index, row) in (0..).zip(table.chunks(19)) {
            let (body, sequence_number) = (text(&data, &row[2..]), i64::from(row[15]));
            checkpoints::commit(sequence_number)?;
            match order(function, body) {
                ("no-verdict", _) => continue,
                ("false-verdict", _) => {
                    verdicts.push(EMITTED);
                    continue;
                }
                ("reject", _) => {
                    verdicts.push(REJECTED);
                    rejections.push(Rejection { index, reason: "told to reject".into() });
                    continue;
                }
                ("bad-range", _) => lane.table.extend([index, u32::MAX]),
                ("bad-event", _) => lane.table.extend([u32::MAX, lane.data.len() as u32]),
                ("bad-rejection", _) => rejections.push(Rejection { index: u32::MAX, reason: String::new() }),
                ("huge", _) => lane.data.resize(lane.data.len() + (2 << 20), b' '),
                ("commit-ahead", _) => checkpoints::commit(sequence_number + 1000)?,
                ("write", target) => lane.target = target.into(),
                (word, argument) => drop(mischief::make(word, argument)?),
            }
            let body = if body.starts_with('!') { format!("{body:?}") } else { body.into() };
            lane.data.extend(format!("{{\"body\":{body},\"by\":\"chaos\"}}\n").bytes());
            lane.table.extend([index, lane.data.len() as u32]);
            verdicts.push(EMITTED);
        }
        Ok(Shaped { verdicts, rejections, lanes: vec![lane], repaired: 0 })
    }
}
