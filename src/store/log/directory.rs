//! Opening a data directory: finding the log's segments, or making the first.

use super::frame::Header;
use super::thin::{self, ThinFile};
use super::{FrameKind, LogFile, LogId, Segment, Tip, segment};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, PARTIAL_SUFFIX};
use crate::store::{Damage, RESERVE_FILE_NAME, Result, StoreError, index};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use std::hash::{BuildHasher, RandomState};
use std::{cmp::Reverse, sync::Arc};

const INSPECTIONS_AT_ONCE: usize = 16;

/// The files that were on disk at start: with no gap, the last of them whole, and every byte of them durable.
pub struct Log {
    pub disk: Arc<dyn Disk>,
    pub id: LogId,
    pub files: Vec<LogFile>,
}

/// What a file's name says: its first position and, if it is thinned, its end.
type Named = (u64, Option<u64>);

fn named(file_name: &str) -> Option<Named> {
    let thinned = || thin::positions_of(file_name).map(|positions| (positions.start, Some(positions.end)));
    segment::base_of(file_name).map(|base| (base, None)).or_else(thinned)
}

/// The files among `names` that make up the log, in order: not those that a thinned file has replaced.
pub fn current(names: &[String]) -> Vec<Named> {
    let (mut files, mut thinned_to) = (Vec::from_iter(names.iter().filter_map(|name| named(name))), 0);
    files.sort_unstable_by_key(|(base, end)| (*base, Reverse(*end)));
    files.retain(|(base, end)| {
        let is_replaced = end.map_or(*base < thinned_to, |end| end <= thinned_to);
        thinned_to = thinned_to.max(end.unwrap_or(0));
        !is_replaced
    });
    files
}

impl Log {
    /// Opens the log, or creates it in an empty directory. A directory that is refused is left as it was.
    pub async fn open(disk: Arc<dyn Disk>, segment_bytes: u64) -> Result<Self> {
        let entries = disk.list("").await?;
        let has = |folder: &str| entries.iter().any(|entry| entry == folder);
        let files = if has(segment::FOLDER) { disk.list(segment::FOLDER).await? } else { Vec::new() };
        let mut current = current(&files);

        if current.is_empty() {
            if ["commitlog", "consumequeue"].into_iter().any(has) {
                return Err(StoreError::RocketMqStore { path: disk.path("") });
            }
            let ours = [segment::FOLDER, index::FOLDER, RESERVE_FILE_NAME, "lost+found"];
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
            current.push((0, None));
        }

        let log = Self::inspect(disk, &current).await?;
        // A killed process leaves writes that can be read but would not survive a power cut. They are in
        // the last segment, or in the one before it if the last is a spare.
        for segment in log.files.iter().rev().take(2).filter_map(LogFile::whole) {
            log.disk.open(&segment.name(), Access::Write).await?.sync().await?;
        }
        log.disk.sync_folder(segment::FOLDER).await?;
        log.disk.sync_folder("").await?;
        current.sort_unstable();
        let is_replaced = |file: &str| named(file).is_some_and(|it| current.binary_search(&it).is_err());
        for file in files.iter().filter(|file| file.ends_with(PARTIAL_SUFFIX) || is_replaced(file)) {
            log.disk.remove(&format!("{}/{file}", segment::FOLDER)).await?;
        }
        if !has(index::FOLDER) {
            log.disk.create_folder(index::FOLDER).await?;
            log.disk.sync_folder("").await?;
        }
        Ok(log)
    }

    async fn inspect(disk: Arc<dyn Disk>, names: &[Named]) -> Result<Self> {
        let inspect = async |&(base, end): &Named| match end {
            Some(end) => ThinFile::open(&*disk, base..end).await.map(|thin| (thin.log, thin.file)),
            None => Segment::inspect(&*disk, base).await.map(|(log, segment)| (log, segment.into())),
        };
        let found: Vec<(LogId, LogFile)> =
            stream::iter(names).map(inspect).buffered(INSPECTIONS_AT_ONCE).try_collect().await?;
        let (id, mut expected) = (found[0].0, 0);
        for (log, file) in &found {
            if *log != id || file.base < expected {
                return Err(file.corrupt(&*disk, 0, Damage::Misplaced));
            }
            if file.base > expected {
                return Err(StoreError::MissingSegment { path: disk.path(&segment::name(expected)) });
            }
            expected = file.end;
        }
        Ok(Self { disk, id, files: found.into_iter().map(|(_, file)| file).collect() })
    }

    /// The position that the snapshot and a checkpoint must have reached, if any file is thinned.
    pub fn thinned_at(&self) -> Option<u64> {
        self.files.iter().filter_map(|file| file.thinned_at).max()
    }

    pub fn file_at(&self, position: u64) -> Result<LogFile> {
        self.files.get(self.files.partition_point(|file| file.end <= position)).copied().ok_or_else(|| {
            let base = self.files.last().map_or(0, |last| last.end);
            StoreError::MissingSegment { path: self.disk.path(&segment::name(base)) }
        })
    }

    /// The whole segment that has `position`.
    pub fn segment_at(&self, position: u64) -> Result<Segment> {
        let file = self.file_at(position)?;
        file.whole().ok_or_else(|| file.corrupt(&*self.disk, 0, Damage::Misplaced))
    }

    /// Checks that the log still reaches `tip`, which a checkpoint knows to have been durable.
    pub async fn confirm(&self, tip: &Tip) -> Result<()> {
        self.segment_at(tip.position)?;
        let Some(segment) = self.file_at(tip.last_position)?.whole() else { return Ok(()) };
        let file = self.disk.open(&segment.name(), Access::Read).await?;
        let block = file.read(tip.last_position - segment.base, BLOCK_BYTES).await?;
        match Header::read(&block, self.id, tip.last_position) {
            Some((header, checksum)) if checksum == tip.last_checksum || header.kind == FrameKind::Mended => {
                Ok(())
            }
            _ => Err(segment.corrupt(&*self.disk, tip.last_position, Damage::FrameHeader)),
        }
    }
}

/// From the standard library's keyed hash, whose keys come from the operating system.
fn random_id() -> LogId {
    let keyed = RandomState::new();
    LogId(u128::from(keyed.hash_one(0)) << 64 | u128::from(keyed.hash_one(1)))
}
