//! Messages as a batch carries them to a broker and as a broker hands them out, and the ids of stored ones.

use super::cursor::Cursor;
use crate::model::codec::Malformed;
use bytes::BufMut;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// The bits of a message's `sysFlag`.
pub mod flags {
    use crate::model::Compression;

    /// On the message of a committed transaction, and as the decision to commit one.
    pub const COMMIT: u32 = 8;
    /// As the decision to roll a transaction back.
    pub const ROLLBACK: u32 = 12;
    pub(super) const BORN_HOST_V6: u32 = 0x10;
    pub(super) const STORE_HOST_V6: u32 = 0x20;
    const COMPRESSED: u32 = 1;

    /// How `flags` say that a body is compressed.
    pub fn compression(flags: u32) -> Option<Compression> {
        (flags & COMPRESSED != 0).then_some(match flags >> 8 & 7 {
            1 => Compression::Lz4,
            2 => Compression::Zstd,
            _ => Compression::Zlib,
        })
    }

    /// The flags that say so.
    pub fn of_compression(compression: Compression) -> u32 {
        let kind = match compression {
            Compression::Lz4 => 1,
            Compression::Zstd => 2,
            Compression::Zlib => 3,
        };
        COMPRESSED | kind << 8
    }
}

const MAGIC: u32 = 0xDAA3_20A7;
/// Takes two bytes for the topic's length.
const LONG_TOPIC_MAGIC: u32 = 0xDAA3_20AB;
/// What a stored message has before its body, with IPv6 hosts.
const HEAD_BYTES_MAX: usize = 112;

/// One message of a batch send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchEntry<'a> {
    /// The application's own number.
    pub flag: u32,
    /// The body.
    pub body: &'a [u8],
    /// As [`properties`](super::properties) reads them.
    pub properties: &'a str,
}

impl<'a> BatchEntry<'a> {
    /// Takes one off the front of `bytes`.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Cursor(bytes);
        // Its size, and a magic number and a checksum that clients leave 0.
        input.take(12)?;
        let entry = Self { flag: input.u32()?, body: input.bytes::<4>()?, properties: input.text::<2>()? };
        *bytes = input.0;
        Ok(entry)
    }

    /// Appends it.
    #[inline]
    pub fn write(&self, out: &mut impl BufMut) {
        out.put_u32((22 + self.body.len() + self.properties.len()) as u32);
        out.put_u64(0);
        out.put_u32(self.flag);
        out.put_u32(self.body.len() as u32);
        out.put_slice(self.body);
        out.put_u16(self.properties.len() as u16);
        out.put_slice(self.properties.as_bytes());
    }
}

/// One message in the reply to a pull, a pop or a query.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are RocketMQ's")]
pub struct StoredMessage<'a> {
    pub queue: u32,
    pub flag: u32,
    pub offset: u64,
    pub position: u64,
    /// Those for the hosts' kind of address are set when it is written.
    pub sys_flag: u32,
    pub born_at: u64,
    pub born_host: SocketAddr,
    pub stored_at: u64,
    pub store_host: SocketAddr,
    pub reconsume_times: u32,
    pub body: &'a [u8],
    pub topic: &'a str,
    /// UTF-8, of at most [`BYTES_MAX`](super::properties::BYTES_MAX) bytes.
    pub properties: &'a [u8],
}

impl<'a> StoredMessage<'a> {
    /// Takes one off the front of `bytes`.
    #[inline]
    pub fn read(bytes: &mut &'a [u8]) -> Result<Self, Malformed> {
        let mut input = Cursor(bytes);
        let (_size, magic, _checksum) = (input.u32()?, input.u32()?, input.u32()?);
        let (queue, flag, offset, position, sys_flag) =
            (input.u32()?, input.u32()?, input.u64()?, input.u64()?, input.u32()?);
        let (born_at, born_host) = (input.u64()?, input.host(sys_flag & flags::BORN_HOST_V6 != 0)?);
        let (stored_at, store_host) = (input.u64()?, input.host(sys_flag & flags::STORE_HOST_V6 != 0)?);
        let (reconsume_times, _prepared_offset, body) = (input.u32()?, input.u64()?, input.bytes::<4>()?);
        let topic = if magic == LONG_TOPIC_MAGIC { input.text::<2>()? } else { input.text::<1>()? };
        let properties = input.bytes::<2>()?;
        *bytes = input.0;
        Ok(Self {
            queue,
            flag,
            offset,
            position,
            sys_flag,
            born_at,
            born_host,
            stored_at,
            store_host,
            reconsume_times,
            body,
            topic,
            properties,
        })
    }

    /// Appends it.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        let is_long = self.topic.len() > i8::MAX as usize;
        let v6_flag = |host: SocketAddr, flag| if host.is_ipv6() { flag } else { 0 };
        let hosts =
            v6_flag(self.born_host, flags::BORN_HOST_V6) | v6_flag(self.store_host, flags::STORE_HOST_V6);
        let mut head = [0; HEAD_BYTES_MAX];
        let mut rest = &mut head[size_of::<u32>()..];
        rest.put_u32(if is_long { LONG_TOPIC_MAGIC } else { MAGIC });
        rest.put_u32(crc32fast::hash(self.body) & i32::MAX as u32);
        [self.queue, self.flag].into_iter().for_each(|field| rest.put_u32(field));
        [self.offset, self.position].into_iter().for_each(|field| rest.put_u64(field));
        rest.put_u32(self.sys_flag | hosts);
        let mut put_host = |time, host: &SocketAddr| {
            rest.put_u64(time);
            match host {
                SocketAddr::V4(host) => rest.put_u32(host.ip().to_bits()),
                SocketAddr::V6(host) => rest.put_u128(host.ip().to_bits()),
            }
            rest.put_u32(host.port().into());
        };
        put_host(self.born_at, &self.born_host);
        put_host(self.stored_at, &self.store_host);
        [self.reconsume_times, 0, 0, self.body.len() as u32]
            .into_iter()
            .for_each(|field| rest.put_u32(field));
        let (head_len, start) = (HEAD_BYTES_MAX - rest.len(), out.len());
        // All of it, since a copy of a fixed size needs no call.
        out.extend_from_slice(&head);
        out.truncate(start + head_len);
        out.extend_from_slice(self.body);
        if is_long {
            out.push((self.topic.len() >> 8) as u8);
        }
        out.push(self.topic.len() as u8);
        out.extend_from_slice(self.topic.as_bytes());
        out.extend_from_slice(&(self.properties.len() as u16).to_be_bytes());
        out.extend_from_slice(self.properties);
        let size = (out.len() - start) as u32;
        out[start..start + 4].copy_from_slice(&size.to_be_bytes());
    }
}

/// Names a stored message by its broker and its position in that broker's log. Shown in hexadecimal.
#[derive(Clone, Copy, Debug)]
pub struct OffsetId(pub SocketAddr, pub u64);

impl fmt::Display for OffsetId {
    #[inline]
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self(host, position) = self;
        let (mut bytes, mut digits) = ([0; 28], [0; 56]);
        let start = if host.is_ipv4() { 12 } else { 0 };
        match host.ip() {
            IpAddr::V4(ip) => bytes[start..16].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => bytes[..16].copy_from_slice(&ip.octets()),
        }
        bytes[18..20].copy_from_slice(&host.port().to_be_bytes());
        bytes[20..].copy_from_slice(&position.to_be_bytes());
        f.write_str(
            const_hex::encode_to_str_upper(&bytes[start..], &mut digits[2 * start..])
                .map_err(|_| fmt::Error)?,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stored_message_reads_back_with_any_host_and_topic_length() {
        let long = "t".repeat(255);
        for (topic, host, sys_flag) in [("t", "10.0.0.1:80", 1), (long.as_str(), "[::1]:80", 0x31)] {
            let (born_host, store_host) = (host.parse().unwrap(), host.parse().unwrap());
            let (body, properties) = (&b"body"[..], &b"a\x01b\x02"[..]);
            let message = StoredMessage {
                queue: 1,
                flag: 2,
                offset: 3,
                position: 4,
                sys_flag,
                born_at: 5,
                born_host,
                stored_at: 6,
                store_host,
                reconsume_times: 7,
                body,
                topic,
                properties,
            };
            let mut bytes = Vec::new();
            message.write(&mut bytes);
            assert_eq!(bytes[..4], (bytes.len() as u32).to_be_bytes());
            assert_eq!(StoredMessage::read(&mut &bytes[..]), Ok(message));
            assert!((0..bytes.len()).all(|cut| StoredMessage::read(&mut &bytes[..cut]).is_err()));
        }
    }

    #[test]
    fn an_offset_id_is_the_host_and_the_position() {
        assert_eq!(
            OffsetId("127.0.0.1:10911".parse().unwrap(), 215_299).to_string(),
            "7F00000100002A9F0000000000034903"
        );
        assert_eq!(
            OffsetId("[::1]:1".parse().unwrap(), 2).to_string(),
            format!("{:032X}{:08X}{:016X}", 1, 1, 2)
        );
    }
}
