//! What the host keeps for a connector's expressions and decoders: hash keys, tables and registries.

use std::collections::HashMap;

use aws_lc_rs::hmac;
use hubcap_config::{Files, Policy};
use hubcap_error::Error;
use hubcap_net::Network;
use hubcap_settings::Settings;
use secrecy::ExposeSecret;

use crate::schemas::Schemas;

/// The time of day in tests and dry runs, in Unix milliseconds: 2000-01-01T00:00:00Z.
pub const OFFLINE_TIME_MILLIS: i64 = 946_684_800_000;

/// Those of one version. They are read once, so that every record of a version is treated alike.
#[derive(Default)]
pub(crate) struct Resources {
    /// Each key, or why it cannot be read.
    keys: HashMap<String, Result<hmac::Key, String>>,
    pub files: Files,
    /// By function.
    pub schemas: HashMap<String, Schemas>,
    pub is_offline: bool,
}

impl Resources {
    /// It reads secrets from files, so it may block.
    pub fn new(
        settings: &Settings,
        policy: &Policy,
        files: Files,
        network: &Network,
        is_offline: bool,
    ) -> Self {
        let keys =
            settings.hash_keys.iter().filter(|(_, secret)| policy.may_read(secret)).map(|(name, secret)| {
                let key = secret
                    .read()
                    .map(|text| hmac::Key::new(hmac::HMAC_SHA256, text.expose_secret().as_bytes()));
                (name.clone(), key.map_err(|error| format!("hash_keys.{name}: {error}")))
            });
        let schemas = settings.functions.keys().filter_map(|name| {
            let function = settings.consume(name).filter(|function| function.schema_registry.is_some())?;
            let (_, connection) = settings.connection(function.common.connection.as_deref())?;
            Some((name.clone(), Schemas::new(function, connection, network)))
        });
        Self { keys: keys.collect(), files, schemas: schemas.collect(), is_offline }
    }

    #[inline]
    pub fn hmac(&self, key: &str, data: &[u8]) -> Result<hmac::Tag, Error> {
        match self.keys.get(key) {
            Some(Ok(key)) => Ok(hmac::sign(key, data)),
            Some(Err(unreadable)) => Err(Error::refused(unreadable)),
            None => Err(Error::invalid("the first argument of `hmac` is not a name in `hash_keys`")),
        }
    }

    pub fn check_keys(&self) -> Result<(), Error> {
        self.keys
            .values()
            .filter_map(|key| key.as_ref().err())
            .min()
            .map_or(Ok(()), |unreadable| Err(Error::invalid(unreadable)))
    }

    /// Whether `other` has the same keys and files.
    pub fn holds_the_same(&self, other: &Self) -> bool {
        let mark = |resources: &Self, key| resources.hmac(key, b"").ok().map(|tag| tag.as_ref().to_vec());
        self.files == other.files && self.keys.keys().all(|key| mark(self, key) == mark(other, key))
    }
}
