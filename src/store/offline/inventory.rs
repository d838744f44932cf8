//! Which file should have which positions, as far as names and headers tell.

use super::{STEP_BYTES, caches};
use crate::store::checkpoint::{Checkpoint, Part};
use crate::store::disk::{Access, BLOCK_BYTES, Disk};
use crate::store::log::{self, Header, Log, LogFile, LogId, SEGMENT_BYTES_MAX, Segment, Snapshot, ThinFile};
use crate::store::{Damage, Result, StoreError};
use std::{ops::Range, sync::Arc};

/// For a segment whose size nothing tells.
const SEGMENT_BYTES_GUESS: u64 = 1 << 20;

/// A place in the log, and the file that has it or should.
#[derive(Clone, Copy, Debug)]
pub struct Slot {
    pub file: LogFile,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Sound,
    /// The file cannot be opened as it is, and has this many `bytes`.
    Faulty {
        byte: u64,
        damage: Damage,
        bytes: u64,
    },
    Missing,
    /// It was never made. The log will go on in it, because the end of the one before is lost.
    Fresh,
}

pub struct Inventory {
    /// The files that are there.
    pub log: Log,
    /// In order, with no gap.
    pub slots: Vec<Slot>,
    /// What the thinned files rest on. It comes from the checkpoint if there is a `snapshot_fault`.
    pub snapshot: Option<Snapshot>,
    pub snapshot_fault: Option<StoreError>,
    pub checkpoint: Option<Checkpoint>,
}

/// A file that is there, whichever log it is of.
struct Found {
    base: u64,
    /// If its name says so.
    thinned_to: Option<u64>,
    bytes: u64,
    header: Option<(LogId, LogFile)>,
    fault: Option<(u64, Damage)>,
}

impl Slot {
    pub fn absent(positions: Range<u64>, presence: Presence) -> Self {
        Self {
            file: Segment { base: positions.start, size: positions.end - positions.start }.into(),
            presence,
        }
    }

    pub fn is_present(&self) -> bool {
        matches!(self.presence, Presence::Sound | Presence::Faulty { .. })
    }
}

impl Inventory {
    /// A segment that belongs to another log or position, if there is one.
    pub fn misplaced_segment(&self) -> Option<LogFile> {
        let is_misplaced =
            |slot: &&Slot| matches!(slot.presence, Presence::Faulty { damage: Damage::Misplaced, .. });
        self.slots.iter().filter(is_misplaced).map(|slot| slot.file).find(|file| file.whole().is_some())
    }

    /// `None` if the directory has no trace of a log. A state that is not `is_readable` counts as damaged.
    pub async fn take(disk: Arc<dyn Disk>, is_readable: fn(&Part) -> bool) -> Result<Option<Self>> {
        let has_log = disk.list("").await?.iter().any(|entry| entry == log::FOLDER);
        if !has_log {
            return Ok(None);
        }
        let mut found = Vec::new();
        for (base, thinned_to) in log::current(&disk.list(log::FOLDER).await?) {
            found.push(Found::inspect(&*disk, base, thinned_to).await?);
        }
        let checkpoint = caches::load_checkpoint(&*disk).await?;
        let Some(id) = identify(&*disk, &found, checkpoint.as_ref()).await? else { return Ok(None) };
        let checkpoint = checkpoint.filter(|it| it.tip.log == id && it.parts.iter().all(is_readable));

        let mut slots: Vec<Slot> = Vec::new();
        for (number, file) in found.iter().enumerate() {
            let slot = file.slot(id, found.get(number + 1).map(|next| next.base));
            if slots.last().is_some_and(|last| slot.file.base < last.file.end) {
                return Err(slot.file.corrupt(&*disk, 0, Damage::Misplaced));
            }
            slots.push(slot);
        }
        let log = Log { disk, id, files: slots.iter().map(|slot| slot.file).collect() };
        let mut inventory = Self { log, slots, snapshot: None, snapshot_fault: None, checkpoint };
        inventory.find_snapshot(is_readable).await?;
        inventory.fill_gaps()?;
        Ok(Some(inventory))
    }

    /// The position before which the log is known to have been durable, without a look at its frames.
    pub fn durable(&self) -> u64 {
        self.checkpoint.as_ref().map_or(0, |it| it.tip.position).max(self.snapshot_position())
    }

    /// Where a start without a checkpoint begins to replay.
    pub fn snapshot_position(&self) -> u64 {
        self.snapshot.as_ref().map_or(0, |snapshot| snapshot.tip.position)
    }

    async fn find_snapshot(&mut self, is_readable: fn(&Part) -> bool) -> Result<()> {
        let thinned_at = self.log.thinned_at();
        let check = |snapshot| match Part::all_of(&snapshot).iter().all(is_readable) {
            true => Ok(snapshot),
            false => Err(Snapshot::corrupt(&*self.log.disk, Damage::Snapshot)),
        };
        let snapshot = Snapshot::read(&*self.log.disk, self.log.id, thinned_at.unwrap_or(0)).await;
        match (snapshot.and_then(check), thinned_at) {
            (Ok(snapshot), Some(_)) => self.snapshot = Some(snapshot),
            (Err(fault @ (StoreError::Corrupt { .. } | StoreError::MissingSegment { .. })), Some(needed)) => {
                let checkpoint =
                    self.checkpoint.as_ref().filter(|checkpoint| checkpoint.tip.position >= needed);
                (self.snapshot, self.snapshot_fault) = (checkpoint.map(Checkpoint::snapshot), Some(fault));
            }
            // No file rests on it, unless one that is missing did.
            (Ok(snapshot), None) => {
                let is_needed = self.gaps(0).any(|gap| gap.start < snapshot.tip.segment.base);
                self.snapshot = is_needed.then_some(snapshot);
            }
            (Err(StoreError::Corrupt { .. } | StoreError::MissingSegment { .. }), None) => {}
            (Err(cause), _) => return Err(cause),
        }
        Ok(())
    }

    /// The positions before `end`, or before the last file, that no file has.
    fn gaps(&self, end: u64) -> impl Iterator<Item = Range<u64>> {
        let starts = [0].into_iter().chain(self.slots.iter().map(|slot| slot.file.end));
        let ends = self.slots.iter().map(|slot| slot.file.base).chain([end]);
        starts.zip(ends).map(|(start, end)| start..end).filter(|gap| !gap.is_empty())
    }

    fn fill_gaps(&mut self) -> Result<()> {
        let pinned = self.snapshot.as_ref().map(|snapshot| snapshot.tip.segment);
        let known = pinned.into_iter().chain(self.checkpoint.as_ref().map(|it| it.tip.segment));
        let end = known.clone().map(|segment| segment.end()).max().unwrap_or(0);
        // A file with no header and no successor has only its size to go by.
        if let Some(last) = self.slots.last_mut().filter(|last| last.presence != Presence::Sound) {
            last.file = known.clone().find(|it| it.base == last.file.base).map_or(last.file, LogFile::from);
        }
        for gap in Vec::from_iter(self.gaps(end)) {
            // The snapshot names its segment, so that one must come back as it was.
            let cuts = pinned.into_iter().flat_map(|segment| [segment.base, segment.end()]);
            let mut start = gap.start;
            for end in cuts.filter(|cut| gap.start < *cut && *cut < gap.end).chain([gap.end]) {
                if end > self.snapshot_position() && end - start > SEGMENT_BYTES_MAX {
                    let name = Segment { base: start, size: 0 }.name();
                    return Err(StoreError::MissingSegment { path: self.log.disk.path(&name) });
                }
                self.slots.push(Slot::absent(start..end, Presence::Missing));
                start = end;
            }
        }
        self.slots.sort_unstable_by_key(|slot| slot.file.base);
        Ok(())
    }
}

impl Found {
    async fn inspect(disk: &dyn Disk, base: u64, thinned_to: Option<u64>) -> Result<Self> {
        let mut found = Self { base, thinned_to, bytes: 0, header: None, fault: None };
        let file = disk.open(&found.named(0).name(), Access::Read).await?;
        found.bytes = file.size().await?;
        let header = match thinned_to {
            Some(end) => ThinFile::open(disk, base..end).await.map(|thin| (thin.log, thin.file)),
            None => Segment::read_header(disk, base).await.map(|(log, segment, _)| (log, segment.into())),
        };
        match header {
            Ok(header @ (_, file)) => {
                found.header = Some(header);
                found.fault = (found.bytes < file.bytes).then_some((found.bytes, Damage::Shortened));
            }
            Err(StoreError::Corrupt { byte, damage, .. }) => found.fault = Some((byte, damage)),
            Err(StoreError::NewerFormat { .. }) if has_misread_format(&file.read(0, BLOCK_BYTES).await?) => {
                found.fault = Some((0, Damage::SegmentHeader));
            }
            Err(cause) => return Err(cause),
        }
        Ok(found)
    }

    /// The file as its name describes it. A segment's name does not say its `end`.
    fn named(&self, end: u64) -> LogFile {
        match self.thinned_to {
            Some(end) => LogFile { base: self.base, end, bytes: self.bytes, thinned_at: Some(0) },
            None => Segment { base: self.base, size: end.saturating_sub(self.base) }.into(),
        }
    }

    fn slot(&self, id: LogId, next_base: Option<u64>) -> Slot {
        let is_foreign = self.header.is_some_and(|(log, _)| log != id);
        let guess = self.base + self.bytes.next_multiple_of(BLOCK_BYTES as u64).max(SEGMENT_BYTES_GUESS);
        let file = match self.header {
            Some((_, file)) if !is_foreign => file,
            _ => self.named(next_base.unwrap_or(guess)),
        };
        let fault = if is_foreign { Some((0, Damage::Misplaced)) } else { self.fault };
        let faulty = |(byte, damage)| Presence::Faulty { byte, damage, bytes: self.bytes };
        Slot { file, presence: fault.map_or(Presence::Sound, faulty) }
    }
}

/// Whether a header that names a newer format is followed by the checksum that it would have with ours.
fn has_misread_format(block: &[u8]) -> bool {
    let Some((magic, rest)) = block.split_at_checked(size_of::<u64>()) else { return false };
    let mut ours = crc32fast::Hasher::new();
    ours.update(magic);
    ours.update(&log::FORMAT.to_le_bytes());
    rest.windows(1 + size_of::<u32>()).skip(size_of::<u32>()).any(|next| {
        ours.update(&next[..1]);
        ours.clone().finalize().to_le_bytes() == next[1..]
    })
}

/// The log that most files are of. With no sound header, that of any frame.
async fn identify(
    disk: &dyn Disk,
    found: &[Found],
    checkpoint: Option<&Checkpoint>,
) -> Result<Option<LogId>> {
    let mut votes: Vec<(LogId, usize)> = Vec::new();
    let checkpoint = checkpoint.map(|checkpoint| checkpoint.tip.log);
    let headers = Vec::from_iter(found.iter().filter_map(|file| Some(file.header?.0)));
    for id in headers.iter().copied() {
        match votes.iter_mut().find(|(known, _)| *known == id) {
            Some((_, count)) => *count += 1,
            None => votes.push((id, 1)),
        }
    }
    if let Some((id, _)) = votes.into_iter().rev().max_by_key(|(id, count)| (*count, Some(*id) == checkpoint))
    {
        return Ok(Some(id));
    }
    for file in found.iter().filter(|file| file.thinned_to.is_none()) {
        let start = disk.open(&file.named(0).name(), Access::Read).await?.read(0, STEP_BYTES).await?;
        let mut blocks = start.chunks(BLOCK_BYTES).zip((file.base..).step_by(BLOCK_BYTES));
        let header = blocks.find_map(|(block, at)| Header::parse(block).filter(|(it, _)| it.position == at));
        if let Some((header, _)) = header {
            return Ok(Some(header.log));
        }
    }
    match (checkpoint, found.first()) {
        (None, Some(first)) => Err(first.named(0).corrupt(disk, 0, Damage::SegmentHeader)),
        _ => Ok(checkpoint),
    }
}
