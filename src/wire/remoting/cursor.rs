//! Reading big-endian fields from untrusted bytes.

use crate::model::codec::Malformed;
use std::net::{IpAddr, SocketAddr};

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Malformed> {
        self.0.split_off(..length).ok_or(Malformed::Truncated)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (bytes, rest) = self.0.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.0 = rest;
        Ok(*bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16, Malformed> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32, Malformed> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64, Malformed> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes that follow their length, which takes `N` bytes.
    #[inline]
    pub fn bytes<const N: usize>(&mut self) -> Result<&'a [u8], Malformed> {
        let length = self.array::<N>()?.iter().fold(0, |length, byte| length << 8 | usize::from(*byte));
        self.take(length)
    }

    #[inline]
    pub fn text<const N: usize>(&mut self) -> Result<&'a str, Malformed> {
        str::from_utf8(self.bytes::<N>()?).map_err(|_| Malformed::NotUtf8)
    }

    #[inline]
    pub fn host(&mut self, is_v6: bool) -> Result<SocketAddr, Malformed> {
        let ip = if is_v6 { IpAddr::from(self.array::<16>()?) } else { IpAddr::from(self.array::<4>()?) };
        Ok((ip, self.u32()? as u16).into())
    }
}
