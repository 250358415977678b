use hubcap_amqp::table::Received;
use hubcap_amqp::{Events, code, message, write};
use hubcap_guest::Host;
use hubcap_guest::contract::*;
use hubcap_records::Records;
use hubcap_settings::check::SecretFacts;
pub use hubcap_testkit::amqp::{encoded, string};
use serde_json::{Value, json};

pub use crate::host::{Configured, Format, Source};

pub const EMITTED: Verdict = Verdict::Emitted;
pub const DROPPED: Verdict = Verdict::Dropped;
pub const REJECTED: Verdict = Verdict::Rejected;

/// 2027-01-02T10:05:00Z
pub const ENQUEUED: i64 = 1_798_884_300_000;

#[derive(Debug, Default, PartialEq)]
pub struct Sent {
    pub connection: String,
    pub origin: u32,
    pub body: Vec<u8>,
    pub key: String,
    pub partition: String,
    pub header: Vec<u8>,
    pub header_span: (u32, u32),
}

impl Sent {
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    pub fn section(&self, code: u64) -> &[u8] {
        let mut sections = message::sections(&self.header).map(Result::unwrap);
        sections.find(|section| section.code == code).map_or(&[], |section| section.value)
    }

    pub fn properties(&self) -> String {
        let mut json = Vec::new();
        hubcap_amqp::json::map(&mut json, self.section(code::APPLICATION_PROPERTIES)).unwrap();
        String::from_utf8(json).unwrap()
    }

    /// The message id, correlation id and content type.
    pub fn ids(&self) -> Value {
        let fields = message::Correlation::read(self.section(code::PROPERTIES)).unwrap();
        let as_json = |value| {
            let mut json = Vec::new();
            hubcap_amqp::json::value(&mut json, value).unwrap();
            serde_json::from_slice::<Value>(&json).unwrap()
        };
        [fields.message_id, fields.correlation_id, fields.content_type].map(as_json).into()
    }
}

#[derive(Debug, Default)]
pub struct Recorder {
    pub sends: usize,
    pub sent: Vec<Sent>,
    pub committed: Vec<i64>,
    /// What is being consumed.
    pub batch: (Vec<u8>, Vec<Received>),
}

impl Host for Recorder {
    fn send(&mut self, connection: &str, data: &[u8], events: &[OutgoingEvent]) -> Result<(), Error> {
        self.sends += 1;
        for event in events {
            let (bytes, mut header) = (|span: Span| span.get(data).unwrap().to_vec(), Vec::new());
            if event.metadata.length > 0 {
                let origin = Events { data: &self.batch.0, rows: &self.batch.1 }.get(event.origin as usize);
                hubcap_records::write_header(&mut header, &bytes(event.metadata), origin).unwrap();
            }
            message::check_header(&header).unwrap();
            self.sent.push(Sent {
                connection: connection.into(),
                origin: event.origin,
                body: bytes(event.body),
                key: String::from_utf8(bytes(event.partition_key)).unwrap(),
                partition: String::from_utf8(bytes(event.partition_id)).unwrap(),
                header,
                header_span: (event.metadata.start, event.metadata.length),
            });
        }
        Ok(())
    }

    fn partitions(&mut self, connection: &str) -> Result<Hub, Error> {
        let partition = |id: &str, last: i64| Partition {
            id: id.into(),
            is_empty: last < 0,
            beginning_sequence_number: 0,
            last_enqueued_sequence_number: last,
            last_enqueued_offset: last.to_string(),
            last_enqueued_time: (last >= 0).then_some(ENQUEUED),
        };
        Ok(Hub { name: connection.into(), partitions: vec![partition("0", 7), partition("1", -1)] })
    }

    fn consumer_groups(&mut self, connection: &str) -> Result<Vec<ConsumerGroup>, Error> {
        Ok(vec![ConsumerGroup {
            name: connection.into(),
            created_at: None,
            updated_at: None,
            user_metadata: None,
        }])
    }

    fn commit(&mut self, sequence_number: i64) -> Result<(), Error> {
        self.committed.push(sequence_number);
        Ok(())
    }
}

/// Adds the connection `plant` unless the settings bring their own.
pub fn try_configure(mut settings: Value, secrets: Vec<SecretFacts>) -> Result<Configured, Vec<Diagnostic>> {
    if settings.get("connections").is_none() {
        settings["connections"] = json!({ "plant": { "connection_string": "" } });
    }
    Configured::new(&settings, &secrets)
}

pub fn configure(settings: Value) -> Configured {
    try_configure(settings, Vec::new()).unwrap_or_else(|problems| panic!("{problems:#?}"))
}

/// A connector with the one function `f`.
pub fn function(kind: &str, mut keys: Value) -> Configured {
    keys["type"] = kind.into();
    configure(json!({ "functions": { "f": keys } }))
}

pub fn reason(rejection: &Rejection) -> String {
    [Some(&rejection.summary), rejection.detail.as_ref()]
        .into_iter()
        .flatten()
        .cloned()
        .collect::<Vec<_>>()
        .join(": ")
}

pub fn calls(form: CallForm, each: &[&str], text: &[(&str, &str)]) -> Calls {
    let mut data = Vec::new();
    let spans: Vec<_> = each.iter().map(|call| Span::append(&mut data, call.as_bytes())).collect();
    let text_parameters = text.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    Calls { form, data, spans, text_parameters }
}

/// One call of a `send_event` function: its event, or why there is none.
pub fn send(keys: Value, parameters: &str, text: &[(&str, &str)]) -> Result<Sent, String> {
    let mut host = Recorder::default();
    match function("send_event", keys).send(&mut host, "f", calls(CallForm::Parameters, &[parameters], text))
    {
        Ok(rejections) if rejections.is_empty() => Ok(host.sent.remove(0)),
        Ok(rejections) => {
            assert_eq!(host.sends, 0);
            Err(reason(&rejections[0]))
        }
        Err(Error::Invalid(reason)) => Err(reason),
        Err(other) => panic!("{other:?}"),
    }
}

/// An event as the hub would deliver it. Each part is encoded AMQP.
#[derive(Clone, Default)]
pub struct Event {
    pub enqueued: i64,
    pub annotations: Vec<(&'static str, Vec<u8>)>,
    pub sections: Vec<u8>,
}

pub fn list(members: &[Vec<u8>]) -> Vec<u8> {
    encoded(|out| {
        write::list(out, |out| {
            out.extend(members.concat());
            members.len() as u32
        });
    })
}

pub fn map(entries: &[(&str, Vec<u8>)]) -> Vec<u8> {
    encoded(|out| {
        write::map(out, |out| {
            out.extend(entries.iter().flat_map(|(key, value)| [string(key), value.clone()].concat()));
            entries.len() as u32
        });
    })
}

impl Event {
    pub fn bare() -> Self {
        Self { enqueued: ENQUEUED, ..Self::default() }
    }

    pub fn section(mut self, code: u64, value: &[u8]) -> Self {
        write::descriptor(&mut self.sections, code);
        self.sections.extend(value);
        self
    }

    pub fn body(self, bytes: impl AsRef<[u8]>) -> Self {
        self.section(code::DATA, &encoded(|out| write::binary(out, bytes.as_ref())))
    }

    pub fn annotation(mut self, key: &'static str, value: Vec<u8>) -> Self {
        self.annotations.push((key, value));
        self
    }

    pub fn properties(self, entries: &[(&str, Vec<u8>)]) -> Self {
        self.section(code::APPLICATION_PROPERTIES, &map(entries))
    }

    /// Sets the message id, correlation id and content type.
    pub fn ids(self, [message, correlation, content]: [Vec<u8>; 3]) -> Self {
        let null = || vec![0x40];
        self.section(
            code::PROPERTIES,
            &list(&[message, null(), null(), null(), null(), correlation, content]),
        )
    }
}

pub fn bodies(bodies: &[&str]) -> Vec<Event> {
    bodies.iter().map(|body| Event::bare().body(body)).collect()
}

pub struct Consumed {
    pub shaped: Shaped,
    pub outputs: Vec<(String, Records)>,
    pub host: Recorder,
}

impl Consumed {
    /// Each record of a destination, with its event's index.
    pub fn records(&self, target: &str) -> Vec<(u32, &str)> {
        let records =
            self.outputs.iter().filter(|(name, _)| name == target).flat_map(|(_, records)| records.iter());
        records.map(|(event, record)| (event as u32, str::from_utf8(record).unwrap())).collect()
    }

    /// The body of each message that stands in for a record's event.
    pub fn amended_bodies(&self, target: &str) -> Vec<&str> {
        let (_, records) = self.outputs.iter().find(|(name, _)| name == target).unwrap();
        (0..records.len())
            .map(|record| str::from_utf8(records.amended(record).unwrap().body()).unwrap())
            .collect()
    }

    /// The JSON lines of a destination.
    pub fn lines(&self, target: &str) -> Vec<&str> {
        let lines: Vec<_> =
            self.records(target).iter().map(|(_, line)| line.strip_suffix('\n').unwrap()).collect();
        for line in &lines {
            assert!(!line.contains(['\n', '\r']), "{line}");
            serde_json::from_str::<serde::de::IgnoredAny>(line).expect(line);
        }
        lines
    }

    pub fn values(&self, target: &str) -> Vec<Value> {
        self.lines(target).iter().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn reason(&self, index: u32) -> &str {
        reason(self.shaped.rejections.iter().find(|rejection| rejection.index == index).expect("a rejection"))
            .leak()
    }
}

/// Consumes `events` as sequence numbers 41 and up of partition 0.
pub fn run(connector: &Configured, source: Source, events: &[Event]) -> Consumed {
    let (mut data, mut rows) = (Vec::new(), Vec::new());
    for (number, event) in (41..).zip(events) {
        let start = data.len();
        let position = [
            ("x-opt-sequence-number", encoded(|out| write::long(out, number))),
            ("x-opt-offset", string("8192")),
            ("x-opt-enqueued-time", encoded(|out| write::timestamp(out, event.enqueued))),
        ];
        write::descriptor(&mut data, code::MESSAGE_ANNOTATIONS);
        data.extend(map(&[&position[..], &event.annotations].concat()));
        data.extend(&event.sections);
        rows.push(Received::index(&data, start));
    }
    let mut host = Recorder { batch: (data.clone(), rows.clone()), ..Recorder::default() };
    let (shaped, outputs) = connector.run(&mut host, source, Events { data: &data, rows: &rows });
    assert_eq!(shaped.verdicts.len(), events.len());
    assert_eq!(host.committed, [40 + events.len() as i64]);
    Consumed { shaped, outputs, host }
}

/// Runs a consume function with these keys. Its records go to `f`.
pub fn consume(keys: Value, format: Format, events: &[Event]) -> Consumed {
    run(&function("consume", keys), Source::Function(("f".into(), format)), events)
}

#[track_caller]
pub fn assert_has(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "`{wanted}` is not in: {text}");
}

/// The records that a consume function with these keys makes of one body.
#[track_caller]
pub fn records_of(keys: Value, body: impl AsRef<[u8]>) -> Vec<String> {
    let consumed = consume(keys, Format::Body, &[Event::bare().body(body)]);
    assert_eq!(consumed.shaped.rejections, []);
    consumed.lines("f").into_iter().map(Into::into).collect()
}

/// Why a consume function with these keys rejects one body.
#[track_caller]
pub fn rejection_of(keys: Value, body: impl AsRef<[u8]>) -> &'static str {
    consume(keys, Format::Body, &[Event::bare().body(body)]).reason(0).to_owned().leak()
}

pub fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(14);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
