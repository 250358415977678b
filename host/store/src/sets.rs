//! The sets of checkpoints and dead letters in a state folder, and which of them is a pipeline's.
//!
//! A set is a folder with a record of its owner. The first release wrote no record, and only the fingerprint
//! in such a folder's name says whose it was.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use hubcap_settings::DEFAULT_GROUP;

use crate::file::Files;
use crate::folder::{Folder, off_runtime};
use crate::letters::{self, Backend};
use crate::local::{Ledger, LocalStore};
use crate::owner::{self, Record, label};
use crate::{Access, Checkpoint, ConfigId, Error, Owner, Scope, Store, format};

const RECORD: &str = "owner.json";

/// One pipeline's folder of checkpoints and dead letters. It need not exist yet.
#[derive(Clone, Debug)]
pub struct Set {
    pub(crate) folder: Folder,
    /// Who is taking it. `None` leaves its record as it is.
    owner: Option<Record>,
}

impl Set {
    /// For a store that has no use for one.
    pub fn nowhere() -> Self {
        Self { folder: Folder::at(PathBuf::new()), owner: None }
    }

    /// Opens it as a file store. With [`Access::Exclusive`], it is recorded as its pipeline's.
    pub async fn open(self, access: Access) -> Result<Arc<dyn Store>, Error> {
        let files = self.folder.blocking(move |folder| Files::open(folder, access)).await?;
        if access == Access::Exclusive {
            self.record_owner().await?;
        }
        Ok(Arc::new(LocalStore::new(files, self)))
    }

    /// Deletes it.
    pub async fn remove(&self) -> Result<(), Error> {
        self.folder.blocking(|folder| folder.remove_all()).await
    }

    /// Where a person would find it.
    pub fn place(&self) -> String {
        self.folder.place("")
    }

    pub(crate) async fn record_owner(&self) -> Result<(), Error> {
        let Some(owner) = &self.owner else { return Ok(()) };
        let record = format::encode(owner)?;
        if self.folder.get(RECORD).await?.as_ref() == Some(&record) {
            return Ok(());
        }
        self.folder.set(RECORD, Some(record)).await
    }
}

/// A set for the same hub and group that no pipeline has any more.
#[derive(Clone, Debug)]
pub struct Unclaimed {
    /// The set.
    pub set: Set,
    /// Its folder's name.
    pub name: String,
    /// The pipeline that wrote it. Without a record, only that name's letters and digits are known.
    pub pipeline: String,
    /// Its checkpoints.
    pub checkpoints: BTreeMap<String, Checkpoint>,
    /// Whether it holds any.
    pub has_dead_letters: bool,
}

impl Unclaimed {
    /// Whether `name` is that of its pipeline or its folder.
    pub fn is_called(&self, name: &str) -> bool {
        name == self.name || name == self.pipeline || label(name) == self.pipeline
    }
}

/// What a state folder holds, as one pipeline sees it.
#[derive(Debug)]
pub struct Sets {
    root: PathBuf,
    wanted: Record,
    /// The pipeline's own, if it is known without the hub.
    own: Option<Found>,
    /// Those that are, or without a record may be, for its hub and group, and that nobody else has.
    strays: Vec<Found>,
    has_unique_label: bool,
}

#[derive(Debug)]
struct Found {
    name: String,
    record: Option<Record>,
    /// Its configuration file is gone, or it has no record. So that file may have become the pipeline's.
    may_have_moved: bool,
    checkpoints: BTreeMap<String, Checkpoint>,
    /// For each group of dead letters, when its hub was created.
    letters: Vec<Option<i64>>,
}

impl Found {
    fn pipeline(&self) -> &str {
        match &self.record {
            Some(record) => &record.pipeline,
            None => self.name.split('-').next().unwrap_or_default(),
        }
    }

    fn link(&self) -> Option<&String> {
        self.record.as_ref()?.link.as_ref()
    }

    fn is_of_hub(&self, created_at: Option<i64>) -> bool {
        let mut times =
            self.checkpoints.values().map(|checkpoint| checkpoint.hub_created_at).chain(self.letters.clone());
        self.record.is_some() || created_at.is_some() && times.any(|time| time == created_at)
    }
}

impl Sets {
    /// Looks through `state_dir`, and changes nothing.
    pub async fn read(state_dir: &Path, owner: &Owner, scope: &Scope) -> Result<Self, Error> {
        let (state_dir, owner, scope) = (state_dir.to_owned(), owner.clone(), scope.clone());
        off_runtime(move || {
            Survey { wanted: Record::new(&state_dir, &owner, &scope), state_dir, owner }.run()
        })
        .await
    }

    /// Whether [`own`](Self::own) depends on when the hub was created.
    pub fn needs_hub(&self) -> bool {
        self.sure_own().is_none() && self.namesakes().any(|found| found.record.is_none())
    }

    /// The pipeline's set: the one that it has, or the one that it had before its file moved, or else a new one.
    pub fn own(&self, hub_created_at: Option<i64>) -> Set {
        let name =
            self.find_own(hub_created_at).map_or_else(|| self.unused_name(), |found| found.name.clone());
        let mut owner = self.wanted.clone();
        // One run by the file's real path must not untie the set from its link.
        owner.link = owner.link.or_else(|| self.own.as_ref()?.link().cloned());
        Set { folder: Folder::at(self.root.join(name)), owner: Some(owner) }
    }

    /// The sets that nobody has. `with_own` adds the pipeline's, for when it has gone over to the blob store.
    pub fn unclaimed(&self, hub_created_at: Option<i64>, with_own: bool) -> Vec<Unclaimed> {
        let own = self.find_own(hub_created_at).filter(|_| !with_own).map(|found| &found.name);
        let all = self.own.iter().chain(self.strays.iter().filter(|found| found.is_of_hub(hub_created_at)));
        all.filter(|found| {
            Some(&found.name) != own && !(found.checkpoints.is_empty() && found.letters.is_empty())
        })
        .map(|found| Unclaimed {
            set: Set { folder: Folder::at(self.root.join(&found.name)), owner: None },
            name: found.name.clone(),
            pipeline: found.pipeline().to_owned(),
            checkpoints: found.checkpoints.clone(),
            has_dead_letters: !found.letters.is_empty(),
        })
        .collect()
    }

    fn namesakes(&self) -> impl Iterator<Item = &Found> {
        self.strays.iter().filter(|found| {
            let is_namesake = match &found.record {
                Some(record) => {
                    (&record.pipeline, &record.destinations)
                        == (&self.wanted.pipeline, &self.wanted.destinations)
                }
                None => self.has_unique_label && found.pipeline() == label(&self.wanted.pipeline),
            };
            self.wanted.is_file && found.may_have_moved && is_namesake
        })
    }

    /// Of several that could have been the pipeline's, none is taken, since the wrong one would skip events.
    fn find_own(&self, hub_created_at: Option<i64>) -> Option<&Found> {
        let mut moved = self.namesakes().filter(|found| found.is_of_hub(hub_created_at));
        self.sure_own().or_else(|| {
            let mut candidates = self.own.iter().chain(&mut moved);
            candidates.next().filter(|_| candidates.next().is_none())
        })
    }

    /// A set that was not made through this link may be a trial's, made before the link was pointed at its file.
    fn sure_own(&self) -> Option<&Found> {
        self.own.as_ref().filter(|own| self.wanted.link.is_none() || own.link() == self.wanted.link.as_ref())
    }

    /// The usual name is taken if its set has followed a link to another file.
    fn unused_name(&self) -> String {
        let usual = self.wanted.folder_name();
        let mut names = std::iter::once(usual.clone()).chain((2..).map(|number| format!("{usual}-{number}")));
        let is_free = |name: &String| match read_record(&Folder::at(self.root.join(name))) {
            Ok(Some(record)) => record == self.wanted,
            _ => true,
        };
        names.find(is_free).unwrap_or(usual)
    }
}

fn read_record(folder: &Folder) -> Result<Option<Record>, Error> {
    folder.read(RECORD)?.map(|bytes| format::decode(&bytes, &folder.place(RECORD))).transpose()
}

struct Survey {
    state_dir: PathBuf,
    owner: Owner,
    wanted: Record,
}

impl Survey {
    fn run(self) -> Result<Sets, Error> {
        let (root, usual) = (self.state_dir.join("checkpoints"), self.wanted.folder_name());
        let (mut owned, mut strays, mut neighbours) = (Vec::new(), Vec::new(), None);
        let mut damage = None;
        let names = if root.is_dir() { Folder::at(root.clone()).names()? } else { Vec::new() };
        for name in names.into_iter().filter(|name| root.join(name).is_dir()) {
            let folder = Folder::at(root.join(&name));
            // Another pipeline's damage is no reason to stop, so that set counts as having no record.
            let record =
                read_record(&folder).or_else(|error| if name == usual { Err(error) } else { Ok(None) })?;
            if record.as_ref().is_some_and(|record| !record.reads_like(&self.wanted)) {
                continue;
            }
            let config = record.as_ref().and_then(|record| record.present_config(&self.state_dir));
            let mut found = Found {
                name,
                record,
                may_have_moved: config.is_none(),
                checkpoints: BTreeMap::new(),
                letters: Vec::new(),
            };
            let is_ours = config.as_ref() == Some(&self.wanted.config);
            let (is_own, is_stray) = match &found.record {
                Some(record) if record.pipeline == self.wanted.pipeline => {
                    // A set under the usual name that followed no link was taken for a moved file's.
                    let was_taken = found.name == usual && record.link.is_none();
                    (is_ours, config.is_none() || record.config == self.wanted.config || was_taken)
                }
                Some(record) => {
                    (false, (is_ours || config.is_none()) && !self.owner.readers.contains(&record.pipeline))
                }
                None if found.name == usual => (true, false),
                None => {
                    (false, !self.is_claimed(&found, neighbours.get_or_insert_with(|| self.neighbours())))
                }
            };
            let files = Files::open(folder.clone(), Access::Inspect)?;
            if is_own || is_stray && !files.is_locked().unwrap_or(true) {
                match files.read_all() {
                    Ok(checkpoints) => found.checkpoints = checkpoints,
                    Err(error) if found.record.is_some() => damage = Some(error),
                    Err(_) => {}
                }
                found.letters =
                    letters::hub_creation_times(&folder.dead_letters().names().unwrap_or_default());
                if is_own { owned.push(found) } else { strays.push(found) }
            }
        }
        // A first start cannot know what it would skip. A pipeline's own damage is reported by its store.
        if let Some(error) = damage.filter(|_| owned.is_empty()) {
            return Err(error);
        }
        // A link can lead to a file that has a set of its own. Each way to the file keeps the set that it had.
        owned.sort_by_key(|found| (found.link() == self.wanted.link.as_ref(), found.name.clone()));
        let alike = self.owner.readers.iter().filter(|name| label(name) == label(&self.wanted.pipeline));
        Ok(Sets { root, own: owned.pop(), strays, has_unique_label: alike.count() <= 1, wanted: self.wanted })
    }

    fn neighbours(&self) -> Vec<String> {
        match &self.owner.config {
            ConfigId::File(path) => owner::neighbours(path, &self.state_dir),
            ConfigId::Named(name) => vec![name.clone()],
        }
    }

    /// Whether a set with no record is another pipeline's, or is for another configuration or group.
    fn is_claimed(&self, found: &Found, configs: &[String]) -> bool {
        let is_namesake = found.pipeline() == label(&self.wanted.pipeline);
        if !is_namesake && self.owner.readers.iter().any(|name| label(name) == found.pipeline()) {
            return true;
        }
        let pipeline = if is_namesake { &self.wanted.pipeline } else { found.pipeline() };
        let mut others = Vec::new();
        for config in configs {
            for group in [self.wanted.group.clone(), DEFAULT_GROUP.to_lowercase()] {
                for is_function in [false, true] {
                    let (config, pipeline, group) = (config.clone(), pipeline.to_owned(), group.clone());
                    others.push(Record { config, pipeline, group, is_function, ..self.wanted.clone() });
                }
            }
        }
        others.retain(|other| other.config != self.wanted.config || !other.reads_like(&self.wanted));
        others.iter().any(|other| other.folder_name() == found.name)
    }
}
