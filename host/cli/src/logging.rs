//! Log lines on stderr.

use std::collections::VecDeque;
use std::io::{IsTerminal, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use std::time::Duration;

use parking_lot::Mutex;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::args::{Cli, Command, Demo, LogFormat, Run};
use crate::stderr;

const RECENT_LINES: usize = 200;

static RECENT: Mutex<VecDeque<Vec<u8>>> = Mutex::new(VecDeque::new());
static IS_JSON: AtomicBool = AtomicBool::new(false);
/// A service never waits for whoever reads its log. Any other command does.
static IS_SERVICE: AtomicBool = AtomicBool::new(false);

pub fn start(cli: &Cli) {
    let usual = if matches!(cli.command, Command::Run(_)) { LevelFilter::INFO } else { LevelFilter::WARN };
    // Libraries log URLs and headers, which can be secrets, so only Hubcap's own lines are ever shown.
    let filter = Targets::new().with_target("hubcap", cli.global.log_level.unwrap_or(usual));
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(|| stderr::LogWriter)
        .with_target(false)
        .log_internal_errors(false);
    let lines = match cli.global.log_format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    IS_JSON.store(cli.global.log_format == LogFormat::Json, Ordering::Relaxed);
    IS_SERVICE.store(matches!(cli.command, Command::Run(Run { dry_run: false, .. })), Ordering::Relaxed);
    let has_console = matches!(
        cli.command,
        Command::Run(Run { listen: Some(_), .. }) | Command::Demo(Demo { console: true })
    );
    let recent = has_console.then(|| {
        let lines = tracing_subscriber::fmt::layer()
            .json()
            .flatten_event(true)
            .with_target(false)
            .with_writer(|| Remember);
        lines.with_filter(Targets::new().with_target("hubcap", LevelFilter::INFO))
    });
    tracing_subscriber::registry().with(lines.with_filter(filter)).with(recent).init();
}

/// Waits for the log to be written.
pub fn flush() {
    stderr::flush(Duration::from_secs(if IS_SERVICE.load(Ordering::Relaxed) { 1 } else { 86_400 }));
}

/// The latest log lines as JSON, oldest first, for the console.
pub fn recent() -> Vec<serde_json::Value> {
    RECENT.lock().iter().filter_map(|line| serde_json::from_slice(line).ok()).collect()
}

/// Is given one whole line per write.
struct Remember;

impl Write for Remember {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let mut recent = RECENT.lock();
        if recent.len() == RECENT_LINES {
            recent.pop_front();
        }
        recent.push_back(line.to_vec());
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Tells the user something, whatever the log level.
pub fn say(message: impl std::fmt::Display) {
    write_line("INFO", "", &message);
}

pub fn final_error(error: &dyn std::fmt::Display) {
    write_line("ERROR", "error: ", error);
}

fn write_line(level: &str, prefix: &str, message: &dyn std::fmt::Display) {
    let line = match IS_JSON.load(Ordering::Relaxed) {
        true => serde_json::json!({ "timestamp": jiff::Timestamp::now(), "level": level, "message": message.to_string() }).to_string(),
        false => format!("{prefix}{message}"),
    };
    stderr::write(
        format!(
            "{line}
"
        )
        .as_bytes(),
    );
    if !IS_SERVICE.load(Ordering::Relaxed) {
        flush();
    }
}
