//! Runs a batch of calls of a send function.

use super::{Inherited, Outbox, Sender};
use crate::contract::{CallForm, Calls, Error, Host, OutgoingEvent, Rejection, Span};
use crate::template::Values;
use hubcap_json::{self as json, Document, Kind, Parser};

/// The JSON of each parameter that was given as text, by the parameter's index.
type Overrides = Vec<Option<Vec<u8>>>;

impl Sender {
    /// Sends the events of every good call, and returns the bad ones.
    pub fn call(&self, host: &mut impl Host, calls: Calls) -> Result<Vec<Rejection>, Error> {
        let spans = &calls.spans;
        if spans.iter().any(|span| span.get(&calls.data).is_none()) {
            return Err(Error::Invalid("the spans of the calls do not fit their data".into()));
        }
        let mut overrides: Overrides = vec![None; self.parameters.list.len()];
        for (name, text) in &calls.text_parameters {
            let (index, parameter) = self.parameters.find(name).map_err(Error::Invalid)?;
            if let Some(value) = overrides.get_mut(index) {
                *value = Some(parameter.convert(text).map_err(Error::Invalid)?);
            }
        }
        let mut outbox = Outbox { events: Vec::with_capacity(spans.len()), ..Outbox::default() };
        let rejections = if calls.form == CallForm::Bodies {
            // The bodies stay where they are.
            outbox.data = calls.data;
            self.call_with_bodies(&mut outbox, spans, &overrides).map_err(Error::Invalid)?
        } else {
            outbox.data.reserve(calls.data.len() + calls.data.len() / 2);
            let mut parsers = <[Parser; 2]>::default();
            each(&mut outbox, spans, |outbox, origin, span| {
                self.call_with_object(
                    outbox,
                    origin,
                    span.of(&calls.data),
                    calls.form,
                    &overrides,
                    &mut parsers,
                )
            })
        };
        self.flush(host, &outbox)?;
        Ok(rejections)
    }

    fn call_with_bodies(
        &self,
        outbox: &mut Outbox,
        spans: &[Span],
        overrides: &Overrides,
    ) -> Result<Vec<Rejection>, String> {
        let parameters = self.parameters.without_body();
        let mut values = Values::new();
        parameters.bind(&mut values, &mut Parser::default(), |index, _| overrides.get(index)?.as_deref())?;
        let address = self.address(outbox, 0, &values, &Inherited::default())?;
        Ok(each(outbox, spans, |outbox, origin, body| {
            let row = OutgoingEvent { origin, body, ..address };
            if self.is_batch {
                outbox.array = body.of(&outbox.data).to_vec();
                return outbox.push_array(row);
            }
            outbox.events.push(row);
            Ok(())
        }))
    }

    #[inline]
    fn call_with_object(
        &self,
        outbox: &mut Outbox,
        origin: u32,
        call: &[u8],
        form: CallForm,
        overrides: &Overrides,
        [parser, path_parser]: &mut [Parser; 2],
    ) -> Result<(), String> {
        let object = match parser.parse(call, true) {
            Ok(object) if object.kind() == Kind::Object => object,
            Ok(other) => return Err(format!("the parameters must be a JSON object, not {}", other.kind())),
            Err(_) if json::trim(call).is_empty() => Document::default(),
            Err(invalid) => return Err(format!("the parameters are {invalid}")),
        };
        if form == CallForm::Parameters {
            for member in object.members() {
                self.parameters.find(&String::from_utf8_lossy(&member.name()))?;
            }
        }
        let cells =
            if form == CallForm::TextRecords { self.parameters.convert_row(object)? } else { Vec::new() };
        let mut values = Values::new();
        self.parameters.bind(&mut values, path_parser, |index, name| {
            overrides
                .get(index)?
                .as_deref()
                .or_else(|| cells.get(index).map_or_else(|| object.get(name), Option::as_deref))
        })?;
        let row = self.address(outbox, origin, &values, &Inherited::default())?;
        self.push(outbox, row, &values)
    }
}

/// Makes each call, and takes back the events of one that fails.
#[inline]
fn each(
    outbox: &mut Outbox,
    spans: &[Span],
    mut call: impl FnMut(&mut Outbox, u32, Span) -> Result<(), String>,
) -> Vec<Rejection> {
    let mut rejections = Vec::new();
    for (index, span) in (0..).zip(spans) {
        let before = outbox.len();
        if let Err(reason) = call(outbox, index, *span) {
            outbox.truncate(before);
            rejections.push(Rejection::of(index, &reason));
        }
    }
    rejections
}
