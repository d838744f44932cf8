//! Reading a queue, on the shard that owns it.

use super::Shard;
use crate::model::{Error, ErrorCode, Fetched, QueueId, Result, Start, StoredBatch};
use crate::store::StoreError;
use crate::store::index::{Entry, Extent, Place, Target};
use crate::store::log::Segment;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A catch-up reader that asks for little still causes reads of this much of its queue.
const READ_AHEAD_BYTES: u64 = 512 << 10;
/// What one read from disk may hold while it runs: its spans as read, and as copied.
const DISK_READ_BYTES: usize = 4 << 20;

/// What a fetch wants from its queue.
#[derive(Clone, Copy, Debug)]
pub struct Read {
    pub offset: u64,
    pub messages_max: u32,
    /// The first message may be larger.
    pub bytes_max: u32,
    /// How long to wait for a first message.
    pub wait: Duration,
}

impl Read {
    fn extent(&self) -> Extent {
        Extent {
            end_offset: self.offset.saturating_add(self.messages_max.into()),
            bytes: self.bytes_max.into(),
        }
    }
}

impl Shard {
    /// Waits for a message, and returns what the tail cache has, which takes no new memory. `None` means
    /// that there are messages, and they need [`Self::read`].
    pub(in crate::engine) async fn read_tail(
        &self,
        queue: QueueId,
        queues_known: u32,
        read: Read,
    ) -> Result<Option<Fetched>> {
        let nothing_new =
            |fetched: Fetched| fetched.end_offset == read.offset && fetched.queues == queues_known;
        if !read.wait.is_zero() && nothing_new(self.fetched(queue, read, Vec::new())?) {
            if self.held.count() >= self.common.sizes.held_fetches {
                let what = "fetches waiting on one shard (more --memory allows more)";
                return Err(Error::over_limit(what, self.held.count() + 1, self.common.sizes.held_fetches));
            }
            if !self.is_stopping() {
                self.held.hold(queue, Instant::now() + read.wait).await;
            }
            if self.is_stopping() {
                return Err(Self::refusal_when_stopping());
            }
        }
        if read.messages_max == 0 {
            return self.fetched(queue, read, Vec::new()).map(Some);
        }
        let state = self.state.borrow();
        let Place::Recent(entries) = state.find(queue, Target::Offset(read.offset)) else { return Ok(None) };
        let cached = read.extent().of(entries).iter().map_while(|entry| self.log.read_tail(queue, entry));
        let batches = Vec::from_iter(cached);
        if batches.is_empty() && !entries.is_empty() {
            Ok(None)
        } else {
            self.fetched(queue, read, batches).map(Some)
        }
    }

    /// Reads from wherever the messages are, at a lower priority than other work. Does not wait for any.
    pub(in crate::engine) async fn read(self: Rc<Self>, queue: QueueId, read: Read) -> Result<Fetched> {
        let catch_up = self.catch_up;
        let work = async move {
            let _memory = self.disk_reads.acquire(DISK_READ_BYTES).await;
            let ahead = Extent { end_offset: u64::MAX, bytes: READ_AHEAD_BYTES.max(read.bytes_max.into()) };
            let (segment, entries) = self.locate(queue, Target::Offset(read.offset), ahead).await?;
            let wanted = read.extent().of(&entries).len();
            let batches = self.log.read(segment, queue, &entries, wanted).await.map_err(unreadable)?;
            self.fetched(queue, read, batches)
        };
        glommio::spawn_local_into(work, catch_up).expect("the task queue lives as long as its shard").await
    }

    /// The offset that `start` means in the queue.
    pub(in crate::engine) async fn offset_of(&self, queue: QueueId, start: Start) -> Result<u64> {
        let end = self.state.borrow().end(queue);
        Ok(match start {
            Start::Beginning => 0,
            Start::End => end,
            Start::Offset(offset) => offset.min(end),
            Start::Time(time) => {
                let (_, entries) = self.locate(queue, Target::Time(time), Extent::ONE_RECORD).await?;
                entries.first().map_or(end, |entry| entry.first_offset)
            }
        })
    }

    async fn locate(&self, queue: QueueId, target: Target, extent: Extent) -> Result<(Segment, Vec<Entry>)> {
        let generations = match self.state.borrow().find(queue, target) {
            Place::Recent(entries) => return Ok((self.segment.get(), extent.of(entries).to_vec())),
            Place::Archived(generations) => generations,
        };
        self.archive.find(queue, target, extent, generations).await.map_err(unreadable)
    }

    /// Cuts whole records down to what was asked for.
    fn fetched(&self, queue: QueueId, read: Read, mut batches: Vec<StoredBatch>) -> Result<Fetched> {
        let state = self.state.borrow();
        let (queues, end_offset) = (state.catalog().topic_by_id(queue.topic)?.queues, state.end(queue));
        let mut next_offset = read.offset.min(end_offset);
        let (mut messages_left, mut bytes_left) = (read.messages_max, read.bytes_max as usize);
        let mut kept = 0;
        for batch in &mut batches {
            batch.messages.split_front((next_offset - batch.first_offset) as u32, usize::MAX);
            let taken = batch.messages.split_front(messages_left, bytes_left);
            if kept > 0 && (taken.count() == 0 || taken.bytes().len() > bytes_left) {
                break;
            }
            let rest = std::mem::replace(&mut batch.messages, taken);
            batch.first_offset = next_offset;
            next_offset += u64::from(batch.messages.count());
            messages_left -= batch.messages.count();
            bytes_left = bytes_left.saturating_sub(batch.messages.bytes().len());
            kept += 1;
            if rest.count() > 0 {
                break;
            }
        }
        batches.truncate(kept);
        Ok(Fetched { next_offset, end_offset, queues, batches })
    }

    /// The answer to a request that comes too late.
    pub fn refusal_when_stopping() -> Error {
        Error::new(ErrorCode::Stopping, "the broker is stopping")
    }
}

fn unreadable(cause: StoreError) -> Error {
    tracing::error!("{cause}");
    let code =
        if matches!(cause, StoreError::Io { .. }) { ErrorCode::DiskFailed } else { ErrorCode::Corrupt };
    Error::new(code, cause.to_string())
}
