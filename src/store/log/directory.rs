//! Opening a data directory: finding the log's segments, or making the first.

use super::frame::Header;
use super::{LogId, Segment, Tip, segment};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, PARTIAL_SUFFIX};
use crate::store::{Damage, Result, StoreError, index};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

/// The segments that were on disk at start: at least one, with no gap, and every byte of them durable.
pub struct Log {
    pub disk: Arc<dyn Disk>,
    pub id: LogId,
    segments: Vec<Segment>,
}

impl Log {
    /// Opens the log, or creates it in an empty directory. A directory that is refused is left as it was.
    pub async fn open(disk: Arc<dyn Disk>, segment_bytes: u64) -> Result<Self> {
        let entries = disk.list("").await?;
        let has = |folder: &str| entries.iter().any(|entry| entry == folder);
        let files = if has(segment::FOLDER) { disk.list(segment::FOLDER).await? } else { Vec::new() };
        let mut bases: Vec<u64> = files.iter().filter_map(|file| segment::base_of(file)).collect();
        bases.sort_unstable();

        if bases.is_empty() {
            if ["commitlog", "consumequeue"].into_iter().any(has) {
                return Err(StoreError::RocketMqStore { path: disk.path("") });
            }
            let ours = [segment::FOLDER, index::FOLDER, "lost+found"];
            let foreign = entries.iter().find(|entry| !ours.contains(&entry.as_str()));
            if let Some(found) = foreign.or(files.iter().find(|file| !file.ends_with(PARTIAL_SUFFIX))) {
                return Err(StoreError::Foreign { path: disk.path(""), found: found.clone() });
            }
            // The index folder is made after the first segment, so it proves that there was one.
            if has(index::FOLDER) {
                return Err(StoreError::MissingSegment { path: disk.path(&segment::name(0)) });
            }
            if !has(segment::FOLDER) {
                disk.create_folder(segment::FOLDER).await?;
            }
            Segment { base: 0, size: segment_bytes }.create(&*disk, random_id()).await?;
            bases.push(0);
        }

        let log = Self::inspect(disk, &bases).await?;
        for file in files.iter().filter(|file| file.ends_with(PARTIAL_SUFFIX)) {
            log.disk.remove(&format!("{}/{file}", segment::FOLDER)).await?;
        }
        // A killed process leaves writes that can be read but would not survive a power cut. They are in
        // the last segment, or in the one before it if the last is a spare.
        for segment in log.segments.iter().rev().take(2) {
            log.disk.open(&segment.name(), Access::Write).await?.sync().await?;
        }
        log.disk.sync_folder(segment::FOLDER).await?;
        log.disk.sync_folder("").await?;
        if !has(index::FOLDER) {
            log.disk.create_folder(index::FOLDER).await?;
            log.disk.sync_folder("").await?;
        }
        Ok(log)
    }

    async fn inspect(disk: Arc<dyn Disk>, bases: &[u64]) -> Result<Self> {
        let (id, _) = Segment::inspect(&*disk, bases[0]).await?;
        let mut segments: Vec<Segment> = Vec::with_capacity(bases.len());
        for &base in bases {
            let (log, segment) = Segment::inspect(&*disk, base).await?;
            let expected = segments.last().map_or(0, Segment::end);
            if log != id || base < expected {
                return Err(segment.corrupt(&*disk, base, Damage::Misplaced));
            }
            if base > expected {
                return Err(StoreError::MissingSegment { path: disk.path(&segment::name(expected)) });
            }
            segments.push(segment);
        }
        Ok(Self { disk, id, segments })
    }

    pub fn origin(&self) -> Tip {
        Tip::origin(self.id, self.segments[0])
    }

    /// The segment that holds `position`, and those after it.
    pub fn segments_from(&self, position: u64) -> &[Segment] {
        &self.segments[self.segments.partition_point(|segment| segment.end() <= position)..]
    }

    pub fn segment_at(&self, position: u64) -> Result<Segment> {
        self.segments_from(position).first().copied().ok_or_else(|| {
            let base = self.segments.last().map_or(0, Segment::end);
            StoreError::MissingSegment { path: self.disk.path(&segment::name(base)) }
        })
    }

    /// Checks that the log still reaches `tip`, which a checkpoint knows to have been durable.
    pub async fn confirm(&self, tip: &Tip) -> Result<()> {
        self.segment_at(tip.position)?;
        let segment = self.segment_at(tip.last_position)?;
        let file = self.disk.open(&segment.name(), Access::Read).await?;
        let block = file.read(tip.last_position - segment.base, BLOCK_BYTES).await?;
        match Header::read(&block, self.id, tip.last_position) {
            Some((_, checksum)) if checksum == tip.last_checksum => Ok(()),
            _ => Err(segment.corrupt(&*self.disk, tip.last_position, Damage::FrameHeader)),
        }
    }
}

/// From the standard library's keyed hash, whose keys come from the operating system.
fn random_id() -> LogId {
    let keyed = RandomState::new();
    LogId(u128::from(keyed.hash_one(0)) << 64 | u128::from(keyed.hash_one(1)))
}
