//! Hubcap loses no event: through crashes, failing destinations, a failing store and a failing hub.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod chaos;
mod checkpoints;
mod cost;
mod dead_letters;
mod failover;
mod gate;
mod moving;
mod ownership;
mod positions;
mod recovery;
mod repair;
mod rig;
mod service;
mod stopping;
mod storage;
mod until_end;
