//! A table's files. A catalog can name any location, so each one is checked before it is touched.

use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Environment, storage_account};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use hubcap_config::Policy;
use hubcap_config::{REFUSED, warehouse_endpoint};
use hubcap_error::Error;
use hubcap_settings::Iceberg as Settings;
use hubcap_store::BlobFiles;
use iceberg::Result;
use iceberg::io::{
    FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig, StorageFactory,
};
use serde::{Deserialize, Serialize};
use url::Url;

use super::{permanent, retryable};

/// Local folders, and one Azure storage account. The library asks that it can be serialized; a copy made
/// that way may touch nothing.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Warehouse {
    #[serde(skip)]
    policy: Arc<Policy>,
    /// With its blob endpoint.
    #[serde(skip)]
    account: Option<(Url, BlobFiles)>,
}

enum Location<'a> {
    Local(PathBuf),
    /// With the container and the blob's name.
    Blob(&'a BlobFiles, &'a str, &'a str),
}

impl std::fmt::Debug for Warehouse {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Warehouse").finish_non_exhaustive()
    }
}

impl Warehouse {
    pub fn new(settings: &Settings, environment: &Environment) -> std::result::Result<Self, Error> {
        let is_in_azure = settings.storage_connection_string.is_some()
            || settings.warehouse.as_ref().is_some_and(|warehouse| warehouse.starts_with("abfs"));
        let account = || {
            let endpoint = warehouse_endpoint(settings)?;
            let (string, ca_file) =
                (settings.storage_connection_string.as_ref(), settings.ca_file.as_deref());
            let files = storage_account::open(&endpoint, string, &settings.identity, ca_file, environment);
            Ok((endpoint, files.map_err(|error| error.to_string())?))
        };
        let account = is_in_azure.then(account).transpose();
        let account = account.map_err(|problem: String| Error::invalid(in_our_terms(&problem)))?;
        Ok(Self { policy: environment.policy.clone(), account })
    }

    pub fn permit(&self, path: &Path) -> Result<()> {
        if self.policy.may_write(path) {
            return Ok(());
        }
        Err(permanent(format!(
            "{REFUSED}: using {} is not granted; to allow it, add this to the policy: write_dirs = [{:?}]",
            path.display(),
            path.parent().unwrap_or(path)
        )))
    }

    /// Makes the folders above a local file.
    pub async fn make_room_for(&self, file: &Path) -> Result<()> {
        self.permit(file)?;
        on_disk(file.to_owned(), |file| file.parent().map_or(Ok(()), create_folder)).await
    }

    /// The names of the files in a folder, which need not exist.
    pub async fn list(&self, folder: &str) -> Result<Vec<String>> {
        match self.locate(folder)? {
            Location::Local(path) => {
                let names = |path: &Path| -> io::Result<Vec<String>> {
                    let entries = if_present(fs::read_dir(path))?.into_iter().flatten();
                    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
                };
                on_disk(path, names).await
            }
            Location::Blob(files, container, name) => {
                let prefix = format!("{name}/");
                let names = files.list(container, &prefix).await.map_err(from_azure)?;
                Ok(names.iter().filter_map(|name| name.strip_prefix(&prefix)).map(str::to_owned).collect())
            }
        }
    }

    fn locate<'a>(&'a self, location: &'a str) -> Result<Location<'a>> {
        let path = Path::new(
            location.strip_prefix("file://").or(location.strip_prefix("file:")).unwrap_or(location),
        );
        if path.is_absolute() {
            return self.permit(path).map(|()| Location::Local(path.to_owned()));
        }
        let blob = self.account.as_ref().and_then(|(endpoint, files)| {
            blob_at(endpoint, location).map(|(container, name)| Location::Blob(files, container, name))
        });
        blob.ok_or_else(|| {
            permanent(format!(
                "{location} is neither a local file nor in the Azure storage account that `warehouse` or \
                 `storage_connection_string` names"
            ))
        })
    }

    async fn contents(&self, location: &str) -> Result<Option<Vec<u8>>> {
        match self.locate(location)? {
            Location::Local(path) => on_disk(path, |path| if_present(fs::read(path))).await,
            Location::Blob(files, container, name) => files.read(container, name).await.map_err(from_azure),
        }
    }
}

/// The container and name of `location`, if it is in the account at `endpoint`.
fn blob_at<'a>(endpoint: &Url, location: &'a str) -> Option<(&'a str, &'a str)> {
    let (scheme, rest) = location.split_once("://")?;
    let (authority, name) = rest.split_once('/')?;
    let (container, host) = authority.split_once('@')?;
    let is_same_account = match endpoint.path().trim_matches('/') {
        "" => endpoint.host_str()?.eq_ignore_ascii_case(&host.replacen(".dfs.", ".blob.", 1)),
        // An emulator has the account's name in its path.
        account => host.split('.').next() == Some(account),
    };
    let is_plain = !name.split(['/', '\\']).any(|part| matches!(part, "" | "." | ".."));
    (matches!(scheme, "abfs" | "abfss" | "wasb" | "wasbs") && is_same_account && is_plain)
        .then_some((container, name))
}

fn in_our_terms(message: &str) -> String {
    storage_account::in_our_terms(message, "warehouse")
}

fn from_azure(error: Error) -> iceberg::Error {
    super::from_error(error.reword(in_our_terms))
}

async fn on_disk<T: Send + 'static>(
    path: PathBuf,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Result<T> {
    use io::ErrorKind::{NotADirectory, PermissionDenied, ReadOnlyFilesystem};
    let work = move || {
        work(&path).map_err(|error| {
            let cause = format!("{}: {error}", path.display());
            let is_permanent = matches!(error.kind(), NotADirectory | PermissionDenied | ReadOnlyFilesystem);
            if is_permanent { permanent(cause) } else { retryable(cause) }
        })
    };
    tokio::task::spawn_blocking(work).await.map_err(retryable)?
}

fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// A commit must not name a file that a power cut could take back, nor a folder on the way to it.
fn write_durably(path: &Path, contents: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    // A table's files never change, so no location can be used to replace one of the user's.
    let mut file = File::create_new(path)?;
    file.write_all(contents)?;
    file.sync_all()?;
    File::open(folder)?.sync_all()
}

fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

#[typetag::serde(name = "hubcap")]
impl StorageFactory for Warehouse {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

/// Appending reads only metadata, which is small, so files are always read whole.
#[async_trait::async_trait]
#[typetag::serde(name = "hubcap")]
impl Storage for Warehouse {
    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.contents(path).await?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        Ok(FileMetadata { size: self.read(path).await?.len() as u64 })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        self.contents(path)
            .await?
            .map(Bytes::from)
            .ok_or_else(|| retryable(format!("the table's file {path} is missing")))
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(Loaded(self.read(path).await?)))
    }

    async fn write(&self, path: &str, contents: Bytes) -> Result<()> {
        match self.locate(path)? {
            Location::Local(path) => on_disk(path, move |path| write_durably(path, &contents)).await,
            Location::Blob(files, container, name) => {
                files.write(container, name, contents.into()).await.map_err(from_azure)
            }
        }
    }

    async fn writer(&self, path: &str) -> Result<Box<dyn FileWrite>> {
        self.locate(path)?;
        Ok(Box::new(Buffered { warehouse: self.clone(), location: path.to_owned(), contents: Vec::new() }))
    }

    async fn delete(&self, path: &str) -> Result<()> {
        match self.locate(path)? {
            Location::Local(path) => on_disk(path, |path| if_present(fs::remove_file(path)).map(drop)).await,
            Location::Blob(files, container, name) => files.delete(container, name).await.map_err(from_azure),
        }
    }

    async fn delete_prefix(&self, path: &str) -> Result<()> {
        Err(permanent(format!("Hubcap never removes a whole folder, such as {path}")))
    }

    async fn delete_stream(&self, mut paths: BoxStream<'static, String>) -> Result<()> {
        while let Some(path) = paths.next().await {
            self.delete(&path).await?;
        }
        Ok(())
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, path: &str) -> Result<OutputFile> {
        Ok(OutputFile::new(Arc::new(self.clone()), path.to_owned()))
    }
}

struct Loaded(Bytes);

#[async_trait::async_trait]
impl FileRead for Loaded {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        let part = self.0.get(range.start as usize..range.end as usize);
        part.map(|part| self.0.slice_ref(part)).ok_or_else(|| permanent("a file of the table is cut short"))
    }
}

/// A file that is stored when it is closed. A commit's size bounds it.
struct Buffered {
    warehouse: Warehouse,
    location: String,
    contents: Vec<u8>,
}

#[async_trait::async_trait]
impl FileWrite for Buffered {
    async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.contents.extend_from_slice(&bytes);
        Ok(())
    }

    async fn close(&mut self) -> Result<FileMetadata> {
        let size = self.contents.len() as u64;
        self.warehouse.write(&self.location, std::mem::take(&mut self.contents).into()).await?;
        Ok(FileMetadata { size })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_configured_account_is_used() {
        let endpoint = "https://plant.blob.core.windows.net".parse().unwrap();
        let at = |location| super::blob_at(&endpoint, location);
        assert_eq!(at("abfss://lake@plant.dfs.core.windows.net/a/b.avro"), Some(("lake", "a/b.avro")));
        assert_eq!(at("abfss://lake@other.dfs.core.windows.net/a"), None);
        assert_eq!(at("abfss://lake@plant.dfs.example.com/a"), None);
        assert_eq!(at("abfss://lake@plant.dfs.core.windows.net/../checkpoints/a"), None);
        assert_eq!(at("s3://lake@plant.dfs.core.windows.net/a"), None);
    }
}
