//! Failed attempts, and the wait before the next.

use std::time::Duration;

use hubcap_error::Error;
use hubcap_net::Backoff;
use hubcap_processor::Stream;

pub(crate) const fn backoff() -> Backoff {
    Backoff::new(Duration::from_millis(200), Duration::from_secs(30))
}

/// The attempts at one request.
pub(crate) struct Attempts<'a> {
    stream: &'a Stream,
    backoff: Backoff,
}

impl<'a> Attempts<'a> {
    pub fn new(stream: &'a Stream) -> Self {
        Self { stream, backoff: backoff() }
    }

    /// Reports `error`, and waits for at least as long as the server asked.
    pub async fn failed(&mut self, error: &Error, retry_after: Duration) {
        self.stream.failed(error);
        tokio::time::sleep(self.backoff.next_delay().max(retry_after)).await;
    }

    pub fn succeeded(&mut self) {
        self.backoff.reset();
    }
}
