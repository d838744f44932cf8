//! Where a topic ended when a consumer opened, so that a busy producer cannot keep it from stopping.

use crate::client::consumer::session::TICK;
use crate::model::{GroupStatus, QueueBatch, Span, Subscription, Topic};
use foldhash::HashSet;
use std::time::Instant;

pub struct Horizon {
    topic: Topic,
    ends: Vec<u64>,
    /// The queues that it has yet to see the end of.
    unread: HashSet<u32>,
    /// Whether it has taken newer messages since the last survey began.
    overshot: bool,
    /// When the next survey may begin. `None` while one is out.
    survey_at: Option<Instant>,
}

impl Horizon {
    pub fn new(topic: Topic, ends: Vec<u64>, now: Instant) -> Self {
        Self { topic, ends, unread: HashSet::default(), overshot: false, survey_at: Some(now) }
    }

    pub fn on_joined(&mut self, subscription: &Subscription) {
        let unread = subscription.offsets.iter().filter(|it| it.offset < self.end(it.queue));
        self.unread = unread.map(|it| it.queue).collect();
    }

    /// Whether to take `batch`. Newer messages are taken while older ones may be behind them, since a member
    /// cannot choose its queues.
    pub fn admits(&mut self, batch: &QueueBatch) -> bool {
        if batch.queue.topic != self.topic.id {
            return true;
        }
        let (offsets, end) = (batch.span().offsets(), self.end(batch.queue.index));
        if offsets.end >= end {
            self.unread.remove(&batch.queue.index);
        }
        self.overshot |= offsets.start >= end && !self.unread.is_empty();
        offsets.start < end || !self.unread.is_empty()
    }

    /// Whether to ask for the group's progress now. Nothing else shows that the filter, or another member,
    /// has finished a queue's last message.
    pub fn begin_survey(&mut self, now: Instant) -> bool {
        let begins = self.survey_at.take_if(|at| self.overshot && *at <= now).is_some();
        self.overshot &= !begins;
        begins
    }

    pub fn on_surveyed(&mut self, status: Option<&GroupStatus>, now: Instant) {
        self.survey_at = Some(now + TICK);
        for queue in status.into_iter().flat_map(|status| &status.queues) {
            if queue.topic == self.topic.name && queue.offset >= self.end(queue.queue) {
                self.unread.remove(&queue.queue);
            }
        }
    }

    pub fn on_returned(&mut self, span: Span) {
        if span.queue.topic == self.topic.id && span.first_offset < self.end(span.queue.index) {
            self.unread.insert(span.queue.index);
        }
    }

    fn end(&self, queue: u32) -> u64 {
        self.ends.get(queue as usize).copied().unwrap_or(0)
    }
}
