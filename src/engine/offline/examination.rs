//! One pass over a log, which finds its damage, what that held, and what a repair would put there.

use super::known::Known;
use super::offsets::Offsets;
use super::plan::Plan;
use super::report::{Report, Reporter};
use super::settings::{Settings, Subject};
use crate::broker::OPERATOR;
use crate::model::{GroupId, QueueId, Ticket};
use crate::store::Result;
use crate::store::disk::BLOCK_BYTES;
use crate::store::fact::{Expiry, Fact, Finished, Source};
use crate::store::index::{Entry, Generation, ParkedRow, QueueRow};
use crate::store::offline::rewrite::Patches;
use crate::store::offline::{Flaw, Inventory, Remnant, Survey, caches};
use crate::store::record::{MESSAGE_BYTES_MIN, Spot};
use foldhash::{HashMap, HashSet};
use rangemap::RangeMap;
use std::ops::Range;

pub struct Examination<'a> {
    pub survey: Survey<'a>,
    pub patches: Patches,
    pub report: Report,
}

/// What the sound records add up to.
pub struct Ledger {
    /// The snapshot's position.
    base: u64,
    pub settings: Settings,
    pub offsets: Offsets,
    /// The positions of the flaws so far, in order, each with its number.
    damaged: Vec<(Range<u64>, usize)>,
    /// The positions there of parked records that have been released or dropped.
    retired: HashSet<u64>,
}

/// What the runs and the surviving headers say of the damaged records.
#[derive(Default)]
pub struct Evidence {
    /// The flaw that each of a queue's offsets was in.
    pub offsets: HashMap<QueueId, RangeMap<u64, usize>>,
    /// The records that still waited, each with its flaw.
    pub parked: Vec<(usize, ParkedRow)>,
    /// By flaw, how many bytes of records have been accounted for.
    pub bytes: HashMap<usize, u64>,
}

impl<'a> Examination<'a> {
    pub async fn of(inventory: &'a Inventory) -> Result<Self> {
        let (mut survey, checkpoint) = (Survey::from(inventory, 0), Known::checkpoint(inventory));
        let (mut ledger, mut ahead, mut count) =
            (Ledger::new(&Known::base(inventory)), checkpoint.as_ref(), 0);
        loop {
            let records = survey.next().await?;
            ledger.note_flaws(&survey.flaws);
            let position = records.as_ref().map_or(u64::MAX, |records| records.position);
            if let Some(checkpoint) = ahead.take_if(|checkpoint| position >= checkpoint.position) {
                ledger.compare(checkpoint);
            }
            let Some(records) = records else { break };
            for (position, record) in records.iter() {
                ledger.note(&record.fact, Spot { position, size: record.size() as u32 });
                count += 1;
            }
        }
        let evidence = ledger.hear(inventory, &survey.flaws, checkpoint.as_ref()).await?;
        ledger.finish();

        let is_sound = survey.flaws.is_empty() && inventory.snapshot_fault.is_none();
        let plan = Plan::new(&survey.flaws, &ledger.settings, &ledger.offsets);
        let reporter = Reporter { survey: &survey, ledger: &ledger, evidence: &evidence, plan: &plan };
        let report = reporter.report(count, caches::check(inventory, is_sound).await?);
        Ok(Self { patches: plan.patches, survey, report })
    }
}

impl Ledger {
    fn new(base: &Known) -> Self {
        let (settings, offsets) = (Settings::new(base), Offsets::new(base));
        Self { base: base.position, settings, offsets, damaged: Vec::new(), retired: HashSet::default() }
    }

    /// The last that it has seen may have grown since.
    fn note_flaws(&mut self, flaws: &[Flaw]) {
        let first = self.damaged.pop().map_or(0, |(_, number)| number);
        let numbered = flaws.iter().enumerate().skip(first);
        self.damaged.extend(numbered.filter_map(|(number, flaw)| Some((flaw.positions()?, number))));
    }

    /// The flaws that reach into `positions`.
    pub fn flaws_in(&self, positions: Range<u64>) -> impl Iterator<Item = usize> {
        let from = self.damaged[self.damaged.partition_point(|(it, _)| it.end <= positions.start)..].iter();
        from.take_while(move |(it, _)| it.start < positions.end).map(|(_, number)| *number)
    }

    /// Whether any damage lies where a start would replay it, before `position`.
    fn follows_damage(&self, position: u64) -> bool {
        self.flaws_in(self.base..position).next().is_some()
    }

    fn uses_queue(&mut self, queue: QueueId, position: u64) -> bool {
        let count = queue.index.saturating_add(1);
        self.settings.note_use(Subject::Topic(queue.topic), count, position, self.follows_damage(position))
    }

    fn uses(&mut self, group: GroupId, queue: QueueId, position: u64) -> bool {
        let follows_damage = self.follows_damage(position);
        let has_group =
            group == OPERATOR || self.settings.note_use(Subject::Group(group), 1, position, follows_damage);
        self.uses_queue(queue, position) && has_group
    }

    fn note(&mut self, fact: &Fact, spot @ Spot { position, .. }: Spot) {
        if let Some((queue, entry)) = Entry::of(fact, spot) {
            let is_live = if position < self.base {
                self.offsets.is_live(queue, &entry)
            } else {
                self.uses_queue(queue, position)
            };
            if is_live {
                self.offsets.note_entry(queue, &entry);
            }
        }
        match fact {
            Fact::Messages(stamp) => self.retire(&stamp.releases),
            Fact::Dropped(ticket) => self.retire(&[ticket.position]),
            _ if position < self.base => {}
            Fact::Setting(setting) => self.settings.note(setting, position),
            Fact::Finished(finished) => self.note_finished(finished, position),
            Fact::Parked(parking) => {
                self.uses_queue(parking.contents.queue, position);
                match &parking.source {
                    Source::Producer => {}
                    Source::Queue(finished) => self.note_finished(finished, position),
                    Source::Transaction(Ticket { position, .. }) => self.retire(&[*position]),
                }
            }
            &Fact::Reset { group, queue, offset, .. } if self.uses(group, queue, position) => {
                self.offsets.note_reset(group, queue, offset, position);
            }
            Fact::Head { group, queue, head } if self.uses(*group, *queue, position) && head.attempts > 0 => {
                self.offsets.claim(*queue, head.offset.saturating_add(1));
            }
            Fact::Expired(Expiry { queue, front, parked, .. }) if self.uses_queue(*queue, position) => {
                self.offsets.note_expiry(*queue, front.offset, position);
                self.retire(parked);
            }
            _ => {}
        }
    }

    fn note_finished(&mut self, Finished { group, queue, offsets }: &Finished, position: u64) {
        if self.uses(*group, *queue, position) {
            offsets.iter().for_each(|range| self.offsets.note_finished(*group, *queue, range.clone()));
        }
    }

    fn retire(&mut self, positions: &[u64]) {
        for &position in positions {
            if self.flaws_in(position..position.saturating_add(BLOCK_BYTES as u64)).next().is_some() {
                self.retired.insert(position);
            }
        }
    }

    /// At the checkpoint's position: takes from it what the records so far have lost.
    fn compare(&mut self, checkpoint: &Known) {
        if self.follows_damage(checkpoint.position) {
            self.settings.compare(checkpoint);
            self.offsets.compare(checkpoint);
        }
        checkpoint.queues().for_each(|queue| self.offsets.claim(queue, checkpoint.state.end(queue)));
    }

    async fn hear(
        &mut self,
        inventory: &Inventory,
        flaws: &[Flaw],
        checkpoint: Option<&Known>,
    ) -> Result<Evidence> {
        let (mut evidence, mut parked, mut heard) = (Evidence::default(), Vec::new(), HashSet::default());
        let mut note_entry = |flaw: usize, (queue, entry): QueueRow| {
            if entry.count > 0 {
                evidence
                    .offsets
                    .entry(queue)
                    .or_default()
                    .insert(entry.first_offset..entry.end_offset(), flaw);
            }
        };
        let mut count =
            |flaw: usize, spot: Spot| *evidence.bytes.entry(flaw).or_default() += u64::from(spot.size);
        let mut doubted = Vec::new();
        let remnants = flaws
            .iter()
            .enumerate()
            .flat_map(|(number, flaw)| flaw.remnants.iter().map(move |it| (number, it)));
        for (flaw, Remnant { spot, fact, is_certain }) in remnants {
            if !is_certain {
                doubted.extend(Entry::of(fact, *spot));
                continue;
            }
            heard.insert(spot.position);
            count(flaw, *spot);
            Entry::of(fact, *spot).into_iter().for_each(|row| note_entry(flaw, row));
            if let Fact::Parked(parking) = fact {
                parked.push((flaw, ParkedRow::new(parking, *spot)));
            }
        }
        let wanted = |it: &Generation| self.flaws_in(it.start..it.end).next().is_some();
        let flaw_of = |spot: Spot| {
            let mut near = self.flaws_in(spot.position..spot.end());
            near.find(|flaw| flaws[*flaw].has(spot) && !heard.contains(&spot.position))
        };
        let seen = |row @ (_, entry): QueueRow| {
            if let Some(flaw) = flaw_of(entry.spot()) {
                count(flaw, entry.spot());
                note_entry(flaw, row);
            }
        };
        caches::rows(inventory, wanted, seen).await?;
        let seen = |row: ParkedRow| {
            let spot = Spot { position: row.position, size: row.size };
            parked.extend(flaw_of(spot).inspect(|flaw| count(*flaw, spot)).map(|flaw| (flaw, row)));
        };
        caches::rows(inventory, wanted, seen).await?;

        let had_left =
            |position| checkpoint.is_some_and(|it| position < it.position && !it.has_parked(position));
        parked.retain(|(_, row)| !self.retired.contains(&row.position) && !had_left(row.position));
        let ends =
            evidence.offsets.iter().filter_map(|(queue, it)| Some((*queue, it.last_range_value()?.0.end)));
        // A header that failed its checksum is believed where it fits its queue and its own size.
        let fits = |(queue, entry): &QueueRow| {
            let end = self.offsets.tracks.get(queue).map_or(0, |track| track.end);
            let is_news = checkpoint.is_none_or(|it| entry.position >= it.position);
            is_news
                && entry.first_offset == end
                && entry.count as usize <= entry.size as usize / MESSAGE_BYTES_MIN
        };
        let doubted = doubted.into_iter().filter(fits).map(|(queue, entry)| (queue, entry.end_offset()));
        for (queue, end) in Vec::from_iter(ends.chain(doubted)) {
            self.offsets.claim(queue, end);
        }
        Ok(Evidence { parked, ..evidence })
    }

    fn finish(&mut self) {
        self.settings.finish();
        let damaged_to = self.damaged.last().map_or(0, |(positions, _)| positions.end);
        let is_gone = |queue: QueueId| self.settings.is_deleted(Subject::Topic(queue.topic));
        self.offsets.finish(|queue, after| after < damaged_to && !is_gone(queue));
    }
}
