//! Records: the facts that the log holds.
//!
//! A record is a header and a body, checksummed apart: the shard that receives a batch checksums the
//! body, and the queue's owner adds the header without touching the body again.

use super::Damage;
use crate::model::codec::{Encode, Reader, encoded};
use crate::model::{Batch, GroupId, Name, QueueId, Sequence, Timestamp, Topic, TopicId};
use bytes::Bytes;

/// A larger batch is split, so that a cold read of one message stays small.
const BODY_BYTES_TARGET: usize = 64 << 10;
const PREFIX_BYTES: usize = 16;
const CHECKSUM_BYTES: usize = 4;

encoded! {
    struct Prefix {
        /// Covers the rest of the header, and through `body_checksum` the body.
        checksum: u32,
        header_len: u32,
        body_len: u32,
        body_checksum: u32,
    }

    /// What a record states. Facts are absolute, so applying one needs no knowledge of how it came about.
    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Fact {
        /// The body holds these messages of one queue.
        Messages(stamp: Stamp) = 1,
        /// The group has consumed everything in the queue before `offset`.
        Progress { group: GroupId, queue: QueueId, offset: u64 } = 2,
        Setting(setting: Setting) = 3,
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Stamp {
        pub queue: QueueId,
        pub first_offset: u64,
        pub count: u32,
        pub stored_at: Timestamp,
        /// A bit for each tag in the body. It can rule a tag out, never confirm one.
        pub tags: u64,
        pub sequence: Sequence,
    }

    #[derive(Clone, Debug, PartialEq, Eq)]
    pub enum Setting {
        /// The topic exists, with this many queues.
        Topic(topic: Topic) = 1,
        TopicDeleted(id: TopicId) = 2,
        Group { id: GroupId, name: Name } = 3,
        GroupDeleted(id: GroupId) = 4,
    }
}

/// A record's checksummed body.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub bytes: Bytes,
    pub count: u32,
    pub tags: u64,
    checksum: u32,
}

impl Body {
    /// The bodies of the records that will hold `batch`.
    pub fn split(mut batch: Batch) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let part = (batch.count() > 0).then(|| batch.split_front(u32::MAX, BODY_BYTES_TARGET))?;
            let tags =
                part.iter().filter_map(|message| message.tag()).fold(0, |tags, tag| tags | tag_bit(tag));
            Some(Self {
                count: part.count(),
                tags,
                checksum: crc32fast::hash(part.bytes()),
                bytes: part.into_bytes(),
            })
        })
    }

    /// Appends the header of the record that states `fact` with this body, and returns its checksum.
    pub fn write_header(&self, fact: &Fact, out: &mut Vec<u8>) -> u32 {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX_BYTES]);
        fact.encode(out);
        let header = &mut out[start..];
        let (header_len, body_len) = (header.len() as u32, self.bytes.len() as u32);
        Prefix { checksum: 0, header_len, body_len, body_checksum: self.checksum }.encode(&mut &mut *header);
        let checksum = crc32fast::hash(&header[CHECKSUM_BYTES..]);
        checksum.encode(&mut &mut *header);
        checksum
    }
}

fn tag_bit(tag: &str) -> u64 {
    1 << (crc32fast::hash(tag.as_bytes()) % u64::BITS)
}

/// A record, read in place.
pub struct Record<'a> {
    pub fact: Fact,
    pub body: &'a [u8],
    header: &'a [u8],
    prefix: Prefix,
}

impl<'a> Record<'a> {
    /// The record that `bytes` start with. Call [`Self::verify`] on what came from a disk.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Damage> {
        let parse = || {
            let prefix: Prefix = Reader::new(bytes).read().ok()?;
            let (header, rest) = bytes.split_at_checked(prefix.header_len as usize)?;
            let fact = Reader::new(header.get(PREFIX_BYTES..)?).read_last().ok()?;
            Some(Self { fact, body: rest.get(..prefix.body_len as usize)?, header, prefix })
        };
        parse().ok_or(Damage::RecordHeader)
    }

    pub fn verify(&self) -> Result<(), Damage> {
        if crc32fast::hash(&self.header[CHECKSUM_BYTES..]) != self.prefix.checksum {
            return Err(Damage::RecordHeader);
        }
        if crc32fast::hash(self.body) != self.prefix.body_checksum {
            return Err(Damage::RecordBody);
        }
        Ok(())
    }

    pub fn checksum(&self) -> u32 {
        self.prefix.checksum
    }

    pub fn size(&self) -> usize {
        self.header.len() + self.body.len()
    }
}

/// Whole records, end to end, that passed their checksums or have never left memory.
#[derive(Clone, Debug)]
pub struct Records {
    /// The log position of the first.
    pub position: u64,
    pub bytes: Bytes,
}

impl Records {
    /// Each record, with its log position.
    pub fn iter(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let mut at = 0;
        std::iter::from_fn(move || {
            let rest = Some(&self.bytes[at..]).filter(|rest| !rest.is_empty())?;
            let record = Record::parse(rest).expect("these records were checked");
            let position = self.position + at as u64;
            at += record.size();
            Some((position, record))
        })
    }

    pub fn slice(&self, range: std::ops::Range<usize>) -> Self {
        Self { position: self.position + range.start as u64, bytes: self.bytes.slice(range) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{BatchBuilder, Message, MessageId};

    fn batch(count: usize, message: &Message) -> Batch {
        let mut builder = BatchBuilder::default();
        (0..count).for_each(|_| builder.push(message, MessageId(1), Timestamp(2)).unwrap());
        builder.finish()
    }

    #[test]
    fn every_flipped_bit_is_caught() {
        let body = Body::split(batch(2, &Message::new("hello"))).next().unwrap();
        let fact = Fact::Setting(Setting::GroupDeleted(GroupId(3)));
        let mut bytes = Vec::new();
        body.write_header(&fact, &mut bytes);
        bytes.extend_from_slice(&body.bytes);
        let record = Record::parse(&bytes).unwrap();
        assert_eq!((record.verify(), &record.fact, record.size()), (Ok(()), &fact, bytes.len()));
        for bit in 0..bytes.len() * 8 {
            let mut damaged = bytes.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert!(Record::parse(&damaged).and_then(|record| record.verify()).is_err(), "bit {bit}");
        }
    }

    #[test]
    fn a_large_batch_becomes_small_records() {
        let bodies: Vec<_> = Body::split(batch(200, &Message::new(vec![0; 1000]).tag("paid"))).collect();
        assert_eq!(bodies.iter().map(|body| body.count).collect::<Vec<_>>(), [63, 63, 63, 11]);
        assert!(bodies.iter().all(|body| body.tags == tag_bit("paid")));
    }
}
