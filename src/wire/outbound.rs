//! Frames on their way to a socket.

use super::LENGTH_BYTES;
use crate::model::codec::{Encode, Sink};
use bytes::{Buf, Bytes, BytesMut};
use std::{collections::VecDeque, io::IoSlice};

/// Below this, a copy costs less than one more piece in a vectored write.
const SHARED_BYTES_MIN: usize = 8 << 10;
const WRITE_PIECES_MAX: usize = 64;

/// A queue of bytes to write, in which small values are packed and large ones are shared.
#[derive(Debug, Default)]
pub struct Outbound {
    pieces: VecDeque<Bytes>,
    /// Follows `pieces`.
    open: BytesMut,
    length: usize,
}

impl Outbound {
    /// Queues one frame.
    #[inline]
    pub fn push_frame(&mut self, id: u32, content: &impl Encode) {
        let mut length = Length(size_of::<u32>());
        content.encode(&mut length);
        self.open.reserve((LENGTH_BYTES + length.0).min(SHARED_BYTES_MIN));
        (length.0 as u32, id).encode(self);
        content.encode(self);
    }

    /// The bytes queued.
    pub fn len(&self) -> usize {
        self.length
    }

    /// Whether all has been written.
    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    /// Offers the front of the queue to one vectored `write`, and drops as many bytes as that returns.
    pub fn write_with<E>(&mut self, write: impl FnOnce(&[IoSlice]) -> Result<usize, E>) -> Result<usize, E> {
        let mut slices = [IoSlice::new(&[]); WRITE_PIECES_MAX];
        let pieces = self.pieces.iter().map(|piece| &piece[..]).chain([&self.open[..]]);
        let count = slices.iter_mut().zip(pieces).map(|(slice, piece)| *slice = IoSlice::new(piece)).count();
        let written = write(&slices[..count])?;
        self.length -= written;
        let mut rest = written;
        while let Some(piece) = self.pieces.pop_front_if(|piece| piece.len() <= rest) {
            rest -= piece.len();
        }
        match self.pieces.front_mut() {
            Some(piece) => piece.advance(rest),
            None => self.open.advance(rest),
        }
        Ok(written)
    }

    /// Copies what is shared, so that a stalled socket does not keep the larger buffers behind it alive.
    pub fn unshare(&mut self) {
        for piece in self.pieces.iter_mut().filter(|piece| !piece.is_unique()) {
            *piece = Bytes::copy_from_slice(piece);
        }
    }
}

impl Sink for Outbound {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.length += bytes.len();
        self.open.extend_from_slice(bytes);
    }

    #[inline]
    fn put_shared(&mut self, bytes: &Bytes) {
        if bytes.len() < SHARED_BYTES_MIN {
            return self.put(bytes);
        }
        self.length += bytes.len();
        self.pieces.extend([self.open.split().freeze(), bytes.clone()]);
    }
}

/// Measures an encoding without making it.
struct Length(usize);

impl Sink for Length {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.0 += bytes.len();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::{frame_len, read_frame};

    #[test]
    fn frames_survive_short_writes() {
        let contents: Vec<Bytes> =
            [3, 20_000, 0, 9000, 9000, 5].map(|length| vec![length as u8; length].into()).into();
        let mut outbound = Outbound::default();
        contents.iter().zip(1..).for_each(|(content, id)| outbound.push_frame(id, content));
        let mut written = Vec::new();
        while !outbound.is_empty() {
            let before = written.len();
            let write = |slices: &[IoSlice]| {
                written.extend(slices.iter().flat_map(|slice| slice.iter()).take(777));
                Ok::<_, ()>(written.len() - before)
            };
            outbound.write_with(write).unwrap();
            outbound.unshare();
        }
        let mut stream = Bytes::from(written);
        for (content, id) in contents.into_iter().zip(1..) {
            let frame = stream.split_to(frame_len(&stream, 1 << 20).unwrap().unwrap());
            assert_eq!(read_frame(&frame), (id, Ok(content)));
        }
        assert!(stream.is_empty());
    }
}
