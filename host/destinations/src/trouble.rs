//! Failed attempts, and the wait before the next.

use std::time::Duration;

use hubcap_host::net::Backoff;

use crate::Stream;

/// Why an attempt failed. Either way the records are held and tried again.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// It may pass by itself.
    Passing(String),
    /// It will last until a person acts.
    Lasting(String),
}

impl Trouble {
    pub fn report(&self, stream: &Stream) {
        match self {
            Self::Passing(cause) => stream.failing(cause),
            Self::Lasting(cause) => stream.paused(cause),
        }
    }
}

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

    /// Reports `trouble`, and waits for at least as long as the server asked.
    pub async fn failed(&mut self, trouble: &Trouble, retry_after: Duration) {
        trouble.report(self.stream);
        tokio::time::sleep(self.backoff.next_delay().max(retry_after)).await;
    }

    pub fn succeeded(&mut self) {
        if self.backoff.attempts() > 0 {
            self.stream.recovered();
            self.backoff.reset();
        }
    }
}
