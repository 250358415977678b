//! Values that must stay out of the guest and out of every message.

use std::path::PathBuf;

use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretSlice, SecretString};
use serde::{Deserialize, Serialize};

/// A secret: text, `{ env = "NAME" }` or `{ file = "path" }`.
#[derive(Clone, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub enum Secret {
    /// The secret itself.
    Text(#[serde(serialize_with = "blank")] String),
    /// An environment variable.
    Env {
        /// The variable's name.
        env: String,
    },
    /// A file, read again each time the secret is needed.
    File {
        /// Relative to the configuration file.
        file: PathBuf,
    },
}

/// A secret could not be read. The text says where it was looked for.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct SecretError(String);

impl Secret {
    /// The secret as text, without the byte-order mark and blanks that editors leave around it.
    pub fn read(&self) -> Result<SecretString, SecretError> {
        let bytes = self.read_bytes()?;
        let text = str::from_utf8(bytes.expose_secret()).map_err(|_| self.error("is not UTF-8 text"))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(self.error("is empty")),
            trimmed => Ok(trimmed.into()),
        }
    }

    /// The secret's exact bytes.
    pub fn read_bytes(&self) -> Result<SecretSlice<u8>, SecretError> {
        let bytes = match self {
            Self::Text(text) => text.clone().into_bytes(),
            Self::Env { env } => {
                std::env::var_os(env).ok_or_else(|| self.error("is not set"))?.into_encoded_bytes()
            }
            Self::File { file } => {
                std::fs::read(file).map_err(|error| self.error(&format!("cannot be read: {error}")))?
            }
        };
        Ok(bytes.into())
    }

    fn error(&self, problem: &str) -> SecretError {
        SecretError(format!("{self:?} {problem}"))
    }
}

impl std::fmt::Debug for Secret {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Text(_) => f.write_str("the secret in the configuration"),
            Self::Env { env } => write!(f, "the environment variable {env}"),
            Self::File { file } => write!(f, "the file {}", file.display()),
        }
    }
}

fn blank<S: serde::Serializer>(_secret: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("")
}
