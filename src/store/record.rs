//! Records: how the log holds a fact and its messages.
//!
//! A record is a header and a body, checksummed apart: the shard that receives a batch checksums the
//! body, and the queue's owner adds the header without touching the body again.

use super::Damage;
use super::fact::{Fact, KeyHashes, id_hash, key_hash};
use crate::model::codec::{Encode, Malformed, Reader, encoded};
use crate::model::limits::REQUEST_BYTES_MAX;
use crate::model::{Batch, tag_bit};
use bytes::Bytes;

/// A larger batch is split, so that a cold read of one message stays small.
pub const BODY_BYTES_TARGET: usize = 64 << 10;
/// The most messages that a queue's record can have. Each is numbered by a position from the record's on.
pub const MESSAGES_MAX: u64 = (BODY_BYTES_TARGET / MESSAGE_BYTES_MIN) as u64;
pub const MESSAGE_BYTES_MIN: usize = 32;
/// Room for a hash of every key that a batch can have.
const HEADER_BYTES_MAX: usize = 256 << 10;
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
}

/// A record's checksummed body.
#[derive(Clone, Debug, Default)]
pub struct Body {
    pub bytes: Bytes,
    pub count: u32,
    pub tags: u64,
    pub keys: KeyHashes,
    pub has_idempotency_key: bool,
    checksum: u32,
}

impl Body {
    #[inline]
    pub fn new(batch: Batch) -> Self {
        let (mut tags, mut keys, mut has_idempotency_key, mut last_id) = (0, KeyHashes::new(), false, None);
        for message in batch.iter() {
            let id = id_hash(message.id);
            if last_id.replace(id) != Some(id) {
                keys.push(id);
            }
            if message.has_attributes() {
                tags |= message.tag().map_or(0, tag_bit);
                keys.extend(message.keys().map(key_hash));
                has_idempotency_key |= message.idempotency_key().is_some();
            }
        }
        if keys.len() > 1 {
            keys.sort_unstable();
            keys.dedup();
        }
        let (count, checksum) = (batch.count(), crc32fast::hash(batch.bytes()));
        Self { bytes: batch.into_bytes(), count, tags, keys, has_idempotency_key, checksum }
    }

    /// One that is not messages.
    pub fn opaque(bytes: Bytes) -> Self {
        Self { checksum: crc32fast::hash(&bytes), bytes, ..Self::default() }
    }

    /// The bodies of the records that will hold `batch`.
    #[inline]
    pub fn split(mut batch: Batch) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            (batch.count() > 0).then(|| Self::new(batch.split_front(u32::MAX, BODY_BYTES_TARGET)))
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

/// Where a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Spot {
    pub position: u64,
    pub size: u32,
}

impl Spot {
    pub fn end(self) -> u64 {
        self.position + u64::from(self.size)
    }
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

    /// The size of the record that `bytes` seem to start with, if it could have a message numbered `number`.
    pub fn apparent_size(bytes: &[u8], number: u64) -> Option<u32> {
        let Prefix { checksum, header_len, body_len, .. } = Reader::new(bytes).read().ok()?;
        let (header, body) = (header_len as usize, body_len as usize);
        let fits = (PREFIX_BYTES + 1..HEADER_BYTES_MAX).contains(&header)
            && ((number as usize + 1) * MESSAGE_BYTES_MIN..REQUEST_BYTES_MAX).contains(&body);
        let is_sound = || match bytes.get(CHECKSUM_BYTES..header) {
            Some(whole) => crc32fast::hash(whole) == checksum,
            None => bytes
                .get(PREFIX_BYTES..)
                .is_some_and(|start| Reader::new(start).read::<Fact>() == Err(Malformed::Truncated)),
        };
        (fits && is_sound()).then(|| header_len + body_len)
    }

    pub fn verify(&self) -> Result<(), Damage> {
        if crc32fast::hash(&self.header[CHECKSUM_BYTES..]) != self.prefix.checksum {
            return Err(Damage::RecordHeader);
        }
        if self.is_body_sound() { Ok(()) } else { Err(Damage::RecordBody) }
    }

    /// Whether the body matches the checksum in the header, which may itself be damaged.
    #[inline]
    pub fn is_body_sound(&self) -> bool {
        crc32fast::hash(self.body) == self.prefix.body_checksum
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
    /// Checks records that came from a disk, and passes each one's checksum to `seen`. A fault comes with how far in it is.
    pub fn check(&self, mut seen: impl FnMut(u32)) -> Result<(), (usize, Damage)> {
        let mut at = 0;
        while at < self.bytes.len() {
            let record = Record::parse(&self.bytes[at..]).map_err(|damage| (at, damage))?;
            record.verify().map_err(|damage| (at, damage))?;
            seen(record.checksum());
            at += record.size();
        }
        Ok(())
    }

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
    use crate::model::{BatchBuilder, GroupId, Message, MessageId, Timestamp};
    use crate::store::fact::Setting;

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
