//! Results in words and tables.

use crate::cli::output;
use crate::load::{
    Bottleneck, BrokerWork, FilterKind, Particulars, Percentiles, Protocol, Report, Settings, Verdict,
    Workload, format_nanos,
};
use anyhow::{Result, bail};
use bytesize::ByteSize;
use humantime::format_duration;
use indicatif::HumanCount;

/// Joins the paragraphs that are not empty.
pub fn paragraphs(paragraphs: &[String]) -> String {
    paragraphs.iter().map(String::as_str).filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

/// A table with names in its first column, figures in the next, and then a distribution's percentiles.
pub fn latency_table<const N: usize>(
    header: [&str; N],
    rows: impl IntoIterator<Item = ([String; N], Percentiles)>,
) -> String {
    let rows = rows.into_iter().map(|(figures, percentiles)| {
        figures.into_iter().chain(percentiles.values().map(|micros| format_nanos(micros * 1e3)))
    });
    output::table(header.into_iter().chain(Percentiles::NAMES), 1, rows)
}

pub fn count(value: f64) -> String {
    HumanCount(value.round() as u64).to_string()
}

pub fn size(bytes: u64) -> String {
    ByteSize(bytes).to_string().replace(".0 ", " ")
}

pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

/// Syncs a second, and messages a sync.
pub fn syncs(broker: &BrokerWork) -> [String; 2] {
    let shared = |messages: f64| if messages < 10.0 { format!("{messages:.1}") } else { count(messages) };
    [broker.syncs_per_second.map_or("-".into(), count), broker.messages_per_sync.map_or("-".into(), shared)]
}

pub fn latency_meaning(workload: Workload) -> &'static str {
    match workload {
        Workload::Produce | Workload::Park => "Send to acknowledgement",
        Workload::Consume | Workload::Filter => "Fetch to reply",
        Workload::Flow => "Producer to consumer",
        Workload::Lease => "Lease to acknowledged",
        Workload::Retry | Workload::Delay | Workload::Timer => "Due to arrival",
        Workload::Transaction => "Half message to commit",
    }
}

/// The shape of a run, in one line.
pub fn settings(report: &Report) -> String {
    let settings = &report.settings;
    let rate = settings.rate.map(|rate| format!(", {} messages/s", HumanCount(rate))).unwrap_or_default();
    let Particulars { level, wait, spread, filter, selectivity, .. } = settings.particulars;
    let kind = if filter == Some(FilterKind::Sql) { "SQL" } else { "tag" };
    let particulars = [
        (settings.protocol == Protocol::Remoting).then(|| ", over Remoting".into()),
        level.map(|level| format!(", level {level}")),
        wait.map(|wait| format!(", a wait of {}", format_duration(wait))),
        spread.map(|spread| format!(", spread over {}", format_duration(spread))),
        selectivity.map(|share| format!(", {}% selected by {kind}", (share * 1e6).round() / 1e4)),
    ];
    let particulars: String = particulars.into_iter().flatten().collect();
    format!(
        "{} messages, {} a request, {} with up to {} in flight, {} in {}{rate}{particulars}",
        size(settings.size),
        HumanCount(settings.batch.into()),
        counted(settings.connections.into(), "connection"),
        HumanCount(settings.in_flight.into()),
        counted(report.queues, "queue"),
        counted(settings.topics.into(), "topic"),
    )
}

/// One run's figures.
pub fn summary(report: &Report) -> String {
    let Report { broker, generator, .. } = report;
    let make =
        broker.shards.map_or(format!("release {}", broker.version), |shards| counted(shards.into(), "shard"));
    let mut lines = vec![
        ("Broker", format!("{}, flush {}, {make}", broker.addr, broker.flush)),
        ("Load", settings(report)),
        (
            "Throughput",
            format!(
                "{} messages/s, {}/s ({} in {:.2} s, {})",
                count(report.messages_per_second),
                ByteSize(report.bytes_per_second as u64),
                counted(report.messages, "message"),
                report.seconds,
                counted(report.errors, "error"),
            ),
        ),
    ];
    if broker.messages_per_sync.is_some() {
        let [syncs, shared] = syncs(broker);
        lines.push(("Log", format!("{syncs} syncs/s, {shared} messages a sync")));
    }
    if let Some(backlog) = report.findings.backlog {
        let origin = if backlog.filled { "sent for this run" } else { "from earlier runs" };
        let passes = report.messages as f64 / backlog.messages as f64;
        lines.push((
            "Backlog",
            format!("{} {origin}, read {passes:.1} times", counted(backlog.messages, "message")),
        ));
    }
    if let Some(timers) = report.findings.timers {
        let [first, last] =
            [timers.first_late_us, timers.last_late_us].map(|micros| format_nanos(micros * 1e3));
        let parked = count(timers.parked_per_second);
        lines.push((
            "Timers",
            format!("{parked} parked a second; the first arrived {first} late, the last {last}"),
        ));
    }
    lines.extend(report.findings.verification.map(|found| ("Verified", verdict(&found, &report.settings))));
    lines.push(("Generator", format!("{:.0}% of a CPU on its busiest thread", generator.cpu_share * 100.0)));
    let lines: String = lines.iter().map(|(name, text)| format!("{name:<12}{text}\n")).collect();

    let rows = [
        (latency_meaning(report.settings.workload), Some(report.latency_us)),
        (latency_meaning(Workload::Produce), report.ack_latency_us),
        ("Generator's own delay", generator.lateness_us),
    ];
    let rows = rows.into_iter().filter_map(|(name, found)| Some(([name.into()], found?)));
    format!("{lines}\n{}", latency_table(["Latency"], rows))
}

fn verdict(verdict: &Verdict, settings: &Settings) -> String {
    let Verdict { acknowledged, received, lost, doubled, reordered, damaged, early } = *verdict;
    let [acknowledged, received, lost, doubled, reordered, damaged, early] =
        [acknowledged, received, lost, doubled, reordered, damaged, early].map(HumanCount);
    let (owed, found) = match settings.workload {
        Workload::Lease | Workload::Filter => ("expected", "received"),
        Workload::Park => ("acknowledged", "held"),
        _ => ("acknowledged", "received"),
    };
    let reordered = if settings.keeps_order() { format!("{reordered} reordered, ") } else { String::new() };
    format!(
        "{acknowledged} {owed}, {received} {found}: \
         {lost} lost, {doubled} doubled, {reordered}{damaged} damaged, {early} early"
    )
}

/// What a reader must know before trusting the figures.
pub fn notes(report: &Report) -> Vec<String> {
    let mut notes = Vec::new();
    notes.extend(report.generator.bottleneck.map(|bottleneck| {
        match bottleneck {
            Bottleneck::Cpu => "The generator was the bottleneck: one of its threads had no time to spare. \
                            Raise --threads and --connections, or --batch."
                .into(),
            Bottleneck::Lateness => {
                "The generator was the bottleneck: its own delay is half or more of p99. \
                                 Give it a CPU to itself."
                    .into()
            }
        }
    }));
    if report.kept_pace == Some(false) {
        notes.push("The rate was not sustained, so latency is mostly time spent waiting in line.".into());
    }
    if report.unsent > 0 {
        let unsent = counted(report.unsent, "message");
        notes
            .push(format!("{unsent} fell due and never left; each counts with the time that it had waited."));
    }
    if let Some(bytes) = report.settings.data_bytes_max.filter(|_| report.data_ran_out) {
        notes.push(match report.settings.workload {
            Workload::Lease => "The run ended early, with the backlog (see --backlog).".into(),
            _ => format!("The run ended early, after sending {} (see --max-data).", ByteSize(bytes)),
        });
    }
    if report.findings.timers.is_some_and(|timers| !timers.parked_in_time) {
        notes.push("Some timers were due before the broker had them, and so look late. Raise --wait.".into());
    }
    notes
}

/// Fails if messages did.
pub fn require_success(report: &Report) -> Result<()> {
    if let Some(found) = report.findings.verification.filter(|found| !found.is_clean()) {
        bail!("verification failed: {}", verdict(&found, &report.settings));
    }
    if let Some(error) = &report.first_error {
        bail!("{} could not be sent or settled; the first error: {error}", counted(report.errors, "message"));
    }
    Ok(())
}
