//! `bench report`: saved runs in one table and one chart.

use super::{histogram, output_folder, text};
use crate::cli::args::Format;
use crate::load::{self, Heading, Labelled};
use anyhow::Result;
use serde_json::json;
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Folders that --out or `bench compare` wrote
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,
    /// Write the chart in this folder [default: a new ringmq-bench-report-* here]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let runs = self.read()?;
        let reports = || runs.iter().map(|saved| &saved.run.report);
        let title = shared(reports().map(|report| text::latency_meaning(report.settings.workload)));
        let settings = shared(reports().map(text::settings));
        let folder = output_folder(self.out, "report")?;
        let heading = Heading { title: title.unwrap_or("Latency"), subtitle: &settings.unwrap_or_default() };
        let chart = folder.draw(&runs, heading, None)?;
        let rows = runs.iter().map(|Labelled { label, run: load::Run { report, .. } }| {
            let [rate, errors] = [report.messages_per_second, report.errors as f64].map(text::count);
            let [syncs, shared] = text::syncs(&report.broker);
            ([label.clone(), rate, errors, syncs, shared], report.latency_us)
        });
        let mut about = Vec::new();
        for Labelled { label, run: load::Run { report, .. } } in &runs {
            let (workload, flush) = (report.settings.workload, report.broker.flush);
            about.push(format!("{label}: {workload}, flush {flush}, {}", text::settings(report)));
            let remarks = text::notes(report).into_iter();
            let failure = text::require_success(report).err().map(|error| printable(&error.to_string()));
            about.extend(remarks.chain(failure).map(|note| format!("  {note}")));
        }
        let page = text::paragraphs(&[
            text::latency_table(["Run", "Messages/s", "Errors", "Syncs/s", "Msgs/sync"], rows),
            histogram::draw(&runs),
            about.join("\n"),
            format!("Chart: {}", chart.display()),
        ]);
        let runs = runs.iter().map(|saved| json!({ "label": saved.label, "report": saved.run.report }));
        self.format
            .report(&json!({ "runs": runs.collect::<Vec<_>>(), "chart": chart.to_string_lossy() }), page)
    }

    /// Every run, named after its folder, its own label or both: whatever tells it from the others.
    fn read(&self) -> Result<Vec<Labelled>> {
        let mut runs = Vec::new();
        for folder in &self.folders {
            let namesakes =
                self.folders.iter().filter(|other| other.file_name() == folder.file_name()).count();
            let name =
                folder.file_name().filter(|_| namesakes == 1).unwrap_or(folder.as_os_str()).to_string_lossy();
            let saved = load::read_runs(folder)?;
            let alone = saved.len() == 1;
            for Labelled { label, run } in saved {
                let label = match (alone, self.folders.len()) {
                    (true, _) => name.to_string(),
                    (false, 1) => label,
                    (false, _) => format!("{name}: {label}"),
                };
                runs.push(Labelled { label: printable(&label), run });
            }
        }
        Ok(runs)
    }
}

/// The value that all have in common, if they do.
fn shared<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|value| value == *first))
}

/// Control characters would steer a terminal, and are not allowed in SVG.
fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}
