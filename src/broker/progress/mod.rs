//! One group's progress in one queue: what it has finished, which is logged, and what it has leased, which is not.

mod leases;

pub use leases::{Held, Lapse, Standing};

use crate::model::codec::encoded;
use crate::model::{MemberId, Timestamp};
use crate::store::fact::Head;
use rangemap::{RangeMap, RangeSet};
use std::ops::Range;

/// Invariant: `taken` is `latest.offsets`, the leases and the failures under way.
#[derive(Debug, Default)]
pub struct Progress {
    /// What readers and checkpoints see. `None` until a fact about it is applied.
    applied: Option<Done>,
    /// That and what is pending, which decisions see.
    pub latest: Done,

    taken: RangeSet<u64>,
    leases: RangeMap<u64, Held>,
    /// How many failures await their record.
    failing: u32,
    /// Whether a lease's messages are being read from disk. Others wait, so that leases go out in order.
    pub is_reading: bool,
    /// The offset consumer that the queue is assigned to, or 0.
    pub assignee: MemberId,
    /// Whether it was reset, and no consumer that keeps its own place has read from there since.
    pub is_reset_unheard: bool,
    /// Where the latest pull began. Its consumer has fetched all that is before.
    pub pulled_to: u64,
    /// In an ordered group: nobody may lease until the first, and only the head's holder until the second.
    pub suspended_until: Timestamp,
    pub reserved_until: Timestamp,
    /// Whether the head's holder may still have messages that it leased before the broker started.
    pub is_inherited: bool,
    /// When it is next looked at for leases and waits that have ended.
    pub alarm: Option<Timestamp>,
}

#[derive(Clone, Debug, Default)]
pub struct Done {
    /// Whether the group has a place in the queue. A lock alone gives it none.
    pub is_placed: bool,
    /// Whether its last move was a reset.
    pub was_reset: bool,
    pub offsets: RangeSet<u64>,
    pub resets: u32,
    pub head: Head,
    /// How many messages expired before the group had finished them.
    pub lost: u64,
}

encoded! {
    #[derive(Debug)]
    pub struct SavedProgress {
        is_placed: bool,
        was_reset: bool,
        offsets: Vec<Range<u64>>,
        resets: u32,
        head: Head,
        lost: u64,
    }
}

impl Done {
    /// The offset of the oldest message that is not finished.
    pub fn watermark(&self) -> u64 {
        self.offsets.get(&0).map_or(0, |first| first.end)
    }

    pub fn count(&self) -> u64 {
        self.offsets.iter().map(|range| range.end - range.start).sum()
    }

    pub fn finish(&mut self, offsets: Range<u64>) {
        (self.is_placed, self.was_reset) = (true, false);
        if !offsets.is_empty() {
            self.offsets.insert(offsets);
        }
    }

    /// Counts what lies before `start`, which has expired, as finished. That gives the group no place.
    pub fn pass(&mut self, start: u64) {
        if start > 0 {
            self.offsets.insert(0..start);
        }
    }

    /// The holder stays, because it may still be at work.
    pub fn reset(&mut self, offset: u64, resets: u32) {
        let head = Head { holder: self.head.holder, lease_ms: self.head.lease_ms, ..Head::default() };
        *self = Self { resets, head, lost: self.lost, ..Self::default() };
        self.finish(0..offset);
        self.was_reset = true;
    }
}

impl Progress {
    pub fn applied(&self) -> Option<&Done> {
        self.applied.as_ref()
    }

    pub fn apply(&mut self) -> &mut Done {
        self.applied.get_or_insert_default()
    }

    /// Starts to decide from the applied state.
    pub fn open(&mut self, now: Timestamp) {
        let latest = self.applied.clone().unwrap_or_default();
        let (head, is_inherited) = (&latest.head, latest.head.holder != MemberId(0));
        *self = Self {
            applied: self.applied.take(),
            taken: latest.offsets.clone(),
            is_reset_unheard: latest.was_reset,
            suspended_until: head.due,
            reserved_until: if is_inherited { now.after(head.lease_ms.into()) } else { now },
            is_inherited,
            latest,
            ..Self::default()
        };
    }

    /// Finishes `offsets`. If that is news, returns the whole finished range that they are now part of:
    /// logging that also covers the neighbours that a filter passed over.
    pub fn finish(&mut self, offsets: Range<u64>) -> Option<Range<u64>> {
        self.latest.is_placed = true;
        self.latest.offsets.gaps(&offsets).next().filter(|_| !offsets.is_empty())?;
        self.leases.remove(offsets.clone());
        self.taken.insert(offsets.clone());
        self.latest.finish(offsets.clone());
        self.latest.offsets.get(&offsets.start).cloned()
    }

    /// Decides from now on that what lies before `start` has expired.
    pub fn pass(&mut self, start: u64) {
        if start > 0 {
            self.latest.pass(start);
            self.leases.remove(0..start);
            self.taken.insert(0..start);
        }
    }

    /// Ends every lease, and leaves exactly the messages before `offset` finished.
    pub fn reset(&mut self, offset: u64) {
        let last_lease_ends = self.leases.iter().map(|(_, held)| held.until).max();
        self.latest.reset(offset, self.latest.resets.wrapping_add(1));
        (self.taken, self.leases, self.failing) = (self.latest.offsets.clone(), RangeMap::new(), 0);
        self.suspended_until = Timestamp(0);
        self.reserved_until = self.reserved_until.max(last_lease_ends.unwrap_or_default());
    }

    pub fn save(&self) -> Option<SavedProgress> {
        let Done { is_placed, was_reset, offsets, resets, head, lost } = self.applied.clone()?;
        Some(SavedProgress {
            is_placed,
            was_reset,
            offsets: offsets.into_iter().collect(),
            resets,
            head,
            lost,
        })
    }

    pub fn restore(
        SavedProgress { is_placed, was_reset, offsets, resets, head, lost }: SavedProgress,
    ) -> Self {
        Self {
            applied: Some(Done {
                is_placed,
                was_reset,
                offsets: offsets.into_iter().collect(),
                resets,
                head,
                lost,
            }),
            ..Self::default()
        }
    }
}
