//! Segment files. Each starts with a block that says which log, format and positions it holds.

use super::LogId;
use crate::model::codec::{Encode, Reader, encoded};
use crate::store::disk::{Access, BLOCK_BYTES, Disk};
use crate::store::{Damage, Result, StoreError};

pub const FOLDER: &str = "log";
pub const SEGMENT_BYTES_MAX: u64 = 64 << 30;

/// The version of everything in the log. Indexes and checkpoints are caches, and are rebuilt instead.
pub const FORMAT: u32 = 1;
const MAGIC: u64 = u64::from_le_bytes(*b"ringmqlg");

encoded! {
    /// The log positions `base..base + size`, which are the bytes of one file.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Segment {
        pub base: u64,
        pub size: u64,
    }

    struct Header {
        magic: u64,
        format: u32,
        log: LogId,
        segment: Segment,
    }
}

pub fn file_name(base: u64) -> String {
    format!("{base:020}.log")
}

pub fn base_of(file_name: &str) -> Option<u64> {
    file_name.strip_suffix(".log")?.parse().ok().filter(|base| self::file_name(*base) == file_name)
}

pub fn name(base: u64) -> String {
    format!("{FOLDER}/{}", file_name(base))
}

impl Segment {
    pub fn name(&self) -> String {
        name(self.base)
    }

    pub fn first_frame(&self) -> u64 {
        self.base + BLOCK_BYTES as u64
    }

    pub fn end(&self) -> u64 {
        self.base + self.size
    }

    /// The error for `damage` at a log position in this segment.
    pub fn corrupt(&self, disk: &dyn Disk, position: u64, damage: Damage) -> StoreError {
        StoreError::Corrupt { path: disk.path(&self.name()), byte: position - self.base, damage }
    }

    /// What its file starts with.
    pub fn header(self, log: LogId) -> Vec<u8> {
        let mut block = Header { magic: MAGIC, format: FORMAT, log, segment: self }.encoded().to_vec();
        crc32fast::hash(&block).encode(&mut block);
        block
    }

    /// Makes the file, durably.
    pub async fn create(self, disk: &dyn Disk, log: LogId) -> Result<Self> {
        disk.publish(FOLDER, &file_name(self.base), &self.header(log), self.size).await?;
        Ok(self)
    }

    /// Reads and checks the header of the file for `base`.
    pub async fn inspect(disk: &dyn Disk, base: u64) -> Result<(LogId, Self)> {
        let (log, segment, size) = Self::read_header(disk, base).await?;
        if size < segment.size {
            return Err(segment.corrupt(disk, base + size, Damage::Shortened));
        }
        Ok((log, segment))
    }

    /// What the header says, and the size that the file has.
    pub async fn read_header(disk: &dyn Disk, base: u64) -> Result<(LogId, Self, u64)> {
        let file = disk.open(&name(base), Access::Read).await?;
        let (block, size) = (file.read(0, BLOCK_BYTES).await?, file.size().await?);
        let path = disk.path(&name(base));
        let corrupt = |byte, damage| StoreError::Corrupt { path: path.clone(), byte, damage };
        let mut input = Reader::new(&block);
        let (header, checksum): (Header, u32) = input.read().map_err(|_| corrupt(size, Damage::Shortened))?;
        // Before the checksum, because a later format may lay the rest out differently.
        if header.magic == MAGIC && header.format > FORMAT {
            return Err(StoreError::NewerFormat { path, found: header.format, known: FORMAT });
        }
        let blocks = header.segment.size.is_multiple_of(BLOCK_BYTES as u64)
            && header.segment.size > BLOCK_BYTES as u64;
        let is_sound = blocks && header.segment.base.checked_add(header.segment.size).is_some();
        if header.magic != MAGIC || checksum != crc32fast::hash(&header.encoded()) || !is_sound {
            return Err(corrupt(0, Damage::SegmentHeader));
        }
        if header.segment.base != base {
            return Err(corrupt(0, Damage::Misplaced));
        }
        Ok((header.log, header.segment, size))
    }
}
