//! Reading a queue, on the shard that owns it.

use super::Shard;
use super::catch_up::STEP_ENTRIES_MAX;
use super::selection::{Read, Selection};
use crate::model::{Error, ErrorCode, Fetched, QueueId, Result, Start};
use crate::store::index::{Entry, Extent, Place, Target};
use crate::store::log::{Loaded, Segment};
use crate::store::{Damage, StoreError, record::Spot};
use std::rc::Rc;

/// What one read from disk may hold while it runs: its spans.
const DISK_READ_BYTES: usize = 4 << 20;

impl Shard {
    /// Reads from the tail cache or from what was read ahead, which takes no new memory. `None` means that the messages need [`Self::read`].
    pub(in crate::engine) fn read_cached(
        self: &Rc<Self>,
        queue: QueueId,
        read: &Read,
    ) -> Result<Option<Fetched>> {
        let fetched = self.read_kept(queue, read)?;
        fetched.iter().for_each(|fetched| self.keep_ahead(queue, read, fetched));
        Ok(fetched)
    }

    /// Starts the next read from disk before the reader needs it.
    fn keep_ahead(self: &Rc<Self>, queue: QueueId, read: &Read, fetched: &Fetched) {
        let offset = fetched.next_offset;
        let from = self.behind.borrow_mut().advance(queue, offset);
        let Some(from) = from.filter(|from| *from < fetched.end_offset.min(read.offsets.end)) else { return };
        let (shard, read) = (self.clone(), Read { offsets: from..read.offsets.end, ..read.clone() });
        // A failure here is for the reader to meet.
        let work = async move {
            let _memory = shard.disk_reads.acquire(DISK_READ_BYTES).await;
            let extent = read.ahead(shard.behind.borrow().read_ahead_bytes());
            let mut ahead = shard.locate(queue, Target::Offset(from), extent).await.ok()?;
            ahead.truncate(STEP_ENTRIES_MAX);
            let spots = Vec::from_iter(read.spots(&ahead));
            if let Some(first) = spots.first() {
                let segment = shard.segment_of(first.position);
                let load = async |spots: &[Spot]| shard.load_checked(segment, spots).await;
                let end = shard.log.read_ahead(segment, &spots, load).await.ok()?;
                ahead.retain(|entry| entry.position < end);
            }
            shard.behind.borrow_mut().extend(queue, offset - 1, &ahead);
            Some(())
        };
        self.catch_up.spawn(work).detach();
    }

    fn read_kept(&self, queue: QueueId, read: &Read) -> Result<Option<Fetched>> {
        let (state, behind) = (self.state.borrow(), self.behind.borrow());
        let entries = match state.find(queue, Target::Offset(read.offsets.start)) {
            _ if read.messages_max == 0 => &[],
            Place::Recent(entries) => read.looks_at(entries),
            Place::Archived(_) => match behind.entries(queue, read.offsets.start) {
                Some(entries) => read.looks_at(entries),
                None => return Ok(None),
            },
        };
        let mut spots = read.spots(entries).peekable();
        let is_wanted = spots.peek().is_some();
        let records = Vec::from_iter(spots.map_while(|spot| self.log.read_kept(spot)));
        if is_wanted && records.is_empty() {
            Ok(None)
        } else {
            self.fetched(queue, read, entries, records).map(Some)
        }
    }

    /// Reads from wherever the messages are, at a lower priority than other work.
    pub(in crate::engine) async fn read(self: &Rc<Self>, queue: QueueId, read: Read) -> Result<Fetched> {
        let shard = self.clone();
        let work = async move {
            let _memory = shard.disk_reads.acquire(DISK_READ_BYTES).await;
            let extent = read.ahead(shard.behind.borrow().read_ahead_bytes());
            let ahead = shard.locate(queue, Target::Offset(read.offsets.start), extent).await?;
            shard.behind.borrow_mut().note(queue, &ahead);
            let (entries, spots) = (read.looks_at(&ahead), Vec::from_iter(read.spots(&ahead)));
            let records = match (spots.first(), read.spots(entries).count()) {
                (Some(first), wanted @ 1..) => {
                    shard.log.read(shard.segment_of(first.position), &spots, wanted).await
                }
                _ => Ok(Vec::new()),
            };
            shard.fetched(queue, &read, entries, records.map_err(unreadable)?)
        };
        self.catch_up.spawn(work).await
    }

    pub(in crate::engine) async fn read_anywhere(
        self: &Rc<Self>,
        queue: QueueId,
        read: &Read,
    ) -> Result<Fetched> {
        match self.read_cached(queue, read)? {
            Some(fetched) => Ok(fetched),
            None => self.read(queue, read.clone()).await,
        }
    }

    /// The record at each spot, with its position. Neighbours on disk are read together, whatever their order.
    pub(in crate::engine) async fn read_spots(&self, spots: &[Spot]) -> Vec<(u64, Result<Loaded>)> {
        let mut order = Vec::from_iter(0..spots.len());
        order.sort_unstable_by_key(|at| spots[*at].position);
        let (sorted, mut records) =
            (Vec::from_iter(order.iter().map(|at| spots[*at])), Vec::with_capacity(spots.len()));
        while let rest @ [first, ..] = &sorted[records.len()..] {
            match self.log.read(self.segment_of(first.position), rest, rest.len()).await {
                Ok(read) => records.extend(read.into_iter().map(Ok)),
                Err(cause) => records.push(Err(unreadable(cause))),
            }
        }
        let mut records = Vec::from_iter(order.into_iter().zip(records));
        records.sort_unstable_by_key(|(at, _)| *at);
        records.into_iter().map(|(at, record)| (spots[at].position, record)).collect()
    }

    /// The offset that `start` means in the queue.
    pub(in crate::engine) async fn offset_of(&self, queue: QueueId, start: Start) -> Result<u64> {
        let end = self.state.borrow().end(queue);
        Ok(match start {
            Start::Beginning => 0,
            Start::End => end,
            Start::Offset(offset) => offset.min(end),
            Start::Time(time) => {
                let entries = self.locate(queue, Target::Time(time), Extent::ONE_RECORD).await?;
                entries.first().map_or(end, |entry| entry.first_offset)
            }
        })
    }

    pub(in crate::engine) async fn locate(
        &self,
        queue: QueueId,
        target: Target,
        extent: Extent,
    ) -> Result<Vec<Entry>> {
        let generations = match self.state.borrow().find(queue, target) {
            Place::Recent(entries) => return Ok(extent.of(entries).to_vec()),
            Place::Archived(generations) => generations,
        };
        self.archive.find(queue, target, extent, generations).await.map_err(unreadable)
    }

    pub(in crate::engine) fn segment_of(&self, position: u64) -> Segment {
        self.archive.segment_of(position).unwrap_or(self.segment.get())
    }

    /// Cuts whole records down to what was asked for. `records` are those of the first of `entries` that
    /// the read could not rule out.
    fn fetched(
        &self,
        queue: QueueId,
        read: &Read,
        entries: &[Entry],
        records: Vec<Loaded>,
    ) -> Result<Fetched> {
        let state = self.state.borrow();
        let (queues, end_offset) = (state.catalog().topic_by_id(queue.topic)?.queues, state.end(queue));
        let (mut selection, mut records) = (Selection::new(read, end_offset), records.into_iter());
        for entry in entries {
            if !read.filter.may_select(entry.tags) {
                selection.pass(entry);
                continue;
            }
            let Some(record) = records.next() else { break };
            let wrong = || {
                self.segment_of(entry.position).corrupt(
                    &*self.common.disk,
                    entry.position,
                    Damage::WrongRecord,
                )
            };
            if !selection.take(
                record
                    .into_stored(queue, entry.first_offset, entry.position)
                    .ok_or_else(wrong)
                    .map_err(unreadable)?,
            ) {
                break;
            }
        }
        Ok(Fetched {
            next_offset: selection.next_offset,
            start_offset: 0,
            end_offset,
            queues,
            batches: selection.batches,
        })
    }

    /// The answer to a request that comes too late.
    pub fn refusal_when_stopping() -> Error {
        Error::new(ErrorCode::Stopping, "the broker is stopping")
    }
}

pub fn unreadable(cause: StoreError) -> Error {
    tracing::error!("{cause}");
    let code =
        if matches!(cause, StoreError::Io { .. }) { ErrorCode::DiskFailed } else { ErrorCode::Corrupt };
    Error::new(code, cause.to_string())
}
