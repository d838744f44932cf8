//! How a sender learns what became of a message.

use crate::client::{BrokerName, OnBroker};
use crate::model::{MessageId, Placed, Result, Ticket, When};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::task::{Context, Poll, Waker, ready};

/// Where a message was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Receipt {
    /// The id that the producer gave it.
    pub id: MessageId,
    /// Its broker, if the producer came from a [`Cluster`](crate::client::Cluster).
    pub broker: Option<BrokerName>,
    /// Its queue there.
    pub queue: u32,
    /// Where it is now.
    pub placement: Placement,
}

/// What the broker did with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// It is in its queue, at this offset.
    Offset(u64),
    /// It waits in a delay level, and cannot be cancelled.
    Delayed,
    /// It is a timer or a half message, which this ticket cancels or decides.
    Ticket(Ticket),
    /// It was not stored, because a message with its idempotency key was. That one has another id.
    Duplicate,
}

impl Receipt {
    /// Its offset, unless it waits or is a duplicate.
    pub fn offset(&self) -> Option<u64> {
        if let Placement::Offset(offset) = self.placement { Some(offset) } else { None }
    }

    /// Its ticket, if it is a timer or a half message, and no duplicate.
    pub fn ticket(&self) -> Option<OnBroker<Ticket>> {
        let Placement::Ticket(value) = self.placement else { return None };
        Some(OnBroker { broker: self.broker, value })
    }

    /// Whether its idempotency key turned it away.
    pub fn is_duplicate(&self) -> bool {
        self.placement == Placement::Duplicate
    }
}

impl Placement {
    pub(super) fn new(placed: Placed, when: &When) -> Self {
        match (placed, when) {
            (Placed::Offset(offset), _) => Self::Offset(offset),
            // Its ticket stands for whatever else shared the batch.
            (Placed::Parked(_), When::Level(_)) => Self::Delayed,
            (Placed::Parked(ticket), _) => Self::Ticket(ticket),
            (Placed::Duplicate, _) => Self::Duplicate,
        }
    }

    /// That of the message `index` places further on in the same batch.
    #[inline]
    pub(super) fn advanced(self, index: u64) -> Self {
        if let Self::Offset(first) = self { Self::Offset(first + index) } else { self }
    }
}

/// Where a batch's first message was stored.
#[derive(Clone, Copy, Debug)]
pub(super) struct Landing {
    pub broker: Option<BrokerName>,
    pub queue: u32,
    pub placement: Placement,
}

/// The end of one batch, which all of its messages share.
#[derive(Debug, Default)]
pub(super) struct Completion {
    landing: OnceLock<Result<Landing>>,
    waiters: Mutex<Vec<Waker>>,
}

impl Completion {
    pub fn settle(&self, landing: Result<Landing>) {
        self.landing.set(landing).expect("a batch settles once");
    }

    pub fn is_settled(&self) -> bool {
        self.landing.get().is_some()
    }

    /// Wakes those who wait. Apart from [`Self::settle`], so that it can be done with no lock held.
    pub fn announce(&self) {
        let waiters = std::mem::take(&mut *self.waiters());
        waiters.into_iter().for_each(Waker::wake);
    }

    /// `slot` remembers the caller's place among the waiters, from one poll to the next.
    pub fn poll_settled(&self, cx: &mut Context, slot: &mut Option<usize>) -> Poll<()> {
        let mut waiters = self.waiters();
        if self.is_settled() {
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
    /// The message's place in its batch.
    index: u32,
    completion: Arc<Completion>,
    slot: Option<usize>,
}

impl Delivery {
    pub(super) fn new(id: MessageId, index: u32, completion: Arc<Completion>) -> Self {
        Self { id, index, completion, slot: None }
    }

    /// The id that the message was given.
    pub fn id(&self) -> MessageId {
        self.id
    }

    /// How the message ended, or `None` while it is under way.
    #[inline]
    pub fn result(&self) -> Option<Result<Receipt>> {
        let receipt = |Landing { broker, queue, placement }| Receipt {
            id: self.id,
            broker,
            queue,
            placement: placement.advanced(self.index.into()),
        };
        Some(self.completion.landing.get()?.clone().map(receipt))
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
