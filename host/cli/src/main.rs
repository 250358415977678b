//! The `hubcap` command.

mod allocator;
mod args;
mod cases;
mod commands;
mod control;
mod failure;
mod input;
mod lines;
mod listen;
mod logging;
mod offline;
mod output;
mod preview;
mod printer;
mod readiness;
mod rows;
mod session;
mod signals;
mod stderr;
mod swapped;
mod times;
mod traces;

use clap::Parser;

use crate::args::{Cli, Command};
use crate::failure::Failure;

fn main() {
    let cli = Cli::parse();
    logging::start(&cli);
    let outcome = match runtime_for(&cli.command) {
        Ok(runtime) => {
            let outcome = runtime.block_on(commands::dispatch(cli));
            // A thread that is blocked on standard input or output must not hold up the exit.
            runtime.shutdown_background();
            outcome
        }
        Err(error) => Err(Failure::running(error)),
    };
    let code = outcome.map_or_else(Failure::report, |()| 0);
    logging::flush();
    std::process::exit(code);
}

/// One ordered stream gains nothing from more threads, and its bytes stay in one core's cache.
fn runtime_for(command: &Command) -> std::io::Result<tokio::runtime::Runtime> {
    match command {
        Command::Send(_) | Command::Call(_) => {
            tokio::runtime::Builder::new_current_thread().enable_all().build()
        }
        _ => tokio::runtime::Runtime::new(),
    }
}
