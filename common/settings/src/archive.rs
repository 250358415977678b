//! The settings of an `archive` destination.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::prefix::{self, Piece};
use crate::{Format, Identity, Secret};

/// Writes compressed objects of lines, in folders by date.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub struct Archive {
    /// A local folder, or the `abfss://` or `https://` address of a blob container, perhaps with a path.
    pub location: String,
    /// The folders below it: slots, and `%Y %m %d %H %M` of the record's `_time` in UTC. Defaults to `%Y/%m/%d/%H`.
    pub prefix: Option<String>,
    /// How objects are compressed.
    #[serde(default)]
    pub compression: ArchiveCompression,
    /// How each record is written.
    #[serde(default)]
    pub format: Format,
    /// The size, once compressed, at which an object is finished. Defaults to 128.
    #[schemars(range(min = 1, max = 10_000))]
    pub max_object_mb: Option<u32>,
    /// The longest that a record waits for its object to be finished. Defaults to 60.
    #[schemars(range(min = 0, max = 3600))]
    pub max_wait_secs: Option<f64>,
    /// The Azure storage account's connection string.
    pub storage_connection_string: Option<Secret>,
    /// Entra ID sign-in for Azure storage.
    #[serde(flatten)]
    pub identity: Identity,
    /// PEM certificates to trust beside the system's.
    pub ca_file: Option<PathBuf>,
    /// Keys under `transforms`, which run in order for this destination alone.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transforms: Vec<String>,
}

/// Objects end in `.jsonl.gz`, `.jsonl.zst` or `.jsonl`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs)]
pub enum ArchiveCompression {
    #[default]
    Gzip,
    Zstd,
    None,
}

impl Archive {
    /// Whether `location` is an address, and not a folder.
    pub fn is_remote(&self) -> bool {
        self.location.contains("://")
    }

    /// The pieces of `prefix`, or what is wrong with it.
    pub fn prefix(&self) -> Result<Vec<Piece<&str>>, String> {
        prefix::parse(self.prefix.as_deref().unwrap_or("%Y/%m/%d/%H"))
    }

    /// The slots of `prefix` that the connector fills.
    pub fn slots(&self) -> impl Iterator<Item = &str> {
        let pieces = self.prefix().unwrap_or_default().into_iter();
        pieces.filter_map(|piece| if let Piece::Slot(slot) = piece { Some(slot) } else { None })
    }
}
