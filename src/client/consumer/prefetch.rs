//! Which queue to fetch from next, so that all are served in turn within a bound on memory. No I/O.
//!
//! A fetch that may bring messages takes one of a fixed number of slots until its reply is taken up. If
//! there are slots for all, every queue is long-polled directly. If not, a queue with nothing new is only
//! watched, by a fetch of no messages, which needs no slot; it gets in line for one when that returns.

use crate::model::Fetched;
use crate::wire::{Fetch, TopicRef};
use std::{collections::VecDeque, time::Duration};

const FETCH_BYTES: usize = 1 << 20;
const WAIT_MAX: Duration = Duration::from_secs(10);

pub struct Prefetch {
    topic: TopicRef,
    cursors: Vec<Cursor>,
    /// Whether to stop at the ends that were known at the start.
    bounded: bool,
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
    /// Reads each queue from its offset in `starts`, and no further than `ends` if those are given.
    pub fn new(
        topic: TopicRef,
        starts: &[u64],
        ends: Option<&[u64]>,
        bytes: usize,
        deadline: Duration,
    ) -> Self {
        let end = |queue| ends.and_then(|ends| ends.get(queue).copied()).unwrap_or(0);
        let cursor = |(queue, &next)| Cursor { next, end: end(queue), has_slot: false };
        let fetch_bytes = bytes.clamp(1, FETCH_BYTES);
        let mut prefetch = Self {
            topic,
            cursors: starts.iter().enumerate().map(cursor).collect(),
            bounded: ends.is_some(),
            due: VecDeque::new(),
            quiet: Vec::new(),
            slots: (bytes / fetch_bytes).max(1),
            slots_taken: 0,
            fetch_bytes: fetch_bytes as u32,
            wait_ms: WAIT_MAX.min(deadline / 2).as_millis() as u32,
        };
        prefetch.restart();
        prefetch
    }

    /// Forgets the fetches that are out, whose replies the caller will not pass on.
    pub fn restart(&mut self) {
        (self.due, self.quiet, self.slots_taken) = Default::default();
        (0..self.cursors.len() as u32).for_each(|queue| self.schedule(queue));
    }

    pub fn is_finished(&self) -> bool {
        self.bounded && self.due.is_empty() && self.slots_taken == 0
    }

    pub fn next_fetch(&mut self) -> Option<Fetch> {
        if let Some(queue) = self.quiet.pop() {
            return Some(self.fetch(queue, 0, self.wait_ms));
        }
        let queue = self.due.pop_front_if(|_| self.slots_taken < self.slots)?;
        let cursor = &mut self.cursors[queue as usize];
        cursor.has_slot = true;
        self.slots_taken += 1;
        let messages_max = if self.bounded { cursor.end - cursor.next } else { u64::MAX };
        let wait_ms = if self.polls_directly() { self.wait_ms } else { 0 };
        Some(self.fetch(queue, messages_max.try_into().unwrap_or(u32::MAX), wait_ms))
    }

    pub fn on_fetched(&mut self, queue: u32, fetched: &Fetched) {
        let cursor = &mut self.cursors[queue as usize];
        self.slots_taken -= usize::from(cursor.has_slot);
        cursor.next = fetched.next_offset;
        cursor.end = if self.bounded { cursor.end.min(fetched.end_offset) } else { fetched.end_offset };
        self.schedule(queue);
        let known = self.cursors.len() as u32;
        if !self.bounded && fetched.queues > known {
            self.cursors.resize_with(fetched.queues as usize, Cursor::default);
            (known..fetched.queues).for_each(|queue| self.schedule(queue));
        }
    }

    fn polls_directly(&self) -> bool {
        !self.bounded && self.cursors.len() <= self.slots
    }

    fn schedule(&mut self, queue: u32) {
        let cursor = &mut self.cursors[queue as usize];
        cursor.has_slot = false;
        if cursor.next < cursor.end || self.polls_directly() {
            self.due.push_back(queue);
        } else if !self.bounded {
            self.quiet.push(queue);
        }
    }

    fn fetch(&self, queue: u32, messages_max: u32, wait_ms: u32) -> Fetch {
        let (topic, offset) = (self.topic.clone(), self.cursors[queue as usize].next);
        Fetch {
            topic,
            queue,
            offset,
            messages_max,
            bytes_max: self.fetch_bytes,
            wait_ms,
            queues_known: self.cursors.len() as u32,
            filter: Default::default(),
        }
    }
}
