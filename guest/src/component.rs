//! Joins [`Connector`] to the component's exports and imports.

#![allow(unsafe_code, reason = "exported symbols")]

use std::cell::RefCell;

use crate::Connector;
use crate::contract::bindings::exports::hubcap::connector::functions::Guest;
use crate::contract::bindings::hubcap::connector::{amqp, checkpoints, clock, log, management};
use crate::contract::{
    Calls, ConsumerGroup, Description, Diagnostic, Error, FunctionInfo, Host, Hub, Outgoing, Rejection,
    Settings, Shaped, Source, bindings,
};

thread_local! {
    static CONNECTOR: RefCell<Option<Connector>> = const { RefCell::new(None) };
}

struct Imports;

impl Host for Imports {
    fn send(&mut self, connection: &str, events: &Outgoing) -> Result<(), Error> {
        amqp::Connection::open(connection)?.send(events)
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

struct Exports;

impl Guest for Exports {
    fn describe() -> Description {
        Connector::describe()
    }

    fn validate(settings: Settings) -> Vec<Diagnostic> {
        prepare(&settings).err().unwrap_or_default()
    }

    fn configure(settings: Settings) -> Result<Vec<FunctionInfo>, Vec<Diagnostic>> {
        let connector = prepare(&settings)?;
        let functions = connector.functions();
        CONNECTOR.set(Some(connector));
        Ok(functions)
    }

    fn send_event(function: String, calls: Calls) -> Result<Vec<Rejection>, Error> {
        configured(|connector| connector.send_event(&mut Imports, &function, calls))
    }

    fn send_batch(function: String, calls: Calls) -> Result<Vec<Rejection>, Error> {
        configured(|connector| connector.send_batch(&mut Imports, &function, calls))
    }

    fn get_partitions(function: String) -> Result<String, Error> {
        configured(|connector| connector.get_partitions(&mut Imports, &function))
    }

    fn list_consumer_groups(function: String) -> Result<String, Error> {
        configured(|connector| connector.list_consumer_groups(&mut Imports, &function))
    }

    fn consume(
        source: Source,
        partition_id: String,
        data: Vec<u8>,
        table: Vec<u32>,
    ) -> Result<Shaped, Error> {
        configured(|connector| connector.consume(&mut Imports, &source, &partition_id, &data, &table))
    }
}

bindings::export!(Exports with_types_in bindings);

fn prepare(settings: &Settings) -> Result<Connector, Vec<Diagnostic>> {
    // A trap says only `unreachable`, so the reason goes to the log first.
    std::panic::set_hook(Box::new(|panic| log::write(log::Level::Error, &panic.to_string())));
    Connector::configure(settings)
}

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
