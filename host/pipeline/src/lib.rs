//! Runs Hubcap pipelines from a hub to their destinations, and repairs what they have stored.

pub mod checkpoints;
pub mod dead_letters;
mod fan_out;
pub mod rename;
mod runner;
mod spans;
mod tally;

pub use runner::{Runner, select};
