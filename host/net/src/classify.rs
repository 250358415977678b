//! Tells a network failure that may pass from one that needs a person.

use hubcap_error::{Cause, Error, find};
use rustls::CertificateError;

use crate::pinning::Untrusted;

/// An address or certificate is wrong. It can be put right while Hubcap runs, so a pipeline pauses and keeps trying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadEndpoint {
    /// The name has never resolved.
    #[error("check the host name")]
    UnknownHost,
    /// No trusted authority signed the certificate.
    #[error("to trust a private authority, name its certificate in ca_file")]
    UnknownIssuer,
    /// The certificate has expired, is for another name, or is otherwise unusable.
    #[error("check the server's certificate")]
    BadCertificate,
}

impl BadEndpoint {
    pub(crate) fn of_certificate(fault: &CertificateError) -> Self {
        if *fault == CertificateError::UnknownIssuer { Self::UnknownIssuer } else { Self::BadCertificate }
    }
}

/// The error for a failed connection or request. `error` is not kept, since it may hold a secret address.
pub fn classify(message: String, error: &(dyn std::error::Error + 'static)) -> Error {
    let bad_endpoint = match (find(error), find(error)) {
        (Some(Error::Denied(_)), _) => return Error::denied(message),
        (_, Some(rustls::Error::InvalidCertificate(fault))) => Some(BadEndpoint::of_certificate(fault)),
        (_, Some(rustls::Error::Other(other))) => other.0.downcast_ref::<Untrusted>().map(|found| found.kind),
        _ => find(error).copied(),
    };
    match (bad_endpoint, find::<std::io::Error>(error)) {
        (Some(unknown @ BadEndpoint::UnknownHost), _) => {
            Error::Refused(Cause::new(message).with_source(unknown))
        }
        (Some(advice), _) => Error::Refused(Cause::new(format!("{message}; {advice}")).with_source(advice)),
        (None, Some(io)) => Error::Retry(Cause::new(message).with_source(std::io::Error::from(io.kind()))),
        (None, None) => Error::retry(message),
    }
}
