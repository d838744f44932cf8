//! The role that fails every message once, then verifies, times and acknowledges its retry.

use super::lane::{Role, Timing};
use super::member::{Counts, Member, count_settled};
use super::{Error, Result, payload::Payload, tally::Tally, verify::Verifier};
use crate::model::{MessageView, QueueBatch, TopicId, Verdict};
use crate::wire::{Reply, Request};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Short, since a member learns between two leases that the run is over.
const LEASE_WAIT_MS: u32 = 200;

/// What all members share. Any of them may get any queue's retries.
pub struct Retries<'a> {
    pub payload: &'a Payload,
    pub topic: TopicId,
    pub wait_nanos: u64,
    pub verifier: Mutex<Verifier>,
    /// Set once every retry has arrived or is overdue.
    pub over: AtomicBool,
}

impl Retries<'_> {
    fn receive(&self, verifier: &mut Verifier, message: MessageView, at: Timing, tally: &mut Tally) {
        let origin = message.origin().filter(|origin| origin.attempts == 1);
        let Some((failed_at, origin)) = origin.and_then(|it| Some((it.error.parse::<u64>().ok()?, it)))
        else {
            verifier.verdict.damaged += 1;
            return;
        };
        verifier.verdict.early += u64::from(at.now < failed_at.saturating_add(self.wait_nanos));
        verifier.check(self.payload, origin.queue as usize, [message], |_, messages| {
            tally.received.record_due(
                at.window,
                at.now,
                (at.window.time_of(origin.due), self.wait_nanos),
                messages,
            );
        });
    }
}

pub struct Retrier<'a> {
    member: Member,
    retries: &'a Retries<'a>,
    verdicts: Option<(Request, Counts)>,
}

impl<'a> Retrier<'a> {
    pub fn new(member: Member, retries: &'a Retries) -> Self {
        Self { member, retries, verdicts: None }
    }
}

impl Role for Retrier<'_> {
    /// `None` for a lease.
    type Ticket = Option<Counts>;

    const FOLLOWS: bool = true;

    fn is_done(&self) -> bool {
        self.retries.over.load(Relaxed)
    }

    fn is_ready(&self) -> bool {
        true
    }

    fn request(&mut self, _since: u64, _now: u64) -> (Request, u32, Self::Ticket) {
        let (request, wanted) = self.member.lease(LEASE_WAIT_MS);
        (request, wanted, None)
    }

    fn follow_up(&mut self) -> Option<(Request, Self::Ticket)> {
        self.verdicts.take().map(|(request, counts)| (request, Some(counts)))
    }

    fn settle(&mut self, ticket: Self::Ticket, reply: Reply, at: Timing, tally: &mut Tally) -> Result<u32> {
        if let Some(counts) = ticket {
            return count_settled(&counts, reply, tally).and(Ok(0));
        }
        let Reply::Leased(leased) = reply else { return Err(Error::unexpected(reply)) };
        let is_retry = |batch: &QueueBatch| batch.queue.topic != self.retries.topic;
        // The failure's text comes back with the retry, and so holds its time at no cost in memory.
        let verdict = |batch: &QueueBatch| {
            if is_retry(batch) { Verdict::Ack } else { Verdict::Fail(at.now.to_string()) }
        };
        self.verdicts = self.member.settle(&leased.batches, verdict);
        let mut verifier = self.retries.verifier.lock().expect("no member panics");
        for batch in &leased.batches {
            let messages = &batch.stored.messages;
            if is_retry(batch) {
                messages.iter().for_each(|message| self.retries.receive(&mut verifier, message, at, tally));
            } else {
                tally.failed.fetch_add(messages.count().into(), Relaxed);
            }
        }
        Ok(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::load::{payload::Stamp, window::Window};
    use crate::model::{BatchBuilder, Cause, Name, Origin, Timestamp};
    use std::time::Duration;

    #[test]
    fn a_retry_must_wait_and_tell_of_its_one_failure() {
        let (payload, window) = (&Payload::new(8), &Window::start(Duration::ZERO, Duration::MAX));
        let (verifier, over) = Default::default();
        let retries = Retries { payload, topic: TopicId(1), wait_nanos: 100, verifier, over };
        let faults = |attempts, error: &str, now| {
            let (mut builder, mut verifier) = (BatchBuilder::default(), Verifier::default());
            let sent = payload.batch(
                &mut builder,
                Stamp { run: payload.run, producer: 0, number: 0, sent_at: 0 },
                1,
            );
            let (name, due, cause): (Name, _, _) = ("a".parse().unwrap(), Timestamp(0), Cause::Failed);
            let origin = Origin {
                position: 0,
                topic: name.clone(),
                queue: 0,
                offset: 0,
                group: name,
                attempts,
                due,
                cause,
                error: error.into(),
            };
            builder.push_copy(&sent.iter().next().unwrap(), Some(&origin));
            let (retry, at) = (builder.finish(), Timing { window, now, nanos: 0 });
            retries.receive(&mut verifier, retry.iter().next().unwrap(), at, &mut Tally::default());
            [verifier.verdict.received, verifier.verdict.early, verifier.verdict.damaged]
        };
        assert_eq!(faults(1, "50", 150), [1, 0, 0]);
        assert_eq!(faults(1, "50", 149), [1, 1, 0]);
        assert_eq!(faults(2, "50", 150), [0, 0, 1]);
        assert_eq!(faults(1, "lapsed", 150), [0, 0, 1]);
    }
}
