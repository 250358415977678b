//! What a component can ask of the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hubcap_bindings::{Label, amqp, checkpoints, clock, hashing, log, lookups, management, schemas, types};
use hubcap_error::{Error, Fault};
use wasmtime::Result;
use wasmtime::component::Resource;

use crate::guest_text::{for_guest, printable};
use crate::staged::StagedSend;
use crate::{Hub, Hubcap, OFFLINE_TIME_MILLIS};

/// What a log message or a send costs besides its bytes, so that empty ones count too.
const OVERHEAD_BYTES: usize = 128;

impl Hubcap<'_> {
    fn check_grant(&self, label: &str, is_granted: bool, doing: &str) -> Result<(), types::Error> {
        if is_granted && self.ctx.grants.connections.iter().any(|granted| granted == label) {
            return Ok(());
        }
        Err(types::Error::Denied(format!(
            "this call was not granted the right to {doing} connection {label:?}"
        )))
    }

    fn hub_to_query(&self, label: &str) -> Result<Arc<Hub>, types::Error> {
        self.check_grant(label, self.ctx.grants.may_query, "query")?;
        self.ctx.hubs.get(label).map_err(for_guest)
    }
}

impl types::Host for Hubcap<'_> {}

impl amqp::Host for Hubcap<'_> {}

impl amqp::HostConnection for Hubcap<'_> {
    fn open(&mut self, label: String) -> Result<Result<Resource<Label>, types::Error>> {
        if !self.ctx.hubs.has(&label) {
            return Ok(Err(types::Error::Denied(
                "the configuration grants no connection with that label".into(),
            )));
        }
        Ok(Ok(self.table.push(Label(label))?))
    }

    fn send(
        &mut self,
        connection: Resource<Label>,
        data: Vec<u8>,
        events: Vec<amqp::OutgoingEvent>,
    ) -> Result<Result<(), types::Error>> {
        let label = self.table.get(&connection)?.0.clone();
        if let Err(denied) = self.check_grant(&label, self.ctx.grants.may_send, "send to") {
            return Ok(Err(denied));
        }
        // Events can point at the same bytes again and again, so it is the events that are measured.
        let size = |event: &amqp::OutgoingEvent| {
            let length = |span: types::Span| span.length as usize;
            length(event.body)
                + length(event.metadata)
                + length(event.partition_key)
                + length(event.partition_id)
        };
        self.ctx.staged_bytes += events.iter().map(size).sum::<usize>().max(data.len())
            + size_of_val(events.as_slice())
            + OVERHEAD_BYTES;
        if self.ctx.staged_bytes > self.ctx.max_output_bytes {
            return Err(Fault::limit("output", "output_mb", self.ctx.limits.output_mb).into());
        }
        self.ctx.effects.sends.push(StagedSend { connection: label, data, events });
        Ok(Ok(()))
    }

    async fn partitions(&mut self, connection: Resource<Label>) -> Result<Result<types::Hub, types::Error>> {
        let hub = self.hub_to_query(&self.table.get(&connection)?.0);
        Ok(self.ctx.host_time.count(async { describe(&*hub?).await.map_err(for_guest) }).await)
    }

    fn drop(&mut self, connection: Resource<Label>) -> Result<()> {
        Ok(self.table.delete(connection).map(drop)?)
    }
}

async fn describe(hub: &Hub) -> Result<types::Hub, Error> {
    let info = hub.client.hub_info().await?;
    let partitions = hub.client.partitions(&info).await?.into_iter().map(|partition| types::Partition {
        id: partition.id,
        is_empty: partition.is_empty,
        beginning_sequence_number: partition.beginning_sequence_number,
        last_enqueued_sequence_number: partition.last_sequence_number,
        last_enqueued_offset: partition.last_offset,
        last_enqueued_time: partition.last_enqueued_time,
    });
    Ok(types::Hub { name: info.name, partitions: partitions.collect() })
}

impl checkpoints::Host for Hubcap<'_> {
    fn commit(&mut self, sequence_number: i64) -> Result<Result<(), types::Error>> {
        let Some(batch) = &self.ctx.grants.may_commit else {
            return Ok(Err(types::Error::Invalid("there is nothing to commit outside consume".into())));
        };
        if !batch.contains(&sequence_number) {
            let (first, last) = (batch.start(), batch.end());
            let broken =
                format!("it asked to commit event {sequence_number}, outside its batch of {first} to {last}");
            return Err(Fault::Contract(broken).into());
        }
        self.ctx.effects.commit = Some(sequence_number).max(self.ctx.effects.commit);
        Ok(Ok(()))
    }
}

impl management::Host for Hubcap<'_> {
    async fn list_consumer_groups(
        &mut self,
        label: String,
    ) -> Result<Result<Vec<types::ConsumerGroup>, types::Error>> {
        let hub = self.hub_to_query(&label);
        let list = async {
            let groups = hub?.consumer_groups().await.map_err(for_guest)?.into_iter().map(|group| {
                types::ConsumerGroup {
                    name: group.name,
                    created_at: group.created_at,
                    updated_at: group.updated_at,
                    user_metadata: group.user_metadata,
                }
            });
            Ok(groups.collect())
        };
        Ok(self.ctx.host_time.count(list).await)
    }
}

impl hashing::Host for Hubcap<'_> {
    fn hmac(&mut self, key: String, data: Vec<u8>) -> Result<Result<Vec<u8>, types::Error>> {
        Ok(self.ctx.resources.hmac(&key, &data).map(|tag| tag.as_ref().to_vec()).map_err(for_guest))
    }
}

impl lookups::Host for Hubcap<'_> {
    fn find(&mut self, table: String, key: Vec<u8>) -> Result<Result<Option<Vec<u8>>, types::Error>> {
        let found =
            self.ctx.resources.files.tables.get(&table).map(|table| table.find(&key).map(<[u8]>::to_vec));
        Ok(found.ok_or_else(|| types::Error::Invalid(format!("there is no look-up table `{table:.100}`"))))
    }
}

impl schemas::Host for Hubcap<'_> {
    async fn get(&mut self, function: String, id: String) -> Result<Result<Option<String>, types::Error>> {
        let ctx = &*self.ctx;
        Ok(match ctx.resources.schemas.get(&function).filter(|_| ctx.grants.may_commit.is_some()) {
            None => Err(types::Error::Denied("this call was not granted that function's registry".into())),
            Some(_) if ctx.resources.is_offline => {
                Err(types::Error::Invalid("the schema registry is not asked offline".into()))
            }
            Some(schemas) => ctx.host_time.count(schemas.get(&id)).await.map_err(for_guest),
        })
    }
}

impl log::Host for Hubcap<'_> {
    fn write(&mut self, level: log::Level, message: String) -> Result<()> {
        let ctx = &mut *self.ctx;
        let (cost, limit) = (message.len() + OVERHEAD_BYTES, (ctx.limits.log_kb as usize) << 10);
        ctx.logged_in_call += cost;
        if ctx.logged_in_call > limit {
            return Err(Fault::limit("log", "log_kb", ctx.limits.log_kb).into());
        }
        let text = printable(&message, limit);
        if matches!(level, log::Level::Error) {
            ctx.last_error = Some(text.chars().take(500).collect());
        }
        // Many quiet calls must not add up to a flood either.
        if ctx.logged_in_second.0.elapsed() >= Duration::from_secs(1) {
            ctx.logged_in_second = (Instant::now(), 0);
        }
        ctx.logged_in_second.1 += cost;
        match level {
            _ if ctx.logged_in_second.1 > limit => {}
            log::Level::Debug => tracing::debug!(target: "hubcap::connector", "{text}"),
            log::Level::Info => tracing::info!(target: "hubcap::connector", "{text}"),
            log::Level::Warn => tracing::warn!(target: "hubcap::connector", "{text}"),
            log::Level::Error => tracing::error!(target: "hubcap::connector", "{text}"),
        }
        Ok(())
    }
}

impl clock::Host for Hubcap<'_> {
    fn now(&mut self) -> Result<i64> {
        Ok(if self.ctx.resources.is_offline {
            OFFLINE_TIME_MILLIS * 1000
        } else {
            jiff::Timestamp::now().as_microsecond()
        })
    }
}
