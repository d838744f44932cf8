//! A connection's replies, from the requests that owe them to the socket.

use super::budget::Commons;
use super::stall::unless_stalled;
use crate::engine::{Credit, Permit, Signal, timeout};
use crate::wire::Outbound;
use futures_lite::FutureExt;
use glommio::io::PollableFd;
use socket2::Socket;
use std::cell::{Cell, RefCell};
use std::{io, rc::Rc, time::Duration};

/// With this much unsent, or a quarter of its shard's share, a connection's fetches load no more messages.
const FETCHED_BYTES_MAX: usize = 8 << 20;
/// With this much unsent or being worked on, its requests are no longer read.
const BACKLOG_BYTES_MAX: usize = 24 << 20;
/// What it may leave unsent even when its shard's share is used up.
const UNSENT_BYTES_OWN: usize = 4 << 10;
/// The least that a spare buffer counts for.
const SPARE_BYTES_MIN: usize = 1 << 10;
/// A socket that stays full for this long may be so for good, and stops sharing the caches' buffers.
const SHARING_MAX: Duration = Duration::from_millis(200);

pub struct Replies {
    commons: Rc<Commons>,
    /// `None` once the connection is closed.
    unsent: RefCell<Option<Unsent>>,
    owed: Cell<usize>,
    /// Requests that may be waiting for a message, which only a stop waits for.
    held: Cell<usize>,
    changed: Signal,
    pub fetched: Rc<Credit>,
    pub backlog: Rc<Credit>,
}

struct Unsent {
    /// `None` while there is nothing to send, so that an idle connection keeps no buffer.
    buffer: Option<Buffer>,
    /// Each is kept as large as what is unsent.
    charges: [Permit; 3],
}

#[derive(Default)]
struct Buffer {
    bytes: Outbound,
    /// The most that it has held, which is about what it keeps allocated.
    peak: usize,
}

/// Empty buffers, which a shard's connections take turns with.
pub struct SpareBuffers {
    buffers: RefCell<Vec<Buffer>>,
    room: Cell<usize>,
}

impl SpareBuffers {
    pub fn new(bytes: usize) -> Self {
        Self { buffers: RefCell::default(), room: bytes.into() }
    }

    fn take(&self) -> Buffer {
        let Some(buffer) = self.buffers.borrow_mut().pop() else {
            return Buffer { peak: SPARE_BYTES_MIN, ..Buffer::default() };
        };
        self.room.update(|room| room + buffer.peak);
        buffer
    }

    fn put(&self, buffer: Buffer) {
        if let Some(room) = self.room.get().checked_sub(buffer.peak) {
            self.room.set(room);
            self.buffers.borrow_mut().push(buffer);
        }
    }
}

impl Replies {
    pub fn new(commons: &Rc<Commons>) -> Rc<Self> {
        let shard = &commons.shard;
        let (fetched, backlog) =
            (Credit::new(FETCHED_BYTES_MAX.min(shard.replies.total() / 4)), Credit::new(BACKLOG_BYTES_MAX));
        let unsent =
            Unsent { buffer: None, charges: [&fetched, &backlog, &shard.replies].map(|it| it.take(0)) };
        Rc::new(Self {
            commons: commons.clone(),
            unsent: Some(unsent).into(),
            owed: Cell::new(0),
            held: Cell::new(0),
            changed: Signal::default(),
            fetched,
            backlog,
        })
    }

    /// Notes a request that is owed a [`Self::pay`] before the connection closes.
    #[inline]
    pub fn owe(&self) {
        self.owed.update(|owed| owed + 1);
    }

    #[inline]
    pub fn pay(&self, write: impl FnOnce(&mut Outbound)) {
        self.owed.update(|owed| owed - 1);
        self.push(write);
    }

    /// Notes a request that may wait for a message before its [`Self::release`].
    pub fn hold(&self) {
        self.held.update(|held| held + 1);
    }

    pub fn held(&self) -> usize {
        self.held.get()
    }

    pub fn release(&self, write: impl FnOnce(&mut Outbound)) {
        self.held.update(|held| held - 1);
        self.push(write);
    }

    #[inline]
    pub fn push(&self, write: impl FnOnce(&mut Outbound)) {
        self.change(write);
    }

    #[inline]
    fn change<T>(&self, change: impl FnOnce(&mut Outbound) -> T) -> Option<T> {
        let mut unsent = self.unsent.borrow_mut();
        let Unsent { buffer, charges } = unsent.as_mut()?;
        let Buffer { bytes, peak } = buffer.get_or_insert_with(|| self.commons.spare_buffers.take());
        let result = change(bytes);
        *peak = bytes.len().max(*peak);
        charges.iter_mut().for_each(|charge| charge.resize(bytes.len()));
        if let Some(empty) = buffer.take_if(|buffer| buffer.bytes.is_empty()) {
            self.commons.spare_buffers.put(empty);
        }
        self.changed.notify();
        Some(result)
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.unsent
            .borrow()
            .as_ref()
            .and_then(|unsent| unsent.buffer.as_ref())
            .map_or(0, |buffer| buffer.bytes.len())
    }

    /// Whether the connection has been reading enough to be given more to read.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.backlog.is_ready() && (self.commons.shard.replies.is_ready() || self.has_little_unsent())
    }

    pub async fn room(&self) {
        self.backlog.ready().await;
        self.changed.until(|| self.has_little_unsent()).or(self.commons.shard.replies.ready()).await;
    }

    fn has_little_unsent(&self) -> bool {
        self.unsent_bytes() <= UNSENT_BYTES_OWN
    }

    fn is_flushed(&self) -> bool {
        self.unsent_bytes() == 0
    }

    /// Waits until every reply that is owed has been written.
    pub async fn settled(&self) {
        self.changed.until(|| self.owed.get() == 0 && self.is_flushed()).await;
    }

    /// Waits until every request has been answered, the held ones too.
    pub async fn drained(&self) {
        self.changed.until(|| self.owed.get() + self.held.get() == 0 && self.is_flushed()).await;
    }

    /// Writes replies as they come, until the socket fails or stalls.
    pub async fn write_to(&self, socket: &PollableFd<Socket>) -> io::Result<()> {
        let Commons { shard, running, .. } = &*self.commons;
        let is_in_the_way = || shard.replies.is_wanted() || running.is_wanted();
        let send =
            |slices: &[io::IoSlice]| socket.get_ref().send_vectored_with_flags(slices, libc::MSG_NOSIGNAL);
        loop {
            self.changed.until(|| !self.is_flushed()).await;
            match self.change(|bytes| bytes.write_with(send)).transpose() {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    if timeout(SHARING_MAX, socket.writable()).await.is_none() {
                        self.change(Outbound::unshare);
                        unless_stalled(socket.writable(), is_in_the_way)
                            .await
                            .ok_or(io::ErrorKind::TimedOut)??;
                    }
                }
                result => _ = result?,
            }
        }
    }

    /// Drops what is unsent, and whatever comes later.
    pub fn close(&self) {
        self.unsent.take();
    }
}
