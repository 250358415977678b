//! Standard output.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::Arc;

use hubcap_error::{Cause, Error};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio_util::sync::CancellationToken;

use super::{Lines, Target};

/// A pipe that has any room takes this much whole, without blocking.
const ATOMIC_WRITE_BYTES: usize = 4096;

/// The one writer of standard output. Clones share it.
#[derive(Clone, Default)]
pub struct Stdout {
    /// Cancelled when its reader goes away.
    pub closed: CancellationToken,
    lines: Arc<Mutex<Option<Lines>>>,
}

impl Stdout {
    /// Starts its thread on first use.
    pub fn lines(&self) -> Result<Lines, Error> {
        let mut lines = self.lines.lock();
        if let Some(lines) = &*lines {
            return Ok(lines.clone());
        }
        // Records come as whole lines, so the standard library's line buffer would only be in the way.
        let file = Arc::new(File::from(io::stdout().as_fd().try_clone_to_owned().map_err(Error::refused)?));
        let started = Lines::start(
            Blocking { file: file.clone(), closed: self.closed.clone(), is_torn: false },
            |_| (),
        )?;
        // A disk can block however ready it says that it is.
        let is_stream = file.metadata().is_ok_and(|metadata| !metadata.is_file());
        Ok(lines.insert(Lines { direct: is_stream.then_some(file), ..started }).clone())
    }
}

/// Waking the thread costs more than a lone event does, so what cannot block is written at once. Says whether it was.
pub(super) fn write_at_once(mut file: &File, bytes: &[u8]) -> bool {
    // Other processes share the stream's flags, so it is never made non-blocking.
    let is_ready = |file| poll(&mut [PollFd::new(file, PollFlags::OUT)], Some(&Timespec::default())) == Ok(1);
    bytes.len() <= ATOMIC_WRITE_BYTES && is_ready(file) && file.write_all(bytes).is_ok()
}

struct Blocking {
    file: Arc<File>,
    closed: CancellationToken,
    /// Whether a failure left part of a line behind.
    is_torn: bool,
}

impl Blocking {
    /// Waits for room even if another process has made the stream non-blocking.
    fn write_all(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match (&*self.file).write(bytes) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(count) => {
                    let (written, rest) = bytes.split_at(count);
                    (self.is_torn, bytes) = (!written.ends_with(b"\n"), rest);
                }
                Err(error)
                    if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) =>
                {
                    let _ = poll(&mut [PollFd::new(&*self.file, PollFlags::OUT)], None);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl Target for Blocking {
    fn write(&mut self, buffers: &[&[u8]]) -> Result<(), Error> {
        let line_end = self.is_torn.then_some(&b"\n"[..]);
        line_end.iter().chain(buffers).try_for_each(|buffer| self.write_all(buffer)).map_err(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                self.closed.cancel();
                return Error::Retry(Cause::of(error));
            }
            Error::Refused(Cause::of(error))
        })
    }
}
