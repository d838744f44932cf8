//! Cutting a connection's bytes into frames, without a buffer for each connection.
//!
//! A shard reads into one arena, and frames are slices of it until the writer has copied them. Only the
//! start of a frame that has not all arrived is kept with its connection.

use super::budget::Commons;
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
const UNCHARGED_BYTES_MAX: usize = 4 << 10;
/// How far past a frame a read goes while no more arenas may be kept alive.
const SIP_BYTES: usize = 2 << 10;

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
    commons: &'a Commons,
    socket: &'a PollableFd<Socket>,
    /// The start of the next frame, if it is not in `unread`.
    partial: BytesMut,
    unread: Bytes,
    /// Whether the last read is a slice of the arena, rather than a copy.
    is_in_arena: bool,
    /// What a large frame holds of the shard's `assembly` and `overdraft`, until it has been handled.
    charge: Option<Permit>,
    overdrawn: Option<Permit>,
}

impl<'a> Inbound<'a> {
    pub fn new(commons: &'a Commons, socket: &'a PollableFd<Socket>) -> Self {
        let (partial, unread) = Default::default();
        Self { commons, socket, partial, unread, is_in_arena: false, charge: None, overdrawn: None }
    }

    /// Waits in the middle of a read, and accounts for the arena that this keeps alive.
    pub async fn during(&self, wait: impl Future<Output = ()>) {
        let _arena = self.is_in_arena.then(|| self.commons.pinned.take(ARENA_BYTES));
        wait.await;
    }

    /// The next frame, if it has arrived whole. `measure` gives a frame's size once its start tells that.
    #[inline]
    pub fn buffered(&mut self, measure: impl Fn(&[u8]) -> Result<Option<usize>, Error>) -> Option<Bytes> {
        let size = measure(&self.unread).ok()?.filter(|size| *size <= self.unread.len())?;
        (self.charge, self.overdrawn) = (None, None);
        Some(self.unread.split_to(size))
    }

    /// Reads until the next frame is whole, a large one only while the shard has room for it.
    pub async fn next(
        &mut self,
        measure: impl Fn(&[u8]) -> Result<Option<usize>, Error>,
    ) -> Result<Bytes, Ended> {
        let Shard { assembly, overdraft, .. } = &*self.commons.shard;
        (self.charge, self.overdrawn) = (None, None);
        loop {
            if self.partial.is_empty() {
                if let Some(frame) = self.buffered(&measure) {
                    return Ok(frame);
                }
                self.partial.extend_from_slice(&std::mem::take(&mut self.unread));
            }
            let size = measure(&self.partial).map_err(Ended::Refused)?;
            // For what has arrived, not what was announced: the rest of the buffer is untouched.
            if self.partial.len() > UNCHARGED_BYTES_MAX {
                self.charge.get_or_insert_with(|| assembly.take(0)).resize(self.partial.len());
            }
            if size == Some(self.partial.len()) {
                return Ok(std::mem::take(&mut self.partial).freeze());
            }
            // Always through the reactor, even with bytes waiting, so that one busy connection cannot hold the core.
            if self.partial.is_empty() {
                self.socket.readable().await?;
            } else {
                let stalled =
                    || Ended::Refused(Error::new(ErrorCode::Malformed, "a frame was begun and not finished"));
                let is_in_the_way =
                    || (self.charge.is_some() || self.overdrawn.is_some()) && overdraft.is_wanted();
                unless_stalled(self.socket.readable(), is_in_the_way).await.ok_or_else(stalled)??;
            }
            // Nothing may be awaited from here until the charge, or any number could pass on the same credit.
            if size.is_some_and(|size| size > UNCHARGED_BYTES_MAX)
                && !assembly.is_ready()
                && self.overdrawn.is_none()
            {
                let returned = async {
                    assembly.ready().await;
                    None
                };
                self.overdrawn = returned.or(async { Some(overdraft.acquire(1).await) }).await;
            }
            self.receive(size)?;
        }
    }

    /// One read: the rest of the partial frame, which has `size`, and then what fits the arena.
    fn receive(&mut self, size: Option<usize>) -> io::Result<()> {
        let mut arena = self.commons.arena.0.borrow_mut();
        if arena.capacity() < READ_BYTES_MIN && !arena.try_reclaim(ARENA_BYTES) {
            *arena = BytesMut::with_capacity(ARENA_BYTES);
        }
        self.is_in_arena = self.commons.pinned.is_ready();
        let reach = if self.is_in_arena { arena.capacity() } else { SIP_BYTES };
        let (missing, beyond) = match size {
            Some(size) => (size - self.partial.len(), reach),
            None if self.partial.is_empty() => (0, reach),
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
        if !self.is_in_arena {
            self.unread = Bytes::copy_from_slice(&arena);
            arena.clear();
        } else if !arena.is_empty() {
            self.unread = arena.split().freeze();
        }
        Ok(())
    }
}
