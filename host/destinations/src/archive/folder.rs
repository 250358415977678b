//! An archive in a local folder. An object grows in its writer's hidden folder, and is linked into place.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hubcap_config::{Policy, REFUSED};
use hubcap_error::Error;
use parking_lot::Mutex;
use uuid::Uuid;

use super::{Failure, Part};

const STAGING: &str = ".hubcap-staging";
/// In a writer's folder it is held for life. In `STAGING` it is held while such folders are made or removed.
const LOCK: &str = "lock";

pub(super) struct Folder {
    root: PathBuf,
    /// This writer's folder.
    own: PathBuf,
    lock: Mutex<Option<File>>,
    policy: Arc<Policy>,
}

impl Folder {
    /// Removes what writers that have ended left behind.
    pub fn open(root: &Path, policy: &Arc<Policy>) -> Result<Self, Error> {
        let root = std::path::absolute(root).map_err(Error::invalid)?;
        let own = root.join(STAGING).join(Uuid::new_v4().to_string());
        let folder = Self { root, own, lock: Mutex::default(), policy: policy.clone() };
        if folder.root.join(STAGING).exists() {
            // A failure shows in health, when the first part is stored.
            let _ = folder.claim();
        }
        Ok(folder)
    }

    pub fn store(&self, part: &Part) -> Result<(), Failure> {
        let attempt = |error| Failure::Attempt(self.explain(&error));
        let lost = |error: io::Error| Failure::Lost(Error::retry(format!("{}: {error}", self.own.display())));
        if part.number == 0 {
            self.claim().map_err(attempt)?;
        }
        let staged = self.staged(&part.path);
        let file = match File::options().write(true).create(part.number == 0).truncate(false).open(&staged) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(lost(error)),
            opened => opened.map_err(attempt)?,
        };
        if file.metadata().map_err(attempt)?.len() < part.offset {
            return Err(lost(ErrorKind::UnexpectedEof.into()));
        }
        file.write_all_at(&part.bytes, part.offset).map_err(attempt)?;
        if part.is_last {
            // After a failed sync, a second one can succeed although the bytes are gone.
            file.sync_all().map_err(lost)?;
            self.publish(&staged, &self.root.join(&part.path)).map_err(attempt)?;
            self.discard(&part.path);
        }
        Ok(())
    }

    pub fn discard(&self, path: &str) {
        let _ = fs::remove_file(self.staged(path));
    }

    /// Its name has no ending that a reader would look for.
    fn staged(&self, path: &str) -> PathBuf {
        self.own.join(path.rsplit('/').next().unwrap_or(path).replace('.', "-"))
    }

    fn publish(&self, staged: &Path, object: &Path) -> io::Result<()> {
        self.permit(object)?;
        fs::create_dir_all(object.parent().unwrap_or(&self.root))?;
        match fs::hard_link(staged, object) {
            // Names are unique, so it is from an earlier attempt.
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            linked => linked?,
        }
        let mut folders = object.ancestors().skip(1).take_while(|folder| folder.starts_with(&self.root));
        folders.try_for_each(|folder| File::open(folder)?.sync_all())
    }

    /// Makes this writer's folder unless it is there, and removes those that nobody holds.
    fn claim(&self) -> io::Result<()> {
        let mut held = self.lock.lock();
        if held.is_some() && self.own.join(LOCK).exists() {
            return Ok(());
        }
        let (staging, is_new) = (self.root.join(STAGING), !self.root.exists());
        self.permit(&self.own)?;
        fs::create_dir_all(&staging)?;
        if let Some(parent) = self.root.parent().filter(|_| is_new) {
            File::open(parent)?.sync_all()?;
        }
        let turn = lock_file(&staging)?;
        turn.lock()?;
        for entry in fs::read_dir(&staging)?
            .flatten()
            .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        {
            if lock_file(&entry.path()).is_ok_and(|lock| lock.try_lock().is_ok()) {
                let _ = fs::remove_dir_all(entry.path());
            }
        }
        fs::create_dir_all(&self.own)?;
        held.insert(lock_file(&self.own)?).lock()
    }

    /// A link may have appeared since the configuration was checked.
    fn permit(&self, path: &Path) -> io::Result<()> {
        let refusal =
            || io::Error::new(ErrorKind::PermissionDenied, format!("{REFUSED}: it is outside write_dirs"));
        self.policy.may_write(path).then_some(()).ok_or_else(refusal)
    }

    fn explain(&self, error: &io::Error) -> Error {
        let message = format!("{}: {error}", self.root.display());
        match error.kind() {
            ErrorKind::NotADirectory | ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => {
                Error::refused(message)
            }
            _ => Error::retry(message),
        }
    }
}

fn lock_file(folder: &Path) -> io::Result<File> {
    File::options().create(true).append(true).open(folder.join(LOCK))
}
