//! The types of the WIT, and its imports as a trait.

#[allow(unsafe_code, missing_docs, clippy::all, clippy::restriction, reason = "generated")]
pub(crate) mod bindings {
    wit_bindgen::generate!({ path: "wit", world: "connector", pub_export_macro: true });
}

pub use bindings::exports::hubcap::connector::functions::{
    CallForm, Calls, Description, Diagnostic, Format, FunctionInfo, Parameter, SecretFacts, Settings, Shaped,
    Source,
};
pub use bindings::hubcap::connector::amqp::{Hub, Partition};
pub use bindings::hubcap::connector::management::ConsumerGroup;
pub use bindings::hubcap::connector::types::{Error, Lane, Outgoing, Rejection};

/// What the connector asks of its host. `connection` is a key under `connections`.
pub trait Host {
    /// Sends these events once the running call has returned well.
    fn send(&mut self, connection: &str, events: &Outgoing) -> Result<(), Error>;
    /// Reads the hub's partitions.
    fn partitions(&mut self, connection: &str) -> Result<Hub, Error>;
    /// Lists the hub's consumer groups.
    fn consumer_groups(&mut self, connection: &str) -> Result<Vec<ConsumerGroup>, Error>;
    /// Moves the checkpoint to this event once the batch is delivered.
    fn commit(&mut self, sequence_number: i64) -> Result<(), Error>;
}
