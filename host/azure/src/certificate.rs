//! Proves who an application is with its certificate's key.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, rand};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use hubcap_settings::Secret;
use p12_keystore::Pkcs12Archive;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use crate::Error;

const ASSERTION_LIFETIME_SECS: u64 = 600;

pub(crate) struct Certificate {
    der: Vec<u8>,
    key: RsaKeyPair,
}

/// The certificates of a bundle, and its key as DER.
type Contents = (Vec<Vec<u8>>, PrivateKeyDer<'static>);

impl Certificate {
    pub fn read(bundle: &Secret, password: Option<&Secret>) -> Result<Self, Error> {
        let password = match password {
            Some(Secret::Text(text)) if text.is_empty() => SecretString::default(),
            password => password.map(Secret::read).transpose()?.unwrap_or_default(),
        };
        Self::parse(bundle.read_bytes()?.expose_secret(), password.expose_secret())
            .map_err(|problem| Error::invalid(format!("client_certificate ({bundle:?}) {problem}")))
    }

    fn parse(bytes: &[u8], password: &str) -> Result<Self, &'static str> {
        let (certificates, key) = match str::from_utf8(bytes).map(|text| text.trim_start_matches('\u{feff}'))
        {
            Ok(text) if text.contains("-----BEGIN") => from_pem(text)?,
            // Key Vault hands PKCS#12 out as base64.
            Ok(text) => {
                let decoded = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>());
                from_pkcs12(&decoded.map_err(|_| "is neither PEM nor PKCS#12")?, password)?
            }
            Err(_) => from_pkcs12(bytes, password)?,
        };
        let key = match &key {
            PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
            other => RsaKeyPair::from_pkcs8(other.secret_der()),
        };
        let key = key.map_err(|_| "must have an RSA key of 2048 to 8192 bits")?;
        // A chain comes in any order. The application's own certificate is the one that holds its public key.
        let public = key.public_key().as_ref();
        let der = certificates.into_iter().find(|der| der.windows(public.len()).any(|part| part == public));
        Ok(Self { der: der.ok_or("holds no certificate for its private key")?, key })
    }

    /// A signed JWT that says, to the token endpoint at `audience` only, that this is `client_id`.
    pub fn assertion(&self, client_id: &str, audience: &str) -> Result<SecretString, Error> {
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let thumbprint = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &self.der);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let header = json!({ "alg": "RS256", "typ": "JWT", "x5t": encode(thumbprint.as_ref()) });
        let claims = json!({
            "aud": audience,
            "iss": client_id,
            "sub": client_id,
            "jti": uuid::Uuid::new_v4().to_string(),
            "nbf": now,
            "exp": now + ASSERTION_LIFETIME_SECS,
        });
        let signed = [header, claims].map(|part| encode(part.to_string().as_bytes())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        self.key
            .sign(&RSA_PKCS1_SHA256, &rand::SystemRandom::new(), signed.as_bytes(), &mut signature)
            .map_err(|_| Error::invalid("the key of client_certificate cannot sign"))?;
        Ok(format!("{signed}.{}", encode(&signature)).into())
    }
}

fn from_pem(text: &str) -> Result<Contents, &'static str> {
    if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return Err("has an encrypted PEM key; decrypt it, or use PKCS#12 with client_certificate_password");
    }
    let text = text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    let certificates = CertificateDer::pem_slice_iter(text.as_bytes()).map(|der| der.map(|der| der.to_vec()));
    let certificates = certificates.collect::<Result<_, _>>().map_err(|_| "is not valid PEM")?;
    Ok((certificates, PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(|_| "holds no private key")?))
}

fn from_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, &'static str> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password)
        .map_err(|_| "cannot be opened as PKCS#12: check the file and client_certificate_password")?;
    let key = archive.keys.first().ok_or("holds no private key")?.key.as_der().to_vec();
    let certificates = archive.certs.iter().map(|bag| bag.cert.as_der().to_vec()).collect();
    Ok((certificates, PrivateKeyDer::Pkcs8(key.into())))
}

#[cfg(test)]
mod tests {
    use hubcap_testkit::entra::ClientCertificate;
    use proptest::prelude::*;
    use proptest::sample::Index;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_bundle_with_a_changed_byte_is_refused_or_gives_the_same_key() {
        let made = ClientCertificate::generate();
        let bundles = [made.pem().into_bytes(), made.pkcs12("word", &["-iter", "1"])];
        let public_key = |certificate: Certificate| certificate.key.public_key().as_ref().to_vec();
        let expected = public_key(Certificate::parse(&bundles[1], "word").unwrap());
        let config =
            Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
        proptest!(config, |(kind in 0..2usize, place: Index, byte: u8)| {
            let mut bytes = bundles[kind].clone();
            *place.get_mut(&mut bytes) = byte;
            if let Ok(certificate) = Certificate::parse(&bytes, "word") {
                prop_assert_eq!(public_key(certificate), expected.clone());
            }
        });
    }
}
