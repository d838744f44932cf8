//! A connection's replies, from the requests that owe them to the socket.

use super::stall::unless_stalled;
use crate::engine::{Credit, Permit, Shard, Signal, timeout};
use crate::wire::Outbound;
use glommio::io::PollableFd;
use socket2::Socket;
use std::cell::{Cell, RefCell};
use std::{io, rc::Rc, time::Duration};

/// With this much unsent, or a quarter of its shard's share, a connection's fetches load no more messages.
const FETCHED_BYTES_MAX: usize = 8 << 20;
/// With this much unsent or being worked on, its requests are no longer read.
const BACKLOG_BYTES_MAX: usize = 24 << 20;
/// A socket that stays full for this long may be so for good, and stops sharing the caches' buffers.
const SHARING_MAX: Duration = Duration::from_millis(200);

pub struct Replies {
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
    bytes: Outbound,
    /// Each is kept as large as `bytes`.
    charges: [Permit; 3],
}

impl Replies {
    pub fn new(shard: &Shard) -> Rc<Self> {
        let (fetched, backlog) =
            (Credit::new(FETCHED_BYTES_MAX.min(shard.replies.total() / 4)), Credit::new(BACKLOG_BYTES_MAX));
        let unsent = Unsent {
            bytes: Outbound::default(),
            charges: [&fetched, &backlog, &shard.replies].map(|it| it.take(0)),
        };
        Rc::new(Self {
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

    /// Notes a request that may wait for a message before its [`Self::release`], and returns how many now do.
    pub fn hold(&self) -> usize {
        self.held.update(|held| held + 1);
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
        let Unsent { bytes, charges } = unsent.as_mut()?;
        let result = change(bytes);
        charges.iter_mut().for_each(|charge| charge.resize(bytes.len()));
        self.changed.notify();
        Some(result)
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.unsent.borrow().as_ref().map_or(0, |unsent| unsent.bytes.len())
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
    pub async fn write_to(&self, shard: &Shard, socket: &PollableFd<Socket>) -> io::Result<()> {
        let send =
            |slices: &[io::IoSlice]| socket.get_ref().send_vectored_with_flags(slices, libc::MSG_NOSIGNAL);
        loop {
            self.changed.until(|| !self.is_flushed()).await;
            match self.change(|bytes| bytes.write_with(send)).transpose() {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    if timeout(SHARING_MAX, socket.writable()).await.is_none() {
                        self.change(Outbound::unshare);
                        unless_stalled(socket.writable(), || shard.replies.is_wanted())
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
