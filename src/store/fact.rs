//! Facts: all that the log can state.
//!
//! Facts are absolute, so applying one needs no knowledge of how it came about.

use crate::model::{
    Cause, Filter, GroupId, GroupSettings, MemberId, MessageId, Name, QueueId, Sequence, Ticket, Timestamp,
    Topic, TopicId,
};
use crate::model::{codec::encoded, limits::WAITS_MAX};
use smallvec::SmallVec;
use std::ops::Range;

/// The [`id_hash`] and [`key_hash`] of each id and key in a body, so that indexing it need not read it.
pub type KeyHashes = SmallVec<[u32; 4]>;

encoded! {
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Fact {
        /// The body's messages are in their queue.
        Messages(stamp: Stamp) = 1,
        Finished(finished: Finished) = 2,
        Setting(setting: Setting) = 3,
        /// The group has finished exactly the messages before `offset`, and has been reset `resets` times.
        Reset { group: GroupId, queue: QueueId, offset: u64, resets: u32 } = 4,
        /// The body's messages wait, with no offset.
        Parked(parking: Parking) = 5,
        /// A parked record will never be released.
        Dropped(ticket: Ticket) = 6,
        /// A transaction has been asked about `checks` times.
        Checked { ticket: Ticket, checks: u32, next: Due } = 7,
        Head { group: GroupId, queue: QueueId, head: Head } = 8,
        /// A send's idempotency key was known, so only its stream has moved on.
        Duplicate { queue: QueueId, sequence: Sequence, stored_at: Timestamp } = 9,
        Expired(expiry: Expiry) = 10,
        /// All that thinning has left of a record whose idempotency key still held.
        Key { queue: QueueId, once: Once } = 11,
        /// A repair has set these messages aside. Readers pass over their offsets. The body means nothing.
        Lost { queue: QueueId, first_offset: u64, count: u32, stored_at: Timestamp } = 12,
        /// Fills the rest of what a repair has set aside.
        Blank = 13,
    }

    /// A queue's oldest messages are gone, and so are some that were parked for it.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Expiry {
        pub queue: QueueId,
        pub front: Front,
        /// What the queue's records that are gone took in the log.
        pub bytes: u64,
        /// The groups that had not finished them, each with how many.
        pub missed: Vec<(GroupId, u64)>,
        /// The positions of the parked records.
        pub parked: Vec<u64>,
    }

    /// Where a queue begins, which is always at a record.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Front {
        pub offset: u64,
        /// The queue's records before this position are gone.
        pub position: u64,
        /// When the last of those was stored.
        pub stored_at: Timestamp,
    }

    /// What is stated of any body.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Contents {
        pub queue: QueueId,
        pub count: u32,
        pub stored_at: Timestamp,
        pub sequence: Sequence,
        pub keys: KeyHashes,
        pub once: Option<Once>,
    }

    /// An idempotency key, and how long it holds.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Once {
        pub hash: (u64, u64),
        pub until: Timestamp,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Stamp {
        pub contents: Contents,
        pub first_offset: u64,
        /// A bit for each tag in the body. It can rule a tag out, never confirm one.
        pub tags: u64,
        /// The positions of the parked records that this one delivers, and so retires.
        pub releases: Vec<u64>,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Parking {
        pub contents: Contents,
        pub due: Due,
        pub wait: Wait,
        /// For a transaction: its producers' group.
        pub producers: Option<Name>,
        /// Where the messages were until now. They leave it by this same record.
        pub source: Source,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Due {
        pub wall: Timestamp,
        /// By the steady clock of the process that wrote this, and of no use to any other.
        pub steady: Timestamp,
    }

    /// What a parked record waits for, in one byte because millions are in memory.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
    pub struct Wait(u8);

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Source {
        Producer = 0,
        /// A failed delivery, or a dead letter that is redriven.
        Queue(finished: Finished) = 1,
        /// A transaction that is abandoned.
        Transaction(ticket: Ticket) = 2,
    }

    /// The group is done with these offsets of the queue.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Finished {
        pub group: GroupId,
        pub queue: QueueId,
        pub offsets: SmallVec<[Range<u64>; 1]>,
    }

    /// How an ordered group stands at the front of a queue.
    #[derive(Clone, Debug, Default, PartialEq, Eq)]
    pub struct Head {
        /// Who last leased from it, and for how long: after a restart it may still be at work. Or 0.
        pub holder: MemberId,
        pub lease_ms: u32,
        /// The message that last failed, if `attempts` is not 0.
        pub offset: u64,
        pub attempts: u32,
        pub due: Timestamp,
        pub cause: Cause,
        pub error: String,
        /// Messages before this offset are leased one at a time.
        pub singly_before: u64,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Setting {
        /// The topic exists, and is so.
        Topic(topic: Topic) = 1,
        TopicDeleted(id: TopicId) = 2,
        /// The group exists, and is so.
        Group(group: Group) = 3,
        GroupDeleted(id: GroupId) = 4,
        /// Whether the broker takes sends at all.
        Writable(writable: bool) = 5,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Group {
        pub id: GroupId,
        pub name: Name,
        pub settings: GroupSettings,
        /// Each topic that it has read. A topic keeps its place, which names its retry queues.
        pub topics: Vec<Listing>,
        /// Every dead-letter topic that it has chosen.
        pub dead_letter_topics: Vec<Name>,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub struct Listing {
        pub topic: Name,
        /// The id that the topic had when the group first read it.
        pub first_id: TopicId,
        /// How many queues it had then.
        pub first_queues: u32,
        pub filter: Filter,
    }
}

impl Wait {
    /// A retry on its group's own schedule, a dead letter or a redrive.
    pub const RETRY: Self = Self(128);
    pub const AFTER: Self = Self(129);
    pub const AT: Self = Self(130);
    /// Due for a check, and not for release.
    pub const TRANSACTION: Self = Self(131);

    /// The delay level at `index`, from 0.
    pub fn level(index: usize) -> Self {
        const { assert!(WAITS_MAX <= Self::RETRY.0 as usize) };
        Self(index.min(WAITS_MAX - 1) as u8)
    }

    pub fn level_index(self) -> Option<usize> {
        Some(self.0.into()).filter(|index| *index < WAITS_MAX)
    }
}

impl Fact {
    #[inline]
    pub fn contents(&self) -> Option<&Contents> {
        match self {
            Self::Messages(Stamp { contents, .. }) | Self::Parked(Parking { contents, .. }) => Some(contents),
            _ => None,
        }
    }

    /// The queue whose owner indexes the record, if any does.
    #[inline]
    pub fn indexed_queue(&self) -> Option<QueueId> {
        match self {
            Self::Key { queue, .. } | Self::Lost { queue, .. } => Some(*queue),
            _ => self.contents().map(|contents| contents.queue),
        }
    }

    /// How much memory indexing it takes, with a plain record as 1.
    #[inline]
    pub fn index_weight(&self) -> usize {
        1 + self.contents().map_or(0, |contents| contents.keys.len() / 2)
    }
}

/// Producers count their ids up, so 64 in a row share a hash and a batch needs few.
#[inline]
pub fn id_hash(id: MessageId) -> u32 {
    const GOLDEN_RATIO: u64 = 0x9E37_79B9_7F4A_7C15;
    let (high, low) = ((id.0 >> 64) as u64, id.0 as u64 >> 6);
    ((high.wrapping_mul(GOLDEN_RATIO).rotate_left(32) ^ low).wrapping_mul(GOLDEN_RATIO) >> 32) as u32
}

pub fn key_hash(key: &str) -> u32 {
    crc32fast::hash(key.as_bytes())
}
