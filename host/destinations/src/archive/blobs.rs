//! An archive in blob storage. A part is a block, which no reader sees before its list is committed.

use hubcap_config::BlobLocation;
use hubcap_error::Error;
use hubcap_settings::Archive as Settings;
use hubcap_store::BlobFiles;

use super::{Failure, Part};
use crate::{Environment, storage_account};

pub(super) struct Blobs {
    files: BlobFiles,
    location: BlobLocation,
}

impl Blobs {
    pub fn open(settings: &Settings, environment: &Environment) -> Result<Self, Error> {
        let open = || {
            let location = BlobLocation::of(settings).map_err(Error::invalid)?;
            let (string, ca_file) =
                (settings.storage_connection_string.as_ref(), settings.ca_file.as_deref());
            let files =
                storage_account::open(&location.endpoint, string, &settings.identity, ca_file, environment)?;
            files.check_name(&location.container)?;
            Ok(Self { files, location })
        };
        open().map_err(in_our_terms)
    }

    /// Names are unique, so a blob that exists is from an attempt whose answer was lost.
    pub async fn store(&self, part: &Part) -> Result<(), Failure> {
        let (container, name) = (&self.location.container, format!("{}{}", self.location.folder, part.path));
        let failed = |error| Failure::Attempt(in_our_terms(error));
        if part.is_last && part.number == 0 {
            return self.files.write_new(container, &name, part.bytes.clone()).await.map_err(failed);
        }
        // Azure takes no empty block.
        if !part.bytes.is_empty() {
            self.files
                .stage_block(container, &name, part.number, part.bytes.clone())
                .await
                .map_err(failed)?;
        }
        let count = part.number + u32::from(!part.bytes.is_empty());
        if part.is_last && !self.files.commit_blocks(container, &name, count).await.map_err(failed)? {
            return Err(Failure::Lost(Error::retry(format!(
                "container {container} no longer has its blocks"
            ))));
        }
        Ok(())
    }
}

fn in_our_terms(error: Error) -> Error {
    error.reword(|message| storage_account::in_our_terms(message, "location"))
}
