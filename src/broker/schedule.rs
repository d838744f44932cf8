//! The writer's scan of what is parked. It holds 16 bytes for each record, and only says which are due.

use super::Now;
use crate::hashing::HashSet;
use crate::model::Timestamp;
use crate::store::fact::Wait;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// How far from its back a FIFO takes a mark. Shards' marks arrive a little out of order.
const OVERTAKEN_MAX: usize = 1024;
/// Unwanted marks are taken out together, once they are this many and an eighth of all.
const UNWANTED_MIN: usize = 4096;
const WALL_LANE: usize = 0;
const SHARD_BITS: u32 = 16;

/// When to look at a parked record again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// By the wall clock for [`Wait::AT`], and else by the steady one.
    pub due: Timestamp,
    pub position: u64,
    pub wait: Wait,
}

#[derive(Debug)]
pub struct Schedule {
    /// For timers set to an instant, for other waits, and then one for each delay level that has been used.
    lanes: Vec<Lane>,
    /// The positions of marks that are no longer wanted, and have yet to be taken out.
    unwanted: HashSet<u64>,
}

/// A level's wait is fixed, so its marks come in order: it is a FIFO, and only its head is ever looked at.
#[derive(Debug, Default)]
struct Lane {
    in_order: VecDeque<Slot>,
    scattered: BinaryHeap<Reverse<Slot>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    due_and_shard: u64,
    position: u64,
}

impl Slot {
    fn due(self) -> Timestamp {
        Timestamp(self.due_and_shard >> SHARD_BITS)
    }
}

impl Lane {
    fn push(&mut self, slot: Slot) {
        let queue = &mut self.in_order;
        if queue.back().is_none_or(|last| *last < slot) {
            queue.push_back(slot);
        } else if queue.len() <= OVERTAKEN_MAX || queue[queue.len() - OVERTAKEN_MAX] < slot {
            queue.insert(queue.partition_point(|other| *other < slot), slot);
        } else {
            self.scattered.push(Reverse(slot));
        }
    }

    fn head(&self) -> Option<Slot> {
        self.in_order.front().into_iter().chain(self.scattered.peek().map(|slot| &slot.0)).min().copied()
    }

    fn pop(&mut self, head: Slot) {
        if self.in_order.pop_front_if(|first| *first == head).is_none() {
            self.scattered.pop();
        }
    }
}

impl Default for Schedule {
    fn default() -> Self {
        Self { lanes: vec![Lane::default(), Lane::default()], unwanted: HashSet::default() }
    }
}

impl Schedule {
    pub fn add(&mut self, shard: usize, Mark { due, position, wait }: Mark) {
        let lane = if wait == Wait::AT { WALL_LANE } else { wait.level_index().map_or(1, |level| 2 + level) };
        self.lanes.resize_with(self.lanes.len().max(lane + 1), Lane::default);
        self.lanes[lane].push(Slot { due_and_shard: due.0 << SHARD_BITS | shard as u64, position });
    }

    pub fn remove(&mut self, position: u64) {
        self.unwanted.insert(position);
        if self.unwanted.len() > UNWANTED_MIN + self.slots() / 8 {
            let unwanted = std::mem::take(&mut self.unwanted);
            for lane in &mut self.lanes {
                lane.in_order.retain(|slot| !unwanted.contains(&slot.position));
                lane.scattered.retain(|slot| !unwanted.contains(&slot.0.position));
            }
        }
    }

    /// About how many marks it has.
    pub fn count(&self) -> usize {
        self.slots().saturating_sub(self.unwanted.len())
    }

    fn slots(&self) -> usize {
        self.lanes.iter().map(|lane| lane.in_order.len() + lane.scattered.len()).sum()
    }

    /// The next mark that is due, as its shard and position. Those of one shard come in order.
    pub fn pop_due(&mut self, now: Now) -> Option<(usize, u64)> {
        loop {
            let due = self.lanes.iter().enumerate().filter_map(|(number, lane)| {
                let (head, now) = (lane.head()?, if number == WALL_LANE { now.wall } else { now.steady });
                Some((Reverse(now.0.checked_sub(head.due().0)?), head, number))
            });
            let (_, slot, lane) = due.min()?;
            self.lanes[lane].pop(slot);
            if self.unwanted.is_empty() || !self.unwanted.remove(&slot.position) {
                return Some((slot.due_and_shard as u16 as usize, slot.position));
            }
        }
    }

    /// When the next mark is due by the steady clock, and when by the wall clock.
    pub fn next_due(&self) -> (Option<Timestamp>, Option<Timestamp>) {
        let steady = self.lanes[WALL_LANE + 1..].iter().filter_map(Lane::head).min();
        (steady.map(Slot::due), self.lanes[WALL_LANE].head().map(Slot::due))
    }

    /// Frees the room that a burst has left.
    pub fn shrink(&mut self) {
        for Lane { in_order, scattered } in &mut self.lanes {
            in_order.shrink_to(4 * in_order.len().max(UNWANTED_MIN));
            scattered.shrink_to(4 * scattered.len().max(UNWANTED_MIN));
        }
    }
}
