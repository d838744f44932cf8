//! Where a topic ended when a consumer opened, so that a busy producer cannot keep it from stopping.

use crate::model::{QueueBatch, Span, Subscription, TopicId};
use foldhash::HashSet;

pub struct Horizon {
    topic: TopicId,
    ends: Vec<u64>,
    /// The queues that it has yet to see the end of.
    unread: HashSet<u32>,
}

impl Horizon {
    pub fn new(topic: TopicId, ends: Vec<u64>) -> Self {
        Self { topic, ends, unread: HashSet::default() }
    }

    pub fn on_joined(&mut self, subscription: &Subscription) {
        let unread = subscription.offsets.iter().filter(|it| it.offset < self.end(it.queue));
        self.unread = unread.map(|it| it.queue).collect();
    }

    /// Whether to take `batch`. Newer messages are taken while older ones may be behind them, since a member
    /// cannot choose its queues.
    pub fn admits(&mut self, batch: &QueueBatch) -> bool {
        if batch.queue.topic != self.topic {
            return true;
        }
        let (offsets, end) = (batch.span().offsets(), self.end(batch.queue.index));
        if offsets.end >= end {
            self.unread.remove(&batch.queue.index);
        }
        offsets.start < end || !self.unread.is_empty()
    }

    pub fn on_returned(&mut self, span: Span) {
        if span.queue.topic == self.topic && span.first_offset < self.end(span.queue.index) {
            self.unread.insert(span.queue.index);
        }
    }

    fn end(&self, queue: u32) -> u64 {
        self.ends.get(queue as usize).copied().unwrap_or(0)
    }
}
