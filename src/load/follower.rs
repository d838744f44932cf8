//! The consumer of a flow: it keeps a long poll on each of its queues, and verifies and times what arrives.

use super::lane::{Job, TURN_NANOS};
use super::target::Link;
use super::{Error, Result, admin::Queue, payload::Payload, tally::Tally, verify::Verifier, window::Window};
use crate::model::limits::FETCH_WAIT_MS_MAX;
use crate::model::{Filter, Timestamp};
use crate::wire::Reply;
use foldhash::HashMap;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

const FETCH_BYTES: u32 = 1 << 20;

/// The run's queues as they stand once every send is answered.
pub type Ends = Arc<[Queue]>;

/// When a message may first arrive. It is timed from then.
#[derive(Clone, Copy)]
pub enum Due {
    /// This many nanoseconds after it was sent.
    After(u64),
    At(Timestamp),
}

pub struct Follower<'a> {
    pub verifier: Verifier,
    due: Due,
    connection: Link,
    payload: &'a Payload,
    queues: &'a [Queue],
    /// By request id: the queue's place in `queues`, and the offset asked for.
    polls: HashMap<u32, (usize, u64)>,
    ends_to_come: oneshot::Receiver<Ends>,
    ends: Option<Ends>,
}

impl<'a> Follower<'a> {
    /// Follows the `queues` at `places` from their present end, until the ends that are sent to it.
    pub fn new(
        connection: Link,
        payload: &'a Payload,
        queues: &'a [Queue],
        places: impl Iterator<Item = usize>,
        due: Due,
    ) -> (Self, oneshot::Sender<Ends>) {
        let (sender, ends_to_come) = oneshot::channel();
        let (verifier, polls) = Default::default();
        let mut follower =
            Self { verifier, due, connection, payload, queues, polls, ends_to_come, ends: None };
        places.for_each(|place| follower.follow(place, queues[place].range.end));
        (follower, sender)
    }

    fn follow(&mut self, place: usize, offset: u64) {
        if self.ends.as_ref().is_none_or(|ends| offset < ends[place].range.end) {
            let fetch =
                self.queues[place].fetch(offset, u32::MAX, FETCH_BYTES, FETCH_WAIT_MS_MAX, Filter::default());
            self.polls.insert(self.connection.push(&fetch), (place, offset));
        }
    }

    fn receive(&mut self, id: u32, reply: Reply, now: u64, window: &Window, tally: &mut Tally) -> Result<()> {
        let Reply::Fetched(fetched) = reply else { return Err(Error::unexpected(reply)) };
        // A poll that waits past its queue's end was forgotten, and brings nothing of this run's.
        let Some((place, _)) = self.polls.remove(&id) else { return Ok(()) };
        let (messages, mut early) = (fetched.batches.iter().flat_map(|batch| batch.messages.iter()), 0);
        self.verifier.check(self.payload, place, messages, |first, messages| {
            let (sent_at, wait) = match self.due {
                Due::After(wait) => (now.saturating_sub(first.age(now)), wait),
                Due::At(time) => (0, window.time_of(time)),
            };
            early += if now < sent_at + wait { messages } else { 0 };
            tally.received.record_due(window, now, (sent_at + wait, wait), messages);
        });
        self.verifier.verdict.early += early;
        self.follow(place, fetched.next_offset);
        Ok(())
    }
}

impl Job for Follower<'_> {
    fn poll(&mut self, cx: &mut Context, window: &Window, tally: &mut Tally) -> Poll<Result<()>> {
        if self.ends.is_none()
            && let Poll::Ready(ends) = self.ends_to_come.poll(cx)
        {
            let ends = ends.map_err(|oneshot::Canceled| Error::Interrupted)?;
            self.polls.retain(|_, (place, offset)| *offset < ends[*place].range.end);
            self.ends = Some(ends);
        }
        let turn_ends = window.now() + TURN_NANOS;
        while !self.polls.is_empty() {
            let (id, reply) = ready!(self.connection.poll_reply(cx))?;
            let now = window.now();
            self.receive(id, reply, now, window, tally)?;
            if now >= turn_ends {
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }
}
