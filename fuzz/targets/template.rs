//! Any text as a payload, in both languages. A JSON template that compiles renders JSON, whatever its values hold.
#![no_main]

use hubcap_guest::contract::{
    self, CallForm, Calls, ConsumerGroup, Error, Hub, OutgoingEvent, Settings, Span,
};
use hubcap_guest::{Connector, Host, Services};
use serde_json::json;
use serde_json::value::RawValue;

const VALUES: &[u8] = br#"{"a": "\"},\\", "b": [1, {"a": "]"}], "c": {"a": null}, "d": 1.5, "e": ""}"#;

struct Checker {
    wants_json: bool,
}

impl Host for Checker {
    fn send(&mut self, _: &str, data: &[u8], events: &[OutgoingEvent]) -> Result<(), Error> {
        for body in events.iter().map(|event| event.body.get(data).unwrap()).filter(|_| self.wants_json) {
            serde_json::from_slice::<&RawValue>(body).unwrap();
        }
        Ok(())
    }

    fn partitions(&mut self, _: &str) -> Result<Hub, Error> {
        unreachable!("a send function asks nothing")
    }

    fn consumer_groups(&mut self, _: &str) -> Result<Vec<ConsumerGroup>, Error> {
        unreachable!("a send function asks nothing")
    }

    fn commit(&mut self, _: i64) -> Result<(), Error> {
        unreachable!("a send function commits nothing")
    }
}

struct NoServices;

impl Services for NoServices {
    fn hmac(&self, _: &str, _: &[u8]) -> Result<Vec<u8>, Error> {
        unreachable!("a template has no expressions")
    }

    fn lookup(&self, _: &str, _: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        unreachable!("a template has no expressions")
    }

    fn schema(&self, _: &str, _: &str) -> Result<Option<String>, Error> {
        unreachable!("a send function decodes nothing")
    }
}

fn settings(json: String) -> Settings {
    let functions =
        vec![contract::Function { name: "f".into(), connection: "c".into(), json, avro_schema: None }];
    Settings {
        version: 1,
        functions,
        pipelines: Vec::new(),
        templates: Vec::new(),
        hash_keys: Vec::new(),
        lookups: Vec::new(),
        transforms: Vec::new(),
    }
}

libfuzzer_sys::fuzz_target!(|payload: &str| {
    for (syntax, format) in
        [("slots", "json"), ("slots", "text"), ("handlebars", "json"), ("handlebars", "text")]
    {
        let json = json!({ "type": "send_event", "syntax": syntax, "format": format, "payload": payload })
            .to_string();
        let Ok(connector) = Connector::configure(&settings(json), NoServices) else { continue };
        let spans = vec![Span::since(VALUES, 0)];
        let calls =
            Calls { form: CallForm::Records, data: VALUES.into(), spans, text_parameters: Vec::new() };
        connector.send(&mut Checker { wants_json: format == "json" }, "f", calls).unwrap();
    }
});
