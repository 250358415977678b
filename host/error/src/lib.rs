//! The one classification of failures, by what the caller should do.
//!
//! Code decides by the variant of an [`Error`], or by a typed cause that [`Error::find`] gives, and never by its text.

mod cause;
mod fault;
mod problem;
mod reason;
mod unsent;

pub use cause::{Cause, find};
pub use fault::Fault;
pub use problem::{Problem, Problems};
pub use reason::Reason;
pub use unsent::{SendOutcome, SendStatus, Unsent};

/// Why something failed. No message holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration or the policy has problems, or the policy refuses part of the configuration.
    #[error(transparent)]
    Config(#[from] Problems),
    /// Fix the input. Nothing was done.
    #[error(transparent)]
    Invalid(Cause),
    /// The policy does not grant this.
    #[error(transparent)]
    Denied(Cause),
    /// The bytes are not a connector that this host can run.
    #[error(transparent)]
    Component(Cause),
    /// The connector was stopped. The call had no effect.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The failure is transient, so try again.
    #[error(transparent)]
    Retry(Cause),
    /// The failure is permanent, such as a wrong key or an unknown hub.
    #[error(transparent)]
    Refused(Cause),
    /// The work may or may not have been done.
    #[error(transparent)]
    OutcomeUnknown(Cause),
    /// Not every event was sent. The outcome says which were.
    #[error("{0}")]
    Unsent(SendOutcome),
    /// Reading stopped, and needs a person before it can go on. Nothing was skipped.
    #[error(transparent)]
    Paused(Cause),
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Config(problem.into())
    }
}

impl From<hubcap_settings::SecretError> for Error {
    fn from(error: hubcap_settings::SecretError) -> Self {
        Self::Invalid(Cause::of(error))
    }
}

impl Error {
    /// An [`Error::Invalid`].
    pub fn invalid(message: impl ToString) -> Self {
        Self::Invalid(Cause::new(message))
    }

    /// An [`Error::Denied`].
    pub fn denied(message: impl ToString) -> Self {
        Self::Denied(Cause::new(message))
    }

    /// An [`Error::Component`].
    pub fn component(message: impl ToString) -> Self {
        Self::Component(Cause::new(message))
    }

    /// An [`Error::Retry`].
    pub fn retry(message: impl ToString) -> Self {
        Self::Retry(Cause::new(message))
    }

    /// An [`Error::Refused`].
    pub fn refused(message: impl ToString) -> Self {
        Self::Refused(Cause::new(message))
    }

    /// An [`Error::Paused`].
    pub fn paused(message: impl ToString) -> Self {
        Self::Paused(Cause::new(message))
    }

    /// Whether the same work may succeed with nobody's help.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Retry(_) | Self::OutcomeUnknown(_))
    }

    /// Puts what was being done before the message. The class and the source stay.
    #[must_use]
    pub fn context(self, doing: impl std::fmt::Display) -> Self {
        self.reword(|message| format!("{doing}: {message}"))
    }

    /// Rewrites the message. The class and the source stay.
    #[must_use]
    pub fn reword(mut self, rewrite: impl FnOnce(&str) -> String) -> Self {
        match &mut self {
            Self::Invalid(cause)
            | Self::Denied(cause)
            | Self::Component(cause)
            | Self::Retry(cause)
            | Self::Refused(cause)
            | Self::OutcomeUnknown(cause)
            | Self::Paused(cause) => cause.message = rewrite(cause),
            Self::Config(_) | Self::Fault(_) | Self::Unsent(_) => {}
        }
        self
    }

    /// The first of its sources that is an `E`.
    pub fn find<E: std::error::Error + 'static>(&self) -> Option<&E> {
        find(self)
    }
}
