//! Every request and reply.

use crate::model::codec::encoded;
use crate::model::{
    Appended, Batch, BrokerStatus, Error, Fetched, GroupStatus, Name, QueueOffset, Sequence, Start,
    Subscription, Topic, TopicId, TopicStatus,
};

encoded! {
    /// Names one life of a topic, so that offsets from a deleted topic never apply to its successor.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct TopicRef {
        /// The topic's id.
        pub id: TopicId,
        /// The topic's name.
        pub name: Name,
    }

    /// A read from one queue.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Fetch {
        /// The topic.
        pub topic: TopicRef,
        /// The queue's number.
        pub queue: u32,
        /// The first offset wanted. One past the queue's end is corrected to the end.
        pub offset: u64,
        /// The most messages to return. With 0, the fetch still waits for one, and reports the queue's end.
        pub messages_max: u32,
        /// The most bytes to return, unless the first message alone is larger.
        pub bytes_max: u32,
        /// How long to wait for a first message, in milliseconds.
        pub wait_ms: u32,
    }

    /// What a client asks.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[expect(missing_docs, reason = "each variant describes its fields")]
    pub enum Request {
        /// Appends `batch` to a queue, whole or not at all. Replies [`Reply::Appended`].
        Send { topic: Name, queue: u32, sequence: Sequence, batch: Batch } = 1,
        /// Replies [`Reply::Fetched`].
        Fetch(fetch: Fetch) = 2,
        /// Finds `start` in each queue. Replies [`Reply::Offsets`].
        Seek { topic: TopicRef, start: Start } = 3,
        /// Creates the group if need be, and places it at `start` if it has never read the topic.
        /// Replies [`Reply::Subscription`].
        Subscribe { group: Name, topic: TopicRef, start: Start } = 4,
        /// Moves a group forward, never back. Replies [`Reply::Done`].
        Commit { group: Name, topic: TopicRef, offsets: Vec<QueueOffset> } = 5,
        /// With `queues` 0, uses the broker's default. With `exist_ok`, accepts an existing topic as it is.
        /// Replies [`Reply::Topic`].
        CreateTopic { name: Name, queues: u32, exist_ok: bool } = 16,
        /// Replies [`Reply::TopicStatus`].
        DescribeTopic { name: Name } = 17,
        /// Replies [`Reply::Topics`].
        ListTopics = 18,
        /// Raises the number of queues to `queues`. Replies [`Reply::Topic`].
        GrowTopic { name: Name, queues: u32 } = 19,
        /// Replies [`Reply::Done`].
        DeleteTopic { name: Name } = 20,
        /// Replies [`Reply::GroupStatus`].
        DescribeGroup { name: Name } = 32,
        /// Replies [`Reply::Groups`].
        ListGroups = 33,
        /// Moves a group to `start`, forward or back. Replies [`Reply::Offsets`].
        ResetGroup { group: Name, topic: TopicRef, start: Start } = 34,
        /// Replies [`Reply::Done`].
        DeleteGroup { name: Name } = 35,
        /// Replies [`Reply::BrokerStatus`].
        Status = 48,
    }

    /// What the broker answers.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Reply {
        /// The request failed.
        Error(error: Error) = 0,
        /// The batch is committed.
        Appended(appended: Appended) = 1,
        /// Messages, or none in time.
        Fetched(fetched: Fetched) = 2,
        /// One offset for each queue, in order.
        Offsets(offsets: Vec<u64>) = 3,
        /// Where the group reads from.
        Subscription(subscription: Subscription) = 4,
        /// The change is committed.
        Done = 5,
        /// One topic.
        Topic(topic: Topic) = 16,
        /// One topic and what it holds.
        TopicStatus(status: TopicStatus) = 17,
        /// Every topic, sorted by name.
        Topics(topics: Vec<Topic>) = 18,
        /// One group's progress.
        GroupStatus(status: GroupStatus) = 32,
        /// Every group's name, sorted.
        Groups(names: Vec<Name>) = 33,
        /// The broker itself.
        BrokerStatus(status: BrokerStatus) = 48,
    }
}

impl From<&Topic> for TopicRef {
    fn from(topic: &Topic) -> Self {
        Self { id: topic.id, name: topic.name.clone() }
    }
}
