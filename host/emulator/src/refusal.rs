//! Azure's error conditions, in its wording where SDKs match on the text.

use hubcap_amqp::{Malformed, code, write};

/// An AMQP error as a client receives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    /// The condition symbol, such as `amqp:link:detach-forced`.
    pub condition: String,
    /// The text that goes with it.
    pub description: String,
}

impl Refusal {
    /// Any condition with any text.
    pub fn new(condition: impl Into<String>, description: impl Into<String>) -> Self {
        Self { condition: condition.into(), description: description.into() }
    }

    /// Throttling, which asks for a wait of four seconds.
    pub fn server_busy() -> Self {
        Self::new(
            "com.microsoft:server-busy",
            "The request was terminated because the entity is being throttled. Error code : 50002. \
             Sub error : 102. Please wait 4 seconds and try again.",
        )
    }

    /// A passing fault in the service.
    pub fn internal_error() -> Self {
        Self::new(
            INTERNAL_ERROR,
            "The service was unable to process the request; please retry the operation.",
        )
    }

    /// A passing fault that the service reports with the condition of a missing hub.
    pub fn session_not_found() -> Self {
        Self::new(NOT_FOUND, "The session channel '4' cannot be found in connection 'connection17'.")
    }

    /// A link ended for maintenance.
    pub fn detach_forced() -> Self {
        Self::new(DETACH_FORCED, "The link is force detached by the broker.")
    }

    /// A connection ended for maintenance.
    pub fn connection_forced() -> Self {
        Self::new(CONNECTION_FORCED, "The connection was closed by the container.")
    }

    /// A send without credit.
    pub fn transfer_limit_exceeded() -> Self {
        Self::new("amqp:link:transfer-limit-exceeded", "A transfer was received with no link credit.")
    }

    pub(crate) fn not_found(path: &str) -> Self {
        Self::new(NOT_FOUND, format!("The messaging entity '{path}' could not be found."))
    }

    pub(crate) fn no_such_partition(partitions: usize) -> Self {
        let last = partitions.saturating_sub(1);
        Self::new(
            OUT_OF_RANGE,
            format!(
                "The specified partition is invalid for an EventHub partition sender or receiver. \
                 It should be between 0 and {last}."
            ),
        )
    }

    pub(crate) fn not_allowed(description: impl Into<String>) -> Self {
        Self::new(NOT_ALLOWED, description)
    }

    pub(crate) fn auth_failed(description: impl Into<String>) -> Self {
        Self::new(AUTH_FAILED, description)
    }

    pub(crate) fn is_about_a_position(&self) -> bool {
        matches!(
            &*self.condition,
            "com.microsoft:argument-error" | "com.microsoft:georeplication:invalid-offset"
        )
    }

    /// The `status-code` of a `$cbs` or `$management` reply that carries this error.
    pub(crate) fn status(&self) -> i32 {
        match self.condition.as_str() {
            AUTH_FAILED | UNAUTHORIZED => 401,
            NOT_FOUND => 404,
            "com.microsoft:timeout" => 408,
            INTERNAL_ERROR => 500,
            "com.microsoft:server-busy" => 503,
            _ => 400,
        }
    }

    /// Appends an `error`, or null for none.
    pub(crate) fn write(refusal: Option<&Self>, out: &mut Vec<u8>) {
        let Some(refusal) = refusal else { return write::null(out) };
        // The text may quote a peer, and the frame must fit the smallest size that a peer can ask for.
        let (description, _) = refusal.description.split_at(refusal.description.floor_char_boundary(400));
        write::descriptor(out, code::ERROR);
        write::list(out, |out| {
            write::symbol(out, &refusal.condition);
            write::string(out, description);
            write::null(out);
            3
        });
    }
}

impl From<Malformed> for Refusal {
    fn from(malformed: Malformed) -> Self {
        Self::new("amqp:decode-error", malformed.to_string())
    }
}

pub(crate) const CONNECTION_FORCED: &str = "amqp:connection:forced";
pub(crate) const DETACH_FORCED: &str = "amqp:link:detach-forced";
pub(crate) const LIMIT_EXCEEDED: &str = "amqp:resource-limit-exceeded";
pub(crate) const UNAUTHORIZED: &str = "amqp:unauthorized-access";
const AUTH_FAILED: &str = "com.microsoft:auth-failed";
const INTERNAL_ERROR: &str = "amqp:internal-error";
const NOT_ALLOWED: &str = "amqp:not-allowed";
const NOT_FOUND: &str = "amqp:not-found";
const OUT_OF_RANGE: &str = "com.microsoft:argument-out-of-range";
