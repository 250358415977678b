//! What the two benchmarks share. They read `/proc`, so they run on Linux.

use std::time::Duration;

use hubcap_emulator::Emulator;
use hubcap_host::{Config, Policy};
use serde_json::{Value, json};

pub type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The first argument, or `default`.
pub fn count_argument(default: usize) -> Outcome<usize> {
    Ok(std::env::args().nth(1).map_or(Ok(default), |count| count.parse())?)
}

/// A tenant that reads `hub` through a JavaScript filter, and its policy.
pub fn tenant(emulator: &Emulator, hub: &str) -> Outcome<(Config, Policy)> {
    let connection_string = emulator.namespace_connection_string();
    let config = json!({
        "connections": {
            "hub": { "connection_string": connection_string, "event_hub": hub, "checkpoint": { "store": "memory" } },
        },
        "functions": { "readings": { "type": "consume", "filter": "n >= 0" } },
    });
    Ok((
        Config::parse(&config.to_string())?,
        Policy::parse(&format!("hosts = ['127.0.0.1:{}']", emulator.port()))?,
    ))
}

pub fn resident_mb() -> Outcome<f64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("there is no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Percentiles, in milliseconds.
pub fn spread(mut times: Vec<Duration>) -> Value {
    times.sort();
    let at = |percent: usize| {
        let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
        times.get(rank).map(|time| time.as_micros() as f64 / 1000.0)
    };
    json!({ "count": times.len(), "p50": at(50), "p99": at(99), "max": at(100) })
}
