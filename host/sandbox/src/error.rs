//! The errors of the library, by what the caller should do.

use hubcap_bindings::types;
use hubcap_client::ErrorKind;

use crate::{Problem, Problems, SendOutcome};

const MAX_QUOTED_CHARS: usize = 2000;

/// Why something failed. No message holds a secret.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration or the policy has problems, or the policy refuses part of the configuration.
    #[error(transparent)]
    Config(#[from] Problems),
    /// Fix the input. Nothing was done.
    #[error("{0}")]
    Invalid(String),
    /// The policy does not grant this.
    #[error("{0}")]
    Denied(String),
    /// The bytes are not a connector that this host can run.
    #[error("{0}")]
    Component(String),
    /// The connector was stopped. The call had no effect.
    #[error(transparent)]
    Fault(#[from] Fault),
    /// The fault can pass, so try again.
    #[error("{0}")]
    Retry(String),
    /// A service refused for a reason that lasts, such as a wrong key or an unknown hub.
    #[error("{0}")]
    Refused(String),
    /// The work may or may not have been done.
    #[error("{0}")]
    OutcomeUnknown(String),
    /// Not every event was sent. The outcome says which were.
    #[error("{0}")]
    Unsent(SendOutcome),
    /// Reading stopped, and needs a person before it can go on. Nothing was skipped.
    #[error("{0}")]
    Paused(String),
}

/// How a connector went wrong. Its instance is thrown away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Fault {
    /// It trapped, as it does when it panics.
    #[error("the connector trapped: {0}")]
    Trap(String),
    /// It reached a limit.
    #[error("the connector reached its {what} limit ({key} = {value})")]
    Limit {
        /// The limit, in words.
        what: &'static str,
        /// Its key under `[limits]` in a policy.
        key: &'static str,
        /// Its value.
        value: u32,
    },
    /// It overflowed its stack, whose size is fixed.
    #[error("the connector reached its stack limit (1 MiB)")]
    Stack,
    /// It returned something that the interface forbids.
    #[error("the connector broke its contract: {0}")]
    Contract(String),
}

impl Fault {
    pub(crate) fn limit(what: &'static str, key: &'static str, value: u32) -> Self {
        Self::Limit { what, key, value }
    }

    pub(crate) fn contract(broken: impl Into<String>) -> Self {
        Self::Contract(broken.into())
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Config(problem.into())
    }
}

impl From<hubcap_client::Error> for Error {
    fn from(error: hubcap_client::Error) -> Self {
        match error.kind {
            _ if error.message.contains(hubcap_config::REFUSED) => Self::Denied(error.message),
            _ if error.can_pass() => Self::Retry(error.message),
            ErrorKind::Invalid => Self::Invalid(error.message),
            _ => Self::Refused(error.message),
        }
    }
}

impl From<hubcap_azure::Error> for Error {
    fn from(error: hubcap_azure::Error) -> Self {
        match error {
            hubcap_azure::Error::Invalid(cause) => Self::Invalid(cause),
            hubcap_azure::Error::Refused(cause) => Self::Refused(cause),
            hubcap_azure::Error::Transient(cause) => Self::Retry(cause),
        }
    }
}

impl From<hubcap_store::Error> for Error {
    fn from(error: hubcap_store::Error) -> Self {
        match error {
            hubcap_store::Error::Invalid(cause) => Self::Invalid(cause),
            hubcap_store::Error::Refused(cause) | hubcap_store::Error::Locked(cause) => Self::Refused(cause),
            hubcap_store::Error::Transient(cause) => Self::Retry(cause),
        }
    }
}

impl From<types::Error> for Error {
    fn from(error: types::Error) -> Self {
        match error {
            types::Error::Invalid(cause) => Self::Invalid(quoted(&cause)),
            types::Error::Retry(cause) => Self::Retry(quoted(&cause)),
            types::Error::OutcomeUnknown(cause) => Self::OutcomeUnknown(quoted(&cause)),
            types::Error::Denied(cause) => Self::Denied(quoted(&cause)),
            types::Error::Refused(cause) => Self::Refused(quoted(&cause)),
        }
    }
}

impl From<Error> for types::Error {
    fn from(error: Error) -> Self {
        let cause = error.to_string();
        match error {
            Error::Invalid(_) | Error::Config(_) => Self::Invalid(cause),
            Error::Retry(_) => Self::Retry(cause),
            Error::OutcomeUnknown(_) => Self::OutcomeUnknown(cause),
            Error::Denied(_) => Self::Denied(cause),
            _ => Self::Refused(cause),
        }
    }
}

/// A guest's text, made so that it cannot forge a line or drive a terminal.
pub(crate) fn printable(text: &str, most_chars: usize) -> String {
    text.chars().take(most_chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A guest's text, fit to be part of a message.
pub(crate) fn quoted(text: &str) -> String {
    printable(text, MAX_QUOTED_CHARS)
}

/// The part of a dead letter's reason that never quotes the event. The rest may hold a value that is masked.
pub fn loggable(reason: &str) -> &str {
    reason.split_once(": ").map_or(reason, |(cause, _)| cause)
}
