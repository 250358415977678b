//! Trusts one exact server certificate, for servers that no authority vouches for.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, OtherError, SignatureScheme};
use x509_cert::der::{Decode, Encode};

use crate::BadEndpoint;

/// A certificate that was refused, with what it takes to trust it.
#[derive(Debug, thiserror::Error)]
#[error("{cause}; if this is the server's own certificate, set certificate_sha256 = \"{fingerprint}\"")]
pub(crate) struct Untrusted {
    cause: String,
    fingerprint: String,
    pub kind: BadEndpoint,
}

/// What decides whether a server's certificate is the right one.
#[derive(Debug)]
pub(crate) enum Trust {
    Fingerprint([u8; 32]),
    Authorities(Arc<dyn ServerCertVerifier>),
}

#[derive(Debug)]
pub(crate) struct PinningVerifier {
    pub trust: Trust,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinningVerifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let fingerprint = digest(&SHA256, certificate);
        let (cause, kind) = match &self.trust {
            Trust::Fingerprint(pinned) if pinned == fingerprint.as_ref() => {
                return Ok(ServerCertVerified::assertion());
            }
            Trust::Fingerprint(_) => {
                ("the certificate is not the pinned one".into(), BadEndpoint::BadCertificate)
            }
            Trust::Authorities(system) => {
                match system.verify_server_cert(certificate, intermediates, name, ocsp, now) {
                    Err(rustls::Error::InvalidCertificate(fault)) => {
                        (format!("invalid peer certificate: {fault}"), BadEndpoint::of_certificate(&fault))
                    }
                    outcome => return outcome,
                }
            }
        };
        let untrusted = Untrusted { cause, fingerprint: hex::encode(fingerprint), kind };
        Err(rustls::Error::Other(OtherError(Arc::new(untrusted))))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        if let Trust::Authorities(system) = &self.trust {
            return system.verify_tls12_signature(message, certificate, signed);
        }
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key).map_err(|_| CertificateError::BadEncoding)?;
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let is_valid = schemes
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| key.verify_signature(*algorithm, message, signed.signature()).is_ok());
        if is_valid {
            Ok(HandshakeSignatureValid::assertion())
        } else {
            Err(CertificateError::BadSignature.into())
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        match &self.trust {
            Trust::Authorities(system) => system.verify_tls13_signature(message, certificate, signed),
            Trust::Fingerprint(_) => verify_tls13_signature_with_raw_key(
                message,
                &public_key(certificate)?,
                signed,
                &self.algorithms,
            ),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

/// rustls's own parser refuses X.509 version 1, which Splunk's stock certificate can be.
fn public_key(
    certificate: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, CertificateError> {
    x509_cert::Certificate::from_der(certificate)
        .and_then(|parsed| parsed.tbs_certificate().subject_public_key_info().to_der())
        .map(Into::into)
        .map_err(|_| CertificateError::BadEncoding)
}
