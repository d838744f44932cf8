//! What an examination found, by name.

use super::dump::{Names, describe, wait_name};
use super::examination::{Evidence, Ledger};
use super::plan::Plan;
use super::settings::Subject;
use crate::model::{Name, QueueId, Timestamp};
use crate::store::StoreError;
use crate::store::fact::Setting;
use crate::store::log::Snapshot;
use crate::store::offline::{Flaw, Survey, caches::Spoilt};
use serde::Serialize;
use std::collections::BTreeMap;
use std::{ops::Range, path::PathBuf};

/// The state of a data directory.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// How many files the log has.
    pub files: u64,
    /// How many of its records are sound.
    pub records: u64,
    /// The position at which it ends.
    pub end: u64,
    /// A write that was never completed, or acknowledged. The next start cuts it.
    pub torn_tail: Option<Place>,
    /// What is wrong with the log, in order.
    pub damage: Vec<Damaged>,
    /// The caches that cannot be used. A broker rebuilds them.
    pub caches: Vec<Place>,
    /// What is wrong with the log, and keeps it from being repaired.
    pub obstacles: Vec<String>,
}

/// A byte of a file.
#[derive(Clone, Debug, Serialize)]
#[expect(missing_docs, reason = "the names say it")]
pub struct Place {
    pub file: PathBuf,
    pub byte: u64,
}

/// One damaged range of the log.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Damaged {
    /// The file that has it.
    pub file: PathBuf,
    /// The first byte that is known to be wrong. `None` if the file is missing.
    pub byte: Option<u64>,
    /// What is wrong.
    pub problem: String,
    /// The positions that records may have been lost from.
    pub positions: Option<Range<u64>>,
    /// How many records there are sound, and are kept.
    pub kept_records: u64,
    /// What it is known to have held.
    pub held: Vec<Held>,
    /// How many bytes may have held records that no header and no index accounts for.
    pub unknown_bytes: u64,
    /// Whether those may have been the last of a queue, with nothing to show it. Their offsets will be used again.
    pub may_reuse_offsets: bool,
    /// After a repair: the file that has the damaged bytes.
    pub saved_to: Option<PathBuf>,
    /// The name of its file in the directory, and which bytes to save.
    #[serde(skip)]
    pub(super) to_save: (String, Range<u64>),
}

/// Something that a damaged range held.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant is described as a whole")]
pub enum Held {
    /// Messages in a queue. They `may_be_elsewhere` if only a gap in offsets shows them, and it spans other damage
    /// too. They `were_gone` if they have since expired or their topic was deleted.
    Messages { topic: String, queue: u32, offsets: Range<u64>, may_be_elsewhere: bool, were_gone: bool },
    /// Messages that were parked for a queue, and of whose release there is no record.
    Parked {
        topic: String,
        queue: u32,
        messages: u64,
        wait: String,
        first_due: Timestamp,
        last_due: Timestamp,
    },
    /// A setting of the `subject` "topic", "group" or "broker". It is put back if there is room.
    Setting { subject: &'static str, name: Option<Name>, is_deletion: bool, basis: Basis, has_room: bool },
    /// Offsets that a group had finished, which are put back from the checkpoint.
    Progress { group: String, topic: String, queue: u32, offsets: Vec<Range<u64>> },
    /// A record whose header failed its checksum, as it reads now. Any one part may be wrong.
    Doubtful { position: u64, record: String },
    /// The snapshot, which is written again from the checkpoint.
    Snapshot,
}

/// What a lost setting is restated from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Basis {
    /// The checkpoint has it.
    Checkpoint,
    /// Later records name it, or use its queues. What they do not say has its default.
    LaterRecords,
    /// Later records use it, and nothing names it.
    MadeUp,
}

impl Report {
    /// Whether a broker can read all of the log.
    pub fn is_log_sound(&self) -> bool {
        self.damage.is_empty() && self.obstacles.is_empty()
    }
}

impl Damaged {
    /// As far as its bytes alone tell.
    pub(super) fn of(survey: &Survey, flaw: &Flaw) -> Self {
        let name = survey.slots[flaw.slot].file.name();
        Self {
            file: survey.inventory.log.disk.path(&name),
            byte: flaw.cause.map(|(byte, _)| byte),
            problem: flaw.cause.map_or_else(|| MISSING.into(), |(_, damage)| damage.to_string()),
            positions: flaw.positions(),
            kept_records: flaw.kept,
            unknown_bytes: flaw.lost_bytes,
            to_save: (name, flaw.bytes.clone()),
            ..Self::default()
        }
    }
}

const MISSING: &str = "the file is missing";

pub struct Reporter<'a> {
    pub survey: &'a Survey<'a>,
    pub ledger: &'a Ledger,
    pub evidence: &'a Evidence,
    pub plan: &'a Plan<'a>,
}

impl Names for Reporter<'_> {
    fn find(&self, subject: Subject) -> Option<Name> {
        self.ledger.settings.title(subject).map(|(_, name)| name)
    }
}

impl Reporter<'_> {
    pub fn report(&self, records: u64, spoilt: Vec<Spoilt>) -> Report {
        let (survey, log) = (self.survey, &self.survey.inventory.log);
        let torn = survey.end.filter(|(_, is_torn)| *is_torn).map(|(tip, _)| tip);
        let place = |(name, byte): Spoilt| Place { file: log.disk.path(&name), byte };
        let mut report = Report {
            files: log.files.len() as u64,
            records,
            end: survey.chain_ends.last().map_or(0, |(_, end)| *end),
            torn_tail: torn.map(|tip| place((tip.segment.name(), tip.position - tip.segment.base))),
            damage: survey
                .flaws
                .iter()
                .enumerate()
                .map(|(number, flaw)| self.damaged(number, flaw))
                .collect(),
            caches: spoilt.into_iter().map(place).collect(),
            obstacles: Vec::new(),
        };
        self.add_settings(&mut report);
        self.add_messages(&mut report);
        self.add_parked(&mut report);
        for (finished, flaw) in &self.plan.progress {
            let (QueueId { topic, index: queue }, offsets) = (finished.queue, finished.offsets.to_vec());
            let (group, topic) =
                (self.name(Subject::Group(finished.group)), self.name(Subject::Topic(topic)));
            report.damage[*flaw].held.push(Held::Progress { group, topic, queue, offsets });
        }
        self.add_snapshot(&mut report);
        report
    }

    fn damaged(&self, number: usize, flaw: &Flaw) -> Damaged {
        let inventory = self.survey.inventory;
        let unknown_bytes =
            flaw.lost_bytes.saturating_sub(self.evidence.bytes.get(&number).copied().unwrap_or(0));
        let checked_to = inventory.checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.tip.position);
        let may_reuse_offsets = unknown_bytes > 0 && flaw.positions().is_some_and(|it| it.end > checked_to);
        let doubtful = flaw.remnants.iter().filter(|it| !it.is_certain && unknown_bytes > 0);
        let held = doubtful.map(|it| Held::Doubtful {
            position: it.spot.position,
            record: describe(self, &it.fact, it.spot).to_string(),
        });
        Damaged { unknown_bytes, may_reuse_offsets, held: held.collect(), ..Damaged::of(self.survey, flaw) }
    }

    fn add_settings(&self, report: &mut Report) {
        for (restatement, flaw) in &self.plan.settings {
            let (setting, basis, has_room) = (&restatement.setting, restatement.basis, flaw.is_some());
            let (name, is_deletion) = (
                self.find(Subject::of(setting)),
                matches!(setting, Setting::TopicDeleted(_) | Setting::GroupDeleted(_)),
            );
            let subject = match Subject::of(setting) {
                Subject::Topic(_) => "topic",
                Subject::Group(_) => "group",
                Subject::Broker => "broker",
            };
            if restatement.is_needed && !has_room {
                let name = self.name(Subject::of(setting));
                report.obstacles.push(format!(
                    "a setting of {subject} {name} is missing, and there is no room to restate it"
                ));
            } else if let Some(flaw) =
                flaw.or_else(|| self.ledger.flaws_in(restatement.window.clone()).next())
            {
                report.damage[flaw].held.push(Held::Setting { subject, name, is_deletion, basis, has_room });
            }
        }
    }

    fn add_messages(&self, report: &mut Report) {
        let (offsets, unheard) = (&self.ledger.offsets, Default::default());
        let mut gaps = Vec::from_iter(&self.plan.gaps);
        gaps.sort_by_key(|(queue, gap, _)| (*queue, gap.offsets.start));
        for &(id @ QueueId { topic, index: queue }, gap, flaw) in gaps {
            let (subject, Range { start, end }) = (Subject::Topic(topic), gap.offsets.clone());
            let Some(flaw) = flaw else {
                let (topic, last) = (self.name(subject), end - 1);
                report.obstacles.push(format!(
                    "offsets {start} to {last} of {topic} queue {queue} are missing, and no damage accounts for them"
                ));
                continue;
            };
            let were_gone = end <= offsets.tracks[&id].start || self.ledger.settings.is_deleted(subject);
            let heard = self.evidence.offsets.get(&id).unwrap_or(&unheard);
            let known = heard
                .overlapping(&gap.offsets)
                .map(|(it, flaw)| (it.start.max(start)..it.end.min(end), *flaw, false));
            let has_rivals = self.ledger.flaws_in(gap.window.clone()).nth(1).is_some();
            for (offsets, flaw, may_be_elsewhere) in
                known.chain(heard.gaps(&gap.offsets).map(|it| (it, flaw, has_rivals)))
            {
                let topic = self.name(subject);
                report.damage[flaw].held.push(Held::Messages {
                    topic,
                    queue,
                    offsets,
                    may_be_elsewhere,
                    were_gone,
                });
            }
        }
        let repeat =
            |position| format!("the record at position {position} has offsets that an earlier one has");
        report.obstacles.extend(offsets.repeats.first().map(repeat));
    }

    fn add_parked(&self, report: &mut Report) {
        let mut sums = BTreeMap::new();
        let is_live = |queue: QueueId| !self.ledger.settings.is_deleted(Subject::Topic(queue.topic));
        for (flaw, row) in self.evidence.parked.iter().filter(|(_, row)| is_live(row.queue)) {
            let (messages, first, last) =
                sums.entry((*flaw, row.queue, wait_name(row.wait))).or_insert((0, row.due, row.due));
            (*messages, *first, *last) =
                (*messages + u64::from(row.count), row.due.min(*first), row.due.max(*last));
        }
        for ((flaw, QueueId { topic, index: queue }, wait), (messages, first_due, last_due)) in sums {
            let topic = self.name(Subject::Topic(topic));
            report.damage[flaw].held.push(Held::Parked { topic, queue, messages, wait, first_due, last_due });
        }
    }

    fn add_snapshot(&self, report: &mut Report) {
        let (inventory, name) = (self.survey.inventory, Snapshot::name());
        let Some(fault) = &inventory.snapshot_fault else { return };
        let (byte, problem, bytes) = match fault {
            StoreError::Corrupt { byte, damage, .. } => (Some(*byte), damage.to_string(), 0..u64::MAX),
            _ => (None, MISSING.into(), 0..0),
        };
        let (file, held) =
            (inventory.log.disk.path(&name), inventory.snapshot.iter().map(|_| Held::Snapshot).collect());
        if inventory.snapshot.is_none() {
            // Without it, whatever else seems to be wrong may only follow from that.
            report.obstacles = vec![format!(
                "{} had the topics, the groups and their progress, and no checkpoint can take its place; restore a \
                 backup, or get the messages out with `ringmq store dump --bodies`",
                file.display()
            )];
        }
        report.damage.push(Damaged {
            file,
            byte,
            problem,
            held,
            to_save: (name, bytes),
            ..Damaged::default()
        });
    }
}
