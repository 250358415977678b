//! How other commands reach a running `hubcap run`: HTTP over a socket that only its owner can open.

mod api;
mod process;
mod running;
mod socket;
mod tap;

pub use api::{SwapRequest, routes};
pub use process::Process;
pub use running::{RunStatus, Running};
pub use socket::Socket;
pub use tap::TapRequest;
