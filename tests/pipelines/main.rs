//! Pipelines from the local hub to each destination, through the `hubcap` command.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod examples;
mod http;
mod hubs;
mod masks;
mod metadata;
mod raw;
mod replay;
mod routing;
mod shaping;
mod splunk;
mod support;
#[cfg(feature = "iceberg")]
mod table;
