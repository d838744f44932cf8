//! The command line. Results go to stdout; notes, logs and errors go to stderr.

mod args;
mod backup;
mod bench;
mod brokers;
mod consume;
mod dlq;
mod group;
mod listing;
mod message;
mod namesrv;
mod output;
mod produce;
mod render;
mod serve;
mod status;
mod store;
mod target;
mod tickets;
mod timer;
mod topic;
mod transaction;

use async_io::block_on;
use clap::{Parser, Subcommand};
use std::io::{self, IsTerminal};
use std::process::ExitCode;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, prelude::*};

/// A durable message broker for Linux, on io_uring, one thread per core.
#[derive(Parser)]
#[command(name = "ringmq", version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,

    /// The least severe log lines to show: off, error, warn, info, debug or trace
    #[arg(long, global = true, env = "RINGMQ_LOG", value_name = "LEVEL", default_value = "info")]
    #[arg(display_order = 900)]
    log: LevelFilter,
}

#[derive(Subcommand)]
enum Command {
    /// Run a broker
    Serve(Box<serve::Serve>),
    /// Run a name server alone
    Namesrv(namesrv::Namesrv),
    /// Send one message, a file, or each line of standard input
    Produce(produce::Produce),
    /// Print a topic's messages
    Consume(consume::Consume),
    /// Create, inspect, configure, grow and delete topics
    Topic(topic::Topics),
    /// Create, inspect, configure, pause, reset and delete groups
    Group(group::Groups),
    /// Inspect, export, redrive and purge a group's dead letters
    Dlq(dlq::DeadLetters),
    /// Look messages up, and show what each group has done with them
    Message(message::Messages),
    /// Cancel timers
    Timer(timer::Timers),
    /// List and decide open transactions
    Transaction(transaction::Transactions),
    /// Show a broker's release, settings and counters
    Status(status::Status),
    /// Verify, dump and repair a stopped broker's data directory
    Store(store::Store),
    /// Copy a running or stopped broker's log, on its host, to a directory that `serve` can open
    Backup(backup::Backup),
    /// Measure throughput and latency
    Bench(bench::Bench),
}

impl Command {
    fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(command) => command.run(),
            Self::Namesrv(command) => command.run(),
            Self::Produce(command) => block_on(command.run()),
            Self::Consume(command) => block_on(command.run()),
            Self::Topic(command) => block_on(command.run()),
            Self::Group(command) => block_on(command.run()),
            Self::Dlq(command) => block_on(command.run()),
            Self::Message(command) => block_on(command.run()),
            Self::Timer(command) => block_on(command.run()),
            Self::Transaction(command) => block_on(command.run()),
            Self::Status(command) => block_on(command.run()),
            Self::Store(command) => command.run(),
            Self::Backup(command) => command.run(),
            Self::Bench(command) => command.run(),
        }
    }
}

/// Runs the command in the process's arguments.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    // glommio warns of what the engine arranges on purpose, so libraries speak only when debugging.
    let libraries = if cli.log >= LevelFilter::DEBUG { cli.log } else { cli.log.min(LevelFilter::ERROR) };
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(logs.with_target(false).log_internal_errors(false))
        .with(Targets::new().with_default(libraries).with_target("ringmq", cli.log))
        .init();
    match cli.command.run() {
        Err(error) if !error.is::<output::Closed>() => {
            output::remark("error", format_args!("{error:#}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_arguments_are_consistent() {
        <super::Cli as clap::CommandFactory>::command().debug_assert();
    }
}
