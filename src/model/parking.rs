//! Messages that wait: delay levels, timers, retries and transactions.
//!
//! Each is *parked*, with no offset, and later *released* into its queue or *dropped*.

use super::codec::encoded;
use super::{Batch, Error, ErrorCode, Name, QueueId, Timestamp, TopicId};
use serde::Serialize;
use std::{fmt, str::FromStr};

encoded! {
    /// When the messages of a send become visible.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub enum When {
        /// As soon as they are committed.
        #[default]
        Now = 0,
        /// After the broker's delay level of this number, from 1.
        Level(level: u32) = 1,
        /// After this many milliseconds, whatever the wall clock does meanwhile. Can be cancelled.
        After(wait_ms: u64) = 2,
        /// At this time by the broker's wall clock, or at once if it has passed. Can be cancelled.
        At(time: Timestamp) = 3,
        /// When the transaction commits. If it stays undecided, this group's producers are asked.
        OnCommit(group: Name) = 4,
        /// As `OnCommit`, but they are first asked after `wait_ms`, whatever the broker's timeout.
        OnCommitAskedAfter {
            /// The producers' group.
            group: Name,
            /// The time that the producer has to decide by itself.
            wait_ms: u64,
        } = 5,
    }

    /// Names one parked send, to cancel it or to decide its transaction. Shown as `topic-queue-position`.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Ticket {
        /// The queue that it is bound for.
        pub queue: QueueId,
        /// Its position in the log.
        pub position: u64,
    }

    /// Where a send was stored.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum Placed {
        /// In its queue, from this offset on.
        Offset(first_offset: u64) = 0,
        /// Parked. The ticket stands for all of the send's messages.
        Parked(ticket: Ticket) = 1,
        /// Nowhere: a message with its idempotency key was stored in its queue within the topic's window.
        Duplicate = 2,
    }

    /// What became of a parked send. The first decision wins, so this need not be what was asked for.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Fate {
        /// It is in its queue: the timer fired, or the transaction committed.
        Delivered = 0,
        /// It was cancelled or rolled back.
        Dropped = 1,
        /// No producer decided the transaction, so it was rolled back into its group's dead letters.
        Abandoned = 2,
        /// Nothing waits under this ticket, and the broker no longer knows if anything did.
        Forgotten = 3,
    }

    /// An undecided transaction.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Transaction {
        /// What to decide it by.
        pub ticket: Ticket,
        /// The topic that its messages are bound for.
        pub topic: Name,
        /// Its producers' group.
        pub group: Name,
        /// How many times a producer has been asked about it, this time included.
        pub checks: u32,
        /// When the broker took it.
        pub stored_at: Timestamp,
        /// Its messages.
        pub messages: Batch,
    }

    /// How many messages are parked.
    #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct ParkedCounts {
        /// By delay level, from level 1. Retries on the default ladder are among them.
        pub levels: Vec<LevelCount>,
        /// Timers.
        pub timers: u64,
        /// Retries on a group's own schedule, and dead letters on their way.
        pub retries: u64,
        /// In undecided transactions.
        pub transactions: u64,
    }

    /// One delay level.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
    pub struct LevelCount {
        /// How long it waits.
        pub wait_ms: u64,
        /// How many messages wait in it.
        pub messages: u64,
    }
}

impl When {
    /// The producers' group, if it is a transaction.
    pub fn producers(&self) -> Option<&Name> {
        match self {
            Self::OnCommit(group) | Self::OnCommitAskedAfter { group, .. } => Some(group),
            _ => None,
        }
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}-{}-{}", self.queue.topic.0, self.queue.index, self.position)
    }
}

impl FromStr for Ticket {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let parse = || {
            let mut numbers = text.trim().splitn(3, '-');
            let (topic, index) = (TopicId(numbers.next()?.parse().ok()?), numbers.next()?.parse().ok()?);
            Some(Self { queue: QueueId { topic, index }, position: numbers.next()?.parse().ok()? })
        };
        parse().ok_or_else(|| {
            Error::new(ErrorCode::Invalid, format!("{text:?} is not a ticket, such as 3-0-81920"))
        })
    }
}

impl Serialize for Ticket {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
