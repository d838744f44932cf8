//! The role that reads a backlog, and starts each queue over when it reaches the end.

use super::lane::{Role, Timing};
use super::{Error, Result, admin::Queue, tally::Tally};
use crate::model::limits::FETCH_BYTES_MAX;
use crate::wire::{Reply, Request};
use std::collections::VecDeque;

pub struct Cursor<'a> {
    queue: &'a Queue,
    offset: u64,
}

pub struct Reader<'a> {
    batch: u32,
    /// The queues that have no fetch in flight. Only its reply tells where a queue's next fetch starts.
    idle: VecDeque<Cursor<'a>>,
}

impl<'a> Reader<'a> {
    /// Reads `queues`, none of them empty, `batch` messages at a time.
    pub fn new(batch: u32, queues: impl Iterator<Item = &'a Queue>) -> Self {
        Self { batch, idle: queues.map(|queue| Cursor { queue, offset: queue.range.start }).collect() }
    }
}

impl<'a> Role for Reader<'a> {
    /// Where the fetch starts, and how many messages it asks for.
    type Ticket = (Cursor<'a>, u32);

    fn is_ready(&self) -> bool {
        !self.idle.is_empty()
    }

    fn request(&mut self, _since: u64) -> (Request, u32, Self::Ticket) {
        let cursor = self.idle.pop_front().expect("the role is ready");
        let wanted = (cursor.queue.range.end - cursor.offset).min(self.batch.into()) as u32;
        (cursor.queue.fetch(cursor.offset, wanted, FETCH_BYTES_MAX, 0), wanted, (cursor, wanted))
    }

    fn settle(
        &mut self,
        (cursor, wanted): Self::Ticket,
        reply: Reply,
        at: Timing,
        tally: &mut Tally,
    ) -> Result<u32> {
        let Reply::Fetched(fetched) = reply else { return Err(Error::unexpected(reply)) };
        let received: u32 = fetched.batches.iter().map(|batch| batch.messages.count()).sum();
        tally.received.record(at.window, at.now, at.nanos, received.into());
        let range = cursor.queue.range;
        let offset = if fetched.next_offset < range.end { fetched.next_offset } else { range.start };
        self.idle.push_back(Cursor { offset, ..cursor });
        Ok(wanted.saturating_sub(received))
    }
}
