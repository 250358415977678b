//! The connector's behaviour, run natively against a host that records what it is asked.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

mod avro;
mod decoding;
mod digits;
mod expressions;
mod functions;
mod host;
mod paths;
mod pipelines;
mod records;
mod sending;
mod splitting;
mod support;
mod templates;
mod transforms;
mod validation;
