//! Requests and replies on a node such as `$cbs`. Replies are matched by id, so many requests can
//! be in flight and a caller can give up on one.

use std::collections::HashMap;
use std::sync::Arc;

use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Receiver, Sender};
use fe2o3_amqp_types::messaging::{
    AmqpValue, ApplicationProperties, Body, Message, MessageId, Outcome, Properties,
};
use fe2o3_amqp_types::primitives::{SimpleValue, Value};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use crate::Error;
use crate::pump::CloseSignal;

type Reply = Message<Body<Value>>;
type Waiting = Mutex<HashMap<String, oneshot::Sender<Reply>>>;

pub(crate) struct RequestLink {
    sender: tokio::sync::Mutex<Sender>,
    reply_to: String,
    waiting: Arc<Waiting>,
    close_signal: Arc<CloseSignal>,
    _replies: AbortOnDropHandle<()>,
}

impl RequestLink {
    pub async fn attach(
        session: &mut SessionHandle<()>,
        node: &str,
        close_signal: Arc<CloseSignal>,
    ) -> Result<Self, Error> {
        let id = uuid::Uuid::new_v4();
        // Servers find the reply link by its name or by its target, so the two are the same.
        let reply_to = format!("{}-{id}", node.trim_start_matches('$'));
        let sender = Sender::attach(session, format!("{reply_to}-requests"), node).await?;
        let receiver = Receiver::builder().name(&reply_to).source(node).target(&reply_to).auto_accept(true);
        let receiver = receiver.attach(session).await.map_err(Error::interrupted)?;
        let waiting = Arc::<Waiting>::default();
        let replies = tokio::spawn(hand_out_replies(receiver, waiting.clone(), close_signal.clone()));
        Ok(Self {
            sender: sender.into(),
            reply_to,
            waiting,
            close_signal,
            _replies: AbortOnDropHandle::new(replies),
        })
    }

    /// Returns the body of a reply whose status is a success.
    pub async fn call(&self, properties: Vec<(&str, SimpleValue)>, body: Value) -> Result<Value, Error> {
        let id = uuid::Uuid::new_v4().to_string();
        let (reply_sender, reply) = oneshot::channel();
        {
            let mut waiting = self.waiting.lock();
            waiting.retain(|_, caller| !caller.is_closed());
            waiting.insert(id.clone(), reply_sender);
        }
        let properties = properties.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        let request = Message::builder()
            .properties(Properties::builder().message_id(id).reply_to(self.reply_to.clone()).build())
            .application_properties(ApplicationProperties(properties))
            .value(body)
            .build();
        let delivery = self.sender.lock().await.send_batchable(request).await;
        // A node has one pair of links per connection, so losing it costs the connection.
        let delivery = delivery.map_err(|error| self.close_signal.close(error.into()))?;
        let refusal = async {
            match delivery.await {
                Ok(Outcome::Rejected(rejected)) => rejected
                    .error
                    .map_or_else(|| Error::interrupted("the hub rejected a request"), Error::from),
                Err(error) => self.close_signal.close(error.into()),
                Ok(_) => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(reply) = reply => body_of(reply),
            error = refusal => Err(error),
        }
    }
}

async fn hand_out_replies(mut receiver: Receiver, waiting: Arc<Waiting>, close_signal: Arc<CloseSignal>) {
    loop {
        let reply: Reply = match receiver.recv::<Body<Value>>().await {
            Ok(delivery) => delivery.into_message(),
            Err(error) => {
                return drop(
                    close_signal.close(Error::interrupted(format!("a reply link was lost: {error}"))),
                );
            }
        };
        if let Some(MessageId::String(id)) = reply.properties.as_ref().and_then(|p| p.correlation_id.as_ref())
            && let Some(caller) = waiting.lock().remove(id)
        {
            let _ = caller.send(reply);
        }
    }
}

fn body_of(reply: Reply) -> Result<Value, Error> {
    let properties = reply.application_properties.unwrap_or_default().0;
    // Event Hubs writes hyphens and Service Bus camel case.
    let get =
        |names: [&str; 2]| names.iter().find_map(|name| properties.get(*name)).cloned().map(Value::from);
    let description =
        get(["status-description", "statusDescription"]).as_ref().and_then(text).unwrap_or_default();
    let condition = get(["error-condition", "errorCondition"]).as_ref().and_then(text);
    match (get(["status-code", "statusCode"]).as_ref().and_then(integer), reply.body) {
        (Some(200..=299), Body::Value(AmqpValue(value))) => Ok(value),
        (Some(200..=299), _) => Ok(Value::Null),
        (Some(status @ (401 | 404)), _) => Err(Error::from_status(status, &description)),
        (Some(status), _) => Err(match condition {
            Some(condition) => Error::from_condition(&condition, &description),
            None => Error::from_status(status, &description),
        }),
        (None, _) => Err(Error::interrupted("the hub's reply has no status code")),
    }
}

pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Symbol(symbol) => Some(symbol.to_string()),
        other => integer(other).map(|number| number.to_string()),
    }
}

/// Any integer or timestamp: servers differ in the widths that they write.
pub(crate) fn integer(value: &Value) -> Option<i64> {
    hubcap_amqp::Reader::new(&serde_amqp::to_vec(value).ok()?).read().ok()?.integer()
}
