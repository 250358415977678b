//! A private folder whose files are replaced whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use hubcap_error::Cause;

use crate::Error;
use crate::letters::Backend;

const UNFINISHED: &str = ".unfinished-";
/// No write is still going on after this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub(crate) struct Folder(PathBuf);

impl Folder {
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn dead_letters(&self) -> Self {
        Self(self.0.join("dead-letters"))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let folder = self.clone();
        off_runtime(move || work(folder)).await
    }

    pub fn create(&self) -> Result<(), Error> {
        create_durably(&self.0).map_err(|error| failed(&self.0, &error))
    }

    pub fn names(&self) -> Result<Vec<String>, Error> {
        let names = fs::read_dir(&self.0).and_then(|entries| {
            entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        });
        Ok(if_present(&self.0, names)?.unwrap_or_default())
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let path = self.path(name);
        if_present(&path, fs::read(&path))
    }

    /// Returns once the new contents would survive a power cut.
    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<(), Error> {
        self.create()?;
        let path = self.path(name);
        write_atomically(&path, bytes).map_err(|error| failed(&path, &error))
    }

    pub fn remove(&self, name: &str) -> Result<(), Error> {
        let path = self.path(name);
        if_present(&path, fs::remove_file(&path).and_then(|()| sync_entries(&self.0))).map(drop)
    }

    pub fn remove_all(&self) -> Result<(), Error> {
        if_present(&self.0, fs::remove_dir_all(&self.0)).map(drop)
    }

    /// Removes what writers that were killed left behind.
    pub fn sweep(&self) -> Result<(), Error> {
        for name in self.names()?.iter().filter(|name| name.starts_with(UNFINISHED)) {
            let modified = fs::metadata(self.path(name)).and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|time| time.elapsed().is_ok_and(|age| age > ABANDONED_AFTER)) {
                self.remove(name)?;
            }
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl Backend for Folder {
    async fn list(&self, prefix: &str) -> Result<Vec<String>, Error> {
        let mut names = self.blocking(|folder| folder.names()).await?;
        names.retain(|name| name.starts_with(prefix));
        Ok(names)
    }

    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>, Error> {
        let name = name.to_owned();
        self.blocking(move |folder| folder.read(&name)).await
    }

    async fn set(&self, name: &str, contents: Option<Vec<u8>>) -> Result<(), Error> {
        let name = name.to_owned();
        self.blocking(move |folder| {
            contents.map_or_else(|| folder.remove(&name), |bytes| folder.write(&name, &bytes))
        })
        .await
    }

    fn place(&self, name: &str) -> String {
        self.path(name).display().to_string()
    }
}

/// Replaces a file whole or not at all, and returns once it would survive a power cut. Only its owner can read it.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    sync_entries(folder)
}

pub(crate) async fn off_runtime<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(Error::retry)?
}

pub(crate) fn if_present<T>(path: &Path, outcome: io::Result<T>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).map_err(|error| failed(path, &error)),
    }
}

pub(crate) fn failed(path: &Path, error: &io::Error) -> Error {
    let cause = Cause::new(format!("{}: {error}", path.display())).with_source(io::Error::from(error.kind()));
    match error.kind() {
        ErrorKind::PermissionDenied
        | ErrorKind::ReadOnlyFilesystem
        | ErrorKind::NotADirectory
        | ErrorKind::IsADirectory
        | ErrorKind::AlreadyExists
        | ErrorKind::InvalidFilename => Error::Refused(cause),
        _ => Error::Retry(cause),
    }
}

fn create_durably(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    let parent = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    if parent != path {
        create_durably(parent)?;
    }
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(path)?;
    sync_entries(parent)
}

fn sync_entries(folder: &Path) -> io::Result<()> {
    // Windows cannot open a folder as a file.
    if cfg!(unix) { File::open(folder)?.sync_all() } else { Ok(()) }
}
