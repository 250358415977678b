//! Calls of the two send functions.

use std::borrow::Cow;
use std::ops::Range;

use hubcap_bindings::functions::{self, CallForm};
use hubcap_client::{ErrorKind, OutgoingBatch, Patience, Producer, Receipt};
use hubcap_settings::Function;

use crate::guest::{Grants, Version};
use crate::splitter::{Job, Splitter};
use crate::{Connector, Error, Fate, Fault, Rejection};

/// Any number of calls of one send function. They cross into the sandbox together.
#[derive(Clone, Debug)]
pub struct Calls(functions::Calls);

impl Calls {
    /// Each call is a JSON object of parameters, and an unknown name is an error.
    pub fn parameters() -> Self {
        Self::of(CallForm::Parameters)
    }

    /// Each call is a JSON object that may hold more than the parameters.
    pub fn records() -> Self {
        Self::of(CallForm::Records)
    }

    /// Each call is an event's body, which stands in for the `payload` template.
    pub fn bodies() -> Self {
        Self::of(CallForm::Bodies)
    }

    fn of(form: CallForm) -> Self {
        Self(functions::Calls { form, data: Vec::new(), spans: Vec::new(), text_parameters: Vec::new() })
    }

    /// Gives every call these parameters, as text that their declared types convert.
    pub fn with_text(mut self, parameters: impl IntoIterator<Item = (String, String)>) -> Self {
        self.0.text_parameters.extend(parameters);
        self
    }

    /// Adds a call.
    pub fn push(&mut self, call: impl AsRef<[u8]>) {
        self.0.spans.extend([self.0.data.len() as u32, call.as_ref().len() as u32]);
        self.0.data.extend_from_slice(call.as_ref());
    }

    /// Replaces the calls with these ranges of `data`, without copying it.
    pub fn with_ranges(mut self, data: Vec<u8>, ranges: impl IntoIterator<Item = Range<usize>>) -> Self {
        self.0.spans =
            ranges.into_iter().flat_map(|range| [range.start as u32, range.len() as u32]).collect();
        self.0.data = data;
        self
    }

    /// How many calls there are.
    pub fn len(&self) -> usize {
        self.0.spans.len() / 2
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
        let spans: &[hubcap_wire::table::Span] = bytemuck::cast_slice(&self.0.spans);
        spans.iter().take(range.end).skip(range.start).for_each(|span| part.push(span.of(&self.0.data)));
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

/// What became of some calls. Every event that `unsent` does not name is in the hub.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
#[non_exhaustive]
pub struct SendOutcome {
    /// How many events the hub accepted.
    pub sent: usize,
    /// How many of those were sent again after an attempt with no answer, and so may be there twice.
    pub resent: usize,
    /// The rest, in order.
    #[serde(skip)]
    pub unsent: Vec<Unsent>,
}

/// A call that made no event, or an event that the hub is not known to have accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unsent {
    /// The call, from 0.
    pub call: usize,
    /// The event within that call, from 0. `None` if the call made no events.
    pub event: Option<usize>,
    /// Whether it is in the hub.
    pub fate: Fate,
    /// Why.
    pub reason: String,
    /// The kind of the hub's error. `None` if the call made no events.
    pub kind: Option<ErrorKind>,
}

impl SendOutcome {
    /// An error unless everything was sent.
    pub fn complete(self) -> Result<Self, Error> {
        match self.unsent.as_slice() {
            [] => Ok(self),
            [Unsent { event: None, reason, .. }] if self.sent == 0 => Err(Error::Invalid(reason.clone())),
            _ => Err(Error::Unsent(self)),
        }
    }
}

impl std::fmt::Display for SendOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let unknown = self.unsent.iter().filter(|unsent| unsent.fate == Fate::Unknown).count();
        write!(
            f,
            "{} sent, {} not sent, {unknown} with outcome unknown",
            self.sent,
            self.unsent.len() - unknown
        )?;
        self.unsent.first().map_or(Ok(()), |first| write!(f, ": {}", first.reason))
    }
}

/// An ordered stream of calls of one send function, with many requests in flight.
///
/// After a failure that is not an event's own, nothing later is sent, so order holds when the
/// caller sends the rest again through a new sender. Dropping it abandons what has not gone out.
pub struct Sender {
    connector: Connector,
    function: String,
    producer: Producer,
    splitter: Splitter,
}

impl Sender {
    /// How many bytes of calls are worth having submitted and not yet answered, at the moment.
    pub fn appetite(&self) -> usize {
        self.producer.appetite()
    }

    /// Renders `calls` and queues their events. The future that it returns says what became of them;
    /// await these to bound how much is queued.
    pub async fn submit(
        &mut self,
        calls: Calls,
    ) -> Result<impl Future<Output = SendOutcome> + Send + use<>, Error> {
        let rendered = render(&self.connector, &self.function, &calls, &mut self.splitter).await?;
        let submit = |events: OutgoingBatch| {
            let origins: Vec<u32> = events.iter().map(|event| event.origin).collect();
            (self.producer.submit(events), origins)
        };
        Ok(gather(rendered.events.into_iter().map(submit).collect(), rendered.rejections))
    }
}

async fn gather(receipts: Vec<(Receipt, Vec<u32>)>, rejections: Vec<Rejection>) -> SendOutcome {
    let rejected = |Rejection { index, reason }| Unsent {
        call: index,
        event: None,
        fate: Fate::Rejected,
        reason,
        kind: None,
    };
    let mut outcome =
        SendOutcome { unsent: rejections.into_iter().map(rejected).collect(), ..SendOutcome::default() };
    for (receipt, origins) in receipts {
        let report = receipt.await;
        outcome.sent += report.sent;
        outcome.resent += report.resent;
        outcome.unsent.extend(report.failures.into_iter().map(|failure| Unsent {
            call: failure.origin as usize,
            event: Some(
                failure.index.saturating_sub(origins.partition_point(|origin| *origin < failure.origin)),
            ),
            fate: failure.fate,
            reason: failure.error.message.clone(),
            kind: Some(failure.error.kind),
        }));
    }
    outcome.unsent.sort_by_key(|unsent| unsent.call);
    outcome
}

impl Connector {
    /// Starts a stream of calls of a `send_event` or `send_batch` function.
    pub fn sender(&self, function: &str) -> Result<Sender, Error> {
        let producer =
            self.hub(self.enabled(&self.version(), function)?.1)?.client.producer(Patience::Limited);
        Ok(Sender {
            connector: self.clone(),
            function: function.to_owned(),
            producer,
            splitter: Splitter::default(),
        })
    }

    /// The events that `calls` would send. It connects to nothing.
    pub async fn render(&self, function: &str, calls: &Calls) -> Result<Rendered, Error> {
        render(self, function, calls, &mut Splitter::default()).await
    }
}

async fn render(
    connector: &Connector,
    function: &str,
    calls: &Calls,
    splitter: &mut Splitter,
) -> Result<Rendered, Error> {
    let (job, mut rest, mut all) =
        (Rendering { connector, function, calls }, 0..calls.len(), Rendered::default());
    while !rest.is_empty() {
        let part = splitter.next(connector, &job, &mut rest).await?;
        all.events.extend(part.events);
        all.rejections.extend(part.rejections);
    }
    Ok(all)
}

struct Rendering<'a> {
    connector: &'a Connector,
    function: &'a str,
    calls: &'a Calls,
}

impl Job for Rendering<'_> {
    type Part = Rendered;

    async fn run(&self, version: &Version, range: Range<usize>) -> Result<Rendered, Error> {
        let (name, calls) = (self.function, self.calls.part(&range));
        let (function, label) = self.connector.enabled(version, name)?;
        let grants = Grants { connections: vec![label.to_owned()], may_send: true, ..Grants::default() };
        let (returned, effects) = match function {
            Function::SendEvent(_) => {
                version
                    .call(grants, async |guest, store| guest.call_send_event(store, name, &calls.0).await)
                    .await?
            }
            Function::SendBatch(_) => {
                version
                    .call(grants, async |guest, store| guest.call_send_batch(store, name, &calls.0).await)
                    .await?
            }
            other => {
                return Err(Error::Invalid(format!(
                    "function '{name}' is a {}, and sends nothing",
                    other.kind()
                )));
            }
        };
        let rejections = Rejection::check_all(returned?, &range)?;
        let mut events: Vec<OutgoingBatch> = effects.sends.into_iter().map(|(_, events)| events).collect();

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
        events.iter_mut().for_each(|events| events.renumber(|origin| origin + range.start as u32));
        Ok(Rendered { events, rejections })
    }

    fn give_up_on(&self, _: &Version, rejection: Rejection) -> Rendered {
        Rendered { events: Vec::new(), rejections: vec![rejection] }
    }

    fn rejections(part: &Rendered) -> &[Rejection] {
        &part.rejections
    }
}
