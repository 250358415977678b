//! The destinations that need more than every record as it is, and what each is given.

use std::rc::Rc;

use hubcap_settings::check::Place;
use hubcap_settings::{Parameter, Syntax};
use indexmap::IndexMap;

use super::record::Record;
use super::scope::{Binding, Scope};
use super::shape::Shaper;
use crate::contract::{self, BodyFormat, Error, Host, Selection, ShapedRecord, Span};
use crate::expression::Wanted;
use crate::send::{Inherited, Outbox, Sender};
use crate::template::{self, Compiler, Output, Parameters, Template};

/// What a target does with a record.
#[derive(Clone, Debug)]
pub enum Writer {
    /// Takes it as it is.
    Select,
    /// Takes it with the results of templates.
    Render(Rc<Templates>),
    Send(Rc<Sender>),
}

/// A destination's compiled templates.
#[derive(Debug)]
pub struct Templates {
    list: Vec<Template>,
    parameters: Parameters,
}

impl Templates {
    pub fn compile(place: &Place<'_>, given: &contract::Templates) -> Self {
        let declared = given.parameters.as_deref().map(serde_json::from_str::<IndexMap<String, Parameter>>);
        let parameters = match declared {
            Some(Ok(declared)) => Parameters::new(&declared),
            None => Parameters::optional(),
            Some(Err(error)) => {
                place
                    .at("parameters")
                    .report(format!("they cannot be read: {error}"), "Give a table of parameters.");
                Parameters::default()
            }
        };
        let syntax = if given.syntax == "handlebars" { Syntax::Handlebars } else { Syntax::Slots };
        let mut compiler = Compiler::new(syntax, parameters);
        let compile = |(key, source): &(String, String)| {
            compiler.compile(&place.at(key), source, if key == "body" { Output::Body } else { Output::Text })
        };
        Self { list: given.sources.iter().map(compile).collect(), parameters: compiler.finish(place) }
    }
}

/// A writer, and what its parameters mean.
pub struct Target {
    pub name: String,
    /// What its records go through first.
    pub shaper: Shaper,
    writer: Writer,
    bindings: Vec<(Binding, Wanted)>,
}

/// What one target has been given of a batch.
#[derive(Debug, Default)]
pub struct Collected {
    records: Vec<ShapedRecord>,
    rendered: Vec<Span>,
    outbox: Outbox,
    /// The lengths of the three before the present record.
    mark: [usize; 3],
}

impl Collected {
    /// Notes where the next record begins.
    #[inline]
    pub fn mark(&mut self) {
        self.mark = [self.records.len(), self.rendered.len(), self.outbox.len()];
    }

    /// Takes back all that came since the mark.
    pub fn withdraw(&mut self) {
        let [records, rendered, sent] = self.mark;
        self.records.truncate(records);
        self.rendered.truncate(rendered);
        self.outbox.truncate(sent);
    }
}

impl Target {
    pub fn new(name: &str, writer: Writer, shaper: Shaper) -> Self {
        let bindings = match &writer {
            Writer::Select => Vec::new(),
            Writer::Render(templates) => Binding::of_parameters(&templates.parameters),
            Writer::Send(sender) => Binding::of_parameters(&sender.parameters),
        };
        Self { name: name.into(), shaper, writer, bindings }
    }

    pub fn needs_members(&self) -> bool {
        !self.bindings.is_empty() || !self.shaper.is_empty()
    }

    /// A send function passes on ids and the trace context.
    pub fn reads_metadata(&self) -> bool {
        matches!(self.writer, Writer::Send(_))
            || self.shaper.reads_metadata()
            || self.bindings.iter().any(|(binding, _)| binding.needs_metadata())
    }

    /// Adds a record of the event at `index`, and says whether anything came of it.
    /// `store` puts the record into `data`, unless it is there already.
    #[inline]
    pub fn write(
        &self,
        (data, collected): (&mut Vec<u8>, &mut Collected),
        scope: &mut Scope<'_>,
        (index, record): (u32, &Record<'_>),
        store: impl FnOnce(&mut Vec<u8>) -> ShapedRecord,
    ) -> Result<bool, String> {
        match &self.writer {
            Writer::Select => {}
            Writer::Render(templates) => {
                let render_all = |values: &[&[u8]]| {
                    for template in &templates.list {
                        let start = data.len();
                        self.render(data, template, record, values)?;
                        collected.rendered.push(Span::since(data, start));
                    }
                    Ok(())
                };
                let rendered =
                    scope.with_parameters(record, &templates.parameters, &self.bindings, render_all);
                rendered.map_err(|problem| self.refused(&problem))?;
            }
            Writer::Send(sender) => {
                let sent = self.send(sender, &mut collected.outbox, scope, index, record);
                return sent.map_err(|problem| self.refused(&problem));
            }
        }
        collected.records.push(store(data));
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
        let (inherited, before) = (Inherited::of(record.metadata()), outbox.len());
        scope.with_parameters(record, &sender.parameters, &self.bindings, |values| {
            let row = sender.address(outbox, index, values, &inherited)?;
            if sender.is_batch {
                return sender.push(outbox, row, values);
            }
            outbox.push(row, |out| self.render(out, &sender.body, record, values))
        })?;
        Ok(outbox.len() > before)
    }

    /// Renders a template. A binary record that is passed on whole becomes its bytes again.
    fn render(
        &self,
        out: &mut Vec<u8>,
        template: &Template,
        record: &Record<'_>,
        values: &[&[u8]],
    ) -> Result<(), String> {
        if record.format == BodyFormat::Base64
            && let Some((Binding::Body | Binding::Raw, _)) =
                template.whole_slot().and_then(|index| self.bindings.get(index))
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

    /// Sends what was collected for a send function, and gives the rest.
    pub fn finish(&self, host: &mut impl Host, collected: Collected) -> Result<Selection, Error> {
        let Collected { records, rendered, outbox, .. } = collected;
        if let Writer::Send(sender) = &self.writer {
            sender.flush(host, &outbox)?;
        }
        Ok(Selection { records, rendered })
    }
}
