//! How a sender learns what became of a message.

use crate::model::{MessageId, Result};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Context, Poll, Waker, ready};

/// Where a message was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The id that the producer gave it.
    pub id: MessageId,
    /// Its queue.
    pub queue: u32,
    /// Its offset in that queue.
    pub offset: u64,
}

/// The end of one batch, which all of its messages share.
#[derive(Debug, Default)]
pub(super) struct Completion {
    first_offset: OnceLock<Result<u64>>,
    waiters: Mutex<Vec<Waker>>,
}

impl Completion {
    pub fn settle(&self, first_offset: Result<u64>) {
        self.first_offset.set(first_offset).expect("a batch settles once");
    }

    /// Wakes those who wait. Apart from [`Self::settle`], so that it can be done with no lock held.
    pub fn announce(&self) {
        let waiters = std::mem::take(&mut *self.waiters());
        waiters.into_iter().for_each(Waker::wake);
    }

    /// `slot` remembers the caller's place among the waiters, from one poll to the next.
    pub fn poll_settled(&self, cx: &mut Context, slot: &mut Option<usize>) -> Poll<()> {
        let mut waiters = self.waiters();
        if self.first_offset.get().is_some() {
            return Poll::Ready(());
        }
        match *slot {
            Some(slot) => waiters[slot].clone_from(cx.waker()),
            None => {
                *slot = Some(waiters.len());
                waiters.push(cx.waker().clone());
            }
        }
        Poll::Pending
    }

    fn waiters(&self) -> MutexGuard<'_, Vec<Waker>> {
        self.waiters.lock().expect("nothing panics while it holds the waiters")
    }
}

/// The future of a buffered message's [`Receipt`]. The message is sent whether or not this is awaited.
#[derive(Debug)]
pub struct Delivery {
    id: MessageId,
    queue: u32,
    /// The message's place in its batch.
    index: u32,
    completion: Arc<Completion>,
    slot: Option<usize>,
}

impl Delivery {
    pub(super) fn new(id: MessageId, queue: u32, index: u32, completion: Arc<Completion>) -> Self {
        Self { id, queue, index, completion, slot: None }
    }

    /// The id that the message was given.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// How the message ended, or `None` while it is under way.
    #[inline]
    pub fn result(&self) -> Option<Result<Receipt>> {
        let receipt =
            |first| Receipt { id: self.id, queue: self.queue, offset: first + u64::from(self.index) };
        Some(self.completion.first_offset.get()?.clone().map(receipt))
    }
}

impl Future for Delivery {
    type Output = Result<Receipt>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let this = self.get_mut();
        loop {
            if let Some(result) = this.result() {
                return Poll::Ready(result);
            }
            ready!(this.completion.poll_settled(cx, &mut this.slot));
        }
    }
}
