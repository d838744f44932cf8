//! Reading records by position: from the tail cache, or by merged reads from disk.

use super::Segment;
use crate::model::{Batch, QueueId, StoredBatch};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File, round_up};
use crate::store::fact::{Fact, Stamp};
use crate::store::record::{MESSAGES_MAX, Record, Records, Spot};
use crate::store::{Damage, Result};
use bytes::Bytes;
use futures_util::future::try_join_all;
use hashlink::LruCache;
use std::collections::{BTreeMap, VecDeque};
use std::{cell::Cell, cell::RefCell, ops::Range, rc::Rc, sync::Arc};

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
    /// What was read from disk, for the next fetch of that queue and of the queues interleaved with it.
    spans: RefCell<Spans>,
}

struct Spans {
    /// Each with the position of its record that last passed its checksum: a reader may take one in several parts.
    by_position: BTreeMap<u64, (Bytes, Cell<Option<u64>>)>,
    oldest_first: VecDeque<u64>,
    room: isize,
}

impl LogReader {
    pub fn new(disk: Arc<dyn Disk>, span_bytes: usize) -> Self {
        let spans =
            Spans { by_position: BTreeMap::new(), oldest_first: VecDeque::new(), room: span_bytes as isize };
        let files = LruCache::new(OPEN_SEGMENTS_MAX).into();
        Self { disk, files, tail: RefCell::default(), spans: spans.into() }
    }

    /// Adds records to the tail cache.
    pub fn keep(&self, records: Records) {
        self.tail.borrow_mut().push_back(records);
    }

    /// Lets go of what lies before `position`.
    pub fn forget_before(&self, position: u64) {
        let mut tail = self.tail.borrow_mut();
        while tail.pop_front_if(|records| records.position < position).is_some() {}
    }

    /// The record at `spot`, if it is in memory and sound.
    #[inline]
    pub fn read_kept(&self, spot: Spot) -> Option<Loaded> {
        self.read_tail(spot).or_else(|| self.spans.borrow().read(spot))
    }

    #[inline]
    fn read_tail(&self, spot: Spot) -> Option<Loaded> {
        let tail = self.tail.borrow();
        let records =
            tail.get(tail.partition_point(|records| records.position <= spot.position).checked_sub(1)?)?;
        let record = Record::parse(within(&records.bytes, records.position, spot)?);
        Some(Loaded::new(&records.bytes, record.expect("the tail is as written")))
    }

    /// The records at the first `wanted` spots, or at fewer, but at least one. The rest of `spots` are read
    /// ahead. They are in log order, and the first is in `segment`.
    pub async fn read(&self, segment: Segment, spots: &[Spot], wanted: usize) -> Result<Vec<Loaded>> {
        let spots = &spots[..spots.partition_point(|spot| spot.position < segment.end())];
        let (mut records, mut loaded) = (Vec::with_capacity(wanted), Vec::new());
        for (at, &spot) in spots.iter().enumerate().take(wanted) {
            if let Some(record) = self.read_kept(spot) {
                records.push(record);
                continue;
            }
            if loaded.is_empty() {
                loaded = self.load(segment, &spots[at..]).await?;
            }
            let span = loaded.iter().find(|(start, bytes)| within(bytes, *start, spot).is_some()).cloned();
            let record = span.ok_or(Damage::Shortened).and_then(|(start, bytes)| {
                let record = Record::parse(within(&bytes, start, spot).ok_or(Damage::Shortened)?)?;
                record.verify().map(|()| Loaded::new(&bytes, record))
            });
            match record {
                Ok(record) => records.push(record),
                Err(damage) if records.is_empty() => {
                    return Err(segment.corrupt(&*self.disk, spot.position, damage));
                }
                // What came before is good. The next read starts here, and goes on or meets the damage.
                Err(_) => break,
            }
        }
        Ok(records)
    }

    /// Where the record with the message at `position` may be, nearest first. The position need not be sound.
    pub async fn spots_that_may_number(&self, segment: Segment, position: u64) -> Result<Vec<Spot>> {
        if !(segment.first_frame()..segment.end()).contains(&position) {
            return Ok(Vec::new());
        }
        let start = position - MESSAGES_MAX;
        let bytes =
            self.read_unkept(segment, start..segment.end().min(position + BLOCK_BYTES as u64)).await?;
        let spots = (start..=position).rev().filter_map(|at| {
            let size = Record::apparent_size(bytes.get((at - start) as usize..)?, position - at)?;
            (at + u64::from(size) <= segment.end()).then_some(Spot { position: at, size })
        });
        Ok(spots.collect())
    }

    /// The record at `spot`, if there is a whole one.
    pub async fn read_doubted(&self, segment: Segment, spot: Spot) -> Result<Option<Loaded>> {
        let bytes = self.read_unkept(segment, spot.position..spot.position + u64::from(spot.size)).await?;
        Ok(Record::parse(&bytes)
            .ok()
            .filter(|record| record.verify().is_ok())
            .map(|record| Loaded::new(&bytes, record)))
    }

    /// Past the caches, which must never hold a part of the log that is yet to be written.
    async fn read_unkept(&self, segment: Segment, range: Range<u64>) -> Result<Bytes> {
        let (skipped, length) = (range.start as usize % BLOCK_BYTES, (range.end - range.start) as usize);
        let start = range.start - segment.base - skipped as u64;
        let bytes = self.file(segment).await?.read(start, round_up(skipped + length)).await?;
        Ok(bytes.slice(skipped.min(bytes.len())..bytes.len().min(skipped + length)))
    }

    async fn file(&self, segment: Segment) -> Result<Rc<dyn File>> {
        let open = self.files.borrow_mut().get(&segment.base).cloned();
        let file = match open {
            Some(file) => file,
            None => self.disk.open(&segment.name(), Access::Read).await?,
        };
        self.files.borrow_mut().insert(segment.base, file.clone());
        Ok(file)
    }

    async fn load(&self, segment: Segment, spots: &[Spot]) -> Result<Vec<(u64, Bytes)>> {
        let (file, spans) = (self.file(segment).await?, plan(spots));
        let reads = spans
            .iter()
            .map(|span| file.read(span.start - segment.base, round_up((span.end - span.start) as usize)));
        let loaded: Vec<_> = spans.iter().map(|span| span.start).zip(try_join_all(reads).await?).collect();
        loaded.iter().for_each(|(start, bytes)| self.spans.borrow_mut().insert(*start, bytes.clone()));
        Ok(loaded)
    }
}

/// Merges the first of `spots` into ranges that start on a block.
fn plan(spots: &[Spot]) -> Vec<Range<u64>> {
    let mut spans: Vec<Range<u64>> = Vec::new();
    let mut total = 0;
    for &Spot { position, size } in spots {
        let (start, end) = (position - position % BLOCK_BYTES as u64, position + u64::from(size));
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

fn within(bytes: &[u8], start: u64, spot: Spot) -> Option<&[u8]> {
    bytes.get(spot.position.checked_sub(start)? as usize..)?.get(..spot.size as usize)
}

/// A record that was read back.
pub struct Loaded {
    pub fact: Fact,
    pub messages: Batch,
}

impl Loaded {
    #[inline]
    fn new(source: &Bytes, Record { fact, body, .. }: Record) -> Self {
        let count = fact.contents().map_or(0, |contents| contents.count);
        Self { fact, messages: Batch::from_parsed(count, source.slice_ref(body)) }
    }

    /// Its messages, if they are those that the index names.
    #[inline]
    pub fn into_stored(self, queue: QueueId, offset: u64, position: u64) -> Option<StoredBatch> {
        match self.fact {
            Fact::Messages(Stamp { contents, first_offset, .. })
                if contents.queue == queue && first_offset == offset =>
            {
                Some(StoredBatch {
                    first_offset,
                    position,
                    stored_at: contents.stored_at,
                    messages: self.messages,
                })
            }
            _ => None,
        }
    }
}

impl Spans {
    fn read(&self, spot: Spot) -> Option<Loaded> {
        // Spans overlap, so the nearest may end too early where one before it does not.
        self.by_position.range(..=spot.position).rev().take(4).find_map(|(start, (bytes, verified))| {
            let record = Record::parse(within(bytes, *start, spot)?).ok()?;
            if verified.get() != Some(spot.position) {
                record.verify().ok()?;
                verified.set(Some(spot.position));
            }
            Some(Loaded::new(bytes, record))
        })
    }

    fn insert(&mut self, start: u64, bytes: Bytes) {
        self.room -= bytes.len() as isize;
        match self.by_position.insert(start, (bytes, None.into())) {
            Some((replaced, _)) => self.room += replaced.len() as isize,
            None => self.oldest_first.push_back(start),
        }
        while self.room < 0
            && let Some(oldest) = self.oldest_first.pop_front()
        {
            self.room += self.by_position.remove(&oldest).map_or(0, |(bytes, _)| bytes.len() as isize);
        }
    }
}
