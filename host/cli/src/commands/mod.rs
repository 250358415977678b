//! One module per command, or per family of them.

mod backfill;
mod call;
mod consume;
mod demo;
mod describe;
mod dry_run;
mod emulator;
mod operate;
mod repair;
mod run;
mod send;
mod send_report;
mod test;

use clap::CommandFactory;

use crate::args::{Cli, Command};
use crate::failure::Outcome;
use crate::output;

pub async fn dispatch(Cli { command, global }: Cli) -> Outcome {
    match command {
        Command::Demo(args) => demo::run(&global, &args).await,
        Command::Emulator(args) => emulator::run(args).await,
        Command::Send(args) => send::run(&global, args).await,
        Command::Consume(args) => consume::run(&global, args).await,
        Command::Partitions(listing) => describe::partitions(&global, &listing).await,
        Command::ConsumerGroups(listing) => describe::consumer_groups(&global, &listing).await,
        Command::Call(args) => call::run(&global, args).await,
        Command::Validate(args) => describe::validate(&global, &args).await,
        Command::Test(args) => test::run(&global, args).await,
        Command::Run(args) if args.dry_run => dry_run::run(&global, &args).await,
        Command::Run(args) => match args.backfill.from {
            Some(from) => backfill::run(&global, &args, from).await,
            None => run::run(&global, &args).await,
        },
        Command::Swap(args) => operate::swap(&global, &args).await,
        Command::Rollback => operate::rollback(&global).await,
        Command::Status(args) => operate::status(&global, &args).await,
        Command::Tap(args) => operate::tap(&global, &args).await,
        Command::Checkpoints(command) => repair::checkpoints(&global, command).await,
        Command::DeadLetters(command) => repair::dead_letters(&global, command).await,
        Command::Inspect(args) => describe::inspect(global, args).await,
        Command::Schema => Ok(output::line(format_args!("{:#}", hubcap_config::editor_schema()))?),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hubcap", &mut script);
            Ok(output::line(String::from_utf8_lossy(&script))?)
        }
    }
}
