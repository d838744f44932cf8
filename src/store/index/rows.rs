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
        pub stored_at: Timestamp,
        pub due: Timestamp,
        pub wait: Wait,
    }

    /// One for each idempotency key, in log order.
    #[derive(Clone, Copy, Debug)]
    pub struct OnceRow {
        pub position: u64,
        pub queue: QueueId,
        pub once: Once,
    }
}

impl Row for QueueRow {
    const KIND: &str = "queues";
    const BYTES: usize = 48;

    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>) {
        rows.extend(Entry::of(fact, spot));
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
    const BYTES: usize = 41;

    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>) {
        if let Fact::Parked(parking) = fact {
            rows.push(Self::new(parking, spot));
        }
    }
}

impl ParkedRow {
    pub fn new(Parking { contents, due, wait, .. }: &Parking, Spot { position, size }: Spot) -> Self {
        let Contents { queue, count, stored_at, .. } = *contents;
        Self { position, size, queue, count, stored_at, due: due.wall, wait: *wait }
    }
}

impl Row for OnceRow {
    const KIND: &str = "once";
    const BYTES: usize = 40;

    fn index(fact: &Fact, spot: Spot, rows: &mut Vec<Self>) {
        rows.extend(Self::of(fact, spot));
    }
}

impl OnceRow {
    #[inline]
    pub fn of(fact: &Fact, Spot { position, .. }: Spot) -> Option<Self> {
        match *fact {
            Fact::Key { queue, once } => Some(Self { position, queue, once }),
            _ => fact.contents().and_then(|it| Some(Self { position, queue: it.queue, once: it.once? })),
        }
    }
}

/// One shard's rows of every kind, for one generation.
#[derive(Default)]
pub struct Runs {
    pub queues: Vec<QueueRow>,
    pub keys: Vec<KeyRow>,
    pub parked: Vec<ParkedRow>,
    pub once: Vec<OnceRow>,
}

impl Runs {
    pub fn index(&mut self, fact: &Fact, spot: Spot) {
        Row::index(fact, spot, &mut self.queues);
        Row::index(fact, spot, &mut self.keys);
        Row::index(fact, spot, &mut self.parked);
        Row::index(fact, spot, &mut self.once);
    }
}
