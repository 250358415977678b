//! Seeing into a running Hubcap: status, tap, health, metrics, logs, traces and the console.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod azure_check;
mod console;
mod endpoints;
mod health;
mod limits;
mod manual;
mod reloading;
mod support;
mod telemetry;
