//! What a message carries besides its id, its birth time and its body.

use super::codec::{Encode, Malformed, Reader, Sink, encoded};
use std::net::{IpAddr, SocketAddr};

/// Kind and length.
pub(super) const ATTRIBUTE_HEADER_BYTES: usize = 3;

pub(super) const TAG: u8 = 1;
pub(super) const KEY: u8 = 2;
pub(super) const PROPERTY_NAME: u8 = 3;
pub(super) const PROPERTY_VALUE: u8 = 4;
pub(super) const IDEMPOTENCY_KEY: u8 = 5;
/// Added by the broker. From here on they are not text.
pub(super) const ORIGIN: u8 = 6;
pub(super) const COMPRESSION: u8 = 7;
const SENDER: u8 = 8;
const FLAG: u8 = 9;

encoded! {
    /// How a producer compressed a body. The broker stores and hands out the compressed bytes.
    #[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
    #[serde(rename_all = "kebab-case")]
    pub enum Compression {
        /// RFC 1950.
        Zlib = 1,
        /// The LZ4 frame format.
        Lz4 = 2,
        /// RFC 8878.
        Zstd = 3,
    }
}

/// One thing that a producer put on a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribute<'a> {
    /// What kind of message it is.
    Tag(&'a str),
    /// A business key.
    Key(&'a str),
    /// A name and its value.
    Property(&'a str, &'a str),
    /// Names the business event.
    IdempotencyKey(&'a str),
    /// How the body is compressed.
    Compression(Compression),
    /// Where a RocketMQ producer sent it from.
    Sender(SocketAddr),
    /// A number that a RocketMQ application gave it.
    Flag(u32),
}

impl<'a> Attribute<'a> {
    #[inline]
    pub(super) fn encode(self, out: &mut impl Sink) {
        match self {
            Self::Tag(tag) => write_raw(TAG, tag.as_bytes(), out),
            Self::Key(key) => write_raw(KEY, key.as_bytes(), out),
            Self::IdempotencyKey(key) => write_raw(IDEMPOTENCY_KEY, key.as_bytes(), out),
            Self::Property(name, value) => {
                write_raw(PROPERTY_NAME, name.as_bytes(), out);
                write_raw(PROPERTY_VALUE, value.as_bytes(), out);
            }
            Self::Compression(compression) => ((COMPRESSION, 1_u16), compression).encode(out),
            Self::Flag(flag) => write_raw(FLAG, &flag.to_le_bytes(), out),
            Self::Sender(sender) => match sender.ip() {
                IpAddr::V4(ip) => ((SENDER, 6_u16), (sender.port(), ip.to_bits())).encode(out),
                IpAddr::V6(ip) => ((SENDER, 18_u16), (sender.port(), ip.to_bits())).encode(out),
            },
        }
    }

    /// Those in `raw`, less any that it does not know or cannot read.
    #[inline]
    pub(super) fn decode_all(raw: impl Iterator<Item = (u8, &'a [u8])>) -> impl Iterator<Item = Self> {
        let mut name = None;
        raw.filter_map(move |(kind, bytes)| {
            let (text, mut input) = (|| str::from_utf8(bytes).ok(), Reader::new(bytes));
            match kind {
                TAG => text().map(Self::Tag),
                KEY => text().map(Self::Key),
                IDEMPOTENCY_KEY => text().map(Self::IdempotencyKey),
                PROPERTY_NAME => {
                    name = text();
                    None
                }
                PROPERTY_VALUE => Some(Self::Property(name.take()?, text()?)),
                COMPRESSION => input.read().ok().map(Self::Compression),
                FLAG => input.read().ok().map(Self::Flag),
                SENDER => {
                    let port = input.read().ok()?;
                    let ip = match input.rest().len() {
                        4 => IpAddr::V4(input.read::<u32>().ok()?.into()),
                        _ => IpAddr::V6(input.read::<u128>().ok()?.into()),
                    };
                    Some(Self::Sender((ip, port).into()))
                }
                _ => None,
            }
        })
    }
}

#[inline]
pub(super) fn write_raw(kind: u8, bytes: &[u8], out: &mut impl Sink) {
    let [low, high] = (bytes.len() as u16).to_le_bytes();
    out.put(&[kind, low, high]);
    out.put(bytes);
}

#[inline]
pub(super) fn read_raw<'a>(input: &mut Reader<'a>) -> Result<(u8, &'a [u8]), Malformed> {
    let (kind, length): (u8, u16) = input.read()?;
    Ok((kind, input.take(length.into())?))
}
