//! Text and errors on their way out of a guest, or into one.

use hubcap_bindings::types;
use hubcap_error::{Cause, Error, Reason};

const MAX_QUOTED_CHARS: usize = 2000;

/// A guest's text, made so that it cannot forge a line or drive a terminal.
pub(crate) fn printable(text: &str, most_chars: usize) -> String {
    text.chars().take(most_chars).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

/// A guest's text, fit to be part of a message.
pub(crate) fn quoted(text: &str) -> String {
    printable(text, MAX_QUOTED_CHARS)
}

pub(crate) fn reason(rejection: &types::Rejection) -> Reason {
    let record = rejection.record_index.map(|index| format!("in record {index}, ")).unwrap_or_default();
    Reason::new(record + &quoted(&rejection.summary), rejection.detail.as_deref().map(quoted).as_deref())
}

pub(crate) fn from_guest(error: types::Error) -> Error {
    let (class, text): (fn(_) -> _, _) = match error {
        types::Error::Invalid(text) => (Error::Invalid, text),
        types::Error::Retry(text) => (Error::Retry, text),
        types::Error::OutcomeUnknown(text) => (Error::OutcomeUnknown, text),
        types::Error::Denied(text) => (Error::Denied, text),
        types::Error::Refused(text) => (Error::Refused, text),
    };
    class(Cause::new(quoted(&text)))
}

pub(crate) fn for_guest(error: Error) -> types::Error {
    let text = error.to_string();
    match error {
        Error::Invalid(_) | Error::Config(_) => types::Error::Invalid(text),
        Error::Retry(_) => types::Error::Retry(text),
        Error::OutcomeUnknown(_) => types::Error::OutcomeUnknown(text),
        Error::Denied(_) => types::Error::Denied(text),
        _ => types::Error::Refused(text),
    }
}
