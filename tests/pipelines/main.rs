//! Pipelines from the local hub to each destination, through the `hubcap` command.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod archive;
mod avro;
mod backfill;
mod examples;
mod http;
mod hubs;
mod lookups;
mod masks;
mod metadata;
mod partial;
mod pinning;
mod raw;
mod replay;
mod routing;
mod selection;
mod several_hubs;
mod shaping;
mod splunk;
mod support;
#[cfg(feature = "iceberg")]
mod table;
