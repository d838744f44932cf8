//! The applied state, as a checkpoint and a snapshot hold it.

use super::{Half, SETTINGS_SHARD, State, apply::FATES_MAX};
use crate::broker::catalog::{Catalog, SavedCatalog};
use crate::broker::parked::{BlockIndex, Cells, ParkedSet, SavedBlock};
use crate::broker::queue::{Queue, SavedQueue};
use crate::broker::{Now, streams::Streams};
use crate::hashing::HashMap;
use crate::model::codec::{Decode, Encode, Malformed, Reader, encoded};
use crate::model::{Fate, QueueId, Timestamp};
use crate::store::checkpoint::Part;
use crate::store::fact::Fact;
use crate::store::index::{Entry, OnceRow, ParkedRow, RunId, Runs, SavedIndex};
use crate::store::record::Spot;
use bytes::Bytes;
use std::collections::{BTreeMap, BTreeSet};

encoded! {
    /// A snapshot holds this, so it is part of the log's format.
    #[derive(Default)]
    struct Stated {
        catalog: SavedCatalog,
        queues: Vec<(QueueId, SavedQueue)>,
        parked: Vec<SavedBlock>,
        /// By position, each with its next check.
        halves: Vec<(u64, (Half, Timestamp))>,
        fates: Vec<(u64, Fate)>,
    }

    /// Its first lists are in the order of those in [`Stated`].
    #[derive(Default)]
    struct Indexed {
        queues: Vec<SavedIndex>,
        parked: Vec<BlockIndex>,
        once_runs: Vec<(RunId, Timestamp)>,
    }
}

fn try_decode<T: Decode + Default>(bytes: &Bytes) -> Result<T, Malformed> {
    if bytes.is_empty() { Ok(T::default()) } else { Reader::sharing(bytes).read_last() }
}

fn decode<T: Decode + Default>(bytes: &Bytes) -> T {
    try_decode(bytes).expect("a part is made here, or has been checked")
}

/// Whether a part that came from a disk can be restored.
pub fn is_readable(part: &Part) -> bool {
    let is_sound = |stated: Stated| stated.parked.iter().all(|block| block.cells().is_some());
    try_decode(&part.state).is_ok_and(is_sound) && try_decode::<Indexed>(&part.index).is_ok()
}

/// The rows that a restored state needs from the runs.
#[derive(Default)]
pub struct Wanted {
    /// For [`State::restore_parked`].
    pub parked: BTreeMap<RunId, Cells>,
    /// For [`State::restore_once`].
    pub once: Vec<RunId>,
}

/// What a restored state has yet to be told of, from the runs or from the records before a snapshot.
#[derive(Debug, Default)]
pub(super) struct Reindexing {
    /// By where their generation started.
    parked: BTreeMap<u64, Cells>,
    /// Each transaction's next check. Its record has only the first.
    checks: Vec<(u64, Timestamp)>,
}

/// Which records before a checkpoint are live. The rest never are again.
#[derive(Default)]
pub struct Holdings {
    /// Where each queue begins. Those that are absent have been deleted.
    pub starts: HashMap<QueueId, u64>,
    /// With what they take in the log.
    pub parked: BTreeMap<RunId, (Cells, u64)>,
    /// The runs that have an idempotency key that still holds.
    pub once: BTreeSet<RunId>,
}

impl Holdings {
    pub fn of(parts: &[Part], now: Timestamp) -> Self {
        let mut holdings = Self::default();
        for part in parts {
            let (stated, indexed): (Stated, Indexed) = (decode(&part.state), decode(&part.index));
            holdings.starts.extend(stated.queues.iter().map(|(id, queue)| (*id, queue.front.offset)));
            for (block, BlockIndex { run, bytes }) in stated.parked.iter().zip(indexed.parked) {
                let (cells, sum) = holdings.parked.entry(run).or_default();
                cells.add(block);
                *sum += bytes;
            }
            let holding = indexed.once_runs.into_iter().filter(|(_, until)| *until > now);
            holdings.once.extend(holding.map(|(run, _)| run));
        }
        holdings
    }
}

impl State {
    /// Ends the generation of `run` at `position`.
    pub fn checkpoint(&mut self, run: RunId, position: u64, now: Now) -> (Runs, Part) {
        let sealed = self.queues.iter_mut().map(|(id, queue)| (*id, queue.index.seal(run.generation)));
        let mut sealed: Vec<_> = sealed.filter(|(_, entries)| !entries.is_empty()).collect();
        sealed.sort_unstable_by_key(|(id, _)| *id);
        let mut queues = Vec::with_capacity(sealed.iter().map(|(_, entries)| entries.len()).sum());
        sealed
            .into_iter()
            .for_each(|(id, entries)| queues.extend(entries.into_iter().map(|entry| (id, entry))));
        let (parked, once) = (self.parked.seal(run, position), self.once.seal(run, now.earlier()));
        let since =
            Streams::keep_since(self.queues.values().map(|queue| &queue.streams), self.rules.streams_max);
        self.queues.values_mut().for_each(|queue| queue.streams.forget_before(since));

        let half = |(position, half): (&u64, &Half)| {
            Some((*position, (half.clone(), self.parked.get(*position)?.due)))
        };
        let (blocks, block_indexes) = self.parked.save();
        let state = Stated {
            catalog: if self.shard == SETTINGS_SHARD { self.catalog.save() } else { SavedCatalog::default() },
            queues: self.queues.iter().map(|(id, queue)| (*id, queue.save())).collect(),
            parked: blocks,
            halves: self.halves.iter().filter_map(half).collect(),
            fates: self.fates.iter().copied().collect(),
        }
        .encoded();
        let index = Indexed {
            queues: self.queues.values().map(|queue| queue.index.saved().clone()).collect(),
            parked: block_indexes,
            once_runs: self.once.runs.clone().into_iter().collect(),
        }
        .encoded();
        let runs = Runs { queues, keys: std::mem::take(&mut self.keys), parked, once };
        (runs, Part { state, index, held_bytes: self.held_bytes })
    }

    /// Takes its own share of the states that any number of shards saved. The log is indexed up to `indexed_to`:
    /// where they were saved, or for a snapshot its start. Until [`Self::end_restore`], a record that is applied
    /// is one from before they were saved, and is only indexed.
    pub fn restore(&mut self, parts: &[Part], indexed_to: u64) -> Wanted {
        let (mut wanted, mut reindexing, mut fates) = (Wanted::default(), Reindexing::default(), Vec::new());
        self.parked = ParkedSet::new(indexed_to);
        for (shard, part) in parts.iter().enumerate() {
            let is_own = parts.len() != self.shards || shard == self.shard;
            if !is_own && shard != SETTINGS_SHARD {
                continue;
            }
            let stated: Stated = decode(&part.state);
            if shard == SETTINGS_SHARD {
                self.catalog = Catalog::restore(stated.catalog);
            }
            if !is_own {
                continue;
            }
            let indexed: Indexed = decode(&part.index);
            let (mut indexes, mut block_indexes) = (indexed.queues.into_iter(), indexed.parked.into_iter());
            for (id, queue) in stated.queues {
                let index = indexes.next().unwrap_or_default();
                if self.owns(id) {
                    self.hold(id.topic, index.bytes);
                    self.queues.insert(id, Queue::restore(queue, index, self.started_at));
                }
            }
            for (position, (half, next)) in stated.halves {
                if self.owns(half.queue) {
                    self.halves.insert(position, half);
                    reindexing.checks.push((position, next));
                }
            }
            for block in &stated.parked {
                match block_indexes.next() {
                    Some(index) => wanted.parked.entry(index.run).or_default().add(block),
                    None => reindexing.parked.entry(block.base).or_default().add(block),
                }
            }
            self.once
                .runs
                .extend(indexed.once_runs.into_iter().filter(|(_, until)| *until > self.started_at));
            fates.extend(stated.fates);
        }
        fates.sort_unstable_by_key(|(position, _)| *position);
        self.fates.extend(fates.drain(fates.len().saturating_sub(FATES_MAX)..));
        wanted.once.extend(self.once.runs.keys());
        self.reindexing = Some(reindexing.into());
        wanted
    }

    /// Takes its own of the live `rows` of a run, whose generation starts at `base`.
    pub fn restore_parked(&mut self, run: RunId, base: u64, mut rows: Vec<ParkedRow>) {
        rows.retain(|row| self.owns(row.queue) && self.count_parked(row));
        self.parked.restore(run, base, rows.into_iter());
    }

    pub fn restore_once(&mut self, rows: Vec<OnceRow>) {
        for row in rows {
            if self.owns(row.queue) {
                self.once.recall(row.once, self.started_at);
            }
        }
    }

    /// Indexes a record from before the snapshot, if that has it live.
    pub(super) fn reindex(&mut self, fact: &Fact, spot: Spot) {
        if let Some((id, entry)) = Entry::of(fact, spot) {
            if self.queues.get(&id).is_some_and(|queue| entry.first_offset >= queue.start()) {
                self.push_entry(id, entry);
            }
        } else if let Fact::Parked(parking) = fact
            && self.owns(parking.contents.queue)
        {
            let (row, blocks) =
                (ParkedRow::new(parking, spot), self.reindexing.as_ref().map(|it| &it.parked));
            let cells = blocks.and_then(|blocks| blocks.range(..=spot.position).next_back());
            let is_live =
                cells.is_some_and(|(_, cells)| cells.contains(spot.position)) && self.count_parked(&row);
            self.parked.push(row, is_live);
        }
    }

    /// From now on, records are those that follow the restored state.
    pub fn end_restore(&mut self) {
        for (position, next) in self.reindexing.take().into_iter().flat_map(|it| it.checks) {
            match self.parked.get_mut(position) {
                Some(parked) => parked.due = next,
                // A repair has set it aside.
                None => _ = self.halves.remove(&position),
            }
        }
    }
}
