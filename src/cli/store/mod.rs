//! `ringmq store`: a stopped broker's data directory.

mod dump;
mod findings;

use super::args::Format;
use super::output::{self, Closed};
use crate::server::offline::{self, Report};
use anyhow::Result;
use findings::Stage;
use std::path::PathBuf;

/// Exit statuses. 1 is an error, and 2 is wrong usage.
const CACHES_DAMAGED: i32 = 3;
const LOG_DAMAGED: i32 = 4;

#[derive(clap::Args)]
pub struct Store {
    #[command(subcommand)]
    verb: Verb,
    /// The data directory. Its broker must be stopped
    #[arg(long, global = true, value_name = "DIR", default_value = "./ringmq-data")]
    data_dir: PathBuf,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Check every byte. Exits with 3 if only caches are damaged, and with 4 if the log is
    Verify,
    /// Print the log's records
    Dump(dump::Dump),
    /// Say what each damaged range held, and with --force set it aside so that the rest is served
    Repair {
        /// Make the repair. Without this, nothing is changed
        #[arg(long, short)]
        force: bool,
    },
}

impl Store {
    pub fn run(self) -> Result<()> {
        let (report, stage) = match self.verb {
            Verb::Dump(dump) => {
                return exit_with(if dump.run(&self.data_dir, self.format)? { 0 } else { LOG_DAMAGED });
            }
            Verb::Verify => (offline::verify(&self.data_dir)?, Stage::Verified),
            Verb::Repair { force: false } => (offline::verify(&self.data_dir)?, Stage::Planned),
            Verb::Repair { force: true } => (offline::repair(&self.data_dir)?, Stage::Repaired),
        };
        let (verdict, status) = match stage {
            _ if report.is_log_sound() && report.caches.is_empty() => ("sound", 0),
            Stage::Repaired => ("repaired", 0),
            _ if report.is_log_sound() => ("caches-damaged", CACHES_DAMAGED),
            _ => ("log-damaged", LOG_DAMAGED),
        };
        let lines = findings::lines(&report, stage);
        let text = Vec::from_iter(lines.iter().map(|line| output::printable(line))).join("\n");
        match self.format.report(&Verdict { verdict, report: &report }, text) {
            // The status matters even to one who does not read the text.
            Err(cause) if !cause.is::<Closed>() => Err(cause),
            _ => exit_with(status),
        }
    }
}

#[derive(serde::Serialize)]
struct Verdict<'a> {
    verdict: &'static str,
    #[serde(flatten)]
    report: &'a Report,
}

fn exit_with(status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { std::process::exit(status) }
}
