//! A leased message as the application sees it: under the topic, queue and offset that it was sent to.

use crate::client::BrokerName;
use crate::client::consumer::received::{Received, ReceivedBatch};
use crate::model::{Cause, MessageId, MessageView, Name, Origin, Timestamp};
use bytes::Bytes;

/// One delivery of a message. Clones share its bytes.
#[derive(Clone, Debug)]
pub struct Job {
    received: Received,
    topic: Name,
    /// Only if this group failed it.
    origin: Option<Box<Origin>>,
    /// How often it has failed in this process since it was leased, and why it last did.
    failed_here: Option<(u32, String)>,
}

impl Job {
    pub(super) fn new(one: ReceivedBatch, topic: &Name, group: &Name) -> Self {
        let received = Received(one);
        let origin = received.message().origin().filter(|origin| origin.group == *group).map(Box::new);
        Self { received, topic: topic.clone(), origin, failed_here: None }
    }

    pub(in crate::client::consumer) fn after_failure(&self, failures: u32, error: String) -> Self {
        Self { failed_here: Some((failures, error)), ..self.clone() }
    }

    /// Its id, birth time, tag, keys, properties and body.
    pub fn message(&self) -> MessageView<'_> {
        self.received.message()
    }

    /// Its body, without a copy.
    pub fn body(&self) -> Bytes {
        self.received.body()
    }

    /// Its id, which is the same at every attempt.
    pub fn id(&self) -> MessageId {
        self.message().id
    }

    /// Its broker, if the consumer came from a [`Cluster`](crate::client::Cluster).
    pub fn broker(&self) -> Option<BrokerName> {
        self.received.broker()
    }

    /// The topic that it was sent to.
    pub fn topic(&self) -> &Name {
        self.origin.as_ref().map_or(&self.topic, |origin| &origin.topic)
    }

    /// Its queue there.
    pub fn queue(&self) -> u32 {
        self.origin.as_ref().map_or(self.received.queue(), |origin| origin.queue)
    }

    /// Its offset in that queue.
    pub fn offset(&self) -> u64 {
        self.origin.as_ref().map_or(self.received.offset(), |origin| origin.offset)
    }

    /// Which attempt this is, from 1. Retries in this process count, though the broker never hears of them.
    pub fn attempt(&self) -> u32 {
        let before = self.origin.as_ref().map_or(0, |origin| origin.attempts);
        before.saturating_add(self.failed_here.as_ref().map_or(0, |it| it.0)).saturating_add(1)
    }

    /// When this delivery became due: when the message, or its retry, reached its queue.
    pub fn due(&self) -> Timestamp {
        self.origin.as_ref().map_or(self.stored_at(), |origin| origin.due)
    }

    /// When the broker stored this copy of it.
    pub fn stored_at(&self) -> Timestamp {
        self.received.stored_at()
    }

    /// Why the last attempt failed, if there was one.
    pub fn last_error(&self) -> Option<&str> {
        let recorded = self.origin.as_ref().filter(|it| it.cause != Cause::Redriven || !it.error.is_empty());
        self.failed_here.as_ref().map(|it| &*it.1).or(recorded.map(|origin| &*origin.error))
    }
}
