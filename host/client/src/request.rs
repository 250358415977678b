//! Requests and replies on a node such as `$cbs`. Replies are matched by id, so many requests can
//! be in flight and a caller can give up on one.

use std::collections::HashMap;
use std::sync::Arc;

use hubcap_amqp::frame::{self, Flow, Transfer};
use hubcap_amqp::message::{Correlation, lookup, section};
use hubcap_amqp::{Malformed, Reader, Value, code, write};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::Error;
use crate::outbox::Frames;
use crate::performative::{HANDLE, accept, field_after, nulls, performative, terminus};
use crate::send::{Answer, Delivery, Link};
use crate::sessions::{Protocol, Session, Sessions};

const REPLY_HANDLE: u32 = HANDLE + 1;
const REPLY_CREDIT: u32 = 1000;
const LARGEST_REPLY: usize = 1 << 20;

/// One application property of a request.
#[derive(Clone, Copy)]
pub(crate) enum Property<'a> {
    Text(&'a str),
    Timestamp(i64),
}

/// A session with a link for requests and one for replies.
pub(crate) struct RequestLink {
    session: Arc<Session<Links>>,
    sessions: Arc<Sessions>,
    reply_to: String,
}

struct Links {
    channel: u16,
    requests: Link,
    /// The hub's handle for the reply link, once it has attached.
    reply_handle: Option<u32>,
    reply_count: u32,
    reply_credit: u32,
    /// The first frame of the reply under way, and its bytes so far.
    partial: Option<(Transfer, Vec<u8>)>,
    waiting: HashMap<Vec<u8>, oneshot::Sender<Result<Vec<u8>, Error>>>,
}

impl RequestLink {
    /// Attaches without waiting for the hub. Requests queue until it gives credit.
    pub fn attach(sessions: &Arc<Sessions>, node: &str) -> Result<Self, Error> {
        // Servers find the reply link by its name or by its target, so the two are the same.
        let reply_to = format!("{}-{}", node.trim_start_matches('$'), uuid::Uuid::new_v4());
        let session = sessions.begin(|channel, out| {
            let requests = Link::open(channel, node, out);
            performative(out, channel, code::ATTACH, |out| {
                write::string(out, &reply_to);
                write::uint(out, REPLY_HANDLE);
                write::boolean(out, true); // role: receiver
                nulls(out, 2); // settle modes: the hub's choice
                terminus(out, code::SOURCE, node);
                terminus(out, code::TARGET, &reply_to);
                7
            });
            let waiting = HashMap::new();
            Links {
                channel,
                requests,
                reply_handle: None,
                reply_count: 0,
                reply_credit: 0,
                partial: None,
                waiting,
            }
        })?;
        Ok(Self { session, sessions: sessions.clone(), reply_to })
    }

    /// Waits for the hub's answer to the attach.
    pub async fn attached(&self) -> Result<(), Error> {
        self.session.wait(|links| links.requests.attached()).await.map(drop)
    }

    /// Waits until the hub has detached, and says why.
    pub async fn lost(&self) -> Error {
        self.session.wait(|links| links.requests.failure().cloned()).await
    }

    pub fn is_detached(&self) -> bool {
        self.session.with(|links, _| links.requests.is_detached())
    }

    /// Returns the encoded body of a reply whose status is a success. `body` appends that of the request.
    pub async fn call(
        &self,
        properties: &[(&str, Property<'_>)],
        body: impl FnOnce(&mut Vec<u8>),
    ) -> Result<Vec<u8>, Error> {
        let id = uuid::Uuid::new_v4().to_string();
        let mut message = encode(&id, &self.reply_to, properties);
        body(&mut message);
        let ((replier, reply), (answerer, answer)) = (oneshot::channel(), oneshot::channel());
        let abandoned = CancellationToken::new();
        let _abandon = abandoned.clone().drop_guard();
        let delivery = Delivery { message: message.into(), format: 0, abandoned, reply: answerer };
        let frame_bytes = self.sessions.hub_frame_bytes();
        self.session.with(|links, out| {
            links.waiting.retain(|_, caller| !caller.is_closed());
            links.waiting.insert(id.into_bytes(), replier);
            links.requests.frame_bytes = frame_bytes;
            links.requests.send(delivery, out);
        });
        let refusal = async {
            match answer.await {
                Ok(Answer::Rejected(cause) | Answer::Lost { cause, .. }) => cause,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            biased;
            Ok(reply) = reply => body_of(&reply?),
            error = refusal => Err(error),
        }
    }
}

/// A request, up to the value of its body.
fn encode(id: &str, reply_to: &str, properties: &[(&str, Property<'_>)]) -> Vec<u8> {
    let mut out = Vec::new();
    write::descriptor(&mut out, code::PROPERTIES);
    write::list(&mut out, |out| {
        write::string(out, id);
        nulls(out, 3); // user-id, to, subject
        write::string(out, reply_to);
        5
    });
    write::descriptor(&mut out, code::APPLICATION_PROPERTIES);
    write::map(&mut out, |out| {
        for (name, value) in properties {
            write::string(out, name);
            match *value {
                Property::Text(text) => write::string(out, text),
                Property::Timestamp(millis) => write::timestamp(out, millis),
            }
        }
        properties.len() as u32
    });
    write::descriptor(&mut out, code::VALUE);
    out
}

impl Links {
    fn on_transfer(&mut self, mut body: Reader<'_>, out: &mut Vec<u8>) -> Result<(), Malformed> {
        let transfer = Transfer::read(&mut body)?;
        self.requests.count_incoming_frame();
        let (first, mut reply) = self.partial.take().unwrap_or_else(|| {
            self.reply_count = self.reply_count.wrapping_add(1);
            self.reply_credit = self.reply_credit.saturating_sub(1);
            (transfer, Vec::new())
        });
        reply.extend_from_slice(body.rest());
        match transfer {
            _ if reply.len() > LARGEST_REPLY => return Err(Malformed("a reply is too large")),
            Transfer { aborted: true, .. } => {}
            Transfer { more: true, .. } => self.partial = Some((first, reply)),
            _ => {
                if let Some(id) = first.delivery_id.filter(|_| !first.settled && !transfer.settled) {
                    accept(out, self.channel, id, id);
                }
                let id =
                    Correlation::read(section(&reply, code::PROPERTIES).unwrap_or_default())?.correlation_id;
                if let Some(caller) = id.text().and_then(|id| self.waiting.remove(id)) {
                    let _ = caller.send(Ok(reply));
                }
            }
        }
        Ok(())
    }

    fn fail_waiting(&mut self) {
        if let Some(cause) = self.requests.failure() {
            self.waiting.drain().for_each(|(_, caller)| drop(caller.send(Err(cause.clone()))));
        }
    }
}

impl Protocol for Links {
    fn on_frame(&mut self, performative: u64, body: Reader<'_>, out: &mut Frames) -> Result<(), Malformed> {
        let mut peek = body;
        match performative {
            code::TRANSFER if !self.requests.is_detached() => return self.on_transfer(body, &mut out.bytes),
            code::ATTACH => {
                let mut fields = peek.list()?;
                fields.encoded_field()?; // name
                if let (handle, false) = (fields.uint_field()?, fields.flag_field()?) {
                    self.reply_handle = handle;
                    self.reply_count = field_after(&mut fields, 6)?.integer().unwrap_or(0) as u32;
                    return Ok(());
                }
            }
            code::FLOW => {
                let flow = Flow::read(&mut peek)?;
                if flow.handle.is_some() && flow.handle == self.reply_handle {
                    self.requests.on_flow(Flow { handle: None, ..flow }, &mut out.bytes);
                    return Ok(());
                }
            }
            _ => {}
        }
        self.requests.on_frame(performative, body, out)
    }

    fn after_read(&mut self, out: &mut Frames) {
        if self.reply_handle.is_some()
            && self.reply_credit <= REPLY_CREDIT / 2
            && !self.requests.is_detached()
        {
            self.reply_credit = REPLY_CREDIT;
            let flow = Flow {
                handle: Some(REPLY_HANDLE),
                delivery_count: Some(self.reply_count),
                link_credit: Some(self.reply_credit),
                ..self.requests.session_flow()
            };
            frame::write(&mut out.bytes, frame::AMQP, self.channel, |out| flow.write(out));
        }
        self.requests.after_read(out);
        self.fail_waiting();
    }

    fn disconnected(&mut self, cause: Error) {
        self.requests.disconnected(cause);
        self.fail_waiting();
    }
}

fn body_of(reply: &[u8]) -> Result<Vec<u8>, Error> {
    let properties = section(reply, code::APPLICATION_PROPERTIES).unwrap_or_default();
    // Event Hubs writes hyphens and Service Bus camel case.
    let get = |names: [&str; 2]| names.iter().find_map(|name| lookup(properties, name.as_bytes()));
    let description = get(["status-description", "statusDescription"]).and_then(text).unwrap_or_default();
    let condition = get(["error-condition", "errorCondition"]).and_then(text);
    match (get(["status-code", "statusCode"]).and_then(|status| status.integer()), condition) {
        (Some(200..=299), _) => Ok(section(reply, code::VALUE).unwrap_or_default().to_vec()),
        (Some(status @ (401 | 404)), _) | (Some(status), None) => {
            Err(Error::from_status(status, &description))
        }
        (Some(_), Some(condition)) => Err(Error::from_condition(&condition, &description)),
        (None, _) => Err(Error::interrupted("the hub's reply has no status code")),
    }
}

/// A string, a symbol or an integer: servers differ in what they write.
pub(crate) fn text(value: Value<'_>) -> Option<String> {
    match value.text() {
        Some(text) => Some(String::from_utf8_lossy(text).into_owned()),
        None => value.integer().map(|number| number.to_string()),
    }
}
