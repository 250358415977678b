//! The host's half of a call, without the sandbox.

use hubcap_amqp::Events;
use hubcap_guest::Connector;
use hubcap_guest::contract::{self, Batch, BodyFormat, BodyKind, Diagnostic, Shaped, ShapedRecord, Span};
use hubcap_records::{Encoder, Encoding, Input, InputKind, Origin, Record, Records};
use hubcap_settings::check::{self, Report, SecretFacts};
use hubcap_settings::plan::{Plan, SETTINGS_VERSION};
use hubcap_settings::{self as settings, Settings};
use serde_json::Value;

use crate::support::Recorder;

/// The hash key `pii`, the table `teams`, and a registry with the schemas of the JSON object in `options.registry`.
struct Services(Value);

impl hubcap_guest::Services for Services {
    fn hmac(&self, key: &str, data: &[u8]) -> Result<Vec<u8>, contract::Error> {
        // The data itself shows what was hashed.
        if key == "pii" {
            Ok(data.to_vec())
        } else {
            Err(contract::Error::Refused("the key is not set".into()))
        }
    }

    fn lookup(&self, _: &str, key: &[u8]) -> Result<Option<Vec<u8>>, contract::Error> {
        let row = br#"{"team":"blue","id":9007199254740993,"share":1.50}"#;
        Ok(matches!(key, b"a" | b"9007199254740993").then(|| row.to_vec()))
    }

    fn schema(&self, function: &str, id: &str) -> Result<Option<String>, contract::Error> {
        Ok(self.0["functions"][function]["options"]["registry"].get(id).map(Value::to_string))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Envelope,
    Event,
    Body,
    Original,
}

pub enum Source {
    Pipeline(String),
    Function((String, Format)),
}

pub struct Configured {
    connector: Connector,
    settings: Settings,
}

impl std::ops::Deref for Configured {
    type Target = Connector;

    fn deref(&self) -> &Connector {
        &self.connector
    }
}

impl Configured {
    /// Lists what either the host or the connector finds, each once.
    pub fn new(json: &Value, secrets: &[SecretFacts]) -> Result<Self, Vec<Diagnostic>> {
        let report = Report::default();
        let settings = check::settings(&report.top(), json, secrets);
        let connector = Connector::configure(&for_guest(&settings, json), Services(json.clone()));
        let own = report.finish().into_iter().map(|check::Diagnostic { path, message, fix }| Diagnostic {
            path,
            message,
            fix,
        });
        let mut problems = connector.as_ref().err().cloned().unwrap_or_default();
        problems.extend(own.filter(|problem| !problems.contains(problem)).collect::<Vec<_>>());
        if problems.is_empty() { Ok(Self { connector: connector?, settings }) } else { Err(problems) }
    }

    /// What the connector returns, and the records of each destination that gets any.
    pub fn run(
        &self,
        host: &mut Recorder,
        source: Source,
        events: Events<'_>,
    ) -> (Shaped, Vec<(String, Records)>) {
        let (source, plan, caller) = match source {
            Source::Pipeline(name) => {
                let plan = Plan::of(&self.settings, &self.settings.pipelines[&name]);
                (contract::Source::Pipeline(name), plan, None)
            }
            Source::Function((name, format)) => {
                let plan = Plan {
                    plain: vec![name.clone()],
                    targets: Vec::new(),
                    needs_bodies: format != Format::Original,
                };
                let encoding = match format {
                    Format::Envelope => Encoding::Lines(settings::Format::Envelope),
                    Format::Event => Encoding::Lines(settings::Format::Event),
                    Format::Body => Encoding::Lines(settings::Format::Body),
                    Format::Original => Encoding::Original,
                };
                (contract::Source::Function(name), plan, Some(encoding))
            }
        };
        let input = Input::new(events, self.configured().reads_metadata.contains(&source));
        let shaped = self.consume(host, &source, &batch(&input, plan.needs_bodies)).unwrap();
        let plain = plan.plain.iter().map(|name| (name, &shaped.records, &[][..]));
        let selected = plan
            .targets
            .iter()
            .zip(&shaped.selections)
            .map(|(target, chosen)| (&target.name, &chosen.records, &*chosen.rendered));
        let outputs = plain.chain(selected).filter(|(_, records, _)| !records.is_empty()).map(
            |(name, records, rendered)| {
                let encoding =
                    caller.clone().unwrap_or_else(|| Encoding::of(&self.settings.destinations[name]));
                (name.clone(), encode(&encoding, &input, &shaped.data, records, rendered))
            },
        );
        let outputs = outputs.collect();
        (shaped, outputs)
    }
}

fn for_guest(settings: &Settings, json: &Value) -> contract::Settings {
    let functions = settings.functions.iter().map(|(name, function)| contract::Function {
        name: name.clone(),
        connection: settings
            .connection(function.common().connection.as_deref())
            .map_or("", |(label, _)| label)
            .into(),
        json: json["functions"][name].to_string(),
        avro_schema: json["functions"][name]["options"].get("schema").map(Value::to_string),
    });
    let pipelines = settings.pipelines.iter().map(|(name, pipeline)| {
        let Plan { plain, targets, .. } = Plan::of(settings, pipeline);
        let target = |settings::plan::Target { name, always, routes, otherwise, transforms }| {
            contract::Target { transforms, name, always, routes, otherwise }
        };
        contract::Pipeline {
            name: name.clone(),
            function: pipeline.source.clone(),
            conditions: pipeline.routes.iter().map(|route| route.when.clone()).collect(),
            takes_all: !plain.is_empty(),
            targets: targets.into_iter().map(target).collect(),
        }
    });
    let templates = settings.destinations.iter().filter(|(_, found)| !found.templates().is_empty()).map(
        |(name, found)| contract::Templates {
            destination: name.clone(),
            syntax: found.template_language().0.into(),
            parameters: found.template_language().1,
            sources: found.templates().into_iter().map(|(key, text)| (key.into(), text.into())).collect(),
        },
    );
    contract::Settings {
        version: SETTINGS_VERSION,
        functions: functions.collect(),
        pipelines: pipelines.collect(),
        templates: templates.collect(),
        transforms: json["transforms"]
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, table)| (name.clone(), table.to_string()))
            .collect(),
        hash_keys: vec!["pii".into(), "unset".into()],
        lookups: vec![("teams".into(), vec!["team".into(), "id".into(), "share".into()])],
    }
}

fn batch(input: &Input<'_>, needs_bodies: bool) -> Batch {
    let events = input.iter().map(|event| {
        let spans = [
            event.body,
            event.offset,
            event.partition_key,
            event.metadata,
            event.content_type,
            event.content_encoding,
        ];
        let [body, offset, partition_key, metadata, content_type, content_encoding] =
            spans.map(|span| Span { start: span.start, length: span.len });
        let body_kind = match event.kind {
            InputKind::Bytes => BodyKind::Bytes,
            InputKind::Value => BodyKind::Value,
            InputKind::Unreadable => BodyKind::Unreadable,
        };
        let (sequence_number, enqueued_time) = (event.sequence_number, event.enqueued_time);
        contract::Event {
            sequence_number,
            enqueued_time,
            body,
            offset,
            partition_key,
            metadata,
            content_type,
            content_encoding,
            body_kind,
        }
    });
    Batch {
        event_hub: "readings".into(),
        only_records: Vec::new(),
        partition_id: "0".into(),
        data: input.data().into(),
        events: events.collect(),
        needs_bodies,
    }
}

fn encode(
    encoding: &Encoding,
    input: &Input<'_>,
    data: &[u8],
    records: &[ShapedRecord],
    rendered: &[Span],
) -> Records {
    let mut encoder =
        Encoder::new(encoding, input, Origin { partition: "0", ..Origin::default() }, 0, records.len());
    let mut rendered = rendered.chunks((rendered.len() / records.len()).max(1));
    for record in records {
        let format = match record.format {
            BodyFormat::Json => hubcap_records::BodyFormat::Json,
            BodyFormat::Text => hubcap_records::BodyFormat::Text,
            BodyFormat::Base64 => hubcap_records::BodyFormat::Base64,
        };
        let (body, metadata) = (record.body.get(data).unwrap(), record.metadata.get(data).unwrap());
        let record = Record {
            event: record.event as usize,
            body,
            metadata,
            format,
            is_changed: record.is_changed,
            part: record.is_part.then_some(record.index),
        };
        // The host rejects an event that it cannot write, which shows here as a missing record.
        let _ = encoder.push(record, rendered.next().unwrap_or_default().iter().map(|text| text.of(data)));
    }
    encoder.finish()
}
