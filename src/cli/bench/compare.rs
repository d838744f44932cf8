//! `bench compare`: every flush mode under the same loads, each run on a broker of its own.

use super::progress::{Display, Interrupt};
use super::{args::Shape, histogram, output_folder, scratch::Scratch, text};
use crate::cli::{args::Format, output};
use crate::load::{self, Bars, Direction, Heading, Labelled, Protocol, Report, Run, Settings, Workload};
use crate::model::FlushMode;
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use humantime::{format_duration, parse_duration};
use serde::Serialize;
use std::{path::PathBuf, time::Duration};

const COMPARISON_FILE: &str = "compare.json";
/// How often the common rate is halved, at most, when a mode does not sustain it.
const RATE_HALVINGS_MAX: u32 = 2;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// A folder on the disk to measure. The brokers use a temporary folder inside it
    #[arg(long, value_name = "DIR", default_value = ".")]
    data_dir: PathBuf,
    /// Make each sync this much slower, as on a network disk
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    sync_delay: Option<Duration>,
    /// Shards in each broker [default: as for `serve`]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// How long to measure in each of the 15 runs
    #[arg(long, value_name = "TIME", default_value = "3s", value_parser = parse_duration)]
    duration: Duration,
    /// How long each run lasts before it is measured
    #[arg(long, value_name = "TIME", default_value = "500ms", value_parser = parse_duration)]
    warmup: Duration,
    /// Messages a second at which latency is measured [default: up to half of the lowest peak]
    #[arg(long, value_name = "N")]
    rate: Option<u64>,
    /// Most unanswered requests on each connection at the peak of one message a request
    #[arg(long, value_name = "N", default_value_t = 1024)]
    in_flight: u32,
    /// Messages in each request at the batched peak [default: 128 KiB a request]
    #[arg(long, value_name = "N")]
    batch: Option<u32>,
    /// End a run early after sending this much, or a quarter of the free space
    #[arg(long, value_name = "SIZE", default_value = "4GiB")]
    max_data: ByteSize,
    #[command(flatten)]
    shape: Shape,
    /// Save the figures, histograms and chart in this folder [default: a new ringmq-bench-compare-* here]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Comparison<'a> {
    /// Messages a second in the latency runs.
    rate: u64,
    #[serde(with = "humantime_serde")]
    sync_delay: Option<Duration>,
    out: String,
    modes: Vec<Mode<'a>>,
}

#[derive(Serialize)]
struct Mode<'a> {
    flush: FlushMode,
    peak: &'a Report,
    batched_peak: &'a Report,
    latency: &'a Report,
}

impl Args {
    pub fn run(self) -> Result<()> {
        let plain = self.shape.settings((Protocol::Native, Workload::Produce), self.warmup, self.duration);
        let single = Settings { data_bytes_max: Some(self.max_data.0), ..plain };
        let single = single.with_requests(Some(1), Some(self.in_flight));
        let batched = single.clone().with_requests(self.batch, None);
        let paced = |rate| Settings { rate: Some(rate), ..single }.with_requests(Some(1), None);
        [&single, &batched, &paced(self.rate.unwrap_or(1))].into_iter().try_for_each(Settings::check)?;

        let interrupt = Interrupt::catch_all()?;
        let bench =
            Bench { interrupt, scratch: Scratch::new(&self.data_dir, self.max_data.0)?, flags: self.flags() };
        let folder = output_folder(self.out.clone(), "compare")?;
        let (bound, place) = (ByteSize(bench.scratch.data_bytes_max), bench.scratch.path().display());
        output::remark("note", format_args!("each run has a new broker, and sends up to {bound} to {place}"));

        let peaks = bench.run_modes("peak", &single)?;
        let batched_peaks = bench.run_modes("batched peak", &batched)?;
        let lowest_peak = peaks.iter().map(|run| run.report.messages_per_second).fold(f64::MAX, f64::min);
        let mut rate = self.rate.unwrap_or_else(|| round_rate(lowest_peak / 2.0));
        let mut latencies = bench.run_modes("latency", &paced(rate))?;
        for _ in 0..RATE_HALVINGS_MAX {
            if self.rate.is_none() && latencies.iter().any(|run| run.report.kept_pace == Some(false)) {
                rate = round_rate(rate as f64 / 2.0);
                output::remark(
                    "note",
                    format_args!("not every mode sustained that rate: trying {rate} a second"),
                );
                latencies = bench.run_modes("latency", &paced(rate))?;
            }
        }
        drop(bench);

        let label = |(flush, run): (FlushMode, Run)| Labelled { label: flush.to_string(), run };
        let latencies: Vec<_> = FlushMode::ALL.into_iter().zip(latencies).map(label).collect();
        let mode = |(number, flush): (usize, FlushMode)| Mode {
            flush,
            peak: &peaks[number].report,
            batched_peak: &batched_peaks[number].report,
            latency: &latencies[number].run.report,
        };
        let modes = FlushMode::ALL.into_iter().enumerate().map(mode).collect();
        let out = folder.path().display().to_string();
        let comparison = Comparison { rate, sync_delay: self.sync_delay, out, modes };
        // Latency at a rate that the baseline sustains hides what sharing a sync buys, so the peaks go with it.
        let bars = Bars {
            heading: Heading { title: "Peak messages a second", subtitle: &text::settings(&peaks[0].report) },
            values: peaks
                .iter()
                .map(|run| run.report.messages_per_second)
                .map(|rate| (rate, text::count(rate)))
                .collect(),
        };
        let heading =
            Heading { title: "Send to acknowledgement, by flush mode", subtitle: &comparison.conditions() };
        folder.save(&latencies, heading, Some(&bars))?;
        folder.write_json(COMPARISON_FILE, &comparison)?;
        self.format.report(&comparison, comparison.page(&latencies))
    }

    fn flags(&self) -> Vec<String> {
        let sync_delay = self.sync_delay.map(|delay| format!("--sync-delay={}", format_duration(delay)));
        sync_delay.into_iter().chain(self.shards.map(|shards| format!("--shards={shards}"))).collect()
    }
}

struct Bench {
    interrupt: Interrupt,
    scratch: Scratch,
    flags: Vec<String>,
}

impl Bench {
    fn run_modes(&self, name: &str, settings: &Settings) -> Result<Vec<Run>> {
        let settings = Settings { data_bytes_max: Some(self.scratch.data_bytes_max), ..*settings };
        let run = |flush| {
            let title = format!("{name}, {flush}");
            let run = self.run_mode(flush, &settings, title.clone());
            // Ctrl-C reaches the broker too, so whatever else went wrong is only its effect.
            ensure!(!self.interrupt.has_come(), load::Error::Interrupted);
            let run = run.with_context(|| format!("the {name} run of flush mode {flush} failed"))?;
            output::remark(
                &title,
                format_args!("{} messages/s", text::count(run.report.messages_per_second)),
            );
            Ok(run)
        };
        FlushMode::ALL.into_iter().map(run).collect()
    }

    fn run_mode(&self, flush: FlushMode, settings: &Settings, title: String) -> Result<Run> {
        let broker = self.scratch.start(flush, &self.flags)?;
        let mut display = Display::new(title, settings);
        let mut was_full = false;
        let run = load::run(&broker.addr, settings, &mut |progress| {
            display.show(progress);
            was_full = was_full || broker.is_full();
            match (self.interrupt.has_come(), was_full) {
                (true, _) => Direction::Abort,
                (false, true) => Direction::Finish,
                (false, false) => Direction::Continue,
            }
        });
        let mut run = run.map_err(|error| match error {
            load::Error::Interrupted => anyhow::anyhow!("the warm-up used up --max-data"),
            error => broker.explain(error.into()),
        })?;
        run.report.data_ran_out |= was_full;
        text::require_success(&run.report)?;
        Ok(run)
    }
}

/// Rounds down to one significant digit.
fn round_rate(rate: f64) -> u64 {
    let rate = (rate as u64).max(1);
    rate - rate % 10_u64.pow(rate.ilog10())
}

impl Comparison<'_> {
    /// What the latency runs had in common.
    fn conditions(&self) -> String {
        let size = text::size(self.modes[0].latency.settings.size);
        let delay = self.sync_delay.map(|delay| format!(", each sync slowed by {}", format_duration(delay)));
        format!(
            "{} messages a second, {size} each, one a request{}",
            text::count(self.rate as f64),
            delay.unwrap_or_default()
        )
    }

    fn page(&self, latencies: &[Labelled]) -> String {
        let Mode { peak, batched_peak, .. } = self.modes[0];
        let loads = format!(
            "Peak     {}\nBatched  {}\nLatency  {}",
            text::settings(peak),
            text::settings(batched_peak),
            self.conditions()
        );
        let header = ["Flush mode", "Peak msgs/s", "Syncs/s", "Msgs/sync", "Batched msgs/s"];
        let rows = self.modes.iter().map(|mode| {
            let [peak, batched] =
                [mode.peak, mode.batched_peak].map(|run| text::count(run.messages_per_second));
            let [syncs, shared] = text::syncs(&mode.peak.broker);
            ([mode.flush.to_string(), peak, syncs, shared, batched], mode.latency.latency_us)
        });
        let table = text::latency_table(header, rows);
        let key = "Syncs are those of the peak. per-request is the baseline: one sync for each request.\n\
                   async acknowledges before it syncs, so a power cut can lose its last messages.";
        let saved = format!("The chart, the .hgrm files and every figure are in {}", self.out);
        text::paragraphs(&[loads, table, key.into(), histogram::draw(latencies), self.notes(), saved])
    }

    /// Each note once, after the runs that it applies to.
    fn notes(&self) -> String {
        let mut notes: Vec<(String, Vec<String>)> = Vec::new();
        for Mode { flush, peak, batched_peak, latency } in &self.modes {
            for (name, report) in [("peak", peak), ("batched", batched_peak), ("latency", latency)] {
                for note in text::notes(report) {
                    let run = format!("{flush} {name}");
                    match notes.iter_mut().find(|(known, _)| *known == note) {
                        Some((_, runs)) => runs.push(run),
                        None => notes.push((note, vec![run])),
                    }
                }
            }
        }
        notes
            .iter()
            .map(|(note, runs)| format!("{}:\n  {note}", runs.join(", ")))
            .collect::<Vec<_>>()
            .join("\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_common_rate_is_round_and_never_higher() {
        assert_eq!([0.2, 9.9, 217.0, 4999.5, 10_000.0].map(round_rate), [1, 9, 200, 4000, 10_000]);
    }
}
