//! Expiry: moving a queue's front past its oldest records, and dropping parked ones where a topic allows that.
//!
//! The shard looks the records up, since that may read the disk, and expires nothing more in a queue until the
//! last expiry there has been applied.

use super::State;
use crate::broker::Log;
use crate::model::{Fate, QueueId, Timestamp, Topic, TopicId};
use crate::store::fact::{Expiry, Fact, Front};
use crate::store::index::Entry;
use crate::store::record::Body;
use std::collections::BTreeMap;
use std::ops::Range;

/// A queue is looked at when its oldest message is this part of its age overdue, so that many expire at once.
const SLACK_PARTS: u64 = 16;
const SLACK_MS_MAX: u64 = 60_000;
const PARKED_IN_A_RECORD_MAX: usize = 1024;

/// Which queues give up their oldest records when there are too many.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Topic(TopicId),
    Broker,
    /// For lack of space, and so before their time: not those of a topic that no group has consumed.
    Consumed,
}

/// The records that lie before a position, or were stored before a time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cut {
    pub position: u64,
    pub time: Timestamp,
}

/// A queue's first records: where it begins without them, and what they take in the log.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passed {
    front: Front,
    pub bytes: u64,
}

impl Cut {
    fn covers(self, position: u64, stored_at: Timestamp) -> bool {
        position < self.position || stored_at < self.time
    }

    /// Whether it takes the record, of a queue that may expire up to the offset `end`.
    pub fn takes(self, entry: &Entry, end: u64) -> bool {
        entry.end_offset() <= end && self.covers(entry.position, entry.stored_at)
    }
}

impl Passed {
    pub fn add(&mut self, entry: &Entry) {
        self.front =
            Front { offset: entry.end_offset(), position: entry.spot().end(), stored_at: entry.stored_at };
        self.bytes += u64::from(entry.size);
    }
}

impl State {
    /// The topic's age, and how long past it a message may stay.
    fn age_ms(&self, topic: &Topic) -> (u64, u64) {
        let age_ms = topic.retention.age_ms.unwrap_or(self.rules.retention_ms);
        (age_ms, (age_ms / SLACK_PARTS).clamp(1, SLACK_MS_MAX))
    }

    fn aged(&self, topic: &Topic, now: Timestamp) -> Cut {
        Cut { position: 0, time: Timestamp(now.0.saturating_sub(self.age_ms(topic).0)) }
    }

    /// Sets when the queue is next looked at, having been last at `now`.
    pub fn plan_review(&mut self, id: QueueId, now: Timestamp) {
        let Ok((age_ms, slack_ms)) = self.catalog.topic_by_id(id.topic).map(|topic| self.age_ms(topic))
        else {
            return;
        };
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let due = queue.index.oldest().map_or(now, |oldest| oldest.stored_at.after(age_ms).max(now));
        let at = (!queue.index.is_empty()).then(|| due.after(slack_ms));
        std::mem::replace(&mut queue.review_at, at)
            .iter()
            .for_each(|before| _ = self.reviews.remove(&(*before, id)));
        self.reviews.extend(at.map(|at| (at, id)));
    }

    /// Queues that may have messages past their age, each with which. Each must go to [`Self::plan_review`].
    pub fn due_reviews(&self, now: Timestamp, count_max: usize) -> Vec<(QueueId, Cut)> {
        let due = self.reviews.iter().take_while(|(at, _)| *at <= now).take(count_max);
        due.filter_map(|(_, id)| Some((*id, self.aged(self.catalog.topic_by_id(id.topic).ok()?, now))))
            .collect()
    }

    /// The offsets that the queue may give up, unless it is known to have no whole record there that `cut` takes.
    pub fn expirable(&self, id: QueueId, cut: Cut) -> Option<Range<u64>> {
        let queue = self.queues.get(&id).filter(|queue| !queue.index.is_empty())?;
        let takes_oldest = |end| queue.index.oldest().is_none_or(|oldest| cut.takes(&oldest, end));
        let drops = takes_oldest(u64::MAX)
            .then(|| self.catalog.topic_by_id(id.topic).ok())??
            .retention
            .drops_unconsumed;
        let end = self.places_owed(id).filter(|_| !drops).map(|(_, place)| place).fold(queue.end(), u64::min);
        Some(queue.start()..end).filter(|offsets| !offsets.is_empty() && takes_oldest(end))
    }

    /// This shard's queues in `scope` that `cut` may take from, each with a position that its oldest record is not before.
    pub fn expirable_in(&self, scope: Scope, cut: Cut) -> Vec<(u64, QueueId)> {
        let ids = match scope {
            Scope::Topic(topic) => Vec::from_iter(self.own_queues(topic)),
            Scope::Broker | Scope::Consumed => Vec::from_iter(self.queues.keys().copied()),
        };
        let drops =
            |id: &QueueId| self.catalog.topic_by_id(id.topic).is_ok_and(|it| it.retention.drops_unconsumed);
        let is_in_scope =
            |id: &QueueId| scope != Scope::Consumed || self.places_owed(*id).next().is_some() || drops(id);
        let position = |id| self.oldest(id).map_or(self.front(id).position, |oldest| oldest.position);
        let ids = ids.into_iter().filter(|id| self.expirable(*id, cut).is_some() && is_in_scope(id));
        ids.map(|id| (position(id), id)).collect()
    }

    /// The queue's first record, unless it has none or that has yet to be looked up.
    pub fn oldest(&self, queue: QueueId) -> Option<Entry> {
        self.queues.get(&queue)?.index.oldest()
    }

    /// Takes a record that has been looked up, in case it is the queue's first.
    pub fn note_oldest(&mut self, queue: QueueId, entry: Entry) {
        self.queues.entry(queue).and_modify(|queue| queue.index.note_oldest(entry));
    }

    /// Expires the queue's first records, unless a group has come to want them since they were looked up.
    pub fn expire(&mut self, queue: QueueId, passed: Passed, log: Log) -> bool {
        let everything = Cut { position: u64::MAX, time: Timestamp(0) };
        let may = self.expirable(queue, everything).is_some_and(|offsets| passed.front.offset <= offsets.end);
        may && self.move_front(queue, passed, log) > 0
    }

    /// Expires all that the queue has, none of which lies from `position` on. Returns how many messages that is.
    pub fn purge(&mut self, id: QueueId, position: u64, log: Log) -> u64 {
        let Some(queue) = self.queues.get(&id) else { return 0 };
        let ((offset, stored_at), bytes) = (queue.index.end(), queue.index.saved().bytes);
        self.move_front(id, Passed { front: Front { offset, position, stored_at }, bytes }, log)
    }

    fn move_front(&mut self, id: QueueId, Passed { front, bytes }: Passed, log: Log) -> u64 {
        let behind = Vec::from_iter(self.places_owed(id).filter(|(_, place)| *place < front.offset));
        let Some(queue) = self.queues.get_mut(&id).filter(|queue| front.offset > queue.next_start) else {
            return 0;
        };
        let offsets = std::mem::replace(&mut queue.next_start, front.offset)..front.offset;
        let unfinished = |group| match queue.groups.get(&group) {
            Some(progress) => progress.latest.offsets.gaps(&offsets).map(|gap| gap.end - gap.start).sum(),
            None => offsets.end - offsets.start,
        };
        let missed = Vec::from_iter(behind.into_iter().map(|(group, _)| (group, unfinished(group))));
        queue.groups.values_mut().for_each(|progress| progress.pass(front.offset));
        // An ordered group may have been waiting on one of them.
        self.news.topics.extend((!missed.is_empty()).then_some(id.topic));
        log(&Fact::Expired(Expiry { queue: id, front, bytes, missed, parked: Vec::new() }), Body::default());
        offsets.end - offsets.start
    }

    /// The topics in `scope` that let parked records be dropped and have some, each with a position and a time that
    /// none of those is before.
    pub fn droppable(&self, scope: Scope) -> impl Iterator<Item = (&Topic, (u64, Timestamp))> {
        let (one, all) = match scope {
            Scope::Topic(id) => (self.catalog.topic_by_id(id).ok(), None),
            Scope::Broker | Scope::Consumed => (None, Some(self.catalog.bounded_topics())),
        };
        let topics =
            one.into_iter().chain(all.into_iter().flatten()).filter(|it| it.retention.drops_unconsumed);
        topics.filter_map(|it| {
            Some((it, self.held.get(&it.id).filter(|held| held.parked_bytes > 0)?.parked_since))
        })
    }

    /// Those of [`Self::droppable`] that have parked records past their age, each with which.
    pub fn aged_parked(&self, now: Timestamp) -> BTreeMap<TopicId, Cut> {
        let is_due = |topic, since: Timestamp| since.after(self.age_ms(topic).1) < self.aged(topic, now).time;
        let due = self.droppable(Scope::Broker).filter(|(topic, (_, since))| is_due(topic, *since));
        due.map(|(topic, _)| (topic.id, self.aged(topic, now))).collect()
    }

    /// The parked records that each topic's cut takes, in shares for [`Self::drop_parked`].
    pub fn find_parked(&mut self, cuts: &BTreeMap<TopicId, Cut>) -> Vec<(QueueId, Vec<u64>)> {
        let mut since =
            BTreeMap::from_iter(cuts.keys().map(|topic| (*topic, (u64::MAX, Timestamp(u64::MAX)))));
        let mut found = BTreeMap::<QueueId, Vec<u64>>::new();
        let waiting = self.parked.iter().filter(|(_, it)| it.is_undecided());
        for (ticket, parked) in waiting.take(if cuts.is_empty() { 0 } else { usize::MAX }) {
            let Some((cut, since)) = cuts.get(&ticket.queue.topic).zip(since.get_mut(&ticket.queue.topic))
            else {
                continue;
            };
            match cut.covers(ticket.position, parked.stored_at()) {
                true => found.entry(ticket.queue).or_default().push(ticket.position),
                false => *since = (since.0.min(ticket.position), since.1.min(parked.stored_at())),
            }
        }
        since
            .into_iter()
            .for_each(|(topic, since)| _ = self.held.entry(topic).and_modify(|it| it.parked_since = since));
        let shares = found
            .iter()
            .flat_map(|(queue, all)| all.chunks(PARKED_IN_A_RECORD_MAX).map(|it| (*queue, it.to_vec())));
        shares.collect()
    }

    /// Drops parked records that have just been found, and returns what they take in the log.
    pub fn drop_parked(&mut self, queue: QueueId, parked: Vec<u64>, log: Log) -> u64 {
        let bytes = parked
            .iter()
            .filter_map(|position| self.parked.get(*position))
            .map(|it| u64::from(it.size))
            .sum();
        parked.iter().for_each(|position| _ = self.set_leaving(*position));
        let (front, missed) = Default::default();
        log(&Fact::Expired(Expiry { queue, front, bytes: 0, missed, parked }), Body::default());
        bytes
    }

    pub(super) fn apply_expiry(&mut self, Expiry { queue: id, front, bytes, missed, parked }: &Expiry) {
        let dropped: u64 =
            parked.iter().filter_map(|at| self.parked.get(*at)).map(|it| u64::from(it.count)).sum();
        parked.iter().for_each(|position| self.retire(*position, Fate::Dropped));
        let Some(queue) = self.queues.get_mut(id) else { return };
        let before = queue.index.saved().bytes;
        queue.index.expire(*front, *bytes);
        queue.lost += dropped + missed.iter().map(|(_, count)| *count).max().unwrap_or(0);
        let applied = queue.groups.values_mut().filter(|progress| progress.applied().is_some());
        applied.for_each(|progress| progress.apply().pass(front.offset));
        let freed = before - queue.index.saved().bytes;
        self.let_go(id.topic, freed, false);
        missed.iter().for_each(|(group, count)| self.apply_progress(*group, *id, |done| done.lost += count));
    }
}
