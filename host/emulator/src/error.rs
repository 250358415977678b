//! Errors of the emulator's own API. What clients are told is a [`crate::Refusal`].

/// Why the emulator could not start, or could not do what it was asked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name or number is not one that Event Hubs would take.
    #[error("{0}")]
    Setting(String),
    /// The port could not be opened.
    #[error("cannot listen on 127.0.0.1:{port}")]
    Listen {
        /// The port that was asked for.
        port: u16,
        /// The operating system's reason.
        source: std::io::Error,
    },
    /// The certificates could not be made.
    #[error("cannot make a TLS certificate")]
    Certificate(#[from] rcgen::Error),
    /// TLS could not be set up.
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    /// No hub has this name.
    #[error("the emulator has no hub named '{0}'")]
    UnknownHub(String),
    /// The hub has no partition with this number.
    #[error("hub '{hub}' has no partition {partition}")]
    UnknownPartition {
        /// The hub.
        hub: String,
        /// The partition that was asked for.
        partition: usize,
    },
    /// The annotations of an encoded message cannot be read.
    #[error(transparent)]
    Message(#[from] hubcap_amqp::Malformed),
}
