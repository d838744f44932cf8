//! Putting sound files in place of those that have flaws.
//!
//! Each file is written under another name and renamed, oldest first, and the checkpoint is retired before the
//! first. So after a crash every file is as it was or mended, and another repair does the rest.

use super::flaw::{MendedFrame, Mending};
use super::salvage::padded;
use super::{Flaw, Presence, STEP_BYTES, Slot, Survey, caches};
use crate::store::Result;
use crate::store::disk::{Access, BLOCK_BYTES, Disk, Draft, File, round_up};
use crate::store::fact::Fact;
use crate::store::log::{self, FRAME_HEADER_BYTES, FrameKind, LogFile, Segment, Snapshot, ThinWriter, Tip};
use crate::store::record::{Body, Records};
use std::collections::BTreeMap;
use std::{ops::Range, path::PathBuf, rc::Rc};

/// Where damaged bytes are saved.
const SAVED_FOLDER: &str = "damaged";

/// The records that a repair adds, by position. Each lies in a hole, and leaves before it no room or enough for a
/// [`Fact::Blank`].
pub type Patches = BTreeMap<u64, Fact>;

/// The size of the smallest record that states `fact`.
pub fn record_bytes(fact: &Fact) -> u64 {
    record(fact, 0).len() as u64
}

/// The record that states `fact`, with a body of zeros that brings it to `size`.
fn record(fact: &Fact, size: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    Body::default().write_header(fact, &mut bytes);
    let body = Body::opaque(vec![0; (size as usize).saturating_sub(bytes.len())].into());
    bytes.clear();
    body.write_header(fact, &mut bytes);
    [&bytes[..], &body.bytes].concat()
}

/// Durably saves some `bytes` of the file `name`, unless there are none, and tells where.
pub async fn save(disk: &dyn Disk, name: &str, bytes: Range<u64>) -> Result<Option<PathBuf>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let file = disk.open(name, Access::Read).await?;
    let bytes = bytes.start..bytes.end.min(file.size().await?);
    if bytes.is_empty() {
        return Ok(None);
    }
    if !disk.list("").await?.iter().any(|entry| entry == SAVED_FOLDER) {
        disk.create_folder(SAVED_FOLDER).await?;
        disk.sync_folder("").await?;
    }
    let file_name = name.rsplit_once('/').map_or(name, |(_, file_name)| file_name);
    let (taken, stem) = (disk.list(SAVED_FOLDER).await?, format!("{file_name}.from-{}", bytes.start));
    let mut saved = stem.clone();
    for number in (2..).take(taken.len()) {
        saved = if taken.contains(&saved) { format!("{stem}.{number}") } else { break };
    }
    disk.publish_with(SAVED_FOLDER, &saved, async |draft: &Draft| copy(&*file, bytes, draft, 0).await)
        .await?;
    Ok(Some(disk.path(&format!("{SAVED_FOLDER}/{saved}"))))
}

/// Copies whole blocks to the offset `to`.
async fn copy(file: &dyn File, bytes: Range<u64>, draft: &Draft, to: u64) -> Result<()> {
    for offset in bytes.clone().step_by(STEP_BYTES) {
        let length = round_up(STEP_BYTES.min((bytes.end - offset) as usize));
        draft.write(to + offset - bytes.start, &padded(&file.read(offset, length).await?, length)).await?;
    }
    Ok(())
}

/// Mends all that `survey`, which has been read to its end, found.
pub async fn mend(survey: &Survey<'_>, patches: &Patches) -> Result<()> {
    let (inventory, disk) = (survey.inventory, &*survey.inventory.log.disk);
    if let Some(snapshot) = inventory.snapshot.as_ref().filter(|_| inventory.snapshot_fault.is_some()) {
        snapshot.publish(disk).await?;
    }
    caches::retire_checkpoint(disk).await?;
    // A segment is there before the one before it is closed.
    for slot in survey.slots.iter().filter(|slot| slot.presence == Presence::Fresh) {
        Segment { base: slot.file.base, size: slot.file.bytes }.create(disk, inventory.log.id).await?;
    }
    for flaws in survey.flaws.chunk_by(|a, b| a.slot == b.slot) {
        let slot = survey.slots[flaws[0].slot];
        match slot.file.whole().filter(|segment| segment.end() > inventory.snapshot_position()) {
            Some(segment) => mend_segment(survey, segment, flaws, patches).await?,
            None => thin(survey, slot, patches).await?,
        }
    }
    caches::remove(disk, |_| true).await
}

/// Before the snapshot no frames are needed, so a file's sound records and its patches make a thinned one.
async fn thin(survey: &Survey<'_>, slot: Slot, patches: &Patches) -> Result<()> {
    let (inventory, disk, positions) =
        (survey.inventory, &*survey.inventory.log.disk, slot.file.base..slot.file.end);
    let (mut again, mut patches) =
        (Survey::from(inventory, positions.start), patches.range(positions.clone()).peekable());
    let fill = async |writer: &mut ThinWriter| loop {
        let records = again.next().await?.filter(|records| records.position < slot.file.end);
        let before = records.as_ref().map_or(u64::MAX, |records| records.position);
        while let Some((position, fact)) = patches.next_if(|(position, _)| **position < before) {
            writer.push(*position, &record(fact, 0)).await?;
        }
        let Some(records) = records else { return Ok(()) };
        for (position, record) in records.iter() {
            writer
                .push(position, &records.bytes[(position - records.position) as usize..][..record.size()])
                .await?;
        }
    };
    ThinWriter::publish(disk, (inventory.log.id, positions, inventory.snapshot_position()), fill).await?;
    if slot.is_present() && slot.file.whole().is_some() {
        disk.remove(&slot.file.name()).await?;
        disk.sync_folder(log::FOLDER).await?;
    }
    Ok(())
}

async fn mend_segment(
    survey: &Survey<'_>,
    segment: Segment,
    flaws: &[Flaw],
    patches: &Patches,
) -> Result<()> {
    let (inventory, number) = (survey.inventory, flaws[0].slot);
    let (disk, mut file) = (&*inventory.log.disk, None);
    if survey.slots[number].is_present() {
        file = Some(disk.open(&segment.name(), Access::Read).await?);
    }
    let chain_end = survey.chain_ends.iter().find(|(slot, _)| *slot == number).map_or(0, |(_, end)| *end);
    let write = async |draft: &Draft| {
        draft.write(segment.size - BLOCK_BYTES as u64, &[0]).await?;
        draft.write(0, &segment.header(inventory.log.id)).await?;
        let mender = Mender { disk, segment, file, draft, patches, snapshot: inventory.snapshot.as_ref() };
        let mut sound_from = segment.first_frame();
        for mending in flaws.iter().filter_map(|flaw| flaw.mending.as_ref()) {
            mender.copy(sound_from..mending.tip.position).await?;
            sound_from = mender.mend(mending).await?;
        }
        mender.copy(sound_from..chain_end).await
    };
    disk.publish_with(log::FOLDER, &LogFile::from(segment).file_name(), write).await
}

/// Writes one segment anew.
struct Mender<'a> {
    disk: &'a dyn Disk,
    segment: Segment,
    /// The old one, unless it is missing.
    file: Option<Rc<dyn File>>,
    draft: &'a Draft,
    patches: &'a Patches,
    snapshot: Option<&'a Snapshot>,
}

impl Mender<'_> {
    async fn copy(&self, positions: Range<u64>) -> Result<()> {
        let Some(file) = self.file.as_ref().filter(|_| !positions.is_empty()) else { return Ok(()) };
        let bytes = positions.start - self.segment.base..positions.end - self.segment.base;
        copy(&**file, bytes.clone(), self.draft, bytes.start).await
    }

    /// Returns the position from which the old file is sound again.
    async fn mend(&self, Mending { tip, frames, closes }: &Mending) -> Result<u64> {
        let (mut tip, pinned) = (*tip, self.snapshot.map(|snapshot| snapshot.tip));
        let is_needed = |frame: &MendedFrame| {
            !closes
                || !frame.kept.is_empty()
                || self.patches.range(frame.positions.clone()).next().is_some()
                || pinned.is_some_and(|pinned| frame.positions.start <= pinned.position)
        };
        for frame in frames.iter().take(1 + frames.iter().rposition(is_needed).unwrap_or(0)) {
            // A start from the snapshot expects the frame there to follow the one that was.
            tip = pinned.filter(|pinned| pinned.position == tip.position).unwrap_or(tip);
            self.write(&mut tip, FrameKind::Mended, self.payload(frame).await?).await?;
        }
        if !closes {
            return Ok(tip.position);
        }
        self.write(&mut tip, FrameKind::SegmentEnd, Vec::new()).await?;
        Ok(self.segment.end())
    }

    /// The frame's sound records and patches, each where it belongs, and blanks between them.
    async fn payload(&self, MendedFrame { positions, kept }: &MendedFrame) -> Result<Vec<u8>> {
        let (length, start) =
            ((positions.end - positions.start) as usize, positions.start + FRAME_HEADER_BYTES as u64);
        let mut records = BTreeMap::new();
        if let Some(file) = self.file.as_ref().filter(|_| !kept.is_empty()) {
            let old = padded(&file.read(positions.start - self.segment.base, length).await?, length);
            let bytes = |it: &Range<u64>| {
                &old[(it.start - positions.start) as usize..(it.end - positions.start) as usize]
            };
            records.extend(kept.iter().map(|record| (record.start, (bytes(record).to_vec(), None))));
        }
        let patches = self.patches.range(positions.clone());
        records.extend(patches.map(|(position, fact)| (*position, (record(fact, 0), Some(fact)))));

        let (mut payload, blank_bytes) = (Vec::with_capacity(length), record_bytes(&Fact::Blank));
        let fill_to = |payload: &mut Vec<u8>, position: u64| {
            let room = position - start - payload.len() as u64;
            payload.extend(if room >= blank_bytes { record(&Fact::Blank, room) } else { Vec::new() });
        };
        let ends = Vec::from_iter(records.keys().skip(1).copied().chain([positions.end]));
        for ((position, (bytes, patch)), end) in records.into_iter().zip(ends) {
            fill_to(&mut payload, position);
            assert_eq!(start + payload.len() as u64, position, "a record keeps its position");
            // A patch takes in what is too small for a blank.
            let widened = patch.filter(|_| end - position < bytes.len() as u64 + blank_bytes);
            payload.extend(widened.map_or(bytes, |fact| record(fact, end - position)));
        }
        fill_to(&mut payload, positions.end);
        Ok(payload)
    }

    async fn write(&self, tip: &mut Tip, kind: FrameKind, payload: Vec<u8>) -> Result<()> {
        let (position, records) = (tip.position, Records { position: 0, bytes: payload.into() });
        let mut checksums = crc32fast::Hasher::new();
        let checked = records.check(|checksum| checksums.update(&checksum.to_le_bytes()));
        checked.map_err(|(_, damage)| self.segment.corrupt(self.disk, position, damage))?;
        let header = tip.header(kind, position, records.bytes.len() as u32, checksums.finalize());
        let mut frame = vec![0; FRAME_HEADER_BYTES];
        tip.advance(&header, header.write(&mut frame));
        frame.extend_from_slice(&records.bytes);
        self.draft.write(position - self.segment.base, &frame).await
    }
}
