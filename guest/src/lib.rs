//! The Hubcap connector: everything that reads functions, parameters, templates, expressions and bodies.
//!
//! [`Connector`] is plain Rust and reaches the outside through [`Host`], so it is tested natively.
//! `scripts/build-guest` builds it as the WebAssembly component that `wit/` describes.

mod avro;
#[cfg(target_arch = "wasm32")]
mod component;
mod connector;
mod consume;
pub mod contract;
mod expression;
mod metadata;
mod send;
mod services;
mod template;
mod unpack;

pub use connector::Connector;
pub use contract::{Host, Services};
