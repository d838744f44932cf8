//! The parked records that are bound for one shard's queues. It holds 32 bytes for each, and never a body.
//!
//! They lie in blocks, one for each run that lists them. So a checkpoint needs only a bitmap for each block.

use crate::model::codec::encoded;
use crate::model::{QueueId, Ticket, Timestamp, TopicId};
use crate::store::fact::Wait;
use crate::store::index::{ParkedRow, RunId};
use crate::store::record::Spot;
use bytes::Bytes;
use roaring::RoaringBitmap;
use std::{cell::Cell, ops::Range};

/// No two parked records start within so many bytes, so a bit for each such cell of the log tells which are live.
const CELL_BYTES: u64 = 64;
/// How far past the entry last found a search looks first.
const NEARBY_ENTRIES: usize = 32;

#[derive(Debug)]
pub struct ParkedSet {
    /// By `base`. The last is the open generation's.
    blocks: Vec<Block>,
    /// The open generation's rows, whether their records are still parked or not.
    recent: Vec<ParkedRow>,
}

#[derive(Debug, Default)]
struct Block {
    run: RunId,
    /// Where its generation starts.
    base: u64,
    /// In log order.
    entries: Vec<Parked>,
    /// Those that are not gone, and what they take in the log.
    live: RoaringBitmap,
    bytes: u64,
    /// The entry last found. Records that are due together lie together, so the next is usually just after.
    last_found: Cell<usize>,
}

#[derive(Clone, Copy, Debug)]
pub struct Parked {
    /// By the wall clock.
    pub due: Timestamp,
    past_base: u32,
    /// In seconds, rounded up.
    stored_at: u32,
    pub size: u32,
    pub count: u32,
    topic: TopicId,
    index: u16,
    pub wait: Wait,
    pub stage: Stage,
}

const _: () = assert!(size_of::<Parked>() == 32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The writer's schedule has a mark for it.
    Scheduled,
    /// A transaction that is due for a check, or whose check awaits its commit.
    Checking,
    /// Its fate is decided, and the record that says so is on its way.
    Leaving,
    /// As `Leaving`, for a transaction that becomes a dead letter.
    Abandoning,
    Gone,
}

encoded! {
    /// Which of a generation's parked records are live: a bitmap of cells, from that of `base` on.
    #[derive(Clone, Debug)]
    pub struct SavedBlock {
        pub base: u64,
        live: Bytes,
    }

    /// Where a [`SavedBlock`]'s rows are, and what its records take in the log.
    #[derive(Clone, Copy, Debug)]
    pub struct BlockIndex {
        pub run: RunId,
        pub bytes: u64,
    }
}

/// Live parked records of one generation, by position.
#[derive(Debug, Default)]
pub struct Cells {
    base: u64,
    live: RoaringBitmap,
}

fn cell(base: u64, position: u64) -> u64 {
    position / CELL_BYTES - base / CELL_BYTES
}

impl SavedBlock {
    pub fn cells(&self) -> Option<RoaringBitmap> {
        RoaringBitmap::deserialize_from(&self.live[..]).ok()
    }
}

impl Cells {
    /// Adds a block of the same generation as any before.
    pub fn add(&mut self, block: &SavedBlock) {
        self.base = block.base;
        self.live |= block.cells().expect("a block is made here, or has been checked");
    }

    /// Where their generation starts.
    pub fn base(&self) -> u64 {
        self.base
    }

    /// `position` must be that of a parked record, and not before the generation.
    pub fn contains(&self, position: u64) -> bool {
        u32::try_from(cell(self.base, position)).is_ok_and(|cell| self.live.contains(cell))
    }

    /// For each record, in order, the positions that it starts in.
    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> + Clone {
        let starts = self.live.iter().map(|cell| (self.base / CELL_BYTES + u64::from(cell)) * CELL_BYTES);
        starts.map(|start| start..start + CELL_BYTES)
    }
}

impl Parked {
    pub fn queue(&self) -> QueueId {
        QueueId { topic: self.topic, index: self.index.into() }
    }

    pub fn is_undecided(&self) -> bool {
        [Stage::Scheduled, Stage::Checking].contains(&self.stage)
    }

    /// Up to a second late.
    pub fn stored_at(&self) -> Timestamp {
        Timestamp(u64::from(self.stored_at) * 1000)
    }

    pub fn spot(&self, position: u64) -> Spot {
        Spot { position, size: self.size }
    }
}

impl Block {
    fn push(&mut self, row: &ParkedRow) {
        let ParkedRow { position, size, queue: QueueId { topic, index }, count, stored_at, due, wait } = *row;
        let stored_at = u32::try_from(stored_at.0.div_ceil(1000)).unwrap_or(u32::MAX);
        let past_base = u32::try_from(position - self.base).expect("a generation is far under 4 GiB");
        let (index, stage) = (index as u16, Stage::Scheduled);
        self.entries.push(Parked { due, past_base, stored_at, size, count, topic, index, wait, stage });
        self.live.insert(cell(self.base, position) as u32);
        self.bytes += u64::from(size);
    }

    fn find(&self, position: u64) -> Option<usize> {
        let past_base = u32::try_from(position - self.base).ok()?;
        let start = self.last_found.get().min(self.entries.len());
        let nearby =
            self.entries[start..].iter().take(NEARBY_ENTRIES).position(|entry| entry.past_base >= past_base);
        let at = match nearby.map(|step| start + step).filter(|at| self.entries[*at].past_base == past_base) {
            Some(at) => at,
            None => self.entries.binary_search_by_key(&past_base, |entry| entry.past_base).ok()?,
        };
        self.last_found.set(at);
        (self.entries[at].stage != Stage::Gone).then_some(at)
    }

    /// Frees the room of those that are gone, once they are a third.
    fn compact(&mut self) {
        if self.live.len() as usize * 3 <= self.entries.len() * 2 {
            self.entries.retain(|entry| entry.stage != Stage::Gone);
            self.entries.shrink_to_fit();
        }
    }
}

impl ParkedSet {
    /// With the open generation starting at `base`.
    pub fn new(base: u64) -> Self {
        Self { blocks: vec![Block { base, ..Block::default() }], recent: Vec::new() }
    }

    /// Indexes a parked record, and keeps it if `is_live`.
    pub fn push(&mut self, row: ParkedRow, is_live: bool) {
        if is_live {
            let open = self.blocks.len() - 1;
            self.blocks[open].push(&row);
        }
        self.recent.push(row);
    }

    fn find(&self, position: u64) -> Option<(usize, usize)> {
        let end = self.blocks.partition_point(|block| block.base <= position);
        // A generation has several blocks if it was written with another number of shards.
        let base = self.blocks[end.checked_sub(1)?].base;
        let mut candidates =
            self.blocks[..end].iter().enumerate().rev().take_while(|(_, block)| block.base == base);
        candidates.find_map(|(number, block)| Some((number, block.find(position)?)))
    }

    pub fn get(&self, position: u64) -> Option<&Parked> {
        self.find(position).map(|(block, at)| &self.blocks[block].entries[at])
    }

    pub fn get_mut(&mut self, position: u64) -> Option<&mut Parked> {
        self.find(position).map(|(block, at)| &mut self.blocks[block].entries[at])
    }

    pub fn remove(&mut self, position: u64) -> Option<Parked> {
        let (block, at) = self.find(position)?;
        let block = &mut self.blocks[block];
        let removed = block.entries[at];
        block.entries[at].stage = Stage::Gone;
        block.live.remove(cell(block.base, position) as u32);
        block.bytes -= u64::from(removed.size);
        block.compact();
        Some(removed)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Ticket, &Parked)> {
        self.blocks.iter().flat_map(|block| {
            let live = block.entries.iter().filter(|entry| entry.stage != Stage::Gone);
            live.map(|entry| {
                (Ticket { queue: entry.queue(), position: block.base + u64::from(entry.past_base) }, entry)
            })
        })
    }

    /// Ends the open generation, and gives up its rows, which go into `run`. The next starts at `base`.
    pub fn seal(&mut self, run: RunId, base: u64) -> Vec<ParkedRow> {
        let open = self.blocks.last_mut().expect("one is always open");
        open.run = run;
        open.entries.shrink_to_fit();
        self.blocks.retain(|block| !block.live.is_empty());
        self.blocks.push(Block { base, ..Block::default() });
        std::mem::take(&mut self.recent)
    }

    /// Call [`Self::seal`] first.
    pub fn save(&self) -> (Vec<SavedBlock>, Vec<BlockIndex>) {
        let saved = self.blocks.iter().filter(|block| !block.live.is_empty()).map(|block| {
            let mut live = Vec::with_capacity(block.live.serialized_size());
            block.live.serialize_into(&mut live).expect("memory takes every write");
            (
                SavedBlock { base: block.base, live: live.into() },
                BlockIndex { run: block.run, bytes: block.bytes },
            )
        });
        saved.collect()
    }

    /// Takes back rows of a sealed `run`, whose generation starts at `base`.
    pub fn restore(&mut self, run: RunId, base: u64, rows: impl Iterator<Item = ParkedRow>) {
        let mut block = Block { run, base, ..Block::default() };
        rows.for_each(|row| block.push(&row));
        block.entries.shrink_to_fit();
        let at = self.blocks.partition_point(|other| other.base <= base).min(self.blocks.len() - 1);
        self.blocks.insert(at, block);
    }
}
