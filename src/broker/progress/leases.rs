//! Which messages of a queue are leased, and which may be.

use super::Progress;
use crate::model::limits::QUEUE_RANGES_MAX;
use crate::model::{MemberId, Timestamp};
use std::ops::Range;

/// A lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Held {
    pub member: MemberId,
    /// Of the request that took it.
    pub serial: u64,
    pub until: Timestamp,
    pub lapse: Lapse,
}

/// What it means when a lease runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lapse {
    /// Its member may have crashed, over any message that it held.
    Shared,
    /// Its member has nothing else, so it is this one message's fault.
    Alone,
    /// It is how its consumer fails a message, which has then had its wait.
    Failure,
    /// It is how its consumer puts a message off, uncharged.
    Return,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Available,
    Taken,
    Finished,
}

impl Progress {
    /// The oldest offsets before `end` that `member` may lease.
    pub fn available(
        &self,
        end: u64,
        member: MemberId,
        is_ordered: bool,
        now: Timestamp,
    ) -> Option<Range<u64>> {
        if self.is_reading || (is_ordered && !self.is_open_to(member, now)) {
            return None;
        }
        self.untaken(0..end).next().filter(|gap| gap.end < end || !self.is_crowded())
    }

    fn is_open_to(&self, member: MemberId, now: Timestamp) -> bool {
        let is_reserved = now < self.reserved_until && self.latest.head.holder != member;
        self.is_idle() && now >= self.suspended_until && !is_reserved
    }

    pub fn is_idle(&self) -> bool {
        self.leases.is_empty() && self.failing == 0
    }

    pub fn is_crowded(&self) -> bool {
        self.latest.offsets.len() + self.leases.len() >= QUEUE_RANGES_MAX
    }

    /// The parts of `offsets` that are neither leased nor finished.
    pub fn untaken(&self, offsets: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let mut rest = offsets;
        std::iter::from_fn(move || {
            let gap = self.taken.gaps(&rest).next().filter(|gap| !gap.is_empty())?;
            rest.start = gap.end;
            Some(gap)
        })
    }

    /// The parts of `offsets` that `member` has leased.
    pub fn held_by(&self, member: MemberId, offsets: Range<u64>) -> Vec<(Range<u64>, Held)> {
        let own = self.leases.overlapping(&offsets).filter(|(_, held)| held.member == member);
        own.map(|(range, held)| (range.start.max(offsets.start)..range.end.min(offsets.end), *held)).collect()
    }

    pub fn leases_where(&self, wanted: impl Fn(&Held) -> bool) -> Vec<(Range<u64>, Held)> {
        self.leases
            .iter()
            .filter(|(_, held)| wanted(held))
            .map(|(range, held)| (range.clone(), *held))
            .collect()
    }

    pub fn leased_count(&self) -> u64 {
        self.leases.iter().map(|(range, _)| range.end - range.start).sum()
    }

    pub fn standing(&self, offset: u64) -> Standing {
        match self.applied() {
            Some(applied) if applied.offsets.contains(&offset) => Standing::Finished,
            _ if self.taken.contains(&offset) => Standing::Taken,
            _ => Standing::Available,
        }
    }

    /// `offsets` must be untaken, or already the member's.
    pub fn hold(&mut self, offsets: Range<u64>, held: Held) {
        self.taken.insert(offsets.clone());
        self.leases.insert(offsets, held);
    }

    /// Makes what is not finished of `offsets` available again.
    pub fn give_back(&mut self, offsets: Range<u64>) {
        self.leases.remove(offsets.clone());
        self.latest.offsets.gaps(&offsets).for_each(|gap| self.taken.remove(gap));
    }

    /// Keeps `offsets` from everybody until [`Self::end_failure`].
    pub fn begin_failure(&mut self, offsets: Range<u64>) {
        self.leases.remove(offsets.clone());
        self.taken.insert(offsets);
        self.failing += 1;
    }

    pub fn end_failure(&mut self, offsets: Range<u64>) {
        self.failing -= 1;
        self.give_back(offsets);
    }

    /// The next time after `now` at which a lease or a wait ends.
    pub fn next_deadline(&self, now: Timestamp) -> Option<Timestamp> {
        let ends = self.leases.iter().map(|(_, held)| held.until);
        ends.chain([self.suspended_until, self.reserved_until]).filter(|end| *end > now).min()
    }
}
