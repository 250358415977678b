//! What a component can ask of the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hubcap_bindings::{Label, amqp, checkpoints, clock, log, management, types};
use hubcap_client::OutgoingBatch;
use hubcap_wire::table::Outgoing;
use wasmtime::Result;
use wasmtime::component::Resource;

use super::Hubcap;
use crate::error::printable;
use crate::{Error, Fault, Hub};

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
        Ok(self.ctx.hubs.get(label)?)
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
        events: types::Outgoing,
    ) -> Result<Result<(), types::Error>> {
        let label = self.table.get(&connection)?.0.clone();
        if let Err(denied) = self.check_grant(&label, self.ctx.grants.may_send, "send to") {
            return Ok(Err(denied));
        }
        let rows: &[Outgoing] = bytemuck::try_cast_slice(&events.table)
            .map_err(|_| Fault::contract("the table of events to send ends in the middle of a row"))?;
        // Rows can point at the same bytes again and again, so it is the rows that are measured.
        let sizes = rows
            .iter()
            .flat_map(|row| [row.body, row.header, row.key, row.partition])
            .map(|span| span.len as usize);
        self.ctx.staged_bytes +=
            sizes.sum::<usize>().max(events.data.len()) + size_of_val(rows) + OVERHEAD_BYTES;
        if self.ctx.staged_bytes > (self.ctx.limits.output_mb as usize) << 20 {
            return Err(Fault::limit("output", "output_mb", self.ctx.limits.output_mb).into());
        }
        let batch =
            OutgoingBatch::new(events.data, rows.to_vec()).map_err(|error| Fault::Contract(error.message))?;
        self.ctx.effects.sends.push((label, batch));
        Ok(Ok(()))
    }

    async fn partitions(&mut self, connection: Resource<Label>) -> Result<Result<amqp::Hub, types::Error>> {
        let hub = self.hub_to_query(&self.table.get(&connection)?.0);
        Ok(self.ctx.host_time.count(async { Ok(describe(&*hub?).await?) }).await)
    }

    fn drop(&mut self, connection: Resource<Label>) -> Result<()> {
        Ok(self.table.delete(connection).map(drop)?)
    }
}

async fn describe(hub: &Hub) -> Result<amqp::Hub, Error> {
    let info = hub.client.hub_info().await?;
    let partitions = hub.client.partitions(&info).await?.into_iter().map(|partition| amqp::Partition {
        id: partition.id,
        is_empty: partition.is_empty,
        beginning_sequence_number: partition.beginning_sequence_number,
        last_enqueued_sequence_number: partition.last_sequence_number,
        last_enqueued_offset: partition.last_offset,
        last_enqueued_time: partition.last_enqueued_time,
    });
    Ok(amqp::Hub { name: info.name, partitions: partitions.collect() })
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
    ) -> Result<Result<Vec<management::ConsumerGroup>, types::Error>> {
        let hub = self.hub_to_query(&label);
        let list = async {
            let groups = hub?.consumer_groups().await?.into_iter().map(|group| management::ConsumerGroup {
                name: group.name,
                created_at: group.created_at,
                updated_at: group.updated_at,
                user_metadata: group.user_metadata,
            });
            Ok(groups.collect())
        };
        Ok(self.ctx.host_time.count(list).await)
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
        Ok(jiff::Timestamp::now().as_microsecond())
    }
}
