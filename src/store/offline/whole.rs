//! Following a segment's frames, and finding the way on after damage.

use super::flaw::{MendedFrame, Mending, between};
use super::salvage::{Salvage, padded, written_len};
use super::{AREA_BYTES_MAX, Flaw, Inventory, Presence, STEP_BYTES, Slot};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File};
use crate::store::log::{FRAME_HEADER_BYTES, FrameKind, Header, Scanned, Scanner, Tip};
use crate::store::record::Records;
use crate::store::{Damage, Result};
use std::{collections::VecDeque, ops::Range, rc::Rc};

const BLOCK: u64 = BLOCK_BYTES as u64;
const HEADER: u64 = FRAME_HEADER_BYTES as u64;

pub struct SegmentSurvey<'a> {
    inventory: &'a Inventory,
    number: usize,
    /// Whether the log is known to have gone on in a later file.
    is_closed: bool,
    /// The size of a file that ends early.
    shortened_to: Option<u64>,
    tip: Tip,
    /// `None` if the file is missing.
    source: Option<(Rc<dyn File>, Scanner)>,
}

/// How a segment ends, with the tip there.
#[derive(Clone, Copy)]
pub enum Ending {
    Closed(Tip),
    /// The log went on, or may have, but the frame that would say so is lost.
    Lost(Tip),
    /// The log ends.
    Open {
        tip: Tip,
        is_torn: bool,
    },
}

/// Frames that cannot be read.
struct Region {
    end: u64,
    /// Where the zeros at its end begin, rounded up to a block.
    written_end: u64,
    /// If it is one frame, whose header is sound.
    payload_len: Option<u32>,
    closes: bool,
}

impl<'a> SegmentSurvey<'a> {
    pub async fn open(
        inventory: &'a Inventory,
        (number, slot): (usize, Slot),
        tip: Tip,
        is_closed: bool,
    ) -> Result<Self> {
        let (disk, mut source) = (&*inventory.log.disk, None);
        if slot.is_present() {
            source =
                Some((disk.open(&slot.file.name(), Access::Read).await?, Scanner::open(disk, tip).await?));
        }
        let shortened_to = match slot.presence {
            Presence::Faulty { damage: Damage::Shortened, bytes, .. } => Some(bytes),
            _ => None,
        };
        let is_closed = is_closed || inventory.durable() >= tip.segment.end();
        Ok(Self { inventory, number, is_closed, shortened_to, tip, source })
    }

    fn disk(&self) -> &'a dyn Disk {
        &*self.inventory.log.disk
    }

    /// Reads one frame, or passes one damaged region.
    pub async fn step(
        &mut self,
        ready: &mut VecDeque<Records>,
        flaws: &mut Vec<Flaw>,
    ) -> Result<Option<Ending>> {
        let Tip { segment, position: start, .. } = self.tip;
        let Some((file, scanner)) = &mut self.source else {
            let region =
                Region { end: segment.end() - BLOCK, written_end: start, payload_len: None, closes: true };
            return self.pass(region, None, ready, flaws).await;
        };
        let (position, damage) = match scanner.next().await? {
            Scanned::Frame(FrameKind::SegmentEnd, _) => {
                let ending = Ending::Closed(scanner.tip());
                return Ok(Some(self.end_unharmed(ending, flaws)));
            }
            Scanned::Frame(_, records) => {
                self.tip = scanner.tip();
                ready.extend(Some(records).filter(|records| !records.bytes.is_empty()));
                return Ok(None);
            }
            Scanned::End { position, damage } => (position, damage),
        };
        let (file, is_blank, log) = (file.clone(), scanner.is_at_blank(), &self.inventory.log);
        let is_cut = |bytes: &u64| !is_blank || start - segment.base + BLOCK > *bytes;
        let cut = self.shortened_to.filter(is_cut);
        let is_vouched_for =
            self.is_closed || self.inventory.durable() > start || log.vouches_for(start).await?;
        if !is_vouched_for && cut.is_none() {
            return Ok(Some(self.end_unharmed(Ending::Open { tip: self.tip, is_torn: !is_blank }, flaws)));
        }
        if start >= segment.end() {
            return Err(segment.corrupt(self.disk(), start, Damage::Shortened));
        }
        let region = self.measure(&*file).await?;
        let cause = match cut.filter(|bytes| segment.base + bytes < region.end + BLOCK) {
            Some(bytes) => (bytes, Damage::Shortened),
            None => (position - segment.base, damage),
        };
        self.pass(region, Some(cause), ready, flaws).await
    }

    /// A file that ends early after all of its frames has lost nothing, but a broker refuses it.
    fn end_unharmed(&self, ending: Ending, flaws: &mut Vec<Flaw>) -> Ending {
        let flaw =
            |bytes| Flaw { slot: self.number, cause: Some((bytes, Damage::Shortened)), ..Flaw::default() };
        flaws.extend(self.shortened_to.map(flaw));
        ending
    }

    /// The header of a frame that belongs at `position`, and that no recovery has cut.
    fn header_in(&self, block: &[u8], position: u64) -> Option<Header> {
        let starts = self.tip.header(FrameKind::Mended, 0, 0, 0).starts;
        Header::read(block, self.tip.log, position).map(|(header, _)| header).filter(|it| it.starts >= starts)
    }

    /// How far the damage at the tip goes.
    async fn measure(&self, file: &dyn File) -> Result<Region> {
        let Tip { segment, position: start, .. } = self.tip;
        let last_block = segment.end() - BLOCK;
        let header = self.header_in(&file.read(start - segment.base, BLOCK_BYTES).await?, start);
        let end_of = |header: &Header| start + header.frame_len() as u64;
        if let Some(header) = header.filter(|it| it.kind != FrameKind::SegmentEnd && end_of(it) <= last_block)
        {
            let end = end_of(&header);
            return Ok(Region {
                end,
                written_end: end,
                payload_len: Some(header.payload_len),
                closes: false,
            });
        }
        let (mut next, mut written_end) = (start, start);
        while let Some(offset) =
            file.next_data(next - segment.base).await?.filter(|offset| *offset < segment.size)
        {
            let bytes = file.read(offset, STEP_BYTES.min((segment.size - offset) as usize)).await?;
            for (block, at) in bytes.chunks(BLOCK_BYTES).zip((segment.base + offset..).step_by(BLOCK_BYTES)) {
                if at > start && self.header_in(block, at).is_some() {
                    return Ok(Region { end: at, written_end, payload_len: None, closes: false });
                }
                written_end = if written_len(block) > 0 { at + BLOCK } else { written_end };
            }
            next = segment.base + offset + STEP_BYTES as u64;
        }
        let closes = self.is_closed
            || self.shortened_to.is_some()
            || start == last_block
            || self.inventory.log.vouches_for(segment.end()).await?;
        let end = if closes { last_block } else { self.inventory.durable().clamp(start + BLOCK, last_block) };
        Ok(Region { end, written_end, payload_len: None, closes })
    }

    /// Takes what is sound from `region`, and goes on after it.
    async fn pass(
        &mut self,
        region: Region,
        cause: Option<(u64, Damage)>,
        ready: &mut VecDeque<Records>,
        flaws: &mut Vec<Flaw>,
    ) -> Result<Option<Ending>> {
        let Tip { segment, position: start, .. } = self.tip;
        let (salvage, records_end) = self.salvage(&region).await?;
        let frames = self.cut(start..region.end, salvage.positions());
        let holes =
            frames.iter().flat_map(|it| between(it.positions.start + HEADER..it.positions.end, &it.kept));
        let flaw = Flaw {
            slot: self.number,
            cause,
            bytes: start - segment.base..region.written_end - segment.base,
            holes: holes.collect(),
            lost_bytes: records_end.saturating_sub(start + HEADER + salvage.kept_bytes()),
            kept: salvage.kept.len() as u64,
            remnants: salvage.remnants,
            mending: Some(Mending { tip: self.tip, frames, closes: region.closes }),
        };
        flaw.add_to(flaws);
        ready.extend(salvage.kept);

        if region.end > start {
            self.tip.advance(&self.tip.header(FrameKind::Mended, 0, 0, 0), 0);
            self.tip.position = region.end;
        }
        if region.closes {
            // Such a frame follows from the tip alone, so a chain that is whole up to it stays whole.
            let header = self.tip.header(FrameKind::SegmentEnd, self.tip.position, 0, 0);
            self.tip.advance(&header, header.write(&mut [0; FRAME_HEADER_BYTES]));
            return Ok(Some(Ending::Lost(self.tip)));
        }
        let disk = self.disk();
        if let Some((_, scanner)) = &mut self.source {
            *scanner = Scanner::open(disk, self.tip).await?;
        }
        Ok(None)
    }

    /// The region's sound records, and the position after the last record that it can have had.
    async fn salvage(&self, region: &Region) -> Result<(Salvage, u64)> {
        let Tip { segment, position: start, .. } = self.tip;
        let written_end = region.written_end.min(region.end);
        let Some((file, _)) = self.source.as_ref().filter(|_| written_end > start) else {
            return Ok((Salvage::default(), region.end));
        };
        // What survives of a long region is the end of its last frame.
        let from = start.max(written_end.saturating_sub(AREA_BYTES_MAX));
        let bytes = file.read(from - segment.base, (written_end - from) as usize).await?;
        let length =
            region.payload_len.map_or((written_end - from) as usize, |it| FRAME_HEADER_BYTES + it as usize);
        let bytes = padded(&bytes, length);
        let salvage = Salvage::of(from + HEADER, &bytes.slice(FRAME_HEADER_BYTES..), from == start);
        // Zeros are padding only in the block where something of a frame ends.
        let frame_end =
            salvage.end().or((written_len(&bytes[..FRAME_HEADER_BYTES]) > 0).then_some(from + HEADER));
        let is_padded = |end: &u64| from + written_len(&bytes) as u64 <= *end && region.end - end < BLOCK;
        let records_end = match region.payload_len {
            Some(payload_len) => start + HEADER + u64::from(payload_len),
            None => frame_end.filter(is_padded).unwrap_or(region.end),
        };
        Ok((salvage, records_end))
    }

    /// Divides `positions` into frames of a moderate size, whose headers fall on none of the `kept` records.
    fn cut(&self, positions: Range<u64>, kept: Vec<Range<u64>>) -> Vec<MendedFrame> {
        // The snapshot names two frames, so those must start where they did.
        let pinned = self.inventory.snapshot.as_ref().map(|it| [it.tip.last_position, it.tip.position]);
        let is_pinned = |at| pinned.is_some_and(|pinned| pinned.contains(&at));
        let is_clear = |at: u64| {
            let next = kept.get(kept.partition_point(|record| record.end <= at));
            next.is_none_or(|record| record.start >= at + BLOCK)
        };
        let (mut frames, mut start) = (Vec::new(), positions.start);
        for end in (positions.start + BLOCK..=positions.end).step_by(BLOCK_BYTES) {
            if end == positions.end || is_pinned(end) || (end - start >= STEP_BYTES as u64 && is_clear(end)) {
                let kept =
                    kept.iter().filter(|record| (start..end).contains(&record.start)).cloned().collect();
                frames.push(MendedFrame { positions: start..end, kept });
                start = end;
            }
        }
        frames
    }
}
