//! What a shard remembers of the readers that are behind: how many there are, and where each goes next. No I/O.

use crate::hashing::HashSet;
use crate::model::QueueId;
use crate::store::index::Entry;
use hashlink::LruCache;

/// Reading further ahead than this gains nothing.
const READ_AHEAD_BYTES_MAX: usize = 1 << 20;
/// A queue counts as being read until the cache has been filled this many times without it, or up to twice that.
const MEMORY_IN_FILLS: usize = 4;
/// The most entries that one step ahead covers.
pub const STEP_ENTRIES_MAX: usize = 1024;

pub struct CatchUp {
    cache_bytes: usize,
    /// The queues that were read from disk in this period, how many were in the last, and the bytes so far.
    queues: HashSet<QueueId>,
    queues_before: usize,
    bytes: usize,
    windows: LruCache<QueueId, Window>,
    /// In all of the windows.
    entry_count: usize,
}

/// The entries that a queue's reader is going through.
struct Window {
    entries: Vec<Entry>,
    /// Once the reader is past this offset, what follows the entries is read. `None` while it is being read.
    step_at: Option<u64>,
}

impl CatchUp {
    /// For a read-ahead cache of `cache_bytes`.
    pub fn new(cache_bytes: usize) -> Self {
        let (queues, windows) = (HashSet::default(), LruCache::new_unbounded());
        Self { cache_bytes, queues, queues_before: 0, bytes: 0, windows, entry_count: 0 }
    }

    /// How much to read of a queue at once. A reader has up to two such steps in the cache, and together they
    /// must not fill it, or they would evict what each other has yet to use.
    pub fn read_ahead_bytes(&self) -> u64 {
        let readers = self.queues.len().max(self.queues_before).max(1);
        (self.cache_bytes / 3 / readers).min(READ_AHEAD_BYTES_MAX) as u64
    }

    /// Notes that these entries of the queue are being read, for a reader that may not go on.
    pub fn note(&mut self, queue: QueueId, entries: &[Entry]) {
        self.count(queue, entries);
        let entries = entries[..entries.len().min(STEP_ENTRIES_MAX)].to_vec();
        let step_at = entries.get(entries.len() / 2).map(|middle| middle.first_offset);
        self.put(queue, Window { entries, step_at });
    }

    /// Notes that a reader has come to `offset`. Returns where to read ahead from, if it is time to.
    #[inline]
    pub fn advance(&mut self, queue: QueueId, offset: u64) -> Option<u64> {
        let window = self.windows.get_mut(&queue)?;
        let end = window.entries.last()?.end_offset();
        window.step_at.take_if(|step_at| (*step_at + 1..=end).contains(&offset)).map(|_| end)
    }

    /// Adds the entries that have been read ahead for a reader at `offset`.
    pub fn extend(&mut self, queue: QueueId, offset: u64, ahead: &[Entry]) {
        self.count(queue, ahead);
        let (Some(known), Some(first)) = (self.entries(queue, offset), ahead.first()) else { return };
        if known.last().is_some_and(|last| last.end_offset() == first.first_offset) {
            self.put(queue, Window { entries: [known, ahead].concat(), step_at: Some(first.first_offset) });
        }
    }

    fn count(&mut self, queue: QueueId, entries: &[Entry]) {
        if self.bytes >= MEMORY_IN_FILLS * self.cache_bytes {
            (self.queues_before, self.bytes) = (std::mem::take(&mut self.queues).len(), 0);
        }
        self.queues.insert(queue);
        self.bytes += entries.iter().map(|entry| entry.size as usize).sum::<usize>();
    }

    fn put(&mut self, queue: QueueId, window: Window) {
        // One more, for the window itself.
        let weight = |window: &Window| window.entries.len() + 1;
        self.entry_count += weight(&window);
        self.entry_count -= self.windows.insert(queue, window).as_ref().map_or(0, weight);
        while self.entry_count * size_of::<Entry>() > self.cache_bytes / 16
            && let Some((_, oldest)) = self.windows.remove_lru()
        {
            self.entry_count -= weight(&oldest);
        }
    }

    /// The entries that it has from `offset` on.
    pub fn entries(&self, queue: QueueId, offset: u64) -> Option<&[Entry]> {
        let entries = &self.windows.peek(&queue)?.entries;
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
        let mut catch_up = CatchUp::new(96 << 20);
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

    #[test]
    fn a_reader_that_goes_on_is_kept_one_step_ahead() {
        let mut catch_up = CatchUp::new(1 << 20);
        catch_up.note(queue(0), &[entry(0, 1), entry(10, 1)]);
        assert_eq!([10, 500, 11, 12].map(|at| catch_up.advance(queue(0), at)), [None, None, Some(20), None]);
        catch_up.extend(queue(0), 11, &[entry(20, 1), entry(30, 1)]);
        assert_eq!(catch_up.entries(queue(0), 12).map(<[Entry]>::len), Some(3));
        assert_eq!([20, 21].map(|at| catch_up.advance(queue(0), at)), [None, Some(40)]);
    }
}
