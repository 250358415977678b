//! A file of lines that survives crashes, rotation and other writers.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hubcap_config::Policy;
use hubcap_error::{Cause, Error};

const SCAN_BYTES: u64 = 64 << 10;

struct AppendedFile {
    path: PathBuf,
    policy: Arc<Policy>,
    file: File,
    /// The length after our last write. Any other means that someone else wrote, and may have crashed.
    whole_length: Option<u64>,
}

impl AppendedFile {
    pub fn open(path: &Path, policy: Arc<Policy>) -> io::Result<Self> {
        Ok(Self { file: create(path, &policy)?, path: path.to_owned(), policy, whole_length: None })
    }

    fn append(&mut self, buffers: &[&[u8]]) -> io::Result<()> {
        let held = self.file.metadata()?;
        if !held.is_file() {
            return buffers.iter().try_for_each(|buffer| self.file.write_all(buffer));
        }
        let is_rotated = !fs::metadata(&self.path)
            .is_ok_and(|named| (named.dev(), named.ino()) == (held.dev(), held.ino()));
        if is_rotated {
            (self.file, self.whole_length) = (create(&self.path, &self.policy)?, None);
        }
        self.file.lock()?;
        let written = self.append_locked(buffers);
        self.file.unlock().and(written)
    }

    fn append_locked(&mut self, buffers: &[&[u8]]) -> io::Result<()> {
        let mut length = self.file.metadata()?.len();
        if self.whole_length != Some(length) {
            length = self.mend_last_line(length)?;
        }
        let written = buffers.iter().try_for_each(|buffer| self.file.write_all(buffer));
        if let Err(error) = written.and_then(|()| self.file.sync_data()) {
            // So that the next attempt repeats nothing. Should this fail too, that attempt mends the end.
            let _ = self.file.set_len(length);
            return Err(error);
        }
        self.whole_length = Some(length + buffers.iter().map(|buffer| buffer.len() as u64).sum::<u64>());
        Ok(())
    }

    /// A torn record was never confirmed, so it is cut off and comes again whole. Anything else
    /// that lacks a line feed may be somebody's data, and gets one.
    fn mend_last_line(&mut self, length: u64) -> io::Result<u64> {
        let start = self.last_line_start(length)?;
        if start == length {
            return Ok(length);
        }
        let mut tail = vec![0; (length - start) as usize];
        self.file.read_exact_at(&mut tail, start)?;
        let ends_early = |json: &[u8]| {
            serde_json::from_slice::<serde::de::IgnoredAny>(json).is_err_and(|error| error.is_eof())
        };
        // A number that is cut after its sign, point or `e` reads as invalid until it gets a digit.
        if tail.ends_with(&[0]) || ends_early(&tail) || ends_early(&[&tail, b"0".as_slice()].concat()) {
            tracing::warn!(path = %self.path.display(), bytes = tail.len(), "removing a torn last line");
            self.file.set_len(start).map(|()| start)
        } else {
            self.file.write_all(b"\n").map(|()| length + 1)
        }
    }

    fn last_line_start(&self, mut end: u64) -> io::Result<u64> {
        while end > 0 {
            let start = end.saturating_sub(SCAN_BYTES);
            let mut block = vec![0; (end - start) as usize];
            self.file.read_exact_at(&mut block, start)?;
            if let Some(at) = memchr::memrchr(b'\n', &block) {
                return Ok(start + at as u64 + 1);
            }
            end = start;
        }
        Ok(0)
    }
}

/// Opens its file on the first write, and after a failure to.
pub(super) struct LazyFile {
    path: PathBuf,
    policy: Arc<Policy>,
    opened: Option<AppendedFile>,
}

impl LazyFile {
    pub fn new(path: &Path, policy: Arc<Policy>) -> Self {
        Self { path: path.to_owned(), policy, opened: None }
    }
}

impl super::Target for LazyFile {
    fn write(&mut self, buffers: &[&[u8]]) -> Result<(), Error> {
        let mut write = || match &mut self.opened {
            Some(file) => file.append(buffers),
            None => self.opened.insert(AppendedFile::open(&self.path, self.policy.clone())?).append(buffers),
        };
        write().map_err(|error| Error::Retry(Cause::of(error)).context(self.path.display()))
    }
}

fn create(path: &Path, policy: &Policy) -> io::Result<File> {
    // A link may have appeared since the configuration was checked.
    if !policy.may_write(path) {
        return Err(io::Error::new(
            io::ErrorKind::PermissionDenied,
            "refused by policy: it is outside write_dirs",
        ));
    }
    let path = std::path::absolute(path)?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let is_new = !path.exists();
    // Reading a pipe would make this process its reader, and what nobody else took would count as delivered.
    let file = File::options().read(is_new || path.is_file()).append(true).create(true).open(&path)?;
    if is_new {
        File::open(folder)?.sync_all()?;
    }
    Ok(file)
}

#[cfg(test)]
mod tests {
    use super::super::Target;
    use super::*;

    fn after_appending_to(content: &[u8]) -> Vec<u8> {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        fs::write(&path, content).unwrap();
        LazyFile::new(&path, Arc::new(Policy::trusted())).write(&[b"{}\n"]).unwrap();
        fs::read(path).unwrap()
    }

    #[test]
    fn a_record_torn_at_any_byte_is_removed() {
        let record = r#"{"a":[1.5e-3,true,null,-2],"b":"é\u00e9\n"}"#.as_bytes();
        for cut in 0..record.len() {
            assert_eq!(
                after_appending_to(&[b"[0]\n", &record[..cut]].concat()),
                b"[0]\n{}\n",
                "cut at {cut}"
            );
        }
    }

    #[test]
    fn a_last_line_that_only_lacks_its_line_feed_is_kept() {
        assert_eq!(after_appending_to(b"{\"a\":1}"), b"{\"a\":1}\n{}\n");
        assert_eq!(after_appending_to(b"some notes"), b"some notes\n{}\n");
    }

    #[test]
    fn follows_the_path_when_the_file_is_rotated() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("out.jsonl");
        let mut file = LazyFile::new(&path, Arc::new(Policy::trusted()));
        file.write(&[b"1\n"]).unwrap();
        fs::rename(&path, folder.path().join("old.jsonl")).unwrap();
        file.write(&[b"2\n"]).unwrap();
        assert_eq!(fs::read(path).unwrap(), b"2\n");
    }
}
