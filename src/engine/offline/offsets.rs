//! Following each queue's offsets, and each group's progress, through a log, to find those that it lacks.

use super::known::Known;
use crate::model::{GroupId, QueueId, Timestamp};
use crate::store::fact::Finished;
use crate::store::index::Entry;
use foldhash::HashMap;
use rangemap::RangeSet;
use std::ops::Range;

/// Offsets that no record has. Theirs lay somewhere in `window`.
#[derive(Clone, Debug)]
pub struct Gap {
    pub offsets: Range<u64>,
    pub window: Range<u64>,
    /// When the messages before them were stored.
    pub stored_at: Timestamp,
}

#[derive(Default)]
pub struct Track {
    pub start: u64,
    pub end: u64,
    /// The position after its last record, and when that was stored.
    pub after: u64,
    stored_at: Timestamp,
    /// The highest end that anything but its own records speaks of.
    claimed: u64,
    /// In order.
    pub gaps: Vec<Gap>,
}

#[derive(Default)]
struct Progress {
    finished: RangeSet<u64>,
    reset_at: u64,
}

pub struct Offsets {
    /// The snapshot's position.
    base: u64,
    pub tracks: HashMap<QueueId, Track>,
    progress: HashMap<(GroupId, QueueId), Progress>,
    /// The positions of records whose offsets an earlier record has too.
    pub repeats: Vec<u64>,
    /// Progress that only the checkpoint has, each with where its record lay.
    pub forgotten: Vec<(Finished, Range<u64>)>,
}

impl Track {
    /// Notes that records before the position `before` had brought it to `end`.
    fn reach(&mut self, end: u64, before: u64) {
        while self.end < end {
            let offsets = self.end..end.min(self.end + u64::from(u32::MAX));
            self.end = offsets.end;
            self.gaps.push(Gap { offsets, window: self.after..before, stored_at: self.stored_at });
        }
    }
}

impl Offsets {
    pub fn new(base: &Known) -> Self {
        let track = |queue| {
            let front = base.state.front(queue);
            (
                queue,
                Track {
                    start: front.offset,
                    end: front.offset,
                    stored_at: front.stored_at,
                    ..Track::default()
                },
            )
        };
        let (tracks, (progress, repeats, forgotten)) =
            (base.queues().map(track).collect(), Default::default());
        let mut offsets = Self { base: base.position, tracks, progress, repeats, forgotten };
        for (group, queue, finished) in base.state.finished() {
            finished.iter().for_each(|range| offsets.note_finished(group, queue, range.clone()));
        }
        offsets
    }

    /// A queue that the snapshot lacks has nothing before it.
    fn track(&mut self, queue: QueueId) -> &mut Track {
        self.tracks.entry(queue).or_insert_with(|| Track { after: self.base, ..Track::default() })
    }

    /// Whether a record from before the snapshot is still in its queue.
    pub fn is_live(&self, queue: QueueId, entry: &Entry) -> bool {
        self.tracks.get(&queue).is_some_and(|track| entry.first_offset >= track.start)
    }

    pub fn note_entry(&mut self, queue: QueueId, entry: &Entry) {
        let track = self.track(queue);
        if entry.first_offset < track.end {
            return self.repeats.push(entry.position);
        }
        track.reach(entry.first_offset, entry.position);
        (track.end, track.after, track.stored_at) = (entry.end_offset(), entry.spot().end(), entry.stored_at);
    }

    /// A queue always begins at a record, so a gap that it begins in becomes two.
    pub fn note_expiry(&mut self, queue: QueueId, start: u64, position: u64) {
        let track = self.track(queue);
        track.reach(start, position);
        track.start = track.start.max(start);
        let at = track.gaps.partition_point(|gap| gap.offsets.end <= start);
        if let Some(gap) = track.gaps.get_mut(at).filter(|gap| gap.offsets.start < start) {
            let expired = Gap { offsets: gap.offsets.start..start, ..gap.clone() };
            gap.offsets.start = start;
            track.gaps.insert(at, expired);
        }
    }

    /// Notes that the queue has at some time reached `end`.
    pub fn claim(&mut self, queue: QueueId, end: u64) {
        let track = self.track(queue);
        track.claimed = track.claimed.max(end);
    }

    pub fn note_finished(&mut self, group: GroupId, queue: QueueId, offsets: Range<u64>) {
        self.claim(queue, offsets.end);
        if !offsets.is_empty() {
            self.progress.entry((group, queue)).or_default().finished.insert(offsets);
        }
    }

    pub fn note_reset(&mut self, group: GroupId, queue: QueueId, offset: u64, position: u64) {
        self.progress.insert((group, queue), Progress { reset_at: position, ..Progress::default() });
        self.note_finished(group, queue, 0..offset);
    }

    /// Notes the progress that the checkpoint has beyond the records before it.
    pub fn compare(&mut self, checkpoint: &Known) {
        for (group, queue, finished) in checkpoint.state.finished() {
            let start = self.track(queue).start;
            let progress = self.progress.entry((group, queue)).or_default();
            let is_forgotten = |range: &&Range<u64>| {
                range.end > start
                    && progress.finished.gaps(&(range.start.max(start)..range.end)).next().is_some()
            };
            let finished =
                Finished { group, queue, offsets: finished.iter().filter(is_forgotten).cloned().collect() };
            if !finished.offsets.is_empty() {
                self.forgotten.push((finished, progress.reset_at.max(self.base)..checkpoint.position));
            }
        }
    }

    /// Adds the gaps at the queues' ends, where `may_be_lost` says that damage follows a queue's last record.
    pub fn finish(&mut self, may_be_lost: impl Fn(QueueId, u64) -> bool) {
        for (queue, track) in &mut self.tracks {
            if may_be_lost(*queue, track.after) {
                track.reach(track.claimed, u64::MAX);
            }
        }
    }
}
