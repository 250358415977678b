//! The Python and Node programs that `scripts/install-peers` installs, and the drivers in `tests/peers`.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

use crate::process::{Process, parse_json};

/// The root of the repository.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// A program in the peers' Python environment, such as `python` or `componentize-py`.
pub fn python_tool(name: &str) -> Command {
    isolated(installed(&format!("target/peers/venv/bin/{name}")))
}

/// The Python that has the peers' packages.
pub fn python() -> Command {
    python_tool("python")
}

/// The folder that holds the peers' Node packages.
pub fn node_modules() -> PathBuf {
    installed("tests/peers/node_modules")
}

/// Node, about to run `script`, a path relative to `tests/peers`.
pub fn node(script: &str) -> Command {
    let mut command = isolated("node".into());
    command.arg(node_modules().with_file_name(script));
    command
}

fn installed(path: &str) -> PathBuf {
    let path = repository().join(path);
    assert!(path.exists(), "{} is missing: run scripts/install-peers", path.display());
    path
}

/// Keeps the developer's proxies and Azure settings away from a peer.
fn isolated(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "HOME"));
    command
}

/// One of Microsoft's Event Hubs SDKs. `tests/peers/README.md` lists the requests that its driver takes.
#[derive(Clone, Copy, Debug)]
pub enum Sdk {
    /// `azure-eventhub`.
    Python,
    /// `@azure/event-hubs`.
    JavaScript,
}

impl Sdk {
    /// Starts the driver on `request`. Closing its stdin stops a processor cleanly.
    pub fn spawn(self, request: &Value) -> Process {
        let mut process = match self {
            Self::Python => Process::spawn(python().arg(repository().join("tests/peers/python_sdk.py"))),
            Self::JavaScript => Process::spawn(&mut node("javascript-sdk.js")),
        };
        process.write(format!("{request}\n"));
        process
    }

    /// Runs `request` to its end and returns the lines printed.
    #[track_caller]
    pub fn run(self, request: &Value) -> Vec<Value> {
        self.spawn(request).wait().success().json_lines()
    }
}

/// An Event Hubs server built on `rhea`, whose AMQP shares no code with Hubcap's.
pub struct RheaHub {
    process: Process,
    connection_string: String,
}

impl RheaHub {
    /// Starts the server with the `options` that `tests/peers/README.md` lists.
    pub fn start(options: &Value) -> Self {
        let mut process = Process::spawn(node("rhea-hub.js").arg(options.to_string()));
        let connection_string = process.next_line();
        Self { process, connection_string }
    }

    /// Its connection string, with `EntityPath`.
    pub fn connection_string(&self) -> &str {
        &self.connection_string
    }

    /// Sends one request, such as `{"op": "stats"}`, and waits for the answer.
    #[track_caller]
    pub fn ask(&mut self, request: &Value) -> Value {
        self.process.write(format!("{request}\n"));
        parse_json(&self.process.next_line())
    }
}
