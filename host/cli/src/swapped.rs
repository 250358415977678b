//! Keeps a swapped component in the state folder, so that a restart runs it again.

use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use hubcap_host::{Component, Config, Connector, Host};
use serde::{Deserialize, Serialize};

use crate::args::Global;
use crate::failure::{Failure, Outcome};

const FORMAT_VERSION: u32 = 1;
const RECORD: &str = "swap.json";

/// Each component is a digest, or `None` for the one that `run` starts with, so that an upgrade of that is followed.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    version: u32,
    /// The `--component` that the swap replaced. Starting with another one overrides the swap.
    replaced: Option<String>,
    current: Option<String>,
    previous: Option<String>,
}

pub struct Swapped {
    folder: PathBuf,
    base: Component,
    named_base: Option<String>,
    saving: parking_lot::Mutex<()>,
}

impl Swapped {
    /// Loads `config` on the component that was last swapped in, with the one before it ready for a rollback.
    pub async fn load(global: &Global, config: Config, wants_rollback: bool) -> Outcome<(Connector, Self)> {
        let host = Host::new()?;
        let base = global.base_component(&host).await?;
        let named_base = global.component.as_ref().map(|_| base.info().digest.clone());
        let this = Self {
            folder: global.state_dir().join("components"),
            base,
            named_base,
            saving: Default::default(),
        };
        let record = this.read()?;
        let record = if this.named_base.is_none() || this.named_base == record.replaced {
            record
        } else {
            Record::default()
        };
        let current = this.component(&host, record.current.as_deref()).await?;
        if wants_rollback && record.current != record.previous {
            let resume = async {
                let previous = this.component(&host, record.previous.as_deref()).await?;
                let connector = global.builder(&host, config.clone(), previous)?.load().await?;
                connector.force(connector.prepare(Some(current.clone()), None).await?);
                Outcome::Ok(connector)
            };
            match resume.await {
                Ok(connector) => return Ok((connector, this)),
                Err(error) => {
                    tracing::debug!(%error, "the version before the last swap cannot be kept for a rollback")
                }
            }
        }
        Ok((global.builder(&host, config, current)?.load().await?, this))
    }

    /// Records what `connector` runs now.
    pub fn save(&self, connector: &Connector) -> io::Result<()> {
        let _saving = self.saving.lock();
        let (current, previous) = connector.components();
        // After a rollback there is nothing before the current one.
        let previous = previous.unwrap_or_else(|| current.clone());
        let is_base = |component: &Component| component.info().digest == self.base.info().digest;
        if is_base(&current) && is_base(&previous) && !self.folder.join(RECORD).exists() {
            return Ok(());
        }
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let keep = |component: &Component| {
            let digest = &component.info().digest;
            if !is_base(component) && !self.file(digest).exists() {
                replace(&self.file(digest), component.bytes())?;
            }
            io::Result::Ok((!is_base(component)).then(|| digest.clone()))
        };
        let (current, previous) = (keep(&current)?, keep(&previous)?);
        let record = Record { version: FORMAT_VERSION, replaced: self.named_base.clone(), current, previous };
        replace(&self.folder.join(RECORD), &serde_json::to_vec(&record)?)?;
        let kept: Vec<PathBuf> =
            record.current.iter().chain(&record.previous).map(|digest| self.file(digest)).collect();
        for path in std::fs::read_dir(&self.folder)?.flatten().map(|entry| entry.path()) {
            if path.extension().is_some_and(|extension| extension == "wasm") && !kept.contains(&path) {
                let _ = std::fs::remove_file(path);
            }
        }
        Ok(())
    }

    fn read(&self) -> Outcome<Record> {
        let path = self.folder.join(RECORD);
        let bytes = match std::fs::read(&path) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(Record::default());
            }
            read => read.map_err(|error| self.unusable(&error))?,
        };
        match serde_json::from_slice::<Record>(&bytes).map_err(|error| self.unusable(&error))? {
            record if record.version == FORMAT_VERSION => Ok(record),
            record => {
                Err(self.unusable(&format!("format version {} is from a newer Hubcap", record.version)))
            }
        }
    }

    async fn component(&self, host: &Host, digest: Option<&str>) -> Outcome<Component> {
        let Some(digest) = digest else { return Ok(self.base.clone()) };
        let component = host.compile_file(self.file(digest)).await.map_err(|error| self.unusable(&error))?;
        if component.info().digest == digest {
            Ok(component)
        } else {
            Err(self.unusable(&"its content has changed"))
        }
    }

    fn file(&self, digest: &str) -> PathBuf {
        self.folder.join(format!("{digest}.wasm"))
    }

    fn unusable(&self, cause: &dyn std::fmt::Display) -> Failure {
        let folder = self.folder.display();
        Failure::Running(format!(
            "the swapped component cannot be loaded: {cause}; remove {folder} to run without it"
        ))
    }
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    std::fs::File::open(folder)?.sync_all()
}
