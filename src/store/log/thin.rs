//! Thinned files: the records of some segments that are still wanted, at their original positions.
//!
//! A header block, then chunks, then a directory of the chunks. A chunk is a list of stretches of the log, then
//! their bytes. The records in it keep their own checksums.

use super::segment::{FOLDER, FORMAT};
use super::{LogFile, LogId};
use crate::model::codec::{Encode, Reader, encoded};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, Draft, File, round_up};
use crate::store::record::Records;
use crate::store::{Damage, Result, StoreError};
use bytes::Bytes;
use std::{mem::take, ops::Range, rc::Rc};

const MAGIC: u64 = u64::from_le_bytes(*b"ringmqth");
/// A cold read of one record reads its whole chunk.
const CHUNK_BYTES_TARGET: usize = 64 << 10;
const WRITE_BYTES: usize = 256 << 10;

encoded! {
    struct Header {
        magic: u64,
        format: u32,
        log: LogId,
        positions: Range<u64>,
        thinned_at: u64,
        /// Where the directory is in the file, which ends with it.
        directory: Range<u64>,
        directory_checksum: u32,
    }

    #[derive(Clone, Copy)]
    struct Chunk {
        /// That of its first record.
        position: u64,
        byte: u64,
        /// Of its list.
        checksum: u32,
    }
}

/// The position and the size of records that lay end to end.
pub type Stretch = (u64, u32);

pub fn file_name(positions: Range<u64>) -> String {
    format!("{:020}-{:020}.thin", positions.start, positions.end)
}

pub fn positions_of(file_name: &str) -> Option<Range<u64>> {
    let (base, end) = file_name.strip_suffix(".thin")?.split_once('-')?;
    let positions = base.parse().ok()?..end.parse().ok()?;
    (!positions.is_empty() && self::file_name(positions.clone()) == file_name).then_some(positions)
}

/// A thinned file, open for reading.
pub struct ThinFile {
    pub file: LogFile,
    pub log: LogId,
    handle: Rc<dyn File>,
    chunks: Vec<Chunk>,
    chunks_end: u64,
}

/// Records of a thinned file, which have yet to pass their checksums, and the byte where they start.
pub type Unchecked = (Records, u64);

impl ThinFile {
    /// Opens the file that has `positions`, and checks its header and its directory.
    pub async fn open(disk: &dyn Disk, positions: Range<u64>) -> Result<Self> {
        let name = format!("{FOLDER}/{}", file_name(positions.clone()));
        let handle = disk.open(&name, Access::Read).await?;
        let (block, bytes) = (handle.read(0, BLOCK_BYTES).await?, handle.size().await?);
        let corrupt = |byte, damage| StoreError::Corrupt { path: disk.path(&name), byte, damage };
        let (header, checksum): (Header, u32) =
            Reader::new(&block).read().map_err(|_| corrupt(bytes, Damage::Shortened))?;
        if header.magic == MAGIC && header.format > FORMAT {
            return Err(StoreError::NewerFormat {
                path: disk.path(&name),
                found: header.format,
                known: FORMAT,
            });
        }
        if header.magic != MAGIC || checksum != crc32fast::hash(&header.encoded()) {
            return Err(corrupt(0, Damage::SegmentHeader));
        }
        let Header { log, thinned_at, directory, .. } = header;
        if header.positions != positions {
            return Err(corrupt(0, Damage::Misplaced));
        }
        let is_aligned = |byte: u64| byte.is_multiple_of(BLOCK_BYTES as u64);
        if !is_aligned(directory.start) {
            return Err(corrupt(0, Damage::Directory));
        }
        if bytes < directory.end {
            return Err(corrupt(bytes, Damage::Shortened));
        }
        let length = directory.end.saturating_sub(directory.start) as usize;
        let list =
            if length == 0 { Bytes::new() } else { handle.read(directory.start, round_up(length)).await? };
        let list = list.get(..length).filter(|list| crc32fast::hash(list) == header.directory_checksum);
        let is_ordered = |chunks: &Vec<Chunk>| {
            chunks
                .iter()
                .map(|chunk| chunk.byte)
                .chain([directory.start])
                .is_sorted_by(|a, b| is_aligned(*a) && a < b)
        };
        let chunks = list.and_then(|list| match list {
            [] => Some(Vec::new()),
            _ => Reader::new(list).read_last().ok().filter(is_ordered),
        });
        let chunks = chunks.ok_or_else(|| corrupt(directory.start, Damage::Directory))?;
        let file = LogFile { base: positions.start, end: positions.end, bytes, thinned_at: Some(thinned_at) };
        Ok(Self { file, log, handle, chunks, chunks_end: directory.start })
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    /// The number of the only chunk that can have `position`.
    pub fn chunk_of(&self, position: u64) -> Option<usize> {
        self.chunks.partition_point(|chunk| chunk.position <= position).checked_sub(1)
    }

    /// Where a chunk lies in the file.
    pub fn bytes_of(&self, number: usize) -> Range<u64> {
        self.chunks[number].byte..self.chunks.get(number + 1).map_or(self.chunks_end, |next| next.byte)
    }

    /// The positions that a chunk's records are among.
    pub fn positions_of(&self, number: usize) -> Range<u64> {
        self.chunks[number].position..self.chunks.get(number + 1).map_or(self.file.end, |next| next.position)
    }

    pub fn handle(&self) -> &dyn File {
        &*self.handle
    }

    /// A chunk's stretches, in order.
    pub async fn read(&self, disk: &dyn Disk, number: usize) -> Result<Vec<Unchecked>> {
        let range = self.bytes_of(number);
        let bytes = self.handle.read(range.start, (range.end - range.start) as usize).await?;
        let split = || -> Option<Vec<Unchecked>> {
            let mut input = Reader::new(&bytes);
            let list: Vec<Stretch> = input.read().ok()?;
            let is_whole =
                crc32fast::hash(&bytes[..bytes.len() - input.rest().len()]) == self.chunks[number].checksum;
            let stretch = |(position, size): Stretch| {
                position
                    .checked_add(size.into())
                    .filter(|end| position >= self.file.base && *end <= self.file.end)?;
                let byte = range.start + (bytes.len() - input.rest().len()) as u64;
                Some((Records { position, bytes: bytes.slice_ref(input.take(size as usize).ok()?) }, byte))
            };
            list.into_iter().map(stretch).collect::<Option<_>>().filter(|_| is_whole)
        };
        split().ok_or_else(|| self.file.corrupt(disk, range.start, Damage::Directory))
    }
}

/// Writes a thinned file's records.
pub struct ThinWriter<'a> {
    draft: &'a Draft,
    chunks: Vec<Chunk>,
    /// The open chunk.
    stretches: Vec<Stretch>,
    records: Vec<u8>,
    /// Whole chunks, which go at `written`.
    unwritten: Vec<u8>,
    written: u64,
}

impl ThinWriter<'_> {
    /// Durably puts in place a file for `positions`, with the records that `fill` adds.
    pub async fn publish(
        disk: &dyn Disk,
        (log, positions, thinned_at): (LogId, Range<u64>, u64),
        fill: impl AsyncFnOnce(&mut ThinWriter) -> Result<()>,
    ) -> Result<LogFile> {
        let (name, Range { start: base, end }) = (file_name(positions.clone()), positions);
        let write = async |draft: &Draft| {
            let (chunks, stretches, records, unwritten) = Default::default();
            let mut writer =
                ThinWriter { draft, chunks, stretches, records, unwritten, written: BLOCK_BYTES as u64 };
            fill(&mut writer).await?;
            writer.close_chunk();
            let start = writer.written + writer.unwritten.len() as u64;
            let list = if writer.chunks.is_empty() { Bytes::new() } else { writer.chunks.encoded() };
            writer.unwritten.extend_from_slice(&list);
            writer.flush().await?;
            let (directory, directory_checksum) = (start..start + list.len() as u64, crc32fast::hash(&list));
            let (magic, format, positions) = (MAGIC, FORMAT, base..end);
            let header =
                Header { magic, format, log, positions, thinned_at, directory, directory_checksum }.encoded();
            draft.write(0, &[&header[..], &crc32fast::hash(&header).to_le_bytes()].concat()).await?;
            Ok(writer.written)
        };
        let bytes = disk.publish_with(FOLDER, &name, write).await?;
        Ok(LogFile { base, end, bytes, thinned_at: Some(thinned_at) })
    }

    /// Adds a record, which lies after all before it.
    pub async fn push(&mut self, position: u64, record: &[u8]) -> Result<()> {
        match self.stretches.last_mut() {
            Some((start, size)) if *start + u64::from(*size) == position => *size += record.len() as u32,
            _ => self.stretches.push((position, record.len() as u32)),
        }
        self.records.extend_from_slice(record);
        if self.records.len() >= CHUNK_BYTES_TARGET {
            self.close_chunk();
        }
        if self.unwritten.len() >= WRITE_BYTES { self.flush().await } else { Ok(()) }
    }

    fn close_chunk(&mut self) {
        let Some(&(position, _)) = self.stretches.first() else { return };
        let (list, byte) = (take(&mut self.stretches).encoded(), self.written + self.unwritten.len() as u64);
        self.chunks.push(Chunk { position, byte, checksum: crc32fast::hash(&list) });
        self.unwritten.extend_from_slice(&list);
        self.unwritten.append(&mut self.records);
        self.unwritten.resize(round_up(self.unwritten.len()), 0);
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.unwritten.is_empty() {
            self.draft.write(self.written, &self.unwritten).await?;
            self.written += round_up(self.unwritten.len()) as u64;
            self.unwritten.clear();
        }
        Ok(())
    }
}
