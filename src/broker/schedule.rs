//! The writer's scan of what is parked. It holds 16 bytes for each record, and only says which are due.

use super::Now;
use crate::model::Timestamp;
use crate::store::fact::Wait;
use foldhash::HashSet;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// How far from its back a level takes a mark. Shards' marks arrive a little out of order.
const OVERTAKEN_MAX: usize = 4096;
const SHARD_BITS: u32 = 16;

/// When to look at a parked record again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// By the wall clock for [`Wait::AT`], and else by the steady one.
    pub due: Timestamp,
    pub position: u64,
    pub wait: Wait,
}

#[derive(Debug, Default)]
pub struct Schedule {
    /// A level's wait is fixed, so it is a FIFO and only its head is ever looked at.
    levels: Vec<VecDeque<Slot>>,
    /// All else that follows the steady clock.
    waits: BinaryHeap<Reverse<Slot>>,
    timers: BinaryHeap<Reverse<Slot>>,
    /// The positions of marks that are no longer wanted, and have yet to be taken out.
    unwanted: HashSet<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    due_and_shard: u64,
    position: u64,
}

#[derive(Clone, Copy)]
enum Lane {
    Level(usize),
    Waits,
    Timers,
}

impl Slot {
    fn due(self) -> u64 {
        self.due_and_shard >> SHARD_BITS
    }
}

impl Schedule {
    pub fn add(&mut self, shard: usize, Mark { due, position, wait }: Mark) {
        let slot = Slot { due_and_shard: due.0 << SHARD_BITS | shard as u64, position };
        if let Some(level) = wait.level_index() {
            self.levels.resize_with(self.levels.len().max(level + 1), VecDeque::new);
            let level = &mut self.levels[level];
            let is_last = level.back().is_none_or(|last| *last < slot);
            let at = if is_last { level.len() } else { level.partition_point(|other| *other < slot) };
            if level.len() - at <= OVERTAKEN_MAX {
                return level.insert(at, slot);
            }
        }
        if wait == Wait::AT { &mut self.timers } else { &mut self.waits }.push(Reverse(slot));
    }

    pub fn remove(&mut self, position: u64) {
        self.unwanted.insert(position);
        if self.unwanted.len() > OVERTAKEN_MAX + self.slots() / 8 {
            let unwanted = std::mem::take(&mut self.unwanted);
            self.levels.iter_mut().for_each(|level| level.retain(|slot| !unwanted.contains(&slot.position)));
            for heap in [&mut self.waits, &mut self.timers] {
                heap.retain(|slot| !unwanted.contains(&slot.0.position));
            }
        }
    }

    /// About how many marks it has.
    pub fn count(&self) -> usize {
        self.slots().saturating_sub(self.unwanted.len())
    }

    fn slots(&self) -> usize {
        self.levels.iter().map(VecDeque::len).sum::<usize>() + self.waits.len() + self.timers.len()
    }

    /// The next mark that is due, as its shard and position. Those of one shard and wait come in order.
    pub fn pop_due(&mut self, now: Now) -> Option<(usize, u64)> {
        loop {
            let (_, slot, lane) = self.next(now).filter(|(left_ms, ..)| *left_ms <= 0)?;
            match lane {
                Lane::Level(level) => _ = self.levels[level].pop_front(),
                Lane::Waits => _ = self.waits.pop(),
                Lane::Timers => _ = self.timers.pop(),
            }
            if self.unwanted.is_empty() || !self.unwanted.remove(&slot.position) {
                return Some((slot.due_and_shard as u16 as usize, slot.position));
            }
        }
    }

    /// When the next mark is due by the steady clock, and when by the wall clock.
    pub fn next_due(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        let steady =
            self.levels.iter().filter_map(VecDeque::front).chain(self.waits.peek().map(|slot| &slot.0)).min();
        (steady.map(|slot| Timestamp(slot.due())), self.timers.peek().map(|slot| Timestamp(slot.0.due())))
    }

    /// Frees the room that a burst has left.
    pub fn shrink(&mut self) {
        self.levels.iter_mut().for_each(|level| level.shrink_to(4 * level.len()));
        [&mut self.waits, &mut self.timers].into_iter().for_each(|heap| heap.shrink_to(4 * heap.len()));
    }

    fn next(&self, now: Now) -> Option<(i64, Slot, Lane)> {
        let levels =
            self.levels.iter().enumerate().filter_map(|(at, level)| Some((*level.front()?, Lane::Level(at))));
        let steady =
            levels.chain(self.waits.peek().map(|slot| (slot.0, Lane::Waits))).map(|head| (head, now.steady));
        let heads = steady.chain(self.timers.peek().map(|slot| ((slot.0, Lane::Timers), now.wall)));
        let heads = heads.map(|((slot, lane), now)| (slot.due() as i64 - now.0 as i64, slot, lane));
        heads.min_by_key(|(left_ms, slot, _)| (*left_ms, *slot))
    }
}
