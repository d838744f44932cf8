//! What a shard remembers of the readers that are behind: how many there are, and where each goes next. No I/O.

use crate::model::QueueId;
use crate::store::index::Entry;
use foldhash::HashSet;
use hashlink::LruCache;

/// Reading further ahead than this gains nothing.
const READ_AHEAD_BYTES_MAX: usize = 1 << 20;
/// A queue counts as being read until the cache has been filled this many times without it, or up to twice that.
const MEMORY_IN_FILLS: usize = 4;
const ENTRIES_KEPT_MAX: usize = 256;

pub struct CatchUp {
    cache_bytes: usize,
    /// The queues that were read from disk in this period, how many were in the last, and the bytes so far.
    queues: HashSet<QueueId>,
    queues_before: usize,
    bytes: usize,
    /// The entries that were last looked up in the runs.
    entries: LruCache<QueueId, Vec<Entry>>,
}

impl CatchUp {
    /// For a read-ahead cache of `cache_bytes`.
    pub fn new(cache_bytes: usize) -> Self {
        let entries = LruCache::new((cache_bytes / 16).div_ceil(ENTRIES_KEPT_MAX * size_of::<Entry>()));
        Self { cache_bytes, queues: HashSet::default(), queues_before: 0, bytes: 0, entries }
    }

    /// How much to read of a queue at once. The readers share half of the cache, or they would evict what each
    /// other has yet to use.
    pub fn read_ahead_bytes(&self) -> u64 {
        let readers = self.queues.len().max(self.queues_before).max(1);
        (self.cache_bytes / 2 / readers).min(READ_AHEAD_BYTES_MAX) as u64
    }

    /// Notes that these entries of the queue are being read.
    pub fn note(&mut self, queue: QueueId, entries: &[Entry]) {
        if self.bytes >= MEMORY_IN_FILLS * self.cache_bytes {
            (self.queues_before, self.bytes) = (std::mem::take(&mut self.queues).len(), 0);
        }
        self.queues.insert(queue);
        self.bytes += entries.iter().map(|entry| entry.size as usize).sum::<usize>();
        self.entries.insert(queue, entries[..entries.len().min(ENTRIES_KEPT_MAX)].to_vec());
    }

    /// The entries that it has from `offset` on.
    pub fn entries(&self, queue: QueueId, offset: u64) -> Option<&[Entry]> {
        let entries = self.entries.peek(&queue)?;
        let rest = &entries[entries.partition_point(|entry| entry.end_offset() <= offset)..];
        (rest.first()?.first_offset <= offset).then_some(rest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Timestamp, TopicId};

    fn queue(index: u32) -> QueueId {
        QueueId { topic: TopicId(1), index }
    }

    fn entry(first_offset: u64, size: u64) -> Entry {
        Entry { first_offset, position: 0, stored_at: Timestamp(0), tags: 0, size: size as u32, count: 10 }
    }

    #[test]
    fn read_ahead_shrinks_to_fit_many_readers_and_grows_when_they_have_gone() {
        let mut catch_up = CatchUp::new(64 << 20);
        for (readers, expected) in [(8, 1 << 20), (1024, 32 << 10), (2, 1 << 20)] {
            (0..20_000).for_each(|turn| {
                catch_up.note(queue(turn % readers), &[entry(0, catch_up.read_ahead_bytes())])
            });
            assert_eq!(catch_up.read_ahead_bytes(), expected);
        }
    }

    #[test]
    fn it_has_entries_only_for_the_offsets_that_they_cover() {
        let mut catch_up = CatchUp::new(1 << 20);
        catch_up.note(queue(0), &[entry(10, 1), entry(20, 1)]);
        let counts =
            [9, 10, 19, 20, 29, 30].map(|offset| catch_up.entries(queue(0), offset).map(<[Entry]>::len));
        assert_eq!(counts, [None, Some(2), Some(2), Some(1), Some(1), None]);
    }
}
