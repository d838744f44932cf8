//! Reading records by position: from the tail cache, or by merged reads from disk.

use super::LogFiles;
use super::spans::{Span, Spans, plan, within};
use crate::model::{Batch, QueueId, StoredBatch};
use crate::store::Result;
use crate::store::fact::{Fact, Stamp};
use crate::store::record::{Record, Records, Spot};
use bytes::Bytes;
use futures_channel::oneshot;
use futures_util::future::{FutureExt, Shared};
use std::{cell::RefCell, collections::VecDeque, ops::Range};

/// One shard's view of the log.
pub struct LogReader {
    pub files: LogFiles,
    /// This shard's records among the newest frames, in log order. Shards share the frames' memory.
    tail: RefCell<VecDeque<Records>>,
    /// What was read from disk, for the next fetch of that queue and of the queues interleaved with it.
    spans: RefCell<Spans>,
    /// The reads under way, each with a signal of its end, so that no two fetch the same bytes.
    loading: RefCell<Vec<(Vec<Range<u64>>, Ended)>>,
}

type Ended = Shared<oneshot::Receiver<()>>;

impl LogReader {
    pub fn new(files: LogFiles, span_bytes: usize) -> Self {
        Self {
            files,
            tail: RefCell::default(),
            spans: Spans::new(span_bytes).into(),
            loading: RefCell::default(),
        }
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
    /// ahead. They are in log order.
    pub async fn read(&self, spots: &[Spot], wanted: usize) -> Result<Vec<Loaded>> {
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
                loaded = self.keep_loaded(&spots[at..], self.files.load(&spots[at..])).await?;
            }
            match loaded.iter().find_map(|span| span.read(spot)) {
                Some(Ok(record)) => records.push(record),
                failed if records.is_empty() => {
                    return Err(self.files.fault(spot.position, failed.and_then(Result::err)).await);
                }
                // What came before is good. The next read starts here, and goes on or meets the damage.
                _ => break,
            }
        }
        Ok(records)
    }

    /// Brings the first of `spots` into memory, and returns the position before which it has them all. `load` is
    /// [`LogFiles::load`], on any core.
    pub async fn read_ahead(
        &self,
        spots: &[Spot],
        load: impl AsyncFnOnce(&[Spot]) -> Result<Vec<Span>>,
    ) -> Result<u64> {
        let is_missing = |spot: &Spot| {
            self.loading(*spot).is_none()
                && !self.spans.borrow().has(*spot)
                && self.read_tail(*spot).is_none()
        };
        let missing = Vec::from_iter(spots.iter().copied().filter(is_missing));
        if missing.is_empty() {
            return Ok(u64::MAX);
        }
        let end = self.keep_loaded(&missing, load(&missing)).await?.last().map_or(0, Span::end);
        Ok(missing.iter().find(|spot| spot.end() > end).map_or(u64::MAX, |spot| spot.position))
    }

    fn loading(&self, spot: Spot) -> Option<Ended> {
        let covers = |span: &Range<u64>| span.start <= spot.position && spot.end() <= span.end;
        let loading = self.loading.borrow();
        let mut covering = loading.iter().filter(|(spans, _)| spans.iter().any(covers));
        covering.find_map(|(_, ended)| is_under_way(ended).then(|| ended.clone()))
    }

    /// The record at `spot`, if there is a whole one. It goes past the caches, which must never hold a part of the
    /// log that is yet to be written.
    pub async fn read_doubted(&self, spot: Spot) -> Result<Option<Loaded>> {
        Ok(self.files.load(&[spot]).await?.iter().find_map(|span| span.read(spot)?.ok()))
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
