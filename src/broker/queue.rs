//! One queue: its offsets, its producers' streams, and each group's progress in it.

use super::progress::{Progress, SavedProgress};
use super::streams::{Stream, Streams};
use crate::model::codec::encoded;
use crate::model::{GroupId, Timestamp};
use crate::store::{
    fact::Front,
    index::{QueueIndex, SavedIndex},
};
use std::collections::BTreeMap;

#[derive(Debug, Default)]
pub struct Queue {
    pub index: QueueIndex,
    /// The offset that the next message gets: past what is applied and what is pending.
    next_offset: u64,
    last_stored_at: Timestamp,
    /// Where it begins once the expiries that are pending have been applied.
    pub next_start: u64,
    /// When it is next looked at for messages that are past their age, if it has any.
    pub review_at: Option<Timestamp>,
    /// How many messages expired while they were parked, or before every group had finished them.
    pub lost: u64,
    pub streams: Streams,
    /// How many parked messages are bound for it.
    pub parked: u64,
    pub groups: BTreeMap<GroupId, Box<Progress>>,
}

encoded! {
    #[derive(Debug)]
    pub struct SavedQueue {
        pub front: Front,
        pub end: u64,
        lost: u64,
        streams: Vec<Stream>,
        groups: Vec<(GroupId, SavedProgress)>,
    }
}

impl Queue {
    /// The offset after the newest message that readers may see.
    pub fn end(&self) -> u64 {
        self.index.end().0
    }

    /// The offset of the oldest message that readers may see.
    pub fn start(&self) -> u64 {
        self.index.front().offset
    }

    /// Gives `count` messages their first offset and their store time.
    #[inline]
    pub fn assign(&mut self, count: u32, now: Timestamp) -> (u64, Timestamp) {
        self.last_stored_at = self.last_stored_at.max(now);
        self.next_offset += u64::from(count);
        (self.next_offset - u64::from(count), self.last_stored_at)
    }

    /// Starts to decide from the applied state.
    pub fn open(&mut self) {
        (self.next_offset, self.last_stored_at) = self.index.end();
        self.next_start = self.start();
    }

    /// The applied state.
    pub fn save(&self) -> SavedQueue {
        let groups = self.groups.iter().filter_map(|(group, progress)| Some((*group, progress.save()?)));
        SavedQueue {
            front: self.index.front(),
            end: self.end(),
            lost: self.lost,
            streams: self.streams.save(self.end()),
            groups: groups.collect(),
        }
    }

    pub fn restore(
        SavedQueue { front, lost, streams, groups, .. }: SavedQueue,
        index: SavedIndex,
        now: Timestamp,
    ) -> Self {
        let groups =
            groups.into_iter().map(|(group, saved)| (group, Progress::restore(saved).into())).collect();
        Self {
            index: QueueIndex::restore(front, index),
            lost,
            streams: Streams::restore(streams, now),
            groups,
            ..Self::default()
        }
    }
}
