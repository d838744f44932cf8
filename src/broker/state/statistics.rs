//! What only operators ask about.

use super::State;
use crate::model::{GroupId, QueueId, Timestamp};
use rangemap::RangeSet;

impl State {
    /// This shard's queues that have messages.
    pub fn filled_queues(&self) -> Vec<QueueId> {
        self.queues.iter().filter(|(_, queue)| !queue.index.is_empty()).map(|(id, _)| *id).collect()
    }

    /// How many of the queue's messages the group has finished, or its members hold.
    pub fn handed_out(&self, group: GroupId, queue: QueueId) -> u64 {
        let (backlog, progress) = (self.backlog(group, queue), self.progress(group, queue));
        let pulled_to = progress.filter(|it| !it.is_reset_unheard).map_or(0, |it| it.pulled_to);
        (backlog.end - backlog.unfinished + backlog.leased).max(pulled_to).min(backlog.end)
    }

    /// The offsets that each group has finished, in each queue where it has a place.
    pub fn finished(&self) -> impl Iterator<Item = (GroupId, QueueId, &RangeSet<u64>)> {
        self.queues.iter().flat_map(|(id, queue)| {
            queue.groups.iter().filter_map(|(group, progress)| {
                Some((*group, *id, &progress.applied().filter(|done| done.is_placed)?.offsets))
            })
        })
    }

    /// How many parked records are due, and wait to be released.
    pub fn due_records(&self) -> u64 {
        self.due.len() as u64
    }

    /// How long the parked record that is next in line has been due.
    pub fn overdue_ms(&self, now: Timestamp) -> u64 {
        let next = self.due.iter().find_map(|position| self.parked.get(*position));
        next.map_or(0, |parked| now.0.saturating_sub(parked.due.0))
    }
}
