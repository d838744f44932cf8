//! Leasing messages, settling them, and what a failed one carries with it.

use super::codec::encoded;
use super::{Name, QueueId, StoredBatch, Timestamp};
use serde::Serialize;

encoded! {
    /// What a member wants to lease.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Lease {
        /// Differs for each of a member's requests, and is not 0. A request that is sent again keeps it:
        /// whatever the first try leased is given back uncharged, and so comes again.
        pub serial: u64,
        /// The most messages to return. At least 1.
        pub messages_max: u32,
        /// The most bytes to return, unless the first message alone is larger.
        pub bytes_max: u32,
        /// How long the member has for them, unless it extends the lease.
        pub lease_ms: u32,
        /// How long to wait for a first message.
        pub wait_ms: u32,
        /// Whether the member holds nothing, and will ask for nothing until this is answered. Only then
        /// may it get a *suspect*: a message whose last lease lapsed, and which may crash its consumer.
        pub alone: bool,
    }

    /// Leased messages.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Leased {
        /// Empty if the wait ran out, or if only suspects wait.
        pub batches: Vec<QueueBatch>,
        /// What the member should know of suspects.
        pub suspects: Suspects,
        /// Whether the group is ordered. The member must then work on each queue's messages one at a time,
        /// in order, and drop the rest of them after a failure: the broker has taken those back.
        pub ordered: bool,
    }

    /// What a lease's reply says of suspects.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub enum Suspects {
        /// None is known to wait.
        #[default]
        None = 0,
        /// Some wait. The member should finish what it holds, and then ask [`Lease::alone`].
        Waiting = 1,
        /// The reply's one message is a suspect. The member should ask for no more until it is settled.
        This = 2,
    }

    /// Messages at consecutive offsets, and where they are from.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct QueueBatch {
        /// A queue of the topic, of the group's retry topic, or of a dead-letter topic.
        pub queue: QueueId,
        /// How many times the group had been reset there.
        pub resets: u32,
        /// The messages.
        pub stored: StoredBatch,
    }

    /// Consecutive messages of a [`QueueBatch`].
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Span {
        /// From the batch.
        pub queue: QueueId,
        /// From the batch.
        pub resets: u32,
        /// The offset of the first message.
        pub first_offset: u64,
        /// How many there are.
        pub count: u32,
    }

    /// What a member says of leased messages.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Verdict {
        /// They are done. This holds even after the lease has ended, unless the group was reset.
        Ack = 0,
        /// They failed, and come back after a wait or become dead letters. Long text is cut.
        Fail(error: String) = 1,
        /// They failed for good, and become dead letters at once.
        Reject(error: String) = 2,
        /// They were never started, and go back without counting as an attempt.
        Return = 3,
        /// They need this much longer, from now. After a restart of the broker, this also takes them back.
        Extend(lease_ms: u32) = 4,
    }

    /// What a retried message or a dead letter carries: where it is from, and what happened to it.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct Origin {
        /// The topic that it was sent to.
        pub topic: Name,
        /// Its queue there.
        pub queue: u32,
        /// Its offset there. 0 for an abandoned transaction, which never had one.
        pub offset: u64,
        /// Its position in the log when it was there.
        pub position: u64,
        /// The group that failed it, or the producers' group of an abandoned transaction.
        pub group: Name,
        /// How many deliveries have failed, or how many checks went unanswered. A redrive starts again at 0.
        pub attempts: u32,
        /// When it was due to come back, or when it became a dead letter.
        pub due: Timestamp,
        /// What last happened to it.
        pub cause: Cause,
        /// The last failure's text.
        pub error: String,
    }

    /// Why a message was retried or became a dead letter.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Cause {
        /// Its consumer said so.
        #[default]
        Failed = 0,
        /// Its lease ran out, or its consumer's connection ended.
        Lapsed = 1,
        /// It is a transaction that no producer decided.
        Abandoned = 2,
        /// It was a dead letter, and an operator sent it again.
        Redriven = 3,
    }

    /// Where a listing of dead letters goes on.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct DeadLetterCursor {
        /// The queue.
        pub queue: QueueId,
        /// The offset in it.
        pub offset: u64,
        /// When the listing began. Later dead letters are left out, so a redrive does not chase its own.
        pub began_at: Timestamp,
    }

    /// A page of dead letters. Each message has an [`Origin`].
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct DeadLetters {
        /// May be empty on a page that is not the last.
        pub batches: Vec<QueueBatch>,
        /// `None` on the last page.
        pub next: Option<DeadLetterCursor>,
    }
}

impl QueueBatch {
    /// All of its messages.
    pub fn span(&self) -> Span {
        let (first_offset, count) = (self.stored.first_offset, self.stored.messages.count());
        Span { queue: self.queue, resets: self.resets, first_offset, count }
    }
}

impl Span {
    /// Its offsets.
    pub fn offsets(&self) -> std::ops::Range<u64> {
        self.first_offset..self.first_offset.saturating_add(self.count.into())
    }
}
