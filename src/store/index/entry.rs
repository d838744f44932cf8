//! Index entries, and what is looked up among them.

use crate::model::codec::encoded;
use crate::model::{QueueId, Timestamp};
use crate::store::{
    fact::{Fact, Stamp},
    record::Spot,
};

encoded! {
    /// Where one record of a queue is.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Entry {
        pub first_offset: u64,
        pub position: u64,
        pub stored_at: Timestamp,
        pub tags: u64,
        pub size: u32,
        pub count: u32,
    }
}

impl Entry {
    #[inline]
    pub fn new(stamp: &Stamp, Spot { position, size }: Spot) -> Self {
        let Stamp { first_offset, tags, ref contents, .. } = *stamp;
        Self { first_offset, position, stored_at: contents.stored_at, tags, size, count: contents.count }
    }

    /// The entry of a record that takes offsets in a queue, with that queue.
    #[inline]
    pub fn of(fact: &Fact, spot @ Spot { position, size }: Spot) -> Option<(QueueId, Self)> {
        match *fact {
            Fact::Messages(ref stamp) => Some((stamp.contents.queue, Self::new(stamp, spot))),
            Fact::Lost { queue, first_offset, count, stored_at } => {
                Some((queue, Self { first_offset, position, stored_at, tags: 0, size, count }))
            }
            _ => None,
        }
    }

    #[inline]
    pub fn spot(&self) -> Spot {
        Spot { position: self.position, size: self.size }
    }

    pub fn end_offset(&self) -> u64 {
        self.first_offset + u64::from(self.count)
    }
}

/// The first message at or after an offset or a time. Both only rise within a queue.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Offset(u64),
    Time(Timestamp),
}

impl Target {
    /// Whether it lies after messages that end at `end_offset`, the last stored at `stored_at`.
    pub fn is_after(self, end_offset: u64, stored_at: Timestamp) -> bool {
        match self {
            Self::Offset(offset) => offset >= end_offset,
            Self::Time(time) => time > stored_at,
        }
    }

    pub fn is_after_entry(self, entry: &Entry) -> bool {
        self.is_after(entry.end_offset(), entry.stored_at)
    }
}

/// How far a read goes: up to the record that reaches an offset or a size, and always one record.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub end_offset: u64,
    pub bytes: u64,
    /// It goes on to this size all the same.
    pub bytes_min: u64,
}

impl Extent {
    pub const ONE_RECORD: Self = Self { end_offset: 0, bytes: 0, bytes_min: 0 };

    /// Counts `entry` in, and tells whether another is wanted after it.
    pub fn take(&mut self, entry: &Entry) -> bool {
        self.bytes = self.bytes.saturating_sub(entry.size.into());
        self.bytes_min = self.bytes_min.saturating_sub(entry.size.into());
        self.bytes_min > 0 || (self.bytes > 0 && entry.end_offset() < self.end_offset)
    }

    /// The leading part of `entries` that it covers.
    pub fn of(mut self, entries: &[Entry]) -> &[Entry] {
        entries.iter().position(|entry| !self.take(entry)).map_or(entries, |last| &entries[..=last])
    }
}
