//! Finding a message, and what each group has done with it.

use super::codec::encoded;
use super::{Batch, MessageId, Name, Ticket, Timestamp};
use serde::Serialize;

encoded! {
    /// Which messages to find.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[expect(missing_docs, reason = "each variant describes its fields")]
    pub enum Lookup {
        /// Those with this id, in any topic.
        Id(id: MessageId) = 0,
        /// Those of `topic` that have `key` among their keys.
        Key { topic: Name, key: String } = 1,
        /// The one at `offset` in a `queue` of `topic`.
        Offset { topic: Name, queue: u32, offset: u64 } = 2,
    }

    /// One message, as it was sent.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Found {
        /// Its topic.
        pub topic: Name,
        /// Its queue.
        pub queue: u32,
        /// Whether it has reached that queue.
        pub place: FoundPlace,
        /// When it did, or else when the broker took it.
        pub stored_at: Timestamp,
        /// The message, alone in a batch.
        pub message: Batch,
        /// Each group that reads its topic, sorted. Empty unless it is in its queue.
        pub groups: Vec<GroupStanding>,
    }

    /// Where a found message is.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
    #[serde(tag = "state", rename_all = "kebab-case")]
    #[expect(missing_docs, reason = "each variant describes its fields")]
    pub enum FoundPlace {
        /// In its queue, at `offset`.
        Stored { offset: u64 } = 0,
        /// Parked until `due`.
        Scheduled { ticket: Ticket, due: Timestamp } = 1,
        /// In a transaction that is not decided.
        Undecided { ticket: Ticket } = 2,
        /// Cancelled or rolled back.
        Dropped = 3,
    }

    /// What one group has done with a message.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupStanding {
        /// The group.
        pub group: Name,
        /// How it stands.
        #[serde(flatten)]
        pub standing: Standing,
        /// How many of its deliveries have failed.
        pub attempts: u32,
        /// The last failure's text, or nothing.
        pub error: String,
    }

    /// How a group stands on a message.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
    #[serde(tag = "standing", rename_all = "kebab-case")]
    #[expect(missing_docs, reason = "each variant describes its fields")]
    pub enum Standing {
        /// It has yet to be delivered.
        Waiting = 0,
        /// A member has it.
        Leased = 1,
        /// The group is done with it.
        Acked = 2,
        /// The group has passed it, and its filter does not select it.
        Filtered = 3,
        /// It failed, and comes back at `until`.
        Retrying { until: Timestamp } = 4,
        /// It is a dead letter.
        Dead = 5,
        /// It was a dead letter, and was purged.
        Purged = 6,
    }
}
