//! Messages as a consumer hands them out. They share the buffer that the socket was read into.

use crate::client::{BrokerName, OnBroker, compression::decompressed};
use crate::model::{Batch, MessageView, QueueOffset, Result, StoredBatch, Timestamp};
use bytes::Bytes;

/// One or more messages at consecutive offsets of one queue.
#[derive(Clone, Debug)]
pub struct ReceivedBatch {
    /// The broker, if the consumer came from a [`Cluster`](crate::client::Cluster).
    pub broker: Option<BrokerName>,
    /// The queue there.
    pub queue: u32,
    /// The offset of the first message.
    pub first_offset: u64,
    /// When the broker took them.
    pub stored_at: Timestamp,
    /// The messages.
    pub messages: Batch,
    /// How many times the group had been reset in the queue.
    pub(super) resets: u32,
}

impl ReceivedBatch {
    pub(super) fn new(broker: Option<BrokerName>, queue: u32, resets: u32, stored: StoredBatch) -> Self {
        let StoredBatch { first_offset, stored_at, messages, .. } = stored;
        Self { broker, queue, first_offset, stored_at, messages, resets }
    }

    /// Takes up to `messages_max` messages off the front.
    pub(super) fn split_front(&mut self, messages_max: u32) -> Self {
        let front = Self { messages: self.messages.split_front(messages_max, usize::MAX), ..*self };
        self.first_offset = front.progress().offset;
        front
    }

    /// Undoes the compression of a batch that was cut at [`next_run`](crate::client::compression::next_run).
    pub(super) fn decompress(&mut self) -> Result<()> {
        if self.messages.iter().next().is_some_and(|first| first.compression().is_some()) {
            self.messages = decompressed(&self.messages)?;
        }
        Ok(())
    }

    /// Each message, with its offset.
    pub fn iter(&self) -> impl Iterator<Item = (u64, MessageView<'_>)> {
        (self.first_offset..).zip(self.messages.iter())
    }

    /// What to commit once these are processed.
    pub fn progress(&self) -> OnBroker<QueueOffset> {
        let offset = self.first_offset + u64::from(self.messages.count());
        OnBroker {
            broker: self.broker,
            value: QueueOffset { queue: self.queue, offset, resets: self.resets },
        }
    }
}

/// One message.
#[derive(Clone, Debug)]
pub struct Received(pub(super) ReceivedBatch);

impl Received {
    /// Its id, birth time, tag, keys, properties and body.
    pub fn message(&self) -> MessageView<'_> {
        self.0.messages.iter().next().expect("a received batch is never empty")
    }

    /// Its body, without a copy.
    pub fn body(&self) -> Bytes {
        self.0.messages.bytes().slice_ref(self.message().body)
    }

    /// Its broker, if the consumer came from a [`Cluster`](crate::client::Cluster).
    pub fn broker(&self) -> Option<BrokerName> {
        self.0.broker
    }

    /// Its queue there.
    pub fn queue(&self) -> u32 {
        self.0.queue
    }

    /// Its offset in that queue.
    pub fn offset(&self) -> u64 {
        self.0.first_offset
    }

    /// When the broker took it.
    pub fn stored_at(&self) -> Timestamp {
        self.0.stored_at
    }

    /// What to commit once it, and all before it in its queue, are processed.
    pub fn progress(&self) -> OnBroker<QueueOffset> {
        self.0.progress()
    }
}
