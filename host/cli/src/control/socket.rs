//! The listening side of the control socket. Several processes may share a state folder, so each has its own.

use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio_util::task::AbortOnDropHandle;

use super::{Running, api};

const LONGEST_ADDRESS: usize = 100;

/// Serves until it is dropped.
pub struct Socket {
    path: PathBuf,
    _server: AbortOnDropHandle<io::Result<()>>,
}

impl Socket {
    pub fn serve(running: &Arc<Running>) -> io::Result<Self> {
        let folder = running.runner.connector().state_dir();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        for stale in sockets_in(folder).filter(|path| is_abandoned(path)) {
            let _ = fs::remove_file(stale);
        }
        // It is made in a private folder and then moved, so that nobody else can ever open it.
        let private =
            tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o700)).tempdir_in(folder)?;
        let unnamed = private.path().join("s");
        let listener = tokio::net::UnixListener::bind(&Address::of(&unnamed)?.path)?;
        fs::set_permissions(&unnamed, fs::Permissions::from_mode(0o600))?;
        // Containers that share a volume all have the same process id.
        let path =
            folder.join(format!("control{}.sock", private.path().file_name().unwrap_or_default().display()));
        fs::rename(&unnamed, &path)?;
        let router = api::owner_routes().with_state(running.clone());
        Ok(Self {
            path,
            _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())),
        })
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(super) fn sockets_in(folder: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.extension().is_some_and(|extension| extension == "sock"))
}

/// Whether the process that made it was killed.
pub(super) fn is_abandoned(path: &Path) -> bool {
    let connected =
        Address::of(path).and_then(|address| std::os::unix::net::UnixStream::connect(&address.path));
    connected.is_err_and(|error| {
        matches!(error.kind(), io::ErrorKind::ConnectionRefused | io::ErrorKind::NotFound)
    })
}

/// A name for a socket that fits the kernel's limit, however deep its folder is.
pub(super) struct Address {
    pub path: PathBuf,
    _folder: Option<File>,
}

impl Address {
    pub fn of(path: &Path) -> io::Result<Self> {
        let too_long =
            path.parent().zip(path.file_name()).filter(|_| path.as_os_str().len() > LONGEST_ADDRESS);
        let Some((folder, name)) = too_long else { return Ok(Self { path: path.to_owned(), _folder: None }) };
        let folder = File::open(folder)?;
        Ok(Self {
            path: Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name),
            _folder: Some(folder),
        })
    }
}
