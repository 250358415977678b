//! The conditions that Event Hubs reports, and the class of each.

use fe2o3_amqp::connection::ConnectionStopReason;
use fe2o3_amqp::link::{DetachError, LinkStateError, SendError, SenderAttachError, SessionStopReason};
use fe2o3_amqp_types::definitions;
use hubcap_amqp::{Malformed, Reader, Value, code};

use crate::performative::field_after;

/// A failed operation. The message names the cause and never a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// What can be done about it.
    pub kind: ErrorKind,
    /// The cause, for a person.
    pub message: String,
    /// What failed beneath the client, if anything did.
    pub source: Option<hubcap_error::Error>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The settings or the request are wrong.
    Invalid,
    /// The policy does not grant the address.
    Denied,
    /// No connection could be made.
    Unreachable,
    /// A link or connection was lost, or the service had a fault of its own.
    Interrupted,
    /// The service is throttling.
    Busy,
    /// The credential was refused, or lacks a right.
    Unauthorized,
    /// There is no such hub or consumer group.
    NotFound,
    /// There is no such partition.
    NoSuchPartition,
    /// A reader with an epoch holds the partition.
    Stolen,
    /// A quota is used up, such as five readers per partition.
    Quota,
    /// The start position is past the end, or is an offset of another replica.
    BadPosition,
    /// The message is larger than the link allows.
    TooLarge,
    /// The service refused for another reason that lasts.
    Refused,
}

impl Error {
    /// An error of `kind`.
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    /// Whether the same request may succeed if it is only tried again.
    pub fn is_retryable(&self) -> bool {
        matches!(self.kind, ErrorKind::Unreachable | ErrorKind::Interrupted | ErrorKind::Busy)
    }

    pub(crate) fn interrupted(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Interrupted, cause.to_string())
    }

    pub(crate) fn context(self, doing: impl std::fmt::Display) -> Self {
        Self { message: format!("{doing}: {}", self.message), ..self }
    }

    pub(crate) fn from_condition(condition: &str, description: &str) -> Self {
        let kind = match condition {
            "com.microsoft:server-busy" => ErrorKind::Busy,
            "amqp:unauthorized-access" | "com.microsoft:auth-failed" => ErrorKind::Unauthorized,
            // The service also uses this condition, with other words, for faults of its own.
            "amqp:not-found" if names_a_missing_entity(description) => ErrorKind::NotFound,
            "com.microsoft:argument-out-of-range" => ErrorKind::NoSuchPartition,
            "amqp:link:stolen" => ErrorKind::Stolen,
            "amqp:resource-limit-exceeded" => ErrorKind::Quota,
            "com.microsoft:argument-error" | "com.microsoft:georeplication:invalid-offset" => {
                ErrorKind::BadPosition
            }
            "amqp:link:message-size-exceeded" => ErrorKind::TooLarge,
            "com.microsoft:entity-disabled" | "amqp:not-allowed" | "amqp:not-implemented" => {
                ErrorKind::Refused
            }
            _ => ErrorKind::Interrupted,
        };
        Self::new(kind, format!("{} ({condition})", without_signatures(description)))
    }

    pub(crate) fn from_status(status: i64, description: &str) -> Self {
        let kind = match status {
            401 | 403 => ErrorKind::Unauthorized,
            404 => ErrorKind::NotFound,
            429 | 503 => ErrorKind::Busy,
            408 | 500.. => ErrorKind::Interrupted,
            _ => ErrorKind::Refused,
        };
        Self::new(kind, format!("{} (status {status})", without_signatures(description)))
    }

    /// Why the hub sent this `detach` or `end`.
    pub(crate) fn from_detach(performative: u64, mut body: Reader<'_>) -> Result<Self, Malformed> {
        let mut fields = body.list()?;
        match performative {
            code::DETACH => Self::read(field_after(&mut fields, 2)?, "the hub detached the link"),
            _ => Self::read(fields.field()?, "the hub ended the session"),
        }
    }

    /// Reads an `error` field.
    pub(crate) fn read(field: Value<'_>, otherwise: &str) -> Result<Self, Malformed> {
        let Value::Described(mut described) = field else { return Ok(Self::interrupted(otherwise)) };
        described.skip()?;
        let mut fields = described.list()?;
        let mut text =
            || fields.field().map(|value| String::from_utf8_lossy(value.text().unwrap_or_default()));
        Ok(Self::from_condition(&text()?, &text()?))
    }
}

fn names_a_missing_entity(description: &str) -> bool {
    let description = description.to_lowercase();
    ["entity", "found", "exist", "404"].iter().any(|word| description.contains(word))
}

/// A server may quote the token that it refused.
fn without_signatures(description: &str) -> String {
    let quotes_token = |word: &str| word.contains("sig=") || word.contains("eyJ");
    let words = description.split_whitespace().map(|word| if quotes_token(word) { "[token]" } else { word });
    words.collect::<Vec<_>>().join(" ")
}

impl From<hubcap_error::Error> for Error {
    fn from(error: hubcap_error::Error) -> Self {
        let kind = match error {
            hubcap_error::Error::Invalid(_) => ErrorKind::Invalid,
            hubcap_error::Error::Denied(_) => ErrorKind::Denied,
            _ if error.is_retryable() => ErrorKind::Interrupted,
            _ => ErrorKind::Refused,
        };
        Self { kind, message: error.to_string(), source: Some(error) }
    }
}

impl From<Error> for hubcap_error::Error {
    fn from(error: Error) -> Self {
        let class = match error.kind {
            ErrorKind::Invalid => Self::Invalid,
            ErrorKind::Denied => Self::Denied,
            _ if error.is_retryable() => Self::Retry,
            _ => Self::Refused,
        };
        class(hubcap_error::Cause::of(error))
    }
}

impl From<Malformed> for Error {
    fn from(malformed: Malformed) -> Self {
        Self::interrupted(format!("the hub sent {malformed}"))
    }
}

impl From<definitions::Error> for Error {
    fn from(error: definitions::Error) -> Self {
        let encoded = serde_amqp::to_vec(&error.condition).unwrap_or_default();
        let condition = Reader::new(&encoded).read().ok().and_then(|value| value.text()).unwrap_or_default();
        Self::from_condition(&String::from_utf8_lossy(condition), &error.description.unwrap_or_default())
    }
}

impl From<SessionStopReason> for Error {
    fn from(reason: SessionStopReason) -> Self {
        match reason {
            SessionStopReason::RemoteEndedWithError(error)
            | SessionStopReason::ConnectionStopped(ConnectionStopReason::RemoteClosedWithError(error)) => {
                error.into()
            }
            _ => Self::interrupted("the connection to the hub was lost"),
        }
    }
}

impl From<SendError> for Error {
    fn from(error: SendError) -> Self {
        match error {
            SendError::LinkStateError(
                LinkStateError::RemoteClosedWithError(error) | LinkStateError::RemoteDetachedWithError(error),
            )
            | SendError::Detached(
                DetachError::RemoteClosedWithError(error) | DetachError::RemoteDetachedWithError(error),
            ) => error.into(),
            SendError::LinkStateError(LinkStateError::SessionStopped(reason))
            | SendError::Detached(DetachError::SessionStopped(reason)) => reason.into(),
            SendError::MessageSizeExceeded(exceeded) => Self::new(ErrorKind::TooLarge, exceeded.to_string()),
            other => Self::interrupted(format!("the link was lost: {other}")),
        }
    }
}

impl From<SenderAttachError> for Error {
    fn from(error: SenderAttachError) -> Self {
        match error {
            SenderAttachError::RemoteClosedWithError(error) => error.into(),
            SenderAttachError::SessionStopped(reason) => reason.into(),
            other => Self::interrupted(format!("the link could not be opened: {other}")),
        }
    }
}
