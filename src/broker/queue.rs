//! One queue: its offsets, and each group's progress in it.

use super::streams::{Stream, Streams};
use crate::model::codec::encoded;
use crate::model::{GroupId, Timestamp};
use crate::store::index::{Entry, QueueIndex};
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Queue {
    pub index: QueueIndex,
    /// The offset that the next message gets: past what is applied and what is pending.
    next_offset: u64,
    last_stored_at: Timestamp,
    pub streams: Streams,
    groups: BTreeMap<GroupId, Progress>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    applied: Option<u64>,
    /// The newest offset submitted, and how many submitted ones have yet to be applied.
    latest: u64,
    pending: u32,
}

/// How a request may change a group's progress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    /// Only if the group has none.
    First,
    Forward,
    Anywhere,
}

encoded! {
    #[derive(Debug)]
    pub struct SavedQueue {
        index: QueueIndex,
        streams: Vec<Stream>,
        groups: Vec<(GroupId, u64)>,
    }
}

impl Queue {
    /// The offset after the newest message that readers may see.
    pub fn end(&self) -> u64 {
        self.index.end().0
    }

    /// Gives `count` messages their first offset and their store time.
    pub fn assign(&mut self, count: u32, now: Timestamp) -> (u64, Timestamp) {
        self.last_stored_at = self.last_stored_at.max(now);
        self.next_offset += u64::from(count);
        (self.next_offset - u64::from(count), self.last_stored_at)
    }

    /// Returns whether the entry is news, as in a replay, rather than one that [`Self::assign`] foresaw.
    pub fn apply_messages(&mut self, entry: Entry) -> bool {
        self.index.push(entry);
        let news = entry.first_offset == self.next_offset;
        if news {
            self.assign(entry.count, entry.stored_at);
        }
        news
    }

    pub fn progress(&self, group: GroupId) -> Option<u64> {
        self.groups.get(&group)?.applied
    }

    /// Returns whether the group's progress changes, and so must be logged.
    pub fn move_progress(&mut self, group: GroupId, offset: u64, how: Move) -> bool {
        let changes = self.groups.get(&group).is_none_or(|progress| match how {
            Move::First => false,
            Move::Forward => offset > progress.latest,
            Move::Anywhere => offset != progress.latest,
        });
        if changes {
            let progress = self.groups.entry(group).or_default();
            progress.latest = offset;
            progress.pending += 1;
        }
        changes
    }

    pub fn apply_progress(&mut self, group: GroupId, offset: u64) {
        let progress = self.groups.entry(group).or_default();
        progress.applied = Some(offset);
        progress.pending = progress.pending.saturating_sub(1);
        if progress.pending == 0 {
            progress.latest = offset;
        }
    }

    pub fn remove_group(&mut self, group: GroupId) {
        self.groups.remove(&group);
    }

    /// The applied state.
    pub fn save(&self) -> SavedQueue {
        let groups = self.groups.iter().filter_map(|(group, progress)| Some((*group, progress.applied?)));
        SavedQueue {
            index: self.index.clone(),
            streams: self.streams.save(self.end()),
            groups: groups.collect(),
        }
    }

    pub fn restore(saved: SavedQueue) -> Self {
        let (next_offset, last_stored_at) = saved.index.end();
        let mut queue = Self {
            index: saved.index,
            next_offset,
            last_stored_at,
            streams: Streams::restore(saved.streams),
            groups: BTreeMap::new(),
        };
        saved.groups.into_iter().for_each(|(group, offset)| queue.apply_progress(group, offset));
        queue
    }
}
