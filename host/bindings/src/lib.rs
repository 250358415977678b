//! Wasmtime bindings for the Hubcap connector interface.
//!
//! They are a crate of their own so that a change to the host does not compile them again.
//! The WIT files hold the documentation.

pub mod packed;

/// What a component's `connection` resource stands for.
#[derive(Debug)]
pub struct Label(pub String);

#[allow(missing_docs, clippy::indexing_slicing, clippy::unwrap_used, clippy::panic)]
mod generated {
    wasmtime::component::bindgen!({
        path: "wit",
        world: "connector",
        imports: {
            "hubcap:connector/amqp.[method]connection.partitions": async | trappable,
            "hubcap:connector/management.list-consumer-groups": async | trappable,
            "hubcap:connector/schemas.get": async | trappable,
            default: trappable,
        },
        exports: { default: async },
        with: { "hubcap:connector/amqp.connection": super::Label },
    });
}

pub use generated::exports::hubcap::connector::{consuming, lifecycle, queries, sending};
pub use generated::hubcap::connector::{
    amqp, checkpoints, clock, hashing, log, lookups, management, schemas, types,
};
pub use generated::{Connector, ConnectorPre};
