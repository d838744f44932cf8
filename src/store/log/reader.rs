//! Reading records by position: from the tail cache, or by merged reads from disk.

use super::Segment;
use super::spans::{Span, Spans, plan, within};
use crate::model::{Batch, QueueId, StoredBatch};
use crate::store::disk::{Access, BLOCK_BYTES, Disk, File, round_up};
use crate::store::fact::{Fact, Stamp};
use crate::store::record::{MESSAGES_MAX, Record, Records, Spot};
use crate::store::{Damage, Result};
use bytes::Bytes;
use futures_channel::oneshot;
use futures_util::future::{FutureExt, Shared, try_join_all};
use hashlink::LruCache;
use std::collections::VecDeque;
use std::{cell::RefCell, ops::Range, rc::Rc, sync::Arc};

const OPEN_SEGMENTS_MAX: usize = 16;

/// One shard's view of the log.
pub struct LogReader {
    disk: Arc<dyn Disk>,
    files: RefCell<LruCache<u64, Rc<dyn File>>>,
    /// This shard's records among the newest frames, in log order. Shards share the frames' memory.
    tail: RefCell<VecDeque<Records>>,
    /// What was read from disk, for the next fetch of that queue and of the queues interleaved with it.
    spans: RefCell<Spans>,
    /// The reads under way, each with a signal of its end, so that no two fetch the same bytes.
    loading: RefCell<Vec<(Vec<Range<u64>>, Ended)>>,
}

type Ended = Shared<oneshot::Receiver<()>>;

impl LogReader {
    pub fn new(disk: Arc<dyn Disk>, span_bytes: usize) -> Self {
        let spans = Spans::new(span_bytes);
        let files = LruCache::new(OPEN_SEGMENTS_MAX).into();
        Self { disk, files, tail: RefCell::default(), spans: spans.into(), loading: RefCell::default() }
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
            if let Some(ended) = self.loading(spot) {
                _ = ended.await;
            }
            if let Some(record) = self.read_kept(spot) {
                records.push(record);
                continue;
            }
            if loaded.is_empty() {
                loaded = self.keep_loaded(&spots[at..], self.load(segment, &spots[at..])).await?;
            }
            let record = loaded.iter().find_map(|span| span.read(spot));
            match record.unwrap_or(Err(Damage::Shortened)) {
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

    /// Brings the first of `spots` into memory, and returns the position before which it has them all. `load` is
    /// [`Self::load_checked`], on any core.
    pub async fn read_ahead(
        &self,
        segment: Segment,
        spots: &[Spot],
        load: impl AsyncFnOnce(&[Spot]) -> Result<Vec<Span>>,
    ) -> Result<u64> {
        let is_missing = |spot: &Spot| {
            spot.position < segment.end()
                && self.loading(*spot).is_none()
                && !self.spans.borrow().has(*spot)
                && self.read_tail(*spot).is_none()
        };
        let missing = Vec::from_iter(spots.iter().copied().filter(is_missing));
        if missing.is_empty() {
            return Ok(segment.end());
        }
        let end = self.keep_loaded(&missing, load(&missing)).await?.last().map_or(0, Span::end);
        Ok(missing.iter().find(|spot| spot.end() > end).map_or(segment.end(), |spot| spot.position))
    }

    fn loading(&self, spot: Spot) -> Option<Ended> {
        let covers = |span: &Range<u64>| span.start <= spot.position && spot.end() <= span.end;
        let loading = self.loading.borrow();
        let mut covering = loading.iter().filter(|(spans, _)| spans.iter().any(covers));
        covering.find_map(|(_, ended)| is_under_way(ended).then(|| ended.clone()))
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

    /// Reads what [`plan`] covers of `spots`, and checks those records, for this or another core to keep.
    pub async fn load_checked(&self, segment: Segment, spots: &[Spot]) -> Result<Vec<Span>> {
        let mut spans = self.load(segment, spots).await?;
        spans.iter_mut().for_each(|span| span.check(spots));
        Ok(spans)
    }

    async fn load(&self, segment: Segment, spots: &[Spot]) -> Result<Vec<Span>> {
        let file = self.file(segment).await?;
        let read = async |span: Range<u64>| {
            let bytes = file.read(span.start - segment.base, round_up((span.end - span.start) as usize));
            Ok(Span::new(span.start, bytes.await?))
        };
        try_join_all(plan(spots).into_iter().map(read)).await
    }

    /// Keeps what `load` brings of `spots`. Meanwhile, others that want those wait for it.
    async fn keep_loaded(
        &self,
        spots: &[Spot],
        load: impl Future<Output = Result<Vec<Span>>>,
    ) -> Result<Vec<Span>> {
        let (_ends_on_drop, ended) = oneshot::channel();
        self.loading.borrow_mut().retain(|(_, ended)| is_under_way(ended));
        self.loading.borrow_mut().push((plan(spots), ended.shared()));
        let loaded = load.await?;
        loaded.iter().for_each(|span| self.spans.borrow_mut().insert(span.clone()));
        Ok(loaded)
    }
}

fn is_under_way(ended: &Ended) -> bool {
    ended.clone().now_or_never().is_none()
}

/// A record that was read back.
pub struct Loaded {
    pub fact: Fact,
    pub messages: Batch,
}

impl Loaded {
    #[inline]
    pub(super) fn new(source: &Bytes, Record { fact, body, .. }: Record) -> Self {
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
