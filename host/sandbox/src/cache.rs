//! Keeps compiled components on disk, in a form that is mapped straight into memory.
//!
//! Wasmtime's own cache unpacks a copy at each start, which is most of a short command's time and memory.

use std::fs::{self, DirBuilder};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use wasmtime::Engine;
use wasmtime::component::Component;

const KEPT_COMPONENTS: usize = 32;

pub(crate) struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// `None` unless there is a cache folder that only this user can write, since it holds machine code.
    pub fn open() -> Option<Self> {
        let variable = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let folder = variable("XDG_CACHE_HOME")
            .or_else(|| Some(variable("HOME")?.join(".cache")))?
            .join("hubcap/compiled");
        DirBuilder::new().recursive(true).mode(0o700).create(&folder).ok()?;
        is_private(&folder).then_some(Self { folder })
    }

    pub fn load(&self, engine: &Engine, digest: &str) -> Option<Component> {
        let path = Some(self.path(engine, digest)).filter(|path| is_private(path))?;
        // SAFETY: only this user can have written the file. `store` syncs it before it gets its
        // name and never changes it afterwards, and wasmtime refuses one from another engine.
        #[allow(unsafe_code)]
        unsafe { Component::deserialize_file(engine, path) }.ok()
    }

    pub fn store(&self, engine: &Engine, digest: &str, compiled: &[u8]) -> io::Result<()> {
        hubcap_store::write_atomically(&self.path(engine, digest), compiled)?;
        let dated = |entry: fs::DirEntry| Some((entry.metadata().ok()?.modified().ok()?, entry.path()));
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(dated).collect();
        files.sort();
        files.iter().rev().skip(KEPT_COMPONENTS).try_for_each(|(_, path)| fs::remove_file(path))
    }

    fn path(&self, engine: &Engine, digest: &str) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        self.folder.join(format!("{digest}-{:016x}.cwasm", hasher.finish()))
    }
}

fn is_private(path: &Path) -> bool {
    let me = rustix::process::geteuid().as_raw();
    fs::symlink_metadata(path).is_ok_and(|found| found.uid() == me && found.mode() & 0o022 == 0)
}
