//! The greeting, and the envelope around every request and reply.

use crate::model::codec::{Decode, Reader};
use crate::model::{Error, ErrorCode, Result};
use bytes::Bytes;

/// The protocol version that this build speaks.
pub const VERSION: u16 = 1;
/// The size of a greeting.
pub const GREETING_BYTES: usize = 8;
/// The size of the length that starts a frame.
pub const LENGTH_BYTES: usize = 4;

const MAGIC: &[u8; 6] = b"ringmq";
/// A request id and a tag.
const CONTENT_BYTES_MIN: usize = 5;

/// What each side sends first.
pub fn greeting() -> [u8; GREETING_BYTES] {
    let mut bytes = [0; GREETING_BYTES];
    bytes[..MAGIC.len()].copy_from_slice(MAGIC);
    bytes[MAGIC.len()..].copy_from_slice(&VERSION.to_le_bytes());
    bytes
}

/// The version in the other side's greeting.
pub fn parse_greeting(bytes: [u8; GREETING_BYTES]) -> Result<u16> {
    let [magic @ .., low, high] = bytes;
    if magic != *MAGIC {
        return Err(Error::new(ErrorCode::Unsupported, "the other side does not speak the ringmq protocol"));
    }
    Ok(u16::from_le_bytes([low, high]))
}

/// The whole size of the frame that `bytes` start with, or `None` until its length has arrived.
///
/// After an error the stream's frame boundaries are lost, so the connection must end.
#[inline]
pub fn frame_len(bytes: &[u8], limit: usize) -> Result<Option<usize>> {
    let Some(length) = bytes.first_chunk() else { return Ok(None) };
    let length = u32::from_le_bytes(*length) as usize;
    if length > limit {
        return Err(Error::over_limit("bytes in a frame", length, limit));
    }
    if length < CONTENT_BYTES_MIN {
        return Err(Error::new(ErrorCode::Malformed, format!("a frame of {length} bytes is too short")));
    }
    Ok(Some(LENGTH_BYTES + length))
}

/// The request id and content of one whole frame, as [`frame_len`] measured it.
#[inline]
pub fn read_frame<T: Decode>(frame: &Bytes) -> (u32, Result<T>) {
    let mut input = Reader::sharing(frame);
    match input.read::<(u32, u32)>() {
        Ok((_, id)) => (id, input.read_last().map_err(Error::from)),
        Err(cause) => (0, Err(cause.into())),
    }
}
