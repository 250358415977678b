//! Calls of the two send functions.

use std::borrow::Cow;
use std::ops::Range;

use hubcap_bindings::packed::{self, Packed};
use hubcap_bindings::sending::CallForm;
use hubcap_bindings::types::Span;
use hubcap_client::OutgoingBatch;
use hubcap_error::{Error, Fault};
use hubcap_processor::Rejection;
use hubcap_settings::Function;

use crate::ctx::Grants;
use crate::guest_text::from_guest;
use crate::instance::{Allowance, job};
use crate::output::check_rejections;
use crate::splitter::Splittable;
use crate::staged::span;
use crate::{Splitter, Version, VersionHistory};

/// Any number of calls of one send function. They cross into the sandbox together.
#[derive(Clone, Debug)]
pub struct Calls(packed::Calls);

impl Calls {
    /// Each call is a JSON object of parameters, and an unknown name is an error.
    pub fn parameters() -> Self {
        Self::of(CallForm::Parameters)
    }

    /// Each call is a JSON object that may hold more than the parameters.
    pub fn records() -> Self {
        Self::of(CallForm::Records)
    }

    /// Like [`records`](Self::records), with strings that the declared types convert, as the rows of a CSV file have.
    pub fn text_records() -> Self {
        Self::of(CallForm::TextRecords)
    }

    /// Each call is an event's body, which stands in for the `payload` template.
    pub fn bodies() -> Self {
        Self::of(CallForm::Bodies)
    }

    fn of(form: CallForm) -> Self {
        Self(packed::Calls { form, data: Vec::new(), spans: Vec::new(), text_parameters: Vec::new() })
    }

    /// Gives every call these parameters, as text that their declared types convert.
    pub fn with_text(mut self, parameters: impl IntoIterator<Item = (String, String)>) -> Self {
        self.0.text_parameters.extend(parameters);
        self
    }

    /// Adds a call.
    pub fn push(&mut self, call: impl AsRef<[u8]>) {
        self.0
            .spans
            .push(Packed(Span { start: self.0.data.len() as u32, length: call.as_ref().len() as u32 }));
        self.0.data.extend_from_slice(call.as_ref());
    }

    /// Replaces the calls with these ranges of `data`, without copying it.
    pub fn with_ranges(mut self, data: Vec<u8>, ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        self.0.spans = ranges
            .into_iter()
            .map(|range| Packed(Span { start: range.start as u32, length: range.len() as u32 }))
            .collect();
        self.0.data = data;
        self
    }

    /// How many calls there are.
    pub fn len(&self) -> usize {
        self.0.spans.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.spans.is_empty()
    }

    fn part(&self, range: &Range<usize>) -> Cow<'_, Self> {
        if range.len() == self.len() {
            return Cow::Borrowed(self);
        }
        let mut part = Self::of(self.0.form).with_text(self.0.text_parameters.clone());
        let spans = &self.0.spans;
        spans
            .iter()
            .take(range.end)
            .skip(range.start)
            .for_each(|call| part.push(span(call.0).of(&self.0.data)));
        Cow::Owned(part)
    }
}

/// The events that calls make.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Rendered {
    /// The events in order. Each one's origin is the index of its call.
    pub events: Vec<OutgoingBatch>,
    /// The calls that made none.
    pub rejections: Vec<Rejection>,
}

/// Calls of one send function, on their way through the connector.
pub struct Rendering<'a> {
    /// The function's name.
    pub function: &'a str,
    /// Its calls.
    pub calls: &'a Calls,
}

impl Rendering<'_> {
    /// The events of every call.
    pub async fn render(&self, history: &VersionHistory, splitter: &mut Splitter) -> Result<Rendered, Error> {
        let (mut rest, mut all) = (0..self.calls.len(), Rendered::default());
        while !rest.is_empty() {
            let part = splitter.next(history, self, &mut rest).await?;
            all.events.extend(part.events);
            all.rejections.extend(part.rejections);
        }
        Ok(all)
    }
}

impl Splittable for Rendering<'_> {
    type Part = Rendered;

    async fn run(
        &self,
        version: &Version,
        range: Range<usize>,
        allowance: Allowance,
    ) -> Result<Rendered, Error> {
        let (name, calls) = (self.function, self.calls.part(&range));
        let (function, label) = version.function(name)?;
        if !function.sends() {
            return Err(Error::invalid(format!(
                "function '{name}' is a {}, and sends nothing",
                function.kind()
            )));
        }
        let grants = Grants { connections: vec![label.to_owned()], may_send: true, ..Grants::default() };
        let call = version.call(grants, allowance, async |guest, store| {
            packed::send(job(&guest.sending, "sending")?, store, name, &calls.0).await
        });
        let (returned, effects) = call.await?;
        let rejections = check_rejections(&returned.map_err(from_guest)?, &range, "")?;
        let mut events =
            effects.sends.into_iter().map(|send| send.encode(None)).collect::<Result<Vec<_>, _>>()?;
        let mut answered = vec![false; range.len()];
        for origin in events.iter().flat_map(OutgoingBatch::iter).map(|event| event.origin as usize) {
            *answered
                .get_mut(origin)
                .ok_or_else(|| Fault::contract("an event's call is outside the batch"))? = true;
        }
        for rejection in &rejections {
            if answered
                .get_mut(rejection.index - range.start)
                .is_some_and(|slot| std::mem::replace(slot, true))
            {
                return Err(Fault::contract("it both rejected and sent a call").into());
            }
        }
        // Only a batch, which may be an empty array, can rightly make no event.
        if matches!(function, Function::SendEvent(_)) && answered.contains(&false) {
            return Err(Fault::contract("it neither sent nor rejected a call").into());
        }
        if range.start > 0 {
            events.iter_mut().for_each(|events| events.renumber(|origin| origin + range.start as u32));
        }
        Ok(Rendered { events, rejections })
    }

    fn input_bytes(&self, range: Range<usize>) -> usize {
        match self.calls.0.spans.get(range.clone()) {
            Some(spans) if range.len() < self.calls.len() => {
                spans.iter().map(|span| span.0.length as usize).sum()
            }
            _ => self.calls.0.data.len(),
        }
    }

    fn give_up_on(&self, _: &Version, rejection: Rejection) -> Rendered {
        Rendered { events: Vec::new(), rejections: vec![rejection] }
    }

    fn rejections(part: &Rendered) -> &[Rejection] {
        &part.rejections
    }
}
