//! Runs the `ringmq` binary for minutes under faults, and checks what it delivers. See `scripts/soak`.
//!
//! It shares nothing with the broker but the public client. Each case prints its figures, and the first
//! broken promise ends the run with a non-zero status and leaves the broker's files for study.

mod broker;
mod full_volume;
mod gauges;
mod ledger;
mod long_waits;
mod mixed;
mod readers;
mod senders;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use std::path::PathBuf;

#[derive(Parser)]
#[command(about = "Runs a ringmq binary for minutes under faults, and checks what it delivers")]
struct Args {
    /// The binary to run
    #[arg(long, env = "RINGMQ")]
    ringmq: PathBuf,
    /// Where to make a folder for the broker's data and log lines
    #[arg(long, default_value = "target")]
    dir: PathBuf,
    #[command(subcommand)]
    case: Case,
}

#[derive(Subcommand)]
enum Case {
    /// Every kind of traffic on a small disk, with kill -9 at random
    Mixed(mixed::Settings),
    /// A timer, a retry and an open transaction that outlast the retention five times
    LongWaits(long_waits::Settings),
    /// A volume that someone else fills, and then frees
    FullVolume(full_volume::Settings),
}

fn main() -> Result<()> {
    let Args { ringmq, dir, case } = Args::parse();
    let scratch = tempfile::Builder::new().prefix("soak-").tempdir_in(dir)?.keep();
    let broker = broker::Broker::new(ringmq, &scratch)?;
    let outcome = match case {
        Case::Mixed(settings) => mixed::run(broker, &settings),
        Case::LongWaits(settings) => long_waits::run(broker, &settings),
        Case::FullVolume(settings) => full_volume::run(broker, &settings),
    };
    outcome.with_context(|| format!("failed; the broker's files are in {}", scratch.display()))?;
    Ok(std::fs::remove_dir_all(scratch)?)
}
