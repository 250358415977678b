//! Entra ID sign-in and Azure Resource Manager for Hubcap.
//!
//! A [`Credential`] turns sign-in settings into tokens. Every `Network` given to this crate must
//! already have the connection's proxy and certificates.

pub mod arm;
mod certificate;
mod cloud;
mod connection_string;
mod credential;
mod default_chain;
pub mod http;
pub mod registry;
mod source;
pub mod storage_account;

pub use cloud::{authority, storage_suffix, token_recipient};
pub use credential::{Credential, Token};

pub use connection_string::{Access, ConnectionString, Endpoint};
pub use hubcap_error::Error;
