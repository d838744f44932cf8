//! Reading frames in order, and telling a torn tail from corruption.

use super::frame::{HEADER_BYTES, Header};
use super::{FrameKind, Log, LogFile, LogId, Segment, Tip};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File};
use crate::store::record::Records;
use crate::store::{Damage, Result};
use bytes::{Buf, Bytes};
use std::rc::Rc;

const READ_BYTES: usize = 2 << 20;

/// Walks the frames of one segment, checking every byte.
pub struct Scanner {
    file: Rc<dyn File>,
    tip: Tip,
    /// What has been read from the tip on.
    ahead: Bytes,
}

pub enum Scanned {
    Frame(FrameKind, Records),
    /// No whole frame follows the tip. `position` is where the flaw is.
    End {
        position: u64,
        damage: Damage,
    },
}

impl Scanner {
    pub async fn open(disk: &dyn Disk, tip: Tip) -> Result<Self> {
        Ok(Self { file: disk.open(&tip.segment.name(), Access::Read).await?, tip, ahead: Bytes::new() })
    }

    /// From a frame that is known to be in the log, whatever came before it.
    pub async fn open_at(disk: &dyn Disk, log: LogId, segment: Segment, position: u64) -> Result<Self> {
        Self::open(disk, Tip::unchained(log, segment, position)).await
    }

    /// The tip after the last frame returned.
    pub fn tip(&self) -> Tip {
        self.tip
    }

    /// After [`Scanned::End`]: whether nothing was ever written at the tip.
    pub fn is_at_blank(&self) -> bool {
        self.ahead.iter().take(BLOCK_BYTES).all(|byte| *byte == 0)
    }

    pub async fn next(&mut self) -> Result<Scanned> {
        let start = self.tip.position;
        self.read_ahead(BLOCK_BYTES).await?;
        let header =
            Header::read(&self.ahead, self.tip.log, start).filter(|(header, _)| self.tip.leads_to(header));
        let Some((header, checksum)) = header else {
            return Ok(Scanned::End { position: start, damage: Damage::FrameHeader });
        };
        self.read_ahead(header.frame_len()).await?;
        if self.ahead.len() < header.frame_len() {
            return Ok(Scanned::End { position: start + self.ahead.len() as u64, damage: Damage::Shortened });
        }
        let payload = self.ahead.slice(HEADER_BYTES..HEADER_BYTES + header.payload_len as usize);
        let records = Records { position: start + HEADER_BYTES as u64, bytes: payload };
        if let Err((position, damage)) = verify(&header, &records) {
            return Ok(Scanned::End { position, damage });
        }
        self.ahead.advance(header.frame_len());
        self.tip.advance(&header, checksum);
        Ok(Scanned::Frame(header.kind, records))
    }

    async fn read_ahead(&mut self, length: usize) -> Result<()> {
        if self.ahead.len() < length {
            let length = (length + READ_BYTES).min((self.tip.segment.end() - self.tip.position) as usize);
            self.ahead =
                self.file.read(self.tip.position - self.tip.segment.base, length.max(BLOCK_BYTES)).await?;
        }
        Ok(())
    }
}

fn verify(header: &Header, records: &Records) -> Result<(), (u64, Damage)> {
    let mut checksums = crc32fast::Hasher::new();
    let checked = records.check(|checksum| checksums.update(&checksum.to_le_bytes()));
    checked.map_err(|(at, damage)| (records.position + at as u64, damage))?;
    if checksums.finalize() != header.records_checksum {
        return Err((header.position, Damage::FrameChecksum));
    }
    Ok(())
}

impl Log {
    /// Whether a later frame vouches that the one at `position` was durable. Damage of any length may lie
    /// between them, so every block is looked at.
    pub async fn vouches_for(&self, position: u64) -> Result<bool> {
        for segment in self.files.iter().filter(|file| file.end > position).filter_map(LogFile::whole) {
            if self.segment_vouches_for(&segment, position).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn segment_vouches_for(&self, segment: &Segment, position: u64) -> Result<bool> {
        let file = self.disk.open(&segment.name(), Access::Read).await?;
        let mut next = position.max(segment.first_frame());
        while let Some(offset) =
            file.next_data(next - segment.base).await?.filter(|offset| *offset < segment.size)
        {
            let start = segment.base + offset;
            let bytes = file.read(offset, READ_BYTES).await?;
            let mut blocks = bytes.chunks(BLOCK_BYTES).zip((start..).step_by(BLOCK_BYTES));
            if blocks.any(|(block, at)| {
                Header::read(block, self.id, at).is_some_and(|(it, _)| it.durable > position)
            }) {
                return Ok(true);
            }
            next = start + READ_BYTES as u64;
        }
        Ok(false)
    }
}
