//! Finding room, where damaged records were, for the records that a repair adds.

use super::offsets::{Gap, Offsets};
use super::settings::{self, Restatement, Settings, Subject, Title};
use crate::broker::OPERATOR;
use crate::model::QueueId;
use crate::store::fact::{Fact, Finished};
use crate::store::offline::Flaw;
use crate::store::offline::rewrite::{Patches, record_bytes};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::Range;

/// Each thing that was lost, with the number of the flaw that has room for it, if any has.
#[derive(Default)]
pub struct Plan<'a> {
    pub patches: Patches,
    pub settings: Vec<(&'a Restatement, Option<usize>)>,
    pub gaps: Vec<(QueueId, &'a Gap, Option<usize>)>,
    pub progress: Vec<(&'a Finished, usize)>,
    /// What is left of the holes: by its end, each one's start and flaw.
    room: BTreeMap<u64, (u64, usize)>,
    /// Each count of queues that a restatement gives a subject, and where.
    growth: HashMap<Subject, Vec<(u32, u64)>>,
}

impl<'a> Plan<'a> {
    /// Each goes in the first room that it may, and those with least choice go first.
    pub fn new(flaws: &[Flaw], settings: &'a Settings, offsets: &'a Offsets) -> Self {
        let holes = flaws
            .iter()
            .enumerate()
            .flat_map(|(number, flaw)| flaw.holes.iter().map(move |hole| (hole.end, (hole.start, number))));
        let mut plan = Self { room: holes.collect(), ..Self::default() };
        plan.place_settings(settings);
        plan.place_gaps(settings, offsets);
        for (finished @ Finished { group, queue, .. }, window) in &offsets.forgotten {
            let group = if *group == OPERATOR {
                Some(0)
            } else {
                plan.stated_at(settings, Subject::Group(*group), 1)
            };
            let Some((group, topic)) = group.zip(plan.queue_stated_at(settings, *queue)) else { continue };
            let placed =
                plan.place(Fact::Finished(finished.clone()), window.start.max(group).max(topic)..window.end);
            plan.progress.extend(placed.map(|(_, flaw)| (finished, flaw)));
        }
        plan
    }

    fn place_settings(&mut self, settings: &'a Settings) {
        let mut restatements = Vec::from_iter(&settings.restatements);
        restatements.sort_by_key(|it| it.window.end);
        // Those of one name keep their order.
        let mut latest = HashMap::<Option<Title>, u64>::default();
        for restatement @ Restatement { setting, window, .. } in restatements {
            let subject = Subject::of(setting);
            let latest = latest.entry(settings.title(subject)).or_default();
            let placed = self.place(Fact::Setting(setting.clone()), window.start.max(*latest)..window.end);
            if let Some((position, _)) = placed {
                *latest = position;
                self.growth.entry(subject).or_default().push((settings::queues(setting), position));
            }
            self.settings.push((restatement, placed.map(|(_, flaw)| flaw)));
        }
    }

    fn place_gaps(&mut self, settings: &Settings, offsets: &'a Offsets) {
        let tracks = offsets.tracks.iter();
        let mut gaps =
            Vec::from_iter(tracks.flat_map(|(queue, track)| track.gaps.iter().map(|gap| (*queue, gap))));
        gaps.sort_by_key(|(queue, gap)| (gap.window.end, *queue));
        let mut latest = HashMap::<QueueId, u64>::default();
        for (queue, gap @ Gap { offsets, window, stored_at }) in gaps {
            let Some(stated_at) = self.queue_stated_at(settings, queue) else { continue };
            let (latest, count) =
                (latest.entry(queue).or_insert(stated_at), (offsets.end - offsets.start) as u32);
            let lost = Fact::Lost { queue, first_offset: offsets.start, count, stored_at: *stored_at };
            let placed = self.place(lost, window.start.max(*latest)..window.end);
            *latest = placed.map_or(*latest, |(position, _)| position);
            self.gaps.push((queue, gap, placed.map(|(_, flaw)| flaw)));
        }
    }

    fn queue_stated_at(&self, settings: &Settings, queue: QueueId) -> Option<u64> {
        self.stated_at(settings, Subject::Topic(queue.topic), queue.index.saturating_add(1))
    }

    /// From where on a replay will know that `subject` has this many queues.
    fn stated_at(&self, settings: &Settings, subject: Subject, queues: u32) -> Option<u64> {
        let restated = self.growth.get(&subject).into_iter().flatten().filter(|(count, _)| *count >= queues);
        restated.map(|(_, position)| *position).chain(settings.stated_at(subject, queues)).min()
    }

    /// Puts `fact` at the start of the first room in `window`, and returns its position and flaw. A window starts
    /// at a record or at a frame, and so never inside any room.
    fn place(&mut self, fact: Fact, window: Range<u64>) -> Option<(u64, usize)> {
        let size = record_bytes(&fact);
        let mut rooms =
            self.room.range_mut(window.start + 1..).take_while(|(_, (start, _))| *start < window.end);
        let (_, (start, flaw)) =
            rooms.find(|(end, (start, _))| *start >= window.start && start + size <= **end)?;
        *start += size;
        self.patches.insert(*start - size, fact);
        Some((*start - size, *flaw))
    }
}
