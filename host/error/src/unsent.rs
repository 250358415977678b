//! What became of events that were to be sent.

use crate::Error;

/// What is known of an event that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// It can never be sent as it is: it is too large, or names no partition of the hub.
    Rejected,
    /// It is not in the hub, through no fault of its own.
    NotSent,
    /// It went out and no answer came. Sending it again may repeat it.
    Unknown,
}

/// What became of some calls. Every event that `unsent` does not name is in the hub.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct SendOutcome {
    /// How many events the hub accepted.
    pub sent: usize,
    /// How many of those were sent again after an attempt with no answer, and so may be there twice.
    pub resent: usize,
    /// The rest, in order.
    #[serde(skip)]
    pub unsent: Vec<Unsent>,
}

/// A call that made no event, or an event that the hub is not known to have accepted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unsent {
    /// The call, from 0.
    pub call: usize,
    /// The event within that call, from 0. `None` if the call made no events.
    pub event: Option<usize>,
    /// Whether it is in the hub.
    pub status: SendStatus,
    /// Why.
    pub reason: String,
    /// The hub's error. `None` if the call made no events.
    pub error: Option<Error>,
}

impl SendOutcome {
    /// An error unless everything was sent.
    pub fn complete(self) -> Result<Self, Error> {
        match self.unsent.as_slice() {
            [] => Ok(self),
            [Unsent { event: None, reason, .. }] if self.sent == 0 => Err(Error::invalid(reason)),
            _ => Err(Error::Unsent(self)),
        }
    }
}

impl std::fmt::Display for SendOutcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let unknown = self.unsent.iter().filter(|unsent| unsent.status == SendStatus::Unknown).count();
        write!(
            f,
            "{} sent, {} not sent, {unknown} with outcome unknown",
            self.sent,
            self.unsent.len() - unknown
        )?;
        self.unsent.first().map_or(Ok(()), |first| write!(f, ": {}", first.reason))
    }
}
