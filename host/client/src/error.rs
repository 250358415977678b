//! The conditions that Event Hubs reports, and the class of each.

use std::borrow::Cow;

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
    /// The service rejected an event for what it holds.
    BadEvent,
    /// More arrived than the memory budget holds, so the link was closed. Reading can resume at once.
    Overflow,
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
        matches!(
            self.kind,
            ErrorKind::Unreachable | ErrorKind::Interrupted | ErrorKind::Busy | ErrorKind::Overflow
        )
    }

    pub(crate) fn interrupted(cause: impl std::fmt::Display) -> Self {
        Self::new(ErrorKind::Interrupted, cause.to_string())
    }

    pub(crate) fn lost(cause: std::io::Error) -> Self {
        Self::interrupted(format!("the connection to the hub was lost: {cause}"))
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
            "com.microsoft:georeplication:invalid-offset" => ErrorKind::BadPosition,
            "com.microsoft:argument-error" if names_a_position(description) => ErrorKind::BadPosition,
            "amqp:link:message-size-exceeded" => ErrorKind::TooLarge,
            "com.microsoft:argument-error"
            | "com.microsoft:entity-disabled"
            | "amqp:not-allowed"
            | "amqp:not-implemented" => ErrorKind::Refused,
            _ => ErrorKind::Interrupted,
        };
        Self::new(kind, format!("{} ({condition})", without_signatures(description)))
    }

    pub(crate) fn from_status(status: i64, description: &str) -> Self {
        let kind = match status {
            401 | 403 => ErrorKind::Unauthorized,
            404 if names_a_missing_entity(description) => ErrorKind::NotFound,
            429 | 503 => ErrorKind::Busy,
            404 | 408 | 500.. => ErrorKind::Interrupted,
            _ => ErrorKind::Refused,
        };
        Self::new(kind, format!("{} (status {status})", without_signatures(description)))
    }

    /// Why the hub sent this `detach` or `end`. After a `detach` with no error, the `end` may give one.
    pub(crate) fn from_detach(performative: u64, mut body: Reader<'_>) -> Result<Option<Self>, Malformed> {
        let mut fields = body.list()?;
        Ok(match performative {
            code::DETACH => Self::read(field_after(&mut fields, 2)?)?,
            _ => {
                Self::read(fields.field()?)?.or_else(|| Some(Self::interrupted("the hub detached the link")))
            }
        })
    }

    /// Reads an `error` field.
    pub(crate) fn read(field: Value<'_>) -> Result<Option<Self>, Malformed> {
        Ok(read_condition(field)?
            .map(|(condition, description)| Self::from_condition(&condition, &description)))
    }

    /// Reads the `error` of a `rejected` outcome, where some conditions mean that the message is at fault.
    pub(crate) fn from_rejection(field: Value<'_>) -> Result<Self, Malformed> {
        let Some((condition, description)) = read_condition(field)? else {
            return Ok(Self::new(ErrorKind::Refused, "the hub rejected the events"));
        };
        let error = Self::from_condition(&condition, &description);
        Ok(match &*condition {
            "com.microsoft:argument-error"
            | "amqp:not-allowed"
            | "amqp:decode-error"
            | "amqp:invalid-field" => Self { kind: ErrorKind::BadEvent, ..error },
            _ => error,
        })
    }
}

/// An error's name and description.
type Condition<'a> = (Cow<'a, str>, Cow<'a, str>);

fn read_condition(field: Value<'_>) -> Result<Option<Condition<'_>>, Malformed> {
    let Value::Described(mut described) = field else { return Ok(None) };
    described.skip()?;
    let mut fields = described.list()?;
    let mut text = || fields.field().map(|value| String::from_utf8_lossy(value.text().unwrap_or_default()));
    Ok(Some((text()?, text()?)))
}

/// The two wordings that Microsoft's .NET SDK takes for a missing hub or group.
fn names_a_missing_entity(description: &str) -> bool {
    let description = description.to_lowercase();
    let entity = description.split_once("the messaging entity ");
    entity.is_some_and(|(_, rest)| rest.contains(" could not be found"))
        || description.contains("status-code: 404")
}

fn names_a_position(description: &str) -> bool {
    let description = description.to_lowercase();
    description.contains("offset") || description.contains("sequence")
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
