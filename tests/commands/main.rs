//! The `hubcap` command as a user runs it, against a local hub in the test's own process.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod call;
mod cases;
mod configuration;
mod consume;
mod examples;
mod faults;
mod groups;
mod rows;
mod send;
mod sign_in;
mod standalone;
mod support;
mod transport;
mod variables;
