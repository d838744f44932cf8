//! One run of any workload against any broker.

use super::progress::{Display, Interrupt};
use super::{histogram, text};
use crate::cli::{args::Broker, args::Format};
use crate::load::{self, Direction, Heading, Labelled, OutputFolder, Protocol, Settings};
use anyhow::Result;
use std::{env, path::PathBuf, slice};

#[derive(Debug, clap::Args)]
#[group(skip)]
pub struct Args {
    /// Save the settings, figures, histogram and chart in this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
    /// The broker's address [default: RINGMQ_ADDR or 127.0.0.1:7600; 127.0.0.1:10911 over Remoting]
    #[arg(long, value_name = "HOST:PORT", display_order = 800)]
    addr: Option<String>,
}

impl Args {
    pub fn run(self, settings: Settings) -> Result<()> {
        let workload = settings.workload;
        settings.check()?;
        let addr = self.addr.unwrap_or_else(|| match settings.protocol {
            Protocol::Native => env::var("RINGMQ_ADDR").unwrap_or("127.0.0.1:7600".into()),
            Protocol::Remoting => "127.0.0.1:10911".into(),
        });
        let folder = self.out.map(OutputFolder::claim).transpose()?;
        let interrupt = Interrupt::catch_first()?;
        let mut display = Display::new(workload.to_string(), &settings);
        let run = load::run(addr.trim(), &settings, &mut |progress| {
            display.show(progress);
            if interrupt.has_come() { Direction::Finish } else { Direction::Continue }
        });
        drop(display);

        let saved = Labelled { label: workload.to_string(), run: run.map_err(advise)? };
        let (runs, report) = (slice::from_ref(&saved), &saved.run.report);
        if let Some(folder) = &folder {
            let heading =
                Heading { title: text::latency_meaning(workload), subtitle: &text::settings(report) };
            folder.save(runs, heading, None)?;
        }
        let saved = folder.map(|folder| format!("Saved in {}", folder.path().display()));
        let notes = text::notes(report).into_iter().chain(saved).collect::<Vec<_>>().join("\n");
        let page = text::paragraphs(&[text::summary(report), histogram::draw(runs), notes]);
        let printed = self.format.report(report, page);
        // A closed stdout must not turn a failed run into a success.
        text::require_success(report).and(printed)
    }
}

fn advise(error: load::Error) -> anyhow::Error {
    match error {
        load::Error::Broker(error) => Broker::advise(error),
        error => error.into(),
    }
}
