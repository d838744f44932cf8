//! Which queue to fetch from next, so that all are served in turn within a bound on memory. No I/O.
//!
//! A fetch that may bring messages takes one of a fixed number of slots until its reply is taken up. If
//! there are slots for all, every queue is long-polled directly. If not, a queue with nothing new is only
//! watched, by a fetch of no messages, which needs no slot; it gets in line for one when that returns.

use crate::model::{Fetched, Filter, Topic};
use crate::wire::{Fetch, TopicRef};
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

const FETCH_BYTES: usize = 1 << 20;

pub struct Prefetch {
    topic: TopicRef,
    filter: Filter,
    cursors: BTreeMap<u32, Cursor>,
    /// Where to stop in each queue, if anywhere.
    ends: Option<Vec<u64>>,
    /// How many queues the topic is known to have.
    queues_known: u32,
    /// Whether to read the queues that are added, rather than wait to be given them.
    adopts: bool,
    /// Queues in line for a slot.
    due: VecDeque<u32>,
    /// Queues to watch.
    quiet: Vec<u32>,
    slots: usize,
    slots_taken: usize,
    fetch_bytes: u32,
    wait_ms: u32,
}

#[derive(Default)]
struct Cursor {
    next: u64,
    /// The queue's end, as far as is known.
    end: u64,
    has_slot: bool,
}

impl Prefetch {
    /// Reads nothing until it is given queues, and no further than `ends` if those are given.
    pub fn new(topic: &Topic, filter: Filter, ends: Option<Vec<u64>>, bytes: usize, wait: Duration) -> Self {
        let fetch_bytes = bytes.clamp(1, FETCH_BYTES);
        Self {
            topic: topic.into(),
            filter,
            cursors: BTreeMap::new(),
            ends,
            queues_known: topic.queues,
            adopts: false,
            due: VecDeque::new(),
            quiet: Vec::new(),
            slots: (bytes / fetch_bytes).max(1),
            slots_taken: 0,
            fetch_bytes: fetch_bytes as u32,
            wait_ms: wait.as_millis() as u32,
        }
    }

    /// Reads every queue from its offset in `starts`, and those that are added from their beginning.
    pub fn read_all(&mut self, starts: Vec<u64>) {
        (self.adopts, self.queues_known) = (true, starts.len() as u32);
        self.read_only((0..).zip(starts));
    }

    /// Reads just these queues, each from its offset. As with [`Self::restart`], fetches are forgotten.
    pub fn read_only(&mut self, starts: impl IntoIterator<Item = (u32, u64)>) {
        let end = |queue| self.ends.as_ref().and_then(|ends| ends.get(queue as usize).copied()).unwrap_or(0);
        let cursor = |(queue, next)| (queue, Cursor { next, end: end(queue), has_slot: false });
        self.cursors = starts.into_iter().map(cursor).collect();
        self.restart();
    }

    /// Forgets the fetches that are out, whose replies the caller will not pass on.
    pub fn restart(&mut self) {
        (self.due, self.quiet, self.slots_taken) = Default::default();
        Vec::from_iter(self.cursors.keys().copied()).into_iter().for_each(|queue| self.schedule(queue));
    }

    pub fn is_finished(&self) -> bool {
        self.ends.is_some() && self.due.is_empty() && self.slots_taken == 0
    }

    pub fn next_fetch(&mut self) -> Option<Fetch> {
        if let Some(queue) = self.quiet.pop() {
            return Some(self.fetch(queue, 0, self.wait_ms));
        }
        let queue = self.due.pop_front_if(|_| self.slots_taken < self.slots)?;
        let cursor = self.cursors.entry(queue).or_default();
        cursor.has_slot = true;
        self.slots_taken += 1;
        let messages_max = if self.ends.is_some() { cursor.end - cursor.next } else { u64::MAX };
        let wait_ms = if self.polls_directly() { self.wait_ms } else { 0 };
        Some(self.fetch(queue, messages_max.try_into().unwrap_or(u32::MAX), wait_ms))
    }

    /// Takes note of a reply, and cuts off what a filter let it reach beyond the end.
    pub fn on_fetched(&mut self, queue: u32, fetched: &mut Fetched) {
        let cursor = self.cursors.entry(queue).or_default();
        self.slots_taken -= usize::from(cursor.has_slot);
        if self.ends.is_some() {
            cursor.end = cursor.end.min(fetched.end_offset);
            fetched.next_offset = fetched.next_offset.min(cursor.end);
            for batch in &mut fetched.batches {
                let wanted = cursor.end.saturating_sub(batch.first_offset).try_into().unwrap_or(u32::MAX);
                batch.messages = batch.messages.split_front(wanted, usize::MAX);
            }
        } else {
            cursor.end = fetched.end_offset;
        }
        cursor.next = fetched.next_offset;
        self.schedule(queue);
        if self.adopts && self.ends.is_none() {
            (self.queues_known..fetched.queues).for_each(|queue| self.schedule(queue));
        }
        self.queues_known = self.queues_known.max(fetched.queues);
    }

    fn polls_directly(&self) -> bool {
        self.ends.is_none() && self.cursors.len() <= self.slots
    }

    fn schedule(&mut self, queue: u32) {
        let cursor = self.cursors.entry(queue).or_default();
        cursor.has_slot = false;
        if cursor.next < cursor.end || self.polls_directly() {
            self.due.push_back(queue);
        } else if self.ends.is_none() {
            self.quiet.push(queue);
        }
    }

    fn fetch(&self, queue: u32, messages_max: u32, wait_ms: u32) -> Fetch {
        Fetch {
            topic: self.topic.clone(),
            queue,
            offset: self.cursors[&queue].next,
            messages_max,
            bytes_max: self.fetch_bytes,
            wait_ms,
            queues_known: self.queues_known,
            filter: self.filter.clone(),
        }
    }
}
