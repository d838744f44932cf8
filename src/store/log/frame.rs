//! Frames: one group commit each, atomic, padded to whole blocks.

use super::Segment;
use crate::model::codec::{Encode, Reader, encoded};
use crate::store::disk::{BLOCK_BYTES, round_up};

pub const HEADER_BYTES: usize = 96;
const MAGIC: u32 = u32::from_le_bytes(*b"RMQF");
/// The magic and the checksum.
const UNCHECKED_BYTES: usize = 8;

encoded! {
    /// Chosen at random when a log is created, and never shown to clients, so no body can pass for a frame.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct LogId(pub u128);

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub enum FrameKind {
        Records = 1,
        /// The first frame after each start. It overwrites the head of any torn tail.
        Start = 2,
        /// The mark of a clean stop. It vouches for everything before it.
        Stop = 3,
        /// The log goes on in the next segment.
        SegmentEnd = 4,
        /// Records, in place of frames that a repair has set aside. The next frame is not chained to it.
        Mended = 5,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Header {
        pub log: LogId,
        pub position: u64,
        /// Everything before this position was durable when the frame was made.
        pub durable: u64,
        /// The Raft term. It is 0 in a log that is not replicated.
        pub term: u64,
        /// Frames are numbered from 1.
        pub index: u64,
        /// How many times a broker has started on this log.
        pub starts: u32,
        /// The checksum of the header before this one.
        pub previous: u32,
        pub payload_len: u32,
        /// Over the checksums of the records, in order.
        pub records_checksum: u32,
        pub kind: FrameKind,
    }

    /// The end of a chain of frames: all that is needed to write, or to recognise, the next.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Tip {
        pub log: LogId,
        pub segment: Segment,
        /// Where the next frame starts.
        pub position: u64,
        pub last_position: u64,
        pub last_checksum: u32,
        term: u64,
        index: u64,
        starts: u32,
        /// Whether the next frame must name the last.
        is_chained: bool,
    }
}

impl Header {
    /// Fills `out`, which is [`HEADER_BYTES`] long, and returns the checksum.
    pub fn write(&self, out: &mut [u8]) -> u32 {
        out.fill(0);
        self.encode(&mut &mut out[UNCHECKED_BYTES..]);
        let checksum = crc32fast::hash(&out[UNCHECKED_BYTES..]);
        (MAGIC, checksum).encode(&mut &mut *out);
        checksum
    }

    /// The header that `block` starts with, and its checksum, if it is whole and was written for this place.
    pub fn read(block: &[u8], log: LogId, position: u64) -> Option<(Self, u32)> {
        Self::parse(block).filter(|(header, _)| header.log == log && header.position == position)
    }

    /// As [`Self::read`], for whichever log and place.
    pub fn parse(block: &[u8]) -> Option<(Self, u32)> {
        let mut input = Reader::new(block.get(..HEADER_BYTES)?);
        let (magic, checksum): (u32, u32) = input.read().ok()?;
        if magic != MAGIC || crc32fast::hash(input.rest()) != checksum {
            return None;
        }
        Some((input.read().ok()?, checksum))
    }

    /// The size on disk.
    pub fn frame_len(&self) -> usize {
        round_up(HEADER_BYTES + self.payload_len as usize)
    }
}

impl Tip {
    /// The tip of an empty log.
    pub fn origin(log: LogId, segment: Segment) -> Self {
        Self { is_chained: true, ..Self::unchained(log, segment, segment.first_frame()) }
    }

    /// A tip that any sound frame at `position` follows.
    pub fn unchained(log: LogId, segment: Segment, position: u64) -> Self {
        let (last_position, last_checksum, term, index, starts, is_chained) = Default::default();
        Self { log, segment, position, last_position, last_checksum, term, index, starts, is_chained }
    }

    /// The header of the next frame.
    pub fn header(&self, kind: FrameKind, durable: u64, payload_len: u32, records_checksum: u32) -> Header {
        Header {
            log: self.log,
            position: self.position,
            durable,
            term: self.term,
            index: self.index + 1,
            starts: self.starts + u32::from(kind == FrameKind::Start),
            previous: self.last_checksum,
            payload_len,
            records_checksum,
            kind,
        }
    }

    /// Whether `header` is that of the next frame, and not of one that an earlier recovery cut.
    pub fn leads_to(&self, header: &Header) -> bool {
        let follows = header.previous == self.last_checksum && header.index == self.index + 1;
        (follows || !self.is_chained) && header.starts >= self.starts
    }

    pub fn advance(&mut self, header: &Header, checksum: u32) {
        (self.last_position, self.last_checksum) = (self.position, checksum);
        (self.term, self.index, self.starts) = (header.term, header.index, header.starts);
        self.is_chained = match header.kind {
            FrameKind::Mended => false,
            FrameKind::SegmentEnd => self.is_chained,
            _ => true,
        };
        self.position += header.frame_len() as u64;
    }

    pub fn enter(&mut self, segment: Segment) {
        (self.segment, self.position) = (segment, segment.first_frame());
    }

    /// The largest payload that fits the segment and leaves a block to close it with, if any does.
    pub fn room(&self) -> Option<usize> {
        ((self.segment.end() - self.position) as usize).checked_sub(BLOCK_BYTES + HEADER_BYTES)
    }
}
