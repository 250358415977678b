//! Runs Hubcap pipelines from a hub to their destinations, and repairs what they have stored.

pub mod checkpoints;
pub mod dead_letters;
mod destinations;
pub mod rename;
mod runner;

pub use runner::{Runner, select, sources};
