//! The command line.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use hubcap_host::StartPosition;
use jiff::Timestamp;

use crate::times;

/// An Azure Event Hubs connector that runs in a WebAssembly sandbox.
///
/// Data goes to stdout and all else to stderr. Exit codes: 0 done; 1 failed while running;
/// 2 bad usage, configuration or input, or refused by policy.
#[derive(Parser)]
#[command(name = "hubcap", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The configuration, in TOML or JSON [default: hubcap.toml, or else EVENTHUB_CONNECTION_STRING]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// The connection to use, when the configuration has several
    #[arg(long, global = true, value_name = "NAME")]
    pub connection: Option<String>,
    /// The hub, when the connection string does not name one; or the one of `event_hubs` to work on
    #[arg(long, global = true, value_name = "NAME")]
    pub event_hub: Option<String>,
    /// Where checkpoints, dead letters and swapped components are kept [default: .hubcap beside the configuration]
    #[arg(long, global = true, value_name = "DIR")]
    pub state_dir: Option<PathBuf>,
    /// Treats the configuration as untrusted, and allows only what this file grants
    #[arg(long, global = true, value_name = "FILE")]
    pub policy: Option<PathBuf>,
    /// Runs this component in place of the built-in connector; `builtin` also clears a stored swap
    #[arg(long, global = true, value_name = "FILE", env = "HUBCAP_COMPONENT")]
    pub component: Option<PathBuf>,
    /// Enables the functions that name this environment
    #[arg(long, global = true, value_name = "NAME")]
    pub environment: Option<String>,
    /// off, error, warn, info, debug or trace [default: info for run, otherwise warn]
    #[arg(long, global = true, value_name = "LEVEL", env = "HUBCAP_LOG")]
    pub log_level: Option<tracing::level_filters::LevelFilter>,
    /// How log lines are written
    #[arg(long, global = true, value_enum, default_value_t, env = "HUBCAP_LOG_FORMAT")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

#[derive(Subcommand)]
pub enum Command {
    /// Runs a pipeline against a local hub, swaps its connector under load, and counts what arrived
    Demo(Demo),
    /// Serves a local Event Hubs on loopback, and prints its connection string
    Emulator(Emulator),
    /// Sends BODY or a file as one event, or else one event per non-empty line of stdin
    Send(Send),
    /// Prints records as JSON lines, without ownership or checkpoints
    Consume(Consume),
    /// Describes the hub's partitions
    Partitions(Listing),
    /// Lists the hub's consumer groups through Azure Resource Manager
    ConsumerGroups(Listing),
    /// Runs a configured function
    Call(Call),
    /// Checks the configuration offline, and lists every problem
    Validate(Validate),
    /// Runs the cases in *.test.toml offline, and shows what differs
    Test(Test),
    /// Runs pipelines
    Run(Run),
    /// Replaces the connector of the running pipelines, without stopping them
    Swap(Swap),
    /// Goes back to the connector and functions from before the last swap or reload
    Rollback,
    /// Shows the lag and health of the running pipelines
    Status(Status),
    /// Prints a live sample of a running pipeline's records
    Tap(Tap),
    /// Shows, resets, moves or imports checkpoints
    #[command(subcommand)]
    Checkpoints(Checkpoints),
    /// Lists or replays the events that could not be delivered
    #[command(subcommand)]
    DeadLetters(DeadLetters),
    /// Shows a component's version, functions and imports
    Inspect(Inspect),
    /// Prints the JSON Schema of the configuration
    Schema,
    /// Prints a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Demo {
    /// Keeps running, and prints the link to the console
    #[arg(long)]
    pub console: bool,
}

#[derive(Args)]
pub struct Emulator {
    /// 0 picks a free port
    #[arg(long, default_value_t = 5672)]
    pub port: u16,
    /// A hub to serve; repeat it for more
    #[arg(long, value_name = "NAME:PARTITIONS", value_parser = hub, default_value = "events:4")]
    pub hub: Vec<(String, usize)>,
    /// A consumer group besides $Default; repeat it for more
    #[arg(long, value_name = "NAME")]
    pub group: Vec<String>,
    /// Prints the connection string for TLS
    #[arg(long, requires = "ca_out")]
    pub tls: bool,
    /// Writes the certificate that a TLS client must trust
    #[arg(long, value_name = "FILE")]
    pub ca_out: Option<PathBuf>,
    /// Adds this round trip to every exchange, as the way to a distant region would
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub round_trip_ms: u32,
    /// Throttles senders beyond 1 MB or 1,000 events a second for each unit
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub throughput_units: Option<u32>,
    /// Waits this long before each acknowledgement, as a slow hub would
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub ack_delay_ms: u32,
    /// The memory for each hub's events; older ones expire
    #[arg(long, value_name = "N", default_value_t = 512)]
    pub retention_mb: u32,
}

#[derive(Args)]
pub struct Send {
    /// The body of one event
    pub body: Option<String>,
    /// Sends this whole file as one event; - is stdin
    #[arg(long, value_name = "PATH", conflicts_with = "body")]
    pub file: Option<PathBuf>,
    /// Events with one key stay in order on one partition
    #[arg(long, value_name = "K", conflicts_with = "partition_id")]
    pub partition_key: Option<String>,
    /// Sends to this partition
    #[arg(long, value_name = "N")]
    pub partition_id: Option<String>,
    /// An application property; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub property: Vec<(String, String)>,
    /// The body's content type
    #[arg(long, value_name = "TYPE")]
    pub content_type: Option<String>,
}

#[derive(Args)]
pub struct Consume {
    /// earliest, latest or a time: RFC 3339, a date, or a duration back from now such as 2h
    #[arg(long, value_name = "TIME", default_value = "earliest", value_parser = times::position)]
    pub from: StartPosition,
    /// Stops before the events enqueued at this time, or at the present end if that comes first
    #[arg(long, value_name = "TIME", value_parser = times::time)]
    pub to: Option<Timestamp>,
    /// The consumer group [default: the connection's]
    #[arg(long, value_name = "G")]
    pub group: Option<String>,
    /// How a body is read
    #[arg(long, value_name = "MODE", value_enum, default_value = "auto")]
    pub decode: Decode,
    /// How a record is written
    #[arg(long, value_name = "F", value_enum, default_value = "envelope")]
    pub format: Format,
    /// Reads only this partition; repeat it for more
    #[arg(long, value_name = "N")]
    pub partition_id: Vec<String>,
    /// Stops after this many records
    #[arg(long, value_name = "N")]
    pub max_events: Option<usize>,
    /// Stops once each partition has reached what was its end at the start
    #[arg(long)]
    pub until_end: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Decode {
    Auto,
    Json,
    Text,
    Bytes,
    /// Container files, which carry their schema
    Avro,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    Envelope,
    Event,
    Body,
}

#[derive(Args)]
pub struct Listing {
    /// Prints JSON in place of a table
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Call {
    /// A key under [functions]
    pub function: String,
    /// A parameter as text, converted by its declared type; repeat it for more
    #[arg(long, value_name = "K=V", value_parser = pair)]
    pub param: Vec<(String, String)>,
    /// Parameters as a JSON object
    #[arg(long, value_name = "JSON", conflicts_with = "input")]
    pub params: Option<String>,
    /// Makes one call per row of this file: JSON Lines, a JSON array, or CSV with a header; - is stdin
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// Connects to nothing, and prints the events
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Validate {
    /// Allows secrets and variables that are not set on this machine
    #[arg(long)]
    pub no_secrets: bool,
}

#[derive(Args)]
pub struct Test {
    /// Files of cases [default: each *.test.toml beside the configuration]
    #[arg(value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args, Default)]
pub struct Run {
    /// Keys under [pipelines] [default: all]
    #[arg(value_name = "PIPELINE")]
    pub pipelines: Vec<String>,
    /// Stops, with checkpoints written, once each partition has reached what was its end at the start
    #[arg(long)]
    pub until_end: bool,
    /// Serves health checks, metrics and the console, such as on 127.0.0.1:9090
    #[arg(long, value_name = "ADDR", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// Shapes the bodies in --input offline, and shows where each would go
    #[arg(long, requires = "input", conflicts_with_all = ["until_end", "listen"])]
    pub dry_run: bool,
    /// Sample bodies, one per line; - is stdin
    #[arg(long, value_name = "FILE", requires = "dry_run")]
    pub input: Option<PathBuf>,
    #[command(flatten)]
    pub backfill: Backfill,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Backfill, which uses no checkpoint and runs beside the live pipeline")]
pub struct Backfill {
    /// earliest, or a time: RFC 3339, a date, or a duration back from now such as 2h
    #[arg(long, value_name = "TIME", value_parser = times::position, conflicts_with_all = ["dry_run", "listen"])]
    pub from: Option<StartPosition>,
    /// The end of the range, which is left out [default: the present end]
    #[arg(long, value_name = "TIME", value_parser = times::time, requires = "from")]
    pub to: Option<Timestamp>,
    /// The consumer group to read with [default: the pipeline's]
    #[arg(long, value_name = "G", requires = "from")]
    pub group: Option<String>,
    /// Delivers only to this destination; repeat it for more
    #[arg(long, value_name = "NAME", requires = "from")]
    pub destination: Vec<String>,
    /// Also writes the events that a table already has
    #[arg(long, requires = "from")]
    pub rewrite: bool,
}

#[derive(Args)]
pub struct Swap {
    /// The new component: a file, or `builtin`
    #[arg(id = "candidate", value_name = "COMPONENT")]
    pub component: PathBuf,
    /// Only runs it on recent batches, and shows how its output differs
    #[arg(long)]
    pub dry_run: bool,
    /// Skips the trial, for a version that is meant to reject more
    #[arg(long, conflicts_with = "dry_run")]
    pub force: bool,
    /// Goes back to the old component if the new one soon fails on an event that the old one handles
    #[arg(long, conflicts_with_all = ["dry_run", "force"])]
    pub auto_rollback: bool,
}

#[derive(Args)]
pub struct Status {
    /// Prints JSON in place of a table
    #[arg(long)]
    pub json: bool,
    /// Shows it again every second
    #[arg(long)]
    pub watch: bool,
}

#[derive(Args)]
pub struct Tap {
    /// A key under [pipelines] [default: all]
    pub pipeline: Option<String>,
    /// Shows events as they were read, and not as they were shaped
    #[arg(long)]
    pub before: bool,
    /// Stops after this many records
    #[arg(long, value_name = "N", default_value_t = 100)]
    pub max_events: usize,
}

#[derive(Subcommand)]
pub enum Checkpoints {
    /// Shows each partition's position, owner and lag
    Show {
        /// Keys under [pipelines] [default: all]
        #[arg(value_name = "PIPELINE")]
        pipelines: Vec<String>,
        #[command(flatten)]
        listing: Listing,
    },
    /// Moves a pipeline's checkpoints. Refused while anyone owns the partition
    Reset {
        /// A key under [pipelines]; implied when there is only one
        pipeline: Option<String>,
        /// earliest, latest or a time: RFC 3339, a date, or a duration back from now such as 2h
        #[arg(long, value_name = "POSITION", value_parser = times::position)]
        to: StartPosition,
        /// Moves only this partition; repeat it for more
        #[arg(long, value_name = "N")]
        partition_id: Vec<String>,
    },
    /// Gives a renamed pipeline its checkpoints, dead letters and table positions
    Move {
        /// The pipeline's old name, or its folder under checkpoints/ in the state folder
        old: String,
        /// A key under [pipelines]
        new: String,
    },
    /// Takes over the checkpoints of Logstash, old Azure Functions or an EventProcessorHost
    Import {
        /// A key under [pipelines]; implied when there is only one
        pipeline: Option<String>,
        /// The container that holds them [default: the usual ones]
        #[arg(long)]
        container: Option<String>,
        /// What comes before the consumer group in their names
        #[arg(long)]
        prefix: Option<String>,
    },
}

#[derive(Subcommand)]
pub enum DeadLetters {
    /// Prints each as a JSON line, with its position, reason and original body
    List {
        /// Keys under [pipelines] [default: all]
        #[arg(value_name = "PIPELINE")]
        pipelines: Vec<String>,
        #[command(flatten)]
        selection: LetterSelection,
        /// Accepted for symmetry with other listings; the output is always JSON
        #[arg(long, hide = true)]
        json: bool,
    },
    /// Puts them through the pipeline as it is configured now, and removes those that get through
    Replay {
        /// Keys under [pipelines] [default: all]
        #[arg(value_name = "PIPELINE")]
        pipelines: Vec<String>,
        /// Sends every record of an event that was delivered in part, and not only those that failed
        #[arg(long)]
        whole: bool,
        #[command(flatten)]
        selection: LetterSelection,
    },
    /// Deletes them for good; `list` with the same flags shows which
    Purge {
        /// A key under [pipelines]; implied when there is only one
        pipeline: Option<String>,
        #[command(flatten)]
        selection: LetterSelection,
    },
}

#[derive(Args)]
pub struct LetterSelection {
    /// Only those of this partition; repeat it for more
    #[arg(long, value_name = "N")]
    pub partition_id: Vec<String>,
    /// Only those that this destination refused
    #[arg(long, value_name = "NAME")]
    pub destination: Option<String>,
    /// Only those of events enqueued from this time on: RFC 3339, a date, or a duration such as 2h
    #[arg(long, value_name = "TIME", value_parser = times::time)]
    pub since: Option<Timestamp>,
    /// Only those with this text in their reason, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub reason: Option<String>,
}

#[derive(Args)]
pub struct Inspect {
    /// The component [default: the built-in one]
    #[arg(id = "inspected", value_name = "COMPONENT")]
    pub component: Option<PathBuf>,
    #[command(flatten)]
    pub listing: Listing,
}

fn pair(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected K=V")?;
    Ok((key.to_owned(), value.to_owned()))
}

fn hub(text: &str) -> Result<(String, usize), String> {
    let (name, partitions) = text.split_once(':').unwrap_or((text, "4"));
    Ok((name.to_owned(), partitions.parse().map_err(|_| "expected NAME:PARTITIONS, such as readings:4")?))
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let mut found = std::net::ToSocketAddrs::to_socket_addrs(text)
        .map_err(|_| "expected HOST:PORT, such as 127.0.0.1:9090")?;
    found.next().ok_or_else(|| "the host has no address".into())
}
