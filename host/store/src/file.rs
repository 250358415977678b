//! Checkpoints as one small file per partition, in a locked folder.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, UNIX_EPOCH};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::folder::{Folder, failed, if_present};
use crate::letters::Backend;
use crate::local::Ledger;
use crate::{Access, Checkpoint, Error, format};

const LOCK: &str = "lock";
const HOLDER: &str = "holder.json";
/// An inspector holds the lock for an instant, to see whether anyone else does.
const LOCK_ATTEMPTS: u32 = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(25);

pub(crate) struct Files {
    folder: Folder,
    lock: Option<(File, Mutex<Holder>)>,
}

/// Who has the lock. It means nothing while the lock is free.
#[derive(Serialize, Deserialize)]
struct Holder {
    process: u32,
    claims: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Stored {
    sequence_number: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    epoch: Option<i32>,
    offset: Option<String>,
    hub_created_at: Option<i64>,
    reset_at: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    read_from: Option<i64>,
    written_at: Option<u64>,
}

impl Files {
    pub fn open(folder: Folder, access: Access) -> Result<Self, Error> {
        let mut files = Self { folder, lock: None };
        if access == Access::Exclusive {
            let lock = files.take_lock()?;
            let holder = Holder { process: std::process::id(), claims: BTreeMap::new() };
            files.folder.write(HOLDER, &format::encode(&holder)?)?;
            files.folder.sweep()?;
            files.folder.dead_letters().sweep()?;
            files.lock = Some((lock, Mutex::new(holder)));
        }
        Ok(files)
    }

    fn take_lock(&self) -> Result<File, Error> {
        self.folder.create()?;
        let path = self.folder.path(LOCK);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create(true).open(&path).map_err(|error| failed(&path, &error))?;
        for _ in 0..LOCK_ATTEMPTS {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_PAUSE),
                Err(TryLockError::Error(error)) => return Err(failed(&path, &error)),
            }
        }
        let holder = self.load::<Holder>(HOLDER).ok().flatten();
        let who = holder.map_or("another process".into(), |holder| format!("process {}", holder.process));
        Err(Error::refused(format!(
            "{who} is using the checkpoints in {}; stop it first, or use the blob store to run several instances",
            self.folder.place("")
        )))
    }

    pub fn is_locked(&self) -> Result<bool, Error> {
        let path = self.folder.path(LOCK);
        match if_present(&path, File::open(&path))?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(failed(&path, &error)),
        }
    }

    fn holder(&self) -> Result<&Mutex<Holder>, Error> {
        let holder = self.lock.as_ref().map(|(_, holder)| holder);
        holder.ok_or_else(|| Error::invalid("these checkpoints were opened for inspection only"))
    }

    fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Error> {
        self.folder.read(name)?.map(|bytes| format::decode(&bytes, &self.folder.place(name))).transpose()
    }
}

fn file_name(partition: &str) -> String {
    format!("partition-{}.json", format::escape(partition))
}

impl Ledger for Files {
    /// A lock on a file that was deleted keeps nobody out.
    fn check_lock(&self) -> Result<(), Error> {
        let Some((held, _)) = &self.lock else { return Ok(()) };
        let path = self.folder.path(LOCK);
        let identity = |file: std::fs::Metadata| (file.dev(), file.ino());
        let held = held.metadata().map_err(|error| failed(&path, &error))?;
        if if_present(&path, std::fs::metadata(&path))?.map(identity) == Some(identity(held)) {
            return Ok(());
        }
        Err(Error::refused(format!(
            "{} was deleted or replaced, so another process may be using the checkpoints; restart this one",
            self.folder.place("")
        )))
    }

    fn partitions(&self) -> Result<Vec<String>, Error> {
        let partition =
            |name: &String| format::unescape(name.strip_prefix("partition-")?.strip_suffix(".json")?);
        Ok(self.folder.names()?.iter().filter_map(partition).collect())
    }

    fn read(&self, partition: &str) -> Result<Option<Checkpoint>, Error> {
        let name = file_name(partition);
        let Some(Stored { sequence_number, epoch, offset, hub_created_at, reset_at, read_from, written_at }) =
            self.load(&name)?
        else {
            return Ok(None);
        };
        let written_at = written_at.and_then(|millis| UNIX_EPOCH.checked_add(Duration::from_millis(millis)));
        let checkpoint =
            Checkpoint { sequence_number, epoch, offset, hub_created_at, reset_at, read_from, written_at };
        if !checkpoint.has_position() {
            return Err(format::damaged(&self.folder.place(&name), "it holds no position"));
        }
        Ok(Some(checkpoint))
    }

    fn write(&self, partition: &str, checkpoint: Checkpoint) -> Result<(), Error> {
        self.holder()?;
        let Checkpoint { sequence_number, epoch, offset, hub_created_at, reset_at, read_from, written_at } =
            checkpoint;
        let written_at =
            written_at.and_then(|time| time.duration_since(UNIX_EPOCH).ok()?.as_millis().try_into().ok());
        let stored =
            Stored { sequence_number, epoch, offset, hub_created_at, reset_at, read_from, written_at };
        self.folder.write(&file_name(partition), &format::encode(&stored)?)
    }

    fn owners(&self) -> Result<BTreeMap<String, String>, Error> {
        if let Ok(holder) = self.holder() {
            return Ok(holder.lock().claims.clone());
        }
        let holder = if self.is_locked()? { self.load(HOLDER)? } else { None };
        let Some(Holder { process, mut claims }) = holder else { return Ok(BTreeMap::new()) };
        for partition in self.partitions()? {
            claims.entry(partition).or_insert_with(|| format!("process {process}"));
        }
        Ok(claims)
    }

    fn set_owner(&self, partition: &str, owner: &str) -> Result<(), Error> {
        let mut holder = self.holder()?.lock();
        if holder.claims.insert(partition.to_owned(), owner.to_owned()).as_deref() == Some(owner) {
            return Ok(());
        }
        self.folder.write(HOLDER, &format::encode(&*holder)?)
    }
}
