//! Configurations against policies. Nothing here opens a socket.
#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

mod damage;
mod grants;
mod paths;
mod rows;
mod rules;

use std::path::PathBuf;

use hubcap_config::{Config, Policy, Problem};
use tempfile::TempDir;

const HUB: &str =
    "Endpoint=sb://plant.test/;SharedAccessKeyName=app;SharedAccessKey=a2V5;EntityPath=readings";

/// A folder that holds a configuration and a policy. `ROOT` in either stands for its path.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn expand(&self, text: &str) -> String {
        text.replace("ROOT/", self.path("").to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        std::fs::write(self.path(name), self.expand(text)).unwrap();
        self.path(name)
    }

    fn refusals(&self, config: &str, policy: &str) -> Vec<Problem> {
        let config = Config::from_file(self.write("hubcap.toml", config)).unwrap();
        let policy = Policy::from_file(self.write("policy.toml", policy)).unwrap();
        config.refusals(&config.settings().unwrap(), &policy)
    }
}
