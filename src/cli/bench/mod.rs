//! `ringmq bench`: the load generator's arguments and output.

mod args;
mod compare;
mod histogram;
mod overlay;
mod progress;
mod scratch;
mod single;
mod text;

use crate::load::{OutputFolder, Workload};
use anyhow::Result;
use bytesize::ByteSize;
use std::path::PathBuf;

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Send messages, and time each to its acknowledgement
    Produce(Sending),
    /// Read a backlog, filling one first if there is none
    Consume {
        #[command(flatten)]
        run: single::Args,
        /// The backlog to fill if the topics are empty
        #[arg(long, value_name = "SIZE", default_value = "2GiB")]
        backlog: ByteSize,
    },
    /// Time messages from producer to consumer, and prove that none is lost, doubled or reordered
    Flow(Sending),
    /// Set the flush modes side by side, on temporary brokers
    Compare(compare::Args),
    /// Overlay runs that were saved with --out
    Report(overlay::Args),
    #[command(name = scratch::TETHER_COMMAND, hide = true)]
    Tether(scratch::Tether),
}

#[derive(Debug, clap::Args)]
pub struct Sending {
    #[command(flatten)]
    run: single::Args,
    /// End early after sending this much [default: 8GiB, or no limit with --duration]
    #[arg(long, value_name = "SIZE")]
    max_data: Option<ByteSize>,
}

impl Command {
    pub fn run(self) -> Result<()> {
        super::serve::raise_open_files_limit();
        match self {
            Self::Produce(Sending { run, max_data }) => run.run(Workload::Produce, max_data),
            Self::Consume { run, backlog } => run.run(Workload::Consume, Some(backlog)),
            Self::Flow(Sending { run, max_data }) => run.run(Workload::Flow, max_data),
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
