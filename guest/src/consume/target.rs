//! Where records go, and what each place is given.

use std::rc::Rc;

use hubcap_settings::{Destination, Format};
use hubcap_wire::table::Received;

use super::body::BodyFormat;
use super::record::{OVERHEAD, Record};
use super::scope::{Scope, Source};
use super::splunk::{self, Splunk};
use crate::check::Place;
use crate::contract::{Error, Host, Lane};
use crate::send::{Inherited, Outbox, Sender};
use crate::template::{self, Compiler, Output, Parameters, Template};

/// How a destination or send function takes records.
#[derive(Clone, Debug)]
pub enum Writer {
    Lines(Format),
    /// One empty record per event, since the host has the event.
    Original,
    Splunk(Rc<Splunk>),
    Request(Rc<(Template, Parameters)>),
    Send(Rc<Sender>),
}

impl Writer {
    pub fn compile(place: &Place<'_>, destination: &Destination) -> Self {
        match destination {
            Destination::File(file) => Self::Lines(file.format),
            Destination::Stdout(stdout) => Self::Lines(stdout.format),
            Destination::Iceberg(_) => Self::Lines(Format::Event),
            Destination::EventHub(_) => Self::Original,
            Destination::SplunkHec(splunk) => Self::Splunk(Splunk::compile(place, splunk).into()),
            Destination::Http(http) => {
                let mut compiler = Compiler::new(http.syntax, Parameters::new(&http.parameters));
                let body =
                    http.body.as_ref().map(|body| compiler.compile(&place.at("body"), body, Output::Body));
                let parameters = compiler.finish(place);
                body.map_or(Self::Lines(http.format.unwrap_or_default()), |body| {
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
}

/// What one target has been given of a batch.
#[derive(Debug, Default)]
pub struct Collected {
    data: Vec<u8>,
    /// For each record: its event, and its end in `data`.
    table: Vec<[u32; 2]>,
    outbox: Outbox,
    splunk: splunk::Scratch,
}

impl Target {
    pub fn new(name: &str, writer: Writer, input_id: &str) -> Self {
        let sources = match &writer {
            Writer::Lines(_) | Writer::Original => Vec::new(),
            Writer::Splunk(splunk) => Source::of_parameters(&splunk.parameters, input_id),
            Writer::Request(request) => Source::of_parameters(&request.1, input_id),
            Writer::Send(sender) => Source::of_parameters(&sender.parameters, input_id),
        };
        Self { name: name.into(), writer, sources }
    }

    pub fn needs_body(&self) -> bool {
        !matches!(self.writer, Writer::Original)
    }

    pub fn needs_members(&self) -> bool {
        !matches!(self.writer, Writer::Original | Writer::Lines(Format::Envelope | Format::Body))
    }

    /// Makes room for `events`, if it gets `all` of them.
    pub fn start(&self, events: &[Received], all: bool) -> Collected {
        let mut collected = Collected::default();
        if all && !matches!(self.writer, Writer::Send(_)) {
            collected.table.reserve(events.len());
            if self.needs_body() {
                let size = |event: &Received| event.body.len.min(1 << 20) as usize + OVERHEAD;
                collected.data.reserve(events.iter().map(size).fold(0, usize::saturating_add).min(8 << 20));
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
        let out = &mut collected.data;
        match &self.writer {
            Writer::Lines(format) => {
                record.write(out, *format, &mut scope.metadata)?;
                out.push(b'\n');
            }
            Writer::Original if collected.table.last().is_some_and(|[event, _]| *event == index) => {
                return Ok(true);
            }
            Writer::Original => {}
            Writer::Splunk(splunk) => {
                splunk.write(out, &mut collected.splunk, scope, &self.sources, record)?;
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
                    .send(sender, &mut collected.outbox, scope, index, record)
                    .map_err(|problem| self.refused(&problem));
            }
        }
        collected.table.push([index, collected.data.len() as u32]);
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
        let (data, before) = (scope.metadata.data, outbox.len());
        let inherited =
            Inherited::of(record.event.properties.of(data), record.event.application_properties.of(data));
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

    /// Sends what was collected, or makes a lane of it if there is anything.
    pub fn finish(&self, host: &mut impl Host, collected: Collected) -> Result<Option<Lane>, Error> {
        if let Writer::Send(sender) = &self.writer {
            sender.flush(host, collected.outbox)?;
        }
        let (data, table) = (collected.data, collected.table.into_flattened());
        Ok((!table.is_empty()).then(|| Lane { target: self.name.clone(), data, table }))
    }
}

impl Collected {
    /// Where the records' bytes go.
    pub fn buffers(&mut self) -> [&mut Vec<u8>; 2] {
        [&mut self.data, &mut self.outbox.data]
    }

    /// Takes back all that came from the event at `index`, which is the last.
    pub fn withdraw(&mut self, index: u32) {
        while self.table.pop_if(|[event, _]| *event == index).is_some() {}
        self.data.truncate(self.table.last().map_or(0, |[_, end]| *end as usize));
        self.outbox.withdraw(index);
    }
}
