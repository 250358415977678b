//! Keeps a swapped component in the state folder, so that a restart runs it again.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use hubcap_host::store::write_atomically;
use hubcap_host::{Component, Config, Connector, Host};
use serde::{Deserialize, Serialize};

use crate::args::Global;
use crate::failure::{Failure, Outcome};
use crate::session::BUILTIN;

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
    /// Loads `config` on the component that was last swapped in, and for `run` with the one before it ready for a rollback.
    pub async fn load(global: &Global, config: Config, is_run: bool) -> Outcome<(Connector, Self)> {
        let host = Host::new()?;
        let base = global.base_component(&host).await?;
        let is_builtin = global.component.as_ref().is_some_and(|name| name == BUILTIN);
        let named_base =
            global.component.as_ref().filter(|_| !is_builtin).map(|_| base.info().digest.clone());
        let this = Self {
            folder: global.state_dir().join("components"),
            base,
            named_base,
            saving: Default::default(),
        };
        let record = if is_builtin { Record::default() } else { this.read()? };
        let is_overridden = this.named_base.is_some() && this.named_base != record.replaced;
        let record = if is_overridden { Record::default() } else { record };
        let mut builder =
            global.builder(&host, config, this.component(&host, record.current.as_deref()).await?)?;
        if is_run && record.current != record.previous {
            match this.component(&host, record.previous.as_deref()).await {
                Ok(previous) => builder = builder.swapped_out(previous),
                Err(error) => {
                    tracing::debug!(%error, "the version before the last swap cannot be kept for a rollback")
                }
            }
        }
        let connector = builder.load().await?;
        if is_run && is_builtin {
            this.save(&connector)?;
        }
        Ok((connector, this))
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
                write_atomically(&self.file(digest), component.bytes())?;
            }
            io::Result::Ok((!is_base(component)).then(|| digest.clone()))
        };
        let (current, previous) = (keep(&current)?, keep(&previous)?);
        let record = Record { version: FORMAT_VERSION, replaced: self.named_base.clone(), current, previous };
        write_atomically(&self.folder.join(RECORD), &serde_json::to_vec(&record)?)?;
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
            "the swapped component cannot be loaded: {cause}; to remove the swap that {folder} keeps, start once with `--component builtin`"
        ))
    }
}
