//! Pipelines from the local hub to each destination, through the `hubcap` command.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod avro;
mod examples;
mod http;
mod hubs;
mod lookups;
mod masks;
mod metadata;
mod partial;
mod raw;
mod replay;
mod routing;
mod several_hubs;
mod shaping;
mod splunk;
mod support;
#[cfg(feature = "iceberg")]
mod table;
