//! Topics and their queues: what is at each offset, and whether the rules let it expire.

use super::Model;
use super::sends::Sent;
use crate::model::{self, Fetched, Name, QueueId, QueueRange, Retention, StoredBatch, TopicChange, TopicId};
use crate::runtime;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

#[derive(Debug)]
pub struct Topic {
    pub name: Name,
    pub queues: Vec<Queue>,
    existence: Existence,
    /// `None` while a change awaits its answer.
    retention: Option<Retention>,
    /// The harshest of each that it may ever have had.
    age_min: Duration,
    has_size_bound: bool,
    drops: bool,
    purge: Purge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Existence {
    Alive,
    Doomed,
    Deleted,
}

#[derive(Clone, Copy, Debug)]
enum Purge {
    Never,
    Unanswered,
    Before(Instant),
}

#[derive(Debug, Default)]
pub struct Queue {
    pub slots: BTreeMap<u64, Sent>,
    /// The least that each end can be.
    pub range: QueueRange,
}

impl Model {
    pub fn saw_topic(&mut self, seen: &model::Topic) {
        let topic = self.topics.entry(seen.id).or_insert_with(|| Topic {
            name: seen.name.clone(),
            queues: Vec::new(),
            existence: Existence::Alive,
            retention: None,
            age_min: self.rules.retention,
            has_size_bound: self.rules.has_size_bound,
            drops: false,
            purge: Purge::Never,
        });
        assert!(topic.name == seen.name, "{:?} was {} and is now {}", seen.id, topic.name, seen.name);
        topic.queues.resize_with(topic.queues.len().max(seen.queues as usize), Queue::default);
    }

    /// Takes all of the topics of a broker that has just started.
    pub fn recovered(&mut self, found: &[model::Topic]) {
        for (id, topic) in &mut self.topics {
            let found = found.iter().find(|found| found.id == *id);
            let existence = if found.is_some() { Existence::Alive } else { Existence::Deleted };
            let before = std::mem::replace(&mut topic.existence, existence);
            assert!([existence, Existence::Doomed].contains(&before), "{} is {existence:?}", topic.name);
            let is_kept = |found: &model::Topic| {
                found.queues as usize >= topic.queues.len()
                    && topic.retention.is_none_or(|known| known == found.retention)
            };
            assert!(found.is_none_or(is_kept), "a setting was lost: {found:?}");
            if let Purge::Unanswered = topic.purge {
                topic.purge = Purge::Before(runtime::now());
            }
        }
    }

    fn topic(&mut self, id: TopicId) -> &mut Topic {
        self.topics.get_mut(&id).expect("a topic is seen before it is used")
    }

    pub fn deleting(&mut self, id: TopicId) {
        self.topic(id).existence = Existence::Doomed;
    }

    pub fn deleted(&mut self, id: TopicId) {
        self.topic(id).existence = Existence::Deleted;
    }

    pub fn configuring(&mut self, id: TopicId, change: &TopicChange) {
        let topic = self.topic(id);
        topic.retention = None;
        match *change {
            TopicChange::RetentionMs(Some(ms)) => {
                topic.age_min = topic.age_min.min(Duration::from_millis(ms))
            }
            TopicChange::RetentionBytes(Some(_)) => topic.has_size_bound = true,
            TopicChange::DropsUnconsumed(true) => topic.drops = true,
            _ => {}
        }
    }

    pub fn configured(&mut self, topic: &model::Topic) {
        self.topic(topic.id).retention = Some(topic.retention);
    }

    pub fn purging(&mut self, id: TopicId) {
        self.topic(id).purge = Purge::Unanswered;
    }

    pub fn purged(&mut self, id: TopicId) {
        self.topic(id).purge = Purge::Before(runtime::now());
    }

    /// Whether it has been deleted or may have been, so that nothing in it is owed.
    pub fn is_doomed(&self, id: TopicId) -> bool {
        self.topics[&id].existence != Existence::Alive
    }

    pub(super) fn drops(&self, id: TopicId) -> bool {
        self.topics[&id].drops
    }

    fn queue(&mut self, id: QueueId) -> &mut Queue {
        let queues = &mut self.topic(id.topic).queues;
        queues.resize_with(queues.len().max(id.index as usize + 1), Queue::default);
        &mut queues[id.index as usize]
    }

    /// What a request made now must at least find.
    pub fn range(&mut self, queue: QueueId) -> QueueRange {
        self.queue(queue).range
    }

    pub(super) fn fill_slot(&mut self, id: QueueId, offset: u64, sent: Sent) {
        let queue = self.queue(id);
        let known = *queue.slots.entry(offset).or_insert(sent);
        assert!(known == sent, "{known:?} was lost: offset {offset} of {id:?} now has {sent:?}");
        queue.range.end = queue.range.end.max(offset + 1);
    }

    /// Takes messages that were read from a topic's queue.
    pub(super) fn saw(&mut self, queue: QueueId, stored: &StoredBatch) {
        for (offset, message) in (stored.first_offset..).zip(stored.messages.iter()) {
            self.place(self.identify(&message), queue, offset);
        }
    }

    /// Takes the reply to an unfiltered fetch `from` an offset, made when the queue's range was `before`.
    pub fn fetched(&mut self, queue: QueueId, from: u64, before: QueueRange, fetched: &Fetched) {
        let (start, end) = (fetched.start_offset, fetched.end_offset);
        self.saw_range(queue, before, QueueRange { start, end });
        let mut next = fetched.batches.first().map_or(start.max(from), |it| it.first_offset);
        assert!((from..=start.max(from)).contains(&next), "a fetch of {queue:?} from {from} began at {next}");
        for stored in &fetched.batches {
            assert!(stored.first_offset == next, "a fetch of {queue:?} skipped from {next}");
            self.saw(queue, stored);
            next += u64::from(stored.messages.count());
        }
        let is_next = (next..=next.max(start)).contains(&fetched.next_offset);
        assert!(is_next, "a fetch of {queue:?} goes on at {}, not {next}", fetched.next_offset);
    }

    pub fn saw_range(&mut self, queue: QueueId, before: QueueRange, seen: QueueRange) {
        if self.is_doomed(queue.topic) {
            return;
        }
        assert!(seen.end >= before.end, "messages were lost: {queue:?} was {before:?} and is {seen:?}");
        assert!(
            seen.start >= before.start,
            "expired messages are back: {queue:?} was {before:?}, is {seen:?}"
        );
        let known = self.range(queue);
        (known.start..seen.start).for_each(|offset| self.check_expiry(queue, offset));
        self.queue(queue).range =
            QueueRange { start: known.start.max(seen.start), end: known.end.max(seen.end) };
    }

    /// Whether the message, or with `None` one that was never seen, may go before it is consumed.
    pub(super) fn may_be_taken(&self, topic: TopicId, sent: Option<Sent>) -> bool {
        self.drops(topic) || self.may_be_purged(topic, sent)
    }

    fn may_be_purged(&self, topic: TopicId, sent: Option<Sent>) -> bool {
        match self.topics[&topic].purge {
            Purge::Never => false,
            Purge::Unanswered => true,
            Purge::Before(end) => sent.is_none_or(|(send, _)| self.sends[send].issued.at <= end),
        }
    }

    fn check_expiry(&self, queue: QueueId, offset: u64) {
        let topic = &self.topics[&queue.topic];
        let sent = topic.queues[queue.index as usize].slots.get(&offset).copied();
        if self.may_be_purged(queue.topic, sent) {
            return;
        }
        let is_old =
            sent.is_none_or(|(send, _)| self.time.wall_since(self.sends[send].issued) >= topic.age_min);
        let is_read = self.groups.iter().any(|group| group.topics.contains(&topic.name));
        let makes_room = self.rules.has_small_disk && (is_read || topic.drops);
        assert!(is_old || topic.has_size_bound || makes_room, "offset {offset} of {queue:?} expired early");
        if let Some(group) = self.groups.iter().find(|group| !topic.drops && group.holds(queue, offset, sent))
        {
            panic!("offset {offset} of {queue:?}, {sent:?}, expired before {} consumed it", group.name);
        }
    }

    pub(super) fn expired_unseen(&self, id: QueueId) -> u64 {
        let queue = &self.topics[&id.topic].queues[id.index as usize];
        queue.range.start - queue.slots.range(..queue.range.start).count() as u64
    }
}
