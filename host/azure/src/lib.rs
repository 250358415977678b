//! Entra ID sign-in and Azure Resource Manager for Hubcap.
//!
//! A [`Credential`] turns sign-in settings into tokens. Every `Network` given to this crate must
//! already have the connection's proxy and certificates.

pub mod arm;
mod certificate;
mod cloud;
mod credential;
mod default_chain;
pub mod http;
mod source;

pub use cloud::{authority, storage_suffix, token_recipient};
pub use credential::{Credential, Token};

/// Why a call failed, sorted by what the caller should do. The text holds no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The configuration is wrong.
    #[error("{0}")]
    Invalid(String),
    /// Azure said no, and will until someone changes a secret, a role or a setting.
    #[error("{0}")]
    Refused(String),
    /// Trying again may work.
    #[error("{0}")]
    Transient(String),
}

impl From<hubcap_settings::SecretError> for Error {
    fn from(error: hubcap_settings::SecretError) -> Self {
        Self::Invalid(error.to_string())
    }
}
