//! What a broker's operations answer with, whichever protocol asked.

use super::codec::encoded;
use super::{
    DiskUse, Error, ErrorCode, Labels, Name, ParkedCounts, Placed, QueueId, Retention, StoredBatch,
    Timestamp, TopicId,
};
use serde::Serialize;
use std::{fmt, str::FromStr};

encoded! {
    /// A topic.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct Topic {
        /// Tells it from earlier and later topics of the same name.
        pub id: TopicId,
        /// Its name.
        pub name: Name,
        /// How many queues it has.
        pub queues: u32,
        /// For how long a message's idempotency key turns away others with the same. Default: 10 minutes.
        pub idempotency_window_ms: u64,
        /// Whether producers may send to it. Default: they may.
        pub writable: bool,
        /// Whether consumers may read it. Default: they may.
        pub readable: bool,
        /// When its messages expire.
        pub retention: Retention,
        /// What RocketMQ's tools have noted on it.
        #[serde(skip_serializing_if = "Labels::is_empty")]
        pub labels: Labels,
    }

    /// A new value for one of a [`Topic`]'s settings.
    #[derive(Clone, Debug, PartialEq, Eq)]
    #[expect(missing_docs, reason = "each is described in `Topic`")]
    pub enum TopicChange {
        IdempotencyWindowMs(window_ms: u64) = 1,
        Writable(writable: bool) = 2,
        Readable(readable: bool) = 3,
        Label { name: String, value: Option<String> } = 4,
        RetentionMs(age_ms: Option<u64>) = 5,
        RetentionBytes(bytes: Option<u64>) = 6,
        DropsUnconsumed(drops: bool) = 7,
    }

    /// The offsets that one queue holds.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct QueueRange {
        /// The offset of the oldest message.
        pub start: u64,
        /// The offset after the newest message.
        pub end: u64,
    }

    /// A topic and what it holds.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct TopicStatus {
        /// The topic.
        pub topic: Topic,
        /// One range for each queue, in order.
        pub ranges: Vec<QueueRange>,
        /// What its messages take in the log, parked ones too.
        pub bytes: u64,
        /// How many messages expired or were purged while parked, or before every group had consumed them.
        pub lost: u64,
    }

    /// The acknowledgement of a batch.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Appended {
        /// Where it is.
        pub placed: Placed,
        /// How many queues the topic has now.
        pub queues: u32,
    }

    /// Messages read from one queue.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Fetched {
        /// Where the next fetch should start.
        pub next_offset: u64,
        /// The offset of the queue's oldest message. A fetch from before it reads from there.
        pub start_offset: u64,
        /// The offset after the queue's newest message.
        pub end_offset: u64,
        /// How many queues the topic has now.
        pub queues: u32,
        /// The messages, in order, less those that the filter passed over. Empty if the wait ran out.
        pub batches: Vec<StoredBatch>,
    }

    /// When a commit starts, and what an acknowledgement means.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
    pub enum FlushMode {
        /// On stable storage. A commit gathers for at most half a recent sync time.
        #[default]
        Group = 0,
        /// On stable storage. A commit gathers for the whole flush window.
        Window = 1,
        /// On stable storage. A commit starts as soon as the disk is free.
        Sync = 2,
        /// Written to the device, and synced within 500 ms: survives a killed process, not a power cut.
        Async = 3,
        /// On stable storage, with a sync for each request: the baseline that group commit is measured against.
        PerRequest = 4,
    }

    /// The log writer's work since the broker started.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
    pub struct LogCounters {
        /// Messages committed.
        pub messages: u64,
        /// Frames written.
        pub frames: u64,
        /// Times that the log was made durable.
        pub syncs: u64,
        /// Bytes written, padding included.
        pub bytes: u64,
    }

    /// A running broker.
    #[derive(Clone, Debug, PartialEq, Eq, Serialize)]
    pub struct BrokerStatus {
        /// Its release.
        pub version: String,
        /// When it started.
        pub started_at: Timestamp,
        /// Its flush mode.
        pub flush: FlushMode,
        /// Its number of shards.
        pub shards: u32,
        /// Its log writer's work.
        pub log: LogCounters,
        /// The messages that wait.
        pub parked: ParkedCounts,
        /// How many times its wall clock has jumped since the start.
        pub clock_steps: u64,
        /// Its use of its disk.
        pub disk: DiskUse,
    }
}

impl Topic {
    /// With the default settings.
    pub fn new(id: TopicId, name: Name, queues: u32) -> Self {
        let (idempotency_window_ms, labels) = (10 * 60 * 1000, Labels::default());
        let retention = Retention::default();
        Self { id, name, queues, idempotency_window_ms, writable: true, readable: true, retention, labels }
    }

    /// Each of its queues, in order.
    pub fn queue_ids(&self) -> impl Iterator<Item = QueueId> + use<> {
        let topic = self.id;
        (0..self.queues).map(move |index| QueueId { topic, index })
    }
}

impl FlushMode {
    /// Every mode.
    pub const ALL: [Self; 5] = [Self::Group, Self::Window, Self::Sync, Self::Async, Self::PerRequest];

    /// The name in flags, files and reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group",
            Self::Window => "window",
            Self::Sync => "sync",
            Self::Async => "async",
            Self::PerRequest => "per-request",
        }
    }
}

impl fmt::Display for FlushMode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for FlushMode {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|mode| mode.name().eq_ignore_ascii_case(text.trim())).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::new(ErrorCode::Invalid, format!("{text:?} is not a flush mode: use one of {names}"))
        })
    }
}

impl Serialize for FlushMode {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

impl<'de> serde::Deserialize<'de> for FlushMode {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
