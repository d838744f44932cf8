//! A report on a data directory, in words.

use crate::cli::output::{count, time};
use crate::server::offline::{Basis, Damaged, Held, Place, Report};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Verified,
    /// A repair without `--force`.
    Planned,
    Repaired,
}

pub fn lines(report: &Report, stage: Stage) -> Vec<String> {
    let mut lines = Vec::new();
    for damaged in &report.damage {
        lines.push(format!("damaged log: {}", headline(damaged)));
        if stage != Stage::Verified {
            lines.extend(details(damaged).into_iter().map(|detail| format!("  {detail}")));
        }
    }
    lines.extend(report.obstacles.iter().map(|obstacle| format!("beyond repair: {obstacle}")));
    let place = |Place { file, byte }: &Place| format!("{}, byte {byte}", file.display());
    let fate =
        if stage == Stage::Repaired { "removed; a broker rebuilds it" } else { "a broker rebuilds it" };
    lines.extend(report.caches.iter().map(|cache| format!("damaged cache: {}: {fate}", place(cache))));
    let torn = |torn| format!("torn tail: {}: an unfinished write, which the next start cuts", place(torn));
    lines.extend(report.torn_tail.iter().map(torn));

    let (records, files) = (count(report.records, "sound record"), count(report.files, "file"));
    lines.push(format!("{records} in {files}, up to position {}", report.end));
    lines.push(verdict(report, stage).into());
    lines
}

fn verdict(report: &Report, stage: Stage) -> &'static str {
    match stage {
        Stage::Planned if report.is_log_sound() && !report.caches.is_empty() => {
            "the log is sound; --force removes the damaged caches"
        }
        _ if report.is_log_sound() => "the log is sound",
        _ if !report.obstacles.is_empty() => "the log is damaged, and cannot be repaired",
        Stage::Verified => "the log is damaged; `ringmq store repair` says what was there",
        Stage::Planned => "nothing was changed; --force sets the damage aside, so that the rest is served",
        Stage::Repaired => "the log is repaired; the next start rebuilds the indexes",
    }
}

pub fn headline(Damaged { file, byte, problem, .. }: &Damaged) -> String {
    format!("{}{}: {problem}", file.display(), byte.map(|byte| format!(", byte {byte}")).unwrap_or_default())
}

fn details(damaged: &Damaged) -> Vec<String> {
    let mut lines = Vec::from_iter(damaged.held.iter().map(held));
    if let Some(positions) = damaged.positions.as_ref().filter(|_| damaged.unknown_bytes > 0) {
        let (start, end, bytes) = (positions.start, positions.end, count(damaged.unknown_bytes, "byte"));
        lines.push(format!(
            "unknown: what else was in up to {bytes} between positions {start} and {end}. It may have been parked \
             messages, settings, acks, resets, cancellations or rollbacks"
        ));
    }
    if damaged.may_reuse_offsets {
        lines.push(
            "unknown: whether a queue's newest messages were there. If so, their offsets are used again"
                .into(),
        );
    }
    if lines.is_empty() {
        lines.push("nothing that is still wanted is lost".into());
    }
    if damaged.kept_records > 0 {
        lines.push(format!("kept: {} in the same range", count(damaged.kept_records, "sound record")));
    }
    lines.extend(damaged.saved_to.iter().map(|file| format!("saved: {}", file.display())));
    lines
}

fn held(held: &Held) -> String {
    match held {
        Held::Messages { topic, queue, offsets, may_be_elsewhere, were_gone } => format!(
            "lost: {} of {topic} queue {queue}, offsets {} to {}{}{}",
            count(offsets.end - offsets.start, "message"),
            offsets.start,
            offsets.end - 1,
            if *may_be_elsewhere { " (here or in another damaged range)" } else { "" },
            if *were_gone { " (expired or deleted since)" } else { "" },
        ),
        Held::Parked { topic, queue, messages, wait, first_due, last_due } => {
            let until = if last_due > first_due { format!(" to {}", time(*last_due)) } else { String::new() };
            let (messages, due) = (count(*messages, "parked message"), time(*first_due));
            format!("lost: {messages} ({wait}) for {topic} queue {queue}, due {due}{until}")
        }
        Held::Setting { subject, name, is_deletion, basis, has_room } => {
            let what = if *is_deletion { "the deletion" } else { "a setting" };
            let whose =
                name.as_ref().map_or_else(|| format!("the {subject}"), |name| format!("{subject} {name}"));
            match basis {
                _ if !has_room => format!("lost: {what} of {whose}; set it again"),
                Basis::Checkpoint => format!("restated: {what} of {whose}, from the checkpoint"),
                Basis::LaterRecords => format!("restated: {what} of {whose}, as far as later records tell"),
                Basis::MadeUp => {
                    format!("restated: a {subject} whose name and settings are lost, as {whose}")
                }
            }
        }
        Held::Progress { group, topic, queue, offsets } => {
            let offsets =
                Vec::from_iter(offsets.iter().map(|it| format!("{} to {}", it.start, it.end - 1))).join(", ");
            format!("restated: group {group} has finished {topic} queue {queue}, offsets {offsets}")
        }
        Held::Doubtful { record, .. } => format!("a damaged record reads: {record}"),
        Held::Snapshot => "restated: all of it, from the checkpoint".into(),
    }
}
