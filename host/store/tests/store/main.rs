//! The stores, on disk, against Azurite and against scripted servers.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod account;
mod azurite;
mod balance;
mod blob;
mod contract;
mod file;
mod legacy;
mod scripted;

use std::sync::Arc;

use hubcap_net::Network;
use hubcap_settings::{Connection, Secret, StoreKind};
use hubcap_store::{Access, Checkpoint, DeadLetter, Error, Scope, Set, Store};

/// Where Microsoft's processors keep the blobs of [`scope`].
const PATH: &str = "plant.example.test/readings/$default";

fn scope() -> Scope {
    Scope {
        host: "plant.example.test".into(),
        hub: "readings".into(),
        group: "$Default".into(),
        pipeline: "archive".into(),
    }
}

fn at(sequence_number: i64) -> Checkpoint {
    let offset = Some(format!("g2-{sequence_number}-x"));
    Checkpoint {
        sequence_number: Some(sequence_number),
        offset,
        hub_created_at: Some(1000),
        ..Checkpoint::default()
    }
}

fn letter(partition: &str, sequence_number: i64) -> DeadLetter {
    DeadLetter {
        epoch: None,
        partition: partition.into(),
        sequence_number,
        offset: format!("g2-{sequence_number}-x"),
        enqueued_time: 2000,
        hub_created_at: Some(1000),
        reason: "not \"JSON\"\n".into(),
        target: None,
        records: None,
        failed: None,
        message: (0..=255).collect(),
    }
}

async fn position(store: &dyn Store, partition: &str) -> Option<i64> {
    store.checkpoint(partition).await.unwrap().and_then(|checkpoint| checkpoint.sequence_number)
}

fn blob_connection(connection_string: &str, container: &str) -> Connection {
    let mut connection = Connection::default();
    connection.checkpoint.store = StoreKind::Blob;
    connection.checkpoint.connection_string = Some(Secret::Text(connection_string.into()));
    connection.checkpoint.container = Some(container.into());
    connection
}

async fn open_blob(connection: &Connection, scope: Scope, access: Access) -> Result<Arc<dyn Store>, Error> {
    hubcap_store::open(connection, &scope, Set::nowhere(), &Network::default(), access).await
}

/// Asserts that a result is an error of one kind, whose text holds each of some words.
#[macro_export]
macro_rules! assert_fails {
    ($result:expr, $kind:ident, $($words:expr),+) => {
        match $result.err() {
            Some(hubcap_store::Error::$kind(text)) => { $(assert!(text.contains($words), "{text}");)+ }
            other => panic!("expected the error {}, got {other:?}", stringify!($kind)),
        }
    };
}
