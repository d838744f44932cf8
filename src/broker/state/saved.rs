//! The applied state, as a checkpoint holds it.

use super::{Half, SETTINGS_SHARD, State, apply::FATES_MAX};
use crate::broker::catalog::{Catalog, SavedCatalog};
use crate::broker::parked::{ParkedSet, SavedBlock};
use crate::broker::queue::{Queue, SavedQueue};
use crate::broker::{Now, streams::Streams};
use crate::model::codec::{Encode, Reader, encoded};
use crate::model::{Fate, QueueId, Timestamp};
use crate::store::index::{KeyRow, OnceRow, ParkedRow, QueueRow, RunId};
use bytes::Bytes;
use std::collections::BTreeMap;

encoded! {
    struct Saved {
        catalog: SavedCatalog,
        queues: Vec<(QueueId, SavedQueue)>,
        parked: Vec<SavedBlock>,
        /// By position, each with its next check.
        halves: Vec<(u64, (Half, Timestamp))>,
        fates: Vec<(u64, Fate)>,
        once_runs: Vec<(RunId, Timestamp)>,
    }
}

/// One shard's part of a checkpoint.
pub struct Sealed {
    pub queues: Vec<QueueRow>,
    pub keys: Vec<KeyRow>,
    pub parked: Vec<ParkedRow>,
    pub once: Vec<OnceRow>,
    pub state: Bytes,
}

/// The rows that a restored state needs from the runs.
#[derive(Default)]
pub struct Wanted {
    /// For [`State::restore_parked`]: the slots that were live.
    pub parked: BTreeMap<RunId, Vec<SavedBlock>>,
    /// For [`State::restore_once`].
    pub once: Vec<RunId>,
    /// For [`State::restore_checks`].
    pub checks: Vec<(u64, Timestamp)>,
}

impl State {
    /// Ends the generation of `run` at `position`.
    pub fn checkpoint(&mut self, run: RunId, position: u64, now: Now) -> Sealed {
        let sealed = self.queues.iter_mut().map(|(id, queue)| (*id, queue.index.seal(run.generation)));
        let mut sealed: Vec<_> = sealed.filter(|(_, entries)| !entries.is_empty()).collect();
        sealed.sort_unstable_by_key(|(id, _)| *id);
        let mut queues = Vec::with_capacity(sealed.iter().map(|(_, entries)| entries.len()).sum());
        sealed
            .into_iter()
            .for_each(|(id, entries)| queues.extend(entries.into_iter().map(|entry| (id, entry))));
        // By the earlier clock, so that a step forgets no key.
        let (parked, once) = (self.parked.seal(run, position), self.once.seal(run, now.wall.min(now.steady)));
        let since =
            Streams::keep_since(self.queues.values().map(|queue| &queue.streams), self.rules.streams_max);
        self.queues.values_mut().for_each(|queue| queue.streams.forget_before(since));

        let half = |(position, half): (&u64, &Half)| {
            Some((*position, (half.clone(), self.parked.get(*position)?.due)))
        };
        let saved = Saved {
            catalog: if self.shard == SETTINGS_SHARD { self.catalog.save() } else { SavedCatalog::default() },
            queues: self.queues.iter().map(|(id, queue)| (*id, queue.save())).collect(),
            parked: self.parked.save(),
            halves: self.halves.iter().filter_map(half).collect(),
            fates: self.fates.iter().copied().collect(),
            once_runs: self.once.runs.clone().into_iter().collect(),
        };
        Sealed { queues, keys: std::mem::take(&mut self.keys), parked, once, state: saved.encoded() }
    }

    /// Takes its own share of the states that any number of shards saved at `position`.
    pub fn restore(&mut self, parts: &[Bytes], position: u64) -> Wanted {
        let (mut wanted, mut fates) = (Wanted::default(), Vec::new());
        self.parked = ParkedSet::new(position);
        for (shard, part) in parts.iter().enumerate() {
            let is_own = parts.len() != self.shards || shard == self.shard;
            if !is_own && shard != SETTINGS_SHARD {
                continue;
            }
            let saved: Saved =
                Reader::sharing(part).read_last().expect("the checkpoint passed its version and checksum");
            if shard == SETTINGS_SHARD {
                self.catalog = Catalog::restore(saved.catalog);
            }
            if !is_own {
                continue;
            }
            for (id, queue) in saved.queues {
                self.queues.extend(self.owns(id).then(|| (id, Queue::restore(queue, self.started_at))));
            }
            for (position, (half, next)) in saved.halves {
                if self.owns(half.queue) {
                    self.halves.insert(position, half);
                    wanted.checks.push((position, next));
                }
            }
            saved
                .parked
                .into_iter()
                .for_each(|block| wanted.parked.entry(block.run).or_default().push(block));
            self.once.runs.extend(saved.once_runs.into_iter().filter(|(_, until)| *until > self.started_at));
            fates.extend(saved.fates);
        }
        fates.sort_unstable_by_key(|(position, _)| *position);
        self.fates.extend(fates.drain(fates.len().saturating_sub(FATES_MAX)..));
        wanted.once.extend(self.once.runs.keys());
        wanted
    }

    /// Takes its own of the `rows` in these `slots` of a run, whose generation starts at `base`.
    pub fn restore_parked(&mut self, run: RunId, base: u64, slots: &[u32], rows: Vec<ParkedRow>) {
        let own =
            slots.iter().copied().zip(rows).filter(|(_, row)| self.owns(row.queue) && self.count_parked(row));
        let own = Vec::from_iter(own);
        self.parked.restore(run, base, own.into_iter());
    }

    /// After [`Self::restore_parked`], whose rows have only each transaction's first check.
    pub fn restore_checks(&mut self, checks: Vec<(u64, Timestamp)>) {
        for (position, next) in checks {
            self.parked.get_mut(position).into_iter().for_each(|parked| parked.due = next);
        }
    }

    pub fn restore_once(&mut self, rows: Vec<OnceRow>) {
        for row in rows {
            if self.owns(row.queue) {
                self.once.recall(row.once, self.started_at);
            }
        }
    }
}

impl Wanted {
    /// The slots that any of a run's `blocks` had, in order.
    pub fn slots(blocks: &[SavedBlock]) -> Vec<u32> {
        let mut slots = Vec::from_iter(blocks.iter().flat_map(SavedBlock::slots));
        slots.sort_unstable();
        slots
    }
}
