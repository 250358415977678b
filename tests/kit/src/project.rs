//! A user's folder, and the `hubcap` command run inside it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::process::parse_json;
use crate::{Output, Process, closed_port, peers};

/// A temporary folder in which `hubcap` runs with a clean environment.
///
/// Nothing in that environment can sign in to Azure: managed identity points at a closed loopback port, and
/// `PATH` is the project's own `bin` folder, so no real `az` is found.
pub struct Project {
    binary: PathBuf,
    folder: TempDir,
    environment: BTreeMap<String, OsString>,
}

impl Project {
    /// An empty project for the given binary, usually `env!("CARGO_BIN_EXE_hubcap")`.
    /// `HUBCAP_BINARY` names another build to test in its place.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let binary = std::env::var_os("HUBCAP_BINARY").map_or(binary.into(), PathBuf::from);
        let folder = TempDir::new().unwrap();
        let (home, bin) = (folder.path().to_owned(), folder.path().join("bin"));
        let project = Self { binary, folder, environment: BTreeMap::new() }
            .env("HOME", home)
            .env("PATH", bin)
            // Shared, so that the component is compiled once and not once per test.
            .env("XDG_CACHE_HOME", peers::repository().join("target/test-cache"))
            .env("IDENTITY_ENDPOINT", format!("http://127.0.0.1:{}/token", closed_port()))
            .env("IDENTITY_HEADER", "closed");
        match std::env::var_os("HUBCAP_COMPONENT") {
            Some(component) => project.env("HUBCAP_COMPONENT", component),
            None => project,
        }
    }

    /// Writes `hubcap.toml`.
    #[must_use]
    pub fn config(self, toml: &str) -> Self {
        self.write("hubcap.toml", toml);
        self
    }

    /// Sets an environment variable for every later command.
    #[must_use]
    pub fn env(mut self, name: &str, value: impl Into<OsString>) -> Self {
        self.environment.insert(name.to_owned(), value.into());
        self
    }

    /// The full path of `name` in the project.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// A file's text.
    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("cannot read {name}: {error}"))
    }

    /// The whole lines of a JSON lines file that may still be growing, or not there yet.
    #[track_caller]
    pub fn json_lines(&self, name: &str) -> Vec<Value> {
        let bytes = fs::read(self.path(name)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(parse_json).collect()
    }

    /// The command, for a test that must wire its streams itself.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments).current_dir(&self.folder).env_clear().envs(&self.environment);
        command
    }

    /// Starts `hubcap` and leaves it running.
    pub fn spawn(&self, arguments: &[&str]) -> Process {
        Process::spawn(&mut self.command(arguments))
    }

    /// Runs `hubcap` to its end, with empty stdin.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Output {
        self.spawn(arguments).wait()
    }

    /// Runs `hubcap` to its end, with `input` as stdin.
    #[track_caller]
    pub fn run_with_input(&self, arguments: &[&str], input: impl AsRef<[u8]>) -> Output {
        let mut process = self.spawn(arguments);
        process.write(input);
        process.wait()
    }
}
