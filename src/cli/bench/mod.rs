//! `ringmq bench`: the load generator's arguments and output.

mod args;
mod compare;
mod histogram;
mod overlay;
mod progress;
mod scratch;
mod single;
mod text;
mod workloads;

use crate::load::{OutputFolder, Particulars, Protocol, Workload};
use anyhow::{Result, bail};
use std::path::PathBuf;
use workloads::{Reading, Sending};

#[derive(Debug, clap::Args)]
pub struct Bench {
    #[command(subcommand)]
    command: Command,
    /// What to speak to the broker
    #[arg(long, global = true, value_name = "NAME", default_value = "native", display_order = 799)]
    protocol: Protocol,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Send messages, and time each to its acknowledgement
    Produce(Sending),
    /// Read a backlog, filling one first if there is none
    Consume(Reading),
    /// Time messages from producer to consumer, and prove that none is lost, doubled or reordered
    Flow(Sending),
    /// Lease and acknowledge the backlog that `consume` reads
    Lease(Reading),
    /// Fail every message once, and time how late it comes back
    Retry(workloads::Retry),
    /// Send at a delay level, and time how late each message arrives
    Delay(workloads::Delay),
    /// Set timers for one instant and time how late they arrive, or park timers for later
    Timer(workloads::Timer),
    /// Send half messages and commit them, then check that each arrived
    Transaction(Sending),
    /// Scan a backlog through a filter
    Filter(workloads::Filter),
    /// Set the flush modes side by side, on temporary brokers
    Compare(compare::Args),
    /// Overlay runs that were saved with --out
    Report(overlay::Args),
    #[command(name = scratch::TETHER_COMMAND, hide = true)]
    Tether(scratch::Tether),
}

impl Bench {
    pub fn run(self) -> Result<()> {
        super::serve::raise_open_files_limit();
        let Self { command, protocol } = self;
        match command {
            Command::Produce(args) => args.run((protocol, Workload::Produce), Particulars::default()),
            Command::Consume(args) => args.run((protocol, Workload::Consume), Particulars::default()),
            Command::Flow(args) => args.run((protocol, Workload::Flow), Particulars::default()),
            Command::Lease(args) => args.run((protocol, Workload::Lease), Particulars::default()),
            Command::Retry(args) => args.run(protocol),
            Command::Delay(args) => args.run(protocol),
            Command::Timer(args) => args.run(protocol),
            Command::Transaction(args) => args.run((protocol, Workload::Transaction), Particulars::default()),
            Command::Filter(args) => args.run(protocol),
            Command::Compare(_) | Command::Report(_) if protocol != Protocol::Native => {
                bail!(
                    "--protocol remoting drives produce, consume and flow: compare and report do not take it"
                )
            }
            Command::Compare(args) => args.run(),
            Command::Report(args) => args.run(),
            Command::Tether(tether) => tether.exec(),
        }
    }
}

/// The folder that `--out` names, or else a new one in the current directory.
fn output_folder(out: Option<PathBuf>, kind: &str) -> Result<OutputFolder> {
    let time = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S");
    let fresh = || format!("ringmq-bench-{kind}-{time}-{:04x}", fastrand::u16(..)).into();
    Ok(OutputFolder::claim(out.unwrap_or_else(fresh))?)
}
