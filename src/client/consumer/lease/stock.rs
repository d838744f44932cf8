//! The messages that a member holds: those that wait for the application, and those that it has taken.

use crate::client::compression::next_run;
use crate::model::{QueueBatch, QueueId, Span};
use foldhash::{HashMap, HashSet};
use std::{collections::VecDeque, time::Instant};

#[derive(Default)]
pub struct Stock {
    /// Each with the time at which it came.
    waiting: VecDeque<(QueueBatch, Instant)>,
    pub waiting_messages: u64,
    pub waiting_bytes: usize,
    pub taken: HashMap<u64, Taken>,
    last_key: u64,
    /// In an ordered group, the queues of what is taken.
    busy: HashSet<QueueId>,
}

pub struct Taken {
    pub span: Span,
    /// The end of the lease that the application asked for, which a renewal must not cut short.
    pub extended_to: Option<Instant>,
    pub leased_at: Instant,
    /// Whether the broker has refused to extend its lease.
    pub lost: bool,
}

impl Stock {
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty() && self.taken.is_empty()
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting.front().map(|&(_, since)| since)
    }

    pub fn add(&mut self, batch: QueueBatch, now: Instant) {
        self.waiting_messages += u64::from(batch.stored.messages.count());
        self.waiting_bytes += batch.stored.messages.bytes().len();
        self.waiting.push_back((batch, now));
    }

    /// Takes the first messages whose queue is free. Returns them with the key to settle them by.
    pub fn take(&mut self, messages_max: u32, ordered: bool) -> Option<(u64, QueueBatch)> {
        let index = self.waiting.iter().position(|(batch, _)| !self.busy.contains(&batch.queue))?;
        let (QueueBatch { queue, resets, stored: rest }, since) = &mut self.waiting[index];
        let leased_at = *since;
        let stored = rest.split_front(next_run(&rest.messages, messages_max), usize::MAX);
        self.waiting_messages -= u64::from(stored.messages.count());
        self.waiting_bytes -= stored.messages.bytes().len();
        let batch = QueueBatch { queue: *queue, resets: *resets, stored };
        let span = batch.span();

        if rest.messages.count() == 0 {
            self.waiting.remove(index);
        }
        if ordered {
            self.busy.insert(span.queue);
        }
        self.last_key += 1;
        self.taken.insert(self.last_key, Taken { span, extended_to: None, leased_at, lost: false });
        Some((self.last_key, batch))
    }

    pub fn mark_lost(&mut self, span: Span) {
        let same_queue = |it: &&mut Taken| (it.span.queue, it.span.resets) == (span.queue, span.resets);
        for taken in self.taken.values_mut().filter(same_queue) {
            taken.lost |= span.offsets().contains(&taken.span.first_offset);
        }
    }

    pub fn release(&mut self, key: u64) -> Option<Span> {
        let span = self.taken.remove(&key)?.span;
        self.busy.remove(&span.queue);
        Some(span)
    }

    /// Removes what waits from one queue, or from all.
    pub fn clear(&mut self, queue: Option<QueueId>) -> Vec<Span> {
        let mut spans = Vec::new();
        self.waiting.retain(|(batch, _)| {
            let removed = queue.is_none_or(|queue| queue == batch.queue);
            if removed {
                self.waiting_messages -= u64::from(batch.stored.messages.count());
                self.waiting_bytes -= batch.stored.messages.bytes().len();
                spans.push(batch.span());
            }
            !removed
        });
        spans
    }
}
