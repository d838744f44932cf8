//! The kinds of run, and what each takes from a record.

use super::Entry;
use crate::model::codec::{Decode, Encode, encoded};
use crate::model::{QueueId, Timestamp};
use crate::store::fact::{Contents, Fact, Once, Parking, Wait};
use crate::store::record::Spot;

pub const KINDS: [&str; 4] = [QueueRow::KIND, KeyRow::KIND, ParkedRow::KIND, OnceRow::KIND];

/// A fixed-size entry of a run.
pub trait Row: Encode + Decode + Sized {
    /// Ends the names of its files.
    const KIND: &str;
    /// The most that one takes when encoded.
    const BYTES: usize;

    /// Adds the record's rows.
    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>);

    /// Takes rows from log order to the order of their run.
    fn sort(_: &mut [Self]) {}
}

/// The ConsumeQueue: one for each record of messages, by queue and offset.
pub type QueueRow = (QueueId, Entry);

encoded! {
    /// The key index: one for each hash of an id or a key in a record, by hash.
    #[derive(Clone, Copy, Debug)]
    pub struct KeyRow {
        pub hash: u32,
        pub size: u32,
        pub position: u64,
    }

    /// One for each parked record, in log order.
    #[derive(Clone, Copy, Debug)]
    pub struct ParkedRow {
        pub position: u64,
        pub size: u32,
        pub queue: QueueId,
        pub count: u32,
        pub due: Timestamp,
        pub wait: Wait,
    }

    /// One for each idempotency key, in log order.
    #[derive(Clone, Copy, Debug)]
    pub struct OnceRow {
        pub queue: QueueId,
        pub once: Once,
    }
}

impl Row for QueueRow {
    const KIND: &str = "queues";
    const BYTES: usize = 48;

    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>) {
        if let Fact::Messages(stamp) = fact {
            rows.push((stamp.contents.queue, Entry::new(stamp, spot)));
        }
    }

    fn sort(rows: &mut [Self]) {
        rows.sort_by_key(|(queue, _)| *queue);
    }
}

impl Row for KeyRow {
    const KIND: &str = "keys";
    const BYTES: usize = 16;

    #[inline]
    fn index(fact: &Fact, Spot { position, size }: Spot, rows: &mut Vec<Self>) {
        if let Some(contents) = fact.contents() {
            rows.extend(contents.keys.iter().map(|&hash| Self { hash, size, position }));
        }
    }

    fn sort(rows: &mut [Self]) {
        // A comparison sort would hold the shard for tens of milliseconds.
        radsort::sort_by_key(rows, |row| row.hash);
    }
}

impl KeyRow {
    pub fn spot(&self) -> Spot {
        Spot { position: self.position, size: self.size }
    }
}

impl Row for ParkedRow {
    const KIND: &str = "parked";
    const BYTES: usize = 33;

    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>) {
        if let Fact::Parked(parking) = fact {
            rows.push(Self::new(parking, spot));
        }
    }
}

impl ParkedRow {
    pub fn new(Parking { contents, due, wait, .. }: &Parking, Spot { position, size }: Spot) -> Self {
        Self { position, size, queue: contents.queue, count: contents.count, due: due.wall, wait: *wait }
    }
}

impl Row for OnceRow {
    const KIND: &str = "once";
    const BYTES: usize = 32;

    fn index(fact: &Fact, _: Spot, rows: &mut Vec<Self>) {
        rows.extend(fact.contents().and_then(Self::of));
    }
}

impl OnceRow {
    #[inline]
    pub fn of(contents: &Contents) -> Option<Self> {
        Some(Self { queue: contents.queue, once: contents.once? })
    }
}
