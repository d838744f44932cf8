//! Fetches that wait for a message. They share one timer, because glommio looks at each of its timers on
//! every turn.

use crate::engine::local::{Signal, timeout};
use crate::model::{QueueId, TopicId};
use foldhash::HashMap;
use futures_channel::oneshot;
use std::cell::{Cell, RefCell};
use std::{collections::BTreeMap, time::Instant};

/// A deadline, and a number that tells equal ones apart.
type Key = (Instant, u64);

#[derive(Default)]
pub struct HeldFetches {
    /// Dropping the sender releases the fetch.
    by_deadline: RefCell<BTreeMap<Key, (QueueId, oneshot::Sender<()>)>>,
    by_queue: RefCell<HashMap<QueueId, Vec<Key>>>,
    count_ever: Cell<u64>,
    /// When the timer next fires, if it is set.
    alarm: Cell<Option<Instant>>,
    needed_sooner: Signal,
}

impl HeldFetches {
    pub fn count(&self) -> usize {
        self.by_deadline.borrow().len()
    }

    /// Waits until the queue or its topic changes, or until `deadline`.
    pub async fn hold(&self, queue: QueueId, deadline: Instant) {
        let (key, (sender, released)) = ((deadline, self.count_ever.get()), oneshot::channel());
        self.count_ever.update(|count| count + 1);
        self.by_deadline.borrow_mut().insert(key, (queue, sender));
        self.by_queue.borrow_mut().entry(queue).or_default().push(key);
        if self.alarm.get().is_none_or(|alarm| deadline < alarm) {
            self.alarm.set(Some(deadline));
            self.needed_sooner.notify();
        }
        let _ = released.await;
    }

    #[inline]
    pub fn release(&self, queue: QueueId) {
        if let Some(keys) = self.by_queue.borrow_mut().remove(&queue) {
            keys.iter().for_each(|key| _ = self.by_deadline.borrow_mut().remove(key));
        }
    }

    pub fn release_topic(&self, topic: TopicId) {
        let queues: Vec<_> =
            self.by_queue.borrow().keys().filter(|queue| queue.topic == topic).copied().collect();
        queues.into_iter().for_each(|queue| self.release(queue));
    }

    pub fn release_all(&self) {
        self.by_queue.take();
        self.by_deadline.take();
    }

    /// Releases fetches as their deadlines pass, for ever.
    pub async fn expire(&self) {
        loop {
            let alarm = self.alarm.get();
            let moved = self.needed_sooner.until(|| self.alarm.get() != alarm);
            match alarm {
                Some(alarm) => _ = timeout(alarm.saturating_duration_since(Instant::now()), moved).await,
                None => moved.await,
            }
            let (mut by_deadline, mut by_queue) = (self.by_deadline.borrow_mut(), self.by_queue.borrow_mut());
            let now = Instant::now();
            let later = by_deadline.split_off(&(now, u64::MAX));
            let mut queues: Vec<_> =
                std::mem::replace(&mut *by_deadline, later).into_values().map(|it| it.0).collect();
            queues.sort_unstable();
            queues.dedup();
            for queue in queues {
                let later =
                    by_queue.remove(&queue).into_iter().flatten().filter(|(deadline, _)| *deadline > now);
                by_queue.extend(Some((queue, Vec::from_iter(later))).filter(|(_, keys)| !keys.is_empty()));
            }
            self.alarm.set(by_deadline.first_key_value().map(|((deadline, _), _)| *deadline));
        }
    }
}
