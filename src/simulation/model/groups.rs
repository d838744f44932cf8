//! Groups: what each is owed, and its place in each queue.

use super::Model;
use super::leases::{Course, Slot};
use super::sends::{Sent, kind_of};
use crate::model::{Name, QueueId, QueueOffset, TopicId};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    Leases,
    Ordered,
    Offsets,
}

pub struct Group {
    pub name: Name,
    pub style: Style,
    pub topics: Vec<Name>,
    /// Whether its filter passes over the messages of kind 0.
    pub is_filtered: bool,
    pub retries_max: u32,
    pub retry_wait_ms: u64,
    /// A reset makes a second delivery right, so only some groups are ever reset.
    pub may_be_reset: bool,
    /// The topics that it is known to read.
    readings: Vec<TopicId>,
    places: BTreeMap<QueueId, Place>,
    /// By topic, the furthest that it may have been reset to.
    resets: BTreeMap<TopicId, u64>,
    pub(super) courses: BTreeMap<Sent, Course>,
    /// By queue, count of resets and offset.
    pub(super) slots: BTreeMap<(QueueId, u32, u64), Slot>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Place {
    /// It may have passed all before this offset, without leasing it.
    passed: u64,
    /// The count of resets and the offset that it has surely reached.
    reached: (u32, u64),
}

impl Group {
    pub fn random(name: Name, style: Style, topics: Vec<Name>) -> Self {
        Self {
            name,
            style,
            topics,
            is_filtered: style != Style::Offsets && fastrand::u8(..3) == 0,
            retries_max: fastrand::u32(1..=3),
            retry_wait_ms: fastrand::u64(20..400),
            may_be_reset: style == Style::Offsets || fastrand::u8(..4) == 0,
            readings: Vec::new(),
            places: BTreeMap::new(),
            resets: BTreeMap::new(),
            courses: BTreeMap::new(),
            slots: BTreeMap::new(),
        }
    }

    pub fn reads(&self, topic: TopicId) -> bool {
        self.readings.contains(&topic)
    }

    /// It is owed all of the topic from these offsets on, and all of any later queue.
    pub fn began(&mut self, topic: TopicId, starts: impl Iterator<Item = (u32, u64)>) {
        if !self.reads(topic) {
            self.readings.push(topic);
            starts.for_each(|(index, offset)| self.passing(QueueId { topic, index }, offset));
        }
    }

    pub fn passing(&mut self, queue: QueueId, offset: u64) {
        let place = self.places.entry(queue).or_default();
        place.passed = place.passed.max(offset);
    }

    pub fn resetting(&mut self, topic: TopicId, offset: u64) {
        self.resets.entry(topic).and_modify(|furthest| *furthest = offset.max(*furthest)).or_insert(offset);
    }

    pub(super) fn was_reset(&self, topic: TopicId) -> bool {
        self.resets.contains_key(&topic)
    }

    /// The count of resets and the offset that a request made now must at least find.
    pub fn reached(&self, queue: QueueId) -> (u32, u64) {
        self.places.get(&queue).copied().unwrap_or_default().reached
    }

    pub fn reach(&mut self, queue: QueueId, reached: (u32, u64)) {
        let place = self.places.entry(queue).or_default();
        place.reached = place.reached.max(reached);
    }

    fn passed(&self, queue: QueueId) -> u64 {
        let own = self.places.get(&queue).map_or(0, |place| place.passed);
        own.max(self.resets.get(&queue.topic).copied().unwrap_or(0))
    }

    pub(super) fn selects(&self, sent: Sent) -> bool {
        !self.is_filtered || kind_of(sent) != 0
    }

    /// Whether it must be given what is at `offset`. With `None`, nobody has seen what that is.
    pub(super) fn is_owed(&self, queue: QueueId, offset: u64, sent: Option<Sent>) -> bool {
        self.reads(queue.topic)
            && offset >= self.passed(queue)
            && sent.map_or(!self.is_filtered, |sent| self.selects(sent))
    }

    /// Whether it surely keeps that from expiring.
    pub(super) fn holds(&self, queue: QueueId, offset: u64, sent: Option<Sent>) -> bool {
        self.is_owed(queue, offset, sent) && sent.is_none_or(|sent| !self.courses.contains_key(&sent))
    }
}

impl Model {
    /// Takes an offset group's place, asked for when it had reached `before`.
    pub fn saw_place(&mut self, group: usize, queue: QueueId, before: (u32, u64), place: QueueOffset) {
        let (found, is_lossy) = ((place.resets, place.offset), self.may_be_taken(queue.topic, None));
        let is_doomed = self.is_doomed(queue.topic);
        let group = &mut self.groups[group];
        assert!(
            found >= before || is_doomed,
            "{} fell back in {queue:?}: {before:?} to {found:?}",
            group.name
        );
        assert!(place.offset <= group.passed(queue) || is_lossy, "{} skipped to {place:?}", group.name);
        group.reach(queue, found);
    }

    pub(super) fn unconsumed(&self, group: &Group) -> Option<String> {
        let topics = self.topics.iter().filter(|(id, _)| !self.is_doomed(**id));
        let mut queues = topics.flat_map(|(&topic, known)| {
            (0..).zip(&known.queues).map(move |(index, queue)| (QueueId { topic, index }, queue))
        });
        queues.find_map(|(id, queue)| {
            let (offset, sent) = queue.slots.iter().find(|&(&offset, &sent)| {
                let course = group.courses.get(&sent);
                let is_taken = offset < queue.range.start && self.may_be_taken(id.topic, Some(sent));
                group.is_owed(id, offset, Some(sent)) && !is_taken && !course.is_some_and(|it| it.may_be_done)
            })?;
            let course = group.courses.get(sent);
            Some(format!("{} never finished {sent:?}, at {offset} of {id:?}: {course:?}", group.name))
        })
    }
}
