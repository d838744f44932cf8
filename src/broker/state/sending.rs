//! Taking a producer's send: into its queue, or parked, or not at all because it is known.

use super::State;

use crate::broker::streams::Seen;
use crate::broker::{Log, Now, once, within};
use crate::model::limits::{TRANSACTION_MESSAGES_MAX, WAIT_MS_MAX};
use crate::model::{Batch, Error, ErrorCode, Name, Placed, QueueId, Result, Sequence, Timestamp, When};
use crate::store::fact::{Contents, Due, Fact, Once, Parking, Source, Stamp, Wait};
use crate::store::record::Body;
use smallvec::{SmallVec, smallvec};

/// A send that has been checked and checksummed, on whichever shard received it.
#[derive(Debug)]
pub struct Send {
    pub queue: QueueId,
    pub sequence: Sequence,
    pub count: u32,
    when: When,
    bodies: SmallVec<[Body; 1]>,
    once: Option<(u64, u64)>,
}

/// What to answer once all that has been decided is committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Accepted {
    Placed(Placed),
    /// The record just logged is parked, and its position makes the ticket.
    Parked,
    /// An earlier try is pending. Ask [`State::placed`].
    Resent,
}

fn invalid<T>(message: impl Into<String>) -> Result<T> {
    Err(Error::new(ErrorCode::Invalid, message))
}

impl Send {
    #[inline]
    pub fn new(queue: QueueId, sequence: Sequence, when: When, batch: Batch) -> Result<Self> {
        let count = batch.count();
        if count == 0 {
            return invalid("a batch needs at least one message");
        }
        // One record, so that one ticket stands for it.
        let bodies: SmallVec<[Body; 1]> =
            if when == When::Now { Body::split(batch).collect() } else { smallvec![Body::new(batch)] };
        let mut once = None;
        if bodies.iter().any(|body| body.has_idempotency_key) {
            if count > 1 {
                return invalid("a message with an idempotency key must be alone in its batch");
            }
            if when.producers().is_some() {
                return invalid(
                    "a transaction cannot have an idempotency key: a rollback would use the key up",
                );
            }
            let alone = Batch::from_parsed(1, bodies[0].bytes.clone());
            once =
                alone.iter().find_map(|message| message.idempotency_key()).map(|key| once::hash(queue, key));
        }
        Ok(Self { queue, sequence, count, when, bodies, once })
    }
}

impl Contents {
    /// For a body that no producer's stream has.
    #[inline]
    pub(super) fn of(body: &mut Body, queue: QueueId, stored_at: Timestamp) -> Self {
        let keys = std::mem::take(&mut body.keys);
        Self { queue, count: body.count, stored_at, sequence: Sequence::default(), keys, once: None }
    }
}

impl State {
    /// Stores a send, unless it was stored before. `may_park` is whether the broker has room for that.
    #[inline]
    pub fn append(&mut self, send: Send, may_park: bool, now: Now, log: Log) -> Result<Accepted> {
        let Send { queue, mut sequence, count, when, mut bodies, once } = send;
        if let Seen::Before(placed) = self.open_queue(queue)?.streams.check(sequence, count)? {
            return Ok(placed.map_or(Accepted::Resent, Accepted::Placed));
        }
        let waiting =
            if when == When::Now { None } else { Some(self.plan_wait(when, count, may_park, now)?) };
        let once = match once.map(|hash| self.claim_once(queue, hash, now)).transpose()? {
            Some(None) if sequence.stream == 0 => return Ok(Accepted::Placed(Placed::Duplicate)),
            Some(None) => {
                self.open_queue(queue)?.streams.note(sequence, count, None, now.steady);
                log(&Fact::Duplicate { queue, sequence, stored_at: now.wall }, Body::default());
                return Ok(Accepted::Placed(Placed::Duplicate));
            }
            claimed => claimed.flatten(),
        };
        let open = self.open_queue(queue)?;
        if let Some((wait, due, producers)) = waiting {
            open.streams.note(sequence, count, None, now.steady);
            let mut body = bodies.remove(0);
            let contents = Contents { sequence, once, ..Contents::of(&mut body, queue, now.wall) };
            log(&Fact::Parked(Parking { contents, due, wait, producers, source: Source::Producer }), body);
            return Ok(Accepted::Parked);
        }
        let (mut first_offset, stored_at) = open.assign(count, now.wall);
        let placed = Placed::Offset(first_offset);
        open.streams.note(sequence, count, Some(placed), now.steady);
        for mut body in bodies {
            let (Body { count, tags, .. }, releases) = (&body, Vec::new());
            let (count, tags) = (*count, *tags);
            let contents = Contents { sequence, once, ..Contents::of(&mut body, queue, stored_at) };
            log(&Fact::Messages(Stamp { contents, first_offset, tags, releases }), body);
            first_offset += u64::from(count);
            sequence.first = sequence.first.wrapping_add(count.into());
            sequence.unanswered = sequence.unanswered.saturating_add(count);
        }
        Ok(Accepted::Placed(placed))
    }

    /// Whether its stream has had this send before.
    pub fn is_resent(&self, send: &Send) -> bool {
        let seen = self.queues.get(&send.queue).map(|queue| queue.streams.check(send.sequence, send.count));
        matches!(seen, Some(Ok(Seen::Before(_))))
    }

    /// Where an applied send is.
    pub fn placed(&self, queue: QueueId, sequence: Sequence, count: u32) -> Result<Placed> {
        self.catalog.topic_by_id(queue.topic)?;
        match self.queues.get(&queue).map(|queue| queue.streams.check(sequence, count)).transpose()? {
            Some(Seen::Before(Some(placed))) => Ok(placed),
            _ => Err(Error::new(ErrorCode::OutOfSequence, "the broker has forgotten the stream")),
        }
    }

    /// The key as it is logged, or `None` if it is known.
    fn claim_once(&mut self, queue: QueueId, hash: (u64, u64), now: Now) -> Result<Option<Once>> {
        let window_ms = self.catalog.topic_by_id(queue.topic)?.idempotency_window_ms;
        let is_new = self.once.claim(hash, window_ms, self.rules.idempotency_keys_max, now.steady)?;
        Ok(is_new.then(|| Once { hash, until: now.wall.after(window_ms) }))
    }

    fn plan_wait(
        &self,
        when: When,
        count: u32,
        may_park: bool,
        now: Now,
    ) -> Result<(Wait, Due, Option<Name>)> {
        let full = |what| {
            Err(Error::new(ErrorCode::Full, format!("the broker holds as many {what} as --memory allows")))
        };
        let (levels, limit) = (&self.rules.delay_levels_ms, self.rules.timer_ms_max as usize);
        let ahead = |wait_ms: u64| {
            within("milliseconds until a timer is due", wait_ms as usize, limit).map(|()| wait_ms)
        };
        let transaction = |producers, wait_ms| {
            if self.halves.len() >= self.rules.transactions_max {
                return full("open transactions");
            }
            within("messages in a transaction", count as usize, TRANSACTION_MESSAGES_MAX)?;
            self.catalog.group(&producers)?;
            Ok((Wait::TRANSACTION, now.due_after(wait_ms), Some(producers)))
        };
        let planned = match when {
            When::Now => unreachable!("such a send does not wait"),
            When::Level(level) => match (level as usize).checked_sub(1).filter(|index| *index < levels.len())
            {
                Some(index) => (Wait::level(index), now.due_after(levels[index]), None),
                None => {
                    return invalid(format!(
                        "there is no delay level {level}: they go from 1 to {}",
                        levels.len()
                    ));
                }
            },
            When::After(wait_ms) => (Wait::AFTER, now.due_after(ahead(wait_ms)?), None),
            When::At(time) => {
                let steady = now.steady.after(ahead(time.0.saturating_sub(now.wall.0))?);
                (Wait::AT, Due { wall: time, steady }, None)
            }
            When::OnCommit(producers) => transaction(producers, self.rules.transaction_timeout_ms)?,
            When::OnCommitAskedAfter { group, wait_ms } => transaction(group, wait_ms.min(WAIT_MS_MAX))?,
        };
        if may_park { Ok(planned) } else { full("parked messages") }
    }
}
