//! Joins [`Connector`] to the component's exports and imports.

#![allow(unsafe_code, reason = "exported symbols")]

use std::cell::RefCell;

use crate::Connector;
use crate::contract::bindings::exports::hubcap::connector::{consuming, lifecycle, queries, sending};
use crate::contract::bindings::hubcap::connector::{
    amqp, checkpoints, clock, hashing, log, lookups, management, schemas,
};
use crate::contract::{
    Batch, Calls, Configured, ConsumerGroup, Description, Diagnostic, Error, Event, Host, Hub, OutgoingEvent,
    Rejection, Services, Settings, Shaped, Source, bindings,
};

thread_local! {
    static CONNECTOR: RefCell<Option<Connector>> = const { RefCell::new(None) };
}

struct Imports;

impl Host for Imports {
    fn send(&mut self, connection: &str, data: &[u8], events: &[OutgoingEvent]) -> Result<(), Error> {
        amqp::Connection::open(connection)?.send(data, events)
    }

    fn partitions(&mut self, connection: &str) -> Result<Hub, Error> {
        amqp::Connection::open(connection)?.partitions()
    }

    fn consumer_groups(&mut self, connection: &str) -> Result<Vec<ConsumerGroup>, Error> {
        management::list_consumer_groups(connection)
    }

    fn commit(&mut self, sequence_number: i64) -> Result<(), Error> {
        checkpoints::commit(sequence_number)
    }
}

impl Services for Imports {
    fn hmac(&self, key: &str, data: &[u8]) -> Result<Vec<u8>, Error> {
        hashing::hmac(key, data)
    }

    fn lookup(&self, table: &str, key: &[u8]) -> Result<Option<Vec<u8>>, Error> {
        lookups::find(table, key)
    }

    fn schema(&self, function: &str, id: &str) -> Result<Option<String>, Error> {
        schemas::get(function, id)
    }
}

struct Exports;

impl lifecycle::Guest for Exports {
    fn describe() -> Description {
        Connector::describe()
    }

    fn configure(settings: Settings) -> Result<Configured, Vec<Diagnostic>> {
        // A trap says only `unreachable`, so the reason goes to the log first.
        std::panic::set_hook(Box::new(|panic| log::write(log::Level::Error, &panic.to_string())));
        let connector = Connector::configure(&settings, Imports)?;
        let configured = connector.configured();
        CONNECTOR.set(Some(connector));
        Ok(configured)
    }
}

impl sending::Guest for Exports {
    fn send(function: String, calls: Calls) -> Result<Vec<Rejection>, Error> {
        configured(|connector| connector.send(&mut Imports, &function, calls))
    }
}

impl queries::Guest for Exports {
    fn get_partitions(function: String) -> Result<Hub, Error> {
        configured(|connector| connector.get_partitions(&mut Imports, &function))
    }

    fn list_consumer_groups(function: String) -> Result<Vec<ConsumerGroup>, Error> {
        configured(|connector| connector.list_consumer_groups(&mut Imports, &function))
    }
}

impl consuming::Guest for Exports {
    fn consume(
        source: Source,
        event_hub: String,
        partition_id: String,
        data: Vec<u8>,
        events: Vec<Event>,
        needs_bodies: bool,
        only_records: Vec<u32>,
    ) -> Result<Shaped, Error> {
        let batch = Batch { event_hub, partition_id, data, events, needs_bodies, only_records };
        configured(|connector| connector.consume(&mut Imports, &source, &batch))
    }
}

bindings::export!(Exports with_types_in bindings);

fn configured<T>(call: impl FnOnce(&Connector) -> Result<T, Error>) -> Result<T, Error> {
    CONNECTOR.with_borrow(|connector| {
        call(connector.as_ref().ok_or_else(|| Error::Invalid("the connector is not configured".into()))?)
    })
}

/// QuickJS's clock.
#[unsafe(no_mangle)]
extern "C" fn __rquickjs_host_now_us() -> f64 {
    clock::now() as f64
}
