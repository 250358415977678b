//! `send_event` and `send_batch`: from parameters to outgoing events.

mod calls;
mod header;

use header::Header;
pub use header::Inherited;
use hubcap_settings::{self as settings, PartitionId, TemplateFormat};

use crate::contract::{Error, Host, OutgoingEvent, Span};
use crate::template::{Compiler, Output, Parameters, Template};
use hubcap_json::{self as json, Kind, Parser};
use hubcap_settings::check::Place;

const MAX_KEY_CHARACTERS: usize = 128;
const BLANK: OutgoingEvent = OutgoingEvent {
    origin: 0,
    body: Span::EMPTY,
    partition_key: Span::EMPTY,
    partition_id: Span::EMPTY,
    metadata: Span::EMPTY,
};

/// A compiled send function.
#[derive(Debug)]
pub struct Sender {
    connection: String,
    pub parameters: Parameters,
    /// The payload, or the array of events.
    pub body: Template,
    pub is_batch: bool,
    key: Template,
    partition: Template,
    header: Header,
}

/// The events of one call to the host.
#[derive(Debug, Default)]
pub struct Outbox {
    pub data: Vec<u8>,
    events: Vec<OutgoingEvent>,
    /// The key, partition and header, once written, if all events have the same.
    shared: Option<OutgoingEvent>,
    header: header::Scratch,
    array: Vec<u8>,
    parser: Parser,
}

impl Outbox {
    /// Takes back all but the first `count` events.
    pub fn truncate(&mut self, count: usize) {
        self.events.truncate(count);
    }

    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// How many events it holds.
    pub fn len(&self) -> usize {
        self.events.len()
    }

    /// Adds one event with the body that `write` appends.
    #[inline]
    pub fn push(
        &mut self,
        row: OutgoingEvent,
        write: impl FnOnce(&mut Vec<u8>) -> Result<(), String>,
    ) -> Result<(), String> {
        let start = self.data.len();
        write(&mut self.data)?;
        self.events.push(OutgoingEvent { body: Span::since(&self.data, start), ..row });
        Ok(())
    }

    /// Adds an event for each element of the JSON in `self.array`.
    fn push_array(&mut self, row: OutgoingEvent) -> Result<(), String> {
        let array =
            self.parser.parse(&self.array, true).map_err(|invalid| format!("`events` is {invalid}"))?;
        if array.kind() != Kind::Array {
            return Err(format!("`events` must be a JSON array, not {}", array.kind()));
        }
        for (index, element) in array.values().enumerate() {
            let kind = Kind::of(element);
            if !matches!(kind, Kind::String | Kind::Object) {
                return Err(format!(
                    "element {} of `events` must be a string or an object, not {kind}",
                    index + 1
                ));
            }
            let body = Span::append(&mut self.data, &json::text(element));
            self.events.push(OutgoingEvent { body, ..row });
        }
        Ok(())
    }
}

impl Sender {
    pub fn event(place: &Place<'_>, connection: &str, function: &settings::SendEvent) -> Self {
        let output = match function.format {
            None => Output::Body,
            Some(TemplateFormat::Json) => Output::Json,
            Some(TemplateFormat::Text) => Output::Text,
        };
        Self::compile(place, connection, &function.send, ("payload", &function.payload, output))
    }

    pub fn batch(place: &Place<'_>, connection: &str, function: &settings::SendBatch) -> Self {
        let sender =
            Self::compile(place, connection, &function.send, ("events", &function.events, Output::Json));
        let sample =
            sender.body.sample().filter(|sample| !sample.is_empty() && sender.body.only_slot().is_none());
        let mut parser = Parser::default();
        if let Some(Ok(sample)) = sample.as_deref().map(|sample| parser.parse(sample, true)) {
            // A bare slot is null in the sample.
            let fits = |element| matches!(Kind::of(element), Kind::String | Kind::Object | Kind::Null);
            if sample.kind() != Kind::Array || !sample.values().all(fits) {
                place.at("events").report(
                    "`events` must be an array of strings or objects",
                    "Write an array such as '[{\"value\": ((v1))}]', or one slot such as \"((logBatch))\".",
                );
            }
        }
        Self { is_batch: true, ..sender }
    }

    fn compile(
        place: &Place<'_>,
        connection: &str,
        send: &settings::Send,
        (body_key, body, output): (&str, &str, Output),
    ) -> Self {
        let mut compiler = Compiler::new(send.syntax, Parameters::new(&send.parameters));
        let body = compiler.compile(&place.at(body_key), body, output);
        compiler.parameters.end_of_body();
        let key = send.partition_key.as_deref().unwrap_or_default();
        let partition = match &send.partition_id {
            Some(PartitionId::Number(number)) => number.to_string(),
            Some(PartitionId::Template(source)) => source.clone(),
            None => String::new(),
        };
        if !key.is_empty() && !partition.is_empty() {
            place.at("partition_id").report(
                "`partition_key` and `partition_id` are both set",
                "Keep one: a key lets the hub choose the partition, and an id chooses it yourself.",
            );
        }
        let key = compiler.compile(&place.at("partition_key"), key, Output::Text);
        if let Some(Err(problem)) = key.sample().map(|sample| check_key(&sample)) {
            place.at("partition_key").report(problem, "Use a shorter key.");
        }
        let partition = compiler.compile(&place.at("partition_id"), &partition, Output::Text);
        for index in key.always_written().chain(partition.always_written()) {
            compiler.parameters.expect_value(index);
        }
        let header = Header::compile(place, send, &mut compiler);
        let parameters = compiler.finish(place);
        Self { connection: connection.into(), parameters, body, is_batch: false, key, partition, header }
    }

    /// A row with everything but the body.
    #[inline]
    pub fn address(
        &self,
        outbox: &mut Outbox,
        origin: u32,
        values: &[&[u8]],
        inherited: &Inherited<'_>,
    ) -> Result<OutgoingEvent, String> {
        let shared = match outbox.shared {
            Some(shared) => shared,
            None => *outbox.shared.insert(self.write_shared(&mut outbox.data, &mut outbox.header)?),
        };
        let mut row = OutgoingEvent { origin, ..shared };
        let data = &mut outbox.data;
        if !self.key.is_fixed() {
            row.partition_key = render(data, &self.key, values)?;
            check_key(row.partition_key.of(data))?;
        }
        if !self.partition.is_fixed() {
            row.partition_id = render(data, &self.partition, values)?;
        }
        if !(inherited.is_empty() && self.header.is_fixed) {
            let start = data.len();
            self.header.write(data, &mut outbox.header, values, inherited)?;
            row.metadata = Span::since(data, start);
        }
        Ok(row)
    }

    /// Writes the parts that no parameter changes.
    fn write_shared(
        &self,
        data: &mut Vec<u8>,
        scratch: &mut header::Scratch,
    ) -> Result<OutgoingEvent, String> {
        let mut row = BLANK;
        for (span, template) in
            [(&mut row.partition_key, &self.key), (&mut row.partition_id, &self.partition)]
        {
            if template.is_fixed() {
                *span = render(data, template, &[])?;
            }
        }
        if self.header.is_fixed {
            let start = data.len();
            self.header.write(data, scratch, &[], &Inherited::default())?;
            row.metadata = Span::since(data, start);
        }
        Ok(row)
    }

    /// Adds the events of one call. After an error, the caller withdraws them.
    #[inline]
    pub fn push(&self, outbox: &mut Outbox, row: OutgoingEvent, values: &[&[u8]]) -> Result<(), String> {
        if !self.is_batch {
            return outbox.push(row, |data| self.body.render(data, values));
        }
        outbox.array.clear();
        self.body.render(&mut outbox.array, values)?;
        outbox.push_array(row).map_err(|problem| {
            match self.body.only_slot().and_then(|index| self.parameters.list.get(index)) {
                Some(parameter) => {
                    problem.replace("`events`", &format!("the parameter `{}`", parameter.name))
                }
                None => problem,
            }
        })
    }

    /// Hands the events to the host, if there are any.
    pub fn flush(&self, host: &mut impl Host, outbox: &Outbox) -> Result<(), Error> {
        if outbox.is_empty() {
            return Ok(());
        }
        host.send(&self.connection, &outbox.data, &outbox.events)
    }
}

#[inline]
fn render(data: &mut Vec<u8>, template: &Template, values: &[&[u8]]) -> Result<Span, String> {
    let start = data.len();
    template.render(data, values)?;
    Ok(Span::since(data, start))
}

#[inline]
fn check_key(key: &[u8]) -> Result<(), String> {
    if key.len() > MAX_KEY_CHARACTERS && String::from_utf8_lossy(key).chars().count() > MAX_KEY_CHARACTERS {
        return Err(format!("the partition key is longer than the limit of {MAX_KEY_CHARACTERS} characters"));
    }
    Ok(())
}
