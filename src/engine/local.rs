//! Waiting, between the tasks of one core.

use crate::runtime;
use futures_lite::future;
use std::cell::{Cell, RefCell};
use std::task::{Poll, Waker};
use std::{collections::BTreeMap, rc::Rc, time::Duration};

/// Wakes the tasks that wait for a condition, in the order that they came.
#[derive(Default)]
pub struct Signal {
    wakers: RefCell<BTreeMap<u64, Waker>>,
    count_ever: Cell<u64>,
}

/// A place in a [`Signal`]'s line, which is given up on drop.
struct Turn<'a>(&'a Signal, u64);

impl Signal {
    /// Waits until `condition` holds. Whoever may make it hold must call [`Self::notify`].
    pub async fn until(&self, condition: impl Fn() -> bool) {
        if condition() {
            return;
        }
        let turn = Turn(self, self.count_ever.replace(self.count_ever.get() + 1));
        future::poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            self.wakers.borrow_mut().entry(turn.1).or_insert_with(|| context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    #[inline]
    pub fn notify(&self) {
        while let Some((_, waker)) = self.next() {
            waker.wake();
        }
    }

    #[inline]
    fn next(&self) -> Option<(u64, Waker)> {
        self.wakers.borrow_mut().pop_first()
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let waker = self.0.wakers.borrow_mut().remove(&self.1);
        drop(waker);
    }
}

/// A share of memory. Any amount can be taken while some is left, so the largest request always gets
/// through, and the share is overdrawn by one taking at most.
pub struct Credit {
    total: usize,
    left: Cell<isize>,
    returned: Signal,
}

/// Memory taken from a [`Credit`], and returned on drop.
pub struct Permit {
    credit: Rc<Credit>,
    bytes: usize,
}

impl Credit {
    pub fn new(bytes: usize) -> Rc<Self> {
        Rc::new(Self { total: bytes, left: Cell::new(bytes as isize), returned: Signal::default() })
    }

    #[inline]
    pub fn is_ready(&self) -> bool {
        self.left.get() > 0
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// Whether any task waits for it.
    pub fn is_wanted(&self) -> bool {
        !self.returned.wakers.borrow().is_empty()
    }

    pub async fn ready(&self) {
        self.returned.until(|| self.is_ready()).await;
    }

    /// Takes `bytes` without waiting. The caller has seen the credit ready.
    #[inline]
    pub fn take(self: &Rc<Self>, bytes: usize) -> Permit {
        self.left.set(self.left.get() - bytes as isize);
        Permit { credit: self.clone(), bytes }
    }

    pub async fn acquire(self: &Rc<Self>, bytes: usize) -> Permit {
        self.ready().await;
        self.take(bytes)
    }
}

impl Permit {
    #[inline]
    pub fn resize(&mut self, bytes: usize) {
        let Credit { left, returned, .. } = &*self.credit;
        let before = left.replace(left.get() + self.bytes as isize - bytes as isize);
        self.bytes = bytes;
        if before <= 0 && left.get() > 0 {
            returned.notify();
        }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Mail for another core. It gathers while the running task goes on, so each hop carries a batch.
pub struct Outbox<T> {
    mail: RefCell<Vec<T>>,
    posted: Signal,
}

impl<T> Outbox<T> {
    pub fn new() -> Self {
        Self { mail: RefCell::default(), posted: Signal::default() }
    }

    #[inline]
    pub fn edit<R>(&self, edit: impl FnOnce(&mut Vec<T>) -> R) -> R {
        let result = edit(&mut self.mail.borrow_mut());
        self.posted.notify();
        result
    }

    pub fn push(&self, item: T) {
        self.edit(|mail| mail.push(item));
    }

    /// Waits for mail, and takes it all.
    pub async fn take(&self) -> Vec<T> {
        self.posted.until(|| !self.mail.borrow().is_empty()).await;
        self.mail.take()
    }
}

/// The output of `work`, or `None` if it takes longer than `limit`.
pub async fn timeout<T>(limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    future::or(async { Some(work.await) }, async {
        runtime::sleep(limit).await;
        None
    })
    .await
}
