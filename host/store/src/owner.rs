//! Whose state a folder holds: the configuration, and the record of it in the folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{Scope, format};

/// What tells one configuration from another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigId {
    /// Its path, as it was given.
    File(PathBuf),
    /// A name that its host chose.
    Named(String),
}

/// A configuration that keeps state.
#[derive(Clone, Debug)]
pub struct Owner {
    /// Which configuration it is.
    pub config: ConfigId,
    /// Whether a caller reads a `consume` function itself, and not through a pipeline.
    pub is_function: bool,
    /// All of its pipelines, or with `is_function` all of its functions.
    pub readers: Vec<String>,
    /// The settings of the destinations that this one delivers to.
    pub destinations: serde_json::Value,
}

/// What a set's `owner.json` holds. Paths are relative to the state folder's parent where they can be, so that
/// moving both keeps the checkpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Record {
    /// The configuration's name, or its path with the links to folders followed. The file itself may be a link
    /// whose target changes, as in a Kubernetes ConfigMap.
    pub config: String,
    pub is_file: bool,
    /// Its path through a link to a folder, if it was given so. The set belongs to the file that this leads to.
    pub link: Option<String>,
    pub is_function: bool,
    pub pipeline: String,
    pub host: String,
    pub hub: String,
    pub group: String,
    /// Their fingerprint tells a file that has moved from a trial copy that was deleted.
    pub destinations: String,
}

impl Record {
    pub fn new(state_dir: &Path, owner: &Owner, scope: &Scope) -> Self {
        let (config, link) = match &owner.config {
            ConfigId::File(path) => (identify(path, state_dir), link(path, state_dir)),
            ConfigId::Named(name) => (name.clone(), None),
        };
        Self {
            config,
            is_file: matches!(owner.config, ConfigId::File(_)),
            link,
            is_function: owner.is_function,
            pipeline: scope.pipeline.clone(),
            host: scope.host.to_lowercase(),
            hub: scope.hub.to_lowercase(),
            group: scope.group.to_lowercase(),
            destinations: format::fingerprint(&owner.destinations),
        }
    }

    /// The name of a new set's folder.
    pub fn folder_name(&self) -> String {
        let config = format!("{}{}", self.config, if self.is_function { "#function" } else { "" });
        let fingerprint =
            format::fingerprint(&json!([config, self.pipeline, self.host, self.hub, self.group]));
        format!("{}-{fingerprint}", label(&self.pipeline))
    }

    /// Whether both read the same hub and group in the same way.
    pub fn reads_like(&self, other: &Self) -> bool {
        (self.is_function, &self.host, &self.hub, &self.group)
            == (other.is_function, &other.host, &other.hub, &other.group)
    }

    /// The configuration that it belongs to now, or `None` if that file is gone.
    pub fn present_config(&self, state_dir: &Path) -> Option<String> {
        if !self.is_file {
            return Some(self.config.clone());
        }
        let base = real_parent(state_dir)?;
        // A file that cannot be looked at may well be there.
        let mut paths = self.link.iter().chain([&self.config]).map(|path| base.join(path));
        paths.find(|path| path.try_exists().unwrap_or(true)).map(|path| identify(&path, state_dir))
    }
}

/// The part of a pipeline's name that its folder's name shows.
pub(crate) fn label(pipeline: &str) -> String {
    pipeline.chars().filter(char::is_ascii_alphanumeric).take(40).collect()
}

/// The other configurations that could share a state folder with `path`: those beside it or the state folder,
/// and, unless it is reached through a link, those of its name in the neighbouring folders.
pub(crate) fn neighbours(path: &Path, state_dir: &Path) -> Vec<String> {
    let entries = |folder: Option<PathBuf>| {
        folder
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
    };
    let mut files: Vec<_> = entries(real_parent(path)).chain(entries(real_parent(state_dir))).collect();
    if link(path, state_dir).is_none() {
        let above = real_parent(path).and_then(|folder| real_parent(&folder));
        files.extend(entries(above).filter_map(|folder| Some(folder.join(path.file_name()?))));
    }
    files.iter().filter(|file| file.is_file()).map(|file| identify(file, state_dir)).collect()
}

fn identify(config: &Path, state_dir: &Path) -> String {
    let file = real_parent(config)
        .zip(config.file_name())
        .map_or(config.to_owned(), |(folder, name)| folder.join(name));
    relative(&file, real_parent(state_dir))
}

/// `config`, if a link to a folder leads to it and the state folder stays put when that link changes.
fn link(config: &Path, state_dir: &Path) -> Option<String> {
    let (config, state) = (as_typed(config)?, as_typed(state_dir)?);
    let is_own_link = |folder: &Path| folder.is_symlink() && !state.starts_with(folder);
    config.ancestors().skip(1).any(is_own_link).then(|| relative(&config, state.parent().map(Path::to_owned)))
}

/// The absolute path with no link followed, not even one that led to the working folder.
fn as_typed(path: &Path) -> Option<PathBuf> {
    std::path::absolute(way_to_working_folder().unwrap_or_default().join(path)).ok()
}

/// A shell says how it came there. A supervisor does not, so the one link to it from just above counts.
fn way_to_working_folder() -> Option<PathBuf> {
    let real = std::env::current_dir().ok()?;
    let leads_there = |path: &PathBuf| path.canonicalize().is_ok_and(|path| path == real);
    std::env::var_os("PWD").map(PathBuf::from).filter(leads_there).or_else(|| {
        let entries =
            real.ancestors().skip(1).take(2).filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
        let links = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink()));
        let mut links = links.map(|entry| entry.path()).filter(leads_there);
        links.next().filter(|_| links.next().is_none())
    })
}

fn relative(path: &Path, base: Option<PathBuf>) -> String {
    base.and_then(|base| path.strip_prefix(base).ok()).unwrap_or(path).display().to_string()
}

fn real_parent(path: &Path) -> Option<PathBuf> {
    let parent = std::path::absolute(path).ok()?.parent()?.to_owned();
    Some(parent.canonicalize().unwrap_or(parent))
}
