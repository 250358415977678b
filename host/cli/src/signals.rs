//! SIGINT and SIGTERM.

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

/// Cancelled by the first signal, so that work can drain. The second ends the process at once.
pub fn stop_request() -> std::io::Result<CancellationToken> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let requested = CancellationToken::new();
    let request = requested.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            if request.is_cancelled() {
                std::process::exit(1);
            }
            request.cancel();
        }
    });
    Ok(requested)
}
