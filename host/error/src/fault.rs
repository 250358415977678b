//! The ways in which a connector is stopped.

/// How a connector went wrong. Its instance is thrown away.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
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
    /// It reached the limit `key`.
    pub fn limit(what: &'static str, key: &'static str, value: u32) -> Self {
        Self::Limit { what, key, value }
    }

    /// It broke the contract in this way.
    pub fn contract(broken: impl Into<String>) -> Self {
        Self::Contract(broken.into())
    }
}
