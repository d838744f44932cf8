//! A simulated file's bytes: those that are synced, and those written over them since.

use crate::store::disk::BLOCK_BYTES;
use bytes::Bytes;
use std::collections::BTreeMap;

const SECTOR_BYTES: usize = 512;
static ZEROS: [u8; BLOCK_BYTES] = [0; BLOCK_BYTES];

/// By offset. A block that is absent reads as zeros.
type BlockMap = BTreeMap<u64, Bytes>;

#[derive(Clone, Default)]
pub struct Content {
    pub size: u64,
    synced_size: u64,
    synced: BlockMap,
    unsynced: BlockMap,
    /// How many times it is open. That keeps the space of a removed file in use.
    pub handles: usize,
}

/// What a sync or a write through makes durable once it ends.
pub struct Covered {
    size: u64,
    blocks: BlockMap,
}

impl Content {
    fn block(&self, offset: u64) -> &[u8] {
        self.unsynced.get(&offset).or_else(|| self.synced.get(&offset)).map_or(&ZEROS, |block| block)
    }

    pub fn read(&self, offset: u64, length: usize) -> Bytes {
        let offsets = (offset..self.size.min(offset + length as u64)).step_by(BLOCK_BYTES);
        Vec::from_iter(offsets.map(|offset| self.block(offset))).concat().into()
    }

    pub fn next_data(&self, offset: u64) -> Option<u64> {
        let first = |blocks: &BlockMap| blocks.range(offset..).next().map(|(offset, _)| *offset);
        first(&self.synced).into_iter().chain(first(&self.unsynced)).min()
    }

    pub fn write(&mut self, offset: u64, bytes: &Bytes) -> Covered {
        let block = |at| (offset + at as u64, bytes.slice(at..at + BLOCK_BYTES));
        let blocks = BlockMap::from_iter((0..bytes.len()).step_by(BLOCK_BYTES).map(block));
        let size = offset + bytes.len() as u64;
        self.size = self.size.max(size);
        self.unsynced.extend(blocks.clone());
        Covered { size, blocks }
    }

    pub fn all_written(&self) -> Covered {
        Covered { size: self.size, blocks: self.unsynced.clone() }
    }

    pub fn make_durable(&mut self, Covered { size, blocks }: Covered) {
        self.synced_size = self.synced_size.max(size);
        for (offset, block) in blocks {
            // One that is no longer there has been covered by a later sync, perhaps in a later version.
            let Some(latest) = self.unsynced.get(&offset) else { continue };
            if latest.as_ptr() == block.as_ptr() {
                self.unsynced.remove(&offset);
            }
            self.synced.insert(offset, block);
        }
    }

    /// Keeps the unsynced size, and each unsynced sector, only if it `survives`.
    pub fn lose_power(&mut self, mut survives: impl FnMut() -> bool) {
        self.size = if survives() { self.size } else { self.synced_size };
        self.synced_size = self.size;
        for (offset, written) in std::mem::take(&mut self.unsynced) {
            let mut block = self.block(offset).to_vec();
            let sectors = block.chunks_mut(SECTOR_BYTES).zip(written.chunks(SECTOR_BYTES));
            sectors.filter(|_| survives()).for_each(|(old, new)| old.copy_from_slice(new));
            self.synced.insert(offset, block.into());
        }
        self.synced.split_off(&self.size);
    }

    /// Durably replaces it all, padded to whole blocks.
    pub fn replace(&mut self, mut bytes: Vec<u8>) {
        bytes.resize(bytes.len().next_multiple_of(BLOCK_BYTES), 0);
        *self = Self { handles: self.handles, ..Self::default() };
        let covered = self.write(0, &bytes.into());
        self.make_durable(covered);
    }
}
