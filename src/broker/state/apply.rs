//! The one path by which committed facts change the state.
//!
//! A fact about a topic or group that is gone is dropped: its owner decided it before it saw the deletion,
//! so it counts as having happened just before.

use super::{Half, SETTINGS_SHARD, State};
use crate::broker::Mark;
use crate::broker::parked::Stage;
use crate::broker::progress::{Done, Progress};
use crate::model::{Fate, GroupId, MemberId, Placed, QueueId, Sequence, Ticket, Timestamp, Topic, TopicId};
use crate::store::fact::{
    Contents, Due, Expiry, Fact, Finished, Group, Parking, Setting, Source, Stamp, Wait,
};
use crate::store::index::{Entry, KeyRow, OnceRow, ParkedRow, Row, owner};
use crate::store::record::Spot;

/// How many timers' and transactions' fates a shard remembers.
pub const FATES_MAX: usize = 16_384;
/// Fences everybody, until a queue is next assigned.
const NO_MEMBER_YET: MemberId = MemberId(u64::MAX);

/// The shards that apply a fact.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Audience {
    One(usize),
    /// The owners of the queue that messages leave and of the one that they are bound for.
    Two(usize, usize),
    All,
}

impl Audience {
    #[inline]
    pub fn of(fact: &Fact, shards: usize) -> Self {
        let (queue, source) = match fact {
            Fact::Setting(_) => return Self::All,
            Fact::Blank => return Self::One(SETTINGS_SHARD),
            Fact::Messages(stamp) => (stamp.contents.queue, None),
            Fact::Parked(Parking { contents, source, .. }) => match source {
                Source::Producer => (contents.queue, None),
                Source::Queue(Finished { queue, .. }) | Source::Transaction(Ticket { queue, .. }) => {
                    (contents.queue, Some(owner(*queue, shards)))
                }
            },
            Fact::Finished(Finished { queue, .. })
            | Fact::Reset { queue, .. }
            | Fact::Head { queue, .. }
            | Fact::Duplicate { queue, .. }
            | Fact::Expired(Expiry { queue, .. })
            | Fact::Key { queue, .. }
            | Fact::Lost { queue, .. }
            | Fact::Dropped(Ticket { queue, .. })
            | Fact::Checked { ticket: Ticket { queue, .. }, .. } => (*queue, None),
        };
        let shard = owner(queue, shards);
        source.filter(|source| *source != shard).map_or(Self::One(shard), |source| Self::Two(source, shard))
    }

    pub fn shards(self, shards: usize) -> impl Iterator<Item = usize> {
        let (range, other) = match self {
            Self::One(shard) => (shard..shard + 1, None),
            Self::Two(first, second) => (first..first + 1, Some(second)),
            Self::All => (0..shards, None),
        };
        range.chain(other)
    }
}

/// What an applied fact means to a waiting reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Changed {
    Nothing,
    Queue(QueueId),
    Topic(TopicId),
}

impl State {
    /// Applies the committed record at `spot`.
    #[inline]
    pub fn apply(&mut self, fact: &Fact, spot: Spot) -> Changed {
        if fact.indexed_queue().is_some_and(|queue| self.owns(queue)) {
            KeyRow::index(fact, spot, &mut self.keys);
            if let Some(row) = OnceRow::of(fact, spot) {
                self.once.index(row);
                if !self.is_open {
                    self.once.recall(row.once, self.started_at);
                }
            }
        }
        if self.reindexing.is_some() {
            self.reindex(fact, spot);
            return Changed::Nothing;
        }
        match fact {
            Fact::Messages(stamp) => return self.apply_messages(stamp, spot),
            Fact::Setting(setting) => return self.apply_setting(setting),
            Fact::Parked(parking) => self.apply_parked(parking, spot),
            Fact::Finished(finished) => self.apply_finished(finished),
            &Fact::Reset { group, queue, offset, resets } => {
                self.apply_progress(group, queue, |done| done.reset(offset, resets));
            }
            Fact::Head { group, queue, head } => {
                self.apply_progress(*group, *queue, |done| done.head = head.clone())
            }
            Fact::Expired(expiry) => self.apply_expiry(expiry),
            Fact::Lost { .. } => {
                _ = Entry::of(fact, spot).map(|(queue, entry)| self.push_entry(queue, entry))
            }
            Fact::Key { .. } | Fact::Blank => {}
            Fact::Dropped(ticket) => self.retire(ticket.position, Fate::Dropped),
            &Fact::Checked { ticket, checks, next } => self.apply_checked(ticket.position, checks, next),
            &Fact::Duplicate { queue, sequence, stored_at } => {
                self.apply_send(queue, sequence, 1, Placed::Duplicate, stored_at);
            }
        }
        Changed::Nothing
    }

    #[inline]
    fn apply_messages(&mut self, stamp: &Stamp, spot: Spot) -> Changed {
        let Contents { queue: id, count, stored_at, sequence, .. } = stamp.contents;
        if !self.push_entry(id, Entry::new(stamp, spot)) {
            return Changed::Nothing;
        }
        if !self.is_open {
            self.apply_send(id, sequence, count, Placed::Offset(stamp.first_offset), stored_at);
        }
        stamp.releases.iter().for_each(|position| self.retire(*position, Fate::Delivered));
        Changed::Queue(id)
    }

    /// Adds a record to its queue, unless its topic is gone.
    #[inline]
    pub(super) fn push_entry(&mut self, id: QueueId, entry: Entry) -> bool {
        let Ok(queue) = self.open_queue(id) else { return false };
        queue.index.push(entry);
        if queue.review_at.is_none() && self.is_open {
            self.plan_review(id, Timestamp(0));
        }
        self.hold(id.topic, entry.size.into());
        true
    }

    /// Tells a send's stream where it went.
    fn apply_send(
        &mut self,
        queue: QueueId,
        sequence: Sequence,
        count: u32,
        placed: Placed,
        stored_at: Timestamp,
    ) {
        let (is_open, used_at) = (self.is_open, stored_at.min(self.started_at));
        match self.open_queue(queue) {
            Ok(queue) if is_open => queue.streams.place(sequence, placed),
            Ok(queue) => queue.streams.note(sequence, count, Some(placed), used_at),
            Err(_) => {}
        }
    }

    fn apply_parked(&mut self, parking: &Parking, spot @ Spot { position, .. }: Spot) {
        match &parking.source {
            Source::Queue(finished) if self.owns(finished.queue) => self.apply_finished(finished),
            Source::Transaction(ticket) if self.owns(ticket.queue) => {
                self.retire(ticket.position, Fate::Abandoned)
            }
            _ => {}
        }
        let (Contents { queue, count, stored_at, sequence, .. }, Parking { due, wait, .. }) =
            (&parking.contents, parking);
        if !self.owns(*queue) {
            return;
        }
        let row = ParkedRow::new(parking, spot);
        let is_live = self.count_parked(&row);
        self.parked.push(row, is_live);
        if is_live {
            self.apply_send(
                *queue,
                *sequence,
                *count,
                Placed::Parked(Ticket { queue: *queue, position }),
                *stored_at,
            );
            let half = |producers| (position, Half { queue: *queue, producers, checks: 0 });
            self.halves.extend(parking.producers.clone().map(half));
            self.mark(position, *due, *wait);
        }
    }

    /// Counts a parked record in, unless its topic is gone.
    pub(super) fn count_parked(&mut self, row: &ParkedRow) -> bool {
        let Ok(queue) = self.open_queue(row.queue) else { return false };
        queue.parked += u64::from(row.count);
        *self.parked_counts.entry(row.wait).or_default() += u64::from(row.count);
        self.hold(row.queue.topic, row.size.into()).park(row);
        true
    }

    fn mark(&mut self, position: u64, due: Due, wait: Wait) {
        if self.is_open {
            self.news.marks.push(Mark {
                due: if wait == Wait::AT { due.wall } else { due.steady },
                position,
                wait,
            });
        }
    }

    fn apply_checked(&mut self, position: u64, checks: u32, next: Due) {
        self.halves.entry(position).and_modify(|half| half.checks = checks);
        let Some(parked) = self.parked.get_mut(position) else { return };
        parked.due = next.wall;
        if parked.stage == Stage::Checking {
            parked.stage = Stage::Scheduled;
            self.mark(position, next, Wait::TRANSACTION);
        }
    }

    pub(super) fn retire(&mut self, position: u64, fate: Fate) {
        let Some(parked) = self.parked.remove(position) else { return };
        self.queues.entry(parked.queue()).and_modify(|queue| queue.parked -= u64::from(parked.count));
        self.parked_counts.entry(parked.wait).and_modify(|count| *count -= u64::from(parked.count));
        self.let_go(parked.queue().topic, parked.size.into(), true);
        if parked.wait == Wait::TRANSACTION {
            self.stop_asking(position);
            self.halves.remove(&position);
        }
        if self.is_open && parked.stage == Stage::Scheduled {
            self.news.unmarks.push(position);
        }
        if [Wait::TRANSACTION, Wait::AT, Wait::AFTER].contains(&parked.wait) {
            if self.fates.len() >= FATES_MAX {
                self.fates.pop_front();
            }
            self.fates.push_back((position, fate));
            self.news.fates.extend(self.is_open.then_some((position, fate)));
        }
    }

    fn apply_finished(&mut self, Finished { group, queue, offsets }: &Finished) {
        self.apply_progress(*group, *queue, |done| {
            done.is_placed = true;
            offsets.iter().for_each(|range| done.finish(range.clone()));
        });
    }

    pub(super) fn apply_progress(&mut self, group: GroupId, queue: QueueId, change: impl FnOnce(&mut Done)) {
        let start = self.front(queue).offset;
        if let Ok(done) = self.open_progress(group, queue).map(Progress::apply) {
            change(done);
            if done.watermark() < start {
                done.pass(start);
            }
        }
    }

    fn apply_setting(&mut self, setting: &Setting) -> Changed {
        let changed = match *setting {
            Setting::Topic(ref topic) if self.catalog.has_topic(topic.id) => Changed::Topic(topic.id),
            Setting::Topic(_) | Setting::Writable(_) => Changed::Nothing,
            Setting::Group(ref group) => {
                self.fence_old_filters(group);
                Changed::Nothing
            }
            Setting::TopicDeleted(topic) => {
                self.remove_topic(topic);
                Changed::Topic(topic)
            }
            Setting::GroupDeleted(group) => {
                self.queues.values_mut().for_each(|queue| _ = queue.groups.remove(&group));
                self.rosters.retain(|(id, _)| id != group);
                Changed::Nothing
            }
        };
        self.catalog.apply(setting);
        if let (Setting::Topic(topic), Changed::Topic(_), true) = (setting, changed, self.is_open) {
            topic.queue_ids().for_each(|queue| self.plan_review(queue, Timestamp(0)));
        }
        changed
    }

    /// A commit from an offset consumer whose filter has been replaced would skip what the new one selects.
    fn fence_old_filters(&mut self, group: &Group) {
        let Ok(before) = self.catalog.group_by_id(group.id) else { return };
        let changed =
            before.topics.iter().zip(&group.topics).filter(|(before, after)| before.filter != after.filter);
        let topics = changed.filter_map(|(_, listing)| self.catalog.topic(&listing.topic).ok());
        for queue in Vec::from_iter(topics.flat_map(Topic::queue_ids)) {
            let assigned = self.progress_mut(group.id, queue).filter(|it| it.assignee != MemberId(0));
            assigned.into_iter().for_each(|progress| progress.assignee = NO_MEMBER_YET);
        }
    }

    fn remove_topic(&mut self, topic: TopicId) {
        let queues = 0..self.catalog.topic_by_id(topic).map_or(0, |topic| topic.queues);
        let mut parked = 0;
        for id in queues.map(|index| QueueId { topic, index }) {
            let Some(queue) = self.queues.remove(&id) else { continue };
            queue.review_at.iter().for_each(|at| _ = self.reviews.remove(&(*at, id)));
            self.let_go(topic, queue.index.saved().bytes, false);
            parked += queue.parked;
        }
        if parked > 0 {
            let tickets =
                self.parked.iter().map(|(ticket, _)| ticket).filter(|ticket| ticket.queue.topic == topic);
            let positions = Vec::from_iter(tickets.map(|ticket| ticket.position));
            positions.into_iter().for_each(|position| self.retire(position, Fate::Dropped));
        }
        self.rosters.retain(|(_, id)| id != topic);
    }
}
