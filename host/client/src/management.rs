//! Reads the state of a hub and its partitions through `$management`.

use hubcap_amqp::message::{self, lookup};
use hubcap_amqp::{Value, write};
use secrecy::ExposeSecret;

use crate::request::{Property, text};
use crate::{Client, Error, ErrorKind};

/// A hub.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HubInfo {
    /// Its name, as the service spells it.
    pub name: String,
    /// When it was created, in Unix milliseconds. A hub that was deleted and made again has a new time.
    pub created_at: Option<i64>,
    /// Its partitions.
    pub partition_ids: Vec<String>,
}

/// A partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PartitionInfo {
    /// Its id.
    pub id: String,
    /// Whether it holds no events.
    pub is_empty: bool,
    /// The oldest event that it keeps.
    pub beginning_sequence_number: i64,
    /// The newest event, or -1 if it never had one.
    pub last_sequence_number: i64,
    /// The epoch of that number, in a geo-replicated namespace.
    pub last_epoch: Option<i32>,
    /// The newest event's opaque offset.
    pub last_offset: String,
    /// When the newest event was stored, in Unix milliseconds.
    pub last_enqueued_time: Option<i64>,
}

impl Client {
    /// Reads the hub's partition ids and creation time.
    pub async fn hub_info(&self) -> Result<HubInfo, Error> {
        let reply = self.read("com.microsoft:eventhub", None).await?;
        let partition_ids = match field(&reply, "partition_ids") {
            Some(Value::Array(ids)) => ids.flatten().filter_map(text).collect(),
            Some(Value::List(ids)) => ids.flatten().filter_map(text).collect(),
            _ => return Err(incomplete("partition_ids")),
        };
        Ok(HubInfo {
            name: field(&reply, "name").and_then(text).unwrap_or_else(|| self.options().hub.clone()),
            created_at: field(&reply, "created_at").and_then(|value| value.integer()),
            partition_ids,
        })
    }

    /// Reads where a partition begins and ends.
    pub async fn partition_info(&self, id: &str) -> Result<PartitionInfo, Error> {
        let reply = self.read("com.microsoft:partition", Some(id)).await?;
        let number = |name: &str| {
            field(&reply, name).and_then(|value| value.integer()).ok_or_else(|| incomplete(name))
        };
        let last_sequence_number = number("last_enqueued_sequence_number")?;
        Ok(PartitionInfo {
            id: id.to_owned(),
            is_empty: last_sequence_number < 0
                || matches!(field(&reply, "is_partition_empty"), Some(Value::Bool(true))),
            beginning_sequence_number: number("begin_sequence_number")?,
            last_sequence_number,
            last_epoch: field(&reply, "last_enqueued_sequence_number_epoch").and_then(message::epoch),
            last_offset: field(&reply, "last_enqueued_offset").and_then(text).unwrap_or_else(|| "-1".into()),
            last_enqueued_time: number("last_enqueued_time_utc").ok().filter(|time| *time > 0),
        })
    }

    /// Reads every partition.
    pub async fn partitions(&self, hub: &HubInfo) -> Result<Vec<PartitionInfo>, Error> {
        futures_util::future::try_join_all(hub.partition_ids.iter().map(|id| self.partition_info(id))).await
    }

    async fn read(&self, kind: &str, partition: Option<&str>) -> Result<Vec<u8>, Error> {
        let hub = self.options().hub.as_str();
        let audience = self.options().audience(hub);
        let attempt = || async {
            let connection = self.connection_for(&audience).await?;
            let _permit = self.read_limit(partition.is_some()).acquire().await;
            // The request carries a token of its own, so it need not wait for the put.
            let request = async {
                let token = match connection.tokens.current(&audience) {
                    Some(token) => token,
                    None => self.options().credential.token(&audience).await?,
                };
                let properties = [
                    ("operation", Some("READ")),
                    ("type", Some(kind)),
                    ("name", Some(hub)),
                    ("security_token", Some(token.secret.expose_secret())),
                    ("partition", partition),
                ];
                let properties: Vec<_> = properties
                    .iter()
                    .filter_map(|(name, value)| Some((*name, Property::Text((*value)?))))
                    .collect();
                // Microsoft's JavaScript SDK sends this body, and its mock hub needs one.
                connection.management()?.call(&properties, |out| write::binary(out, b"[]")).await
            };
            let exchange = async {
                let (put, reply) = tokio::join!(connection.tokens.ensure(&audience), request);
                put.and(reply)
            };
            // Boxed, so that the many who wait their turn on a wide hub stay small.
            Box::pin(connection.authorized(&audience, exchange)).await
        };
        let reply = match self.retrying(attempt).await {
            // The token that was in force may have been signed with a key that has since been rotated.
            Err(error) if error.kind == ErrorKind::Unauthorized => self.retrying(attempt).await,
            first => first,
        };
        reply.map_err(|error| self.name_the_entity(error, partition))
    }
}

fn field<'a>(reply: &'a [u8], name: &str) -> Option<Value<'a>> {
    lookup(reply, name.as_bytes())
}

fn incomplete(name: &str) -> Error {
    Error::new(ErrorKind::Refused, format!("the hub's description lacks {name}"))
}
