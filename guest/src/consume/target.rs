//! Where records go, and what each place is given.

use std::rc::Rc;

use hubcap_settings::{Destination, Format};
use hubcap_wire::table::{AMENDED_PREFIX, Received};

use super::amend;
use super::body::BodyFormat;
use super::record::{OVERHEAD, Record, unreadable};
use super::scope::{Scope, Source};
use super::splunk::Splunk;
use crate::check::Place;
use crate::contract::{Error, Host, Lane};
use crate::send::{Inherited, Outbox, Sender};
use crate::template::{self, Compiler, Output, Parameters, Template};

/// How a destination or send function takes records.
#[derive(Clone, Debug)]
pub enum Writer {
    Lines(Format),
    /// Lines, beside which the host sends metadata.
    Described(Format),
    /// One empty record per event, since the host has the event.
    Original,
    /// An empty record too, and a whole message in place of the event if a step changed anything.
    Hub,
    Splunk(Rc<Splunk>),
    Request(Rc<(Template, Parameters)>),
    Send(Rc<Sender>),
}

impl Writer {
    pub fn compile(place: &Place<'_>, destination: &Destination) -> Self {
        match destination {
            Destination::File(file) => Self::Lines(file.format),
            Destination::Stdout(stdout) => Self::Lines(stdout.format),
            Destination::Iceberg(_) => Self::Described(Format::Event),
            Destination::EventHub(_) => Self::Hub,
            Destination::SplunkHec(splunk) => Self::Splunk(Splunk::compile(place, splunk).into()),
            Destination::Http(http) => {
                let mut compiler = Compiler::new(http.syntax, Parameters::new(&http.parameters));
                let body =
                    http.body.as_ref().map(|body| compiler.compile(&place.at("body"), body, Output::Body));
                let parameters = compiler.finish(place);
                body.map_or(Self::Described(http.format.unwrap_or_default()), |body| {
                    Self::Request((body, parameters).into())
                })
            }
        }
    }
}

/// A writer, and what its parameters mean for one consume function.
#[derive(Debug)]
pub struct Target {
    name: String,
    writer: Writer,
    sources: Vec<Source>,
    /// The host makes headers or columns of the event's metadata.
    host_reads_metadata: bool,
}

/// What one target has been given of a batch.
#[derive(Debug, Default)]
pub struct Collected {
    records: Rows,
    /// For each record whose event a step changed: the message that the host is to read in its place.
    amended: Rows,
    outbox: Outbox,
    text: Vec<u8>,
}

/// The contents of a lane.
#[derive(Debug, Default)]
struct Rows {
    data: Vec<u8>,
    /// For each record: its event, and its end in `data`.
    table: Vec<[u32; 2]>,
}

impl Rows {
    #[inline]
    fn end_row(&mut self, index: u32) {
        self.table.push([index, self.data.len() as u32]);
    }

    /// Adds empty rows until there is one for each of `records`.
    fn pad(&mut self, records: &[[u32; 2]]) {
        for [index, _] in records.iter().skip(self.table.len()) {
            self.end_row(*index);
        }
    }

    fn withdraw(&mut self, index: u32) {
        while self.table.pop_if(|[event, _]| *event == index).is_some() {}
        self.data.truncate(self.table.last().map_or(0, |[_, end]| *end as usize));
    }

    fn into_lane(self, target: String) -> Lane {
        Lane { target, data: self.data, table: self.table.into_flattened() }
    }
}

impl Target {
    pub fn new(name: &str, writer: Writer, input_id: &str) -> Self {
        let sources = match &writer {
            Writer::Lines(_) | Writer::Described(_) | Writer::Original | Writer::Hub => Vec::new(),
            Writer::Splunk(splunk) => Source::of_parameters(&splunk.parameters, input_id),
            Writer::Request(request) => Source::of_parameters(&request.1, input_id),
            Writer::Send(sender) => Source::of_parameters(&sender.parameters, input_id),
        };
        let host_reads_metadata = matches!(writer, Writer::Described(_) | Writer::Request(_));
        Self { name: name.into(), writer, sources, host_reads_metadata }
    }

    pub fn needs_body(&self) -> bool {
        !matches!(self.writer, Writer::Original | Writer::Hub)
    }

    /// Whether what it gets depends on `repair_json`.
    pub fn is_hub(&self) -> bool {
        matches!(self.writer, Writer::Hub)
    }

    pub fn needs_members(&self) -> bool {
        match self.writer {
            Writer::Original | Writer::Hub => false,
            Writer::Lines(format) | Writer::Described(format) => format == Format::Event,
            _ => true,
        }
    }

    /// Makes room for `events`, if it gets `all` of them.
    pub fn start(&self, events: &[Received], all: bool) -> Collected {
        let mut collected = Collected::default();
        if all && !matches!(self.writer, Writer::Send(_)) {
            collected.records.table.reserve(events.len());
            if self.needs_body() {
                let size = |event: &Received| event.body.len.min(1 << 20) as usize + OVERHEAD;
                collected
                    .records
                    .data
                    .reserve(events.iter().map(size).fold(0, usize::saturating_add).min(8 << 20));
            }
        }
        collected
    }

    /// Adds a record of the event at `index`, and says whether anything came of it.
    #[inline]
    pub fn write(
        &self,
        collected: &mut Collected,
        scope: &mut Scope<'_>,
        index: u32,
        record: &Record<'_>,
    ) -> Result<bool, String> {
        let Collected { records, amended, outbox, text } = collected;
        let out = &mut records.data;
        match &self.writer {
            Writer::Lines(format) | Writer::Described(format) => {
                record.write(out, *format, scope.metadata)?;
                out.push(b'\n');
            }
            Writer::Original if records.table.last().is_some_and(|[event, _]| *event == index) => {
                return Ok(true);
            }
            Writer::Original => {}
            Writer::Hub if record.is_reshaped || record.amended.is_some() => {
                amended.pad(&records.table);
                amend::write_message(&mut amended.data, record).map_err(unreadable)?;
                amended.end_row(index);
            }
            Writer::Hub => {}
            Writer::Splunk(splunk) => {
                splunk.write(out, text, scope, &self.sources, record)?;
                out.push(b'\n');
            }
            Writer::Request(request) => {
                let (template, parameters) = &**request;
                scope
                    .with_parameters(record, parameters, &self.sources, |values| {
                        self.render(out, template, record, values)
                    })
                    .map_err(|problem| self.refused(&problem))?;
            }
            Writer::Send(sender) => {
                return self
                    .send(sender, outbox, scope, index, record)
                    .map_err(|problem| self.refused(&problem));
            }
        }
        if self.host_reads_metadata
            && let Some(event) = record.amended
        {
            amended.pad(&records.table);
            amended.data.extend_from_slice(event.message());
            amended.end_row(index);
        }
        records.end_row(index);
        Ok(true)
    }

    fn send(
        &self,
        sender: &Sender,
        outbox: &mut Outbox,
        scope: &mut Scope<'_>,
        index: u32,
        record: &Record<'_>,
    ) -> Result<bool, String> {
        let (event, before) = (record.event(), outbox.len());
        let inherited = Inherited::of(event.properties(), event.application_properties());
        scope.with_parameters(record, &sender.parameters, &self.sources, |values| {
            let row = sender.address(outbox, index, values, &inherited)?;
            if sender.is_batch {
                return sender.push(outbox, row, values);
            }
            outbox.push(row, |out| self.render(out, &sender.body, record, values))
        })?;
        Ok(outbox.len() > before)
    }

    /// Renders a body. A binary record that is passed on whole becomes its bytes again.
    fn render(
        &self,
        out: &mut Vec<u8>,
        template: &Template,
        record: &Record<'_>,
        values: &[&[u8]],
    ) -> Result<(), String> {
        if record.format == BodyFormat::Base64
            && let Some(Source::Body | Source::Raw) =
                template.whole_slot().and_then(|index| self.sources.get(index))
        {
            template::append_decoded(out, record.body.json);
            return Ok(());
        }
        template.render(out, values)
    }

    #[cold]
    fn refused(&self, problem: &str) -> String {
        format!("for `{}`, {problem}", self.name)
    }

    /// Sends what was collected, or adds its lanes if there is anything.
    pub fn finish(
        &self,
        host: &mut impl Host,
        collected: Collected,
        lanes: &mut Vec<Lane>,
    ) -> Result<(), Error> {
        let Collected { records, mut amended, outbox, .. } = collected;
        if let Writer::Send(sender) = &self.writer {
            return sender.flush(host, outbox);
        }
        if !amended.data.is_empty() {
            amended.pad(&records.table);
            lanes.push(amended.into_lane(format!("{AMENDED_PREFIX}{}", self.name)));
        }
        if !records.table.is_empty() {
            lanes.push(records.into_lane(self.name.clone()));
        }
        Ok(())
    }
}

impl Collected {
    /// Where the records' bytes go.
    pub fn buffers(&mut self) -> [&mut Vec<u8>; 3] {
        [&mut self.records.data, &mut self.amended.data, &mut self.outbox.data]
    }

    /// Takes back all that came from the event at `index`, which is the last.
    pub fn withdraw(&mut self, index: u32) {
        self.records.withdraw(index);
        self.amended.withdraw(index);
        self.outbox.withdraw(index);
    }
}
