//! Reading records by position: from the tail cache, or by merged reads from disk.

use super::Segment;
use crate::model::{Batch, QueueId, StoredBatch};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File, round_up};
use crate::store::index::Entry;
use crate::store::record::{Fact, Record, Records};
use crate::store::{Damage, Result};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hashlink::LruCache;
use std::collections::{BTreeMap, VecDeque};
use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc};

/// Reading over a gap this small costs less than a second read.
const GAP_BYTES_MAX: u64 = 32 << 10;
const SPAN_BYTES_TARGET: u64 = 1 << 20;
/// What one call reads at most, gaps included, unless its first record is larger.
const LOAD_BYTES_MAX: u64 = 4 << 20;
const LOAD_SPANS_MAX: usize = 64;
const OPEN_SEGMENTS_MAX: usize = 16;

/// One shard's view of the log.
pub struct LogReader {
    disk: Arc<dyn Disk>,
    files: RefCell<LruCache<u64, Rc<dyn File>>>,
    /// This shard's records among the newest frames, in log order. Shards share the frames' memory.
    tail: RefCell<VecDeque<Records>>,
    tail_bytes: u64,
    /// What was read from disk, for the next fetch of that queue and of the queues interleaved with it.
    spans: RefCell<Spans>,
}

struct Spans {
    by_position: BTreeMap<u64, Bytes>,
    oldest_first: VecDeque<u64>,
    room: isize,
}

impl LogReader {
    pub fn new(disk: Arc<dyn Disk>, tail_bytes: usize, span_bytes: usize) -> Self {
        let spans =
            Spans { by_position: BTreeMap::new(), oldest_first: VecDeque::new(), room: span_bytes as isize };
        let files = LruCache::new(OPEN_SEGMENTS_MAX).into();
        Self { disk, files, tail: RefCell::default(), tail_bytes: tail_bytes as u64, spans: spans.into() }
    }

    /// Adds records to the tail cache.
    pub fn keep(&self, records: Records) {
        self.tail.borrow_mut().push_back(records);
    }

    /// Lets go of what has left the tail, now that the log ends at `position`.
    pub fn advance_to(&self, position: u64) {
        let mut tail = self.tail.borrow_mut();
        while tail.pop_front_if(|records| records.position + self.tail_bytes < position).is_some() {}
    }

    /// The messages of `entry`, if they are in the tail cache.
    pub fn read_tail(&self, queue: QueueId, entry: &Entry) -> Option<StoredBatch> {
        let tail = self.tail.borrow();
        let records =
            tail.get(tail.partition_point(|records| records.position <= entry.position).checked_sub(1)?)?;
        let record = Record::parse(within(&records.bytes, records.position, entry)?);
        Some(
            record
                .and_then(|record| messages(&records.bytes, &record, queue, entry))
                .expect("the tail is as written"),
        )
    }

    /// The messages of the first `wanted` entries, or of fewer, but at least one. The rest of `entries`
    /// are read ahead. All are in `segment`, in log order.
    pub async fn read(
        &self,
        segment: Segment,
        queue: QueueId,
        entries: &[Entry],
        wanted: usize,
    ) -> Result<Vec<StoredBatch>> {
        let mut batches = Vec::with_capacity(wanted);
        let mut loaded = Vec::new();
        for (at, entry) in entries.iter().enumerate().take(wanted) {
            if let Some(batch) = self.read_tail(queue, entry) {
                batches.push(batch);
                continue;
            }
            let mut span = self.spans.borrow().find(entry);
            if span.is_none() && loaded.is_empty() {
                loaded = self.load(segment, &entries[at..]).await?;
            }
            span = span.or_else(|| {
                loaded.iter().find(|(start, bytes)| within(bytes, *start, entry).is_some()).cloned()
            });
            let batch = span.ok_or(Damage::Shortened).and_then(|(start, bytes)| {
                let record = Record::parse(within(&bytes, start, entry).ok_or(Damage::Shortened)?)?;
                record.verify()?;
                messages(&bytes, &record, queue, entry)
            });
            match batch {
                Ok(batch) => batches.push(batch),
                Err(damage) if batches.is_empty() => {
                    return Err(segment.corrupt(&*self.disk, entry.position, damage));
                }
                // What came before is good. The next fetch starts here, and reads on or meets the damage.
                Err(_) => break,
            }
        }
        Ok(batches)
    }

    async fn load(&self, segment: Segment, entries: &[Entry]) -> Result<Vec<(u64, Bytes)>> {
        let open = self.files.borrow_mut().get(&segment.base).cloned();
        let file = match open {
            Some(file) => file,
            None => self.disk.open(&segment.name(), Access::Read).await?,
        };
        self.files.borrow_mut().insert(segment.base, file.clone());
        let spans = plan(entries);
        let reads = spans
            .iter()
            .map(|span| file.read(span.start - segment.base, round_up((span.end - span.start) as usize)));
        let loaded: Vec<_> = spans.iter().map(|span| span.start).zip(try_join_all(reads).await?).collect();
        loaded.iter().for_each(|(start, bytes)| self.spans.borrow_mut().insert(*start, bytes.clone()));
        Ok(loaded)
    }
}

/// Merges the first of `entries` into ranges that start on a block.
fn plan(entries: &[Entry]) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    let mut total = 0;
    for entry in entries {
        let (start, end) =
            (entry.position - entry.position % BLOCK_BYTES as u64, entry.position + u64::from(entry.size));
        match spans.last_mut() {
            Some(last) if start <= last.end + GAP_BYTES_MAX && end - last.start <= SPAN_BYTES_TARGET => {
                total += end - std::mem::replace(&mut last.end, end);
            }
            _ => {
                total += end - start;
                spans.push(start..end);
            }
        }
        if total >= LOAD_BYTES_MAX || spans.len() == LOAD_SPANS_MAX {
            break;
        }
    }
    spans
}

fn within<'a>(bytes: &'a [u8], start: u64, entry: &Entry) -> Option<&'a [u8]> {
    bytes.get(entry.position.checked_sub(start)? as usize..)?.get(..entry.size as usize)
}

fn messages(source: &Bytes, record: &Record, queue: QueueId, entry: &Entry) -> Result<StoredBatch, Damage> {
    match record.fact {
        Fact::Messages(stamp) if stamp.queue == queue && stamp.first_offset == entry.first_offset => {
            let messages = Batch::from_parsed(stamp.count, source.slice_ref(record.body));
            Ok(StoredBatch { first_offset: stamp.first_offset, stored_at: stamp.stored_at, messages })
        }
        _ => Err(Damage::WrongRecord),
    }
}

impl Spans {
    fn find(&self, entry: &Entry) -> Option<(u64, Bytes)> {
        // Spans overlap, so the nearest may end too early where one before it does not.
        let mut nearest = self.by_position.range(..=entry.position).rev().take(4);
        nearest
            .find(|(start, bytes)| within(bytes, **start, entry).is_some())
            .map(|(start, bytes)| (*start, bytes.clone()))
    }

    fn insert(&mut self, start: u64, bytes: Bytes) {
        self.room -= bytes.len() as isize;
        match self.by_position.insert(start, bytes) {
            Some(replaced) => self.room += replaced.len() as isize,
            None => self.oldest_first.push_back(start),
        }
        while self.room < 0
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.room += self.by_position.remove(&oldest).map_or(0, |bytes| bytes.len() as isize);
        }
    }
}
