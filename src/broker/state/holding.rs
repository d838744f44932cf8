//! What each topic's live records take in the log, and for whom they are kept.

use super::State;
use crate::model::{GroupId, QueueId, Timestamp, TopicId};
use crate::store::index::ParkedRow;
use std::collections::BTreeMap;

/// One topic's part on one shard.
#[derive(Clone, Copy, Debug, Default)]
pub struct Held {
    /// With what is parked.
    pub bytes: u64,
    pub parked_bytes: u64,
    /// While any is parked: none lies before this position, or was stored before this time.
    pub(super) parked_since: (u64, Timestamp),
}

/// A topic's part on one shard, with what each group keeps of it from expiring.
#[derive(Clone, Debug, Default)]
pub struct Holder {
    pub held: Held,
    pub lost: u64,
    pub groups: BTreeMap<GroupId, u64>,
}

impl Held {
    /// Notes that a record which has been counted in is a parked one.
    pub(super) fn park(&mut self, row: &ParkedRow) {
        let (position, stored_at) =
            if self.parked_bytes > 0 { self.parked_since } else { (row.position, row.stored_at) };
        self.parked_since = (position.min(row.position), stored_at.min(row.stored_at));
        self.parked_bytes += u64::from(row.size);
    }
}

impl Holder {
    /// Adds another shard's part.
    #[must_use]
    pub fn plus(mut self, other: Self) -> Self {
        self.held.bytes += other.held.bytes;
        self.held.parked_bytes += other.held.parked_bytes;
        self.lost += other.lost;
        other.groups.into_iter().for_each(|(group, bytes)| *self.groups.entry(group).or_default() += bytes);
        self
    }
}

impl State {
    #[inline]
    pub(super) fn hold(&mut self, topic: TopicId, bytes: u64) -> &mut Held {
        self.held_bytes += bytes;
        let held = self.held.entry(topic).or_default();
        held.bytes += bytes;
        held
    }

    pub(super) fn let_go(&mut self, topic: TopicId, bytes: u64, was_parked: bool) {
        let Some(held) = self.held.get_mut(&topic) else { return };
        (self.held_bytes, self.freed_bytes) = (self.held_bytes - bytes, self.freed_bytes + bytes);
        held.bytes -= bytes;
        held.parked_bytes -= if was_parked { bytes } else { 0 };
        if held.bytes == 0 {
            self.held.remove(&topic);
        }
    }

    /// What this shard's live records take in the log.
    pub fn held_bytes(&self) -> u64 {
        self.held_bytes
    }

    /// What the records took that have stopped being live since it was last asked.
    #[inline]
    pub fn take_freed_bytes(&mut self) -> u64 {
        std::mem::take(&mut self.freed_bytes)
    }

    pub fn held_by(&self, topic: TopicId) -> u64 {
        self.held.get(&topic).map_or(0, |held| held.bytes)
    }

    /// The `count_max` topics that hold most on this shard, in no order.
    pub fn largest_topics(&self, bytes_min: u64, count_max: usize) -> Vec<(TopicId, u64)> {
        let all = self.held.iter().map(|(topic, held)| (*topic, held.bytes));
        let mut large = Vec::from_iter(all.filter(|(_, bytes)| *bytes >= bytes_min));
        if large.len() > count_max {
            large.select_nth_unstable_by_key(count_max, |(topic, bytes)| (std::cmp::Reverse(*bytes), *topic));
            large.truncate(count_max);
        }
        large
    }

    /// A group's bytes are its share of each queue by count of messages.
    pub fn holder(&self, topic: TopicId) -> Holder {
        let mut holder =
            Holder { held: self.held.get(&topic).copied().unwrap_or_default(), ..Holder::default() };
        for (id, queue) in self.own_queues(topic).filter_map(|id| Some((id, self.queues.get(&id)?))) {
            let (bytes, messages) = (u128::from(queue.index.saved().bytes), queue.end() - queue.start());
            holder.lost += queue.lost;
            for (group, place) in self.places_owed(id).filter(|(_, place)| *place < queue.end()) {
                let share = bytes * u128::from(queue.end() - place) / u128::from(messages);
                *holder.groups.entry(group).or_default() += share as u64;
            }
        }
        holder
    }

    /// The topic's queues that this shard owns.
    pub(super) fn own_queues(&self, topic: TopicId) -> impl Iterator<Item = QueueId> {
        let all = self.catalog.topic_by_id(topic).into_iter().flat_map(|topic| topic.queue_ids());
        all.filter(|queue| self.owns(*queue))
    }

    /// Each group that is owed the queue's messages, with the oldest that it has not finished.
    pub(super) fn places_owed(&self, id: QueueId) -> impl Iterator<Item = (GroupId, u64)> {
        let known = self.queues.get(&id).zip(self.catalog.topic_by_id(id.topic).ok());
        known.into_iter().flat_map(|(queue, topic)| {
            let is_placed = |group: &GroupId| queue.groups.get(group).is_some_and(|it| it.latest.is_placed);
            let unplaced = self.catalog.owed(&topic.name).filter(move |group| !is_placed(group));
            unplaced.chain(queue.groups.keys().copied().filter(is_placed)).map(|group| {
                (group, queue.groups.get(&group).map_or(queue.next_start, |it| it.latest.watermark()))
            })
        })
    }
}
