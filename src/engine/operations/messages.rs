//! Sending and fetching.

use super::queues_of;
use crate::broker::{Accepted, Send, check_queue};
use crate::engine::shard::Awaited;
use crate::engine::{Credit, Permit, Read, Shard};
use crate::model::limits::FETCH_BYTES_MAX;
use crate::model::{
    Appended, Batch, Error, ErrorCode, Fetched, Name, Placed, QueueId, RETRY_TOPIC_PREFIX, Result, Sequence,
    Start, Ticket, Topic, When,
};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// What a send holds besides its messages: a record header, a waiter and a reply.
const SEND_OVERHEAD_BYTES: usize = 256;

impl Shard {
    /// Stores `batch` for a queue, whole or not at all, and calls `done` once it is committed or refused.
    /// Sends through one shard reach each queue in the order of these calls.
    #[inline]
    pub fn send(
        self: &Rc<Self>,
        (topic, queue): (&Name, u32),
        sequence: Sequence,
        when: When,
        batch: Batch,
        done: impl FnOnce(Result<Appended>) + 'static,
    ) {
        let size = batch.bytes().len();
        let checked = self.check_send(topic, queue, size);
        let (send, queues) = match checked
            .and_then(|(queue, queues)| Ok((Send::new(queue, sequence, when, batch)?, queues)))
        {
            Ok(checked) => checked,
            Err(refusal) => return done(Err(refusal)),
        };
        let (memory, Send { queue, count, .. }) = (self.admission.take(size + SEND_OVERHEAD_BYTES), &send);
        let (queue, count) = (*queue, *count);
        self.call(
            self.owner(queue),
            move |owner, answer| {
                let (now, may_park) =
                    (owner.now(), owner.common.scheduled.load(Relaxed) < owner.common.sizes.parked);
                match owner.decide_quietly(|state, log| state.append(send, may_park, now, log)) {
                    Ok(Accepted::Placed(placed)) => {
                        owner.after_commit(move |owner| answer.send(owner, Ok(placed)))
                    }
                    Ok(Accepted::Parked) => owner.with_last_position(move |owner, position| {
                        answer.send(owner, Ok(Placed::Parked(Ticket { queue, position })));
                    }),
                    Ok(Accepted::Resent) => owner.after_commit(move |owner| {
                        let placed = owner.state.borrow().placed(queue, sequence, count);
                        answer.send(owner, placed);
                    }),
                    Err(refusal) => answer.send(owner, Err(refusal)),
                }
            },
            move |result| {
                drop(memory);
                done(result.map(|placed| Appended { placed, queues }));
            },
        );
    }

    #[inline]
    fn check_send(&self, topic: &Name, queue: u32, size: usize) -> Result<(QueueId, u32)> {
        if size > self.common.sizes.batch {
            return Err(Error::over_limit(
                "bytes in a batch (at most half of --segment-size)",
                size,
                self.common.sizes.batch,
            ));
        }
        if topic.as_str().starts_with(RETRY_TOPIC_PREFIX) {
            return Err(Error::new(ErrorCode::Invalid, format!("only the broker writes to {topic}")));
        }
        let state = self.state.borrow();
        let topic = state.catalog().topic(topic)?;
        Ok((check_queue(topic, queue)?, topic.queues))
    }

    /// Reads from a queue, after waiting up to `wait_ms` while it has nothing new and its topic has
    /// `topic.queues`. `reader` is the connection's share of memory: messages are loaded only while it and the
    /// shard have some left, and the caller must charge both for the result before it next waits.
    pub async fn fetch(
        self: &Rc<Self>,
        topic: &Topic,
        queue: u32,
        mut read: Read,
        wait_ms: u32,
        reader: &Rc<Credit>,
    ) -> Result<Fetched> {
        read.bytes_max = read.bytes_max.min(FETCH_BYTES_MAX);
        let (queue, queues, cached) = (check_queue(topic, queue)?, topic.queues, read.clone());
        // A fetch that waits holds no credit, or idle queues would starve busy ones.
        let tail = async move |owner: Rc<Self>| {
            let is_current = owner.state.borrow().catalog().topic_by_id(queue.topic)?.queues == queues;
            if wait_ms > 0 && is_current && owner.state.borrow().end(queue) == cached.offsets.start {
                owner.hold(Awaited::Queue(queue), Self::deadline(wait_ms)).await?;
            }
            Ok((owner.read_cached(queue, &cached)?, owner.state.borrow().record_bytes_max(queue)))
        };
        let (cached, record_bytes_max) = self.ask(self.owner(queue), tail).await?;
        let has_room = reader.is_ready() && self.replies.is_ready();
        if let Some(fetched) = cached.filter(|fetched| has_room || fetched.batches.is_empty()) {
            return Ok(fetched);
        }
        let _room = self.room_for_reply(reader, read.bytes_max.max(record_bytes_max)).await;
        self.ask(self.owner(queue), async move |owner| owner.read(queue, read).await).await
    }

    pub(super) async fn room_for_reply(&self, reader: &Rc<Credit>, bytes: u32) -> [Permit; 2] {
        [reader.acquire(bytes as usize).await, self.replies.acquire(bytes as usize).await]
    }

    /// The offset that `start` means in each of the topic's queues.
    pub async fn seek(self: &Rc<Self>, topic: &Topic, start: Start) -> Result<Vec<u64>> {
        self.of_each_queue(queues_of(topic), async move |owner, queue| owner.offset_of(queue, start).await)
            .await
    }
}
