//! One queue's index in memory. It does no I/O.

use super::{Entry, Target};
use crate::model::Timestamp;
use crate::model::codec::encoded;
use crate::store::fact::Front;
use std::ops::RangeInclusive;

/// Past this, neighbouring hints merge, so a queue's memory does not grow with the log.
const HINTS_MAX: usize = 32;

/// The newest entries, and hints to the runs that hold the rest.
#[derive(Debug, Default)]
pub struct QueueIndex {
    front: Front,
    saved: SavedIndex,
    recent: Vec<Entry>,
}

encoded! {
    /// What a checkpoint holds of an index.
    #[derive(Clone, Debug, Default)]
    pub struct SavedIndex {
        hints: Vec<Hint>,
        /// The entry at the front, unless that has yet to be looked up.
        oldest: Option<Entry>,
        /// What its records take in the log.
        pub bytes: u64,
        record_bytes_max: u32,
    }

    /// The entries after the previous hint's, up to `end_offset`, are in these generations.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    struct Hint {
        first_generation: u32,
        last_generation: u32,
        end_offset: u64,
        stored_at: Timestamp,
    }
}

/// Where a [`Target`] is.
#[derive(Debug, PartialEq, Eq)]
pub enum Place<'a> {
    /// In the first of these entries. With none, it is past the end.
    Recent(&'a [Entry]),
    Archived(RangeInclusive<u32>),
}

impl QueueIndex {
    /// With `saved` empty, it ends at its front, and its entries are yet to be pushed.
    pub fn restore(front: Front, saved: SavedIndex) -> Self {
        Self { front, saved, recent: Vec::new() }
    }

    /// Call [`Self::seal`] first.
    pub fn saved(&self) -> &SavedIndex {
        &self.saved
    }

    pub fn front(&self) -> Front {
        self.front
    }

    pub fn oldest(&self) -> Option<Entry> {
        self.saved.oldest
    }

    pub fn is_empty(&self) -> bool {
        self.saved.hints.is_empty() && self.recent.is_empty()
    }

    /// The size of its largest record, which any read may have to return.
    pub fn record_bytes_max(&self) -> u32 {
        self.saved.record_bytes_max
    }

    /// The offset after the newest message, and when that message was stored.
    pub fn end(&self) -> (u64, Timestamp) {
        let archived = || self.saved.hints.last().map(|hint| (hint.end_offset, hint.stored_at));
        self.recent
            .last()
            .map(|entry| (entry.end_offset(), entry.stored_at))
            .or_else(archived)
            .unwrap_or((self.front.offset, self.front.stored_at))
    }

    pub fn push(&mut self, entry: Entry) {
        assert_eq!(entry.first_offset, self.end().0, "a queue's offsets must be contiguous");
        self.saved.record_bytes_max = self.saved.record_bytes_max.max(entry.size);
        self.saved.bytes += u64::from(entry.size);
        self.note_oldest(entry);
        self.recent.push(entry);
    }

    /// Keeps `entry` at hand if it is the one at the front.
    #[inline]
    pub fn note_oldest(&mut self, entry: Entry) {
        if entry.first_offset == self.front.offset {
            self.saved.oldest = Some(entry);
        }
    }

    /// Moves the front forward, past records that took `bytes`.
    pub fn expire(&mut self, front: Front, bytes: u64) {
        if front.offset <= self.front.offset {
            return;
        }
        assert!(front.offset <= self.end().0, "only what a queue has can expire");
        self.saved.hints.retain(|hint| hint.end_offset > front.offset);
        self.recent.drain(..self.recent.partition_point(|entry| entry.end_offset() <= front.offset));
        (self.front, self.saved.oldest) = (front, None);
        self.recent.first().copied().into_iter().for_each(|first| self.note_oldest(first));
        // A repair may have changed the records' sizes since they were added up.
        self.saved.bytes = if self.is_empty() { 0 } else { self.saved.bytes.saturating_sub(bytes) };
    }

    /// Runs may still have entries from before the front.
    pub fn find(&self, target: Target) -> Place<'_> {
        match self
            .saved
            .hints
            .get(self.saved.hints.partition_point(|hint| target.is_after(hint.end_offset, hint.stored_at)))
        {
            Some(hint) => Place::Archived(hint.first_generation..=hint.last_generation),
            None => Place::Recent(
                &self.recent[self.recent.partition_point(|entry| target.is_after_entry(entry))..],
            ),
        }
    }

    /// Gives up the recent entries, which go into the run of `generation`.
    pub fn seal(&mut self, generation: u32) -> Vec<Entry> {
        if let Some(last) = self.recent.last() {
            if self.saved.hints.len() == HINTS_MAX {
                let merge = |pair: &[Hint]| Hint { first_generation: pair[0].first_generation, ..pair[1] };
                self.saved.hints = self.saved.hints.chunks_exact(2).map(merge).collect();
            }
            let (end_offset, stored_at) = (last.end_offset(), last.stored_at);
            self.saved.hints.push(Hint {
                first_generation: generation,
                last_generation: generation,
                end_offset,
                stored_at,
            });
        }
        std::mem::take(&mut self.recent)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(number: u64) -> Entry {
        Entry {
            first_offset: number * 10,
            position: number,
            stored_at: Timestamp(number),
            tags: 0,
            size: 1,
            count: 10,
        }
    }

    #[test]
    fn hints_stay_few_and_always_cover_the_target() {
        let mut index = QueueIndex::default();
        for generation in 0..1000 {
            index.push(entry(generation.into()));
            index.seal(generation);
        }
        index.push(entry(1000));
        assert!(index.saved.hints.len() <= HINTS_MAX);
        for generation in 0..1000 {
            for target in
                [Target::Offset(u64::from(generation) * 10 + 9), Target::Time(Timestamp(generation.into()))]
            {
                assert!(matches!(index.find(target), Place::Archived(range) if range.contains(&generation)));
            }
        }
        assert_eq!(index.find(Target::Offset(10_000)), Place::Recent(&[entry(1000)]));
        assert_eq!(index.find(Target::Offset(10_010)), Place::Recent(&[]));
    }
}
