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

use crate::load::{OutputFolder, Particulars, Workload};
use anyhow::Result;
use std::path::PathBuf;
use workloads::{Reading, Sending};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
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

impl Command {
    pub fn run(self) -> Result<()> {
        super::serve::raise_open_files_limit();
        match self {
            Self::Produce(args) => args.run(Workload::Produce, Particulars::default()),
            Self::Consume(args) => args.run(Workload::Consume, Particulars::default()),
            Self::Flow(args) => args.run(Workload::Flow, Particulars::default()),
            Self::Lease(args) => args.run(Workload::Lease, Particulars::default()),
            Self::Retry(args) => args.run(),
            Self::Delay(args) => args.run(),
            Self::Timer(args) => args.run(),
            Self::Transaction(args) => args.run(Workload::Transaction, Particulars::default()),
            Self::Filter(args) => args.run(),
            Self::Compare(args) => args.run(),
            Self::Report(args) => args.run(),
            Self::Tether(tether) => tether.exec(),
        }
    }
}

/// The folder that `--out` names, or else a new one in the current directory.
fn output_folder(out: Option<PathBuf>, kind: &str) -> Result<OutputFolder> {
    let time = jiff::ZonedDateTime::now().strftime("%Y%m%d-%H%M%S");
    let fresh = || format!("ringmq-bench-{kind}-{time}-{:04x}", fastrand::u16(..)).into();
    Ok(OutputFolder::claim(out.unwrap_or_else(fresh))?)
}
