//! Everything that touches wasmtime: the engine, the limits, the imports, the check of what a connector returns,
//! and the versions that run a configuration.

mod cache;
mod ctx;
mod deadline;
mod engine;
mod guest_text;
mod history;
mod hubs;
mod imports;
mod instance;
mod output;
mod queries;
mod rendering;
mod resources;
mod routing;
mod schemas;
mod settings;
mod shaping;
mod source;
mod splitter;
mod staged;
mod ticker;
mod version;
mod wasi_http;

pub use ctx::{Hubcap, HubcapCtx, HubcapCtxBuilder, add_to_linker};
pub use engine::{Component, ComponentInfo, EMBEDDED_CONNECTOR, Runtime};
pub use history::{Change, ChangeKind, VersionHistory, Versions, regression};
pub use hubs::Hub;
pub use instance::Sandbox;
pub use rendering::{Calls, Rendered, Rendering};
pub use resources::OFFLINE_TIME_MILLIS;
pub use shaping::Shaping;
pub use source::{Format, Source};
pub use splitter::Splitter;
pub use version::Version;
