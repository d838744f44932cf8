//! Sending and fetching.

use super::pulls::{Pulled, Puller};
use crate::broker::{Accepted, Send, check_queue, within};
use crate::engine::shard::Awaited;
use crate::engine::{Credit, Permit, Read, Shard};
use crate::model::limits::FETCH_BYTES_MAX;
use crate::model::{
    Appended, Batch, Error, ErrorCode, Fetched, Name, Placed, QueueId, RETRY_TOPIC_PREFIX, Result, Sequence,
    Start, Ticket, Topic, When,
};
use smallvec::SmallVec;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

/// What a send holds besides its messages: a record header, a waiter and a reply.
const SEND_OVERHEAD_BYTES: usize = 256;

/// A committed send.
pub struct Stored {
    pub appended: Appended,
    records: Records,
}

/// The position and the message count of each record that a send made.
type Records = SmallVec<[(u64, u32); 1]>;

impl Stored {
    /// Each message's position in the log. A send that was stored before has none.
    pub fn positions(&self) -> impl Iterator<Item = u64> {
        self.records.iter().flat_map(|&(position, count)| position..position + u64::from(count))
    }
}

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
        done: impl FnOnce(Result<Stored>) + 'static,
    ) {
        let size = batch.bytes().len();
        let checked = self.check_send(topic, queue, &batch);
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
                if owner.is_refused(queue.topic) && !owner.state.borrow().is_resent(&send) {
                    return answer.send(owner, Err(owner.no_room(queue.topic)));
                }
                let (now, mut records) = (owner.now(), Records::new());
                let may_park = owner.common.scheduled.load(Relaxed) < owner.common.sizes.parked;
                let accepted = owner.decide_quietly(true, |state, log| {
                    state.append(send, may_park, now, &mut |fact, body| {
                        let count = body.count;
                        log(fact, body);
                        records.push((owner.last_record_at(), count));
                    })
                });
                let accepted = match accepted {
                    Ok(accepted) => accepted,
                    Err(refusal) => return answer.send(owner, Err(refusal)),
                };
                owner.meters.borrow_mut().note_put(now.steady, records.iter().map(|(_, count)| count).sum());
                owner.after_commit(move |owner| {
                    records.iter_mut().for_each(|(position, _)| *position += owner.submission_position());
                    let placed = match accepted {
                        Accepted::Placed(placed) => Ok(placed),
                        Accepted::Parked => Ok(Placed::Parked(Ticket { queue, position: records[0].0 })),
                        Accepted::Resent => owner.state.borrow().placed(queue, sequence, count),
                    };
                    answer.send(owner, placed.map(|placed| (placed, records)));
                });
            },
            move |result| {
                drop(memory);
                done(
                    result.map(|(placed, records)| Stored { appended: Appended { placed, queues }, records }),
                );
            },
        );
    }

    #[inline]
    fn check_send(&self, topic: &Name, queue: u32, batch: &Batch) -> Result<(QueueId, u32)> {
        let (size, body_bytes_max) = (batch.bytes().len(), self.config().body_bytes_max);
        within(
            "bytes in a batch (at most half of --segment-size, and a sixteenth of the disk)",
            size,
            self.common.sizes.batch,
        )?;
        if size > body_bytes_max {
            batch.iter().try_for_each(|message| {
                within("bytes in a message body", message.body.len(), body_bytes_max)
            })?;
        }
        if topic.as_str().starts_with(RETRY_TOPIC_PREFIX) {
            return Err(Error::new(ErrorCode::Invalid, format!("only the broker writes to {topic}")));
        }
        let state = self.state.borrow();
        let topic = state.catalog().topic(topic)?;
        if !topic.writable || !state.catalog().is_writable() {
            let what = if topic.writable { "the broker".into() } else { format!("topic {}", topic.name) };
            return Err(Error::new(ErrorCode::Closed, format!("{what} is closed to sends")));
        }
        Ok((check_queue(topic, queue)?, topic.queues))
    }

    /// Reads from a queue, after waiting up to `wait_ms` while it has nothing new and its topic has
    /// `topic.queues`. `reader` is the connection's share of memory: messages are loaded only while it and the
    /// shard have some left, and the caller must charge both for the result before it next waits.
    pub async fn fetch(
        self: &Rc<Self>,
        topic: &Topic,
        queue: u32,
        read: Read,
        wait_ms: u32,
        reader: &Rc<Credit>,
    ) -> Result<Fetched> {
        match self.fetch_for(None, (topic, queue), read, wait_ms, reader).await? {
            Pulled::Fetched(fetched) => Ok(fetched).inspect(|it| self.meter_get(None, &it.batches)),
            Pulled::Moved { .. } => unreachable!("only a group is reset"),
        }
    }

    pub(super) async fn fetch_for(
        self: &Rc<Self>,
        puller: Option<Puller>,
        (topic, queue): (&Topic, u32),
        mut read: Read,
        wait_ms: u32,
        reader: &Rc<Credit>,
    ) -> Result<Pulled> {
        check_readable(topic)?;
        read.bytes_max = read.bytes_max.min(FETCH_BYTES_MAX);
        let (queue, queues, cached) = (check_queue(topic, queue)?, topic.queues, read.clone());
        // A fetch that waits holds no credit, or idle queues would starve busy ones.
        let tail = async move |owner: Rc<Self>| {
            let (from, end) = (cached.offsets.start, || owner.state.borrow().end(queue));
            let heed = |puller: Option<Puller>| match puller {
                Some(Puller { group, commit }) => {
                    owner.decide_for(false, |state, log| state.pull(group, queue, from, commit, log))
                }
                None => Ok(None),
            };
            let mut moved = heed(puller)?;
            let is_current = owner.state.borrow().catalog().topic_by_id(queue.topic)?.queues == queues;
            if wait_ms > 0 && is_current && moved.is_none() && end() == from {
                owner.hold(Awaited::Queue(queue), Self::deadline(wait_ms)).await?;
                moved = heed(puller.map(|puller| Puller { commit: None, ..puller }))?;
            }
            let pulled = match moved {
                Some(offset) => Some(Pulled::Moved { offset, end_offset: end() }),
                None => owner.read_cached(queue, &cached)?.map(Pulled::Fetched),
            };
            Ok((pulled, owner.state.borrow().record_bytes_max(queue)))
        };
        let (cached, record_bytes_max) = self.ask(self.owner(queue), tail).await?;
        let has_room = reader.is_ready() && self.replies.is_ready();
        if let Some(pulled) =
            cached.filter(|it| has_room || !matches!(it, Pulled::Fetched(it) if !it.batches.is_empty()))
        {
            return Ok(pulled);
        }
        let _room = self.room_for_reply(reader, read.bytes_max.max(record_bytes_max)).await;
        self.ask(self.owner(queue), async move |owner| owner.read(queue, read).await)
            .await
            .map(Pulled::Fetched)
    }

    pub(super) async fn room_for_reply(&self, reader: &Rc<Credit>, bytes: u32) -> [Permit; 2] {
        [reader.acquire(bytes as usize).await, self.replies.acquire(bytes as usize).await]
    }

    /// The offset that `start` means in each of the topic's queues.
    pub async fn seek(self: &Rc<Self>, topic: &Topic, start: Start) -> Result<Vec<u64>> {
        self.of_each_queue(topic.queue_ids(), async move |owner, queue| owner.offset_of(queue, start).await)
            .await
    }

    /// The offset that `start` means in one queue.
    pub async fn seek_queue(self: &Rc<Self>, (topic, queue): (&Topic, u32), start: Start) -> Result<u64> {
        let queue = check_queue(topic, queue)?;
        self.ask(self.owner(queue), async move |owner| owner.offset_of(queue, start).await).await
    }
}

pub(super) fn check_readable(topic: &Topic) -> Result<()> {
    if topic.readable {
        Ok(())
    } else {
        Err(Error::new(ErrorCode::Closed, format!("topic {} is closed to reads", topic.name)))
    }
}
