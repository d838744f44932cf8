//! Cutting a connection's bytes into frames, without a buffer for each connection.
//!
//! A shard reads into one arena, and frames are slices of it until the writer has copied them. Only the
//! start of a frame that has not all arrived is kept with its connection.

use super::stall::unless_stalled;
use crate::engine::{Permit, Shard};
use crate::model::{Error, ErrorCode};
use bytes::{BufMut, Bytes, BytesMut};
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use socket2::{MaybeUninitSlice, Socket};
use std::{cell::RefCell, io};

const ARENA_BYTES: usize = 512 << 10;
const READ_BYTES_MIN: usize = 64 << 10;
/// More of a frame than this is kept only on the shard's credit.
const UNCHARGED_BYTES_MAX: usize = 16 << 10;

#[derive(Default)]
pub struct Arena(RefCell<BytesMut>);

/// Why a connection has no more frames.
pub enum Ended {
    Closed,
    /// The other side is told this before the connection is closed.
    Refused(Error),
}

impl<E: Into<io::Error>> From<E> for Ended {
    fn from(_: E) -> Self {
        Self::Closed
    }
}

pub struct Inbound<'a> {
    shard: &'a Shard,
    socket: &'a PollableFd<Socket>,
    arena: &'a Arena,
    /// The start of the next frame, if it is not in `unread`.
    partial: BytesMut,
    unread: Bytes,
}

impl<'a> Inbound<'a> {
    pub fn new(shard: &'a Shard, socket: &'a PollableFd<Socket>, arena: &'a Arena) -> Self {
        Self { shard, socket, arena, partial: BytesMut::new(), unread: Bytes::new() }
    }

    /// The next frame, if it has arrived whole. `measure` gives a frame's size once its start tells that.
    #[inline]
    pub fn buffered(&mut self, measure: impl Fn(&[u8]) -> Result<Option<usize>, Error>) -> Option<Bytes> {
        let size = measure(&self.unread).ok()?.filter(|size| *size <= self.unread.len())?;
        Some(self.unread.split_to(size))
    }

    /// Reads until the next frame is whole, and only while the shard has room for what it may bring.
    pub async fn next(
        &mut self,
        measure: impl Fn(&[u8]) -> Result<Option<usize>, Error>,
    ) -> Result<Bytes, Ended> {
        let (Shard { assembly, overdraft, .. }, mut charge) = (self.shard, None);
        let mut overdrawn: Option<Permit> = None;
        loop {
            if self.partial.is_empty() {
                if let Some(frame) = self.buffered(&measure) {
                    return Ok(frame);
                }
                self.partial.extend_from_slice(&std::mem::take(&mut self.unread));
            }
            let size = measure(&self.partial).map_err(Ended::Refused)?;
            if size == Some(self.partial.len()) {
                return Ok(std::mem::take(&mut self.partial).freeze());
            }
            // For what has arrived, not what was announced: the rest of the buffer is untouched.
            if self.partial.len() > UNCHARGED_BYTES_MAX {
                charge.get_or_insert_with(|| assembly.take(0)).resize(self.partial.len());
            }
            if size.is_some_and(|size| size > UNCHARGED_BYTES_MAX)
                && !assembly.is_ready()
                && overdrawn.is_none()
            {
                let returned = async {
                    assembly.ready().await;
                    None
                };
                overdrawn = returned.or(async { Some(overdraft.acquire(1).await) }).await;
            }
            // Always through the reactor, even with bytes waiting, so that one busy connection cannot hold the core.
            if self.partial.is_empty() {
                self.socket.readable().await?;
            } else {
                let stalled =
                    || Ended::Refused(Error::new(ErrorCode::Malformed, "a frame was begun and not finished"));
                let is_in_the_way = || (charge.is_some() || overdrawn.is_some()) && overdraft.is_wanted();
                unless_stalled(self.socket.readable(), is_in_the_way).await.ok_or_else(stalled)??;
            }
            self.shard.admission.ready().await;
            self.receive(size)?;
        }
    }

    /// One read: the rest of the partial frame, which has `size`, and then what fits the arena.
    fn receive(&mut self, size: Option<usize>) -> io::Result<()> {
        let mut arena = self.arena.0.borrow_mut();
        if arena.capacity() < READ_BYTES_MIN && !arena.try_reclaim(ARENA_BYTES) {
            *arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        let (missing, beyond) = match size {
            Some(size) => (size - self.partial.len(), arena.capacity()),
            None if self.partial.is_empty() => (0, arena.capacity()),
            // The frame's end is not known yet, so nothing can be put after it.
            None => (1, 0),
        };
        self.partial.reserve(missing);
        let buffers =
            [&mut self.partial.spare_capacity_mut()[..missing], &mut arena.spare_capacity_mut()[..beyond]];
        let count = match self.socket.get_ref().recv_vectored(&mut buffers.map(MaybeUninitSlice::new)) {
            Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Ok((count, _)) => count,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => 0,
            Err(cause) => return Err(cause),
        };
        // SAFETY: the kernel wrote `count` bytes to the two spare capacities, filling the first before the second.
        #[expect(unsafe_code)]
        unsafe {
            self.partial.advance_mut(count.min(missing));
            arena.advance_mut(count.saturating_sub(missing));
        }
        if !arena.is_empty() {
            self.unread = arena.split().freeze();
        }
        Ok(())
    }
}
