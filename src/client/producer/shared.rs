//! The outbox as senders and the driver share it, and the line in which senders wait for room.

use super::{Delivery, Outbox, delivery::Completion};
use crate::client::{Client, driver::Command};
use crate::model::{Error, Message, Result};
use futures_lite::future;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::{Poll, Waker};
use std::time::SystemTime;

pub struct Shared {
    state: Mutex<State>,
}

struct State {
    outbox: Outbox,
    /// Senders that wait for room, by arrival. They are admitted in that order, or keys would lose theirs.
    line: BTreeMap<u64, Waker>,
    arrivals: u64,
}

/// A sender's place in the line, which it gives up when it is admitted or cancelled.
struct Place<'a> {
    shared: &'a Shared,
    number: Option<u64>,
}

/// The senders' end of an outbox.
#[derive(Clone)]
pub(super) struct Outlet {
    pub client: Client,
    shared: Arc<Shared>,
}

impl Outlet {
    pub(super) fn new(client: &Client, outbox: Outbox) -> Self {
        let state = Mutex::new(State { outbox, line: BTreeMap::new(), arrivals: 0 });
        Self { client: client.clone(), shared: Arc::new(Shared { state }) }
    }

    /// Waits for room, then adds `messages` to one batch.
    #[inline]
    pub(super) async fn add(&self, messages: &[Message]) -> Result<Delivery> {
        let born_at = SystemTime::now().into();
        let mut place = Place { shared: &self.shared, number: None };
        future::poll_fn(|cx| {
            let mut state = self.shared.lock();
            if !state.outbox.has_room() || state.line.keys().next() != place.number.as_ref() {
                let number = *place.number.get_or_insert(state.arrivals);
                state.arrivals += 1;
                state.line.insert(number, cx.waker().clone());
                return Poll::Pending;
            }
            let driver_knows = state.outbox.has_news && !state.outbox.is_empty();
            let delivery = state.outbox.add(messages, born_at);
            let tell_driver = state.outbox.has_news && !driver_knows;
            drop(state);
            if tell_driver {
                self.tell_driver();
            }
            Poll::Ready(delivery)
        })
        .await
    }

    pub(super) fn completions(&self) -> Vec<Arc<Completion>> {
        self.shared.lock().outbox.completions()
    }

    pub(super) fn take_failure(&self) -> Option<Error> {
        self.shared.lock().outbox.take_failure()
    }

    fn tell_driver(&self) {
        self.client.command(Command::Produce(self.shared.clone()));
    }
}

impl Shared {
    /// Lets the driver work on the outbox, then wakes those whom that concerns.
    pub fn update<T>(&self, work: impl FnOnce(&mut Outbox) -> T) -> T {
        let mut state = self.lock();
        let value = work(&mut state.outbox);
        let completed = std::mem::take(&mut state.outbox.completed);
        let strays = std::mem::take(&mut state.outbox.strays);
        if !(completed.is_empty() && strays.is_empty()) {
            Self::call_next(state);
            completed.iter().for_each(|completion| completion.announce());
            for (member, stray) in strays {
                member.unordered.shared.lock().outbox.adopt(stray);
                member.unordered.tell_driver();
            }
        }
        value
    }

    /// Unlocks, and wakes the first in line if there is room.
    fn call_next(state: MutexGuard<State>) {
        let next = state.line.values().next().filter(|_| state.outbox.has_room()).cloned();
        drop(state);
        if let Some(next) = next {
            next.wake();
        }
    }

    #[inline]
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics while it holds a producer's lock")
    }
}

impl Drop for Place<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(number) = self.number {
            let mut state = self.shared.lock();
            state.line.remove(&number);
            Shared::call_next(state);
        }
    }
}
