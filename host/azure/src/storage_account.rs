//! Where a storage account is, and what opens it.

use std::collections::HashMap;

use crate::{storage_suffix, token_recipient};
use base64::prelude::{BASE64_STANDARD, Engine};
use hubcap_settings::{Auth, Connection, Identity, Secret};
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use url::Url;

use crate::Error;

/// What `UseDevelopmentStorage=true` stands for. Microsoft publishes the key.
const DEVELOPMENT: &str = "BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;AccountName=devstoreaccount1;\
    AccountKey=Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw==";

/// The secret in a connection string.
#[allow(missing_docs)]
pub enum Key {
    Shared { account: String, key: SecretSlice<u8> },
    Sas(SecretString),
}

/// A connection string that can be read again.
pub struct KeySource {
    secret: Secret,
    suffix: String,
}

/// How a connection's settings sign in to storage.
#[allow(missing_docs)]
pub enum SignIn {
    Key(KeySource),
    Entra(Box<Identity>),
}

/// The address that the blob store talks to, without any SAS.
pub fn blob_endpoint(connection: &Connection) -> Result<Url, Error> {
    match SignIn::of(connection) {
        SignIn::Key(source) => Ok(source.read()?.0),
        SignIn::Entra(_) => entra_endpoint(connection),
    }
}

/// The Entra ID identity that the blob store signs in as, or `None` if it has a connection string.
pub fn blob_identity(connection: &Connection) -> Option<Identity> {
    match SignIn::of(connection) {
        SignIn::Key(_) => None,
        SignIn::Entra(identity) => Some(*identity),
    }
}

impl SignIn {
    /// The way that the blob store of `connection` signs in.
    pub fn of(connection: &Connection) -> Self {
        let settings = &connection.checkpoint;
        match (settings.identity.auth.unwrap_or_default(), &settings.connection_string) {
            (Auth::ConnectionString, Some(secret)) => {
                Self::Key(KeySource { secret: secret.clone(), suffix: suffix(connection).to_owned() })
            }
            (Auth::ConnectionString, None) => Self::Entra(connection.identity.clone().into()),
            _ => {
                let mut own = settings.identity.clone();
                if own.cloud.is_none() && own.authority_host.is_none() {
                    own.cloud = connection.identity.cloud;
                    own.authority_host.clone_from(&connection.identity.authority_host);
                }
                Self::Entra(own.into())
            }
        }
    }
}

fn suffix(connection: &Connection) -> &str {
    let cloud = connection.checkpoint.identity.cloud.or(connection.identity.cloud);
    connection.checkpoint.endpoint_suffix.as_deref().map_or(storage_suffix(cloud), str::trim)
}

/// The address of an account that is signed in to through Entra ID.
pub fn entra_endpoint(connection: &Connection) -> Result<Url, Error> {
    let settings = &connection.checkpoint;
    let address = match (&settings.endpoint, &settings.account_name) {
        _ if settings.identity.auth == Some(Auth::ConnectionString) => {
            Err("checkpoint.auth = \"connection_string\" needs checkpoint.connection_string".to_owned())
        }
        (Some(endpoint), _) => Ok(endpoint.clone()),
        (None, Some(account)) => account_address("https", account.trim(), suffix(connection))
            .map_err(|problem| format!("checkpoint.account_name or endpoint_suffix {problem}")),
        (None, None) => {
            Err("blob storage needs checkpoint.connection_string or checkpoint.account_name".into())
        }
    };
    token_recipient("checkpoint.endpoint", &address.map_err(Error::invalid)?)
}

fn account_address(protocol: &str, account: &str, suffix: &str) -> Result<String, &'static str> {
    let is_label =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    if !is_label(account) || !suffix.split('.').all(is_label) {
        return Err("does not make a host name, as `plantdata` and `core.windows.net` would");
    }
    Ok(format!("{protocol}://{account}.blob.{suffix}"))
}

impl KeySource {
    /// The account's address and key, as they are now.
    pub fn read(&self) -> Result<(Url, Key), Error> {
        let text = self
            .secret
            .read()
            .map_err(|error| Error::invalid(format!("checkpoint.connection_string: {error}")))?;
        parse(text.expose_secret(), &self.suffix).map_err(|problem| {
            Error::invalid(format!("checkpoint.connection_string ({:?}) {problem}", self.secret))
        })
    }

    /// Whether reading it again may give another key.
    pub fn can_change(&self) -> bool {
        matches!(self.secret, Secret::File { .. })
    }
}

fn parse(text: &str, default_suffix: &str) -> Result<(Url, Key), &'static str> {
    let pairs = text.split(';').filter_map(|pair| pair.split_once('='));
    let pairs: HashMap<_, _> =
        pairs.map(|(key, value)| (key.trim().to_ascii_lowercase(), value.trim())).collect();
    let get = |key: &str| pairs.get(key).copied().filter(|value| !value.is_empty());
    if get("usedevelopmentstorage").is_some_and(|value| value.eq_ignore_ascii_case("true")) {
        return parse(DEVELOPMENT, default_suffix);
    }

    let address = match (get("blobendpoint"), get("accountname")) {
        (Some(address), _) => address.to_owned(),
        (None, Some(account)) => account_address(
            get("defaultendpointsprotocol").unwrap_or("https"),
            account,
            get("endpointsuffix").unwrap_or(default_suffix),
        )?,
        (None, None) => return Err("has neither AccountName nor BlobEndpoint; is it a storage account's?"),
    };
    let mut endpoint = Url::parse(&address)
        .ok()
        .filter(|url| {
            matches!(url.scheme(), "http" | "https") && url.username().is_empty() && url.password().is_none()
        })
        .ok_or("has an endpoint that does not look like https://host")?;

    let key = match (get("accountkey"), get("sharedaccesssignature").or(endpoint.query())) {
        (Some(key), _) => Key::Shared {
            account: get("accountname").ok_or("has AccountKey but no AccountName")?.to_owned(),
            key: BASE64_STANDARD.decode(key).map_err(|_| "has an AccountKey that is not base64")?.into(),
        },
        (None, Some(sas)) => Key::Sas(sas.trim_start_matches('?').into()),
        (None, None) => return Err("has neither AccountKey nor SharedAccessSignature"),
    };
    endpoint.set_query(None);
    endpoint.set_fragment(None);
    Ok((endpoint, key))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn order_case_and_blanks_do_not_matter(
            pairs in Just(vec![("AccountName", "plant"), ("AccountKey", "a2V5cw=="), ("Other", "x")]).prop_shuffle(),
            blank in "[ \r\n]{0,2}",
            upper: bool,
        ) {
            let name = |name: &str| if upper { name.to_uppercase() } else { name.to_owned() };
            let pair = |(key, value): &(&str, &str)| format!("{blank}{}{blank}={blank}{value}{blank};", name(key));
            let (endpoint, key) = parse(&pairs.iter().map(pair).collect::<String>(), "example.test").unwrap();
            prop_assert_eq!(endpoint.as_str(), "https://plant.blob.example.test/");
            let is_right = matches!(key, Key::Shared { key, .. } if key.expose_secret() == b"keys");
            prop_assert!(is_right);
        }

        #[test]
        fn a_signature_never_stays_in_the_endpoint(
            text in "(BlobEndpoint=https://h|AccountName=a|AccountKey=|SharedAccessSignature=|[?#]sig=hidden|[;=@%é]){0,8}",
        ) {
            if let Ok((endpoint, _)) = parse(&text, "example.test") {
                prop_assert!(!endpoint.as_str().contains("hidden"));
            }
        }
    }
}
