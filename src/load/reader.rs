//! The role that reads a backlog, and starts each queue over when it reaches the end.

use super::lane::{Role, Timing};
use super::{Error, Result, Verdict, admin::Queue, selection::Selection, tally::Tally};
use crate::model::{Filter, limits::FETCH_BYTES_MAX};
use crate::wire::{Reply, Request};
use std::collections::VecDeque;

pub struct Cursor<'a> {
    queue: &'a Queue,
    offset: u64,
}

pub struct Reader<'a> {
    /// With a selection, what became of its messages.
    pub verdict: Verdict,
    batch: u32,
    selection: Option<Selection>,
    filter: Filter,
    /// The queues that have no fetch in flight. Only its reply tells where a queue's next fetch starts.
    idle: VecDeque<Cursor<'a>>,
}

impl<'a> Reader<'a> {
    /// Reads `queues`, none of them empty, `batch` messages at a time: all, or only a `selection`.
    pub fn new(batch: u32, selection: Option<Selection>, queues: impl Iterator<Item = &'a Queue>) -> Self {
        let filter = selection.map(Selection::filter).unwrap_or_default();
        Self {
            verdict: Verdict::default(),
            batch,
            selection,
            filter,
            idle: queues.map(|queue| Cursor { queue, offset: queue.range.start }).collect(),
        }
    }
}

impl<'a> Role for Reader<'a> {
    /// Where the fetch starts, and how many messages it asks for.
    type Ticket = (Cursor<'a>, u32);

    fn is_ready(&self) -> bool {
        !self.idle.is_empty()
    }

    fn request(&mut self, _since: u64, _now: u64) -> (Request, u32, Self::Ticket) {
        let cursor = self.idle.pop_front().expect("the role is ready");
        let wanted = (cursor.queue.range.end - cursor.offset).min(self.batch.into()) as u32;
        (
            cursor.queue.fetch(cursor.offset, wanted, FETCH_BYTES_MAX, 0, self.filter.clone()),
            wanted,
            (cursor, wanted),
        )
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
        let mut scanned = received.into();
        if let Some(selection) = self.selection {
            selection.check(cursor.offset..fetched.next_offset, &fetched.batches, &mut self.verdict);
            scanned = fetched.next_offset.saturating_sub(cursor.offset);
        }
        tally.received.record(at.window, at.now, at.nanos, scanned);
        let range = cursor.queue.range;
        let offset = if fetched.next_offset < range.end { fetched.next_offset } else { range.start };
        self.idle.push_back(Cursor { offset, ..cursor });
        Ok(wanted.saturating_sub(received))
    }
}
