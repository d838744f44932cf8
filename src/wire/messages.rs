//! Every request and reply.

use crate::model::codec::encoded;
use crate::model::{
    Appended, Assignment, Batch, BrokerStatus, DeadLetterCursor, DeadLetters, Error, Fate, Fetched, Filter,
    Found, GroupChange, GroupSettings, GroupStatus, Joiner, Lease, Leased, Lookup, MemberId, Name,
    QueueOffset, Sequence, Span, Start, Subscription, Ticket, Topic, TopicChange, TopicId, TopicStatus,
    Transaction, Verdict, When,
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
        /// How many queues the client knows the topic to have. If it has more, the fetch does not wait.
        /// With 0, the fetch ends early only if the topic grows while it waits.
        pub queues_known: u32,
        /// Which messages to return. Those passed over count towards neither maximum.
        pub filter: Filter,
    }

    /// What a client asks.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[expect(missing_docs, reason = "each variant describes its fields")]
    pub enum Request {
        /// Appends `batch` to a queue, whole or not at all. A message with an idempotency key must be
        /// alone in it. Replies [`Reply::Appended`].
        Send { topic: Name, queue: u32, sequence: Sequence, when: When, batch: Batch } = 1,
        /// Replies [`Reply::Fetched`].
        Fetch(fetch: Fetch) = 2,
        /// Finds `start` in each queue. Replies [`Reply::Offsets`].
        Seek { topic: TopicRef, start: Start } = 3,
        /// Creates the group if need be, and places it at `start` if it has never read the topic.
        /// Replies [`Reply::Subscription`].
        Subscribe { group: Name, topic: TopicRef, start: Start } = 4,
        /// Moves a group forward, never back, in queues that are `member`'s or nobody's. If some are fenced,
        /// the others still move. Replies [`Reply::Done`].
        Commit { group: Name, topic: TopicRef, member: MemberId, offsets: Vec<QueueOffset> } = 5,
        /// Subscribes, and makes `joiner` a member until it leaves or this connection ends. A member reads
        /// one topic. Replies [`Reply::Subscription`].
        Join { group: Name, topic: TopicRef, joiner: Joiner } = 6,
        /// Ends a membership, and gives back what the member still holds, uncharged. Replies [`Reply::Done`].
        Leave { member: MemberId } = 7,
        /// From an offset or broadcast member, at least every 30 s: the `generation` that it last saw, or 0,
        /// and the queues that it still works on. Waits up to `wait_ms`, at most 3 s, for another generation.
        /// A queue that was taken from it moves once it is no longer `held`, or after 10 s.
        /// Replies [`Reply::Assignment`].
        Heartbeat { member: MemberId, generation: u64, held: Vec<u32>, wait_ms: u32 } = 8,
        /// Replies [`Reply::Leased`].
        Lease { member: MemberId, lease: Lease } = 9,
        /// Takes the verdicts in order. It needs no membership, so it works across a reconnection.
        /// Replies [`Reply::Settled`] once they are committed.
        Settle { group: Name, member: MemberId, verdicts: Vec<(Span, Verdict)> } = 10,
        /// With `deliver`, commits a transaction. Without, rolls one back or cancels a timer.
        /// Replies [`Reply::Fate`].
        Resolve { ticket: Ticket, deliver: bool } = 11,
        /// From a producer of `group`: takes up to `count_max` transactions that are due to be asked about,
        /// waiting up to `wait_ms` for one. Each counts as a check. Replies [`Reply::Transactions`].
        Checks { group: Name, count_max: u32, wait_ms: u32 } = 12,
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
        /// Replies [`Reply::Topic`].
        ConfigureTopic { name: Name, changes: Vec<TopicChange> } = 21,
        /// Expires all that the topic's queues hold, consumed or not. What is parked stays.
        /// Replies [`Reply::Count`].
        PurgeTopic { name: Name } = 22,
        /// Replies [`Reply::GroupStatus`].
        DescribeGroup { name: Name } = 32,
        /// Replies [`Reply::Groups`].
        ListGroups = 33,
        /// Moves a group to `start`, forward or back. Replies [`Reply::Offsets`].
        ResetGroup { group: Name, topic: TopicRef, start: Start } = 34,
        /// Replies [`Reply::Done`].
        DeleteGroup { name: Name } = 35,
        /// With `create`, makes the group if need be. Replies [`Reply::GroupSettings`].
        ConfigureGroup { name: Name, create: bool, changes: Vec<GroupChange> } = 36,
        /// A page of up to `messages_max` of the group's dead letters that `filter` selects, oldest first.
        /// Replies [`Reply::DeadLetters`].
        ListDeadLetters { group: Name, from: Option<DeadLetterCursor>, filter: Filter, messages_max: u32 } = 37,
        /// Takes messages off the group's dead letters. With `redrive`, the same append sends each to that
        /// group again, or an abandoned transaction to its topic. Replies [`Reply::Count`], of those that
        /// were still there.
        TakeDeadLetters { group: Name, redrive: bool, spans: Vec<Span> } = 38,
        /// Replies [`Reply::BrokerStatus`].
        Status = 48,
        /// Up to `count_max` undecided transactions, of one `group` or all, in order of position from `after`
        /// on. The list ends with an empty page. Replies [`Reply::Transactions`].
        ListTransactions { group: Option<Name>, after: u64, count_max: u32 } = 49,
        /// The newest `count_max` messages that match, newest first. Replies [`Reply::Found`].
        Find { lookup: Lookup, count_max: u32 } = 50,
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
        /// A member's queues.
        Assignment(assignment: Assignment) = 8,
        /// Messages, or none in time.
        Leased(leased: Leased) = 9,
        /// For each verdict, whether it held for its whole span. If not, the lease was lost: the messages
        /// were settled before, are another member's, or the group was reset.
        Settled(held: Vec<bool>) = 10,
        /// What became of a parked send.
        Fate(fate: Fate) = 11,
        /// Undecided transactions.
        Transactions(transactions: Vec<Transaction>) = 12,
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
        /// One group's settings.
        GroupSettings(settings: GroupSettings) = 36,
        /// A page of dead letters.
        DeadLetters(page: DeadLetters) = 37,
        /// How many messages were affected.
        Count(count: u64) = 38,
        /// The broker itself.
        BrokerStatus(status: BrokerStatus) = 48,
        /// Messages that were looked up.
        Found(found: Vec<Found>) = 50,
    }
}

impl From<&Topic> for TopicRef {
    fn from(topic: &Topic) -> Self {
        Self { id: topic.id, name: topic.name.clone() }
    }
}
