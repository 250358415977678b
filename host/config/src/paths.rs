//! Where a path really leads.

use std::path::{Component, Path, PathBuf};

/// The absolute path with every link and `..` followed. The end of it need not exist yet.
/// `None` where that cannot be known: a link that dangles, or `..` below a folder that is missing.
pub(crate) fn resolve(path: &Path) -> Option<PathBuf> {
    let path = std::path::absolute(path).ok()?;
    let existing = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let missing = path.strip_prefix(existing).ok()?;
    let is_plain = missing.components().all(|component| matches!(component, Component::Normal(_)));
    Some(existing.canonicalize().ok()?.components().chain(missing.components()).collect())
        .filter(|_| is_plain)
}

pub(crate) fn is_inside(path: &Path, folders: &[PathBuf]) -> bool {
    resolve(path).is_some_and(|path| {
        folders.iter().filter_map(|folder| resolve(folder)).any(|folder| path.starts_with(folder))
    })
}
