//! A small Event Hubs client on fe2o3-amqp.

use fe2o3_amqp::connection::ConnectionHandle;
use fe2o3_amqp::link::{ReceiverAttachError, RecvError, SenderAttachError};
use fe2o3_amqp::sasl_profile::SaslProfile;
use fe2o3_amqp::session::SessionHandle;
use fe2o3_amqp::{Connection, Receiver, Sendable, Sender, Session};
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::{
    ApplicationProperties, Batch, Body, Data, Message, MessageAnnotations, MessageId, Properties, Source,
    message::__private::Serializable,
};
use fe2o3_amqp_types::primitives::{OrderedMap, SimpleValue, Symbol, Value};
use hubcap_emulator::Emulator;
use serde_amqp::{described::Described, descriptor::Descriptor};

use crate::{HOUR, soon};

pub type Event = Message<Body<Value>>;
pub const SAS: &str = "servicebus.windows.net:sastoken";

pub struct Client {
    pub connection: ConnectionHandle<()>,
    sessions: Vec<SessionHandle<()>>,
    nodes: Vec<(&'static str, Sender, Receiver)>,
}

impl Client {
    pub async fn anonymous(emulator: &Emulator) -> Self {
        let url = format!("amqp://127.0.0.1:{}", emulator.port());
        let builder = Connection::builder().container_id("test").sasl_profile(SaslProfile::Anonymous);
        Self::over(builder.max_frame_size(8192).open(url.as_str()).await.unwrap())
    }

    pub fn over(connection: ConnectionHandle<()>) -> Self {
        Self { connection, sessions: Vec::new(), nodes: Vec::new() }
    }

    pub async fn signed_in(emulator: &Emulator) -> Self {
        let mut client = Self::anonymous(emulator).await;
        assert_eq!(client.put_token(&emulator.signature("", HOUR), "").await.0, 202);
        client
    }

    /// The status code and the whole reply.
    pub async fn request(
        &mut self,
        node: &'static str,
        properties: &[(&str, &str)],
        body: &str,
    ) -> (i32, Event) {
        if !self.nodes.iter().any(|(name, ..)| *name == node) {
            let sender = self.sender(node).await.unwrap();
            let receiver =
                Receiver::attach(self.sessions.last_mut().unwrap(), format!("{node}-replies"), node)
                    .await
                    .unwrap();
            self.nodes.push((node, sender, receiver));
        }
        let (_, sender, receiver) = self.nodes.iter_mut().find(|(name, ..)| *name == node).unwrap();
        let properties = properties.iter().map(|(key, value)| (key.to_string(), SimpleValue::from(*value)));
        let request = Message::builder()
            .properties(Properties::builder().message_id(77_u64).build())
            .application_properties(ApplicationProperties(properties.collect()))
            .value(body.to_owned());
        assert!(soon(sender.send(request.build())).await.unwrap().is_accepted());
        let reply = next(receiver).await.unwrap();
        assert_eq!(reply.properties.as_ref().unwrap().correlation_id, Some(MessageId::Ulong(77)));
        match reply.application_properties.as_ref().unwrap().0.get("status-code") {
            Some(SimpleValue::Int(status)) => (*status, reply),
            other => panic!("the status is {other:?}"),
        }
    }

    pub async fn put_token(&mut self, token: &str, path: &str) -> (i32, Event) {
        let token_type = if token.starts_with("Shared") { SAS } else { "jwt" };
        let audience = format!("amqps://127.0.0.1/{path}");
        self.request("$cbs", &[("operation", "put-token"), ("type", token_type), ("name", &audience)], token)
            .await
    }

    /// A link name and a new session: after a refusal, fe2o3-amqp can break the next link of the same session.
    async fn prepare_link(&mut self) -> (String, &mut SessionHandle<()>) {
        self.sessions.push(Session::begin(&mut self.connection).await.unwrap());
        (format!("link-{}", self.sessions.len()), self.sessions.last_mut().unwrap())
    }

    pub async fn sender(&mut self, address: &str) -> Result<Sender, SenderAttachError> {
        let (name, session) = self.prepare_link().await;
        soon(Sender::attach(session, name, address)).await
    }

    pub async fn reader(
        &mut self,
        partition: usize,
        selector: &str,
    ) -> Result<Receiver, ReceiverAttachError> {
        self.receiver(&format!("hub/ConsumerGroups/$Default/Partitions/{partition}"), selector, None).await
    }

    /// `selector` is what follows `amqp.annotation.x-opt-`; empty for no filter.
    pub async fn receiver(
        &mut self,
        address: &str,
        selector: &str,
        epoch: Option<i64>,
    ) -> Result<Receiver, ReceiverAttachError> {
        let (name, session) = self.prepare_link().await;
        let mut source = Source::builder().address(address).build();
        if !selector.is_empty() {
            let value = Value::String(format!("amqp.annotation.x-opt-{selector}"));
            let filter = Described { descriptor: Descriptor::Code(0x468c_0000_0004), value };
            let key = Symbol::from("apache.org:selector-filter:string");
            source.filter = Some([(key, Value::Described(filter.into()))].into_iter().collect());
        }
        let mut properties = OrderedMap::new();
        properties.insert(Symbol::from("com.microsoft:receiver-name"), Value::String(name.clone()));
        if let Some(epoch) = epoch {
            properties.insert(Symbol::from("com.microsoft:epoch"), Value::Long(epoch));
        }
        let builder = Receiver::builder().name(name).source(source).properties(properties).auto_accept(true);
        let builder = builder.add_desired_capabilities("com.microsoft:enable-receiver-runtime-metric");
        soon(builder.attach(session)).await
    }
}

pub async fn next(receiver: &mut Receiver) -> Result<Event, RecvError> {
    Ok(soon(receiver.recv::<Body<Value>>()).await?.into_message())
}

pub async fn next_sequence_number(receiver: &mut Receiver) -> i64 {
    match annotation(&next(receiver).await.unwrap(), "x-opt-sequence-number") {
        Value::Long(number) => *number,
        other => panic!("the sequence number is {other:?}"),
    }
}

pub fn annotation<'a>(event: &'a Event, key: &str) -> &'a Value {
    event.message_annotations.as_ref().unwrap().0.get(&OwnedKey::from(key)).unwrap()
}

pub fn keyed<B>(key: Option<&str>, mut message: Message<B>) -> Message<B> {
    message.message_annotations =
        key.map(|key| MessageAnnotations::builder().insert("x-opt-partition-key", key).build());
    message
}

pub fn event(key: Option<&str>, body: impl Into<Vec<u8>>) -> Message<Data> {
    keyed(key, Message::builder().data(body.into()).build())
}

pub fn encode(message: Message<Data>) -> Vec<u8> {
    serde_amqp::to_vec(&Serializable(message)).unwrap()
}

pub fn batch(key: Option<&str>, messages: impl IntoIterator<Item = Vec<u8>>) -> Sendable<Batch<Data>> {
    let sections: Vec<_> = messages.into_iter().map(|message| Data(message.into())).collect();
    let envelope = keyed(key, Message::builder().data_batch(sections).build());
    Sendable::builder().message(envelope).message_format(0x8001_3700).build()
}
