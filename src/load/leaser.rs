//! The role that leases a backlog and acknowledges it, once through.

use super::lane::{Role, Timing, WARMUP_DATA_PARTS};
use super::member::{Counts, Member, count_settled};
use super::{Error, Result, Verdict, tally::Tally, verify::Track};
use crate::model::{self, QueueId};
use crate::wire::{Reply, Request};
use foldhash::HashMap;
use std::{ops::Range, sync::Mutex};

/// The offsets that all members have leased. A backlog repeats its ids, so the proof goes by offset.
#[derive(Default)]
pub struct Ledger {
    backlog: u64,
    tracks: HashMap<QueueId, Track>,
    verdict: Verdict,
}

impl Ledger {
    pub fn new(backlog: u64) -> Self {
        Self { backlog, ..Self::default() }
    }

    fn arrive(&mut self, queue: QueueId, offsets: Range<u64>) {
        self.verdict.received += offsets.end - offsets.start;
        let track = self.tracks.entry(queue).or_default();
        offsets.for_each(|offset| track.arrive(offset, &mut self.verdict));
    }

    /// Sets what arrived against what the group has yet to finish by the broker's account: its `lag`.
    /// If the broker had no more to lease, all must have arrived.
    pub fn judge(self, lag: u64, drained: bool) -> Verdict {
        let arrived: u64 = self.tracks.values().map(|track| track.arrived_from(0)).sum();
        let finished = self.backlog.saturating_sub(lag);
        let acknowledged = if drained { self.backlog } else { finished };
        // What was acknowledged and is not finished would come again.
        let doubled = self.verdict.doubled + arrived.saturating_sub(finished);
        Verdict { acknowledged, lost: acknowledged.saturating_sub(arrived), doubled, ..self.verdict }
    }
}

pub struct Leaser<'a> {
    member: Member,
    ledger: &'a Mutex<Ledger>,
    unanswered: u32,
    /// Whether the last lease came back empty. The next goes alone, so that no other can be in its way.
    wary: bool,
    pub drained: bool,
    acknowledgement: Option<(Request, Counts)>,
}

pub enum Ticket {
    Lease { wanted: u32, alone: bool },
    Acknowledgement(Counts),
}

impl<'a> Leaser<'a> {
    pub fn new(member: Member, ledger: &'a Mutex<Ledger>) -> Self {
        Self { member, ledger, unanswered: 0, wary: false, drained: false, acknowledgement: None }
    }
}

impl Role for Leaser<'_> {
    type Ticket = Ticket;

    fn is_done(&self) -> bool {
        self.drained
    }

    fn is_ready(&self) -> bool {
        !self.wary || self.unanswered == 0
    }

    fn request(&mut self, _since: u64, _now: u64) -> (Request, u32, Ticket) {
        self.unanswered += 1;
        let (request, wanted) = self.member.lease(0);
        (request, wanted, Ticket::Lease { wanted, alone: self.wary })
    }

    fn follow_up(&mut self) -> Option<(Request, Ticket)> {
        let (request, counts) = self.acknowledgement.take()?;
        self.unanswered += 1;
        Some((request, Ticket::Acknowledgement(counts)))
    }

    fn settle(&mut self, ticket: Ticket, reply: Reply, at: Timing, tally: &mut Tally) -> Result<u32> {
        self.unanswered -= 1;
        match (ticket, reply) {
            (Ticket::Lease { wanted, alone }, Reply::Leased(leased)) => {
                self.wary = leased.batches.is_empty();
                self.drained = self.wary && alone;
                tally.data_ran_out |= self.drained;
                self.acknowledgement = self.member.settle(&leased.batches, |_| model::Verdict::Ack);
                let mut ledger = self.ledger.lock().expect("no member panics");
                leased.batches.iter().for_each(|batch| ledger.arrive(batch.queue, batch.span().offsets()));
                if ledger.verdict.received >= ledger.backlog / WARMUP_DATA_PARTS {
                    at.window.open_by(at.now);
                }
                Ok(wanted.saturating_sub(leased.batches.iter().map(|batch| batch.span().count).sum()))
            }
            (Ticket::Acknowledgement(counts), reply) => {
                let settled = count_settled(&counts, reply, tally)?;
                tally.received.record(at.window, at.now, at.nanos, settled);
                Ok(0)
            }
            (_, reply) => Err(Error::unexpected(reply)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TopicId;

    #[test]
    fn what_arrived_must_be_what_the_broker_calls_finished() {
        let faults = |leases: [Range<u64>; 2], lag, drained| {
            let mut ledger = Ledger::new(10);
            leases
                .into_iter()
                .for_each(|offsets| ledger.arrive(QueueId { topic: TopicId(1), index: 0 }, offsets));
            let verdict = ledger.judge(lag, drained);
            [verdict.lost, verdict.doubled]
        };
        assert_eq!(faults([4..10, 0..4], 0, true), [0, 0]);
        assert_eq!(faults([0..4, 4..7], 3, false), [0, 0]);
        assert_eq!(faults([0..4, 4..7], 3, true), [3, 0], "never leased");
        assert_eq!(faults([0..4, 5..7], 3, false), [1, 0], "skipped");
        assert_eq!(faults([0..6, 4..10], 0, true), [0, 2], "leased twice");
        assert_eq!(faults([0..4, 4..10], 4, true), [0, 4], "an acknowledgement was dropped");
    }
}
