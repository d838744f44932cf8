//! Requests that wait for something. They share one timer, because glommio looks at each of its timers on
//! every turn.

use super::Want;
use crate::broker::RosterKey;
use crate::engine::local::{Signal, timeout};
use crate::hashing::HashMap;
use crate::model::QueueId;
use crate::runtime;
use futures_channel::oneshot;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Awaited {
    Queue(QueueId),
    Supply(Want),
    Roster(RosterKey),
}

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
pub struct HeldRequests {
    /// Dropping the sender releases the request.
    by_deadline: RefCell<BTreeMap<Key, (Awaited, oneshot::Sender<()>)>>,
    by_awaited: RefCell<HashMap<Awaited, BTreeSet<Key>>>,
    count_ever: Cell<u64>,
    /// When the timer next fires, if it is set.
    alarm: Cell<Option<Instant>>,
    needed_sooner: Signal,
}

impl HeldRequests {
    pub fn count(&self) -> usize {
        self.by_deadline.borrow().len()
    }

    /// Waits until `awaited` is released, or until `deadline`.
    pub async fn hold(&self, awaited: Awaited, deadline: Instant) {
        let (key, (sender, released)) = ((deadline, self.count_ever.get()), oneshot::channel());
        self.count_ever.update(|count| count + 1);
        self.by_awaited.borrow_mut().entry(awaited.clone()).or_default().insert(key);
        self.by_deadline.borrow_mut().insert(key, (awaited, sender));
        if self.alarm.get().is_none_or(|alarm| deadline < alarm) {
            self.alarm.set(Some(deadline));
            self.needed_sooner.notify();
        }
        let _ = released.await;
    }

    #[inline]
    pub fn release(&self, awaited: &Awaited) {
        let mut by_awaited = self.by_awaited.borrow_mut();
        if !by_awaited.is_empty() {
            by_awaited
                .remove(awaited)
                .iter()
                .flatten()
                .for_each(|key| _ = self.by_deadline.borrow_mut().remove(key));
        }
    }

    pub fn release_if(&self, wanted: impl Fn(&Awaited) -> bool) {
        let all: Vec<_> =
            self.by_awaited.borrow().keys().filter(|awaited| wanted(awaited)).cloned().collect();
        all.iter().for_each(|awaited| self.release(awaited));
    }

    /// Releases requests as their deadlines pass, for ever.
    pub async fn expire(&self) {
        loop {
            let alarm = self.alarm.get();
            let moved = self.needed_sooner.until(|| self.alarm.get() != alarm);
            match alarm {
                Some(alarm) => _ = timeout(alarm.saturating_duration_since(runtime::now()), moved).await,
                None => moved.await,
            }
            let (mut by_deadline, mut by_awaited) =
                (self.by_deadline.borrow_mut(), self.by_awaited.borrow_mut());
            let later = by_deadline.split_off(&(runtime::now(), u64::MAX));
            for (key, (awaited, _)) in std::mem::replace(&mut *by_deadline, later) {
                if by_awaited.get_mut(&awaited).is_some_and(|keys| keys.remove(&key) && keys.is_empty()) {
                    by_awaited.remove(&awaited);
                }
            }
            self.alarm.set(by_deadline.first_key_value().map(|((deadline, _), _)| *deadline));
        }
    }
}
