//! Everything that touches wasmtime.

mod cache;
mod ctx;
mod deadline;
mod engine;
mod imports;
mod instance;
mod ticker;
mod version;
mod wasi_http;

pub(crate) use ctx::{Effects, Grants, for_guest};
pub use ctx::{Hubcap, HubcapCtx, HubcapCtxBuilder, add_to_linker};
pub use engine::{Component, ComponentInfo, Host};
pub(crate) use instance::Sandbox;
pub(crate) use version::Version;
