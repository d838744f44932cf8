//! Reading a queue, on the shard that owns it.

use super::Shard;
use super::catch_up::STEP_ENTRIES_MAX;
use super::selection::{Read, Selection};
use crate::engine::Permit;
use crate::model::{Error, ErrorCode, Fetched, QueueId, Result, Start};
use crate::store::index::{Entry, Extent, Place, Target};
use crate::store::log::Loaded;
use crate::store::{Damage, StoreError, fact::Fact, record::Spot};
use std::rc::Rc;

/// What one read from disk may hold while it runs: its spans.
const DISK_READ_BYTES: usize = 4 << 20;
/// While messages are being committed, each shard has one read of about this size under way. A commit may have to
/// wait behind it for the disk, and a send for the core.
const YIELDING_READ_BYTES: u32 = 256 << 10;

impl Shard {
    /// Reads from the tail cache or from what was read ahead, which takes no new memory. `None` means that the messages need [`Self::read`].
    pub(in crate::engine) fn read_cached(
        self: &Rc<Self>,
        queue: QueueId,
        read: &Read,
    ) -> Result<Option<Fetched>> {
        let read = &*read.from(self.state.borrow().front(queue).offset);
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
            let (_turn, read, ahead_bytes) = shard.turn_to_read(read).await;
            let extent = read.ahead(ahead_bytes);
            let mut ahead = shard.locate(queue, Target::Offset(from), extent).await.ok()?;
            ahead.truncate(STEP_ENTRIES_MAX);
            let spots = Vec::from_iter(read.spots(&ahead));
            let end = shard.log.read_ahead(&spots, async |spots| shard.load_ahead(spots).await).await.ok()?;
            ahead.retain(|entry| entry.position < end);
            shard.behind.borrow_mut().extend(queue, offset - 1, &ahead);
            Some(())
        };
        self.catch_up.spawn(work).detach();
    }

    fn read_kept(&self, queue: QueueId, read: &Read) -> Result<Option<Fetched>> {
        let (state, behind) = (self.state.borrow(), self.behind.borrow());
        let entries = match state.find(queue, Target::Offset(read.offsets.start)) {
            _ if read.messages_max == 0 || read.offsets.is_empty() => &[],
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
            let (_turn, read, ahead_bytes) = shard.turn_to_read(read).await;
            loop {
                let start = shard.state.borrow().front(queue).offset;
                let fetched = shard.read_from_disk(queue, &read.from(start), ahead_bytes).await;
                // What it was reading may have expired meanwhile.
                if shard.state.borrow().front(queue).offset <= start.max(read.offsets.start) {
                    return fetched;
                }
            }
        };
        self.catch_up.spawn(work).await
    }

    /// Waits until `read` may go to the disk. Returns it as it may then be, and how far ahead it may read.
    async fn turn_to_read(&self, read: Read) -> (Permit, Read, u64) {
        self.disk_reads.ready().await;
        let ahead_bytes = self.behind.borrow().read_ahead_bytes();
        if self.is_writer_idle() {
            return (self.disk_reads.take(DISK_READ_BYTES), read, ahead_bytes);
        }
        let read = Read { bytes_max: read.bytes_max.min(YIELDING_READ_BYTES), ..read };
        (self.disk_reads.take(self.disk_reads.total()), read, ahead_bytes.min(YIELDING_READ_BYTES.into()))
    }

    async fn read_from_disk(&self, queue: QueueId, read: &Read, ahead_bytes: u64) -> Result<Fetched> {
        if read.offsets.is_empty() {
            return self.fetched(queue, read, &[], Vec::new());
        }
        let extent = read.ahead(ahead_bytes);
        let ahead = self.locate(queue, Target::Offset(read.offsets.start), extent).await?;
        self.behind.borrow_mut().note(queue, &ahead);
        let (entries, spots) = (read.looks_at(&ahead), Vec::from_iter(read.spots(&ahead)));
        let records = self.log.read(&spots, read.spots(entries).count()).await;
        self.fetched(queue, read, entries, records.map_err(unreadable)?)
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
        while let rest @ [_, ..] = &sorted[records.len()..] {
            match self.log.read(rest, rest.len()).await {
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
        let offset = match start {
            Start::Beginning => 0,
            Start::End => u64::MAX,
            Start::Offset(offset) => offset,
            Start::Time(time) => {
                let end = self.state.borrow().end(queue);
                let entries = self.locate(queue, Target::Time(time), Extent::ONE_RECORD).await?;
                entries.first().map_or(end, |entry| entry.first_offset)
            }
        };
        let state = self.state.borrow();
        Ok(offset.clamp(state.front(queue).offset, state.end(queue)))
    }

    /// The entries from `target` on, or from the queue's front if that is later.
    pub(in crate::engine) async fn locate(
        &self,
        queue: QueueId,
        mut target: Target,
        extent: Extent,
    ) -> Result<Vec<Entry>> {
        loop {
            let start = self.state.borrow().front(queue).offset;
            if let Target::Offset(offset) = &mut target {
                *offset = start.max(*offset);
            }
            let generations = match self.state.borrow().find(queue, target) {
                Place::Recent(entries) => return Ok(extent.of(entries).to_vec()),
                Place::Archived(generations) => generations,
            };
            let found = self.archive.find(queue, target, extent, generations).await;
            let state = self.state.borrow();
            state.catalog().topic_by_id(queue.topic)?;
            match found {
                Ok(entries)
                    if entries.first().is_some_and(|it| it.first_offset < state.front(queue).offset) =>
                {
                    target = Target::Offset(0);
                }
                // Thinning may have taken some of the runs while they were being searched.
                _ if state.front(queue).offset != start && !is_exact(&found, target) => {}
                found => return found.map_err(unreadable),
            }
        }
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
            if let Fact::Lost { .. } = record.fact {
                selection.pass(entry);
                continue;
            }
            let wrong = || {
                let file = self.common.layout.file_at(entry.position);
                file.map_or(StoreError::Expired { position: entry.position }, |file| {
                    file.corrupt(&*self.common.disk, entry.position - file.base, Damage::WrongRecord)
                })
            };
            let stored = record.into_stored(queue, entry.first_offset, entry.position);
            if !selection.take(stored.ok_or_else(wrong).map_err(unreadable)?) {
                break;
            }
        }
        let start_offset = state.front(queue).offset;
        Ok(Fetched {
            next_offset: selection.next_offset,
            start_offset,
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

/// Whether a search has found the very record that has an offset.
fn is_exact(found: &crate::store::Result<Vec<Entry>>, target: Target) -> bool {
    let first = found.as_ref().ok().and_then(|entries| entries.first());
    matches!((first, target), (Some(first), Target::Offset(offset)) if first.first_offset <= offset)
}

pub fn unreadable(cause: StoreError) -> Error {
    if let StoreError::Expired { .. } = cause {
        return Error::new(ErrorCode::Expired, cause.to_string());
    }
    tracing::error!("{cause}");
    let code =
        if matches!(cause, StoreError::Io { .. }) { ErrorCode::DiskFailed } else { ErrorCode::Corrupt };
    Error::new(code, cause.to_string())
}
