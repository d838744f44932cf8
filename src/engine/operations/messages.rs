//! Sending and fetching.

use super::Read;
use crate::broker::check_queue;
use crate::engine::{Credit, Shard};
use crate::model::limits::{FETCH_BYTES_MAX, FETCH_WAIT_MS_MAX};
use crate::model::{
    Appended, Batch, Error, ErrorCode, Fetched, Name, QueueId, Result, Sequence, Start, Topic,
};
use crate::store::record::Body;
use smallvec::SmallVec;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

/// What a send holds besides its messages: a record header, a waiter and a reply.
const SEND_OVERHEAD_BYTES: usize = 256;

impl Shard {
    /// Appends `batch` to a queue, whole or not at all, and calls `done` once it is committed or refused.
    /// Sends through one shard reach each queue in the order of these calls.
    #[inline]
    pub fn send(
        self: &Rc<Self>,
        topic: &Name,
        queue: u32,
        sequence: Sequence,
        batch: Batch,
        done: impl FnOnce(Result<Appended>) + 'static,
    ) {
        let (queue, queues) = match self.check_send(topic, queue, &batch) {
            Ok(checked) => checked,
            Err(refusal) => return done(Err(refusal)),
        };
        let memory = self.admission.take(batch.bytes().len() + SEND_OVERHEAD_BYTES);
        let bodies: SmallVec<[Body; 1]> = Body::split(batch).collect();
        self.call(
            self.owner(queue),
            move |owner, answer| {
                let now = SystemTime::now().into();
                match owner.decide(|state, log| state.append(queue, sequence, bodies, now, log)) {
                    Ok(first_offset) => owner.after_commit(move |owner| answer.send(owner, Ok(first_offset))),
                    Err(refusal) => answer.send(owner, Err(refusal)),
                }
            },
            move |result| {
                drop(memory);
                done(result.map(|first_offset| Appended {
                    placed: crate::model::Placed::Offset(first_offset),
                    queues,
                }));
            },
        );
    }

    #[inline]
    fn check_send(&self, topic: &Name, queue: u32, batch: &Batch) -> Result<(QueueId, u32)> {
        if batch.count() == 0 {
            return Err(Error::new(ErrorCode::Invalid, "a batch needs at least one message"));
        }
        if batch.bytes().len() > self.common.sizes.batch {
            let what = "bytes in a batch (at most half of --segment-size)";
            return Err(Error::over_limit(what, batch.bytes().len(), self.common.sizes.batch));
        }
        let state = self.state.borrow();
        let topic = state.catalog().topic(topic)?;
        Ok((check_queue(topic, queue)?, topic.queues))
    }

    /// Reads from a queue. `reader` is the connection's share of memory: messages are loaded only while it
    /// and the shard have some left, and the caller must charge both for the result before it next waits.
    pub async fn fetch(
        self: &Rc<Self>,
        topic: &Topic,
        queue: u32,
        mut read: Read,
        reader: &Rc<Credit>,
    ) -> Result<Fetched> {
        let (queue, queues) = (check_queue(topic, queue)?, topic.queues);
        read.bytes_max = read.bytes_max.min(FETCH_BYTES_MAX);
        read.wait = read.wait.min(Duration::from_millis(FETCH_WAIT_MS_MAX.into()));
        let owner = self.owner(queue);
        // A fetch that waits holds no credit, or idle queues would starve busy ones.
        let tail = async move |owner: Rc<Self>| {
            Ok((owner.read_tail(queue, queues, read).await?, owner.state.borrow().record_bytes_max(queue)))
        };
        let (cached, record_bytes_max) = self.ask(owner, tail).await?;
        let has_room = reader.is_ready() && self.replies.is_ready();
        if let Some(fetched) = cached.filter(|fetched| has_room || fetched.batches.is_empty()) {
            return Ok(fetched);
        }
        let bytes_max = read.bytes_max.max(record_bytes_max) as usize;
        let _shares = (reader.acquire(bytes_max).await, self.replies.acquire(bytes_max).await);
        self.ask(owner, async move |owner| owner.read(queue, read).await).await
    }

    /// The offset that `start` means in each of the topic's queues.
    pub async fn seek(self: &Rc<Self>, topic: &Topic, start: Start) -> Result<Vec<u64>> {
        self.of_each_queue(topic, async move |owner, queue| owner.offset_of(queue, start).await).await
    }
}
