//! Groups: their settings, their members, and how they stand.

use super::codec::encoded;
use super::{Filter, Labels, MemberId, Name, Start};
use serde::Serialize;

/// Starts the name of the topic through which a group's failed messages come back.
pub const RETRY_TOPIC_PREFIX: &str = "%RETRY%";
/// Starts the name of a group's own dead-letter topic.
pub const DEAD_LETTER_TOPIC_PREFIX: &str = "%DLQ%";

encoded! {
    /// How a group treats its messages.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupSettings {
        /// How many times a failed message comes back before it is a dead letter. Default: 16. With `None`
        /// it comes back for ever, and so blocks its queue in an ordered group.
        pub retries_max: Option<u32>,
        /// The wait before each retry; the last repeats. Default: none, which means delay level 3 and then
        /// a level more each time, or one second in an ordered group.
        pub retry_waits_ms: Vec<u64>,
        /// Default: none, which means `%DLQ%` and the group's name.
        pub dead_letter_topic: Option<Name>,
        /// Whether each queue is leased to one member at a time, and a failed message is retried in place.
        pub ordered: bool,
        /// Whether its members get no messages for now.
        pub paused: bool,
        /// What RocketMQ's tools have noted on it.
        #[serde(skip_serializing_if = "Labels::is_empty")]
        pub labels: Labels,
    }

    /// A new value for one of the [`GroupSettings`].
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[expect(missing_docs, reason = "each is described in `GroupSettings`")]
    pub enum GroupChange {
        RetriesMax(retries_max: Option<u32>) = 1,
        RetryWaitsMs(retry_waits_ms: Vec<u64>) = 2,
        DeadLetterTopic(topic: Option<Name>) = 3,
        Ordered(ordered: bool) = 4,
        Paused(paused: bool) = 5,
        Label { name: String, value: Option<String> } = 6,
    }

    /// How a group's members share a topic.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Mode {
        /// Each leases messages from any queue, and acknowledges or fails every one.
        #[default]
        Lease = 0,
        /// The broker assigns each some queues, which it fetches in order and commits offsets in.
        Offset = 1,
        /// Each is assigned every queue, and commits nothing.
        Broadcast = 2,
        /// They divide the queues among themselves and commit offsets, as RocketMQ's push and pull consumers do.
        Pull = 3,
    }

    /// Who joins a group, and how.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Joiner {
        /// The same after a reconnection.
        pub member: MemberId,
        /// For people: a host and a process, say.
        pub label: String,
        /// All of a group's members on one topic must agree.
        pub mode: Mode,
        /// A group has one filter for each topic. One that selects all that the present one does replaces
        /// it, and the members that still use the old one are refused; any other is refused while the
        /// present one has members. Broadcast members each have their own.
        pub filter: Filter,
        /// Where the group starts if it has never read the topic, or where a broadcast member does.
        pub start: Start,
        /// The queues that the member was assigned before it lost its connection.
        pub held: Vec<u32>,
        /// Whether it has been a member before. If so it can widen the group's filter and never narrow it, or
        /// an old version would skip a new one's messages whenever that was down.
        pub is_rejoining: bool,
    }

    /// A group's place in one queue of a topic.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct QueueOffset {
        /// The queue's number.
        pub queue: u32,
        /// The offset of the next message to read.
        pub offset: u64,
        /// How many times the group had been reset there. A commit from before a reset is refused.
        pub resets: u32,
    }

    /// Where a group reads a topic from.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Subscription {
        /// Whether the group had read the topic before, so that its stored progress applies.
        pub resumed: bool,
        /// One for each queue, in order.
        pub offsets: Vec<QueueOffset>,
    }

    /// The queues that an offset or broadcast member is to read.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Assignment {
        /// Differs whenever the queues do, or the group is reset. Never 0.
        pub generation: u64,
        /// Whether the group is paused. The member keeps its queues, and hands out nothing.
        pub paused: bool,
        /// Whether more queues are on their way to it from other members.
        pub incomplete: bool,
        /// Each with the group's progress. A member that already reads one goes on from its own place,
        /// unless `resets` has changed.
        pub queues: Vec<QueueOffset>,
    }

    /// A group's progress in one queue.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupQueue {
        /// The queue's topic.
        pub topic: Name,
        /// The queue's number.
        pub queue: u32,
        /// The offset of the oldest message that the group has not finished.
        pub offset: u64,
        /// The offset after the queue's newest message.
        pub end: u64,
        /// The messages from `offset` on that it has not finished.
        pub lag: u64,
        /// Those of them that are leased.
        pub leased: u64,
        /// How many messages expired or were purged before it had finished them.
        pub lost: u64,
    }

    /// One member of a group.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct MemberStatus {
        /// What it calls itself.
        pub label: String,
        /// How it consumes.
        pub mode: Mode,
        /// Its filter.
        pub filter: Filter,
        /// Its queues, unless it leases.
        pub queues: Vec<u32>,
    }

    /// A group's use of one topic.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupTopic {
        /// The topic.
        pub topic: Name,
        /// The group skips what this does not select.
        pub filter: Filter,
        /// The members that are connected.
        pub members: Vec<MemberStatus>,
        /// Those that were lately refused, because their mode or filter conflicts with the members'.
        pub refused: Vec<MemberStatus>,
        /// Failed messages that are waiting for their retry, or have come back and are not finished.
        pub retrying: u64,
    }

    /// How a group stands.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct GroupStatus {
        /// Its name.
        pub name: Name,
        /// Its settings.
        pub settings: GroupSettings,
        /// The topics that it reads, sorted.
        pub topics: Vec<GroupTopic>,
        /// Their queues, sorted by topic, then queue.
        pub queues: Vec<GroupQueue>,
        /// Messages in its dead-letter topics that are neither redriven nor purged. Where groups share
        /// such a topic, this counts the others' too.
        pub dead_letters: u64,
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self {
            retries_max: Some(16),
            retry_waits_ms: Vec::new(),
            dead_letter_topic: None,
            ordered: false,
            paused: false,
            labels: Labels::default(),
        }
    }
}

impl GroupStatus {
    /// The messages that the group has yet to finish, not counting those being retried.
    pub fn lag(&self) -> u64 {
        self.queues.iter().map(|queue| queue.lag).sum()
    }
}
